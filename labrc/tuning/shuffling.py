"""The points of a sweep are played in a random order, and their readings are put back in the given one."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


def shuffled(sweeps: int, points: int, rng: np.random.Generator) -> NDArray[np.intp]:
    """An order of the points for each sweep.

    In a fixed order, what a slow amplifier keeps of the point before would pass for something that the device computes.
    """
    return rng.permuted(np.tile(np.arange(points), (sweeps, 1)), axis=1)


def in_order(readings: Array, order: NDArray[np.intp]) -> Array:
    """The (readings, outputs) of shuffled sweeps as (sweeps, points, outputs)."""
    return np.take_along_axis(readings.reshape(*order.shape, -1), np.argsort(order, axis=1)[:, :, None], axis=1)
