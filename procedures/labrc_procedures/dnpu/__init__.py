"""Procedures for a dopant network processing unit."""
