"""Ramps that the PC times, as staircases within the slew limits: between the steps of a shot, and in parking."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from labrc.common.clock import Clock
from labrc.shot.schedule import Floats, level_nearer_baseline
from labrc.shot.terminal import Terminal

STAIR_SECONDS = 0.02
# A fast edge still gets stairs of this size, up to so many, and so takes longer than its limit requires.
STAIR_VOLTS, STAIR_SHARE_OF_CURRENT_RANGE, FAST_STAIRS = 0.05, 0.025, 8


class Staircases:
    """The edges between the rows of `path`, whose columns are the levels of `terminals`.

    seconds: the least time that each edge may take.
    counts:  how many stairs it has.
    """

    def __init__(self, terminals: Sequence[Terminal], path: Floats, baseline: Floats) -> None:
        self.path, self.change, self._baseline = path, np.abs(np.diff(path, axis=0)), baseline
        rates = np.array([terminal.rate for terminal in terminals])
        self._sharp = np.isinf(rates)
        self.seconds = (self.change / rates).max(axis=1, initial=0.0)
        by_size = np.ceil((self.change * ~self._sharp / list(map(_stair, terminals))).max(axis=1, initial=0.0))
        self.counts = np.maximum(np.ceil(self.seconds / STAIR_SECONDS), np.minimum(by_size, FAST_STAIRS)).astype(int)

    def stairs(self, row: int, count: int | None = None) -> Iterator[list[float]]:
        """The levels of each stair on the way from `path[row]` to `path[row + 1]`, which is not itself included.

        The first stair is at the old levels, so that two changes of level never follow each other without a wait.
        """
        origin, target = self.path[row], self.path[row + 1]
        for stair in range(count := int(self.counts[row]) if count is None else count):
            nearer = level_nearer_baseline(self._baseline, origin, target)
            yield np.where(self._sharp, nearer, origin + (target - origin) * (stair / count)).tolist()


def ramp(
    terminals: Sequence[Terminal],
    origin: Sequence[float],
    target: Sequence[float],
    clock: Clock,
    set_levels: Callable[[list[float]], None],
    largest_stairs: Sequence[float] | float = math.inf,
) -> None:
    """Ramp outputs together from `origin` to `target`, as in parking, by calling `set_levels` for each stair.

    Those with sharp edges go first. Nothing interrupts it. An instrument that is quick enough for finer stairs gives
    the largest for each terminal in `largest_stairs`.
    """
    staircases = Staircases(terminals, parking_path(terminals, origin, target), np.array(target, float))
    fine = np.ceil((staircases.change / largest_stairs).max(axis=1, initial=0.0))
    for row, seconds in enumerate(staircases.seconds.tolist()):
        count = max(int(staircases.counts[row]), int(fine[row]))
        for levels in staircases.stairs(row, count):
            set_levels(levels)
            clock.wait_until(clock.now() + seconds / count)
    set_levels(list(target))


def parking_path(terminals: Sequence[Terminal], origin: Sequence[float], target: Sequence[float]) -> Floats:
    """The levels at the corners of the path from `origin` to `target`, with a row for each corner.

    The terminals arrive together, but one with a `max_away`, a trip or sharp edges waits for no other.
    """
    start, end = np.array([origin, target], float)
    own = np.abs(end - start) / [terminal.rate for terminal in terminals]
    whole = own.max(initial=0.0)
    seconds = np.where([bool(t.max_away or t.has_trip or t.slew == "step") for t in terminals], own, whole)
    corners = np.unique(seconds[(seconds > 0) & (seconds < whole)])[:, None]
    with np.errstate(divide="ignore", invalid="ignore"):
        between = np.where(corners >= seconds, end, start + (end - start) * corners / seconds)
    return np.vstack([start, between, end])


def _stair(terminal: Terminal) -> float:
    low, high = terminal.span
    return STAIR_VOLTS if terminal.force == "voltage" or low == high else STAIR_SHARE_OF_CURRENT_RANGE * (high - low)
