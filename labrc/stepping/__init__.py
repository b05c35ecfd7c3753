"""Drivers that only set and read, joined into one instrument that the PC times."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
