"""Numerical methods that know nothing of formulas, rows or effects."""
