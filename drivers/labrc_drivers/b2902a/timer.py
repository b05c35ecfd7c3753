"""Fitting a track to the instrument's timer, on which all the points of a list are equally long.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Schedule
from labrc_drivers.b2902a.joins import Join

Ticks = NDArray[np.int64]
MAX_POINTS = 2500  # in a list. The last is the return to the baseline
MAX_TIMER = 10**11
_FINEST_SHARED, _COARSEST_SHARED = 10_000, 10_000 * 2**23


@dataclass(frozen=True)
class Needs:
    """The times that one shot needs of the instrument.

    conversion: a reading, and the time to spare after it.
    reading:    from the start of a reading to the end of its step.
    step:       the shortest step that can be read.
    join:       between two lists. One that is hidden at the end of a step begins `room` before that end.
    """

    conversion: int
    reading: int
    step: int
    join: int
    room: int
    shortest_timer: int


@dataclass(frozen=True)
class Grid:
    """The timer's period, and how many points each step's edge and hold take."""

    tick: int
    edges: Ticks
    holds: Ticks


def microseconds(seconds: float) -> int:
    return math.ceil(seconds * 1e6 - 1e-4)


def fit_to_timer(track: Schedule, needs: Needs, joins: Sequence[Join]) -> Grid:
    """Timing that cannot be played exactly is refused."""
    hold, exact, read = track.hold[:-1], track.exact[:-1], track.measured[:-1] & bool(track.read)
    if (track.edge + track.hold).max() > MAX_POINTS * MAX_TIMER * 1e-6:
        raise Refused(f"A B2900 cannot hold a step for {hold.max():g} s. Give the time in seconds.")
    micro = np.rint(hold * 1e6).astype(np.int64)
    if (odd := exact & ~np.isclose(hold * 1e6, micro, rtol=1e-12, atol=1e-4)).any():
        raise Refused(f"A B2900 times its steps in whole microseconds, and {hold[odd][0]:.10g} s is none. Round it.")
    if (short := exact & read & (micro < needs.step)).any():
        raise Refused(
            f"A step of {hold[short].min():g} s is too short for a B2900 to read: it needs {needs.step * 1e-6:g} s, "
            "with its time to spare. Lengthen the step, shorten the integration, or fix the range at the compliance."
        )
    if exact.any() and (common := int(np.gcd.reduce(micro[exact]))) < needs.shortest_timer:
        raise Refused(
            f"A B2900 plays all steps on one timer of at least {needs.shortest_timer} us, and these steps have only "
            f"{common} us in common. Choose lengths that are multiples of a longer time."
        )
    least, edges = np.where(read, needs.step, needs.shortest_timer), np.zeros(len(hold), np.int64)
    may_end = track.split[:-1] & (not track.guard)
    may_end[[*(join.row for join in joins), -1]] = True
    if track.guard:  # the other instruments keep to the same times, so these include the joins
        edges = np.rint(track.edge[:-1] * 1e6).astype(np.int64)
        for join in joins:
            if join.at_start:
                least[join.row] = needs.step + needs.room
            elif not join.hidden:
                edges[join.row + 1] = max(edges[join.row + 1], needs.join)
        least = np.maximum(least, micro)
    steps = _Steps(edges, np.where(exact, micro, least), exact, np.flatnonzero(may_end))
    return steps.on(steps.shared_tick(needs) if track.guard else steps.own_tick(needs))


@dataclass(frozen=True)
class _Steps:
    """The least times of the steps, and those after which a list may end."""

    edges: Ticks
    holds: Ticks
    exact: NDArray[np.bool_]
    last_of_list: NDArray[np.intp]

    def on(self, tick: int) -> Grid:
        return Grid(tick, -(-self.edges // tick), -(-self.holds // tick))

    def own_tick(self, needs: Needs) -> int:
        """It divides every exact step, and is fine enough not to stretch the others by much."""
        common = self._common(int(self.holds.max()))
        if self.exact.all() and common <= MAX_TIMER:
            return common
        most = MAX_POINTS // self._longest_list(common)
        for tick in (common // parts for parts in range(most, 0, -1) if common % parts == 0):
            if min(needs.step, common) <= tick <= MAX_TIMER and self._longest_list(tick) < MAX_POINTS:
                return tick
        raise Refused(f"A B2900's timer counts to {MAX_TIMER / 1e6:g} s, and cannot time {common / 1e6:g} s. Round it.")

    def shared_tick(self, needs: Needs) -> int:
        """The same beside other instruments. It is only ever halved, so the coarser tick of two suits them both."""
        tick, finest = self._common(_COARSEST_SHARED), max(needs.conversion, _FINEST_SHARED)
        is_whole = self.exact.all() and not self.edges.any()
        while tick % 2 == 0 and tick // 2 >= finest and self._longest_list(tick // 2) < MAX_POINTS:
            if is_whole and tick <= MAX_TIMER:
                break
            tick //= 2
        return tick

    def _common(self, otherwise: int) -> int:
        common = int(np.gcd.reduce(self.holds[self.exact])) if self.exact.any() else otherwise
        if (needed := self._longest_list(common)) >= MAX_POINTS:
            raise Refused(
                f"A B2900's list holds {MAX_POINTS - 1} steps of one length, and this needs {needed:,} with no pause "
                "between them. Ask for fewer steps, or for lengths that are multiples of a longer time."
            )
        return common

    def _longest_list(self, tick: int) -> int:
        grid = self.on(tick)
        return int(np.diff(np.cumsum(grid.edges + grid.holds)[self.last_of_list], prepend=0).max())
