"""The Keysight B2900 source-measure units, A and B models."""

from labrc_drivers.b2902a.driver import B2902A

__all__ = ["B2902A"]
