"""`labrc gui --shortcut`, and the program that the shortcut starts."""

import os
import shlex
import sys
from pathlib import Path

import platformdirs
import pytest
from PyQt5.QtCore import QFileInfo

from labrc.common import state_folder
from labrc_gui import command, shortcut


@pytest.fixture
def program(tmp_path, monkeypatch):
    scripts = tmp_path / "Müller's 100% lab"
    scripts.mkdir()
    (path := scripts / ("labrc-window.exe" if os.name == "nt" else "labrc-window")).touch(0o755)
    monkeypatch.setattr(shortcut.sysconfig, "get_path", lambda *_: str(scripts))
    monkeypatch.setattr(platformdirs, "user_desktop_path", lambda: tmp_path / "Desktop")
    return path


def test_the_shortcut_leads_to_this_installation(cli, program):
    assert str(program).lower() in cli("gui", "--shortcut", status=2).stderr.lower()  # there is no desktop yet
    Path("Desktop").mkdir()
    for _ in range(2):
        cli("gui", "--shortcut")
    (made,) = Path("Desktop").iterdir()
    if os.name == "nt":
        target = QFileInfo(str(made)).symLinkTarget()
    else:
        (target,) = shlex.split(made.read_text(encoding="utf-8").partition("Exec=")[2].replace("%%", "%"))
        assert os.access(made, os.X_OK)
    assert program.samefile(target)


def test_with_no_console_it_works_among_the_documents_and_keeps_its_messages(tmp_path, monkeypatch):
    monkeypatch.setattr(platformdirs, "user_documents_path", lambda: tmp_path / "Documents")
    monkeypatch.setattr(command, "open_window", lambda: print("opened in", Path.cwd().name, file=sys.stderr))
    with monkeypatch.context() as no_console:
        no_console.setattr(sys, "stdout", None)
        no_console.setattr(sys, "stderr", None)
        command.open_from_the_desktop()
        sys.stderr.close()
    assert (state_folder() / "window.log").read_text() == "opened in labrc\n"
