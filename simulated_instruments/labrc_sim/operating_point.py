"""Finds the voltages at which limited sources settle on a load with no memory, by asking the load again and again.

Each round first moves one terminal at a time to the voltage that suits its source, with a bracketed search that an
exponential or a saturating current cannot throw off. Terminals that are closely coupled would need very many such
rounds, so a Newton step then moves all of them together. All rows are solved at once, and each leaves when it is done.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labrc.errors import InstrumentError
from labrc.shot import MOST_VOLTS
from labrc_sim.sources import Array, Columns, Solution, Sources

Rows = NDArray[np.intp]
Respond = Callable[[Columns, Rows], Columns]  # the outputs at these voltages, which stand in for these rows' levels
_TOLERANCE = 1e-7  # as a share of the current, or of the voltage where the model's rounding hides the current
_MOST_ROUNDS, _MOST_STEPS = 200, 100
_PROBE = 0.1  # V


def inward_sign(respond: Respond, levels: Columns, name: str) -> float:
    """1 if the load counts this terminal's current into the device, and -1 if out of it, as an IV converter does."""
    volts = {other: 0.0 * level[[0, 0]] for other, level in levels.items()} | {name: np.array([-_PROBE, _PROBE])}
    below, above = respond(volts, np.zeros(2, np.intp))[name]
    return -1.0 if above < below else 1.0


def starting_volts(sources: Sources) -> Columns:
    """The levels of the voltage sources, and 0 V for the current sources."""
    if not sources.current_sources:
        return sources.levels
    return {**sources.levels, **{name: np.zeros(len(sources.levels[name])) for name in sources.current_sources}}


def solve(respond: Respond, sources: Sources, values: Columns, sign: Callable[[str], float]) -> Solution:
    """Find the voltages at which the sources settle within their limits, and the outputs at those voltages.

    `values` are the outputs at `starting_volts`, and `sign` gives a terminal's `inward_sign`.

    Rows in which no source is a current source or over its limit keep their `values`.
    """
    unsettled = np.zeros(len(next(iter(sources.levels.values()))), bool)
    for name, limit in sources.compliance.items():
        unsettled |= name in sources.current_sources or np.abs(values[name]) > limit
    if not len(rows := unsettled.nonzero()[0]):
        return Solution(values, {})
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):  # a trial voltage may be far too high
        search = _Search(respond, sources, sign)
        search.settle(rows)
    settled = {name: np.array(column, float) for name, column in values.items()}
    for name, column in respond(search.levels(search.volts[rows], rows), rows).items():
        settled[name][rows] = column
    return Solution(settled, dict(zip(search.names, search.volts.T, strict=True)))


