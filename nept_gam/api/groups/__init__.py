"""A model for each group of rows, used as one."""
