"""Ceph's S3 gateway."""
