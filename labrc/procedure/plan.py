"""What a run will do, known before anything is applied."""

from __future__ import annotations

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from labrc.bench.environment.goals import expected_wait
from labrc.errors import Refused
from labrc.shot.sampled import Sampled
from labrc.shot.stimulus import Stimulus

if TYPE_CHECKING:
    from labrc.bench.bench import Bench

MAX_FILE_BYTES = 100e9
Spans = Mapping[str, tuple[float, float]]


@dataclass(frozen=True)
class Part:
    """One part of a plan: a number of shots that are alike. See `Plan` for the fields.

    In an `Estimate` the times are filled in, and the stimulus is as it will be played.
    """

    stimulus: Stimulus
    shots: int
    spans: Spans
    wiring: str | None
    seconds: float | None
    stepped: Mapping[str, Sequence[float]]
    shot_seconds: float = 0.0


@dataclass(frozen=True)
class Estimate:
    """What a plan will cost on one bench, and which levels it will apply. For a search these are upper bounds."""

    seconds: float
    shots: int
    readings: int
    file_bytes: int
    spans: Spans  # of the driven terminals
    read: tuple[str, ...]
    search: bool
    parts: tuple[Part, ...]  # none for an ordinary PyMeasure procedure, which has no plan
    units: Mapping[str, str] = field(default_factory=dict)  # of the spans
    remarks: Mapping[str, str] = field(default_factory=dict)  # on trips, conditions and several instruments

    @property
    def first(self) -> Stimulus | None:
        """The first stimulus of the plan."""
        return self.parts[0].stimulus if self.parts else None


class Plan:
    """What a procedure will ask of the bench: at most `shots` shots like `stimulus`.

    Plans add up: `Plan(search, 25) + Plan(check)`.

    spans:   the lowest and highest level of terminals that other shots take further than the sample does.
    stepped: in place of a span, the level that a terminal has in each of the shots.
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
        stepped: Mapping[str, Sequence[float]] | None = None,
        wiring: str | None = None,
        seconds: float | None = None,
        search: bool = False,
    ) -> None:
        for name, levels in (stepped or {}).items():
            if not 0 < len(levels) == shots:
                raise Refused(
                    f"The plan steps {name!r} through {len(levels)} levels in {shots} shots. Give one for each."
                )
        spans = {**(spans or {}), **{name: (min(each), max(each)) for name, each in (stepped or {}).items()}}
        self.parts: tuple[Part, ...] = (Part(stimulus, shots, spans, wiring, seconds, stepped or {}),)
        self.search = search

    def __add__(self, other: Plan) -> Plan:
        both = copy.copy(self)
        both.parts, both.search = self.parts + other.parts, self.search or other.search
        return both

    def estimate(self, bench: Bench) -> Estimate:
        """Check every part against the bench's limits, and add up the cost."""
        seconds, readings, size = 0.0, 0, 130_000
        spans = {name: (level, level) for name, level in bench.held_for_the_run.items()}
        terminals = bench.limits().terminals  # with those of other devices, which may be held
        units, remarks = {name: terminals[name].level_unit for name in spans}, dict[str, str]()
        parts = []
        for part in self.parts:
            stimulus, limits = bench.as_played(part.stimulus, part.wiring), bench.limits(part.wiring)
            shot = bench.compile(stimulus, part.wiring)
            bench.refuse_held_for_the_run(part.spans)
            remarks |= shot.remarks(on_hardware=bench.rack.has_hardware)
            lasts = shot.seconds * part.shots if part.seconds is None else part.seconds
            parts.append(replace(part, stimulus=stimulus, seconds=lasts, shot_seconds=shot.seconds))
            seconds += lasts
            sampled = {name: (float(levels.min()), float(levels.max())) for name, levels in stimulus.levels.items()}
            for name, (low, high) in [*sampled.items(), *part.spans.items()]:
                low, high = limits.check_level(name, low), limits.check_level(name, high)
                units[name] = limits.terminals[name].level_unit
                known = spans.get(name, (low, high))
                spans[name] = min(low, known[0]), max(high, known[1])
            readings += stimulus.reading_count * part.shots
            size += part.shots * _stored_bytes(stimulus, [limits.terminals[name].width for name in stimulus.read])
        if size > MAX_FILE_BYTES:
            raise Refused(
                f"This run would store {size / 1e9:.3g} GB, and a run file holds at most {MAX_FILE_BYTES / 1e9:g} GB. "
                "Ask for fewer points or repeats."
            )
        for name in bench.baseline:
            if seconds > (longest := terminals[name].max_away or math.inf) and not self.search:
                raise Refused(
                    f"Terminal {name!r} would be held for the run's {seconds:.4g} s, and max_away allows "
                    f"{longest:g} s. Ask for a shorter run.",
                    parameter="hold",
                )
        for goal in bench.goals:
            waiting, said = expected_wait(bench.environment, goal, bench.rack.environment_now())
            seconds, remarks = seconds + waiting, remarks | said
        size += int(sum(16 * seconds / quantity.interval for quantity in bench.environment.values()))
        read = tuple({name: None for part in self.parts for name in part.stimulus.read})
        shots = sum(part.shots for part in self.parts)
        return Estimate(seconds, shots, readings, size, spans, read, self.search, tuple(parts), units, remarks)


def _stored_bytes(stimulus: Stimulus, widths: list[int]) -> int:
    """The bytes that one shot takes in the run file. `widths` are those of the terminals that it reads."""
    if isinstance(stimulus, Sampled):
        return 8 * len(stimulus) * (sum(widths) + len(stimulus.varying))
    reading_bytes = 20 + sum(8 * width + 1 for width in widths)
    return 33 + len(stimulus) * (18 + 8 * len(stimulus.levels)) + stimulus.reading_count * reading_bytes
