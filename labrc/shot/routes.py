"""A commutator connects one route at a time. Which one each row needs is worked out here, for every kind of bench."""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule

IDLE = -1


def selection(schedule: Schedule) -> NDArray[np.int64]:
    """The route that is connected during each row, or `Refused` if a row needs two.

    A terminal away from rest needs its route. A row with none away keeps the route before it, so that a sweep passes
    through the rest level without a switch. If that row is read and its route leads to nothing that is read, it takes
    the route of the first terminal that is.
    """
    routes = np.array([_route(schedule, name) for name in schedule.driven], np.int64)
    needed = np.where(schedule.levels != schedule.rest, routes, IDLE)
    chosen: NDArray[np.int64] = needed.max(axis=1, initial=IDLE)
    if (clash := (needed != IDLE) & (needed != chosen[:, None])).any():
        row = int(np.flatnonzero(clash.any(axis=1))[0])
        names = " and ".join(repr(schedule.driven[column]) for column in np.flatnonzero(needed[row] != IDLE))
        raise Refused(
            f"Step {row + 1} takes {names} away from rest together, and the commutator connects one route at a time. "
            "Drive them in separate steps."
        )
    kept = _carried(chosen)
    if read := [route for name in schedule.read if (route := _route(schedule, name)) != IDLE]:
        lost = np.flatnonzero(schedule.measured & (chosen == IDLE))
        if len(lost):
            chosen[lost[~np.isin(kept[lost], read)]] = read[0]
            return _carried(chosen)
    return kept


def blank_unconnected(schedule: Schedule, connected: NDArray[np.int64], piece: Response) -> Response:
    """These readings, with NaN where a terminal's route was not the `connected` one: no meter could reach it."""
    raw, flags = dict(piece.raw), dict(piece.flags)
    for name in raw:
        if (route := _route(schedule, name)) != IDLE:
            reached = connected == route
            raw[name], flags[name] = np.where(reached, raw[name].T, np.nan).T, flags[name] & reached
    return replace(piece, raw=raw, flags=flags)


def _route(schedule: Schedule, name: str) -> int:
    route = schedule.terminals[name].route
    return IDLE if route is None else route


def _carried(chosen: NDArray[np.int64]) -> NDArray[np.int64]:
    return chosen[np.maximum.accumulate(np.where(chosen != IDLE, np.arange(len(chosen)), 0))]
