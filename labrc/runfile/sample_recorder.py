"""How a sampled shot is stored: its levels and readings as columns of samples, and a row of `blocks` for each piece."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np

from labrc.runfile.blocks import Block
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


class SampleRecorder:
    def __init__(self, writer: RunWriter) -> None:
        self._writer = writer
        self._table: TableWriter | None = None
        self._stored_levels: WeakKeyDictionary[Sampled, dict[str, str]] = WeakKeyDictionary()
        self._level_columns: set[str] = set()
        self._shot, self._rows, self._planned, self._once = 0, 0, 0, False
        self._units: dict[str, str] = {}
        self._blocks: dict[str, list[Block]] = {}  # of the present shot's readings

    def begin(self, shot: int, stimulus: Sampled, schedule: Schedule) -> dict[str, Any]:
        """Store the levels that vary, unless this stimulus has been played before. Gives what its setting must hold."""
        terminals = schedule.terminals
        self._shot, self._rows, self._planned, self._blocks = shot, 0, len(stimulus), {}
        self._units = {name: terminals[name].unit for name in schedule.read}
        width = len(stimulus.varying) + sum(terminals[name].width for name in schedule.read)
        self._once = len(stimulus) * width > WRITTEN_ONCE
        if not self._table:
            units = {"shot": "", "first": "", "count": "", "start": "s", "end": "s", "shot_time": "s", "rate": "Hz"}
            self._table = self._writer.table("blocks", units)
        extremes = {f"{name}.{end}": unit for name, unit in self._units.items() for end in ("low", "high")}
        if not extremes.items() <= self._table.units.items():
            self._table.declare(extremes)
        units = {name: terminals[name].level_unit for name in stimulus.varying}
        if stimulus not in self._stored_levels:
            self._stored_levels[stimulus] = {name: self._store_levels(stimulus, name, units[name]) for name in units}
        levels = self._stored_levels[stimulus]
        return {"rate": stimulus.rate, "count": len(stimulus), "levels": levels, "level_units": units}

    def add(self, piece: Response, start: float) -> None:
        """The next readings of a shot that began at this bench time. Their row of `blocks` is what makes them count."""
        assert self._table
        for part in piece.blocks(4 * BLOCK) if len(piece) > 4 * BLOCK else (piece,):
            first, last = start + float(part.time[0]), start + float(part.time[-1])
            row = {"shot": self._shot, "first": self._rows, "count": len(part), "start": first, "end": last}
            row |= {"shot_time": float(part.time[0]), "rate": float(part.rate or 0.0)}
            for name, unit in self._units.items():
                values, status = part.raw[name], part.status[name]
                self._write(name, values, self._once, {"units": unit, "rate": part.rate, "start": first})
                if np.count_nonzero(status):
                    self._write(name + STATUS, status.astype(np.uint8), False, {"units": ""})
                row[f"{name}.low"], row[f"{name}.high"] = float(values.min()), float(values.max())
            self._table.append(row)
            self._rows += len(part)

    def stored(self) -> tuple[dict[str, Signal], dict[str, Signal]]:
        return self._writer.samples.reader(self._blocks).readings(self._shot, list(self._units), self._rows)

    def _write(self, name: str, values: Any, once: bool, attributes: dict[str, Any]) -> None:
        earlier = self._blocks.get(column := f"{self._shot}/{name}")
        values = np.asarray(values, earlier[0].dtype) if earlier else values
        written = self._writer.samples.write(
            column, self._rows, values, self._planned, once=once, attributes=None if earlier else attributes
        )
        self._blocks.setdefault(column, []).extend(written)

    def _store_levels(self, stimulus: Sampled, name: str, unit: str) -> str:
        column = f"{self._shot}/{name}{LEVEL}"
        while column in self._level_columns:  # left by a shot that failed before it began
            column += "_"
        self._level_columns.add(column)
        for first, stop in stretches(0, len(stimulus), 4 * BLOCK):
            attributes = None if first else {"units": unit, "rate": stimulus.rate}
            levels = stimulus[name][first:stop]
            self._writer.samples.write(column, first, levels, len(stimulus), once=self._once, attributes=attributes)
        return column
