"""How clearly readings tell two classes of points apart, in standard deviations of their noise."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Labels = NDArray[np.bool_]

_SLACK = 0.5  # lets points cross the boundary, at a price that hardly matters once the margin is a few deviations
_FREE_BIAS = 1e3  # a constant output so large that its weight, the bias, costs nothing


def best_threshold(values: Array, noise: Array, labels: Labels) -> tuple[Array, Array]:
    """The margin and the threshold that give the nearest point most room. Points labelled True lie above it.

    The last axis is the points, and the others broadcast. The margin is negative where the classes overlap, and NaN
    where a reading is.
    """
    gaps = (values[..., :, None] - values[..., None, :]) / (noise[..., :, None] + noise[..., None, :])
    margin = np.where(labels[..., :, None] & ~labels[..., None, :], gaps, np.inf).min(axis=(-2, -1))
    return margin, np.where(labels, values - margin[..., None] * noise, np.inf).min(axis=-1)


def search_score(values: Array, noise: Array, labels: Labels, margin: Array, goal: float) -> Array:
    """The score that a search maximises: the margin, once the classes are further apart than the noise.

    Until then the margin leads astray, since the easy way to lessen an overlap is to switch the device off. So there
    the score is minus the shortfall from `goal`, as a share of the spread of the values.
    """
    size = np.sqrt(np.mean(noise**2, axis=-1))
    shortfall = (max(goal, 1.0) - margin) * size / np.sqrt(np.var(values, axis=-1) + size**2)
    return np.where(margin > 1, margin, -shortfall)


def best_weights(readings: Array, noise: Array, labels: Labels) -> Array:
    """Unit weights for each row of `labels`, that part the (points, outputs) of one sweep with the widest margin.

    It is a support vector machine on outputs scaled by their noise. The noise differs from point to point, so it is
    solved again with the scale of the points that lie nearest. Classes that cannot be parted get a compromise.

    scikit-learn's `SVC` takes 60 times as long on problems this small, and a search solves one for each labelling of
    each sweep.
    """
    from scipy.optimize import nnls

    count, (points, outputs) = len(labels), readings.shape
    centred, signs, variance = readings - readings.mean(axis=0), np.where(labels, 1.0, -1.0), noise**2
    support, room = np.ones((count, points)), np.ones((count, points))
    # The shortest w with sign (w x + b) >= room is a non-negative least-squares problem (Lawson and Hanson, ch. 23).
    system, target = np.zeros((count, outputs + points + 2, points)), np.eye(outputs + points + 2)[-1]
    system[:, outputs:-2] = _SLACK * np.eye(points)
    system[:, -2] = _FREE_BIAS * signs
    for _ in range(2):
        scale = (support / room) @ variance / (support * room).sum(axis=1, keepdims=True)
        system[:, :outputs], system[:, -1] = centred.T / np.sqrt(scale)[:, :, None] * signs[:, None], room
        support = np.array([nnls(matrix, target, maxiter=50 * points)[0] for matrix in system])
        weights = (support * signs) @ centred / scale
        weights[~weights.any(axis=1)] = 1.0  # a dead device: any direction is as bad as another
        weights /= np.linalg.norm(weights, axis=1, keepdims=True)
        room = np.sqrt(weights**2 @ variance.T)
        room /= room.mean(axis=1, keepdims=True)
    return weights


def best_readouts(readings: Array, noise: Array, labels: Labels, goal: float) -> tuple[Array, Array, Array, Array]:
    """Weights, threshold, margin and score for each sweep of (sweeps, points, outputs) and each row of `labels`."""
    if readings.shape[2] == 1:  # only the sign is free
        covariance = readings[:, :, 0] @ (labels - labels.mean(axis=1, keepdims=True)).T
        weights = np.where(covariance < 0, -1.0, 1.0)[:, :, None]
    else:
        weights = np.array([best_weights(*sweep, labels) for sweep in zip(readings, noise, strict=True)])
    values, spread = weights @ readings.swapaxes(1, 2), np.sqrt(weights**2 @ noise.swapaxes(1, 2) ** 2)
    margin, threshold = best_threshold(values, spread, labels)
    return weights, threshold, margin, search_score(values, spread, labels, margin, goal)
