"""The procedure `waveform`: playing the user's own table of levels, or a WAV file."""

from __future__ import annotations

import re
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, ListParameter, Parameter

import labrc
from labrc import (
    LevelsParameter,
    Line,
    NamesParameter,
    PathParameter,
    Plan,
    Refused,
    Response,
    Result,
    Sampled,
    Signal,
    Stimulus,
    Table,
    WrongWiring,
)
from labrc.common import VOLTS_OR_AMPERES
from labrc.figures import reading_name
from labrc.shot import TooSteep
from labrc_procedures.readings import ReadingColumns
from labrc_procedures.sampled_input import at_rate, even_rate, resampling_remarks, sound_channel
from labrc_procedures.terminals import gentle_offset, in_any_wiring, on_current_range, to_drive, to_read

if TYPE_CHECKING:
    from labrc.files import Sheet

Floats = NDArray[np.float64]
_ANY_TERMINAL = {
    "V": re.compile(r"(level|voltage|volts?|bias|amplitude|value|v|u)([_ ]m?v)?|column 2", re.I),
    "A": re.compile(r"(level|current|bias|amplitude|value|i)([_ ][munµ]?a)?|column 2", re.I),
}
_ENDINGS = ("", "_V", "_mV", "_A", "_mA", "_uA", "_nA")  # of a column that is named for a terminal
_EXAMPLE = (0.0, 1.0, 0.0, 0.5, 0.0, -0.5, 0.0, -1.0, 0.0)  # from rest, in tenths of a volt or gentle currents
_ROUNDING = 1e-9
_SAMPLED_RATE, _SAMPLED_ROWS = 500.0, 8  # the least at which an evenly spaced table is played as samples
_MOST_TRACE_ROWS = 1_000_000  # a longer recording is only in the run's table `samples`


