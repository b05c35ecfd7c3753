"""Measurements that other programs made, as run files."""
