"""The limit `max_away`: how long a terminal may be away from rest without a break, within a shot and across shots."""

from __future__ import annotations

import math
from collections.abc import Mapping

import numpy as np

from labrc.errors import Refused, Tripped
from labrc.shot.schedule import Floats, Levels, Schedule, edge_seconds
from labrc.shot.terminal import Terminal

_ROUNDING = 1e-9  # relative slack on times, which are sums of floats
_JITTER_SECONDS = 0.1  # by which the PC may overrun a step that was planned right up to the limit


class TimeAway:
    """Keeps track of how long one wiring's terminals have been away from rest, and enforces their `max_away`.

    `reaction_seconds` is how long the bench may take to begin parking.
    """

    def __init__(self, terminals: Mapping[str, Terminal], reaction_seconds: float = 0.0) -> None:
        self._terminals, self._reaction_seconds = terminals, reaction_seconds
        self.limits = {name: t.max_away for name, t in terminals.items() if t.is_driven and t.max_away}
        self._since: dict[str, float] = {}  # when each terminal that is away now left rest

    def check(self, schedule: Schedule, edge: Floats, hold: Floats, overhead: float, now: float) -> dict[str, float]:
        """The longest time away of each limited terminal that leaves rest, if the rows take these times; or `Refused`.

        A terminal that is left at a level must still have the time to get back to rest. Going there is never refused.
        """
        longest = {}
        for name, limit in self.limits.items():
            starts, ends = self._stretches(schedule, name, edge, hold, now + overhead)
            if not len(starts):
                continue
            if len(ends) < len(starts):
                ends = np.append(ends, edge.sum() + hold.sum() + self._way_back(schedule.held))
            longest[name] = float((ends - starts).max())
            if longest[name] > limit * (1 + _ROUNDING) and not _only_goes_to_rest(schedule, name):
                held = name in self._since or name in schedule.held
                raise Refused(
                    f"Terminal {name!r} would be away from rest for {longest[name]:.4g} s, and max_away allows "
                    f"{limit:g} s. {'Let it rest in between.' if held else 'Ask for fewer or shorter steps.'}"
                )
        return longest

    def check_early_end(self, longest: Mapping[str, float], standstill: float) -> None:
        """Refuse a condition if a terminal could pass its limit while the halted outputs stand still."""
        for name, seconds in longest.items():
            if seconds + standstill > self.limits[name] * (1 + _ROUNDING):
                raise Refused(
                    f"When `until` ends a shot, these outputs may stand still for {standstill:.2g} s. Terminal "
                    f"{name!r} could then be away from rest for {seconds + standstill:.4g} s, and max_away allows "
                    f"{self.limits[name]:g} s. Ask for fewer or shorter steps, or play them as separate shots."
                )

    def played(self, schedule: Schedule, edge: Floats, hold: Floats, began: float, *, whole: bool) -> None:
        """Note since when each held terminal has been away, now that the outputs are at this schedule's baseline.

        The schedule started at the time `began`. `whole` is false if it was ended early.
        """
        since = {}
        for name in self.limits.keys() & schedule.held.keys() if self.limits else ():
            starts, _ = self._stretches(schedule, name, edge, hold, began)
            since[name] = began + float(starts[-1 if whole else 0])
        self._since = since

    def at_rest(self) -> None:
        self._since = {}

    def see(self, levels: Levels, now: float) -> None:
        """Note levels that the PC has just set. Raise `Tripped` if it was so slow that a terminal is over its limit."""
        for name in self.limits.keys() & levels.keys():
            away = levels[name] != self._terminals[name].rest
            seconds = now - (self._since.setdefault(name, now) if away else self._since.pop(name, now))
            if seconds > self.limits[name] + _JITTER_SECONDS:
                raise Tripped(
                    f"Terminal {name!r} was away from rest for {seconds:.4g} s, over its max_away of "
                    f"{self.limits[name]:g} s, because the PC or an instrument was slower than planned. Ask for "
                    "shorter steps, or correct the instrument's timing in the bench file."
                )

    def seconds_left(self, now: float) -> float:
        """The seconds until the first of the held terminals reaches its limit; infinite if there is none."""
        return min((since + self.limits[name] - now for name, since in self._since.items()), default=math.inf)

    def check_held(self, baseline: Levels, now: float) -> None:
        """Raise `Tripped` if it is time for a held terminal to go back to rest."""
        for name, since in self._since.items():
            if now + self._way_back(baseline) > since + self.limits[name]:
                raise Tripped(
                    f"Terminal {name!r} was held for as long as its max_away of {self.limits[name]:g} s allows. "
                    "Let it rest sooner."
                )

    def _way_back(self, baseline: Levels) -> float:
        """The seconds to allow for getting from this baseline to rest.

        Parking goes in stairs that the PC times, so it is slower than the slew limit.
        """
        change = {name: level - self._terminals[name].rest for name, level in baseline.items()}
        return self._reaction_seconds + 2 * edge_seconds(self._terminals, change)

    def _stretches(
        self, schedule: Schedule, name: str, edge: Floats, hold: Floats, now: float
    ) -> tuple[Floats, Floats]:
        """When the terminal leaves rest and when it is back, from the schedule's start, which is at the time `now`."""
        column, rest = schedule.driven.index(name), self._terminals[name].rest
        away = schedule.levels[:, column] != rest
        if schedule.samples:
            away, edge, hold = schedule.samples.rows_away(name, edge[0], edge[-1])
        away_at_first = schedule.start[column] != rest
        if not (away_at_first or away.any()):
            return edge[:0], edge[:0]
        before, ends = np.append(away_at_first, away[:-1]), np.cumsum(edge + hold)
        starts = (ends - hold - edge)[away & ~before]
        if away_at_first:
            starts = np.append(self._since.get(name, now) - now, starts)
        return starts, (ends - hold)[before & ~away]


def _only_goes_to_rest(schedule: Schedule, name: str) -> bool:
    """Whether it is one ramp that takes this terminal to rest, and that no slower terminal prolongs."""
    terminal = schedule.terminals[name]
    own_seconds = abs(schedule.start[schedule.driven.index(name)] - terminal.rest) / terminal.rate
    is_prompt = terminal.slew == "step" or schedule.edge[0] <= own_seconds * (1 + _ROUNDING)
    return bool(is_prompt and (schedule[name] == terminal.rest).all())