class Waveform(labrc.Procedure):
    """Play your own table of times and levels, or a WAV file, and read the device once for each row or sample.

    A column `time` says when each level begins, and the last lasts as long as the one before it. Or give a column
    `duration`. Name each column of levels after its terminal, and give amperes if that forces a current. The ramp to a
    level counts as part of its row, so your times are kept.

    Every row that is long enough is read at its end, unless a column `read` of 0 and 1 chooses the rows. A reading in
    compliance is kept and marked.

    A WAV file is played sample for sample, with no ramps and no settling. So is a table of evenly spaced rows that has
    500 or more a second, or is too fast to be read as steps.
    """

    table = PathParameter(
        "Table of times and levels, or WAV file", default="", description="A few small pulses if empty"
    )
    terminal = Parameter(
        "Driven terminal", default="", description="For a WAV file, or a single column of levels that names none"
    )
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    hold = LevelsParameter("Other biases", units=VOLTS_OR_AMPERES, description="As in drain=-1,e5=0.2")
    repeats = IntegerParameter(
        "Times to play it", minimum=1, maximum=1_000_000, default=1, description="Each time is one shot"
    )
    play_as = ListParameter(
        "Play a table as",
        choices=["auto", "steps", "samples"],
        default="auto",
        description="Samples need evenly spaced rows",
    )
    amplitude = FloatParameter(
        "Full scale of a WAV file",
        units=VOLTS_OR_AMPERES,
        description="0.1 V or a small current if empty",
    )
    offset = FloatParameter("Level of a WAV file's silence", units=VOLTS_OR_AMPERES, description="Rest if empty")
    channel = IntegerParameter(
        "Channel of a WAV file", minimum=1, maximum=65535, description="Counted from 1, if it has several"
    )
    resample = BooleanParameter(
        "Resample if need be", default=False, description="To the nearest rate that the instrument has"
    )
    rate = FloatParameter("Rate to resample to", units="Hz", minimum=1e-6, maximum=1e12, description="Its own if empty")
    current_range = FloatParameter("Current range", units="A", minimum=0, description="The bench's if not given")

    rarely_set = ("play_as", "offset", "channel", "resample", "rate")
    optional = ("amplitude", "offset", "channel", "rate", "current_range")
    default_bench = "sim-dnpu"
    quick = {"repeats": 3}
    trace = Table(repeat="", time="s", e0="V", current="A")
    plots: tuple[Line, ...] = (Line(trace, "time", "current"), Line(trace, "time", "e0"))
    results = (
        Result("unread", about="Rows of the table that were played and not read"),
        Result("flagged", about="Readings that were clipped or in compliance"),
    )

    def plan(self) -> Plan:
        """Build the stimulus from the WAV file, the table or the built-in example, and plan its repeats."""
        from labrc.files import is_wav

        self.remarks: list[str] = []
        self.levels: dict[str, Any]
        sound = self.sound() if is_wav(self.table) else None
        for name in ("amplitude", "offset", "channel") if sound is None else ():
            if getattr(self, name) is not None:
                raise Refused(f"{name} is for a WAV file. A table holds its own levels.", parameter=name)
        sheet = self.sheet() if self.table and sound is None else None
        if sound is not None:
            self.levels, seconds = {to_drive(self.bench, self.terminal): sound}, np.empty(0)
        elif sheet:
            self.levels, seconds = self.levels_in(sheet), self.seconds_in(sheet)
            self.remarks += sheet.remarks
        else:
            span = self.bench.limits().span(name := to_drive(self.bench, self.terminal))
            terminal = self.bench.terminals[name]
            around = terminal.rest + np.array(_EXAMPLE) * gentle_offset(terminal)
            self.levels, seconds = {name: np.clip(around, *span)}, np.full(len(around), 0.1)
        held = self.hold
        for name, level in held.items():
            self.require_unit("hold", name, level)
        for name in held.keys() & self.levels.keys():
            raise Refused(f"{name!r} is in the table, so it cannot be held too.", parameter="hold")
        outputs = to_read(self.bench, self.read, next(iter(self.levels)))
        levels, self.sense = self.levels | held, on_current_range(self.bench, outputs, self.current_range)
        if sound is not None:
            self.stimulus = self.as_samples(levels, sound.rate, outputs)
        else:
            self.stimulus = self.steps_or_samples(levels, seconds, outputs, sheet)
        if isinstance(self.stimulus, Sampled):
            self.remarks.append(f"It is played sample for sample, at {self.stimulus.rate:.10g} samples a second.")
        self.declare(outputs)
        return Plan(self.stimulus, self.repeats)

    def defaults_taken(self) -> dict[str, Any]:
        from labrc.files import is_wav

        terminal = self.bench.terminals[next(iter(self.levels))]
        sound = {"amplitude": gentle_offset(terminal), "offset": terminal.rest} if is_wav(self.table) else {}
        rate = self.stimulus.rate if isinstance(self.stimulus, Sampled) else "its own"
        usual = {"table": "a few small pulses", "amplitude": "for WAV files", "offset": "for WAV files", "rate": rate}
        return usual | sound | {"terminal": list(self.levels)}

    def sound(self) -> Signal:
        """The WAV file as levels."""
        if self.play_as == "steps":
            raise Refused("A WAV file is played as samples. Give a table for steps.", parameter="play_as")
        terminal = self.bench.terminals[name := to_drive(self.bench, self.terminal)]
        for parameter in ("amplitude", "offset"):
            self.require_unit(parameter, name, getattr(self, parameter))
        amplitude = gentle_offset(terminal) if self.amplitude is None else self.amplitude
        offset = terminal.rest if self.offset is None else self.offset
        self.remarks.append(f"The file's full scale is {amplitude:g} {terminal.level_unit}.")
        levels: Signal = float(offset) + float(amplitude) * sound_channel(self.table, self.channel, self.load)
        return levels

    def steps_or_samples(
        self, levels: dict[str, Any], seconds: Floats, outputs: list[str], sheet: Sheet | None
    ) -> Stimulus:
        """The table as steps or as samples. Unless the user chose, it falls back on steps if samples are refused."""
        as_steps = partial(self.timed, Stimulus(levels, read=outputs, sense=self.sense), seconds, sheet)
        if self.play_as == "steps":
            if self.rate or self.resample:
                raise Refused("Steps have no rate to change. Play the table as samples.", parameter="play_as")
            return as_steps()
        insists = self.play_as == "samples" or self.rate is not None
        reads_all = not (sheet and (column := sheet.find("read"))) or bool((sheet.numbers(column) == 1).all())
        rate = even_rate(seconds, partial(self.bench.nearest_rate, read=outputs, drive=levels)) if reads_all else None
        if insists and not rate:
            raise Refused(
                "Samples are evenly spaced and all read, and these rows are not. Play them as steps.", parameter="table"
            )
        if not (insists or (rate and sheet and len(seconds) >= _SAMPLED_ROWS)):
            return as_steps()
        steps = None
        if not insists:
            with suppress(Refused):
                self.bench.check(candidate := as_steps())
                steps = candidate
        if steps and steps.measured.all() and (rate or 0.0) < _SAMPLED_RATE:
            return steps
        try:
            return self.as_samples(levels, rate, outputs)
        except Refused as refusal:
            if not steps and sheet and isinstance(refusal, TooSteep) and not (self.rate or self.resample):
                raise sheet.refusal(str(refusal), refusal.sample) from None
            if not steps:
                raise
            self.remarks.append(f"It is played as steps, since it cannot be as samples: {refusal}")
            return steps

    def as_samples(self, levels: dict[str, Any], rate: float | None, outputs: list[str]) -> Stimulus:
        """The levels as a sampled stimulus that the bench can play, resampled if the user allows that."""
        try:
            own = labrc.sampled(levels, rate, outputs, sense=self.sense, resample=self.resample or bool(self.rate))
            self.bench.check(stimulus := at_rate(self.bench, own, self.rate))
            self.remarks += resampling_remarks(own, stimulus)
        except Refused as refusal:
            needs_resampling = refusal.parameter == "rate" and not self.rate
            refusal.parameter = "resample" if needs_resampling else refusal.parameter or "table"
            raise
        return stimulus

    def sheet(self) -> Sheet:
        """Read the table, and find its column of times or durations."""
        from labrc.files import read_table

        sheet = read_table(self.load(self.table), self.table, parameter="table")
        labrc.check_size(sheet.rows, parameter="table")
        self.duration_column = sheet.find("duration", "duration_s", "duration_ms", "dwell", "dt")
        self.time_column = sheet.find("time", "t", "time_s", "time_ms", "t_s", "t_ms", "X_Value", "column 1")
        if not (self.time_column or self.duration_column):
            raise sheet.refusal(f"it needs a column `time` or `duration`, and has {', '.join(sheet.names)}.")
        return sheet

    def levels_in(self, sheet: Sheet) -> dict[str, Floats]:
        """Each terminal's levels. A column of levels that names no terminal is refused, and never guessed at."""
        from labrc.files import si_scale, split_heading

        terminals = self.bench.terminals
        units = {terminals[name].level_unit for name in self.bench.driven} or {"V"}
        endings = _ENDINGS if "A" in units else _ENDINGS[:3]
        named = {name: sheet.find(*(name + ending for ending in endings)) for name in in_any_wiring(self.bench)}
        columns = {name: column for name in self.bench.terminals if (column := named[name])}
        taken = (*columns.values(), self.time_column, self.duration_column, sheet.find("read"))
        others = []
        for column in (column for column in sheet.names if column not in taken):
            unit, values = sheet.units[column] or split_heading(column)[1], sheet.columns[column]
            text = values.dtype.kind == "O" and not re.match(r"[+-]?[\d.]", values[0])
            if text or (unit and (si_scale(unit) or ("V",))[0] not in units | {"V"}) or (values != values).all():
                self.remarks.append(f"The column {column!r} holds no levels, and is not played.")
            else:
                others.append(column)
        first_unit = next((terminals[name].level_unit for name in self.bench.driven), "V")
        if len(others) == 1 and not columns and (self.terminal or _ANY_TERMINAL[first_unit].fullmatch(others[0])):
            columns[to_drive(self.bench, self.terminal)] = others.pop()
        elif self.terminal and list(columns) != [self.terminal]:
            raise Refused(
                "terminal is for a table with one column of levels. Name the columns instead.", parameter="terminal"
            )
        if others or not columns:
            found = f"the column {others[0]!r} names no terminal" if others else "it has no column of levels"
            refusal = sheet.refusal(f"{found}. This bench drives {', '.join(self.bench.driven)}.")
            raise WrongWiring(str(refusal), parameter="table") if {*named.values()} & {*others} else refusal
        return {name: self.checked_column(sheet, name, column) for name, column in columns.items()}

    def checked_column(self, sheet: Sheet, name: str, column: str) -> Floats:
        """The levels of terminal `name` from this column. A wrong unit or a level out of range is refused."""
        low, high = self.bench.limits().span(name)
        unit = (terminal := self.bench.terminals[name]).level_unit
        suits = [each for each, names in _ANY_TERMINAL.items() if names.fullmatch(column)]
        if suits == [terminal.compliance_unit] and column != name:
            raise sheet.refusal(f"terminal {name!r} forces a {terminal.force}. Give levels in {unit}.", None, column)
        levels = sheet.numbers(column, unit)
        for row in np.flatnonzero((levels < low) | (levels > high)).tolist():
            try:
                self.bench.limits().check_level(name, levels[row])
            except Refused:
                message = f"{levels[row]:.15g} {unit} is outside the range of terminal {name!r}, "
                raise sheet.refusal(f"{message}{low:.15g} to {high:.15g} {unit}.", row, column) from None
        return np.clip(levels, low, high)

    def seconds_in(self, sheet: Sheet) -> Floats:
        """How long each row lasts, from the column of durations or else from that of times."""
        if column := self.duration_column:
            seconds, message = sheet.numbers(column, "s"), "a duration must be positive."
            wrong = np.flatnonzero(seconds <= 0)
        else:
            if sheet.rows < 2:
                raise sheet.refusal("one time does not say how long its level lasts. Add a row, or give `duration`.")
            seconds, message = np.diff(sheet.numbers(column := str(self.time_column), "s")), "the times must rise."
            seconds, wrong = np.append(seconds, seconds[-1]), np.flatnonzero(seconds <= 0) + 1
        if len(wrong):
            raise sheet.refusal(f"{message} Correct or delete this row.", wrong[0], column)
        return seconds

    def timed(self, untimed: Stimulus, seconds: Floats, sheet: Sheet | None) -> Stimulus:
        """Give the steps their durations: each row's time, less the ramp to its level."""
        limits = self.bench.limits()
        edges = limits.schedule(Stimulus(untimed.levels)).edge[:-1]
        least = limits.schedule(Stimulus({}, read=untimed.read, sense=self.sense)).hold[0]
        if len(self.bench.rack.instruments) > 1:  # they may start a little apart, so a reading needs a longer row
            rows = [int(np.argmax(np.abs(v - self.bench.terminals[name].rest))) for name, v in untimed.levels.items()]
            furthest = Stimulus({name: levels[rows] for name, levels in untimed.levels.items()}, read=untimed.read)
            least += 2 * self.bench.compile(furthest).schedule.guard
        holds = seconds - edges if sheet else np.maximum(seconds, least)
        measured = holds >= least * (1 - _ROUNDING)
        if sheet:
            for row in np.flatnonzero(holds < -_ROUNDING * seconds)[:1]:
                message = (
                    f"this row lasts {seconds[row]:.4g} s, and at the bench's slew its edge takes {edges[row]:.4g} s."
                )
                raise sheet.refusal(f"{message} Lengthen it, or make the step smaller.", row)
            asked = self.rows_to_read(sheet, measured)
            for row in np.flatnonzero(asked & ~measured)[:1]:
                message = f"this row is held for {holds[row]:.4g} s, and a reading takes {least:.4g} s. Lengthen it"
                raise sheet.refusal(f"{message}, or give it a 0 in a column `read`.", row)
            measured = asked
        # A row that is all edge still gets a duration, since an instrument may lengthen a step that has none.
        return Stimulus(
            untimed.levels, np.maximum(holds, _ROUNDING * seconds), untimed.read, measured, sense=self.sense
        )

    @staticmethod
    def rows_to_read(sheet: Sheet, long_enough: NDArray[np.bool_]) -> NDArray[np.bool_]:
        """Which rows to read: those marked in a column `read`, or else those that are long enough.

        With no such column and no row long enough, it asks for all of them, so that the caller refuses the table.
        """
        if not (column := sheet.find("read")):
            return long_enough if long_enough.any() else ~long_enough
        marks = sheet.numbers(column)
        for row in np.flatnonzero((marks != 0) & (marks != 1))[:1]:
            raise sheet.refusal("give 1 to read the row, or 0.", row, column)
        return marks == 1

    def declare(self, outputs: list[str]) -> None:
        """Set the table `trace` and its plots, whose columns depend on the terminals that are driven and read."""
        self.columns = ReadingColumns(self.bench, outputs, always_named=True, vectors=True)
        units = {name: self.bench.terminals[name].level_unit for name in self.levels}
        self.trace = Table(**{"repeat": "", "time": "s"} | units | self.columns.units)
        style: Any = "line" if isinstance(self.stimulus, Sampled) else "both"
        by = "repeat" if self.repeats > 1 else None
        groups = [tuple(name for name in units if units[name] == unit) for unit in dict.fromkeys(units.values())]
        self.has_trace = not isinstance(self.stimulus, Sampled) or len(self.stimulus) <= _MOST_TRACE_ROWS
        if not self.has_trace:
            self.plots = ()
            self.remarks.append("It is too long for the table `trace`. Its readings are in the table `samples`.")
            return
        self.plots = (
            *self.columns.lines(self.trace, "time", by, "Readings"),
            *(
                Line(
                    self.trace,
                    "time",
                    names,
                    by,
                    "Levels at those readings",
                    style=style,
                    y_name=reading_name(names, units[names[0]]),
                )
                for names in groups
            ),
        )

    def execute(self) -> None:
        for remark in self.remarks:
            self.log(remark)
        levels = {name: self.stimulus.at_reads(name) for name in self.levels}
        self.report(unread=len(self.stimulus) - self.stimulus.reading_count, flagged=(flagged := 0))
        for repeat in range(self.repeats):
            record = partial(self.record_piece, repeat + 1, levels) if self.has_trace else None
            response = self.bench.play(self.stimulus, record)
            flagged += self.columns.flagged(response)
            self.report(flagged=flagged)

    def record_piece(self, repeat: int, levels: dict[str, Floats], piece: Response, rows: slice) -> None:
        played = {name: values[rows] for name, values in levels.items()}
        self.record(self.trace, repeat=repeat, time=piece.time, **played, **self.columns.of(piece))
