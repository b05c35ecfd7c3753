"""Forming, switching and endurance of a two-terminal memristor."""
