"""Finds and deletes what events miss."""
