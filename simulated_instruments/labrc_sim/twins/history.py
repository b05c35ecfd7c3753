"""All that one device went through in a run, as one table of steps, and what was read."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile import Run, Shot

Floats = NDArray[np.float64]
Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class History:
    """A device with memory feels the pauses between shots too, so they are steps at rest."""

    terminals: Mapping[str, Mapping[str, Any]]  # as the run file describes them
    levels: Mapping[str, Floats]  # of every driven terminal
    seconds: Floats
    measured: Mask
    readings: Mapping[str, Floats]  # a row for each measured step; NaN where flagged or not read
    shot: NDArray[np.intp]  # of each of those rows
    left_out: str = ""  # why it is not the whole run

    @classmethod
    def of(cls, run: Run, most_steps: int) -> History:
        if not run.readings:
            raise Refused(
                f"{run.path} holds no readings to fit. If it was imported, import it with --drive and --read."
            )
        wiring = run.shot(0).wiring
        terminals = run.facts["wirings"][wiring]
        rest = {name: table["rest"] for name, table in terminals.items() if table["drive"] is not False}
        read = [name for name, table in terminals.items() if table["read"] is not False and table["width"] == 1]
        mounted = min((event.shot for event in run.events if event.kind == "mount" and event.shot), default=None)
        levels: dict[str, list[Floats]] = {name: [] for name in rest}
        readings: dict[str, list[Floats]] = {name: [] for name in read}
        seconds, measured, numbers = [], [], []
        clock, steps, left_out = None, 0, ""
        for shot in run.iter_shots():
            if shot.number == mounted or shot.wiring != wiring:
                left_out = f"From shot {shot.number} on, the run has another device or wiring, and is left out."
                break
            count = min(_steps_played(shot), most_steps - steps)
            held, marks = _seconds(shot)[:count], shot.stimulus.measured[:count]
            pause = 0.0 if clock is None else max(shot.response.start - clock, 0.0)
            clock, steps, rows = shot.response.start + held.sum(), steps + count, np.count_nonzero(marks)
            seconds.append(np.append(pause, held))
            measured.append(np.append(False, marks))
            numbers.append(np.full(rows, shot.number))
            for name, volts in rest.items():
                levels[name].append(np.append(volts, shot.stimulus.levels.get(name, np.full(count, volts))[:count]))
            for name in read:
                readings[name].append(
                    shot.response[name][:rows] if name in shot.response.raw else np.full(rows, np.nan)
                )
            if steps == most_steps:
                left_out = f"Only the first {most_steps:,} steps of the run are used."
                break
        joined = {name: np.concatenate(parts) for name, parts in readings.items()}
        return cls(
            terminals,
            {name: np.concatenate(parts) for name, parts in levels.items()},
            np.concatenate(seconds),
            np.concatenate(measured),
            {name: values for name, values in joined.items() if np.isfinite(values).any()},
            np.concatenate(numbers),
            left_out,
        )

    @property
    def time(self) -> Floats:
        """Of each row of readings."""
        return np.cumsum(self.seconds)[self.measured]

    @property
    def varied(self) -> list[str]:
        """The terminals whose level changes within the shots."""
        return [name for name, volts in self.levels.items() if np.ptp(volts[self.seconds > 0])]

    @property
    def currents(self) -> list[str]:
        return [name for name in self.readings if self.terminals[name]["quantity"] == "current"]

    def renamed(self, driven: Mapping[str, str], read: Mapping[str, str]) -> History:
        """Only these terminals, under the model's names, which are the keys."""
        return replace(
            self,
            terminals={new: self.terminals[old] for new, old in {**read, **driven}.items()},
            levels={new: self.levels[old] for new, old in driven.items()},
            readings={new: self.readings[old] for new, old in read.items()},
        )


def _steps_played(shot: Shot) -> int:
    """Of a shot that was cut short, only the steps up to its last reading are certain."""
    if shot.complete:
        return len(shot.stimulus)
    return int(np.flatnonzero(shot.stimulus.measured)[len(shot.response) - 1]) + 1 if len(shot.response) else 0


def _seconds(shot: Shot) -> Floats:
    """How long each step took: as asked, plus whatever the time of its reading shows beyond that."""
    seconds = shot.stimulus.duration.copy()
    rows = np.flatnonzero(shot.stimulus.measured)[: len(shot.response)]
    seconds[rows] += np.diff(shot.response.time - np.cumsum(seconds)[rows], prepend=0.0)
    return np.maximum(seconds, 0.0)
