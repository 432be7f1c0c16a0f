"""Generalized additive models with splines, wavelets and frozen neural effects."""
