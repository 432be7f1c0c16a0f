"""Effects side by side: blocks, constraints and passes over the rows."""
