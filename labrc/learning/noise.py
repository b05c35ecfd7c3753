"""Read noise, estimated from repeated readings."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]

_PRIOR = 8.0  # an output's own estimate counts as much as that of all outputs once it has this many degrees of freedom
_RESOLUTION = 1e-5  # of the largest reading. No converter does better, and it keeps a noise-free margin finite


class NoiseModel:
    """The read noise of each output, fitted to repeated readings.

    The variance of a reading I is floor^2 + (share I)^2, with a `floor` and a `share` for each output.
    """

    def __init__(self, repeats: Array) -> None:
        self._groups: list[Array] = []
        self.add(repeats)

    def add(self, repeats: Array) -> None:
        """Learn from readings shaped (repeats, points, outputs). NaN, for a clipped reading, is left out."""
        readings = np.ma.masked_invalid(repeats)
        freedom = np.maximum(readings.count(axis=0) - 1, 0)
        squares = (readings.mean(axis=0) ** 2).filled(0.0)
        self._groups.append(np.stack([squares, readings.var(axis=0).filled(0.0) * (freedom + 1), freedom]))
        squares, scatter, freedom = np.concatenate(self._groups, axis=1)
        least = max(_RESOLUTION**2 * squares.max(), 1e-30)
        variance = np.maximum(scatter / np.maximum(freedom, 1), least)
        pooled = _fit(*(part.reshape(-1, 1) for part in (squares, variance, freedom)))
        self.floor, self.share = np.sqrt(_fit(squares, variance, freedom, pooled))

    def __call__(self, readings: Array) -> Array:
        """The standard deviation of each reading; the last axis is the outputs."""
        return np.hypot(self.floor, self.share * readings)

    def in_deviations(self, readings: Array) -> Array:
        """Readings on a scale that is stretched so that the noise is 1 everywhere. Their order stays as it is."""
        return np.arcsinh(readings * self.share / self.floor) / self.share

    def from_deviations(self, values: Array) -> Array:
        """The inverse of `in_deviations`."""
        return np.sinh(values * self.share) * self.floor / self.share


def _fit(squares: Array, variance: Array, freedom: Array, prior: Array | None = None) -> Array:
    """Fit floor^2 and share^2 for each column, by maximum likelihood, with a pull towards `prior`.

    In each round, a term is scaled by the ratio of the measured to the modelled variance at the points where that term
    dominates.
    """
    basis = np.stack([np.ones_like(squares), squares])
    start = np.array([[variance.mean()], [variance.mean() / max(squares.mean(), variance.mean())]])
    terms, pull = (start, 1e-6) if prior is None else (prior, _PRIOR)
    anchor = terms
    for _ in range(60):
        parts = terms[:, None] * basis
        model = parts.sum(axis=0)
        weight = freedom * parts / model
        evidence = weight.sum(axis=1)
        own = terms * ((weight * variance / model).sum(axis=1) + 1e-12) / (evidence + 1e-12)
        terms = anchor * (own / anchor) ** (evidence / (evidence + pull))
    return terms
