"""The compiler of the device models, numba, loaded without the linear algebra that they do not use.

The first time that numba loads a kernel, it imports all of scipy.linalg, only to see whether `np.convolve` could use
BLAS. That is a sixth of a short simulated run. If it finds none, it uses a plain loop for that one function.
"""

from __future__ import annotations

import sys
from contextlib import suppress
from importlib import import_module

from numba import njit

__all__ = ["njit"]

_BLAS = "scipy.linalg.cython_blas"

if "scipy.linalg" not in sys.modules:
    sys.modules[_BLAS] = None  # type: ignore[assignment]  # Python's own way to make an import fail
    try:
        with suppress(ImportError):
            import_module("numba.np.arraymath")
    finally:
        del sys.modules[_BLAS]
