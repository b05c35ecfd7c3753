"""Procedures for a solid-electrolyte FET."""
