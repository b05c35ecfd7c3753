"""The run file: its journal, its HDF5 form, and how a run is written and read."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
