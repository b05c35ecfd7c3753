"""Settings of a procedure that the operator keeps under a name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from PyQt5.QtCore import Qt, pyqtSignal
from PyQt5.QtWidgets import QInputDialog, QMenu, QPushButton

from labrc.common import CrashSafeRecord, state_folder
from labrc_gui.widgets import tip

_LONGEST_NAME = 80


class SavedSettings(QPushButton):
    """A button with the menu of what is saved for `procedure`. `present` gives the settings as they stand.

    They have a record of their own, which is read at every use, so that all windows share them.
    """

    chosen = pyqtSignal(object)
    said = pyqtSignal(str)

    def __init__(self, present: Callable[[], dict[str, Any]]) -> None:
        super().__init__("Saved")
        self.procedure, self._present = "", present
        self._record = CrashSafeRecord(state_folder() / "saved-settings")
        self.setToolTip(tip("Save these settings under a name, or bring saved ones back"))
        self.setStyleSheet("::menu-indicator { subcontrol-position: right center; right: 5px }")
        self.setMenu(QMenu(self))
        self.menu().aboutToShow.connect(self._fill)

    @property
    def saved(self) -> dict[str, dict[str, Any]]:
        return dict(self._record.read().get(self.procedure, {}))

    def _fill(self) -> None:
        menu, saved = self.menu(), self.saved
        menu.clear()
        names = {name: name.replace("&", "&&") for name in sorted(saved, key=str.casefold)}
        for name, text in names.items():
            menu.addAction(text, partial(self._load, name, saved[name]))
        menu.addSeparator()
        menu.addAction("&Save these settings as…", self._ask_for_name)
        if saved:
            delete = menu.addMenu("&Delete")
            for name, text in names.items():
                delete.addAction(text, partial(self._store, self.procedure, name, None))

    def _load(self, name: str, settings: dict[str, Any]) -> None:
        self.said.emit(f"Loaded the settings “{name}”.")
        self.chosen.emit(settings)

    def _ask_for_name(self) -> None:
        """Ask for a name, and save under it the settings as they stood when the dialog was opened.

        The dialog is not modal, so that Stop stays in reach.
        """
        procedure, settings, taken = self.procedure, self._present(), self.saved
        dialog = QInputDialog(self.window())
        dialog.setAttribute(Qt.WA_DeleteOnClose)
        dialog.setWindowTitle("Save settings")

        def typed(text: str) -> None:
            exists = _name(text) in taken
            dialog.setLabelText("Settings of this name exist already:" if exists else "A name for these settings:")
            dialog.setOkButtonText("Replace" if exists else "Save")

        typed("")
        dialog.textValueChanged.connect(typed)
        dialog.textValueSelected.connect(lambda text: self._store(procedure, _name(text), settings))
        dialog.show()

    def _store(self, procedure: str, name: str, settings: dict[str, Any] | None) -> None:
        """Save a procedure's settings under a name. If `settings` is None, delete those of that name."""
        if not name:
            return self.said.emit("Nothing was saved, since the name was empty.")
        everything = self._record.read()
        others = {key: value for key, value in everything.get(procedure, {}).items() if key != name}
        try:
            self._record.write(everything | {procedure: others if settings is None else others | {name: settings}})
        except OSError as error:
            return self.said.emit(f"The saved settings could not be changed: {error}")
        return self.said.emit(f"{'Deleted' if settings is None else 'Saved'} the settings “{name}”.")


def _name(typed: str) -> str:
    return " ".join(typed.split())[:_LONGEST_NAME]
