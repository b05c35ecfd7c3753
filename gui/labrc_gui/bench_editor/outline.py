"""The parts of a bench file as a tree, with a mark on each that has a problem."""

from __future__ import annotations

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtGui import QColor
from PyQt5.QtWidgets import QTreeWidget, QTreeWidgetItem

from labrc_gui import theme
from labrc_gui.bench_editor.document import Place
from labrc_gui.bench_editor.review import Review
from labrc_gui.bench_editor.schema import Section, text_of

TEXT: Place = ("as text",)
_GROUPS = {
    "instruments": "Instruments",
    "terminals": "Terminals and limits",
    "wirings": "Wirings",
    "environment": "Environment",
}
_SINGLE = {(): "Description", ("defaults",): "Defaults for all terminals", ("device",): "Emulated sample"}


def title_of(place: Place) -> str:
    if len(place) == 3:
        return f"Terminal {place[2]} in wiring {place[1]}"
    kinds = {"instruments": "Instrument", "terminals": "Terminal", "wirings": "Wiring", "environment": "Quantity"}
    return kinds[place[0]] if len(place) == 2 else _SINGLE.get(place, "As text")


class Outline(QTreeWidget):
    picked = pyqtSignal(tuple)

    def __init__(self) -> None:
        super().__init__()
        self.items: dict[Place, QTreeWidgetItem] = {}
        self.setHeaderHidden(True)
        self.setAccessibleName("Parts of the bench")
        self.setIndentation(14)
        self.setStyleSheet(f"QTreeView {{ selection-background-color: {theme.ACCENT_TINT} }}")
        self.currentItemChanged.connect(self._picked)
        self.itemClicked.connect(self._open_group)

    def show_review(self, review: Review, current: Place) -> None:
        order = ["instruments", "terminals", "defaults", "wirings", "environment", "device"]
        places = sorted(review.sections, key=lambda place: order.index(place[0]) if place else len(order))
        places = list(dict.fromkeys(at[:end] for at in [*places, TEXT] for end in range(bool(at), len(at) + 1)))
        self.blockSignals(True)
        if places != list(self.items):
            self._build(places)
        for place, item in self.items.items():
            bad = any(at == place or (place and at[: len(place)] == place) for at, _ in review.problems)
            name = _GROUPS.get(place[0]) if len(place) == 1 else place[-1] if place else None
            detail = _detail(review.sections[place]) if len(place) > 1 and place in review.sections else ""
            item.setText(0, f"{name or title_of(place)}{f':  {detail}' * bool(detail)}{'  (!)' * bad}")
            item.setForeground(0, QColor(theme.DANGER if bad else theme.INK))
        self.setCurrentItem(self.items.get(current))
        self.blockSignals(False)

    def _build(self, places: list[Place]) -> None:
        self.clear()
        self.items = {}
        for place in places:
            self.items[place] = item = QTreeWidgetItem(self.items[place[:-1]] if len(place) > 1 else self)
            if len(place) == 1 and place[0] in _GROUPS:
                font = item.font(0)
                font.setBold(True)
                item.setFont(0, font)
                item.setFlags(Qt.ItemIsEnabled)
                item.setExpanded(True)

    def _picked(self, item: QTreeWidgetItem | None) -> None:
        for place, each in self.items.items():
            if each is item and item.flags() & Qt.ItemIsSelectable:
                self.picked.emit(place)
                return

    def _open_group(self, item: QTreeWidgetItem) -> None:
        """If the item is a heading, which has no form, show the first part under it."""
        if not item.flags() & Qt.ItemIsSelectable:
            self.setCurrentItem(item.child(0))


def _detail(section: Section) -> str:
    values = section.values
    if section.place[0] == "instruments":
        return text_of(values.get("driver"))
    channel = next((values[key] for key in ("drive", "read") if values.get(key, False) is not False), None)
    if channel is None:
        return "not wired"
    return f"{text_of(values.get('instrument'))} {'' if channel is True else text_of(channel)}".strip()
