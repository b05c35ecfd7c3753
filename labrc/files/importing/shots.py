"""The rows of an imported table as shots. Each row is one step, which ends with its reading."""

from __future__ import annotations

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.files.importing.roles import ColumnRoles
from labrc.files.tables.channels import is_marked
from labrc.files.tables.sheet import OVERFLOW, Sheet
from labrc.runfile.recorder import Recorder
from labrc.shot.limits import Limits
from labrc.shot.response import CLIPPED, IN_COMPLIANCE, Response
from labrc.shot.stimulus import MAX_STEPS, Stimulus
from labrc.shot.terminal import MOST_VOLTS, Terminal

MAX_SHOTS = 100_000
NO_TIMES = "The steps have no times, so a replay goes as fast as its bench. See --time and --period."
_CALENDAR = 1e8  # seconds: a clock that starts later than this counts from some date, not from the measurement
_UNSAVED_FORMULAS = " If they are formulas, open the file in a spreadsheet program and save it, to store their values."

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class ImportedShots:
    """The levels, readings and times of an imported table, in SI units and divided into shots."""

    time: Floats  # bench seconds of each row; all 0 if the file has no times
    duration: Floats
    levels: dict[str, Floats]
    readings: dict[str, Floats]
    status: dict[str, NDArray[np.uint8]]
    bounds: NDArray[np.intp]  # the first row of each shot, and the end
    terminals: dict[str, Terminal]

    @classmethod
    def of(cls, sheet: Sheet, roles: ColumnRoles) -> ImportedShots:
        """Convert the columns that have a role to SI units, check them, and divide the rows into shots."""
        sheet = sheet.without_empty_end([*roles.drive.values(), *roles.read.values()] if roles.drive else sheet.names)
        first = np.zeros(sheet.rows, bool)
        first[[0, *sheet.breaks]] = True
        if roles.shot:
            labels = sheet.columns[roles.shot]
            filled = np.flatnonzero(labels != "" if labels.dtype.kind == "O" else labels == labels)
            first[filled[1:]] |= labels[filled[1:]] != labels[filled[:-1]]  # an empty cell begins no shot
        if roles.time:
            time, duration = _timing(sheet, roles.time, first)
        else:
            duration = np.full(sheet.rows, roles.period or 0.0)
            time = duration * np.arange(1, sheet.rows + 1)
            if not roles.period:
                sheet.remarks.append(NO_TIMES)
        if (count := np.count_nonzero(first)) > MAX_SHOTS:
            raise sheet.refusal(
                f"it would make {count:,} shots, and the limit is {MAX_SHOTS:,}. Check --shot and --time."
            )
        spans = pairwise([*np.flatnonzero(first), sheet.rows])
        bounds = np.array([*(row for start, stop in spans for row in range(start, stop, MAX_STEPS)), sheet.rows])
        levels = {name: sheet.numbers(column, "V") for name, column in roles.drive.items()}
        for name, column in roles.drive.items():
            if abs(levels[name][row := int(np.argmax(np.abs(levels[name])))]) > MOST_VOLTS:
                message = (
                    f"{levels[name][row]:g} V is over the {MOST_VOLTS:g} V that a level may have. Check the column."
                )
                raise sheet.refusal(message, row, column, f"--unit '{column}=mV' if it is in millivolts")
        levels |= {name: np.full(sheet.rows, volts) for name, volts in roles.hold.items()}
        readings = {name: sheet.numbers(column, roles.units[name], gaps=True) for name, column in roles.read.items()}
        for name, column in roles.read.items():
            if empty := int(np.isnan(readings[name]).sum()):
                remark = f"{empty:,} of {sheet.rows:,} readings {'is' if empty == 1 else 'are'} empty in {column!r}."
                sheet.remarks.append(remark + _UNSAVED_FORMULAS * (empty == sheet.rows))
        terminals = {name: _terminal(levels.get(name), roles.units.get(name)) for name in {**levels, **readings}}
        status = {name: _status(sheet, values, roles.compliance.get(name)) for name, values in readings.items()}
        return cls(time, duration, levels, readings, status, bounds, terminals)

    def record(self, recorder: Recorder) -> None:
        schedule = Limits(self.terminals).schedule(Stimulus({}, read=self.readings))  # only to name the terminals
        for first, stop in pairwise(self.bounds):
            rows, start = slice(first, stop), float(self.time[first] - self.duration[first])
            levels = {name: values[rows] for name, values in self.levels.items()}
            raw = {name: values[rows] for name, values in self.readings.items()}
            status = {name: values[rows] for name, values in self.status.items()}
            recorder.begin_shot(Stimulus(levels, self.duration[rows], raw), schedule, "default", start)
            recorder.readings(Response(self.time[rows] - start, raw, status))
            recorder.end_shot(float(self.time[stop - 1]), True, {})


