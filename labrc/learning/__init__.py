"""Searches, readouts and data sets. They take arrays and return arrays, and know nothing of a bench."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
