"""What real instruments need and simulated ones do not: locks, deadlines, and emulation with its trace."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
