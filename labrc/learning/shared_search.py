"""A search for many labellings at once, in which every sweep counts for each labelling that is still open."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labrc.learning.classifiers import Classifiers, without_clipped
from labrc.learning.genetic import indices_best_first
from labrc.learning.margins import Array, Labels, best_readouts

SMALLEST_SEARCH_BATCH, LARGEST_SEARCH_BATCH = 8, 100
SEARCH_BATCH_GROWTH = 4  # between those, a batch is the sweeps so far divided by this
SHORTEST_STEP, LONGEST_STEP = 0.03, 0.4  # as a share of a control's range
PATIENCE = 15  # steps for each control that a climb may take without gain
MOVED = 0.5  # the share of the controls that a step moves
RANDOM = 0.1  # the share of a batch that stays random
CONFIRMED = 0.8  # a margin in new, averaged sweeps is not flattered by luck, so this share of the goal is enough


class SharedSearch:
    """Finds controls and a readout that give each row of `labels` a margin of `goal` over the noise.

    `ask` for a batch of control settings, measure a sweep at each, and `tell` the readings, until none is `open`.
    It starts with random settings. Then each open labelling climbs by random steps from the best sweep that it has
    seen, whoever that was measured for, and starts afresh when it is stuck.
    """

    def __init__(
        self,
        labels: Labels,
        bounds: tuple[Array, Array],
        outputs: int,
        noise: Callable[[Array], Array],
        goal: float,
        rng: np.random.Generator,
    ) -> None:
        (self.low, self.high), self.noise, self.goal, self.rng = bounds, noise, goal, rng
        self.best = Classifiers.empty(labels, len(self.low), outputs)
        self._sweep_of: dict[int, Array] = {}  # the readings behind each labelling's best classifier
        self._told, self._confirmed = 0, np.zeros(len(labels), bool)
        self._base = np.zeros_like(self.best.controls)  # where each labelling's climb has got to
        self._height = np.full(len(labels), -np.inf)
        self._tried, self._stuck = np.zeros((2, len(labels)), int)

    @property
    def open(self) -> NDArray[np.intp]:
        """The rows of the labellings that are not solved yet."""
        return np.flatnonzero(~(self._confirmed | (self.best.margin >= self.goal)))

    def ask(self, most: int) -> Array:
        """The next settings to measure, at most `most` of them.

        Batches grow with the search, so there are few shots and little overshoot.
        """
        size = min(most, int(np.clip(self._told // SEARCH_BATCH_GROWTH, SMALLEST_SEARCH_BATCH, LARGEST_SEARCH_BATCH)))
        settings = self.rng.uniform(self.low, self.high, (size, len(self.low)))
        self._height[self._stuck > PATIENCE * len(self.low)] = -np.inf
        climbing = self.open[np.isfinite(self._height[self.open])]
        if self._told < 4 * len(self.low) or not len(climbing):
            return settings
        rows = np.resize(climbing[np.argsort(self._tried[climbing], kind="stable")], int((1 - RANDOM) * size))
        for counter in (self._tried, self._stuck):
            np.add.at(counter, rows, 1)
        shape = len(rows), len(self.low)
        sizes = np.exp(self.rng.uniform(np.log(SHORTEST_STEP), np.log(LONGEST_STEP), (len(rows), 1))) * (
            self.high - self.low
        )
        draws = self.rng.random(shape)
        moved = (draws < MOVED) | (draws == draws.min(axis=1, keepdims=True))
        settings[: len(rows)] = self._base[rows] + sizes * moved * self.rng.standard_normal(shape)
        return np.clip(settings, self.low, self.high)

    def tell(self, settings: Array, readings: Array) -> None:
        """Learn from one sweep at each setting, given as (sweeps, points, outputs).

        An output with a clipped reading, NaN, is not used in that sweep.
        """
        readings = without_clipped(readings)
        self._told += len(settings)
        whole = np.isfinite(readings).all(axis=(1, 2))
        rows, settings, readings = self.open, settings[whole], readings[whole]
        if not (len(rows) and len(settings)):
            return
        weights, threshold, margin, score = self._score(readings, rows)
        for column, row in enumerate(rows):
            top = indices_best_first(margin[:, column])[0]
            if not margin[top, column] <= self.best.margin[row]:
                self.best.put(row, settings[top], weights[top, column], threshold[top, column], margin[top, column])
                self._sweep_of[row] = readings[top]
            top = indices_best_first(score[:, column])[0]
            if score[top, column] > self._height[row] + 1e-6:
                self._base[row], self._height[row], self._stuck[row] = settings[top], score[top, column], 0

    def to_confirm(self) -> Array:
        """The settings of the labellings that count as solved after one sweep, and have not been confirmed."""
        return np.unique(self.finish().controls[self._claimed()], axis=0)

    def confirm(self, settings: Array, readings: Array) -> None:
        """Train the labellings of `to_confirm` anew on averaged sweeps at their settings.

        One that was only lucky is open again.
        """
        rows = self._claimed()
        self.best.margin[rows] = self.best.threshold[rows] = np.nan
        self._height[rows] = -np.inf
        self.tell(settings, readings)
        self._confirmed[rows] = self.best.margin[rows] >= CONFIRMED * self.goal

    def finish(self) -> Classifiers:
        """The best classifiers, with the solved ones moved onto few settings: each setting costs a fresh check."""
        rows = self._claimed()
        if not len(rows):
            return self.best
        settings, firsts = np.unique(self.best.controls[rows], axis=0, return_index=True)
        sweeps = np.array([self._sweep_of[row] for row in rows[firsts]])
        weights, threshold, margin, _ = self._score(sweeps, rows)
        solves, chosen = margin >= self.goal - 1e-6, []
        while solves.any():
            chosen.append(int(solves.sum(axis=1).argmax()))
            solves &= ~solves[chosen[-1]]
        for column, row in enumerate(rows):
            top = chosen[indices_best_first(margin[chosen, column])[0]]
            self.best.put(row, settings[top], weights[top, column], threshold[top, column], margin[top, column])
            self._sweep_of[row] = sweeps[top]
        return self.best

    def _claimed(self) -> NDArray[np.intp]:
        """The rows of the labellings that have reached the goal, and have not been confirmed."""
        return np.flatnonzero(~self._confirmed & (self.best.margin >= self.goal))

    def _score(self, readings: Array, rows: NDArray[np.intp]) -> tuple[Array, Array, Array, Array]:
        return best_readouts(readings, self.noise(readings), self.best.labels[rows], self.goal)
