"""Models of more than the mean: a spread that changes, and quantiles."""
