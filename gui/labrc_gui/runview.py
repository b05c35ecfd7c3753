"""Runs on show, going or over: their plots, the raw shot, the log and the results."""

from __future__ import annotations

import html
import re
from collections.abc import Mapping
from typing import Any

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QFontDatabase, QShowEvent
from PyQt5.QtWidgets import QPlainTextEdit, QSpinBox, QTabWidget, QTextBrowser, QWidget

from labrc.common import format_count, format_duration, format_quantity
from labrc.figures import spoken
from labrc.runfile import Run, describe_levels, held_now
from labrc_gui import theme
from labrc_gui.dispatcher import kind_of
from labrc_gui.plots.board import Board
from labrc_gui.plots.shots import ShotBoard, recorded_traces
from labrc_gui.widgets import STATUS_COLOURS, card, row, split, stack

MOST_LOG_LINES = 5000


class RunView(QWidget):
    """It draws only what can be seen. Of several runs the plots are overlaid, and the rest is the first one's."""

    pointed = pyqtSignal(str)

    def __init__(self, name: str, empty: str) -> None:
        super().__init__()
        self.runs: Mapping[str, Run] = {}
        self.board, self.shot = Board(empty, interactive=True), ShotBoard("No shot has been played.")
        self.number = QSpinBox()
        self.number.setAccessibleName("Shot")
        self.number.setRange(-1, -1)
        self.number.setSpecialValueText("latest shot")
        self.number.setPrefix("shot ")
        self.number.setWrapping(True)
        raw = QWidget()
        raw.setLayout(stack((self.shot, 1), row(None, self.number)))
        self.log = QPlainTextEdit()
        self.log.setReadOnly(True)
        self.log.setMaximumBlockCount(MOST_LOG_LINES)
        self.log.setFont(QFontDatabase.systemFont(QFontDatabase.FixedFont))
        self.log.setPlaceholderText("Nothing has been logged.")
        self.summary = QTextBrowser()
        self.summary.setOpenLinks(False)
        self.summary.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.tabs = QTabWidget()
        for widget, title in ((self.board, "Pl&ots"), (raw, "Ra&w shot"), (self.log, "Lo&g")):
            self.tabs.addTab(widget, title)
        if name == "live":
            self.setLayout(stack(split(name, (card(self.tabs), 1060), (card(self.summary), 280))))
        else:  # a list stands beside it
            self.tabs.insertTab(1, self.summary, "Res&ults")
            self.setLayout(stack(card(self.tabs)))
        self._logged, self._written, self._empty = 0, "", empty
        self.tabs.currentChanged.connect(self.redraw)
        self.number.valueChanged.connect(self.redraw)
        for board in (self.board, self.shot):
            board.pointed.connect(self.pointed)

    def show_runs(self, runs: Mapping[str, Run], empty: str = "") -> None:
        if list(runs.values())[:1] != list(self.runs.values())[:1]:
            self._logged = 0
            self.log.clear()
            self.runs = {}
            self.number.setValue(-1)
        self.runs = runs
        self.board.empty.setText("This run holds nothing to plot." if runs else empty or self._empty)
        self.redraw()

    def showEvent(self, _event: QShowEvent) -> None:
        self.redraw()

    def redraw(self) -> None:
        run = next(iter(self.runs.values()), None)
        if self.board.isVisible():
            self.board.show_runs(self.runs)
        if self.shot.isVisible():
            self._draw_shot(run)
        if self.log.isVisible() and run and "log" in run.tables:
            table = run.table("log")
            start, self._logged = max(self._logged, table.rows - MOST_LOG_LINES), table.rows
            for time, level, text in zip(*(table.read(name, start) for name in ("time", "level", "text")), strict=True):
                self.log.appendPlainText(f"{time:9.2f} s  {level:<7} {text}")
        if self.summary.isVisible() and (text := "<hr>".join(map(describe, self.runs.values()))) != self._written:
            bar = self.summary.verticalScrollBar()
            self._written, scrolled = text, bar.value()
            self.summary.setHtml(text)
            bar.setValue(scrolled)

    def _draw_shot(self, run: Run | None) -> None:
        self.number.setMaximum(run.table("shots").rows - 1 if run and "shots" in run.tables else -1)
        shot = next(run.iter_shots(self.number.value()), None) if run else None
        self.shot.show_traces(recorded_traces(run, shot) if run and shot else None)


def describe(run: Run) -> str:
    """The run's state, results and settings, as rich text."""

    def block(text: Any, style: str = "", top: int = 0) -> str:
        return f"<div style='margin-top:{top}px; {style}'>{html.escape(str(text))}</div>" if text != "" else ""

    small, facts = f"color:{theme.MUTED}; font-size:11px", run.facts
    where = f"on {facts['bench']}" if facts.get("bench") else ""
    parts = [
        block(run.procedure, "font-size:15px; font-weight:600"),
        block(f"{where} {f'({kind_of(run)})' * run.simulated}".strip(), f"color:{theme.MUTED}"),
        block(run.status, f"font-weight:600; color:{STATUS_COLOURS.get(run.status, theme.INK)}", 4),
        block(run.cause),
        block(f"Holding {describe_levels(run, held)}" if (held := held_now(run)) else "", f"color:{theme.ACCENT}"),
    ]
    if run.readings:
        totals = [
            format_count(run.shots, "shot"),
            format_count(run.readings, "reading"),
            f"{format_duration(run.bench_seconds)} of bench time",
        ]
        parts.append(block(", ".join(totals), small, 2))
    parts += [block(f"{name}: {log.in_words()}", small, 2) for name, log in run.environment.items()]
    declared, results = {result.name: result for result in run.declared_results}, run.results
    for name in [name for name in {**declared, **results} if name in results]:
        unit, about = (declared[name].unit, declared[name].about) if name in declared else ("", "")
        value = format_quantity(None if results[name] == [] else results[name], unit)
        if isinstance(results[name], dict | list):  # a line breaks between items, never inside one
            value = re.sub(r"(?<=[\d:]) ", "\N{NO-BREAK SPACE}", value)
        parts += [block(spoken(name), "", 9), block(value[:400], "font-size:16px; font-weight:600" * (len(value) < 22))]
        parts.append(block(about, small))
    settings = ", ".join(f"{name} = {value}" for name, value in run.parameters.items() if value not in (None, "", []))
    labels = {key: facts.get(key) for key in ("sample", "note", "seed")} | {
        "parameters": settings,
        "held for the run": describe_levels(run, facts.get("hold") or {}),
        "file": run.path.name,
    }
    for number, (key, label) in enumerate((key, label) for key, label in labels.items() if label not in (None, "")):
        parts.append(block(f"{key}: {str(label)[:1500]}", small, 4 if number else 14))
    return "".join(parts)
