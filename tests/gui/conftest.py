import sys
from pathlib import Path

import pytest
from PyQt5.QtWidgets import QDialog, QMessageBox

from labrc import registry
from labrc_gui.activity import Activity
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


@pytest.fixture
def launched(monkeypatch):
    """The arguments of each run that the window starts. It ends as its note says, and with no note goes on."""
    runs = []

    class Pretence(Activity):
        def poll(self):
            self.status = "aborted" if self.stopping else self.outcome
            return bool(self.status)

    def launch(path, arguments):
        runs.append(arguments)
        activity = Pretence(path)
        activity.outcome = arguments[arguments.index("--note") + 1] if "--note" in arguments else ""
        return activity

    monkeypatch.setattr(Activity, "launch", launch)
    return runs


@pytest.fixture
def hardware():
    (path := Path("lab.toml").absolute()).write_text(registry.read_toml("templates", "sefet"), encoding="utf-8")
    return path
