"""How clearly readings tell two classes of points apart, in standard deviations of their noise."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Labels = NDArray[np.bool_]


def best_threshold(values: Array, noise: Array, labels: Labels) -> tuple[Array, Array]:
    """The margin and the threshold that give the nearest point most room. Points labelled True lie above it.

    The last axis is the points, and the others broadcast. The margin is negative where the classes overlap, and NaN
    where a reading is.
    """
    gaps = (values[..., :, None] - values[..., None, :]) / (noise[..., :, None] + noise[..., None, :])
    margin = np.where(labels[..., :, None] & ~labels[..., None, :], gaps, np.inf).min(axis=(-2, -1))
    return margin, np.where(labels, values - margin[..., None] * noise, np.inf).min(axis=-1)


def promise(values: Array, noise: Array, labels: Labels, margin: Array, goal: float) -> Array:
    """What a search climbs: how far the margin is from `goal`, as a share of the spread of the values.

    The margin itself leads astray while the classes overlap, since the easy way to lessen the overlap is to switch the
    device off. This is positive once the goal is passed.
    """
    size = np.sqrt(np.mean(noise**2, axis=-1))
    return (margin - goal) * size / np.sqrt(np.var(values, axis=-1) + size**2)
