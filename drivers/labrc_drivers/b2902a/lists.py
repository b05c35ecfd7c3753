"""A schedule as lists on the instrument's timer. A list holds levels only, and all its steps are equally long."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Schedule
from labrc.shot import check_time_away

Ticks = NDArray[np.int64]
MAX_POINTS = 2500  # in a list. The last is the return to rest
MAX_TIMER = 10**11  # in microseconds, as are all whole numbers of time here
APERTURES = 8e-6, 2.0  # s


@dataclass(frozen=True)
class SourceList:
    """One start of the instrument. Its meters take `count` readings, `period` apart, from `delay` on."""

    last_step: int  # of the schedule
    levels: NDArray[np.float64]  # points x driven terminals
    timer: float
    delay: float
    period: float
    count: int
    kept: NDArray[np.intp]  # the readings that the schedule asks for. The others only watch the currents

    @property
    def seconds(self) -> float:
        return (len(self.levels) - 1) * self.timer


def aperture_of(schedule: Schedule) -> float:
    """One for both channels, since they only start together with the same delay."""
    aperture = max([APERTURES[0], *(schedule.sense[name].integration or 0.0 for name in schedule.read)])
    if aperture > APERTURES[1]:
        raise Refused(f"A B2900 integrates for at most {APERTURES[1]:g} s, not {aperture:g} s. Choose a shorter time.")
    return aperture


def to_lists(schedule: Schedule, spare: float, shortest_timer: float) -> list[SourceList]:
    """Each reading ends `spare` seconds before its step does. Timing that cannot be played exactly is refused."""
    min_timer = round(shortest_timer * 1e6)
    hold, exact, measured = schedule.hold[:-1], schedule.exact[:-1], schedule.measured[:-1]
    if hold.max() > MAX_POINTS * MAX_TIMER * 1e-6:
        raise Refused(f"A B2900 cannot hold a step for {hold.max():g} s. Give the time in seconds.")
    micro = np.rint(hold * 1e6).astype(np.int64)
    if (odd := exact & ~np.isclose(hold * 1e6, micro, rtol=1e-12, atol=1e-4)).any():
        raise Refused(f"A B2900 times its steps in whole microseconds, and {hold[odd][0]:.10g} s is none. Round it.")
    reading = math.ceil((aperture_of(schedule) + spare) * 1e6 - 1e-4)
    settle = max((schedule.sense[name].settle or 0.0 for name in schedule.read), default=0.0)
    least = max(reading + math.ceil(settle * 1e6 - 1e-4), min_timer)
    if (short := exact & measured & (micro < least)).any():
        raise Refused(
            f"A step of {hold[short].min():g} s is too short for a B2900 to read: it needs {least * 1e-6:g} s, of "
            f"which {spare:g} s are to spare. Lengthen the step, shorten the integration, or fix the range at the "
            "compliance."
        )
    micro = np.where(exact, micro, np.where(measured, least, min_timer))
    pauses = np.append(np.flatnonzero(schedule.split[:-2]), len(hold) - 1)
    tick = _tick(micro, exact, pauses, least, min_timer)
    points = -(-micro // tick)
    check_time_away(schedule, schedule.edge, np.append(points * tick / 1e6, 0.0))
    ends, lists, first = np.cumsum(points), [], 0
    at_pauses = ends[pauses]
    while first < len(hold):
        start = ends[first] - points[first]
        last = int(pauses[np.searchsorted(at_pauses, start + MAX_POINTS - 1, "right") - 1])
        rows = slice(first, last + 1)
        levels = np.vstack([np.repeat(schedule.levels[rows], points[rows], axis=0), schedule.rest])
        reads = (ends[rows][measured[rows]] - start) * tick
        lists.append(SourceList(last, levels, tick / 1e6, *_meter(reads, tick, len(levels) - 1, reading, least)))
        first = last + 1
    return lists


def _tick(micro: Ticks, exact: NDArray[np.bool_], pauses: NDArray[np.intp], least: int, min_timer: int) -> int:
    """The timer's period. It divides every exact step, and is fine enough not to stretch the others by much."""

    def longest(tick: int) -> int:
        return int(np.diff(np.cumsum(-(-micro // tick))[pauses], prepend=0).max())

    common = int(np.gcd.reduce(micro[exact])) if exact.any() else int(micro.max())
    if common < min_timer:
        raise Refused(
            f"A B2900 plays all steps on one timer of at least {min_timer} us, and these steps have only {common} us "
            "in common. Choose lengths that are multiples of a longer time."
        )
    if (needed := longest(common)) >= MAX_POINTS:
        raise Refused(
            f"A B2900's list holds {MAX_POINTS - 1} steps of one length, and this needs {needed:,} of {common / 1e6:g} "
            "s with no pause between them. Ask for fewer steps, or for lengths that are multiples of a longer time."
        )
    if exact.all() and common <= MAX_TIMER:
        return common
    ticks = [common // parts for parts in range(MAX_POINTS // needed, 0, -1) if common % parts == 0]
    for tick in ticks:
        if min(least, common) <= tick <= MAX_TIMER and longest(tick) < MAX_POINTS:
            return tick
    raise Refused(f"A B2900's timer counts to {MAX_TIMER / 1e6:g} s, and cannot time {common / 1e6:g} s. Round it.")


def _meter(
    reads: Ticks, tick: int, points: int, reading: int, least: int
) -> tuple[float, float, int, NDArray[np.intp]]:
    """The meters' delay, period and count, so that a reading ends before each of `reads`, and which those are."""
    if tick >= least:  # a reading at every point, so that leakage and compliance are seen during the pulses too
        return (tick - reading) / 1e6, tick / 1e6, points, reads // tick - 1
    if len(reads) < 2:
        return (int(reads[0]) - reading if len(reads) else 0) / 1e6, tick / 1e6, 1, np.arange(len(reads))
    period = int(np.gcd.reduce(np.diff(reads)))
    if period < reading:
        raise Refused(
            f"A B2900 reads at even intervals, and these readings have only {period / 1e6:g} s in common, less than "
            f"the {reading / 1e6:g} s that one takes. Choose lengths that are multiples of a longer time."
        )
    kept, delay = np.divmod(reads - reading, period)
    return int(delay[0]) / 1e6, period / 1e6, int(kept[-1]) + 1, kept
