"""The one gate between a stimulus and a device, and the trips on what comes back."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict

import numpy as np

from labrc.errors import Refused, Tripped, WrongWiring, unknown
from labrc.shot.response import Response
from labrc.shot.routes import selection
from labrc.shot.schedule import Schedule
from labrc.shot.stimulus import Sense, Stimulus
from labrc.shot.terminal import Terminal

MAX_VALUES = 50_000_000  # numbers that one shot may bring back
_ROUNDING = 1e-9  # relative slack on times, which are sums of floats
# A level may pass its limit by this share of the range's larger end, which is two steps of a float32. It then plays at
# the limit.
_LEVEL_ROUNDING = 2.0**-22


class Limits:
    """The limits of one wiring."""

    def __init__(self, terminals: Mapping[str, Terminal]) -> None:
        self.terminals = terminals
        self.driven = tuple(name for name, terminal in terminals.items() if terminal.is_driven)
        self._column = {name: column for column, name in enumerate(self.driven)}
        self._rest = np.array([terminals[name].rest for name in self.driven])
        self._rate = np.array([terminals[name].rate for name in self.driven])
        self._low, self._high = np.array([terminals[name].span for name in self.driven]).reshape(-1, 2).T
        self._sense = {name: terminal.sense for name, terminal in terminals.items()}
        self._routed = any(terminal.route is not None for terminal in terminals.values())
        self._trips = tuple(name for name, t in terminals.items() if t.is_read and t.has_trip)

    def schedule(self, stimulus: Stimulus) -> Schedule:
        """Check the whole stimulus and time its edges, or refuse it."""
        path = self._path(stimulus)
        sense = self._sense | {name: self._check_sense(name, asked) for name, asked in stimulus.sense.items()}
        # A trip only protects the sample if its terminal is read, whether or not the procedure cares about it.
        read = tuple(dict.fromkeys([*map(self._readable, stimulus.read), *self._trips])) if stimulus.read else ()
        values = np.count_nonzero(stimulus.measured) * sum(self.terminals[name].width for name in read)
        if values > MAX_VALUES:
            raise Refused(f"One shot reads at most {MAX_VALUES:,} values, not {values:,}. Ask for fewer points.")
        flags = np.zeros((3, len(stimulus) + 1), bool)
        flags[0, :-1], flags[1, :-1], flags[2, :-1] = stimulus.duration > 0, stimulus.measured, stimulus.split
        schedule = Schedule(
            terminals=self.terminals,
            driven=self.driven,
            levels=path[1:],
            rest=self._rest,
            edge=(np.abs(path[1:] - path[:-1]) / self._rate).max(axis=1, initial=0.0),
            hold=_holds(stimulus, [sense[name] for name in read]),
            exact=flags[0],
            measured=flags[1],
            split=flags[2],
            read=read,
            sense=sense,
        )
        if self._routed:
            selection(schedule)  # refuses a step that needs two routes
        check_time_away(schedule, schedule.edge, schedule.hold)
        return schedule

    def span(self, name: str) -> tuple[float, float]:
        """The range of a driven terminal, or `Refused`."""
        return self.terminals[self._drivable(name)].span

    def check_level(self, name: str, level: float) -> float:
        """The level as it will play, or `Refused`. One that passes its limit only by rounding plays at the limit."""
        level = float(level)
        low, high = self.span(name)
        if not math.isfinite(level):
            raise Refused(
                f"The level for terminal {name!r} is {level}, which is not a voltage. Check what computed it."
            )
        played = min(max(level, low), high)
        if abs(level - played) > _LEVEL_ROUNDING * max(abs(low), abs(high)):
            raise Refused(
                f"{level!r} V is outside the range of terminal {name!r}, {low:.15g} to {high:.15g} V. "
                "Choose a level inside it, in volts."
            )
        return played

    def trip(self, piece: Response) -> Tripped | None:
        """What these readings trip, if anything."""
        for name in self._trips if len(piece) else ():
            terminal = self.terminals[name]
            peak = np.fmax.reduce(np.abs(piece.raw[name]), axis=None)
            clipped = piece.flags[name].any()
            if terminal.trip_current and peak > terminal.trip_current:
                cause = f"carried {peak:.3g} A, over its trip_current of {terminal.trip_current:g} A"
            elif clipped:
                # The true current behind a clipped reading is unknown, so it may be over the trip.
                cause = "was clipped or in compliance, which its trip forbids"
            else:
                continue
            return Tripped(f"Terminal {name!r} {cause}. Check the sample for a short, or lower the voltages.")
        return None

    def _path(self, stimulus: Stimulus) -> np.ndarray:
        """The levels of every driven terminal from rest to rest."""
        path = np.empty((len(stimulus) + 2, len(self.driven)))
        path[:] = self._rest
        for name, levels in stimulus.levels.items():
            path[1:-1, self._column[self._drivable(name)]] = levels
        inside = (path >= self._low) & (path <= self._high)
        if not inside.all():
            for name, low, high in zip(self.driven, path.min(axis=0), path.max(axis=0), strict=True):
                for level in sorted((low, high), key=abs, reverse=True):
                    self.check_level(name, level)
            np.clip(path, self._low, self._high, out=path)
        return path

    def _terminal(self, name: str) -> Terminal:
        if name not in self.terminals:
            raise unknown("terminal", name, self.terminals)
        return self.terminals[name]

    def _drivable(self, name: str) -> str:
        if not self._terminal(name).is_driven:
            raise WrongWiring(f"Terminal {name!r} is not wired to a source. Drive one of: {', '.join(self.driven)}.")
        return name

    def _readable(self, name: str) -> str:
        if not self._terminal(name).is_read:
            others = ", ".join(other for other, terminal in self.terminals.items() if terminal.is_read)
            raise WrongWiring(f"Terminal {name!r} is not wired to a meter. Read one of: {others}.")
        return name

    def _check_sense(self, name: str, asked: Sense) -> Sense:
        terminal = self._terminal(name)
        for setting, value in asdict(asked).items():
            if value is not None and not (0 <= value < math.inf and (value or setting != "compliance")):
                raise Refused(f"The {setting} for terminal {name!r} is {value}. Give a positive number.")
        if asked.compliance and terminal.compliance is None:
            raise Refused(f"Terminal {name!r} has no compliance in the bench file, so a run cannot lower it.")
        if asked.compliance and terminal.compliance and asked.compliance > terminal.compliance:
            raise Refused(
                f"A compliance of {asked.compliance!r} A is over the limit of terminal {name!r}, "
                f"{terminal.compliance!r} A. A run may only lower it."
            )
        return asked.over(terminal.sense)


def check_time_away(schedule: Schedule, edge: np.ndarray, hold: np.ndarray) -> None:
    """Refuse what breaks `max_away` if its rows take these seconds. An instrument that stretches them calls it too."""
    for name, seconds in longest_times_away(schedule, edge, hold).items():
        if seconds > (longest := schedule.terminals[name].max_away or math.inf) * (1 + _ROUNDING):
            raise Refused(
                f"Terminal {name!r} would be away from rest for {seconds:.4g} s, and max_away allows "
                f"{longest:g} s. Ask for fewer or shorter steps."
            )


def longest_times_away(schedule: Schedule, edge: np.ndarray, hold: np.ndarray) -> dict[str, float]:
    """For each terminal that has a `max_away`, its longest unbroken time away from rest."""
    longest = {}
    for name in schedule.driven:
        if not (terminal := schedule.terminals[name]).max_away:
            continue
        away, ends = schedule[name] != terminal.rest, np.cumsum(edge + hold)
        leaves = np.flatnonzero(away[1:] & ~away[:-1]) + 1
        back = np.flatnonzero(~away[1:] & away[:-1]) + 1
        starts = np.concatenate([[0.0] if away[0] else [], ends[leaves - 1]])
        longest[name] = float((ends[back] - hold[back] - starts).max(initial=0.0))
    return longest


def _holds(stimulus: Stimulus, senses: list[Sense]) -> np.ndarray:
    """How long each row is held. A read step must leave time to settle and integrate."""
    duration = stimulus.duration
    if not (duration.min() >= 0 and duration.max() < math.inf):
        raise Refused("A step's duration is negative or not a number. Give seconds, or 0 for as short as possible.")
    least = max(((sense.settle or 0.0) + (sense.integration or 0.0) for sense in senses), default=0.0)
    hold = np.zeros(len(duration) + 1)
    hold[:-1] = np.where(stimulus.measured & (duration == 0), least, duration)
    shortest = hold[:-1].min(where=stimulus.measured, initial=math.inf)
    if shortest < least * (1 - _ROUNDING):
        raise Refused(
            f"A step of {shortest:.4g} s is too short to be read: settling and integration take {least:.4g} s. "
            "Lengthen the step, or shorten those."
        )
    return hold
