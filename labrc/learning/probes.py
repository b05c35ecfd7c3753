"""A few examples that stand for all the others, so that a setting can be judged from a few readings."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]


def representatives(x: Array, labels: Indices, count: int, evenness: float = 1.0) -> Indices:
    """The examples nearest to `count` k-means centres. Each class gets one, and a class that spreads widely gets more.

    With `evenness` above 1, a compact class gets more than its spread alone would earn.
    """
    members = [np.flatnonzero(labels == label) for label in np.unique(labels)]
    members = [rows[np.sort(np.unique(x[rows], axis=0, return_index=True)[1])] for rows in members]
    spreads = np.array([np.sqrt(x[rows].var(axis=0).sum()) + 1e-9 for rows in members]) ** (1 / evenness)
    counts, most = np.ones(len(members), int), np.array([len(rows) for rows in members])
    for _ in range(min(count, most.sum()) - len(members)):
        counts[np.argmax(np.round(np.where(counts < most, spreads / (counts + 0.5), -1), 9))] += 1
    return np.concatenate([rows[_medoids(x[rows], each)] for rows, each in zip(members, counts, strict=True)])


def choose_probes(x: Array, labels: Indices) -> Indices:
    """Choose the examples that a search measures at every setting, and return their rows.

    They are as few representatives as show the slope and the bend along each input, and the outline of the classes.
    """
    fewest = 2 * x.shape[1] + labels.max() + 1

    def outlined(chosen: Indices) -> float:
        return float(np.mean(labels[chosen][_squares(x, x[chosen]).argmin(axis=1)] == labels))

    attainable = outlined(representatives(x, labels, 3 * fewest))
    for count in np.unique(np.round(fewest * np.array([1, 1.2, 1.5, 2])).astype(int)):
        if outlined(chosen := representatives(x, labels, count)) >= attainable - 0.04:
            break
    return chosen


def shares_stood_for(x: Array, labels: Indices, chosen: Indices) -> Array:
    """The share of each class that each chosen example stands for, as (chosen, classes).

    An example stands for those of its class that are nearer to it than to the other chosen ones of that class.
    """
    distances = np.where(labels[:, None] == labels[chosen], _squares(x, x[chosen]), np.inf)
    counts = np.bincount(distances.argmin(axis=1), minlength=len(chosen))
    return counts[:, None] * (labels[chosen, None] == np.arange(labels.max() + 1)) / np.bincount(labels)


def _medoids(x: Array, count: int) -> Indices:
    """The rows of `x` that are nearest to `count` k-means centres."""
    chosen = [0]
    while len(chosen) < count:  # start as far apart as can be
        chosen.append(int(_squares(x, x[chosen]).min(axis=1).argmax()))
    centres = x[chosen]
    for _ in range(25):
        belongs = _squares(x, centres).argmin(axis=1)[:, None] == np.arange(count)
        sizes = belongs.sum(axis=0)[:, None]
        centres = np.where(sizes > 0, belongs.T @ x / np.maximum(sizes, 1), centres)
    return np.unique(_squares(x, centres).argmin(axis=0))


def _squares(one: Array, other: Array) -> Array:
    """The squared distance from each row of `one` to each row of `other`.

    It is rounded, so that examples that are equally far are ranked alike on every PC.
    """
    return np.round((one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1) - 2 * one @ other.T, 9)
