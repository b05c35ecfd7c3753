"""What every search for a classifier shares: its readings, its budget, and the rule by which it may stop.

Inputs and controls are scaled to lie between -1 and 1.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Protocol, Self

import numpy as np
from numpy.typing import NDArray

from labrc.learning.noise import NoiseModel
from labrc.learning.readout import Readout

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
FINALISTS = 3
BATCHING = 3.0  # settings in a shot, if a shot costs as much as half a sweep


class TunableDevice(Protocol):
    """What a search needs to know of a device."""

    shot_cost: float  # the bench time that a shot takes beyond its readings, counted in readings

    @property
    def controls(self) -> int: ...

    @property
    def noise(self) -> NoiseModel: ...

    @property
    def readings(self) -> int:
        """How many readings the device has taken so far."""

    def measure(self, points: Array, settings: Array) -> Array:
        """Readings as (settings, points, outputs), at the rail where they clip."""

    def drift(self) -> float:
        """The share by which readings are expected to change before a result has been checked."""


@dataclass(frozen=True)
class Candidate:
    """A setting of the controls that has had a closer look, with the readout that it would be frozen with."""

    setting: Array
    readout: Readout
    accuracy: float  # expected of it on new examples


class OutOfReadings(Exception):
    """The search has used its budget."""


class Trials:
    """The training examples on one device. A search sweeps a few of them, the probes, and has good settings confirmed.

    goal:       the accuracy that a fresh check has to show. A search stops when the expected error is half of what that
                allows, which leaves room for the errors of that estimate and of the check.
    budget:     the most readings that it may take.
    on_confirm: is told each candidate.
    """

    probes: Indices
    largest_look: int  # the readings of one thorough confirmation

    def __init__(
        self,
        x: Array,
        labels: Indices,
        device: TunableDevice,
        rng: np.random.Generator,
        *,
        goal: float = 0.95,
        budget: int = 12_000,
        on_confirm: Callable[[Candidate], None] = lambda candidate: None,
    ) -> None:
        self.x, self.labels, self.device, self.rng = x, labels, device, rng
        self.target, self.budget, self._on_confirm = (1 + goal) / 2, budget, on_confirm
        self.solved = False
        self.candidates: list[Candidate] = []
        self._limit = math.inf  # the count of the device's readings that a sweep may not exceed

    def fitness(self, sweeps: Array) -> Array:
        """How good each sweep of the probes is."""
        raise NotImplementedError

    def is_promising(self, sweep: Array) -> bool:
        """Whether a sweep of the probes is good enough for its setting to be confirmed."""
        raise NotImplementedError

    def examine(self, setting: Array, *, thorough: bool) -> Candidate:
        """Measure more examples at a setting. Unless `thorough`, only until it is clear whether it is good enough."""
        raise NotImplementedError

    def sweep(self, settings: Array, rows: Indices) -> Array:
        """Measure these examples at each setting, as (settings, rows, outputs)."""
        if self.device.readings + len(settings) * len(rows) > self._limit:
            raise OutOfReadings
        return self.device.measure(self.x[rows], settings)

    def confirm(self, setting: Array, *, thorough: bool = False) -> Candidate:
        """Judge a setting on readings that played no part in choosing it."""
        self.candidates.append(found := self.examine(setting, thorough=thorough))
        self.solved = found.accuracy >= self.target
        self._on_confirm(found)
        return found

    def conclude(self, make_search: Callable[[Self], Search]) -> Candidate:
        """Run a search until a setting is confirmed. If the budget ends first, the best few are measured again."""
        if not self.device.controls:
            return self.confirm(np.empty(0), thorough=True)
        search, finalists = make_search(self), int(np.clip(self.budget // (5 * self.largest_look), 1, FINALISTS))
        # What the finalists need is kept back, and a quarter more for the reference shots between them.
        self._limit = self.device.readings + self.budget - 1.25 * finalists * self.largest_look
        with suppress(OutOfReadings):
            while not self.solved:
                search.step()
        if self.solved:
            return self.candidates[-1]
        self._limit = math.inf
        ranked = [each.setting for each in sorted(self.candidates, key=lambda each: -round(each.accuracy, 7))]
        ranked.insert(max(finalists - 1, 1), search.favourite)
        return max(
            (self.confirm(setting, thorough=True) for setting in ranked[:finalists]),
            key=lambda each: round(each.accuracy, 7),
        )

    def settings_in_a_shot(self) -> int:
        """How many settings to measure in one shot. Small batches waste fewer readings, and large ones fewer shots."""
        return int(np.clip(round(BATCHING * math.sqrt(self.device.shot_cost / len(self.probes) + 0.5)), 2, 24))


class Search(Protocol):
    """A search for the best setting of the controls, which `Trials.conclude` drives step by step."""

    favourite: Array  # the best setting so far

    def step(self) -> None:
        """Play a shot or have a setting confirmed."""


def highest(values: Array, count: int | None = None) -> Indices:
    """The places of the highest values, best first. Those that differ only by rounding keep their order on every PC."""
    return np.argsort(-np.round(values, 8), kind="stable")[:count]
