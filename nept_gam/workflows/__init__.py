"""Procedures that call `fit` and use the models that it returns."""
