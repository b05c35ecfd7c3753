"""How shots and events become rows of a run file."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc.runfile.values import to_json
from labrc.shot.response import Response
from labrc.shot.stimulus import Stimulus

if TYPE_CHECKING:
    from labrc.runfile.writer import RunWriter
    from labrc.shot.schedule import Schedule


class Recorder:
    """Stores nothing: the recorder of a bench that is used with no run."""

    def begin_shot(self, stimulus: Stimulus, schedule: Schedule, wiring: str, start: float) -> None: ...

    def readings(self, piece: Response) -> None: ...

    def end_shot(self, end: float, complete: bool, notes: Mapping[str, Any]) -> None: ...

    def event(self, kind: str, /, **details: Any) -> None: ...

    def update(self, **facts: Any) -> None: ...


class FileRecorder(Recorder):
    """A shot's steps are stored before it is played, its readings as they come, and its row of `shots` last."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self.seconds = 0.0  # bench time of the latest thing stored
        self._shots = writer.table("shots", {"start": "s", "end": "s", "steps": "", "readings": "", "complete": ""})
        self._steps = writer.table("steps", {"shot": "", "setting": "", "duration": "s", "measured": "", "split": ""})
        self._readings = writer.table("readings", {"time": "s", "shot": "", "shot_time": "s"})
        self._settings = writer.table("settings", {"json": ""})
        self._events = writer.table("events", {"shot": "", "kind": "", "json": ""})
        self._known: dict[tuple[Any, ...], np.int32] = {}
        self._start, self._first_step, self._first_reading = 0.0, 0, 0

    @property
    def shots(self) -> int:
        return self._shots.rows

    def begin_shot(self, stimulus: Stimulus, schedule: Schedule, wiring: str, start: float) -> None:
        key = (wiring, tuple(stimulus.levels), stimulus.read, *stimulus.sense.items())
        if key not in self._known:
            self._known[key] = self._add_setting(stimulus, schedule, wiring)
        self._start, self._first_step, self._first_reading = start, self._steps.rows, self._readings.rows
        steps = {"duration": stimulus.duration, "measured": stimulus.measured, "split": stimulus.split}
        labels = {"shot": np.int32(self.shots), "setting": self._known[key]}
        self._steps.append_arrays({**labels, **steps, **stimulus.levels}, len(stimulus))

    def readings(self, piece: Response) -> None:
        if len(piece):
            time = self._start + piece.time
            labels = {"time": time, "shot": np.int32(self.shots), "shot_time": piece.time}
            flags = {f"{name}_flag": flag for name, flag in piece.flags.items()}
            self._readings.append_arrays({**labels, **piece.raw, **flags}, len(piece))
            self.seconds = float(time[-1])

    def end_shot(self, end: float, complete: bool, notes: Mapping[str, Any]) -> None:
        if notes:
            self.event("notes", **notes)
        counts = {"steps": self._steps.rows - self._first_step, "readings": self._readings.rows - self._first_reading}
        self._shots.append({"start": float(self._start), "end": float(end), **counts, "complete": complete})
        self.seconds = end

    def event(self, kind: str, /, **details: Any) -> None:
        self._events.append({"shot": self.shots, "kind": kind, "json": to_json(details)})

    def update(self, **facts: Any) -> None:
        self._writer.update(**facts)

    def _add_setting(self, stimulus: Stimulus, schedule: Schedule, wiring: str) -> np.int32:
        """What many shots share is stored once: the wiring, the terminals, and how they are read."""
        self._steps.declare(dict.fromkeys(stimulus.levels, "V"))
        self._readings.declare({name: schedule.terminals[name].unit for name in schedule.read})
        self._readings.declare({f"{name}_flag": "" for name in schedule.read})
        setting = {
            "wiring": wiring,
            "driven": list(stimulus.levels),
            "asked": stimulus.read,
            "read": schedule.read,
            "sense": {name: asdict(sense) for name, sense in stimulus.sense.items()},
        }
        self._settings.append({"json": to_json(setting)})
        return np.int32(self._settings.rows - 1)
