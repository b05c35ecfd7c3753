"""The small pieces that the pages are made of."""

from __future__ import annotations

import html
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from PyQt5.QtCore import QAbstractTableModel, QModelIndex, Qt
from PyQt5.QtGui import QColor, QFont
from PyQt5.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QFileDialog,
    QFrame,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QTreeView,
    QVBoxLayout,
    QWidget,
)

from labrc_gui import theme as t

MUTED = f"color: {t.MUTED}"
STATUS_COLOURS = {
    "finished": t.GOOD,
    "running": t.ACCENT,
    **dict.fromkeys(("aborted", "stopped", "paused"), t.CAUTION),
    **dict.fromkeys(("failed", "refused", "interrupted", "problem", "HARDWARE"), t.DANGER),
    **dict.fromkeys(("ok", "pass"), t.GOOD),
    **dict.fromkeys(("fail", "open", "short", "tripped", "error"), t.DANGER),
    "note": t.CAUTION,
}


def plain_label(text: str = "", style: str = "", *, wrap: bool = False) -> QLabel:
    """A label that never takes its text for markup."""
    label = QLabel()
    label.setTextFormat(Qt.PlainText)
    label.setText(text)
    label.setWordWrap(wrap)
    label.setStyleSheet(style)
    return label


def tip(text: str) -> str:
    """Turn plain text into a tooltip. Without this, Qt would guess whether the text is markup."""
    return f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" if text else ""


def heading(text: str = "") -> QLabel:
    label = plain_label(text)
    label.setObjectName("heading")
    return label


def fixed_font() -> QFont:
    font = QFont("Consolas" if sys.platform == "win32" else "DejaVu Sans Mono")
    font.setStyleHint(QFont.Monospace)
    font.setPixelSize(12)
    return font


def squeezable(label: QLabel) -> QLabel:
    """Let a label be cut off rather than widen the window, and return it."""
    label.setSizePolicy(QSizePolicy.Ignored, QSizePolicy.Preferred)
    return label


class Remark(QLabel):
    """A red label for a refusal or a warning. It takes no room while it has no text."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.PlainText)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextSelectableByMouse)
        self.setStyleSheet(f"color: {t.DANGER}; background: {t.DANGER_TINT}; border-radius: 4px; padding: 5px 7px")
        self.setMinimumWidth(1)
        self.hide()

    def say(self, text: str) -> None:
        self.setText(text[:900])
        self.setVisible(bool(text))


def button(text: str, action: Callable[[], Any], look: str = "", about: str = "") -> QPushButton:
    widget = QPushButton(text)
    widget.setProperty("look", look)
    widget.setToolTip(tip(about))
    widget.clicked.connect(lambda: action())
    return widget


def combo(items: Sequence[str] = ()) -> QComboBox:
    widget = QComboBox()
    widget.setSizeAdjustPolicy(QComboBox.AdjustToMinimumContentsLengthWithIcon)
    widget.setMinimumContentsLength(4)
    widget.addItems(items)
    return widget


def restyle(widget: QWidget, **properties: Any) -> None:
    for name, value in properties.items():
        if widget.property(name) != value:
            widget.setProperty(name, value)
            widget.style().unpolish(widget)  # or the style sheet would go by the old value
            widget.style().polish(widget)
            widget.update()


Part: TypeAlias = QWidget | QLayout | tuple[QWidget, int] | None


def row(*parts: Part) -> QBoxLayout:
    """A layout with the parts side by side. A pair gives a widget with its stretch factor, and None is empty room."""
    return _filled(QHBoxLayout(), parts)


def stack(*parts: Part) -> QBoxLayout:
    return _filled(QVBoxLayout(), parts)


def _filled(layout: QBoxLayout, parts: Sequence[Part]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(6)
    for part in parts:
        if part is None:
            layout.addStretch(1)
        elif isinstance(part, QLayout):
            layout.addLayout(part)
        elif isinstance(part, tuple):
            layout.addWidget(*part)
        else:
            layout.addWidget(part)
    return layout


def card(*parts: Part) -> QFrame:
    frame = QFrame()
    frame.setObjectName("card")
    frame.setLayout(layout := stack(*parts))
    layout.setContentsMargins(10, 9, 10, 9)
    return frame


def scrolling(*parts: Part) -> QScrollArea:
    inside, area = QWidget(), QScrollArea()
    inside.setObjectName("inside")
    inside.setLayout(stack(*parts))
    area.setWidgetResizable(True)
    area.setFocusPolicy(Qt.NoFocus)
    area.setWidget(inside)
    return area


def swap(old: QWidget, new: QWidget, after: QWidget) -> None:
    """Put a widget in another's place. The Tab key reaches its inputs from `after`."""
    old.parentWidget().layout().replaceWidget(old, new)
    old.hide()
    old.deleteLater()
    for child in new.findChildren(QWidget, options=Qt.FindDirectChildrenOnly):
        if child.focusPolicy() & Qt.TabFocus:
            QWidget.setTabOrder(after, after := child)


