"""Penalised fitting. It knows blocks and penalties, never a formula or a table."""
