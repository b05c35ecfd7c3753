"""Pictures of runs: declarations become labelled series, and matplotlib paints them into files and notebooks."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
