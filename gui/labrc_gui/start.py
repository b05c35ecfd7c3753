"""Starting Qt, or saying what is missing. Importing this module imports no Qt."""

from __future__ import annotations

import os
import subprocess
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from labrc.errors import Refused

if TYPE_CHECKING:
    from PyQt5.QtWidgets import QApplication

_PROBE = (
    "import sys; from PyQt5.QtWidgets import QApplication; app = QApplication(sys.argv); "
    "print(app.primaryScreen().logicalDotsPerInch() if app.primaryScreen() else 96)"
)
_DPI_OF_25_PERCENT = 24
_FOR_PICTURES = "libgl1 libglib2.0-0 libfontconfig1 libdbus-1-3 libxkbcommon0 fonts-dejavu-core"
_FOR_WINDOWS = (
    "libxkbcommon-x11-0 libxcb-icccm4 libxcb-image0 libxcb-keysyms1 libxcb-render-util0 libxcb-shape0 libxcb-xinerama0"
)
_kept: list[QApplication] = []  # Qt crashes if its application is collected before its widgets


def application(*, screen: bool) -> QApplication:
    """The process's Qt application. Raises `Refused` where Qt cannot start."""
    try:
        from PyQt5.QtGui import QFontDatabase
        from PyQt5.QtWidgets import QApplication
    except ImportError as error:
        raise _refusal(str(error), screen) from error
    if not isinstance(app := QApplication.instance(), QApplication):
        app = _start(screen)
    if not QFontDatabase().families():
        raise _refusal("it finds no font", screen)
    return app


def locate_fonts() -> None:
    """On Windows, tell Qt where the fonts are. Call this before Qt starts.

    Qt's offscreen platform does not ask Windows for fonts, so it must be told their folder.
    """
    if sys.platform == "win32":
        os.environ.setdefault("QT_QPA_FONTDIR", str(Path(os.environ.get("SYSTEMROOT", "C:/Windows"), "Fonts")))


def _start(screen: bool) -> QApplication:
    from PyQt5.QtCore import Qt, qInstallMessageHandler
    from PyQt5.QtWidgets import QApplication

    locate_fonts()
    # Elsewhere the usual platform needs no screen.
    arguments = ["-platform", "offscreen"] if sys.platform == "linux" and not screen else []
    # X11 reports any odd density, whereas 125 % or 150 % is the user's choice, as any scale on Windows is.
    chosen_scale = sys.platform != "linux" or _probe(arguments, screen) % _DPI_OF_25_PERCENT == 0
    QApplication.setAttribute(Qt.AA_EnableHighDpiScaling, screen)
    QApplication.setAttribute(Qt.AA_UseHighDpiPixmaps)
    if chosen_scale:
        QApplication.setHighDpiScaleFactorRoundingPolicy(Qt.HighDpiScaleFactorRoundingPolicy.PassThrough)
    qInstallMessageHandler(_report)
    # PyQt5 5.15.12 and 5.15.13 crash when Qt looks at its arguments later on, which X11 does for these two names and
    # for the session manager.
    QApplication.setApplicationName("labrc")
    QApplication.setAttribute(Qt.AA_DisableSessionManager)
    _kept.append(app := QApplication(["labrc", "-name", "labrc", *arguments]))
    if app.platformName() == "offscreen" and not screen:
        font = app.font()
        if sys.platform == "win32":  # otherwise it takes any font in that folder
            font.setFamily("Segoe UI")
        font.setPixelSize(13)
        app.setFont(font)
    return app


def _report(_kind: object, _context: object, message: str | None) -> None:
    if not any(harmless in str(message) for harmless in ("XDG_RUNTIME_DIR", "This plugin does not support")):
        print(message, file=sys.stderr)


def _probe(arguments: list[str], screen: bool) -> int:
    """The screen's dots per inch, asked in another process, since Qt aborts the one whose platform plugin fails."""
    tried = subprocess.run(
        [sys.executable, "-P", "-c", _PROBE, *arguments], capture_output=True, text=True, errors="replace"
    )
    if tried.returncode:
        said = [line for line in tried.stderr.splitlines() if line.startswith(("qt.", "ImportError"))]
        raise _refusal(said[0].strip() if said else f"exit status {tried.returncode}", screen)
    return round(float(tried.stdout.split()[-1]))


def _refusal(cause: str, screen: bool) -> Refused:
    problem = f"Qt cannot start ({cause.rstrip('.')})."
    if sys.platform != "linux":
        return Refused(
            f"{problem} If the variable QT_QPA_PLATFORM or QT_QPA_FONTDIR is set, remove it. Otherwise install Qt "
            "again: python -m pip install --force-reinstall PyQt5 pyqtgraph"
        )
    packages = f"{_FOR_PICTURES} {_FOR_WINDOWS}" if screen else _FOR_PICTURES
    display = "The window needs a screen: check DISPLAY, or log in with `ssh -X`. " if screen else ""
    return Refused(
        f"{problem} {display}Qt needs the Python packages PyQt5 and pyqtgraph, and on "
        f"Debian or Ubuntu: sudo apt install {packages}"
    )
