"""The first step to a bench of one's own: the templates to start from. It is also what a first start shows."""

from __future__ import annotations

import re
import tomllib
from functools import cache

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QCheckBox, QListWidget, QPlainTextEdit, QWidget

from labrc import registry
from labrc_gui.bench_choice import BenchChoice, open_bench_file
from labrc_gui.widgets import MUTED, button, card, fixed_font, heading, plain_label, row, stack

_FIRST = "b2902a"
_BLANK = "# Add an instrument, then a terminal for each contact of the sample.\n"


@cache
def templates() -> dict[str, str]:
    names = sorted(registry.entries("templates"), key=lambda name: (name != _FIRST, name))
    return {name: registry.read_toml("templates", name) for name in names}


class TemplateChooser(QWidget):
    """The list of templates for a new bench file, with a description of the selected one."""

    picked = pyqtSignal(str, bool)  # the text, and whether to add a temperature controller
    left = pyqtSignal()

    def __init__(self, bench: BenchChoice) -> None:
        super().__init__()
        self._bench, self._texts = bench, [*templates().values(), _BLANK]
        self.list, self.about = QListWidget(), QPlainTextEdit()
        self.list.setAccessibleName("Templates")
        self.list.setSpacing(2)
        self.list.setWordWrap(True)
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarAlwaysOff)
        self.list.addItems([tomllib.loads(text).get("about", name) for name, text in templates().items()])
        self.list.addItem("Other instruments: start from nothing")
        self.about.setReadOnly(True)
        self.about.setFocusPolicy(Qt.ClickFocus)
        self.about.setFont(fixed_font())  # some templates draw their circuit
        self.thermostat = QCheckBox("Add a &temperature controller (Lake Shore 335 or 336)")
        self.emulate = QCheckBox("&Emulate the instruments, so that nothing has to be connected")
        self.emulate.setChecked(bench.emulate or bench.is_first_start)
        self.next = button("&Next: addresses and limits", self._pick, "main")
        self.open = button("&Open a bench file…", self._open)
        self.leave = button("Try a simulated bench" if bench.is_first_start else "Cancel", self.left.emit)
        lead = "Choose what is closest to yours. Instruments, terminals and limits can all be changed in the next step."
        self.setLayout(
            stack(
                card(
                    heading("Set up your bench"),
                    plain_label(lead, MUTED, wrap=True),
                    row((self.list, 1), (self.about, 1)),
                    self.thermostat,
                    self.emulate,
                    row(self.next, None, self.open, self.leave),
                )
            )
        )
        self.list.currentRowChanged.connect(self._describe)
        self.list.itemActivated.connect(self._pick)
        self.list.setCurrentRow(0)

    def _describe(self, index: int) -> None:
        """Show the opening comment of the selected template, less what it says about the command line."""
        opening = re.match(r"(#.*\n)*", self._texts[index])
        lines = [line[2:] for line in opening[0].splitlines()] if opening else []
        self.about.setPlainText("\n".join(x for x in lines if not re.search(r"labrc |--emulate|^\d\. ", x)).strip())
        self.thermostat.setEnabled("environment" not in tomllib.loads(self._texts[index]))

    def _pick(self) -> None:
        self._bench.set_emulate(self.emulate.isChecked())
        self.picked.emit(
            self._texts[self.list.currentRow()], self.thermostat.isChecked() and self.thermostat.isEnabled()
        )

    def _open(self) -> None:
        self._bench.set_emulate(self.emulate.isChecked())
        open_bench_file(self, self._bench)
