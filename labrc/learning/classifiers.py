"""Trained binary classifiers on a tuneable device, and the rule by which one passes its check on fresh sweeps."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, fields

import numpy as np
from numpy.typing import NDArray

from labrc.learning.margins import Array, Labels

SHARE_TO_PASS, FEWEST_CHECK_SWEEPS = 0.95, 20


@dataclass
class Classifiers:
    """Trained binary classifiers on one device, with their control voltages, weights and thresholds.

    A row for each labelling. At its `controls`, a point is labelled True if outputs @ weights > threshold.
    """

    labels: Labels  # (labellings, points)
    controls: Array  # (labellings, controls)
    weights: Array  # (labellings, outputs), of unit length
    threshold: Array
    margin: Array  # in the training readings; NaN where there is no classifier

    @classmethod
    def empty(cls, labels: Labels, controls: int, outputs: int) -> Classifiers:
        rows = len(labels)
        return cls(labels, *(np.full(shape, np.nan) for shape in ((rows, controls), (rows, outputs), rows, rows)))

    @classmethod
    def join(cls, *parts: Classifiers) -> Classifiers:
        """A copy of the rows of all these classifiers, one after another."""
        return cls(*(np.concatenate([getattr(part, field.name) for part in parts]) for field in fields(cls)))

    def put(self, row: int, controls: Array, weights: Array, threshold: float, margin: float) -> None:
        self.controls[row], self.weights[row], self.threshold[row], self.margin[row] = (
            controls,
            weights,
            threshold,
            margin,
        )

    def with_complements(self) -> Classifiers:
        """These classifiers, followed by the ones with the opposite sign in reverse order.

        For `binary_labellings`, that puts all of them in the order of their binary digits.
        """
        turned: list[NDArray] = [~self.labels, self.controls, -self.weights, -self.threshold, self.margin]
        return self.join(self, Classifiers(*(column[::-1] for column in turned)))

    def beyond(self, row: int, readings: Array) -> Array:
        """How far the readout lies above its threshold. NaN where an output that it uses has clipped."""
        used = self.weights[row] != 0
        return readings[..., used] @ self.weights[row, used] - self.threshold[row]

    def room(self, row: int, sweep: Array, noise: Callable[[Array], Array]) -> float:
        """The margin in one sweep with the threshold as it is, negative if a point is on the wrong side."""
        beyond = self.beyond(row, sweep) / np.sqrt(noise(np.nan_to_num(sweep)) ** 2 @ self.weights[row] ** 2)
        return float(np.where(self.labels[row], beyond, -beyond).min())

    def right(self, row: int, readings: Array) -> NDArray[np.bool_]:
        """Which sweeps of (sweeps, points, outputs) have every point right. A clipped point is wrong."""
        beyond = self.beyond(row, readings)
        return np.where(self.labels[row], beyond, -beyond).min(axis=1) > 0


def binary_labellings(points: int) -> Labels:
    """Every way to divide the points into two classes, as a row of booleans each.

    Complements are left out, since a classifier with its sign turned gives them.
    """
    return (np.arange(1, 2 ** (points - 1))[:, None] >> np.arange(points)[::-1] & 1).astype(bool)


def without_clipped(readings: Array) -> Array:
    """Sweeps in which an output that clipped anywhere reads 0, and so gets no weight. NaN if every output did."""
    clipped = np.isnan(readings).any(axis=-2, keepdims=True)
    return np.where(clipped, np.where(clipped.all(axis=-1, keepdims=True), np.nan, 0.0), readings)


def lower_confidence_bound(right: Array, sweeps: int) -> Array:
    """With 95 % confidence, the true share of right sweeps is at least this (Clopper and Pearson, one-sided)."""
    from scipy.special import betaincinv

    return np.where(right > 0, betaincinv(np.maximum(right, 1), sweeps - right + 1, 0.05), 0.0)
