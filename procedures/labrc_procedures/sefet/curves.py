"""The time constant of a decay."""

from labrc.analysis import fit_decay as fit_decay
