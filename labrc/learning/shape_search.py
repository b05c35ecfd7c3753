"""The default search in the direct-output mode: it measures where a model of the sweeps expects most improvement."""

from __future__ import annotations

import numpy as np

from labrc.learning.shape_model import ShapeModel
from labrc.learning.threshold_trials import ThresholdTrials
from labrc.learning.trials import Array, Indices, highest

# These were chosen on rings, with the seeds 0 to 99 of sim-dnpu and of a real device's surrogate.
FIRST, RESTART = 22, 6  # random settings to begin with, and after giving a region up
REMEMBERED = 110  # sweeps that the model rests on: the latest, and those nearest the best
PAIRS = 6  # of random errors, over which an expected improvement is averaged
PULL_AT_FIRST, PULL_WHEN_CLOSE = 1.1, 0.15  # see `separation`
PATIENCE, PROGRESS = 40, 0.03  # a region is given up after so many sweeps without so much gain in the score
PATIENT_SHOTS = 4  # a region also gets at least so many shots before it is given up
GIVEN_UP_RADIUS = 0.3  # of a region that is given up, as an rms over the controls
REACH = 0.3  # the size of the steps from the best settings, also as an rms over the controls
WORTH_A_LOOK, STEPS_BETWEEN_LOOKS = 0.2, 2  # the predicted score at which a setting is confirmed, and how often
WATCHED = 2  # landmarks that join the probes after a confirmation has failed


