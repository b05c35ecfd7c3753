"""Figures of merit from measured curves: arrays in, results out. It knows no bench and no file."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
