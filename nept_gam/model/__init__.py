"""The fitted state, which never changes, and how it is made from a solved design."""
