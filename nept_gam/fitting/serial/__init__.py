"""Errors that are an autoregression, behind the interface of any other likelihood."""
