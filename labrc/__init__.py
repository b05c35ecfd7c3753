"""Instrument control and acquisition for computing with physical devices."""

import lazy_loader

# The public names are listed in __init__.pyi, and each is imported on first use, so that the command line starts fast.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
