"""The logs of the environment in all the runs of a sweep, joined into one."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np

from labrc.batch.sweeps.folder import SweepFolder, readable_run
from labrc.batch.sweeps.grid import SweepGrid
from labrc.runfile.environment import PREFIX
from labrc.runfile.run import Run


def runs_in_order(grid: SweepGrid, folder: SweepFolder) -> list[Run]:
    """Every run that has logged the environment for this sweep, also those that were cut short."""
    parts = [part for part in (folder.pauses, folder.contacts, folder.points) if part.is_dir()]
    paths: list[Path] = [path for point in grid.points for part in parts for path in folder.tries(point, part)]
    runs = [run for run in map(readable_run, paths) if run and run.environment]
    return sorted(runs, key=lambda run: run.facts["started"])


def joined_logs(grid: SweepGrid, folder: SweepFolder) -> tuple[dict[str, Any], dict[str, Any]]:
    """What a run file says of the quantities, and their tables with their units.

    Time counts from the start of the first run. On hardware it is the time of day, so a break shows as a gap.
    """
    runs = runs_in_order(grid, folder)
    pieces: dict[str, list[tuple[Any, Any]]] = {}
    units, start = {}, 0.0
    for run in runs:
        if not run.simulated and "clock_origin" in run.facts and "clock_origin" in runs[0].facts:
            start = max(start, run.facts["clock_origin"] - runs[0].facts["clock_origin"])
        ends = [run.bench_seconds]
        for name, log in run.environment.items():
            pieces.setdefault(name, []).append((start + log["time"], log["value"]))
            units[name] = {"time": "s", "value": log.unit}
            ends += log["time"][-1:].tolist()
        start += max(ends)
    tables = {
        PREFIX + name: (dict(zip(units[name], map(np.concatenate, zip(*each, strict=True)), strict=True)), units[name])
        for name, each in pieces.items()
    }
    return (runs[-1].facts["environment"] if runs else {}), tables
