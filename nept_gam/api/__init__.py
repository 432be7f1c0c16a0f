"""`fit`, `Model` and `load`."""
