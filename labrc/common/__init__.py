"""Small tools that know nothing of benches: folders, clocks, units, validated settings and text for people."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
