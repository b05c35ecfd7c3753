"""Trials with several outputs, where a linear readout tells the classes apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from labrc.learning.probes import representatives
from labrc.learning.readout import fit_logistic
from labrc.learning.trials import Array, Candidate, Indices, Trials, TunableDevice

MODELLED = 2000  # examples from which probes and confirmations are drawn
FOLDS = 5
PENALTY = 1e-4  # the readings' own noise does most of the regularising


class ReadoutTrials(Trials):
    """The trials of a device with several outputs, whose classes a linear readout tells apart.

    A sweep is scored by how well a least-squares readout predicts each probe from the others.
    """

    def __init__(self, x: Array, labels: Indices, device: TunableDevice, rng: np.random.Generator, **more: Any) -> None:
        keep = np.union1d(np.arange(min(len(x), MODELLED)), np.unique(labels, return_index=True)[1])
        super().__init__(x[keep], labels[keep], device, rng, **more)
        classes, outputs = int(labels.max()) + 1, len(device.noise.floor)
        count = 2 * outputs + 4 * classes
        self.probes = np.resize(representatives(self.x, self.labels, count, evenness=2.0), count)
        self._wanted = np.eye(classes)[self.labels[self.probes]]
        self.largest_look = max(300, 40 * classes)
        self._best_confirmed = -np.inf

    def fitness(self, sweeps: Array) -> Array:
        scaled = sweeps / np.sqrt((self.device.noise(sweeps) ** 2).mean(axis=-2, keepdims=True))
        scaled, points = scaled - scaled.mean(axis=-2, keepdims=True), sweeps.shape[-2]
        gram = scaled.swapaxes(-1, -2) @ scaled + points * np.eye(sweeps.shape[-1])
        hat = scaled @ np.linalg.solve(gram, scaled.swapaxes(-1, -2)) + 1 / points
        own = np.einsum("...ii->...i", hat)[..., None]
        predicted = (hat @ self._wanted - own * self._wanted) / np.maximum(1 - own, 1e-6)
        lead = (predicted * self._wanted).sum(axis=-1) - np.where(self._wanted, -np.inf, predicted).max(axis=-1)
        return np.tanh(3 * lead).mean(axis=-1)

    def is_promising(self, sweep: Array) -> bool:
        """Whether this sweep is clearly fitter than every earlier one that was promising. If so, it is the new mark.

        Each confirmation takes many readings, so a setting has to beat all that had one.
        """
        if (fitness := float(self.fitness(sweep))) <= self._best_confirmed + 0.02:
            return False
        self._best_confirmed = fitness
        return True

    def examine(self, setting: Array, *, thorough: bool) -> Candidate:
        """Measure many examples at a setting, fit a readout to them, and cross-validate its accuracy.

        Unless `thorough`, a setting that is far from the target gets only a third of the readings.
        """
        each_class = np.unique(self.labels, return_index=True)[1]
        others = self.rng.permutation(np.setdiff1d(np.arange(len(self.x)), each_class))
        rows = np.resize(np.append(each_class, others), self.largest_look)
        readings = np.empty((0, len(self.device.noise.floor)))
        for count in [len(rows)] if thorough else [len(rows) // 3, len(rows)]:
            readings = np.vstack([readings, self.sweep(setting[None], rows[len(readings) : count])[0]])
            accuracy = self._cross_validated(readings, rows[:count])
            if accuracy + 2 * np.sqrt(accuracy * (1 - accuracy) / count) < self.target:
                break
        return Candidate(setting, fit_logistic(readings, self.labels[rows[:count]], penalty=PENALTY), accuracy)

    def _cross_validated(self, readings: Array, rows: Indices) -> float:
        """The share of the readings that are classified rightly by a readout fitted on the other folds.

        Repeats of an example share a fold, unless there are so few examples that each one is needed.
        """
        labels = self.labels[rows]
        folds = (rows if len(self.x) >= 20 else np.arange(len(rows)) // len(self.x)) % FOLDS
        right = 0
        for fold in np.unique(folds):
            readout = fit_logistic(readings[folds != fold], labels[folds != fold], penalty=PENALTY, iterations=60)
            right += int(np.sum(readout.classify(readings[folds == fold]) == labels[folds == fold]))
        return right / len(rows)
