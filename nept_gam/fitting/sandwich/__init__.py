"""The middle of a sandwich covariance: the scores of clusters, corrected for their leverage."""
