"""Cleans ended instances, in batches."""
