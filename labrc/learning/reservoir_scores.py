"""Measures of a reservoir, from its input (one value a step) and its states (one row a step)."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused
from labrc.learning.readout import RIDGE_PENALTIES, Penalty, fit_ridge

FEWEST_TEST_ROWS = 10
TRAIN_SHARE = 0.8  # the share of the rows to fit on


def delayed_inputs(inputs: ArrayLike, delays: ArrayLike) -> NDArray[np.float64]:
    """A column for each delay: the input that many steps earlier, and 0 before the start."""
    u, lags = np.asarray(inputs, dtype=float), np.asarray(delays)
    earlier = np.arange(len(u))[:, None] - lags
    return np.where(earlier >= 0, u[np.maximum(earlier, 0)], 0.0)


def predict_held_out(
    states: ArrayLike,
    targets: ArrayLike,
    *,
    washout: int,
    train: float = TRAIN_SHARE,
    penalty: Penalty = RIDGE_PENALTIES,
) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """Drop the washout, fit a readout on the first share of the rest, and return the last targets and predictions.

    A row in which a state is NaN, as a clipped reading is, takes no part.
    """
    x, y = np.asarray(states, dtype=float), np.asarray(targets, dtype=float)
    if len(x) != len(y):
        raise Refused(f"There are {len(y)} inputs but {len(x)} rows of readings. Each input needs one row.")
    if not 0 < train < 1:
        raise Refused(f"The share to fit on must lie between 0 and 1, not {train:g}.", parameter="train")
    x = x.reshape(len(x), -1)
    rows = washout + np.flatnonzero(np.isfinite(x[washout:]).all(axis=1))
    fit, test = np.split(rows, [int(train * len(rows))])
    if min(len(fit), len(test)) < FEWEST_TEST_ROWS:
        raise Refused(
            f"Of {len(x)} rows, {len(rows)} are unclipped and past the first {washout}. That leaves {len(fit)} to fit "
            f"and {len(test)} to score, and each needs {FEWEST_TEST_ROWS}. Measure more steps, or use fewer delays."
        )
    return y[test], fit_ridge(x[fit], y[fit], penalty=penalty).scores(x[test])


def memory_capacity(
    inputs: ArrayLike, states: ArrayLike, *, delays: int = 30, train: float = TRAIN_SHARE, penalty: Penalty = 0.0
) -> NDArray[np.float64]:
    """How well the states remember the input, for each delay from 1 to `delays`.

    The sum of these terms is the linear memory capacity.

    A term is the squared correlation, on held-out rows, between the delayed input and its least-squares readout.
    The first `delays` rows are dropped. Chance adds about 1 / (held-out rows) to each term.
    """
    u = np.asarray(inputs, dtype=float)
    if not 1 <= delays < len(u):
        raise Refused(f"With {len(u)} rows, delays must be from 1 to {len(u) - 1}, not {delays}.", parameter="delays")
    if not np.ptp(u):
        raise Refused("The input never changes, so there is nothing to remember. Drive the device with random levels.")
    targets = delayed_inputs(u, np.arange(1, delays + 1))
    return squared_correlation(*predict_held_out(states, targets, washout=delays, train=train, penalty=penalty))


def squared_correlation(a: NDArray[Any], b: NDArray[Any]) -> NDArray[np.float64]:
    """The squared Pearson coefficient of each column of `a` with that of `b`, and 0 where either is constant.

    Importing `scipy.stats` for it would add 0.4 s to a `labrc score` of 0.25 s.
    """
    varies = (np.ptp(a, axis=0) > 0) & (np.ptp(b, axis=0) > 0)
    a, b = a - a.mean(axis=0), b - b.mean(axis=0)
    norm = (a**2).sum(axis=0) * (b**2).sum(axis=0)
    return np.divide((a * b).sum(axis=0) ** 2, norm, out=np.zeros_like(norm), where=varies)


def narma(inputs: ArrayLike, order: int = 10) -> NDArray[np.float64]:
    """The NARMA series. The input is scaled to span 0 to 0.5, and row t is y(t+1), which u(t) is the last to affect.

    order 2:   y(t+1) = 0.4 y(t) + 0.4 y(t) y(t-1) + 0.6 u(t)³ + 0.1
    order n:   y(t+1) = 0.3 y(t) + 0.05 y(t) Σ_{i<n} y(t-i) + 1.5 u(t-n+1) u(t) + 0.1

    Above order 10 the right side goes through tanh, as is usual, since the series would diverge. Order 10 diverges
    for a rare input, and then gets the tanh too.
    """
    u = np.asarray(inputs, dtype=float)
    if order < 2 or not np.ptp(u):
        raise Refused("NARMA needs an order of 2 or more, and an input that changes.", parameter="order")
    u = 0.5 * (u - u.min()) / np.ptp(u)
    drive = (0.6 * u**3 if order == 2 else 1.5 * u * delayed_inputs(u, [order - 1])[:, 0]) + 0.1

    def series(squash: bool) -> NDArray[np.float64]:
        y = [0.0] * order
        for push in drive.tolist():
            value = push + y[-1] * (0.4 + 0.4 * y[-2] if order == 2 else 0.3 + 0.05 * sum(y[-order:]))
            y.append(np.tanh(value) if squash else value)
        return np.array(y[order:])

    usual = series(squash=order > 10)
    return usual if usual.max() < 10 else series(squash=True)


def nrmse(targets: NDArray[Any], predictions: NDArray[Any]) -> float:
    """The RMS error over the target's standard deviation: 1 is no better than the mean."""
    return float(np.sqrt(np.mean((predictions - targets) ** 2) / np.var(targets)))


def narma_error(inputs: ArrayLike, states: ArrayLike, *, order: int = 10, train: float = TRAIN_SHARE) -> float:
    """The held-out NRMSE of a readout of the NARMA series."""
    return nrmse(*predict_held_out(states, narma(inputs, order), washout=3 * order, train=train))


def narma_delay_line(inputs: ArrayLike, order: int = 10) -> NDArray[np.float64]:
    """The control for NARMA: a delay line long enough that no linear filter does better."""
    return delayed_inputs(inputs, range(3 * order + 1))


def rank_above_noise(states: ArrayLike, repeat: ArrayLike) -> int:
    """How many directions of the states stand above the noise, given two measurements of the same input streams.

    Each has a row for each stream. Half their difference holds as much noise as their mean and no signal, so its
    largest singular value is the noise floor. A direction counts if it is twice that.
    """
    first, second = (np.asarray(each, dtype=float).reshape(len(np.asarray(each)), -1) for each in (states, repeat))
    usable = np.isfinite(first + second).all(axis=1)
    if usable.sum() < 2:
        raise Refused("A rank needs at least two input streams with no clipped reading.")
    mean, noise = (first + second)[usable] / 2, (first - second)[usable] / 2
    # Each channel in units of its own noise, so that neither its unit nor a noisy neighbour hides it.
    level = np.maximum(np.sqrt((noise**2).mean(axis=0)), 1e-9 * np.abs(mean).max(axis=0) + np.finfo(float).tiny)
    floor = max(np.linalg.norm(noise / level, 2), np.sqrt(len(mean)))
    return int((np.linalg.svd((mean - mean.mean(axis=0)) / level, compute_uv=False) > 2 * floor).sum())


def information_bits(accuracy: ArrayLike) -> NDArray[np.float64]:
    """The mutual information between a fair bit and a guess of it that is right this often. Below chance it is 0."""
    p = np.clip(np.asarray(accuracy, dtype=float), 0.5, 1 - 1e-16)
    return p * np.log2(2 * p) + (1 - p) * np.log2(2 * (1 - p))
