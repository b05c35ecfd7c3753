"""The shots of any run as one table, with a row for each reading."""

from __future__ import annotations

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.analysis.findings import Columns, Floats
from labrc.runfile.run import Run, Shot


@dataclass
class ShotTable:
    """The shots of a run as one table, with a row for each reading.

    Its columns are `time`, and for each terminal `NAME level`, `NAME pulse`, `NAME reading` and `NAME in compliance`. A
    pulse is the level farthest from 0 among the steps that were not read since the reading before. `roles` says which
    column is the voltage, which the current and so on, as far as the terminals tell.
    """

    columns: Columns
    units: dict[str, str]
    roles: dict[str, str]


def shot_table(run: Run) -> ShotTable | None:
    """Join the shots of a run into one table, or return None if the run has no readings.

    A shot that was cut short counts only if it is the last.
    """
    shots = [shot for shot in run.iter_shots() if len(shot.response)]
    shots = [shot for shot in shots if shot.complete or shot is shots[-1]]
    if not shots:
        return None
    terminals: dict[str, dict[str, Any]] = run.facts["wirings"][shots[-1].wiring]
    driven = dict.fromkeys(
        name for shot in shots for name in (*shot.stimulus.levels, *shot.baseline) if name in terminals
    )
    read = dict.fromkeys(
        name for shot in shots for name in shot.response.raw if terminals.get(name, {}).get("width") == 1
    )
    parts: dict[str, list[NDArray[Any]]] = defaultdict(list)
    for shot in shots:
        response, count = shot.response, len(shot.response)
        parts["time"].append(response.start + np.asarray(response.time))
        for name in driven:
            level, pulse = _levels(shot, name, terminals[name].get("rest", 0.0))
            parts[f"{name} level"].append(level)
            parts[f"{name} pulse"].append(pulse)
        for name in read:
            was_read = name in response.raw
            parts[f"{name} reading"].append(response.unclipped(name) if was_read else np.full(count, np.nan))
            parts[f"{name} in compliance"].append(response.in_compliance[name] if was_read else np.zeros(count, bool))
    columns = {name: np.concatenate(each) for name, each in parts.items()}
    units = dict.fromkeys(columns, "") | {"time": "s"}
    for name, terminal in terminals.items():
        level_unit = "A" if terminal.get("force") == "current" else "V"
        reading_unit = "V" if level_unit == "A" or terminal.get("quantity") == "voltage" else "A"
        own = {f"{name} level": level_unit, f"{name} pulse": level_unit, f"{name} reading": reading_unit}
        units |= {column: unit for column, unit in own.items() if column in columns}
    return ShotTable(columns, units, _roles(columns, units, list(driven), list(read)))


def _levels(shot: Shot, name: str, rest: float) -> tuple[Floats, Floats]:
    count, stimulus = len(shot.response), shot.stimulus
    if name not in stimulus.levels:
        return np.full(count, shot.baseline.get(name, rest)), np.zeros(count)
    if shot.response.rate:
        return np.resize(np.asarray(stimulus.at_reads(name)[:count], float), count), np.zeros(count)
    reads = np.flatnonzero(stimulus.measured)[:count]
    unread = np.where(stimulus.measured, 0.0, stimulus[name])[: reads[-1] + 1]
    highest, lowest = (extreme.reduceat(unread, np.r_[0, reads[:-1] + 1]) for extreme in (np.maximum, np.minimum))
    return stimulus[name][reads], np.where(highest >= -lowest, highest, lowest)


def _roles(columns: Columns, units: dict[str, str], driven: list[str], read: list[str]) -> dict[str, str]:
    """Guess which column is the voltage, which the current and so on.

    The voltage is that of the terminal whose level changes most often, or else of the one with the largest bias.
    """
    if not driven:
        return {}

    def activity(name: str) -> tuple[int, float]:
        level, pulse = columns[f"{name} level"], columns[f"{name} pulse"]
        return int(np.count_nonzero(np.diff(level)) + np.count_nonzero(pulse)), float(np.abs(level).max())

    swept = max(driven, key=activity)
    roles = {"time": "time", "direction": f"{swept} pulse"}
    if units[f"{swept} level"] == "A":
        roles |= {"current": f"{swept} level", "voltage": f"{swept} reading"}
        return {role: column for role, column in roles.items() if column in columns}
    meters = [name for name in read if units[f"{name} reading"] == "A"]
    meter = min(meters, key=lambda name: (name != "drain", name != swept), default="")
    channel = meter if meter != swept else next((name for name in meters if name != swept), "")
    roles |= {
        "voltage": f"{swept} level",
        "current": f"{meter} reading",
        "in_compliance": f"{meter} in compliance",
        "gate": f"{swept} level",
        "drain_current": f"{channel} reading",
        "leakage": f"{swept} reading",
        "drain": f"{channel} level",
    }
    return {role: column for role, column in roles.items() if column in columns}
