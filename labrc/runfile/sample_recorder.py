"""How a sampled shot is stored: its levels and readings as columns of samples, and rows of `blocks` that list them."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from labrc.runfile.block_index import BlockIndex
from labrc.runfile.sample_datasets import LEVEL, STATUS
from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.schedule import Schedule
from labrc.shot.signals import BLOCK, Signal, stretches

if TYPE_CHECKING:
    from labrc.runfile.writer import RunWriter, TableWriter

# A shot with more values is written once, straight into the HDF5 file. A smaller one goes through the journal, which
# then still holds all of the run by itself.
WRITTEN_ONCE = 1 << 22
_BLOCKS_IN_A_SHOT, _SMALLEST_BLOCK = 2000, 1024  # rows of `blocks`: enough for a picture of the whole shot


class SampleRecorder:
    """Stores the levels and the readings of sampled shots, for a `FileRecorder`."""

    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._table: TableWriter | None = None
        self._stored_levels: WeakKeyDictionary[Sampled, dict[str, str]] = WeakKeyDictionary()
        self._level_columns: set[str] = set()
        self._shot, self._rows, self._planned, self._once = 0, 0, 0, False
        self._units: dict[str, str] = {}
        self._blocks = BlockIndex()  # of the present shot's readings

    def storing_levels(self, shot: int, stimulus: Sampled, schedule: Schedule) -> Iterator[None]:
        """Store the levels that vary, yielding after each block, unless this stimulus has been played before."""
        if stimulus in self._stored_levels:
            return
        columns, once = dict[str, str](), _is_written_once(stimulus, schedule)
        for name in stimulus.varying:
            column = f"{shot}/{name}{LEVEL}"
            while column in self._level_columns:  # left by a shot that failed before it began
                column += "_"
            self._level_columns.add(columns.setdefault(name, column))
            for first, stop in stretches(0, len(stimulus), 4 * BLOCK):
                attributes = None if first else {"units": schedule.terminals[name].level_unit, "rate": stimulus.rate}
                levels = stimulus[name][first:stop]
                self._writer.samples.write(column, first, levels, len(stimulus), once=once, attributes=attributes)
                yield
        self._stored_levels[stimulus] = columns

    def begin(self, shot: int, stimulus: Sampled, schedule: Schedule) -> dict[str, Any]:
        """Get ready for a shot's readings, and return what its row of the table `settings` must say of the samples."""
        terminals = schedule.terminals
        self._shot, self._rows, self._planned, self._blocks = shot, 0, len(stimulus), BlockIndex()
        self._units = {name: terminals[name].unit for name in schedule.read}
        self._once = _is_written_once(stimulus, schedule)
        if not self._table:
            units = {"shot": "", "first": "", "count": "", "start": "s", "end": "s", "shot_time": "s", "rate": "Hz"}
            self._table = self._writer.table("blocks", units)
        extremes = {f"{name}.{end}": unit for name, unit in self._units.items() for end in ("low", "high")}
        extremes |= {f"{name}.flagged": "" for name in self._units}
        if not extremes.items() <= self._table.units.items():
            self._table.declare(extremes)
        units = {name: terminals[name].level_unit for name in stimulus.varying}
        for _ in self.storing_levels(shot, stimulus, schedule):
            pass
        levels = self._stored_levels[stimulus]
        return {"rate": stimulus.rate, "count": len(stimulus), "levels": levels, "level_units": units}

    def add(self, piece: Response, start: float) -> None:
        """Store the next readings of a shot that began at the bench time `start`.

        They count as stored only once their rows of `blocks` have been written, which is done last.
        """
        assert self._table
        rows = block_rows(piece, self._shot, self._rows, start, self._planned)
        for name, unit in self._units.items():
            self._write(
                name, piece.raw[name], self._once, {"units": unit, "rate": piece.rate, "start": rows["start"][0]}
            )
            if rows[f"{name}.flagged"].any():
                self._write(name + STATUS, piece.status[name].astype(np.uint8), False, {"units": ""})
        self._table.append_arrays(rows, len(rows["start"]))
        self._rows += len(piece)

    def stored(self) -> tuple[dict[str, Signal], dict[str, Signal]]:
        return self._writer.samples.reader(self._blocks).readings(self._shot, list(self._units), self._rows)

    def _write(self, name: str, values: Any, once: bool, attributes: dict[str, Any]) -> None:
        earlier = self._blocks.get(column := f"{self._shot}/{name}")
        values = np.asarray(values, earlier.like.dtype) if earlier else values
        written = self._writer.samples.write(
            column, self._rows, values, self._planned, once=once, attributes=None if earlier else attributes
        )
        self._blocks.add(written)


def block_rows(piece: Response, shot: int, first: int, start: float, planned: int) -> dict[str, Any]:
    """The rows of the table `blocks` for readings from number `first` on, of a shot that began at the time `start`."""
    firsts = np.arange(0, len(piece), min(max(planned // _BLOCKS_IN_A_SHOT, _SMALLEST_BLOCK), 4 * BLOCK))
    stops = np.append(firsts[1:], len(piece))
    rows: dict[str, Any] = {"shot": np.int32(shot), "first": first + firsts, "count": stops - firsts}
    rows |= {"start": start + piece.time[firsts], "end": start + piece.time[stops - 1]}
    rows |= {"shot_time": piece.time[firsts], "rate": np.float64(piece.rate)}
    for name, values in piece.raw.items():
        status = piece.status[name]
        rows[f"{name}.flagged"] = np.logical_or.reduceat(status != 0, firsts) if np.count_nonzero(status) else np.False_
        for end, extreme in (("low", np.minimum), ("high", np.maximum)):
            rows[f"{name}.{end}"] = extreme.reduceat(values.ravel(), firsts * values[0].size).astype(float)
    return rows


def _is_written_once(stimulus: Sampled, schedule: Schedule) -> bool:
    width = len(stimulus.varying) + sum(schedule.terminals[name].width for name in schedule.read)
    return len(stimulus) * width > WRITTEN_ONCE
