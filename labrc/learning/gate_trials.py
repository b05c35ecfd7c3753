"""Trials for a few points that all have to be right, by a margin, with the higher reading for a 1."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labrc.learning.threshold_trials import ThresholdTrials
from labrc.learning.thresholds import interval_readout
from labrc.learning.trials import Array, Candidate, TunableDevice


class GateTrials(ThresholdTrials):
    """The trials of a logic gate, whose settings are judged by their margin.

    A candidate's `accuracy` is 1 if it has the wanted margin, and falls towards 0 the more it lacks.

    repeat: measures all the points several times at a setting. It gives their means, the margin and the threshold.
    """

    rising = True

    def __init__(
        self,
        x: Array,
        labels: NDArray[np.bool_],
        device: TunableDevice,
        rng: np.random.Generator,
        *,
        margin: float,
        budget: int,
        repeat: Callable[[Array], tuple[Array, float, float]],
    ) -> None:
        super().__init__(x, labels.astype(np.intp), device, rng, probes=len(x), goal=1.0, budget=budget)
        self.gap_needed, self.largest_look, self._margin, self._repeat = 2.4 * margin + 1, 10 * len(x), margin, repeat

    def examine(self, setting: Array, *, thorough: bool) -> Candidate:
        means, margin, threshold = self._repeat(setting)
        self.seen_at_landmarks = self.device.noise.in_deviations(means[self.landmarks])
        share = 1.0 if margin >= self._margin else 1 / (1 + np.nan_to_num(self._margin - margin, nan=1e9))
        return Candidate(setting, interval_readout(np.arange(2), np.array([threshold])), float(share))
