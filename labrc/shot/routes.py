"""Which route of a commutator each row of a schedule needs, on any kind of bench. It connects one at a time."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.shot.response import Response
from labrc.shot.schedule import Levels, Schedule
from labrc.shot.terminal import Terminal

IDLE = -1


def connected_routes(schedule: Schedule) -> NDArray[np.int64]:
    """The route that is connected during each row, or `Refused` if a row needs two.

    A terminal away from rest needs its route. A row with none away keeps the route before it, so that a sweep passes
    through the rest level without a switch. If that row is read and its route leads to nothing that is read, it takes
    the route of the first terminal that is.
    """
    routes = np.array([_route(schedule, name) for name in schedule.driven], np.int64)
    needed = np.where(schedule.levels != schedule.rest, routes, IDLE)
    first = int(np.where(schedule.start != schedule.rest, routes, IDLE).max(initial=IDLE))
    chosen: NDArray[np.int64] = needed.max(axis=1, initial=IDLE)
    if (clash := (needed != IDLE) & (needed != chosen[:, None])).any():
        row = int(np.flatnonzero(clash.any(axis=1))[0])
        names = " and ".join(repr(schedule.driven[column]) for column in np.flatnonzero(needed[row] != IDLE))
        raise Refused(
            f"Step {row + 1} takes {names} away from rest together, and the commutator connects one route at a time. "
            "Drive them in separate steps."
        )
    kept = _carried(chosen, first)
    if read := [route for name in schedule.read if (route := _route(schedule, name)) != IDLE]:
        lost = np.flatnonzero(schedule.measured & (chosen == IDLE))
        if len(lost):
            chosen[lost[~np.isin(kept[lost], read)]] = read[0]
            return _carried(chosen, first)
    return kept


def held_route(terminals: Mapping[str, Terminal], baseline: Levels) -> int | None:
    """The route that has to stay connected for these levels, if any does."""
    away = (terminals[name] for name, level in baseline.items() if level != terminals[name].rest)
    return next((terminal.route for terminal in away if terminal.route is not None), None)


def refuse_other_routes(terminals: Mapping[str, Terminal], baseline: Levels, used: Iterable[str]) -> None:
    """Refuse a terminal in `used` that is on another route than a held one, which the commutator cannot leave."""
    if (route := held_route(terminals, baseline)) is not None:
        for name in used:
            if terminals[name].route not in (None, route):
                held = next(other for other in baseline if terminals[other].route == route)
                raise Refused(
                    f"Terminal {held!r} is held, and the commutator would have to leave it to reach {name!r}. "
                    f"Let {held!r} rest first."
                )


def blank_unconnected(schedule: Schedule, connected: NDArray[np.int64], piece: Response) -> Response:
    """These readings, with NaN where a terminal's route was not the `connected` one: no meter could reach it."""
    raw, status = dict(piece.raw), dict(piece.status)
    for name in raw:
        if (route := _route(schedule, name)) != IDLE:
            reached = connected == route
            raw[name], status[name] = np.where(reached, raw[name].T, np.nan).T, status[name] * reached
    return replace(piece, raw=raw, status=status)


def _route(schedule: Schedule, name: str) -> int:
    route = schedule.terminals[name].route
    return IDLE if route is None else route


def _carried(chosen: NDArray[np.int64], first: int) -> NDArray[np.int64]:
    """The routes, with each idle row given the route before it. `first` is the one that is connected at the start."""
    routes = np.append(first, chosen)
    return routes[np.maximum.accumulate(np.where(routes != IDLE, np.arange(len(routes)), 0))][1:]
