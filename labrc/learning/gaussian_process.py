"""Gaussian-process regression of many columns that share their inputs and their kernel.

scikit-learn's regressor starts each fit afresh, and its optimiser ends elsewhere when rounding differs. A search refits
after every shot, and has to make the same choices when it is replayed on another PC.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
PRIOR_LENGTH, PRIOR_NUGGET = 1.5, 0.01  # the medians of log-normal priors with a deviation of 1


def matern(one: Array, other: Array) -> Array:
    """The Matérn 5/2 kernel between two sets of rows, which are in units of its length."""
    distance = _distances(one, other)
    return (1 + distance + distance**2 / 3) * np.exp(-distance)


def _distances(one: Array, other: Array) -> Array:
    squares = (one**2).sum(axis=1)[:, None] + (other**2).sum(axis=1) - 2 * one @ other.T
    return np.sqrt(5 * np.maximum(squares, 0.0))


class GaussianProcess:
    """A Gaussian process with a Matérn kernel, which predicts several columns of targets from the same inputs.

    Inputs lie between -1 and 1, and each has its own length scale. Targets have a mean of 0 and a spread of about 1.
    """

    def __init__(self, dimensions: int) -> None:
        self._prior = np.log([*[PRIOR_LENGTH] * dimensions, 1.0, PRIOR_NUGGET])  # lengths, variance, unexplained rest
        self._logs = self._prior.copy()
        self._steps, self._signs = np.full(len(self._logs), 0.2), np.zeros(len(self._logs))

    @property
    def lengths(self) -> Array:
        return np.exp(self._logs[:-2])

    @property
    def variance(self) -> float:
        return float(np.exp(self._logs[-2]))

    @property
    def nugget(self) -> float:
        return float(np.exp(self._logs[-1]))

    def kernel(self, one: Array, other: Array) -> Array:
        return self.variance * matern(one / self.lengths, other / self.lengths)

    def learn(self, x: Array, targets: Array, noise: Array, steps: int) -> None:
        """Move the lengths towards the most probable ones. `noise` is the variance of each row.

        Only the signs of the gradient are used (resilient propagation), so rounding does not change the outcome.
        """
        gram = targets.T @ targets
        independent = np.trace(gram) ** 2 / max((gram**2).sum(), 1e-300)  # how many columns they are worth
        for _ in range(steps):
            scaled = x / self.lengths
            distance = _distances(scaled, scaled)
            decay = self.variance * np.exp(-distance)
            kernel = (1 + distance + distance**2 / 3) * decay
            root = _inverse_root(kernel + np.diag(noise + self.nugget))
            inverse = root.T @ root
            solved = inverse @ targets
            outer = independent / 2 * (solved @ solved.T / targets.shape[1] - inverse)
            slope = outer * (5 / 3 * (1 + distance) * decay)
            by_length = 2 * (slope.sum(axis=1) @ scaled**2 - (scaled * (slope @ scaled)).sum(axis=0))
            gradient = np.append(by_length, [(outer * kernel).sum(), self.nugget * np.trace(outer)])
            signs = np.sign(np.round(gradient - (self._logs - self._prior), 6))
            self._steps = np.clip(self._steps * np.where(signs * self._signs < 0, 0.5, 1.2), 0.03, 0.4)
            self._logs, self._signs = np.clip(self._logs + signs * self._steps, self._prior - 5, self._prior + 4), signs

    def condition(self, x: Array, targets: Array, noise: Array) -> None:
        """Take these rows as the data that predictions rest on."""
        self._x, self._root = x, _inverse_root(self.kernel(x, x) + np.diag(noise + self.nugget))
        self._whitened = self._root @ targets

    def predict(self, x: Array) -> tuple[Array, Array]:
        """The mean of each column, and a factor F such that the covariance of the rows is kernel(x, x) - F @ F.T."""
        factor = self.kernel(x, self._x) @ self._root.T
        return factor @ self._whitened, factor

    def once_measured(self, covariance: Array, row: int) -> Array:
        """What is left of a covariance when one of its rows has been measured. It keeps a batch from bunching up."""
        return covariance - np.outer(covariance[row], covariance[row]) / (covariance[row, row] + self.nugget)


def _inverse_root(covariance: Array) -> Array:
    from scipy.linalg.lapack import dtrtri

    return dtrtri(np.linalg.cholesky(covariance), lower=True)[0]


def interpolate(x: Array, values: Array, wanted: Array) -> tuple[Array, Array, float]:
    """The mean and the variance at `wanted` of a smooth function, and the variance of the noise in its `values`.

    The noise is about 1. The length, the amplitude and the exact noise are the most probable ones of a grid.
    """
    centre, spread = values.mean(), values.var() + 1
    amplitudes, noises = (
        grid.ravel() for grid in np.meshgrid(spread * 2.0 ** np.arange(-2, 7), 1.3 ** np.arange(-2, 6))
    )
    best = None
    for length in np.array([0.5, 0.9, 1.6, 2.8]) * np.sqrt(x.shape[1] / 2):
        strengths, axes = np.linalg.eigh(matern(x / length, x / length))
        along, variances = axes.T @ (values - centre), amplitudes[:, None] * np.maximum(strengths, 0) + noises[:, None]
        misfit = np.round((along**2 / variances + np.log(variances)).sum(axis=1) + (np.log(noises) / 0.35) ** 2, 6)
        if best is None or misfit.min() < best[0]:
            best = misfit.min(), length, axes, along, variances[misfit.argmin()], misfit.argmin()
    assert best is not None
    _, length, axes, along, variances, chosen = best
    cross = amplitudes[chosen] * matern(wanted / length, x / length) @ axes
    variance = np.maximum(amplitudes[chosen] - cross**2 @ (1 / variances), 0.0)
    return centre + cross @ (along / variances), variance, float(noises[chosen])
