"""Frozen binary classifiers on a tuneable device, and the rule by which one counts."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc.learning.margins import Array, Labels

PASS_SHARE, LEAST_SWEEPS = 0.95, 20


@dataclass
class Classifiers:
    """A row for each labelling. At its `controls`, a point is labelled True if outputs @ weights > threshold."""

    labels: Labels  # (labellings, points)
    controls: Array  # (labellings, controls)
    weights: Array  # (labellings, outputs), of unit length
    threshold: Array
    margin: Array  # in the training readings; NaN where there is no classifier

    @classmethod
    def empty(cls, labels: Labels, controls: int, outputs: int) -> Classifiers:
        rows = len(labels)
        return cls(labels, *(np.full(shape, np.nan) for shape in ((rows, controls), (rows, outputs), rows, rows)))

    def right(self, row: int, readings: Array) -> NDArray[np.bool_]:
        """Which sweeps of (sweeps, points, outputs) have every point right. A clipped point is wrong."""
        beyond = readings @ self.weights[row] - self.threshold[row]
        return np.where(self.labels[row], beyond > 0, beyond < 0).all(axis=1)


def labellings(points: int) -> Labels:
    """Each way to part the points in two classes, once: a classifier with its sign turned gives the complement."""
    return (np.arange(1, 2 ** (points - 1))[:, None] >> np.arange(points)[::-1] & 1).astype(bool)


def confidence_bound(right: NDArray[np.int_], sweeps: int) -> Array:
    """With 95 % confidence, the true share of right sweeps is at least this (Clopper and Pearson, one-sided)."""
    from scipy.special import betaincinv

    return np.where(right > 0, betaincinv(np.maximum(right, 1), sweeps - right + 1, 0.05), 0.0)
