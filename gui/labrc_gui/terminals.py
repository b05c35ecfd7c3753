"""The terminals of a wiring as a table: roles, limits, present levels and last readings."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np
from PyQt5.QtWidgets import QGridLayout, QLabel, QWidget

from labrc.common import format_duration, format_quantity
from labrc.runfile import Run, held_now
from labrc.shot import IN_COMPLIANCE, Terminal
from labrc_gui import theme
from labrc_gui.activity import in_shot
from labrc_gui.widgets import MUTED, plain_label

_HEADERS = ("Terminal", "Role and limits", "Level", "Last reading")


def role_of(terminal: Terminal) -> str:
    roles = ["current source" if terminal.force == "current" else "source"] * terminal.is_driven + [
        f"{terminal.quantity} meter"
    ] * terminal.is_read
    return " and ".join(roles) + (f" × {terminal.width}" if terminal.width > 1 else "")


def limits_of(terminal: Terminal) -> str:
    """A terminal's limits in words, such as its range, slew and compliance."""
    low, high = terminal.span
    if terminal.force == "current":
        span = f"{format_quantity(low, 'A')} to {format_quantity(high, 'A')}"
        rate = format_quantity(terminal.rate, "A/s")
    else:
        span, rate = f"{low:g} to {high:g} V", f"{terminal.rate:g} V/s"
    limits = [span, "sharp edges" if terminal.slew == "step" else rate] if terminal.is_driven else []
    for name, value, unit in (
        ("compliance", terminal.compliance, terminal.compliance_unit),
        ("trips at", terminal.trip_current, "A"),
        ("clips at", terminal.is_read and terminal.full_scale, terminal.unit),
    ):
        limits += [f"{name} {format_quantity(value, unit)}"] if value else []
    limits += [f"{format_duration(terminal.max_away)} from rest at most"] if terminal.max_away else []
    return ", ".join(limits + ["trips on clipping"] * terminal.trip_clipping)


def present_levels(run: Run | None, terminals: Mapping[str, Terminal]) -> dict[str, str]:
    """The level, as text, of each terminal that a run holds or is driving in a shot.

    Between readings the window knows only the span of a driven terminal's levels, and so gives that.
    """
    if not run:
        return {}
    shot = run.shot(-1) if in_shot(run) else None
    units = {name: terminal.level_unit for name, terminal in terminals.items()}
    held = shot.baseline if shot else held_now(run)
    levels = {name: f"held, {format_quantity(level, units.get(name, 'V'), 3)}" for name, level in held.items()}
    if shot:
        for name, values in shot.stimulus.levels.items():
            if shot.stimulus.measured.all():
                values = values[min(len(shot.response), len(values) - 1)][None]
            ends = (format_quantity(float(end), units.get(name, "V"), 3) for end in (values.min(), values.max()))
            levels[name] = " to ".join(dict.fromkeys(ends))
    return levels


def latest_readings(run: Run | None) -> dict[str, str]:
    """The last reading of each terminal as text, with a note if it is flagged or in compliance."""
    tables = [run.table(name) for name in ("readings", "samples") if name in run.tables] if run else []
    table = max((each for each in tables if each.rows), key=lambda each: each.read("time", -1)[0], default=None)
    texts = {}
    for name in [name for name in table if f"{name}_flag" in table] if table and table.rows else ():
        assert table
        value = table.read(name, -1)[0]
        if not np.ndim(value) and np.isfinite(value):
            flagged = " (flagged)" if table.read(f"{name}_flag", -1)[0] else ""
            if f"{name}.status" in table and table.read(f"{name}.status", -1)[0] == IN_COMPLIANCE:
                flagged = " (in compliance)"
            texts[name] = format_quantity(float(value), table.units[name]) + flagged
    return texts


class Terminals(QWidget):
    """A table with a row for each terminal: its role and limits, its present level and its last reading."""

    def __init__(self, terminals: Mapping[str, Terminal]) -> None:
        super().__init__()
        self.terminals = terminals
        self.levels: dict[str, QLabel] = {}
        self.readings: dict[str, QLabel] = {}
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 4, 0)
        grid.setHorizontalSpacing(10)
        grid.setColumnStretch(1, 1)
        for column, title in enumerate(_HEADERS):
            grid.addWidget(plain_label(title, MUTED), 0, column)
        for column in (2, 3):
            grid.setColumnMinimumWidth(column, 78)
        for number, (name, terminal) in enumerate(terminals.items(), 1):
            self.levels[name], self.readings[name] = plain_label(), plain_label("", "font-weight: 600")
            about = plain_label(": ".join(filter(None, (role_of(terminal), limits_of(terminal)))), wrap=True)
            cells = [plain_label(name, "font-weight: 600"), about, self.levels[name], self.readings[name]]
            for column, cell in enumerate(cells):
                grid.addWidget(cell, number, column)
            grid.setRowMinimumHeight(number, 24)

    def show_run(self, run: Run | None, *, known: bool = True) -> None:
        """Show the levels and the last readings of a run.

        If `known` is false, something other than this run may be driving the terminals, so none is shown as at rest.
        """
        levels, readings = present_levels(run, self.terminals), latest_readings(run)
        for name, terminal in self.terminals.items():
            rest = f"rest, {format_quantity(terminal.rest, terminal.level_unit)}" if known else "unknown"
            self.levels[name].setText(levels.get(name, rest if terminal.is_driven else ""))
            style = f"color: {theme.ACCENT}; font-weight: 600" if name in levels else MUTED
            if style != self.levels[name].styleSheet():
                self.levels[name].setStyleSheet(style)
            self.readings[name].setText(readings.get(name, ""))
