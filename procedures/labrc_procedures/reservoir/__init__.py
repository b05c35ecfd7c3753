"""Procedures for any reservoir."""
