"""Deletes the Redis keys and Ceph objects of ended Camunda processes."""
