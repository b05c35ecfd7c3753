"""All that one device went through in a run, as one table of steps, and what was read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile import Event, Hold, Run, Shot, iter_timeline

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]
_RAMP_STEPS = 8  # that stand for the ramp of a hold
_UNKNOWN_HOLD_SECONDS = 1.0  # for so long it may be unknown whether a level was still held


@dataclass(frozen=True)
class History:
    """The steps and readings of one device in one run.

    A device with memory feels the pauses between shots too, so they are steps at the levels that were held.
    """

    terminals: Mapping[str, Mapping[str, Any]]  # as the run file describes them
    levels: Mapping[str, Floats]  # of every driven terminal
    seconds: Floats
    measured: Mask
    readings: Mapping[str, Floats]  # a row for each measured step; NaN where flagged or not read
    shot: NDArray[np.intp]  # of each of those rows
    compliance: Mapping[str, Floats]  # in each step, of the driven terminals that have one
    left_out: str = ""  # why it is not the whole run
    is_from_a_bench: bool = False  # and not from an imported file

    @classmethod
    def of(cls, run: Run, most_steps: int) -> History:
        """Collect a run's shots and holds, up to `most_steps` steps or to where its history is no longer known."""
        if not run.readings:
            raise Refused(
                f"{run.path} holds no readings to fit. If it was imported, import it with --drive and --read."
            )
        wiring = run.shot(0).wiring
        steps = _Steps(run.facts["wirings"][wiring])
        for name in [name for name in steps.rest if steps.terminals[name].get("force") == "current"]:
            raise Refused(
                f"In {run.path} terminal {name!r} forced a current, and a model is fitted to the currents that "
                "voltages cause. Take a run in which it forces a voltage."
            )
        left_out, unsure = "", False
        for entry in iter_timeline(run):
            if isinstance(entry, Event):
                if entry.kind == "mount" and entry.shot:
                    left_out = f"From shot {entry.shot} on, the run has another device or wiring, and is left out."
                    break
                # The outputs went to rest for a time that is not stored.
                unsure |= bool(steps.held) and entry.kind in ("ask", "seam", "mount", "rewire")
            elif isinstance(entry, Hold):
                unsure |= entry.end is None
                steps.hold(entry)
            elif isinstance(entry, Shot):
                if entry.wiring != wiring:
                    left_out = f"From shot {entry.number} on, the run has another device or wiring, and is left out."
                    break
                if unsure and entry.number and entry.response.start - steps.last_shot_end > _UNKNOWN_HOLD_SECONDS:
                    left_out = (
                        f"Before shot {entry.number} the held levels went to rest, and the run does not say for how "
                        "long. From there on it is left out."
                    )
                    break
                unsure = False
                steps.play(entry, most_steps)
                if steps.played == most_steps:
                    left_out = f"Only the first {most_steps:,} steps of the run are used."
                    break
        return replace(steps.history(left_out), is_from_a_bench=run.procedure != "import")

    @property
    def time(self) -> Floats:
        """The time of each row of readings, in seconds from the start of the history."""
        return np.cumsum(self.seconds)[self.measured]

    @property
    def varied(self) -> list[str]:
        """The terminals whose level changes within the shots."""
        return [name for name, volts in self.levels.items() if np.ptp(volts[self.seconds > 0])]

    @property
    def currents(self) -> list[str]:
        return [name for name in self.readings if self.terminals[name]["quantity"] == "current"]

    def renamed(self, driven: Mapping[str, str], read: Mapping[str, str]) -> History:
        """The history of only these terminals, under the model's names, which are the keys.

        Any other terminal must have stood still.
        """
        for name in self.levels.keys() - driven.values():
            if self.measured.any() and np.ptp(self.levels[name][self.measured]):
                raise Refused(
                    f"The level of {name!r} changes during the run, and the model has no such terminal. Take a run "
                    "that keeps it at one level."
                )
        return replace(
            self,
            terminals={new: self.terminals[old] for new, old in {**read, **driven}.items()},
            levels={new: self.levels[old] for new, old in driven.items()},
            compliance={new: self.compliance[old] for new, old in driven.items() if old in self.compliance},
            readings={new: self.readings[old] for new, old in read.items()},
        )


