"""Trials in the direct-output mode, where thresholds on one output tell the classes apart."""

from __future__ import annotations

from typing import Any

import numpy as np

from labrc.learning.gaussian_process import interpolate, matern
from labrc.learning.probes import choose_probes, representatives, shares_stood_for
from labrc.learning.thresholds import best_intervals, interval_readout, room_in_interval, separation
from labrc.learning.trials import Array, Candidate, Indices, Trials, TunableDevice, highest

MODELLED = 600  # examples over which the accuracy is predicted
LOOK_STEP = 20  # readings that a confirmation adds at a time, if shots cost nothing
LOOK_MOST = 140
SQUEEZE = 8.0  # deviations from the threshold, beyond which the exact reading hardly matters
FITNESS_PULL, PROMISING = 0.5, 0.0  # for a search by fitness: see `separation`, and the score that earns a closer look


class ThresholdTrials(Trials):
    """The trials of a device with one output, whose classes are told apart by thresholds.

    Its sweeps are in standard deviations of the noise.

    A setting is scored on the landmarks, which are the probes and three times as many other examples. Those are not
    measured in a sweep, but filled in by interpolation.
    """

    gap_needed = 3.0  # between the classes, in deviations
    rising = False  # whether the second class has to give the higher reading

    def __init__(
        self,
        x: Array,
        labels: Indices,
        device: TunableDevice,
        rng: np.random.Generator,
        *,
        probes: int | None = None,
        **more: Any,
    ) -> None:
        keep = np.union1d(np.arange(min(len(x), MODELLED)), np.unique(labels, return_index=True)[1])
        x, labels = x[keep], labels[keep]
        super().__init__(x, labels, device, rng, **more)
        self.probes = representatives(x, labels, probes) if probes else choose_probes(x, labels)
        others = representatives(x, labels, min(3 * len(self.probes) + 1, len(self.probes) + 30), evenness=1.5)
        self.landmarks = np.concatenate([self.probes, np.setdiff1d(others, self.probes)])
        self._shares = shares_stood_for(x, labels, self.landmarks)
        known, wanted = (x[rows] / np.sqrt(1.125 * x.shape[1]) for rows in (self.probes, self.landmarks))
        between = matern(known, known) + 1 + 0.003 * np.eye(len(known))
        self.to_landmarks = np.linalg.solve(between, matern(known, wanted) + 1)
        self.largest_look = max(LOOK_MOST, 3 * len(self.landmarks))
        self.seen_at_landmarks = self.room_at_landmarks = np.zeros(len(self.landmarks))  # in the latest confirmation

    def sweep(self, settings: Array, rows: Indices) -> Array:
        """Measure these examples at each setting, as (settings, rows)."""
        return self.device.noise.in_deviations(super().sweep(settings, rows))[..., 0]

    def score(self, at_landmarks: Array, pull: float) -> Array:
        return separation(at_landmarks, self._shares, self.gap_needed, pull, rising=self.rising)

    def fitness(self, sweeps: Array) -> Array:
        return self.score((sweeps - sweeps.mean(axis=-1, keepdims=True)) @ self.to_landmarks, FITNESS_PULL)

    def is_promising(self, sweep: Array) -> bool:
        return bool(self.score((sweep - sweep.mean()) @ self.to_landmarks, 0.0) > PROMISING)

    def examine(self, setting: Array, *, thorough: bool) -> Candidate:
        """Measure more examples at a setting, and find its thresholds and the accuracy that is expected of them.

        The output is interpolated over all the examples, and measured again where their class is in most doubt.
        """
        from scipy.special import ndtr

        noise, extra = self.device.noise, round(min(self.device.shot_cost, 60) / 2)
        rows, values = np.empty(0, np.intp), np.empty(0)
        more = np.append(self.landmarks, self.rng.integers(len(self.x), size=extra if extra > 10 else 0))
        while True:
            first = not len(rows)
            rows, values = np.append(rows, more), np.append(values, self.sweep(setting[None], more)[0])
            centre = best_intervals(values, np.ones(len(rows)), self.labels[rows])[1]
            middle = centre.mean()
            reach = max(SQUEEZE, np.median(np.abs(values - middle))) + np.ptp(centre)
            mean, variance, scatter = interpolate(self.x[rows], reach * np.arcsinh((values - middle) / reach), self.x)
            level = noise.from_deviations(np.array([middle]))
            scatter += (self.device.drift() * level / noise(level))[0] ** 2
            deviation = np.sqrt(variance + scatter)
            order, thresholds = best_intervals(mean, deviation, self.labels)
            room = room_in_interval(mean, self.labels, order, thresholds)
            expected, hoped = ndtr(room / deviation).mean(), ndtr(room / np.sqrt(scatter)).mean()
            unsure = np.sqrt(variance) / deviation * np.exp(-0.5 * (room / deviation) ** 2)
            doubt = 0.4 * unsure.mean() * np.sqrt(8 / len(rows))  # roughly the error of `expected`
            passes = not first and expected - doubt >= (self.target if len(rows) >= 60 else (1 + self.target) / 2)
            fails = max(hoped, expected + doubt) < self.target - 0.01 * (len(rows) < 60)
            if len(rows) >= self.largest_look or (not thorough and (passes or fails)):
                break
            count = min(LOOK_STEP + extra + 40 * thorough, self.largest_look - len(rows))
            more = np.resize(highest(np.log(unsure + 1e-9) + self.rng.gumbel(size=len(unsure)), count), count)
        self.seen_at_landmarks = middle + reach * np.sinh(mean[self.landmarks] / reach)
        self.room_at_landmarks = room[self.landmarks]
        currents = noise.from_deviations(middle + reach * np.sinh(thresholds / reach))
        return Candidate(setting, interval_readout(order, currents), float(expected))
