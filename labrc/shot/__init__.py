"""What a shot is: stimulus, conditions, terminals, limits, schedule and response. It does no input or output."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