class _Steps:
    """A history while it is put together."""

    def __init__(self, terminals: Mapping[str, Mapping[str, Any]]) -> None:
        self.terminals = terminals
        self.rest = {name: table["rest"] for name, table in terminals.items() if table["drive"] is not False}
        self.held: Mapping[str, float] = {}
        self.played, self.last_shot_end = 0, 0.0
        self._clock: float | None = None  # what lies before the first hold or shot is not known
        self._levels: dict[str, list[Floats]] = {name: [] for name in self.rest}
        self._limits: dict[str, list[Floats]] = {name: [] for name in self.rest if terminals[name].get("compliance")}
        read = [name for name, table in terminals.items() if table["read"] is not False and table["width"] == 1]
        self._readings: dict[str, list[Floats]] = {name: [] for name in read}
        self._seconds: list[Floats] = []
        self._measured: list[Mask] = []
        self._numbers: list[NDArray[np.intp]] = []

    def hold(self, hold: Hold) -> None:
        if hold.end is not None:
            self._pause_until(hold.end - hold.ramp_seconds)
            if hold.ramp_seconds:
                before, after = self.rest | dict(self.held), self.rest | dict(hold.levels)
                share = (np.arange(_RAMP_STEPS) + 0.5) / _RAMP_STEPS
                ramp = {name: before[name] + (after[name] - before[name]) * share for name in self.rest}
                self._add(np.full(_RAMP_STEPS, hold.ramp_seconds / _RAMP_STEPS), False, ramp)
            self._clock = hold.end
        self.held = hold.levels

    def play(self, shot: Shot, most_steps: int) -> None:
        """Append a shot's steps and readings, after the pause before it, up to `most_steps` played steps in all."""
        stimulus, count = shot.stimulus, min(_steps_played(shot), most_steps - self.played)
        seconds, measured = _seconds(shot)[:count], stimulus.measured[:count]
        limits = {name: np.full(count, s.compliance) for name, s in stimulus.sense.items() if s.compliance}
        for name, steps in stimulus.compliance.items():
            limits[name] = np.where(np.isnan(steps[:count]), limits.get(name, np.nan), steps[:count])
        self._pause_until(shot.response.start)
        self._add(seconds, measured, {name: levels[:count] for name, levels in stimulus.levels.items()}, limits)
        rows = np.count_nonzero(measured)
        self._numbers.append(np.full(rows, shot.number))
        for name, parts in self._readings.items():
            parts.append(shot.response[name][:rows] if name in shot.response.raw else np.full(rows, np.nan))
        self._clock, self.played, self.last_shot_end = (
            shot.response.start + seconds.sum(),
            self.played + count,
            shot.end,
        )

    def history(self, left_out: str) -> History:
        levels, limits, readings = (
            {name: np.concatenate(parts) for name, parts in columns.items()}
            for columns in (self._levels, self._limits, self._readings)
        )
        readings = {name: values for name, values in readings.items() if np.isfinite(values).any()}
        seconds, measured, numbers = (
            np.concatenate(self._seconds),
            np.concatenate(self._measured),
            np.concatenate(self._numbers),
        )
        return History(self.terminals, levels, seconds, measured, readings, numbers, limits, left_out)

    def _pause_until(self, time: float) -> None:
        self._add(np.array([0.0 if self._clock is None else max(time - self._clock, 0.0)]), False, {})

    def _add(
        self,
        seconds: Floats,
        measured: Mask | bool,
        levels: Mapping[str, Floats],
        limits: Mapping[str, Floats] | None = None,
    ) -> None:
        self._seconds.append(seconds)
        self._measured.append(np.broadcast_to(measured, len(seconds)))
        for name, parts in self._levels.items():
            parts.append(np.broadcast_to(levels.get(name, self.held.get(name, self.rest[name])), len(seconds)))
        for name, parts in self._limits.items():
            # A current above a trip ends the run, and in steps that cannot be watched the trip is the compliance.
            most = min(self.terminals[name]["compliance"], self.terminals[name].get("trip_current") or np.inf)
            parts.append(np.broadcast_to(np.fmin((limits or {}).get(name, most), most), len(seconds)))


def _steps_played(shot: Shot) -> int:
    """How many of a shot's steps count as played.

    Of a shot that was cut short or that ended on its condition, they are the steps up to its last reading.
    """
    if shot.complete and shot.response.ended != "condition":
        return len(shot.stimulus)
    return int(np.flatnonzero(shot.stimulus.measured)[len(shot.response) - 1]) + 1 if len(shot.response) else 0


def _seconds(shot: Shot) -> Floats:
    """How long each step took: as asked, plus whatever the time of its reading shows beyond that."""
    seconds = shot.stimulus.duration.copy()
    rows = np.flatnonzero(shot.stimulus.measured)[: len(shot.response)]
    seconds[rows] += np.diff(shot.response.time - np.cumsum(seconds)[rows], prepend=0.0)
    return np.maximum(seconds, 0.0)