class ShapeSearch:
    """A search for the best controls, guided by a `ShapeModel`.

    Each step refits the model, and then confirms the best setting, plays a batch near it, or gives its region up.
    """

    # Of the region that is being searched:
    _pull: float
    _record: float  # the best predicted score
    _stalled: int  # sweeps since the last progress
    _was_corrected: bool  # whether a confirmation has corrected the model since the record was set
    _nearest: float  # the best accuracy that has been confirmed
    _watched: Indices  # the landmarks that are measured with the probes

    def __init__(self, trials: ThresholdTrials) -> None:
        self.trials, self.rng, self.model = trials, trials.rng, ShapeModel(trials)
        self.batch = trials.settings_in_a_shot()
        self.favourite = np.zeros(trials.device.controls)
        self._given_up = np.empty((0, trials.device.controls))
        self._confirmed: set[int] = set()
        self._steps = self._next_look = 0
        self._begin_a_region()

    def step(self) -> None:
        """Refit the model and take one action. The first step only measures random settings."""
        model = self.model
        if not len(model.settings):
            affordable = self.trials.budget // (4 * len(self.trials.probes))
            return self._play(self._random(max(min(max(FIRST, 2 * self.batch), affordable), 2)))
        rows = self._rows_to_remember()
        model.fit(rows, steps=8 if not self._steps else 2 if self._steps < 10 else self._steps % 2)
        self._steps += 1
        predicted = model.process.predict(model.settings[rows])[0]
        scores = model.score(predicted, self._pull) - self._penalty(model.settings[rows])
        leaders = highest(scores, 8)
        best, score = int(rows[leaders[0]]), scores[leaders[0]]
        self.favourite = model.settings[best]
        if round(score, 7) > self._record + PROGRESS:
            # A confirmation changes what is predicted, so the first score after one is only the new mark to beat.
            self._stalled = self._stalled if self._was_corrected else 0
            self._record, self._was_corrected = round(score, 7), False
        may_confirm = best not in self._confirmed
        if self._stalled >= max(PATIENCE, PATIENT_SHOTS * self.batch):
            if may_confirm and not self._nearest:  # if the goal is out of reach, this may be the best that there is
                self._confirm(best)
            return None if self.trials.solved else self._give_up()
        is_promising = np.round(model.score(predicted[leaders[0]], 0.0), 7) > WORTH_A_LOOK
        if may_confirm and is_promising and self._steps >= self._next_look:
            return self._confirm(best)
        self._stalled += self.batch
        return self._play(self._most_promising(model.settings[rows[leaders]], score))

    def _confirm(self, row: int) -> None:
        """Have the setting in this row confirmed, and teach the model what that showed.

        If it fails, the landmarks that did worst are measured in each sweep from then on.
        """
        found = self.trials.confirm(self.model.settings[row])
        self.model.add_closer_look(row, self.trials.seen_at_landmarks)
        self._confirmed.add(row)
        probes = len(self.trials.probes)
        self._watched = probes + highest(-self.trials.room_at_landmarks[probes:], WATCHED)
        if 1 - found.accuracy < 0.85 * (1 - self._nearest):
            self._nearest, self._stalled = found.accuracy, 0
        self._pull, self._record, self._was_corrected = PULL_WHEN_CLOSE, -np.inf, True
        self._next_look = self._steps + STEPS_BETWEEN_LOOKS

    def _give_up(self) -> None:
        self._given_up = np.vstack([self._given_up, self.favourite])[-6:]
        self._begin_a_region()
        self._play(self._random(max(RESTART, self.batch)))

    def _begin_a_region(self) -> None:
        self._pull, self._record, self._stalled, self._was_corrected = PULL_AT_FIRST, -np.inf, 0, False
        self._nearest, self._watched = 0.0, np.empty(0, np.intp)

    def _play(self, settings: Array) -> None:
        self.model.measure(settings, self._watched)

    def _rows_to_remember(self) -> Indices:
        nearness = -(((self.model.settings - self.favourite) / self.model.process.lengths) ** 2).sum(axis=1)
        nearness[-max(20, self.batch) :] = 0
        return np.sort(highest(nearness, max(REMEMBERED, 6 * self.batch)))

    def _most_promising(self, leaders: Array, best: float) -> Array:
        """The setting with the best prediction, and then those with the largest expected improvement on it."""
        model, process = self.model, self.model.process
        errors = model.likely_errors(PAIRS, self.rng)

        def improvement(mean: Array, variance: Array) -> Array:
            scores = model.score(mean[:, None] + np.sqrt(np.maximum(variance, 0))[:, None, None] * errors, self._pull)
            return np.maximum(scores - best, 0).mean(axis=1) + 1e-3 * scores.max(axis=1)

        tried = []
        new = np.vstack([self._near(leaders[:1], 40, REACH), self._near(leaders, 30, REACH), self._random(40)])
        for step in (0.7 * REACH, 0.45 * REACH, 0.25 * REACH, 0.0):
            mean, factor = process.predict(new)
            gain, penalty = improvement(mean, process.variance - (factor**2).sum(axis=1)), self._penalty(new)
            tried.append((new, mean, factor, model.score(mean, self._pull) - penalty, gain - penalty))
            settings, mean, factor, expected, gain = (np.concatenate(part) for part in zip(*tried, strict=True))
            if step:
                hopeful, safe = settings[highest(gain, max(4, self.batch // 2))], settings[highest(expected, 2)]
                new = np.vstack([self._near(hopeful, 36, step), self._near(safe, 20, step)])
        first = highest(expected, 1)[0]
        short = np.append(first, np.setdiff1d(highest(gain, 30 + 6 * self.batch), first))
        settings, mean, factor, expected = settings[short], mean[short], factor[short], expected[short]
        covariance, chosen = process.kernel(settings, settings) - factor @ factor.T, [0]
        while len(chosen) < self.batch:
            covariance, best = process.once_measured(covariance, chosen[-1]), max(best, expected[chosen[-1]])
            gain = improvement(mean, covariance.diagonal())
            gain[chosen] = -np.inf
            chosen.append(highest(gain, 1)[0])
        return settings[chosen]

    @property
    def _stretch(self) -> Array:
        """The factor for the length of a step along each control. It is larger for those that matter less."""
        lengths = self.model.process.lengths
        return np.clip(lengths / np.exp(np.log(lengths).mean()), 0.4, 2.5)

    def _penalty(self, settings: Array) -> Array:
        """What is taken off each setting's score, to keep the search out of the regions that it has given up."""
        weights = self._stretch**-2
        inside = (settings[:, None] - self._given_up) ** 2 @ weights < GIVEN_UP_RADIUS**2 * weights.sum()
        return 10.0 * inside.any(axis=1)

    def _near(self, centres: Array, count: int, step: float) -> Array:
        lengths = step * np.exp(self.rng.uniform(-1.2, 0.3, (count, 1))) * self._stretch
        moved = centres[self.rng.integers(len(centres), size=count)] + lengths * self.rng.standard_normal(lengths.shape)
        return np.clip(moved, -1, 1).round(7)

    def _random(self, count: int) -> Array:
        return self.rng.uniform(-1, 1, (count, self.trials.device.controls))
