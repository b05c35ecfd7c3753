"""The versions of Python and of the packages, as a run file or a report stores them."""

from __future__ import annotations

import platform
from functools import cache
from importlib import metadata

_PACKAGES = ("labrc", "numpy", "scipy", "scikit-learn", "numba", "h5py", "pymeasure", "pyvisa", "nidaqmx", "nidcpower")


@cache
def versions() -> dict[str, str]:
    """The version of Python and of each package that can affect a result, and the name of the operating system."""
    return {"python": platform.python_version(), "system": platform.system()} | {
        name: metadata.version(name) for name in _PACKAGES
    }
