"""What is on screen as a figure for a paper. `labrc.figures` paints it, away from the thread that answers Stop."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from pathlib import Path

from PyQt5.QtCore import pyqtSignal
from PyQt5.QtGui import QImage
from PyQt5.QtWidgets import QApplication, QWidget

from labrc import figures
from labrc.runfile import Line, Plot, Run, unused_path
from labrc_gui.plots.board import Board
from labrc_gui.widgets import button, choose_file, row
from labrc_gui.worker import Worker

_KINDS = "PDF, SVG or PNG (*.pdf *.svg *.png)"
_MOST_VECTOR_POINTS = 250_000  # in a panel, so that even a large overlay stays a vector drawing


def drawing_of(board: Board, runs: Mapping[str, Run]) -> figures.Drawing:
    """A drawing of the panels on show, as they are now. It holds its own rows, so the runs may grow meanwhile."""
    shown, panels = [panel for panel in board.panels if not panel.isHidden()], []
    for panel in shown:
        plot, screen = panel.on_screen()
        screen = replace(screen, sources=_read(screen.sources, plot), over=_read(screen.over, plot.over))
        screen = replace(screen, palette=deepcopy(screen.palette), most_vector=_MOST_VECTOR_POINTS)
        if board.stacked:  # they share their x axis
            screen = replace(screen, x=tuple(panel.box.viewRange()[0]))
        is_implied = len(shown) == 1 and isinstance(plot, Line) and not plot.title  # by its axes
        panels.append(figures.Panel(plot, runs, "" if is_implied else panel.title.text(), screen))
    return figures.Drawing(
        panels,
        figures.heading_of(list(runs.values())),
        stacked=board.stacked,
        warning=figures.warning_of(list(runs.values())),
    )


def _read(sources: Mapping[str, figures.Source], plot: Plot | None) -> dict[str, figures.Source]:
    """A copy of the columns that a plot may draw, with the flags of its readings, from each source."""
    wanted: set[object] = {name + end for name in (plot.columns if plot else ()) for end in ("", "_flag", ".status")}
    if isinstance(plot, Line):
        wanted |= {*plot.thresholds.values(), *plot.events.values()}
    return {
        label: figures.Arrays(
            {name: each.read(name, 0, each.rows) for name in each.units if name in wanted}, each.units
        )
        for label, each in sources.items()
    }


def suggested_path(runs: Sequence[Run]) -> Path:
    """The path to suggest for a picture, which is beside the run's file.

    An overlay is named for the procedure, and that of a batch's runs lies beside the batch's summary.
    """
    first = runs[0].path.absolute()
    if len(runs) == 1:
        return first.with_suffix(".pdf")
    is_of_batch = first.parent.name == "points" and (first.parents[1] / "sweep.h5").is_file()
    name = re.sub(r"[^\w-]+", "_", runs[0].procedure)
    return first.parents[is_of_batch] / f"{name}_overlay.pdf"


class PictureButtons(QWidget):
    """The buttons that save and copy a picture of the plots. `on_show` gives the board on screen and its runs."""

    said = pyqtSignal(str)
    refused = pyqtSignal(str)

    def __init__(self, on_show: Callable[[], tuple[Board, Mapping[str, Run]]]) -> None:
        super().__init__()
        self._on_show, self.worker = on_show, Worker(self)
        self._last: Path | None = None
        self.save = button("P&icture…", self._ask, about="Save the plots as you see them, as PDF, SVG or PNG")
        self.copy = button("Cop&y", self.copy_picture, about="Put the plots on the clipboard as you see them")
        self.setLayout(row(self.save, self.copy))

    def save_picture(self, path: Path, drawing: figures.Drawing) -> None:
        def saved(_: None) -> None:
            self._last = path
            self.said.emit(f"Picture saved as {path}")

        self.refused.emit("")
        self.said.emit(f"Painting {path.name}…")
        self.worker.submit(f"save {path}", lambda: figures.save_drawing(drawing, path), saved, self._failed)

    def copy_picture(self) -> None:
        def painted(png: bytes) -> None:
            QApplication.clipboard().setImage(QImage.fromData(png))
            self.said.emit("Picture copied")

        drawing = drawing_of(*self._on_show())
        self.refused.emit("")
        self.said.emit("Painting the picture…")
        self.worker.submit("copy", lambda: figures.png_of(drawing), painted, self._failed)

    def _ask(self) -> None:
        """Ask for a file name, and save under it a picture of the plots as they are at this moment.

        By the time that the picture has a name, the queue may have gone on to another run.
        """
        board, runs = self._on_show()
        drawing, own = drawing_of(board, runs), suggested_path(list(runs.values()))
        like = self._last or own
        start = unused_path(like.with_name(own.stem + like.suffix))
        choose_file(self, "Save picture", start, lambda path: self.save_picture(path, drawing), _KINDS, like.suffix[1:])

    def _failed(self, reason: str) -> None:
        self.said.emit("")
        self.refused.emit(f"No picture was made. {reason}")
