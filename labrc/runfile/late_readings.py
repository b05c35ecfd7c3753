"""Adding to a run that was cut short the readings that an instrument still held."""

from __future__ import annotations

import json
import time
from collections.abc import Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.contents import RunContents
from labrc.runfile.hdf5 import Hdf5Reader, Hdf5Writer
from labrc.runfile.lock import RunLock
from labrc.runfile.paths import draft_of, sidecar_path
from labrc.runfile.recorder import reading_columns, unit_of_rare_column
from labrc.runfile.run import open_run
from labrc.runfile.values import to_json
from labrc.shot.response import MISTIMED, Response

_BLOCK_VALUES = 1 << 20
_REPLACE_SECONDS = 5.0  # on Windows, a reader may have the file open for a moment

Rows = Mapping[str, NDArray[Any]]


def add_late_readings(shot_label: str, first: int, readings: Response) -> int:
    """Add those that the run lacks, and give their number. The first is reading number `first` of the labelled shot.

    Nothing is added unless that shot is the run's last, was cut short, and the readings follow on from its own.
    """
    path, run_id, number = json.loads(shot_label)
    run = open_run(path)
    if run.facts["id"] != run_id or run.status in ("running", "finished") or sidecar_path(run.path, "journal").exists():
        return 0
    shot = run.shot(-1)
    stored = len(shot.response)
    if shot.number != number or shot.complete or shot.response.rate or not first <= stored < first + len(readings):
        return 0
    new = readings.rows(slice(stored - first, np.count_nonzero(shot.stimulus.measured) - first))
    if not len(new):
        return 0
    # A terminal that another instrument was reading has no more readings.
    raw = {name: new.raw.get(name, np.full(len(new), np.nan)) for name in shot.response.raw}
    status = {name: new.status.get(name, np.full(len(new), MISTIMED, np.uint8)) for name in raw}
    rows = reading_columns(Response(new.time, raw, status), number, shot.response.start)
    event = {"shot": number, "kind": "late_readings", "json": to_json({"count": len(new)})}
    lock = RunLock(run.path)
    try:
        _rewrite(run.path, number, rows, {name: np.array([value]) for name, value in event.items()})
    finally:
        lock.release()
    return len(new)


def _rewrite(path: Path, shot: int, readings: Rows, event: Rows) -> None:
    """Into a new file that then takes the old one's place, so that being killed here is harmless."""
    old = Hdf5Reader(path)
    with draft_of(path) as draft:
        with closing(Hdf5Writer(draft)) as new:
            new.copy_samples(old)
            for name, table in old.tables.items():
                new.absorb(_stretch(name, {}, table.units))
                width = sum(table.read(column, slice(0, 1)).size for column in table.names)
                for start in range(0, table.rows, step := max(_BLOCK_VALUES // max(width, 1), 1)):
                    rows = {column: table.read(column, slice(start, start + step)) for column in table.names}
                    if name == "shots" and start <= shot < min(start + step, table.rows):  # a killed shot has no row
                        rows["readings"][-1] += len(readings["time"])
                        rows["end"][-1] = max(rows["end"][-1], readings["time"][-1])
                    new.absorb(_stretch(name, rows))
            rare = {name: unit_of_rare_column(name) for name in readings if "." in name}
            new.absorb(_stretch("readings", readings, rare))
            new.absorb(_stretch("events", event))
            new.finish({key: value for key, value in old.facts.items() if key != "json_attributes"})
        _replace(draft, path)


def _stretch(name: str, rows: Rows, units: Mapping[str, str] | None = None) -> RunContents:
    stretch = RunContents()
    stretch.table(name).units.update(units or {})
    if rows:
        records = np.empty(
            max(len(values) for values in rows.values() if values.ndim),
            [(column, values.dtype, values.shape[1:]) for column, values in rows.items()],
        )
        for column, values in rows.items():
            records[column] = values
        stretch.table(name).extend([records])
    return stretch


def _replace(draft: Path, path: Path) -> None:
    deadline = time.monotonic() + _REPLACE_SECONDS
    while True:
        try:
            draft.replace(path)
            return
        except PermissionError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.05)