class _Search:
    """The search for the voltages at which the limited sources settle.

    Its arrays have a row for each row of levels, and a column for each limited terminal.
    """

    def __init__(self, respond: Respond, sources: Sources, sign: Callable[[str], float]) -> None:
        self.respond, self.sources, self.names = respond, sources, list(sources.compliance)
        self.signs = np.array([sign(name) for name in self.names])
        self.forced = np.array([name in sources.current_sources for name in self.names])
        self.level = np.column_stack([sources.levels[name] for name in self.names]).astype(float)
        self.limit = np.column_stack([sources.limit(name) for name in self.names]).astype(float)
        self.volts = np.where(self.forced, 0.0, self.level)

    def levels(self, volts: Array, rows: Rows) -> Columns:
        fixed = {name: level[rows] for name, level in self.sources.levels.items()}
        return fixed | dict(zip(self.names, volts.T, strict=True))

    def amperes(self, volts: Array, rows: Rows) -> Array:
        values = self.respond(self.levels(volts, rows), rows)
        return np.column_stack([values[name] for name in self.names]) * self.signs

    def settle(self, rows: Rows) -> None:
        """Move the voltages of these rows, round after round, until every source is satisfied or at a bound."""
        amperes = self.amperes(self.volts[rows], rows)
        for _ in range(_MOST_ROUNDS):
            before = self.volts[rows]
            for column in range(len(self.names)):
                self._move_one(column, rows, amperes)
            if len(self.names) > 1:
                self._move_all(rows, amperes)
            moving = np.abs(self.volts[rows] - before) > _TOLERANCE * np.abs(before)
            going = self._aims(rows, amperes)[3].any(axis=1) & moving.any(axis=1)
            rows, amperes = rows[going], amperes[going]
            if not len(rows):
                return
        raise InstrumentError(
            f"The simulated device finds no steady state within the limits of {', '.join(self.names)}. "
            "Raise a compliance, or drive fewer terminals with a current."
        )

    def _aims(self, rows: Rows, amperes: Array) -> tuple[Array, Array, Array, NDArray[np.bool_]]:
        """The current that each source aims at, the lowest and highest voltage for it, and whether it has yet to move.

        A voltage source that gives its full current is below its level, and one that takes it is above.
        """
        volts, level, limit = self.volts[rows], self.level[rows], self.limit[rows]
        side = np.where(volts == level, np.sign(amperes) * (np.abs(amperes) > limit), np.sign(level - volts))
        target = np.where(self.forced, level, np.where(side == 0, amperes, side * limit))
        low = np.where(self.forced, -limit, np.where(side > 0, -MOST_VOLTS, level))
        high = np.where(self.forced, limit, np.where(side < 0, MOST_VOLTS, level))
        excess, slack = amperes - target, _TOLERANCE * np.abs(target)
        return target, low, high, ((excess > slack) & (volts > low)) | ((excess < -slack) & (volts < high))

    def _move_one(self, column: int, rows: Rows, amperes: Array) -> None:
        """Move one terminal until it carries its target current or meets a bound. Updates `amperes`."""
        target, low, high, unsettled = (part[:, column] for part in self._aims(rows, amperes))
        scale = np.abs(target) + 1e-18

        def miss(current: Array, places: Rows | slice) -> Array:
            """How far the current is from its target.

            The scale is logarithmic for large currents, where a diode is then a straight line.
            """
            share = np.clip(current / scale[places], -1e300, 1e300)
            missed: Array = np.arcsinh(share) - np.arcsinh(target[places] / scale[places])
            return missed

        near, near_miss = self.volts[rows, column], miss(amperes[:, column], slice(None))
        far, far_miss = np.full((2, len(rows)), np.nan)  # a voltage on the other side of the target, once one is known
        stride, todo = -_PROBE * np.sign(near_miss), unsettled.nonzero()[0]
        for _ in range(_MOST_STEPS):
            if not len(todo):
                return
            a, b, miss_a, miss_b = near[todo], far[todo], near_miss[todo], far_miss[todo]
            outward = np.clip(a + stride[todo], low[todo], high[todo])
            trial = np.where(np.isnan(b), outward, a + (b - a) * miss_a / (miss_a - miss_b))
            self.volts[rows[todo], column] = trial
            amperes[todo] = self.amperes(self.volts[rows[todo]], rows[todo])
            missed = miss(amperes[todo, column], todo)
            crossed = missed * miss_a < 0
            # Halving the miss at an end that stays put (the Illinois rule) keeps the secant from stalling.
            far[todo], far_miss[todo] = np.where(crossed, a, b), np.where(crossed, miss_a, miss_b / 2)
            near[todo], near_miss[todo] = trial, missed
            stride *= 2
            todo = todo[(np.abs(missed) > _TOLERANCE / 10) & (trial != a)]

    def _move_all(self, rows: Rows, amperes: Array) -> None:
        """A Newton step on the terminals that are free to move, taken where it helps. Updates `amperes`."""
        target, low, high, unsettled = self._aims(rows, amperes)
        volts = self.volts[rows]
        free = unsettled | ((volts > low) & (volts < high))
        if not len(todo := (unsettled.any(axis=1) & (free.sum(axis=1) > 1)).nonzero()[0]):
            return
        target, low, high, free, volts = (part[todo] for part in (target, low, high, free, volts))
        identity, nudge = np.eye(len(self.names)), 1e-5
        slopes = np.zeros((len(todo), *identity.shape))
        for column in free.any(axis=0).nonzero()[0]:
            slopes[:, :, column] = (self.amperes(volts + nudge * identity[column], rows[todo]) - amperes[todo]) / nudge
        slopes = np.nan_to_num(slopes * free[:, None] * free[:, :, None])
        # A slight leak to ground gives a step even to terminals that float together. A bound then cuts it short.
        slopes += identity * (1e-9 * np.abs(slopes).max(axis=2, keepdims=True) + 1e-30)
        excess = np.nan_to_num((amperes[todo] - target) * free)
        step = -np.linalg.solve(slopes, excess[:, :, None])[:, :, 0] * free
        room = np.where(step == 0, np.inf, (np.where(step > 0, high, low) - volts) / step)
        step *= np.minimum(np.where(room > 0, room, np.inf).min(axis=1, keepdims=True), 1.0)
        left = np.arange(len(todo))
        for share in (1.0, 0.5, 0.2, 0.05):
            trial = np.clip(volts[left] + share * step[left], low[left], high[left])
            found = self.amperes(trial, rows[todo[left]])
            better = np.abs((found - target[left]) * free[left]).sum(axis=1) <= 1.001 * np.abs(excess[left]).sum(axis=1)
            taken = todo[left[better]]
            self.volts[rows[taken]], amperes[taken] = trial[better], found[better]
            if not len(left := left[~better]):
                return