def split(name: str, *parts: tuple[QWidget, int]) -> QSplitter:
    """A splitter of widgets, each given with its starting width. The window remembers the widths under `name`."""
    splitter = QSplitter()
    splitter.setObjectName(name)
    splitter.setHandleWidth(8)
    splitter.setChildrenCollapsible(False)
    for widget, _ in parts:
        splitter.addWidget(widget)
    splitter.setSizes([width for _, width in parts])
    return splitter


def choose_file(
    parent: QWidget,
    title: str,
    start: str | Path,
    chosen: Callable[[Path], Any],
    kinds: str = "",
    suffix: str = "",
    *,
    replace: bool = True,
) -> None:
    """Ask for a file of these `kinds`, to be saved if there is a `suffix`; with no kinds, for a folder.

    The dialog is not modal, so that Stop stays in reach. Without `replace` it does not offer to replace a file.
    """
    dialog = QFileDialog(parent, title, str(start), kinds)
    dialog.setAttribute(Qt.WA_DeleteOnClose)
    dialog.setFileMode(QFileDialog.AnyFile if suffix else QFileDialog.ExistingFile if kinds else QFileDialog.Directory)
    if suffix:
        dialog.setAcceptMode(QFileDialog.AcceptSave)
        dialog.setDefaultSuffix(suffix)
        dialog.setOption(QFileDialog.DontConfirmOverwrite, not replace)
    dialog.fileSelected.connect(lambda name: chosen(Path(name)))
    dialog.show()


class _Rows(QAbstractTableModel):
    def __init__(self, headers: Sequence[str], cells: Callable[[Any], Sequence[str]]) -> None:
        super().__init__()
        self.headers, self.cells = headers, cells
        self.items: list[Any] = []

    def rowCount(self, parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return 0 if parent.isValid() else len(self.items)

    def columnCount(self, _parent: QModelIndex = QModelIndex()) -> int:  # noqa: B008
        return len(self.headers)

    def headerData(self, section: int, _orientation: Qt.Orientation, role: int = 0) -> Any:
        return self.headers[section] if role == Qt.DisplayRole else None

    def data(self, index: QModelIndex, role: int = 0) -> Any:
        if role not in (Qt.DisplayRole, Qt.ToolTipRole, Qt.ForegroundRole):
            return None
        text = self.cells(self.items[index.row()])[index.column()]
        if role == Qt.ForegroundRole:
            return QColor(STATUS_COLOURS.get(text.partition(":")[0], t.INK))
        return tip(text) if role == Qt.ToolTipRole else text.replace("\n", " ")


class Listing(QTreeView):
    """A table of any items, of any length. `cells` gives an item's row of text; a status in it gets its colour."""

    def __init__(self, widths: dict[str, int], cells: Callable[[Any], Sequence[str]]) -> None:
        super().__init__()
        self.rows = _Rows(list(widths), cells)
        self.setModel(self.rows)
        self.setRootIsDecorated(False)
        self.setUniformRowHeights(True)
        self.setAllColumnsShowFocus(True)
        self.setSelectionMode(QTreeView.ExtendedSelection)
        for column, width in enumerate(widths.values()):
            self.setColumnWidth(column, width)

    @property
    def chosen(self) -> list[Any]:
        return [self.rows.items[row] for row in sorted({index.row() for index in self.selectedIndexes()})]

    def choose(self, items: Sequence[Any]) -> None:
        selection = self.selectionModel()
        wanted, flags = set(items), selection.SelectionFlag
        selection.clearSelection()
        for number, item in enumerate(self.rows.items):
            if item in wanted:
                selection.setCurrentIndex(self.rows.index(number, 0), flags.Select | flags.Rows)

    def fill(self, items: Sequence[Any]) -> None:
        """Show these items. Any of them that were selected stay selected."""
        if list(items) == self.rows.items:
            self.rows.dataChanged.emit(self.rows.index(0, 0), self.rows.index(len(items) - 1, 1))
            return
        chosen = self.chosen
        self.rows.beginResetModel()
        self.rows.items = list(items)
        self.rows.endResetModel()
        self.choose(chosen)
