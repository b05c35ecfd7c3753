"""Tuning a device to a task: the bench as a function of arrays, and the searches that use it."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
