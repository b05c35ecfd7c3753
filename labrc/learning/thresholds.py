"""Telling classes apart by one reading: each class gets an interval. Values are in standard deviations of the noise."""

from __future__ import annotations

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from labrc.learning.readout import Readout

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
NOISE_SOFTNESS, SPREAD_SOFTNESS = 0.7, 0.12  # the edge of a class is a soft maximum, which forgives a few strays


def separation(values: Array, shares: Array, gap_needed: float, pull: float, *, rising: bool = False) -> Array:
    """How well sweeps part the classes: the gap between them, less `gap_needed`, as a share of their spread.

    An overlap counts against the spread, since otherwise the easy way to lessen it is to switch the device off.

    values: (..., points).
    shares: (points, classes), how much of each class a point stands for.
    pull:   the weight of the distance between the classes' means, which leads the way while they still overlap.
    rising: whether the second of two classes has to be the higher one.
    """
    centred = values - values.mean(axis=-1, keepdims=True)
    size = np.sqrt(np.einsum("...i,...i", centred, centred)[..., None] / values.shape[-1] + 1)
    softness = NOISE_SOFTNESS + SPREAD_SOFTNESS * size
    grown = np.exp(centred / softness)
    top, bottom, mean = softness * np.log(grown @ shares), -softness * np.log((1 / grown) @ shares), centred @ shares
    if shares.shape[1] == 2:
        apart = pull * (mean[..., 1] - mean[..., 0])
        gap = bottom[..., 1] - top[..., 0] + apart
        return ((gap if rising else np.maximum(gap, bottom[..., 0] - top[..., 1] - apart)) - gap_needed) / size[..., 0]
    order = np.argsort(np.round(mean, 9), axis=-1, kind="stable")
    top, bottom, mean = (np.take_along_axis(each, order, axis=-1) for each in (top, bottom, mean))
    gaps = (bottom[..., 1:] - top[..., :-1] - gap_needed + pull * np.diff(mean, axis=-1)) / size
    return (gaps.min(axis=-1) + gaps.mean(axis=-1)) / 2


def best_intervals(values: Array, deviation: Array, labels: Indices) -> tuple[Indices, Array]:
    """The classes from the lowest to the highest, and the thresholds between them that lose the fewest examples."""
    from scipy.special import ndtr

    medians = np.array([np.median(values[labels == label]) for label in range(labels.max() + 1)])
    order, thresholds = np.argsort(np.round(medians, 9), kind="stable"), []
    for lower, upper in pairwise(order):
        rows = (labels == lower) | (labels == upper)
        signs, low, high = np.where(labels[rows] == upper, 1.0, -1.0), medians[lower], medians[upper]
        for _ in range(2):
            tried = np.linspace(low, high, 17)
            room = signs * (values[rows] - tried[:, None]) / deviation[rows]
            # Where no example is at risk, the second term puts the threshold in the middle of the gap.
            best = int(np.argmin(np.round(ndtr(-room).sum(axis=1) - 1e-4 * np.arcsinh(room.min(axis=1)), 9)))
            low, high = tried[max(best - 1, 0)], tried[min(best + 1, 16)]
        thresholds.append(tried[best])
    return order, np.array(thresholds)


def room_in_interval(values: Array, labels: Indices, order: Indices, thresholds: Array) -> Array:
    """How far each value lies inside the interval of its class; negative if it is outside."""
    edges, place = np.concatenate([[-np.inf], thresholds, [np.inf]]), np.argsort(order)[labels]
    return np.minimum(values - edges[place], edges[place + 1] - values)


def interval_readout(order: Indices, thresholds: Array) -> Readout:
    """A linear readout that classifies as these thresholds do, with the classes from low to high in `order`.

    Its highest score passes to the next class at each threshold.
    """
    place = np.argsort(order)
    return Readout(place[None].astype(float), -np.append(0.0, np.cumsum(thresholds))[place], 0.0)


def thresholds_of(readout: Readout) -> tuple[Indices, Array]:
    """The inverse of `interval_readout`."""
    order = np.argsort(readout.weights[0])
    return order, -np.diff(readout.bias[order])
