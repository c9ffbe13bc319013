"""Moves forms and messages from the bucket that held them before Redis."""
