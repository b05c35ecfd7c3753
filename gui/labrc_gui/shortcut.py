"""The desktop shortcut to the window."""

from __future__ import annotations

import os
import shutil
import sys
import sysconfig
from pathlib import Path

import platformdirs

from labrc.errors import Refused

PROGRAM = "labrc-window"


def make_shortcut() -> Path:
    """Put a shortcut to this installation's window on the desktop, in place of an earlier one, and give its path."""
    program = _installed_program()
    desktop = platformdirs.user_desktop_path()
    if not desktop.is_dir():
        raise Refused(f"This account has no desktop folder {desktop}. Make a shortcut to {program} where you want one.")
    if sys.platform == "win32":
        from PyQt5.QtCore import QFile

        shortcut = desktop / "labrc.lnk"
        if not QFile.link(str(program), str(shortcut)):
            raise Refused(f"Windows does not let labrc write {shortcut}. Make a shortcut to {program} by hand.")
    else:
        shortcut = desktop / "labrc.desktop"
        entry = f"[Desktop Entry]\nType=Application\nName=labrc\nIcon=applications-science\nExec={_quoted(program)}\n"
        shortcut.write_text(entry, encoding="utf-8")
        shortcut.chmod(0o755)
    return shortcut


def _installed_program() -> Path:
    folders = [sysconfig.get_path("scripts", sysconfig.get_preferred_scheme(kind)) for kind in ("prefix", "user")]
    if not (found := shutil.which(PROGRAM, path=os.pathsep.join(folders))):
        raise Refused(f"The program {PROGRAM} is not in {folders[0]}. Install labrc again with pip, which makes it.")
    return Path(found)


def _quoted(program: Path) -> str:
    """A path as the Desktop Entry Specification wants it: escaped once as an argument, and once more as a string."""
    argument = "".join(f"\\{sign}" if sign in '"`$\\' else sign for sign in str(program)).replace("%", "%%")
    return '"' + argument.replace("\\", "\\\\") + '"'
