"""Effects: each gives a design block and its penalties."""
