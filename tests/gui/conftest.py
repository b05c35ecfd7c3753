import sys

import pytest
from PyQt5.QtWidgets import QDialog, QMessageBox

from labrc_gui.look import dress
from support.desk import Desk


@pytest.fixture(scope="session")
def dressed(qapp):
    dress(qapp)


@pytest.fixture
def open_desk(qtbot, dressed, monkeypatch):
    if sys.platform == "win32":  # there a message box asks for its window's system menu, and offscreen that crashes Qt
        monkeypatch.setattr(QMessageBox, "showEvent", lambda box, event: QDialog.showEvent(box, event))
    desks = []
    yield lambda: desks.append(Desk(qtbot)) or desks[-1]
    for each in desks:
        each.close()


@pytest.fixture
def desk(open_desk):
    return open_desk()
