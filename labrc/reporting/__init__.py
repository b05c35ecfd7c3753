"""The figures of merit of runs: what each analysis reports and plots, and how its data are found in a run file."""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
