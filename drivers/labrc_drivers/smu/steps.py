"""How many microseconds each step of a track takes on an instrument."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from labrc import Refused, Schedule
from labrc_drivers.smu.joins import Join, clearance
from labrc_drivers.smu.stretch import Mask, Ticks, Timing, microseconds

_LONGEST_SHOT = 2.5e8  # s
_FINEST_SHARED, _COARSEST_SHARED = 10_000, 10_000 * 2**23
_MOST_PARTS = 1000  # into which the timer cuts the longest step, for the sake of those whose length is free


def time_steps(track: Schedule, timing: Timing, joins: Sequence[Join], reading_step: int) -> tuple[Ticks, Ticks, int]:
    """The edge and the hold of every row but the last, and a tick that divides them all.

    `reading_step` is the shortest step that can be read.
    """
    hold, exact, read = track.hold[:-1], track.exact[:-1], track.measured[:-1] & bool(track.read)
    if track.seconds > _LONGEST_SHOT:
        raise Refused(f"A {timing.label} cannot hold a step for {hold.max():g} s. Give the time in seconds.")
    asked, shortest = np.rint(hold * 1e6).astype(np.int64), microseconds(timing.shortest_step)
    if (short := exact & read & (asked < reading_step)).any():
        raise Refused(
            f"A step of {hold[short].min():g} s is too short for a {timing.label} to read: it needs "
            f"{reading_step * 1e-6:g} s, with its time to spare. Lengthen the step, shorten the integration, or fix "
            "the range at the compliance."
        )
    if (short := exact & (asked < shortest)).any():
        raise Refused(
            f"A step of {hold[short].min():g} s is too short for a {timing.label}, whose timer needs "
            f"{timing.shortest_step:g} s. Lengthen the step."
        )
    least, edges = np.where(read, reading_step, shortest), np.zeros(len(hold), np.int64)
    if track.guard:  # the other instruments keep to the same times, so these include the joins
        edges = np.rint(track.edge[:-1] * 1e6).astype(np.int64)
        for join in joins:
            if join.at_start:
                least[join.row] = reading_step + microseconds(timing.join + clearance(track))
            elif not join.hidden:
                edges[join.row + 1] = max(edges[join.row + 1], join.microseconds(timing))
        least = np.maximum(least, asked)
    if not timing.one_timer:  # rounding the ends, in place of the lengths, keeps the errors from adding up
        asked += np.diff(np.rint(np.cumsum((hold * 1e6 - asked) * exact)), prepend=0).astype(np.int64)
        return edges, np.where(exact, np.maximum(asked, np.where(read, reading_step, shortest)), least), 1
    holds = np.where(exact, asked, least)
    if track.guard:
        tick = _shared_tick(holds, exact, max(timing.conversion, _FINEST_SHARED), is_whole=not edges.any())
    else:
        tick = _own_tick(holds, exact, reading_step)
    return -(-edges // tick) * tick, -(-holds // tick) * tick, tick


def _own_tick(holds: Ticks, exact: Mask, reading_step: int) -> int:
    """The timer's tick for an instrument that plays a shot alone.

    It divides every exact step, and is fine enough not to stretch the others by much.
    """
    common = int(np.gcd.reduce(holds[exact]) if exact.any() else holds.max())
    most = 1 if exact.all() else max(min(common // reading_step, _MOST_PARTS * common // int(holds.max())), 1)
    return next(common // parts for parts in range(most, 0, -1) if common % parts == 0)


def _shared_tick(holds: Ticks, exact: Mask, finest: int, *, is_whole: bool) -> int:
    """The timer's tick for an instrument that plays a shot beside others.

    As `_own_tick` does, it divides every exact step. It is only ever halved, so the coarser tick of two suits them
    both.
    """
    tick = int(np.gcd.reduce(holds[exact])) if exact.any() else _COARSEST_SHARED
    finest = max(finest, int(holds[exact].max(initial=0)) // _MOST_PARTS)
    while tick % 2 == 0 and tick // 2 >= finest and not (is_whole and exact.all()):
        tick //= 2
    return tick
