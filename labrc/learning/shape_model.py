"""Predicts what a sweep of the probes will look like at settings that have not been measured."""

from __future__ import annotations

import numpy as np

from labrc.learning.gaussian_process import GaussianProcess, matern
from labrc.learning.threshold_trials import ThresholdTrials
from labrc.learning.trials import Array, Indices

MISS_NUGGET, MISS_NOISE = 0.02, 4.0  # what settings nearby do not share of an error of interpolation
SMALLEST_SIZE = 6.0  # deviations of the noise. A flatter sweep has no shape to speak of


class ShapeModel:
    """A model of how the sweep of the probes depends on the controls.

    A threshold ignores a sweep's offset, so the model takes what remains: its size, and its shape at that size.

    One Gaussian process over the controls predicts the shape at each landmark and the logarithm of the size. Every
    reading thus teaches it something, where a search that sees only a score learns one number from each sweep.
    """

    def __init__(self, trials: ThresholdTrials) -> None:
        self.trials, self.process = trials, GaussianProcess(trials.device.controls)
        self.settings, self.sweeps = np.empty((0, trials.device.controls)), np.empty((0, len(trials.probes)))
        # For each sweep, how far interpolation between the probes was off at each landmark; NaN where it is not known.
        self._misses = np.empty((0, len(trials.landmarks)))

    def measure(self, settings: Array, watched: Indices) -> None:
        """Sweep the probes, and the landmarks at the places `watched`, at each setting."""
        trials, first = self.trials, len(self.settings)
        sweeps, more = np.split(
            trials.sweep(settings, np.append(trials.probes, trials.landmarks[watched])), [len(trials.probes)], axis=1
        )
        self.settings, self.sweeps = np.vstack([self.settings, settings]), np.vstack([self.sweeps, sweeps])
        self._misses = np.vstack([self._misses, np.full((len(settings), len(trials.landmarks)), np.nan)])
        self._misses[first:, watched] = self._missed(sweeps, more, watched)

    def add_closer_look(self, row: int, at_landmarks: Array) -> None:
        """Learn from a confirmation of the setting in this row."""
        probes = self.sweeps.shape[1]
        others, again = np.arange(probes, len(at_landmarks)), at_landmarks[None, :probes]
        self._misses[row, others] = self._missed(again, at_landmarks[None, others], others)
        self.sweeps[row] = (self.sweeps[row] - self.sweeps[row].mean() + again[0] - again.mean()) / 2

    def fit(self, rows: Indices, steps: int) -> None:
        """Base the predictions on these sweeps, after `steps` steps of learning each control's length scale."""
        settings, (shapes, sizes) = self.settings[rows], _shapes_and_sizes(self.sweeps[rows])
        scale, logs = np.sqrt(shapes.var(axis=0).mean()) + 1e-3, np.log(sizes)
        noise = 1 / (sizes[:, 0] * scale) ** 2
        standard = np.hstack([(shapes - shapes.mean(axis=0)) / scale, (logs - logs.mean()) / (logs.std() + 1e-3)])
        self.process.learn(settings, standard, noise, steps)
        targets = np.hstack([shapes @ self.trials.to_landmarks + self._missed_between_probes(rows), logs])
        self._centre = targets.mean(axis=0)
        self._centred = targets - self._centre
        self.process.condition(settings, self._centred, noise)

    def score(self, predicted: Array, pull: float) -> Array:
        """The score of the sweeps that `process` predicts."""
        predicted = predicted + self._centre
        return self.trials.score(predicted[..., :-1] * np.exp(np.clip(predicted[..., -1:], 0, 30)), pull)

    def likely_errors(self, pairs: int, rng: np.random.Generator) -> Array:
        """Random errors of a prediction whose variance is 1, in opposite pairs, correlated as the data are."""
        errors = rng.standard_normal((pairs, len(self._centred))) @ self._centred / np.sqrt(len(self._centred))
        return np.vstack([errors, -errors])

    def _missed(self, sweeps: Array, seen: Array, places: Indices) -> Array:
        """How far the landmarks at `places` were `seen` to be from their interpolation, over the sweep's size."""
        shapes, sizes = _shapes_and_sizes(sweeps)
        return (seen - sweeps.mean(axis=1, keepdims=True)) / sizes - shapes @ self.trials.to_landmarks[:, places]

    def _missed_between_probes(self, rows: Indices) -> Array:
        """Estimate the error of interpolation at every landmark, for the settings in these rows.

        Where a landmark was measured, the error is known. It is much the same at the settings nearby.
        """
        misses, scaled = self._misses[rows], self.settings[rows] / self.process.lengths
        alike, filled = matern(scaled, scaled), np.zeros(misses.shape)
        unexplained = MISS_NUGGET + MISS_NOISE / _shapes_and_sizes(self.sweeps[rows])[1][:, 0] ** 2
        groups: dict[bytes, list[int]] = {}
        for place, is_known in enumerate(np.isfinite(misses.T)):
            groups.setdefault(is_known.tobytes(), []).append(place)
        for places in groups.values():
            known = np.flatnonzero(np.isfinite(misses[:, places[0]]))
            between = alike[np.ix_(known, known)] + np.diag(unexplained[known])
            filled[:, places] = alike[:, known] @ np.linalg.solve(between, misses[known][:, places])
        return filled


def _shapes_and_sizes(sweeps: Array) -> tuple[Array, Array]:
    sizes = np.sqrt(sweeps.var(axis=1, keepdims=True) + SMALLEST_SIZE**2)
    return (sweeps - sweeps.mean(axis=1, keepdims=True)) / sizes, sizes
