"""What the forms of the page Set up are made of: an input with its label, a list of names, and a part that folds."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import Literal

from PyQt5.QtCore import QEvent, QModelIndex, QObject, QPoint, Qt, pyqtSignal
from PyQt5.QtGui import QColor, QIcon, QKeyEvent, QMouseEvent, QPainter, QPixmap, QStandardItem, QStandardItemModel
from PyQt5.QtWidgets import QCheckBox, QComboBox, QCompleter, QGridLayout, QLineEdit, QToolButton, QWidget

from labrc_gui import theme
from labrc_gui.widgets import MUTED, Remark, plain_label, restyle, tip

Takes = Literal["one", "several", "levels"]
_UNIT_WIDTH = 34


class Picker(QLineEdit):
    """A line of text with a list of names under it, which a click or the Down key opens. With none it is a plain line.

    A choice replaces the text, or for `several` is added or taken out, or for `levels` begins a pair `NAME=`.
    """

    def __init__(self, takes: Takes = "one") -> None:
        super().__init__()
        self.names: dict[str, str] = {}  # each with a few words about it
        self._takes = takes
        self._rows = QStandardItemModel(self)
        self.list = QCompleter(self._rows, self)
        self.list.setWidget(self)
        self.list.setCompletionMode(QCompleter.UnfilteredPopupCompletion)
        self.list.setMaxVisibleItems(14)
        self.list.activated[QModelIndex].connect(self._chosen, Qt.QueuedConnection)
        self._arrow = self.addAction(_arrow(), QLineEdit.TrailingPosition)
        self._arrow.setToolTip("Choose from the bench (Down)")
        self._arrow.triggered.connect(self.open_list)
        self._arrow.setVisible(False)
        self.textEdited.connect(self._close_list)

    def offer(self, names: Mapping[str, str]) -> None:
        self.names = dict(names)
        self._arrow.setVisible(bool(names))

    def open_list(self) -> None:
        self._rows.clear()
        for name, about in self.names.items():
            item = QStandardItem(f"{name}    {about}".strip())
            if self._takes != "one":
                item.setData(Qt.Checked if name in self._items() else Qt.Unchecked, Qt.CheckStateRole)
            self._rows.appendRow(item)
        self.setFocus()
        under = self.rect()
        under.setLeft(min(0, self.width() - self.list.popup().sizeHintForColumn(0) - 24))
        self.list.complete(under)

    def mouseReleaseEvent(self, event: QMouseEvent) -> None:
        super().mouseReleaseEvent(event)
        if self.names and event.button() == Qt.LeftButton and (self._takes == "one" or not self.text()):
            self.selectAll()
            self.open_list()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if self.names and event.key() in (Qt.Key_Down, Qt.Key_F4):
            self.open_list()
        else:
            super().keyPressEvent(event)

    def _close_list(self) -> None:
        if self.names:
            self.list.popup().hide()

    def _items(self) -> dict[str, str]:
        """Each name in the text, with all that is typed for it."""
        items = re.split(r",|\s+(?=[A-Za-z]\w*\s*=)" if self._takes == "levels" else r"[,\s]+", self.text())
        return {item.partition("=")[0].strip(): item.strip() for item in items if item.strip()}

    def _chosen(self, index: QModelIndex) -> None:
        if not index.isValid():
            return
        name, items = list(self.names)[index.row()], {} if self._takes == "one" else self._items()
        if items.pop(name, None) is None:
            items[name] = f"{name}=" if self._takes == "levels" else name
        self.setText(", ".join(items.values()))
        if self._takes == "several":
            self.open_list()
            self.list.popup().setCurrentIndex(self.list.popup().model().index(index.row(), 0))


def _arrow() -> QIcon:
    picture = QPixmap(64, 64)
    picture.fill(Qt.transparent)
    painter = QPainter(picture)
    painter.setRenderHint(QPainter.Antialiasing)
    painter.setPen(Qt.NoPen)
    painter.setBrush(QColor(theme.MUTED))
    painter.drawPolygon(QPoint(16, 24), QPoint(48, 24), QPoint(32, 44))
    painter.end()
    return QIcon(picture)


class Row:
    """An input with its label, its unit, its help and the place for its refusal."""

    def __init__(self, label: str, widget: QCheckBox | QComboBox | QLineEdit, about: str, unit: str = "") -> None:
        self.input, self.help = widget, about
        self.label, self.remark = plain_label(label, wrap=True), Remark()
        self.suffix: QWidget = plain_label(unit, f"{MUTED}; font-size: 12px")
        self.refused = False
        self.offered = True  # False where the bench or the procedure has no use for it
        for each in (self.label, widget):
            each.setToolTip(tip(about))
        widget.setAccessibleName(label)
        if isinstance(widget, QCheckBox):
            self.edited = widget.toggled
        elif isinstance(widget, QComboBox):
            widget.wheelEvent = QEvent.ignore
            self.edited = widget.currentTextChanged
        else:
            widget.setMinimumWidth(56)
            self.edited = widget.textChanged

    @property
    def is_chosen(self) -> bool:
        """Whether it differs from its default."""
        return self.input.currentIndex() > 0 if isinstance(self.input, QComboBox) else bool(self.input.text().strip())


class Rows(QWidget):
    """Inputs one under another. The rare ones fold away, but never one that is in use or refused.

    `helped` gives the help of the input that has the keyboard.
    """

    edited = pyqtSignal()
    helped = pyqtSignal(str)

    def __init__(self, usual: Sequence[Row], rare: Sequence[Row] = (), title: str = "") -> None:
        super().__init__()
        self.rows, self._rare, self._title = [*usual, *rare], rare, title
        self.fold = QToolButton(self)
        self.fold.setCheckable(True)
        self.fold.setToolButtonStyle(Qt.ToolButtonTextBesideIcon)
        self.fold.setStyleSheet(f"QToolButton {{ font-size: 13px; color: {theme.ACCENT}; background: none }}")
        self.fold.toggled.connect(self.dress)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 4, 0)
        grid.setVerticalSpacing(4)
        for column, stretch in enumerate((1, 1)):
            grid.setColumnStretch(column, stretch)
        grid.setColumnMinimumWidth(2, _UNIT_WIDTH)
        grid.addWidget(self.fold, 2 * len(usual), 0, 1, 3, Qt.AlignLeft)
        for number, each in enumerate(self.rows):
            top = 2 * number + (each in rare)
            for column, widget in enumerate((each.label, each.input, each.suffix)):
                grid.addWidget(widget, top, column)
            grid.addWidget(each.remark, top + 1, 0, 1, 3)
            each.edited.connect(self._edited)
            each.input.installEventFilter(self)
        self.dress()

    @property
    def tab_order(self) -> list[QWidget]:
        widgets = [widget for each in self.rows for widget in (each.input, each.suffix)]
        widgets.insert(2 * (len(self.rows) - len(self._rare)), self.fold)
        return [widget for widget in widgets if widget.focusPolicy() & Qt.TabFocus]

    def mark(self, reasons: Mapping[Row, str]) -> list[Row]:
        """Mark these inputs as refused, and no others. A reason that several share stands under the last of them."""
        marked = [each for each in self.rows if each in reasons]
        last = {reasons[each]: each for each in marked}.values()
        for each in self.rows:
            each.refused = each in marked
            each.remark.say(reasons[each] if each in last else "")
            restyle(each.input, refused=each.refused)
        self.dress()
        return marked

    def dress(self) -> None:
        """Style each row by whether it is changed or refused, and hide the rows that are folded away or not offered."""
        folded = 0
        for each in self.rows:
            stays = each.is_chosen or each.refused or (each.input.hasFocus() and not each.input.isHidden())
            is_folded = each in self._rare and not stays and not self.fold.isChecked()
            folded += is_folded and each.offered
            style = "font-weight: 600;" * each.is_chosen + f"color: {theme.DANGER}" * each.refused
            if style != each.label.styleSheet():
                each.label.setStyleSheet(style)
            for widget in (each.label, each.input, each.suffix):
                widget.setVisible(each.offered and not is_folded)
        self.fold.setVisible(any(each.offered for each in self._rare))
        self.fold.setArrowType(Qt.DownArrow if self.fold.isChecked() else Qt.RightArrow)
        self.fold.setText(f"{self._title} ({folded})" if folded else self._title)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if event.type() == QEvent.FocusIn:
            self.helped.emit(next((each.help for each in self.rows if each.input is watched), ""))
        return False

    def _edited(self) -> None:
        self.dress()
        self.edited.emit()
