"""A run's plots as a PNG file, with no screen. Importing this module imports no Qt."""

from __future__ import annotations

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from labrc.errors import Refused
from labrc.runfile import check_export_path
from labrc_gui import theme
from labrc_gui.start import application

if TYPE_CHECKING:
    from labrc.runfile import Run


def save_picture(run: Run, path: str | Path) -> None:
    """Raises `Refused`, naming the packages to install, where Qt cannot start."""
    save_overlay({"": run}, path)


def save_overlay(runs: Mapping[str, Run], path: str | Path) -> None:
    """The plots of the first run, with the curves of the others under their labels."""
    path = check_export_path(path)
    app = application(screen=False)
    from PyQt5 import sip
    from PyQt5.QtCore import QBuffer, Qt
    from PyQt5.QtWidgets import QVBoxLayout, QWidget

    from labrc_gui.plots.board import Board, columns_for
    from labrc_gui.plots.panel import plain_label

    sheet, board = QWidget(), Board("This run holds nothing to plot")
    try:
        sheet.setAttribute(Qt.WA_DontShowOnScreen)
        sheet.setStyleSheet(f"* {{ background: {theme.PAPER}; color: {theme.INK}; font-size: 13px }}")
        layout = QVBoxLayout(sheet)
        heading = "\n".join(dict.fromkeys(map(title_of, runs.values())))
        layout.addWidget(plain_label(heading, "font-size: 16px; font-weight: 600; padding-left: 8px", wrap=True))
        layout.addWidget(board, 1)
        board.show_runs(runs)
        columns = columns_for(len(board.panels))
        rows = math.ceil(len(board.panels) / columns)
        sheet.resize(*((900, 580) if len(board.panels) < 2 else (200 + 500 * columns, 110 + 370 * rows)))
        sheet.show()
        for _ in range(3):  # an axis learns its width by being painted
            app.sendPostedEvents()
            picture = sheet.grab()
        buffer = QBuffer()
        picture.save(buffer, "PNG")
    finally:
        sip.delete(sheet)
    try:
        path.write_bytes(buffer.data().data())
    except OSError as error:
        raise Refused(f"Cannot write {path}: {error.strerror}. Choose another folder.") from error


def title_of(run: Run) -> str:
    """What ran where, whether it was simulated, and how it ended unless it finished."""
    bench, sample = run.facts.get("bench"), run.facts.get("sample")
    where = f"{run.procedure}{f' on {bench}' if bench else ''}{' (simulated)' if run.simulated else ''}"
    return where + (f", sample {sample}" if sample else "") + ("" if run.status == "finished" else f": {run.status}")
