"""Rows in time, and the algebra of an autoregression on them."""
