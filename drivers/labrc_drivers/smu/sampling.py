"""Playing a sampled shot as steps on the instrument's timer, each read in its middle, with no gap between two."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from labrc import Program, Refused, Schedule
from labrc.common import format_count, format_duration
from labrc.shot import as_steps
from labrc_drivers.smu.joins import LONGEST_OVERSHOOT
from labrc_drivers.smu.planner import plan, plan_in_one_start
from labrc_drivers.smu.stretch import Timing, microseconds

_DIGITS = 7  # that a level keeps, counted from its terminal's largest. No source resolves more
_IDLE_SHARE = 0.2  # of a short sample, in which it is not read


@dataclass(frozen=True)
class Sampling:
    """What an instrument can do, in seconds and in samples.

    shortest_period: between two samples.
    turnaround:      the least time between two readings.
    most_levels:     that do not repeat, in one start.
    most_samples:    that it reads in one start.
    """

    shortest_period: float
    turnaround: float
    most_levels: int
    most_samples: int

    def nearest_rate(self, rate: float) -> float:
        """The nearest sample rate that the instrument has. Its timers count whole microseconds."""
        period, shortest = 1e6 / rate, microseconds(self.shortest_period)
        rates = (1e6 / max(whole(period), shortest) for whole in (math.floor, math.ceil))
        return min(rates, key=lambda each: abs(each - rate))


def plan_samples(track: Schedule, sampling: Sampling, timing_for: Callable[[Schedule], Timing]) -> Program:
    """Plan a sampled shot. The `details` of the result are the program that plays its samples as steps."""
    assert track.samples
    period, count, label = 1 / track.samples.rate, track.samples.count, timing_for(track).label
    if count > sampling.most_samples and period < 2 * timing_for(track).join:
        raise _too_long(label, sampling, count)
    steps, timing = _as_centred_steps(track, sampling, timing_for)
    if not (played := _without_gaps(steps, timing)):
        raise _too_long(label, sampling, count)
    if played.overshoot_seconds > LONGEST_OVERSHOOT:
        raise Refused(
            f"This shot could not stop on its condition for {format_duration(played.overshoot_seconds)}, since the "
            f"{label} hands over its samples only at their end. Play fewer samples in a shot."
        )
    edge, remarks = track.edge.copy(), dict(played.remarks)
    edge[-1] += played.edge[-1]
    if any(steps.sense[name].integration != track.sense[name].integration for name in track.read):
        remarks["integration"] = f"{format_duration(timing.aperture)}, in the middle of each sample"
    blind = not timing.reads_trips
    return replace(played, track=track, edge=edge, hold=track.hold, blind=blind, details=played, remarks=remarks)


def _as_centred_steps(
    track: Schedule, sampling: Sampling, timing_for: Callable[[Schedule], Timing]
) -> tuple[Schedule, Timing]:
    """The samples as steps, and a timing that reads each step in its middle.

    Levels are rounded, so that the periods of a computed wave are equal and the list can start over.
    """
    assert track.samples
    steps, period, usual = as_steps(track), 1 / track.samples.rate, timing_for(track)
    for column, name in enumerate(steps.driven):
        if name in track.samples.varying:
            span = steps.terminals[name].span
            digits = _DIGITS - math.ceil(math.log10(max(map(abs, span))))
            rounded = np.clip(steps.levels[:-1, column].round(digits) + 0.0, *span)
            is_kept = steps.levels[:-1, column] == steps.baseline[column]
            steps.levels[:-1, column] = np.where(is_kept, steps.baseline[column], rounded)
    idle = max(sampling.turnaround, min(_IDLE_SHARE * period, 2 * usual.spare), 2 * usual.ranging)
    if track.read and idle >= period:
        raise Refused(
            f"On an automatic range, or one under the compliance, a {usual.label} needs more than {idle:g} s for a "
            "sample. Fix the range at the compliance, or lower the rate."
        )
    longest = round(period - idle, 7)
    sense = {
        name: replace(each, integration=min(each.integration or 0.0, longest)) for name, each in steps.sense.items()
    }
    timing = timing_for(steps := replace(steps, sense=sense))
    spare = math.floor((period - timing.aperture) / 2 * 1e6 + 1e-4) / 1e6 if track.read else 0.0
    return steps, replace(timing, spare=spare, streams=usual.streams, is_sampled=True)


def _without_gaps(steps: Schedule, timing: Timing) -> Program | None:
    """Plan the steps with no gap between any two, or give None if that cannot be done.

    Slow samples have room for joins, so there may be any number of them, and their readings need not wait.
    """

    def with_hidden_joins() -> Program | None:
        with suppress(Refused):
            if timing.spare >= timing.join and max((program := plan(steps, timing)).details.added, default=0.0) <= 0:
                return program
        return None

    if timing.streams:
        return plan_in_one_start(steps, timing) or with_hidden_joins()
    return with_hidden_joins() or plan_in_one_start(steps, timing)


def _too_long(label: str, sampling: Sampling, count: int) -> Refused:
    return Refused(
        f"A {label} cannot play these {format_count(count, 'sample')} without a gap. In one start it takes "
        f"{sampling.most_levels - 1:,} samples, or {sampling.most_samples - 1:,} of a constant or of a wave that "
        f"repeats within {sampling.most_levels:,}. Play fewer samples in a shot, or wire the terminal to a DAQ card."
    )
