"""The sampled shots of a run: each by itself, and all together as the table `samples`, which is read on demand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.contents import blank_value
from labrc.runfile.sample_datasets import LEVEL, STATUS
from labrc.runfile.stored_samples import StoredSamples
from labrc.shot.long_response import sample_times, stored_response
from labrc.shot.response import Response
from labrc.shot.signals import Signal


class SampleTable:
    """A row for each sample that was read: its times, the levels that vary, and the readings with their flags.

    `blocks` and `steps` are those tables of the run, and `settings` is its parsed settings.
    """

    def __init__(self, stored: StoredSamples, blocks: Any, steps: Any, settings: Sequence[Mapping[str, Any]]) -> None:
        self._stored, self._steps, self._settings = stored, steps, settings
        # Only the first and the last block of each shot are looked at, since a live plot makes this table very often.
        shots = blocks["shot"] if blocks.rows else np.empty(0, np.int64)
        numbers = np.arange(shots[-1] + 2 if blocks.rows else 0, dtype=shots.dtype)
        edges = np.unique(np.searchsorted(shots, numbers))
        firsts, lasts = edges[:-1], edges[1:] - 1
        self._shots = shots[firsts].astype(np.int64)
        counts = blocks["first"][lasts] + blocks["count"][lasts] if blocks.rows else shots
        self._bounds = np.append(0, np.cumsum(counts))  # the first row of each shot, and the end
        self._starts, self._lead_ins, self._rates = (
            blocks[name][firsts] if blocks.rows else shots for name in ("start", "shot_time", "rate")
        )
        self.rows = int(self._bounds[-1])
        self._read = {name.removesuffix(".low"): unit for name, unit in blocks.units.items() if name.endswith(".low")}
        varying = [each["sampled"]["level_units"] for each in settings if "sampled" in each]
        self.units = {"time": "s", "shot": "", "shot_time": "s"}
        self.units |= {name + LEVEL: unit for units in varying for name, unit in units.items()}
        self.units |= self._read | {f"{name}_flag": "" for name in self._read}
        self.units |= {name + STATUS: "" for name in self._read if blocks.rows and blocks[f"{name}.flagged"].any()}
        self._columns = lru_cache(maxsize=16)(self._columns_of)

    @property
    def names(self) -> list[str]:
        return list(self.units)

    def levels(self, setting: Mapping[str, Any]) -> dict[str, Signal]:
        """The levels that vary in the shots with this setting."""
        columns = setting["sampled"]["levels"]
        found = self._stored.signals(dict.fromkeys(columns.values(), setting["sampled"]["count"]))
        return {name: found[column] for name, column in columns.items()}

    def response(
        self, shot: int, setting: Mapping[str, Any], notes: Mapping[str, Any], start: float | None
    ) -> Response:
        """The response of one sampled shot.

        `start` is None for a shot that was killed, which has none stored. It is then worked out from the first block.
        """
        index, rate = int(np.searchsorted(self._shots, shot)), setting["sampled"]["rate"]
        if shot not in self._shots[index : index + 1]:
            empty = Response.join([], setting["read"])
            return Response(empty.time, empty.raw, empty.status, notes, start or 0.0, rate=rate)
        raw, status = self._stored.readings(shot, setting["read"], self._count(index))
        lead_in = float(self._lead_ins[index])
        start = float(self._starts[index]) - lead_in if start is None else start
        return stored_response(raw, status, rate, lead_in, notes, start)

    def has_readings(self, shot: int) -> bool:
        return bool(shot in self._shots)

    def read(self, name: str, rows: slice = slice(None)) -> NDArray[Any]:
        first, stop, _ = rows.indices(self.rows)
        like = self._like(name)
        values = np.full((max(stop - first, 0), *like.shape[1:]), blank_value(like.dtype), like.dtype)
        row = first
        while row < stop:
            index = int(np.searchsorted(self._bounds, row, "right")) - 1
            origin, end = int(self._bounds[index]), min(int(self._bounds[index + 1]), stop)
            if (part := self._part(name, index, row - origin, end - origin)) is not None:
                values[row - first : end - first] = part
            row = end
        return values

    def _like(self, name: str) -> NDArray[Any]:
        if name.endswith(STATUS):
            return np.empty(0, np.uint8)
        if name == "shot" or name.endswith("_flag"):
            return np.empty(0, np.int32 if name == "shot" else bool)
        for index in range(len(self._shots)) if name in self._read else ():
            if name in self._setting_of(index)["read"]:
                return np.empty((0, *self._columns(index)[name].shape[1:]))
        return np.empty(0)

    def _part(self, name: str, index: int, first: int, stop: int) -> Any:
        if name == "shot":
            return self._shots[index]
        if name in ("time", "shot_time"):
            origin = self._starts[index] if name == "time" else self._lead_ins[index]
            return sample_times(first, stop, self._rates[index], origin)
        column = self._columns(index).get(name)
        return None if column is None else column[first:stop]

    def _count(self, index: int) -> int:
        return int(self._bounds[index + 1] - self._bounds[index])

    @cached_property
    def _setting_numbers(self) -> NDArray[Any]:
        return np.asarray(self._steps["setting"][np.searchsorted(self._steps["shot"], self._shots)])

    def _setting_of(self, index: int) -> Mapping[str, Any]:
        return self._settings[int(self._setting_numbers[index])]

    def _columns_of(self, index: int) -> dict[str, Signal]:
        setting = self._setting_of(index)
        raw, status = self._stored.readings(int(self._shots[index]), setting["read"], self._count(index))
        levels = {name + LEVEL: values for name, values in self.levels(setting).items()}
        flags = {f"{name}_flag": values != 0 for name, values in status.items()}
        return levels | raw | flags | {name + STATUS: values for name, values in status.items()}
