"""Instrument control and acquisition for computing with physical devices."""
