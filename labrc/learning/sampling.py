"""Ways to cover a box of voltages. Each gives places from -1 to 1, with a row for each point."""

from __future__ import annotations

import itertools
import math
from typing import Literal

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

WAVE_RATE = 1e-3  # as in brains-py, a wave has sqrt(prime) cycles in 1000 points
OVERSHOOT = 1.002  # puts a few plateaus on the very ends of a range, so that a surrogate has the whole of it


def wave_points(points: int, phases: Array, shape: Literal["triangle", "sine"]) -> Array:
    """Points along a path on which each electrode follows a wave of its own.

    No two frequencies have a rational ratio, so the path never closes.
    """
    cycles = phases + np.outer(np.arange(points), WAVE_RATE * _roots(len(phases)))
    return np.sin(2 * np.pi * cycles) if shape == "sine" else 4 * np.abs(cycles % 1 - 0.5) - 1


def space_filling_points(first: int, points: int, phases: Array) -> Array:
    """A stretch of Richtmyer's sequence, which fills the box evenly at any length, in an order with short steps.

    An edge takes the longer the larger its step, so the points are visited cell by cell along a snake.

    `scipy.stats.qmc` does not have this sequence, and another would apply other voltages than stored runs did, so that
    they could not be replayed or resumed.
    """
    places = (phases + np.outer(first + np.arange(points), _roots(len(phases)))) % 1
    cells = max(2, round(points ** (1 / len(phases))))
    along = np.zeros(points)
    for column in places.T[: math.ceil(math.log2(points + 1))]:
        cell = np.floor(column * cells)
        along = along * cells + np.where(along % 2, cells - 1 - cell, cell)
    return np.clip(OVERSHOOT * (2 * places[np.argsort(along, kind="stable")] - 1), -1, 1)


def _roots(count: int) -> Array:
    """The square roots of the first `count` primes."""
    primes = (n for n in itertools.count(2) if all(n % factor for factor in range(2, math.isqrt(n) + 1)))
    return np.sqrt(list(itertools.islice(primes, count)))
