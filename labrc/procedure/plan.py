"""What a run will do, known before anything is applied."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from labrc.errors import Refused
from labrc.shot.stimulus import Stimulus

if TYPE_CHECKING:
    from labrc.bench.bench import Bench

MAX_FILE_BYTES = 100e9
Spans = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class _Part:
    stimulus: Stimulus
    shots: int
    spans: Spans
    wiring: str | None
    seconds: float | None


@dataclass(frozen=True)
class Estimate:
    """A plan on one bench. For a search these are upper bounds."""

    seconds: float
    shots: int
    readings: int
    file_bytes: int
    spans: Spans  # of the driven terminals, in volts
    read: tuple[str, ...]
    search: bool
    first: Stimulus | None  # None for an ordinary PyMeasure procedure, which has no plan


class Plan:
    """At most `shots` shots like `stimulus`. Plans add up: `Plan(search, 25) + Plan(check)`.

    spans:   the lowest and highest level of terminals that other shots take further than the sample does.
    wiring:  the wiring that this part switches to, if not the one that the run starts in.
    seconds: the bench time of all these shots, if they differ in length.
    search:  it may stop early.
    """

    def __init__(
        self,
        stimulus: Stimulus,
        shots: int = 1,
        *,
        spans: Spans | None = None,
        wiring: str | None = None,
        seconds: float | None = None,
        search: bool = False,
    ) -> None:
        self.parts: tuple[_Part, ...] = (_Part(stimulus, shots, spans or {}, wiring, seconds),)
        self.search = search

    def __add__(self, other: Plan) -> Plan:
        both = copy.copy(self)
        both.parts, both.search = self.parts + other.parts, self.search or other.search
        return both

    def estimate(self, bench: Bench) -> Estimate:
        """Check every part against the bench's limits, and add up the cost."""
        seconds, readings, size = 0.0, 0, 130_000
        spans: dict[str, tuple[float, float]] = {}
        for part in self.parts:
            stimulus, limits = part.stimulus, bench.limits(part.wiring)
            each = bench.check(stimulus, part.wiring)
            seconds += each * part.shots if part.seconds is None else part.seconds
            sampled = {name: (float(levels.min()), float(levels.max())) for name, levels in stimulus.levels.items()}
            for name, (low, high) in [*sampled.items(), *part.spans.items()]:
                low, high = limits.check_level(name, low), limits.check_level(name, high)
                known = spans.get(name, (low, high))
                spans[name] = min(low, known[0]), max(high, known[1])
            rows = int(np.count_nonzero(stimulus.measured))
            readings += rows * part.shots
            reading_bytes = 20 + sum(8 * limits.terminals[name].width + 1 for name in stimulus.read)
            size += part.shots * (33 + len(stimulus) * (18 + 8 * len(stimulus.levels)) + rows * reading_bytes)
        if size > MAX_FILE_BYTES:
            raise Refused(
                f"This run would store {size / 1e9:.3g} GB, and a run file holds at most {MAX_FILE_BYTES / 1e9:g} GB. "
                "Ask for fewer points or repeats."
            )
        read = tuple({name: None for part in self.parts for name in part.stimulus.read})
        shots = sum(part.shots for part in self.parts)
        return Estimate(seconds, shots, readings, size, spans, read, self.search, self.parts[0].stimulus)
