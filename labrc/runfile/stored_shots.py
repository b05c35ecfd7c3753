"""How the rows of a run file become shots again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.columns import Columns
from labrc.runfile.sample_table import SampleTable
from labrc.shot.conditions import condition_from_json
from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.signals import Signal
from labrc.shot.stimulus import Sense, Stimulus

Opened = Callable[[], AbstractContextManager[Any]]


@dataclass(frozen=True)
class Shot:
    """One stored shot: the stimulus that was played and the response. It is not `complete` if it was cut short."""

    number: int
    wiring: str
    stimulus: Stimulus
    response: Response
    end: float  # bench seconds
    complete: bool
    baseline: Mapping[str, float] = field(default_factory=dict)  # the terminals that were held away from rest


@dataclass(frozen=True)
class Event:
    """Something other than a shot that happened after `shot` shots, such as a hold, an answer or a loaded file."""

    shot: int
    kind: str
    details: dict[str, Any]


def read_shots(
    tables: Mapping[str, Columns],
    read_settings: Callable[[], list[dict[str, Any]]],
    read_samples: Callable[[], SampleTable],
    events: Iterator[Event],
    opened: Opened,
    last_time: Callable[[], float],
    start: int,
) -> Iterator[Shot]:
    """Rebuild a run's shots from its tables, from number `start` on, for `Run.iter_shots`.

    `opened` keeps the file open for several reads, and `last_time` gives the bench time at which the run ends.
    """
    shots, steps, readings = tables["shots"], tables["steps"], tables["readings"]
    if not steps.rows:
        return
    with opened():
        settings = read_settings()
        begins, ends, whole = shots["start"], shots["end"], shots["complete"]
        step_bounds = np.concatenate([[0], np.cumsum(shots["steps"]), [steps.rows]]).astype(int)
        reading_bounds = np.concatenate([[0], np.cumsum(shots["readings"]), [readings.rows]]).astype(int)
    cut = step_bounds[-1] > step_bounds[-2]
    take_steps, take_readings = _Window(opened, steps), _Window(opened, readings)
    notes = (event for event in events if event.kind == "notes")
    note, samples = next(notes, None), None
    for number in range(len(whole) + int(cut))[start:]:
        noted: dict[str, Any] = {}
        while note and note.shot <= number:
            noted, note = note.details if note.shot == number else {}, next(notes, None)
        played = take_steps(*step_bounds[number : number + 2])
        got = take_readings(*reading_bounds[number : number + 2])
        setting = settings[played["setting"][0]]
        samples = samples or (read_samples() if "sampled" in setting else None)
        if ended := number < len(whole):
            begin, end = float(begins[number]), float(ends[number])
        else:
            end = last_time()
            begin = end - float(got["shot_time"][-1]) if len(got["time"]) else end
        if samples and "sampled" in setting:
            stimulus = _stimulus(played, setting, samples.levels(setting))
            response = samples.response(
                number, setting, noted, begin if ended or not samples.has_readings(number) else None
            )
        else:
            stimulus, response = _stimulus(played, setting), _response(got, setting["read"], noted, begin)
        complete = ended and bool(whole[number])
        yield Shot(number, setting["wiring"], stimulus, response, end, complete, setting.get("baseline", {}))


def _stimulus(
    steps: Mapping[str, NDArray[Any]], setting: Mapping[str, Any], varying: Mapping[str, Signal] | None = None
) -> Stimulus:
    """The stimulus that these rows of the table `steps` hold.

    A sampled shot has one row, with its constant levels. Its other levels are given in `varying`.
    """
    sense = {name: Sense(**sense) for name, sense in setting["sense"].items()}
    until = map(condition_from_json, setting.get("until", ()))
    if varying is not None:
        levels = {name: varying[name] if name in varying else steps[name][0] for name in setting["driven"]}
        rate, count = setting["sampled"]["rate"], setting["sampled"]["count"]
        return Sampled(levels, rate, setting["asked"], samples=count, sense=sense, until=until)
    return Stimulus(
        {name: steps[name] for name in setting["driven"]},
        *(steps["duration"], setting["asked"], steps["measured"], steps["split"]),
        sense=sense,
        compliance={name: steps[f"{name}.compliance"] for name in setting.get("compliance", ())},
        until=until,
    )


def _response(rows: Mapping[str, NDArray[Any]], names: list[str], notes: Mapping[str, Any], start: float) -> Response:
    """The response that these rows of `readings` hold. A flag with no status, as in format 1, counts as clipping."""
    status, times = {}, {}
    for name in names:
        flags, bits = rows[f"{name}_flag"] > 0, np.nan_to_num(rows.get(f"{name}.status", 0))
        status[name] = np.where(bits, bits, flags).astype(np.uint8)
        if f"{name}.time" in rows and np.isfinite(rows[f"{name}.time"]).any():
            times[name] = rows[f"{name}.time"]
    return Response(rows["shot_time"], {name: rows[name] for name in names}, status, notes, start, times)


class _Window:
    """Reads a table in order, a few megabytes at a time, so that many small shots cost few reads."""

    def __init__(self, opened: Opened, table: Columns) -> None:
        self._opened, self._table = opened, table
        self._start, self._stop, self._size = 0, -1, 0
        self._block: dict[str, NDArray[Any]] = {}

    def __call__(self, start: int, stop: int) -> dict[str, NDArray[Any]]:
        if stop > self._stop:
            self._start, self._stop = start, max(stop, start + self._size)
            with self._opened():
                self._block = {name: self._table.read(name, start, self._stop) for name in self._table}
            row_bytes = sum(values[:1].nbytes for values in self._block.values())
            self._size = (8 << 20) // row_bytes if row_bytes else 0
        return {name: values[start - self._start : stop - self._start].copy() for name, values in self._block.items()}
