"""The fits that lead to a quantile, and the tuning of its loss."""
