"""A model that follows its series: Kalman filters, their weights, and conformal intervals."""
