"""A plot of any column against any other."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from PyQt5.QtWidgets import QCheckBox, QWidget

from labrc.figures import line_of, sources_for
from labrc.runfile import Line, Run
from labrc_gui.plots.board import Board
from labrc_gui.plots.choices import Choice, headings_of, tables_of
from labrc_gui.widgets import MUTED, plain_label, row, stack

MOST_ROWS = 5_000_000  # of one run. A longer recording is drawn whole only against its time


class AnyColumns(QWidget):
    """A plot with lists to choose its table and columns. The choice is kept for the next run, if that has them."""

    def __init__(self) -> None:
        super().__init__()
        self._runs: Mapping[str, Run] = {}
        self.board = Board("There is no table to draw yet.", interactive=True)
        self.table, self.across, self.up, self.by = map(Choice, ("Table", "x", "y", "By"))
        self.by.setToolTip("Draw a curve for each value of this column")
        self.dots = QCheckBox("Dots")
        self.dots.setToolTip("Do not join the points")
        self.remark = plain_label("", MUTED, wrap=True)
        self.remark.hide()
        self._of_table, self._picked = "", False
        choices = row()
        for choice in (self.table, self.across, self.up, self.by):
            choices.addLayout(choice.with_caption(), 1)
            choice.activated.connect(self._pick)
        choices.addWidget(self.dots)
        choices.setContentsMargins(4, 6, 4, 0)
        self.dots.clicked.connect(self._pick)
        self.setLayout(stack(choices, self.remark, (self.board, 1)))

    def show_runs(self, runs: Mapping[str, Run]) -> None:
        """Draw the chosen columns of these runs, and say which runs or rows are left out."""
        self._runs, run = runs, next(iter(runs.values()), None)
        if not (tables := tables_of(run)) or not run:
            self.board.show_runs({})
            return
        self.table.offer(tables)
        if not self._picked:  # a live run's own table may fill later than its readings
            self.table.setCurrentIndex(0)
        plot = self._plot(run)
        self.board.show_runs(runs, [plot], MOST_ROWS)
        sources = sources_for(plot, runs)
        remarks = [f"Only the first {MOST_ROWS:,} rows are drawn."] * any(s.rows > MOST_ROWS for s in sources.values())
        if lacking := [label for label in runs if label not in sources]:
            remarks.append(f"These runs lack the columns, and are not drawn: {'; '.join(lacking)}.")
        self.remark.setText(" ".join(remarks))
        self.remark.setVisible(bool(remarks))

    def _plot(self, run: Run) -> Line:
        table = self.table.chosen
        columns, usual = headings_of(run.table(table)), line_of(run, None, (), table)
        usuals = ((self.across, columns, usual.x), (self.up, columns, usual.ys[0]))
        for choice, texts, name in (*usuals, (self.by, {"": "nothing", **columns}, usual.by or "")):
            choice.offer(texts, name)
            if table != self._of_table or not self._picked:
                choice.choose(name)
        self._of_table = table
        plot = line_of(run, self.across.chosen, [self.up.chosen], table)
        if (self.by.chosen or None) != plot.by:
            plot = replace(plot, by=self.by.chosen or None, by_name=None)
        style = "points" if self.dots.isChecked() else "both" if run.table(table).rows <= 300 else "line"
        return replace(plot, style=style, styles={})  # type: ignore[arg-type]

    def _pick(self) -> None:
        self._picked = True
        self.show_runs(self._runs)
