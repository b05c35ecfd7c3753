"""Checking a stimulus against the terminals' limits. Nothing reaches a device without passing this check."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import asdict, replace

import numpy as np

from labrc.errors import OutOfRange, Refused, WrongWiring, unknown
from labrc.shot.conditions import Condition, InCompliance
from labrc.shot.routes import connected_routes, held_route, refuse_other_routes
from labrc.shot.sampled import Sampled
from labrc.shot.sampled_limits import envelope, with_samples
from labrc.shot.schedule import Floats, Levels, Schedule
from labrc.shot.stimulus import Sense, Stimulus
from labrc.shot.terminal import Terminal

MAX_VALUES = 50_000_000  # numbers that one shot may bring back
_ROUNDING = 1e-9  # relative slack on times, which are sums of floats
# A level may pass its limit by this share of the range's larger end, which is two steps of a float32. It then plays at
# the limit.
_LEVEL_ROUNDING = 2.0**-22


class TooShortToRead(Refused):
    """The refusal of a step that is too short for its settling and integration. `step` is its number, from 0.

    No instrument has been asked yet, so the least time in the message leaves out what the instruments need.
    """

    def __init__(self, step: int, message: str) -> None:
        super().__init__(message)
        self.step = step


class Limits:
    """Checks stimuli against the limits of one wiring, and turns them into schedules.

    `max_away` depends on an instrument's true timing, and so is judged by `TimeAway` instead.
    """

    def __init__(self, terminals: Mapping[str, Terminal]) -> None:
        self.terminals = terminals
        self.driven = tuple(name for name, terminal in terminals.items() if terminal.is_driven)
        self._column = {name: column for column, name in enumerate(self.driven)}
        self._rest = np.array([terminals[name].rest for name in self.driven])
        self._rate = np.array([terminals[name].rate for name in self.driven])
        self._slews = bool(np.isfinite(self._rate).any())
        self._low, self._high = np.array([terminals[name].span for name in self.driven]).reshape(-1, 2).T
        self._sense = {name: terminal.sense for name, terminal in terminals.items()}
        self._routed = any(terminal.route is not None for terminal in terminals.values())
        self._trips = tuple(name for name, t in terminals.items() if t.is_read and t.has_trip)

    def schedule(self, stimulus: Stimulus, baseline: Levels | None = None, start: Levels | None = None) -> Schedule:
        """Check the whole stimulus and time its edges, or refuse it.

        It runs from the `baseline` to the baseline, or from `start` if the outputs are elsewhere at first.
        """
        if isinstance(stimulus, Sampled):
            for name in stimulus.levels:
                self._drivable(name)
            return with_samples(self.schedule(envelope(stimulus, self.terminals, self.check_level), baseline), stimulus)
        path = self._path(stimulus, baseline or {}, start)
        sense, compliance = self._sense, {}
        if stimulus.sense or stimulus.compliance:
            sense = sense | {name: self._check_sense(name, asked) for name, asked in stimulus.sense.items()}
            for name, values in stimulus.compliance.items():
                steps = self._check_compliances(name, values, sense)
                sense[name] = replace(sense[name], compliance=float(steps.max()))
                if steps.min() < steps.max():
                    compliance[name] = np.append(steps, steps[-1])
        judged = [self._check_condition(condition) for condition in stimulus.until]
        # A terminal with a trip is read with the others, whether or not the procedure cares about it.
        asked = [*map(self._readable, stimulus.read), *judged, *self._trips]
        read = tuple(dict.fromkeys(asked)) if stimulus.read else ()
        values_read = np.count_nonzero(stimulus.measured) * sum(self.terminals[name].width for name in read)
        if values_read > MAX_VALUES:
            raise Refused(f"One shot reads at most {MAX_VALUES:,} values, not {values_read:,}. Ask for fewer points.")
        flags = np.zeros((3, len(stimulus) + 1), bool)
        flags[0, :-1], flags[1, :-1], flags[2, :-1] = stimulus.duration > 0, stimulus.measured, stimulus.split
        schedule = Schedule(
            terminals=self.terminals,
            driven=self.driven,
            levels=path[1:],
            start=path[0],
            rest=self._rest,
            edge=self._edges(path),
            hold=_holds(stimulus, [sense[name] for name in read]),
            exact=flags[0],
            measured=flags[1],
            split=flags[2],
            read=read,
            sense=sense,
            held=self._held(path[-1]) if baseline else {},
            compliance=compliance,
            until=stimulus.until,
            watched=self._trips,
        )
        if self._routed:
            if baseline and start is None:
                refuse_other_routes(self.terminals, baseline, [*stimulus.levels, *stimulus.read, *judged])
            connected_routes(schedule)  # refuses a step that needs two routes
        return schedule

    def ramp(self, start: Levels, baseline: Levels) -> Schedule:
        """The schedule that goes from one baseline to another, as fast as the slew limits allow."""
        return self.schedule(Stimulus({}), baseline, start)

    def look(self, baseline: Levels) -> Schedule | None:
        """The schedule for one reading of the terminals that have a trip and are connected at this baseline.

        It is None if there are no such terminals.
        """
        route = held_route(self.terminals, baseline)
        names = [name for name in self._trips if self.terminals[name].route in (None, route)]
        return self.schedule(Stimulus({}, read=names), baseline) if names else None

    def span(self, name: str) -> tuple[float, float]:
        """The range of a driven terminal, or `Refused`."""
        return self.terminals[self._drivable(name)].span

    def check_level(self, name: str, level: float) -> float:
        """The level as it will play, or `Refused`. One that passes its limit only by rounding plays at the limit."""
        low, high = self.span(name)
        level, terminal = float(level), self.terminals[name]
        if not math.isfinite(level):
            raise Refused(
                f"The level for terminal {name!r} is {level}, which is not a {terminal.force}. Check what computed it."
            )
        played, unit = min(max(level, low), high), terminal.level_unit
        if abs(level - played) > _LEVEL_ROUNDING * max(abs(low), abs(high)):
            refusal = OutOfRange(
                f"{level!r} {unit} is outside the range of terminal {name!r}, {low:.15g} to {high:.15g} {unit}. "
                f"Choose a level inside it, in {'volts' if unit == 'V' else 'amperes'}."
            )
            refusal.level, refusal.nearest = level, played
            raise refusal
        return played

    def _path(self, stimulus: Stimulus, baseline: Levels, start: Levels | None) -> Floats:
        """The levels of every driven terminal: at the start, in each step, and at the end."""
        path = np.empty((len(stimulus) + 2, len(self.driven)))
        path[:] = self._row(baseline)
        if start is not None:
            path[0] = self._row(start)
        for name, levels in stimulus.levels.items():
            path[1:-1, self._column[self._drivable(name)]] = levels
        for (name, what), unit in stimulus.units.items():
            terminal = self._terminal(name)
            if unit != (wanted := terminal.level_unit if what == "level" else terminal.compliance_unit):
                raise Refused(f"The {what} of terminal {name!r} needs {wanted}, not {unit}.")
        if np.count_nonzero((path >= self._low) & (path <= self._high)) < path.size:
            for name, low, high in zip(self.driven, path.min(axis=0), path.max(axis=0), strict=True):
                for level in sorted((low, high), key=abs, reverse=True):
                    self.check_level(name, level)
            np.clip(path, self._low, self._high, out=path)
        return path

    def _edges(self, path: Floats) -> Floats:
        if not self._slews:
            return np.zeros(len(path) - 1)
        seconds: Floats = np.maximum.reduce(np.abs(path[1:] - path[:-1]) / self._rate, axis=1)
        return seconds

    def _held(self, levels: Floats) -> dict[str, float]:
        columns = zip(self.driven, levels.tolist(), self._rest.tolist(), strict=True)
        return {name: level for name, level, rest in columns if level != rest}

    def _row(self, levels: Levels) -> Floats:
        row = self._rest.copy() if levels else self._rest
        for name, level in levels.items():
            row[self._column[self._drivable(name)]] = level
        return row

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

    def _check_condition(self, condition: Condition) -> str:
        terminal = self.terminals[name := self._readable(condition.terminal)]
        if terminal.width > 1:
            raise Refused(f"Terminal {name!r} reads a vector, which a condition cannot judge. Choose another.")
        if condition.unit not in ("", terminal.unit):
            raise Refused(f"Terminal {name!r} reads {terminal.unit}, so its threshold cannot be in {condition.unit}.")
        if isinstance(condition, InCompliance) and not (terminal.is_driven and terminal.compliance):
            raise Refused(f"Terminal {name!r} has no compliance, so it can never be in it. Use Above or Below.")
        return name

    def _check_sense(self, name: str, asked: Sense) -> Sense:
        terminal = self._terminal(name)
        for setting, value in asdict(asked).items():
            if value is not None and not (0 <= value < math.inf and (value or setting != "compliance")):
                raise Refused(f"The {setting} for terminal {name!r} is {value}. Give a positive number.")
        if asked.compliance and terminal.compliance is None:
            raise Refused(f"Terminal {name!r} has no compliance in the bench file, so a run cannot lower it.")
        if asked.compliance and terminal.compliance and asked.compliance > terminal.compliance:
            unit = terminal.compliance_unit
            raise Refused(
                f"A compliance of {asked.compliance!r} {unit} is over the limit of terminal {name!r}, "
                f"{terminal.compliance!r} {unit}. A run may only lower it."
            )
        return asked.over(terminal.sense)

    def _check_compliances(self, name: str, values: Floats, sense: Mapping[str, Sense]) -> Floats:
        """The compliance of each step, with the shot's own in place of NaN."""
        given = values[~np.isnan(values)]
        for value in (given.min(), given.max()) if len(given) else (self._terminal(name).compliance or 1.0,):
            self._check_sense(name, Sense(compliance=float(value)))
        return np.where(np.isnan(values), sense[name].compliance or math.nan, values)


def _holds(stimulus: Stimulus, senses: list[Sense]) -> np.ndarray:
    """How long each row is held. A read step must leave time to settle and integrate."""
    duration = stimulus.duration
    if np.count_nonzero((duration >= 0) & (duration < math.inf)) < len(duration):
        raise Refused("A step's duration is negative or not a number. Give seconds, or 0 for as short as possible.")
    least = max(((sense.settle or 0.0) + (sense.integration or 0.0) for sense in senses), default=0.0)
    hold = np.zeros(len(duration) + 1)
    hold[:-1] = duration
    short = stimulus.measured & (duration < least * (1 - _ROUNDING))
    if not np.count_nonzero(short):
        return hold
    hold[:-1][short] = least
    if np.count_nonzero(chosen := duration[short]):
        raise TooShortToRead(
            int(np.flatnonzero(short & (duration > 0))[chosen[chosen > 0].argmin()]),
            f"A step of {chosen[chosen > 0].min():.4g} s is too short to be read: settling and integration take "
            f"{least:.4g} s, and an instrument needs some time besides. Lengthen the step, or shorten those.",
        )
    return hold