class _UnitlessTerminal(Terminal):
    """A terminal whose readings are of no known quantity, and so have no unit."""

    @property
    def unit(self) -> str:
        return ""


def _status(sheet: Sheet, readings: Floats, compliance: str | None) -> NDArray[np.uint8]:
    status = np.where(np.abs(readings) < OVERFLOW, 0, CLIPPED).astype(np.uint8)
    if compliance:
        status[is_marked(sheet.columns[compliance])] |= IN_COMPLIANCE
    return status


def _terminal(levels: Floats | None, unit: str | None) -> Terminal:
    """Describe a terminal of an imported table. A file states no limits, so the range is that of the levels."""
    keys: dict[str, Any] = {"read": unit is not None, "quantity": "voltage" if unit == "V" else "current"}
    if levels is not None:
        keys |= {"drive": True, "range": (levels.min(initial=0.0), levels.max(initial=0.0)), "slew": "step"}
    return (_UnitlessTerminal if unit == "" else Terminal)(instrument="import", **keys)


def _timing(sheet: Sheet, column: str, first: NDArray[np.bool_]) -> tuple[Floats, Floats]:
    """The bench time and the duration of each row. Where the clock goes back, it marks a new shot in `first`."""
    time = seconds_in(sheet, column)
    if not 0 <= time[0] < _CALENDAR:
        sheet.remarks.append(f"Bench time counts from the first row, at which {column!r} is {time[0]:.12g} s.")
        time = time - time[0]
    duration = np.diff(time, prepend=0.0)
    back = duration < 0
    if np.count_nonzero(back) > max(1, sheet.rows // 4):
        message = "the time goes back here, and in many other rows. Sort the rows, or choose another column."
        raise sheet.refusal(message, int(np.argmax(back)), column)
    forward = duration[1:10_000][duration[1:10_000] > 0]
    usual = float(np.median(forward)) if len(forward) else 0.0
    if (still := np.count_nonzero((duration[1:] == 0) & ~first[1:])) > sheet.rows // 10:
        sheet.remarks.append(
            f"{still:,} rows have the time of the row before, so their levels last 0 s. "
            "If the clock is too coarse, give --period in place of --time."
        )
    if back.any():
        sheet.remarks.append(f"The time goes back {np.count_nonzero(back):,} times, and each begins a new shot.")
        time = time + np.cumsum(np.where(back, usual - duration, 0.0))
        duration[back] = usual
        first |= back
    # No row says how long a shot's first level was held. It gets the usual time if there is room, else the least.
    duration[first] = np.where(duration[first] >= usual / 2, np.minimum(duration[first], usual), 0.0)
    return time, duration


def seconds_in(sheet: Sheet, column: str) -> Floats:
    """Read a time column as seconds. It may hold numbers, times of day, or dates and times in ISO order."""
    values = sheet.columns[column]
    if values.dtype.kind != "O" or ":" not in values[0]:
        seconds = sheet.numbers(column, "s")
        if column == "Seconds" and (fraction := sheet.find("Fractional Seconds")):  # as a Keithley buffer has it
            return seconds - seconds[0] + (sheet.numbers(fraction) - sheet.numbers(fraction)[0])
        return seconds
    import pandas as pd

    cells = pd.Series(values, dtype="string").str.replace(",", ".")
    if of_day := values[0].index(":") <= 2:
        elapsed = pd.to_timedelta(cells.where(cells.str.count(":") == 2), errors="coerce")
    else:
        stamps = pd.to_datetime(cells, format="ISO8601", errors="coerce", utc=True)
        elapsed = stamps - stamps.iloc[0]
    seconds = elapsed.dt.total_seconds().to_numpy(float, na_value=np.nan)
    if np.isnan(seconds).any():
        row = int(np.argmax(np.isnan(seconds)))
        message = f"{values[row]!r} is not a time that can be read one way only. Write 2024-03-29 14:05:00, or seconds."
        raise sheet.refusal(message, row, column, "--period SECONDS in place of --time")
    if (fraction := sheet.find("Fractional Seconds")) and not (seconds % 1).any():  # as a Keithley buffer has it
        seconds = seconds + sheet.numbers(fraction)
    midnights = np.cumsum(np.diff(seconds, prepend=0.0) < -43_200) if of_day else 0
    return seconds - seconds[0] + 86_400.0 * midnights
