"""How shots and events become rows of a run file."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc.runfile.environment import PREFIX
from labrc.runfile.sample_recorder import SampleRecorder
from labrc.runfile.values import to_json
from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.signals import Signal
from labrc.shot.stimulus import Stimulus

if TYPE_CHECKING:
    from labrc.runfile.writer import RunWriter, TableWriter
    from labrc.shot.schedule import Schedule


def reading_columns(piece: Response, shot: int, start: float) -> dict[str, Any]:
    """Readings as the columns of the table `readings`.

    The columns with a dot in their name are rare: only a run that needs one has it.
    """
    columns = {"time": start + piece.time, "shot": np.int32(shot), "shot_time": piece.time, **piece.raw}
    for name, status in piece.status.items():
        columns[f"{name}_flag"] = status.astype(bool)
        if np.count_nonzero(status):
            columns[f"{name}.status"] = status.astype(np.uint8)
    for name, times in piece.times.items():
        columns[f"{name}.time"] = times
    return columns


def unit_of_rare_column(name: str) -> str:
    return "s" if name.endswith(".time") else ""


class Recorder:
    """The object to which a bench reports its shots and events.

    This base class stores nothing, for a bench with no run file.
    """

    stores = False

    @property
    def shot_label(self) -> str:
        """What another process needs to find the shot that is being stored; "" if none is."""
        return ""

    def storing_levels(self, stimulus: Sampled, schedule: Schedule) -> Iterator[None]:
        """Store the levels of the next shot, yielding after every few megabytes. `begin_shot` stores them otherwise."""
        return iter(())

    def begin_shot(self, stimulus: Stimulus, schedule: Schedule, wiring: str, start: float) -> None: ...

    def shot_started(self, start: float) -> None: ...

    def readings(self, piece: Response) -> None: ...

    def end_shot(self, end: float, complete: bool, notes: Mapping[str, Any]) -> None: ...

    def last_samples(self) -> tuple[dict[str, Signal], dict[str, Signal]]:
        """The stored readings of the latest sampled shot, and the status of its terminals that have a flag."""
        return {}, {}

    def event(self, kind: str, /, **details: Any) -> None: ...

    def timed_event(self, kind: str, end: float, /, **details: Any) -> None: ...

    def environment(self, name: str, unit: str, time: Any, value: Any) -> None: ...

    def update(self, **facts: Any) -> None: ...


class FileRecorder(Recorder):
    """Stores a bench's shots and events in the tables of a run file.

    A shot's steps are stored before it is played, its readings as they come, and its row of `shots` last. A sampled
    shot counts as one step that is not read, and its levels and readings go to a `SampleRecorder`.
    """

    stores = True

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
        self._late_steps = 0
        self._samples = SampleRecorder(writer)
        self._environment: dict[str, TableWriter] = {}

    @property
    def shots(self) -> int:
        return self._shots.rows

    @property
    def shot_label(self) -> str:
        return to_json([str(self._writer.path), self._writer.id, self.shots])

    def storing_levels(self, stimulus: Sampled, schedule: Schedule) -> Iterator[None]:
        return self._samples.storing_levels(self.shots, stimulus, schedule)

    def begin_shot(self, stimulus: Stimulus, schedule: Schedule, wiring: str, start: float) -> None:
        """Store the steps of a shot that is about to be played, and its setting if no earlier shot had the same."""
        held = schedule.held
        named = (tuple(stimulus.levels), tuple(stimulus.compliance), stimulus.read, stimulus.until)
        sampling = self._samples.begin(self.shots, stimulus, schedule) if isinstance(stimulus, Sampled) else None
        key = (wiring, *named, tuple(held.items()), *stimulus.sense.items(), sampling and to_json(sampling))
        if key not in self._known:
            self._known[key] = self._add_setting(stimulus, schedule, wiring, sampling)
        if isinstance(stimulus, Sampled):
            stimulus = Stimulus(stimulus.constants, stimulus.seconds)
        self._start, self._first_step, self._first_reading = start, self._steps.rows, self._readings.rows
        steps: dict[str, Any] = {"duration": stimulus.duration, "measured": stimulus.measured, "split": stimulus.split}
        labels = {"shot": np.int32(self.shots), "setting": self._known[key]}
        for name, level in held.items():
            steps[name] = np.float64(level)
        for name, limits in stimulus.compliance.items():
            steps[f"{name}.compliance"] = limits
        self._steps.append_arrays({**labels, **steps, **stimulus.levels}, len(stimulus))

    def shot_started(self, start: float) -> None:
        self._start = start

    def readings(self, piece: Response) -> None:
        if piece.rate and len(piece):
            self._samples.add(piece, self._start)
            self.seconds = self._start + float(piece.time[-1])
        elif rows := len(piece.time):
            columns = reading_columns(piece, self._shots.rows, self._start)
            if len(columns) > 3 + 2 * len(piece.raw) and (new := columns.keys() - self._readings.units.keys()):
                self._readings.declare({name: unit_of_rare_column(name) for name in sorted(new)})
            self._readings.append_arrays(columns, rows)
            self.seconds = float(columns["time"][-1])

    def end_shot(self, end: float, complete: bool, notes: Mapping[str, Any]) -> None:
        if notes:
            self.event("notes", **notes)
            if late := len(notes.get("late_steps", ())):
                self._late_steps += late
                seconds = notes.get("late_durations", [None])[0]
                first = {"first_late_step": {"shot": self.shots, "step": notes["late_steps"][0], "seconds": seconds}}
                self.update(late_steps=self._late_steps, **(first if self._late_steps == late else {}))
        counts = {"steps": self._steps.rows - self._first_step, "readings": self._readings.rows - self._first_reading}
        self._shots.append({"start": float(self._start), "end": float(end), **counts, "complete": complete})
        self.seconds = end

    def last_samples(self) -> tuple[dict[str, Signal], dict[str, Signal]]:
        return self._samples.stored()

    def event(self, kind: str, /, **details: Any) -> None:
        self._events.append({"shot": self.shots, "kind": kind, "json": to_json(details)})

    def timed_event(self, kind: str, end: float, /, **details: Any) -> None:
        """Store a hold or a wait, which ended at the bench time `end`."""
        self.event(kind, **details, end=end)
        self.update(last_event_seconds=end)
        self.seconds = end

    def environment(self, name: str, unit: str, time: Any, value: Any) -> None:
        """Store one reading of a quantity of the environment, or arrays of them. Another thread may call it."""
        if name not in self._environment:
            self._environment[name] = self._writer.table(PREFIX + name, {"time": "s", "value": unit})
        self._environment[name].append({"time": time, "value": value})
        if isinstance(time, float):
            self.seconds = max(self.seconds, time)

    def update(self, **facts: Any) -> None:
        self._writer.update(**facts)

    def _add_setting(
        self, stimulus: Stimulus, schedule: Schedule, wiring: str, sampling: Mapping[str, Any] | None
    ) -> np.int32:
        """Add a row to the table `settings`, and return its number.

        It holds what many shots share, so that this is stored once: the wiring, the terminals, and how they are read.
        """
        terminals = schedule.terminals
        self._steps.declare({name: terminals[name].level_unit for name in {**stimulus.levels, **schedule.held}})
        if stimulus.compliance:
            self._steps.declare({f"{name}.compliance": terminals[name].compliance_unit for name in stimulus.compliance})
        if not sampling:
            self._readings.declare({name: schedule.terminals[name].unit for name in schedule.read})
            self._readings.declare({f"{name}_flag": "" for name in schedule.read})
        setting = {
            "wiring": wiring,
            "driven": list(stimulus.levels),
            "asked": stimulus.read,
            "read": schedule.read,
            "sense": {name: asdict(sense) for name, sense in stimulus.sense.items()},
            "compliance": list(stimulus.compliance),
            "until": [condition.to_json() for condition in stimulus.until],
            "baseline": schedule.held,
        } | ({"sampled": sampling} if sampling else {})
        self._settings.append({"json": to_json(setting)})
        return np.int32(self._settings.rows - 1)
