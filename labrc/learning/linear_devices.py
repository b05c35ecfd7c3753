"""What plain resistors can do, and whether a device is more than that."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
BY_CHANCE = 1e-9  # far below the usual, because the test takes the noise to be the same at every current


def parted_by_a_line(points: Array, labels: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """For each row of `labels`, whether a straight line parts these points of a plane so.

    Those are all that resistors can classify, whatever the readout. For any other labelling some point lies on the
    threshold or beyond it, so noise makes at most half of the sweeps right. Such a device passes a check of 19 sweeps
    in 20 one time in 50,000 at most. A capacity above this control's is therefore beyond the sampling error.
    """
    x, y = (points[:, None] - points).reshape(-1, 2).T
    ties = np.unique(np.arctan2(x, -y).round(9) % np.pi)  # the directions along which two points change places
    between = (ties + np.append(ties[1:], ties[0] + np.pi)) / 2
    along = np.column_stack([np.cos(between), np.sin(between)]) @ points.T
    along, ones = np.vstack([along, -along]), labels[:, None]
    gaps = np.where(ones, along, np.inf).min(axis=2) - np.where(ones, -np.inf, along).max(axis=2)
    return (gaps > 1e-7).any(axis=1)


def is_nonlinear(volts: Array, readings: Array) -> bool:
    """Whether some output follows a polynomial of the inputs better than a plane, beyond its scatter (an F test).

    Both have a row for each reading, taken in a random order at one setting of the controls. NaN is left out.
    """
    from scipy.special import fdtrc

    x = (volts - volts.mean(axis=0)) / np.maximum(np.ptp(volts, axis=0), 1e-9)
    first, second = np.triu_indices(x.shape[1])
    plane = np.column_stack([np.ones(len(x)), x])
    curved = np.column_stack([plane, x[:, first] * x[:, second], x**3])
    for output in readings.T:
        kept = np.isfinite(output)
        (missed, terms), (left, more_terms) = (_misfit(model[kept], output[kept]) for model in (plane, curved))
        added, freedom = more_terms - terms, kept.sum() - more_terms
        # The floor is for a simulation with no noise, where all that is left is the rounding of the sources' levels.
        left = max(left, 1e-6 * float(np.sum(output[kept] ** 2)))
        if added and freedom and left and fdtrc(added, freedom, (missed - left) / added / (left / freedom)) < BY_CHANCE:
            return True
    return False


def _misfit(model: Array, values: Array) -> tuple[float, int]:
    """The sum of the squares that least squares leaves, and the number of terms that it could use."""
    weights, _, rank, _ = np.linalg.lstsq(model, values, rcond=1e-9)
    return float(np.sum((values - model @ weights) ** 2)), int(rank)
