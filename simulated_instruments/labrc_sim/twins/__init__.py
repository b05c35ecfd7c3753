"""Twins: the SE-FET and PANI models, fitted to the shots of a run."""
