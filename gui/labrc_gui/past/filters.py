"""The row of lists and the line of text that narrow the runs down."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtWidgets import QComboBox, QLineEdit, QWidget

from labrc.errors import Refused
from labrc.runfile import Search
from labrc_gui.widgets import Remark, combo, row, stack, tip

_PERIODS = {"Any time": None, "Today": "today", "Last 7 days": "7d", "Last 30 days": "30d"}
_UNIT_AFTER_A_SPACE = re.compile(
    r"([<>=][-+.\deE]*\d) +([fpnuµ\u03bcmkMG]?(?:[VAKSWsm]|Hz|(?i:ohms?)|[\u03a9\u2126])|%|°\w|degC|min)(?!\S)"
)


def search_for(typed: str, since: str | None = None) -> Search:
    """The `Search` that the typed text stands for.

    A word with <, > or = in it is a comparison, and any other has to occur in the run's labels.
    """
    words = _UNIT_AFTER_A_SPACE.sub(r"\1\2", re.sub(r"\s*([<>=!]+)\s*", r"\1", typed)).split()
    where = [word for word in words if re.search("[<>=]", word)]
    return Search(since=since, where=where, text=" ".join(word for word in words if word not in where))


class Found(NamedTuple):
    runs: list[dict[str, Any]]  # the newest first
    names: list[str]  # the names of the values that the conditions ask about
    trouble: str = ""  # why there are none, as when a condition is only half typed


class Query(NamedTuple):
    """The state of the filters at one moment. It holds no widget, so any thread can apply it to the runs."""

    labels: Mapping[str, str]
    search: Search

    def among(self, runs: list[dict[str, Any]]) -> Found:
        for key, wanted in self.labels.items():
            runs = [run for run in runs if run[key] == wanted]
        try:
            return Found(self.search.among(runs)[::-1], list(self.search.criterion.names))
        except Refused as refusal:
            return Found([], [], str(refusal).replace("--where", "A condition"))


class Filters(QWidget):
    changed = pyqtSignal()

    def __init__(self) -> None:
        super().__init__()
        self.sample, self.procedure = combo(["All samples"]), combo(["All procedures"])
        self.period, self.text = combo(list(_PERIODS)), QLineEdit()
        self.trouble = Remark()
        self.text.setPlaceholderText("Search: words, or conditions such as T<100 or stop>500 mV")
        self.text.setToolTip(tip("A condition may name any parameter, result, fact of your own, or the temperature."))
        self.text.setClearButtonEnabled(True)
        self.text.setAccessibleName("Search")
        self.text.textChanged.connect(self.changed)
        for box, name in ((self.sample, "Sample"), (self.procedure, "Procedure"), (self.period, "Period")):
            box.setAccessibleName(name)
            box.activated.connect(self.changed)
        self.setLayout(stack(self.text, row((self.sample, 1), (self.procedure, 1), (self.period, 1)), self.trouble))

    def clear(self) -> None:
        for box in (self.sample, self.procedure, self.period):
            box.setCurrentIndex(0)
        self.text.clear()

    def offer(self, runs: Sequence[Mapping[str, Any]]) -> None:
        """List the samples and procedures of these runs."""
        for box, key in ((self.sample, "sample"), (self.procedure, "procedure")):
            _refill(box, sorted({run[key] for run in runs} - {""}))

    @property
    def query(self) -> Query:
        boxes = {"sample": self.sample, "procedure": self.procedure}
        labels = {key: box.currentText() for key, box in boxes.items() if box.currentIndex() > 0}
        return Query(labels, search_for(self.text.text(), _PERIODS[self.period.currentText()]))


def _refill(box: QComboBox, names: list[str]) -> None:
    if names != [box.itemText(index) for index in range(1, box.count())]:
        everything, chosen = box.itemText(0), box.currentText()
        box.clear()
        box.addItems([everything, *names])
        box.setCurrentText(chosen)
