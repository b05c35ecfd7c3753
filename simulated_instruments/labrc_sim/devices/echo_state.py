"""The compiled update of a sparse echo state network."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc_sim.devices.compiler import njit

Array = NDArray[np.float64]
_SERIES = np.array([1 / math.factorial(power) for power in range(10, 0, -1)])


@njit(forceinline=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy")
def _tanh(x: float) -> float:
    """The hyperbolic tangent, good to a few units in the last place.

    Unlike the C library's it vectorises, which doubles the speed.
    """
    y = min(abs(x), 20.0) / 128
    grown = 0.0
    for power in range(10):
        grown = (grown + _SERIES[power]) * y
    for _ in range(8):  # from exp(y) - 1 to exp(256 y) - 1
        grown *= grown + 2
    return math.copysign(grown / (grown + 2), x)


@njit(cache=True, fastmath={"contract", "nnan", "nsz"}, error_model="numpy", nogil=True)
def advance(
    volts: Array,
    updates: NDArray[np.int64],
    input_weights: Array,
    links: NDArray[np.uint16],
    weights: Array,
    gains: Array,
    saturating: bool,
    noisy_links: int,
    choose_anew: bool,
    sigma: float,
    rng: Any,
    order: NDArray[np.int64],
    x: Array,
) -> Array:
    """The state after each row of `volts`, which is held for so many `updates`. `x` and `order` change in place.

    `links` has two rows, each weight's target (in order) and source. `order` is their permutation for the noise.
    """
    size, count = len(x), len(weights)
    states, total = np.empty((len(volts), size)), np.empty(size)
    target, source = links[0], links[1]
    starts = np.searchsorted(target, np.arange(size + 1)).astype(np.uint64)  # unsigned, so no test for wrapping
    for row in range(len(volts)):
        for _ in range(updates[row]):
            for i in range(size):
                gathered = 0.0
                for k in range(starts[i], starts[i + 1]):
                    gathered += weights[k] * x[source[k]]
                total[i] = gathered
            for j in range(volts.shape[1]):
                level = volts[row, j]
                if level != 0:
                    for i in range(size):
                        total[i] += level * input_weights[j, i]
            for drawn in range(min(noisy_links, count)):
                if choose_anew:
                    pick = drawn + int(rng.random() * (count - drawn))
                    order[drawn], order[pick] = order[pick], order[drawn]
                total[target[order[drawn]]] += sigma * rng.standard_normal() * x[source[order[drawn]]]
            if saturating:
                for i in range(size):
                    x[i] = min(max(gains[i] * total[i], -1.0), 1.0)
            else:
                for i in range(size):
                    x[i] = _tanh(gains[i] * total[i])
        for i in range(size):
            states[row, i] = x[i]
    return states
