"""`labrc.plot`: runs as a figure, and as a file. matplotlib is imported only once there is something to paint."""

from __future__ import annotations

import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc.errors import Refused
from labrc.figures.drawing import Drawing, compose
from labrc.runfile.index import list_runs
from labrc.runfile.paths import check_figure_path, draft_of
from labrc.runfile.run import Run
from labrc.runfile.search import Search

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MOST_RUNS = 1000
_MILLIMETRES = {"mm": 1.0, "cm": 10.0, "in": 25.4, "pt": 25.4 / 72}
_COLUMNS = {"single": 86.0, "double": 178.0}  # millimetres, as in Physical Review
_UNDATED = {".pdf": {"CreationDate": None}, ".svg": {"Date": None}}  # so that the same runs give the same file
Runs = Run | str | Path | Iterable[Run | str | Path]


def plot(
    runs: Runs,
    out: str | Path | None = None,
    *,
    ax: Axes | None = None,
    by: str | None = None,
    labels: Sequence[str] | None = None,
    panel: int | str | Sequence[int | str] | None = None,
    x: str | None = None,
    y: str | Sequence[str] = (),
    table: str | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    title: str | None = None,
    width: float | str | None = None,
    height: float | str | None = None,
    dpi: int = 300,
) -> Figure:
    """Draw a run, or several on top of each other, and give the matplotlib figure. Its data are in SI units.

    runs:          runs, their files, folders of them, or the table that `labrc.find` gives.
    out:           a PDF, SVG or PNG file to save it as.
    ax:            your own axes to draw on. They get one panel.
    by:            the parameter, result, fact or temperature by which the runs are sorted and labelled.
    labels:        or your own label for each run.
    panel:         a number from 1 or words of a title, several of those, or "all". The default is every panel of one
                   run, and the main panel of several.
    x, y, table:   columns of your own choice, in place of a panel.
    title:         in place of the heading, or "" for none. A simulated run still says that it is one.
    width, height: "single" or "double" for a journal's columns, millimetres, or a length such as "3.4in".
    """
    path = None if out is None else check_figure_path(out)
    inches = [
        None if length is None else _inches(length, name) for name, length in (("width", width), ("height", height))
    ]
    if not 30 <= dpi <= 1200:
        raise Refused(f"dpi must be between 30 and 1200, not {dpi}. Journals mostly ask for 300 or 600.")
    opened = _opened(runs)
    drawing = compose(
        opened, by=by, labels=labels, panel=panel, x=x, y=y, table=table, log_x=log_x, log_y=log_y, title=title
    )
    from labrc.figures.paper import paint_onto

    figure: Any
    if ax is None:
        figure = _painted(drawing, *inches)
    elif not hasattr(ax, "plot"):
        raise Refused(f"ax must be one matplotlib Axes, not {type(ax).__name__}. Call it once for each, with `panel`.")
    elif not drawing.panels:
        raise Refused(f"{opened[0].path} holds nothing to plot.")
    elif drawing.equal:
        raise Refused("Maps cannot be overlaid. Give each run its own axes, or choose a panel with curves.")
    else:
        paint_onto(ax, drawing)
        figure = ax.figure.figure
    if path:
        _save(figure, path, dpi)
    return figure


def save_drawing(drawing: Drawing, out: str | Path) -> None:
    """Paint a drawing and save it as a PDF, SVG or PNG file, according to the suffix of `out`."""
    path = check_figure_path(out)
    _save(_painted(drawing), path, dpi=300)


def png_of(drawing: Drawing) -> bytes:
    _painted(drawing).savefig(content := io.BytesIO(), format="png")
    return content.getvalue()


def _painted(drawing: Drawing, width: float | None = None, height: float | None = None) -> Figure:
    from labrc.figures.paper import paint_figure

    return paint_figure(drawing, width or _COLUMNS["double" if len(drawing.panels) > 1 else "single"] / 25.4, height)


def _save(figure: Figure, path: Path, dpi: int) -> None:
    """Write the figure to `path`. An earlier file of that name is replaced only once the new one is whole."""
    suffix = path.suffix.lower()
    figure.savefig(content := io.BytesIO(), format=suffix[1:], dpi=dpi, metadata=_UNDATED.get(suffix))
    try:
        with draft_of(path) as draft:
            draft.write_bytes(content.getvalue())
            draft.replace(path)
    except OSError as error:
        remedy = "Close it if another program shows it, or choose another folder."
        raise Refused(f"Cannot write {path}: {error.strerror}. {remedy}") from error


def _inches(length: float | str, name: str) -> float:
    text = str(length).strip().casefold()
    match = re.fullmatch(r"(\d+\.?\d*) ?(mm|cm|in|pt|)", text)
    millimetres = float(match[1]) * _MILLIMETRES[match[2] or "mm"] if match else _COLUMNS.get(text, 0.0)
    if not 30 <= millimetres <= 600:
        raise Refused(f"The {name} cannot be {length!r}. Give single, double, or 30 to 600 mm, as in 86mm or 3.4in.")
    return millimetres / 25.4


def _opened(runs: Any) -> list[Run]:
    """Open the runs that were given to `plot`, with each folder standing for the runs in it."""
    given = [runs] if isinstance(runs, Run | str | Path) else runs["path"] if hasattr(runs, "columns") else runs
    named: list[Run | Path] = []
    for each in given:
        if isinstance(each, Run) or not Path(each).is_dir():
            named.append(each if isinstance(each, Run) else Path(each))
            continue
        found = Search().among(list_runs(each).runs)
        if not found:
            raise Refused(f"The folder {each} holds no run.")
        # The summary of a sweep or an analysis lies among the runs that it was made from.
        measured = [entry for entry in found if entry["procedure"].partition(" ")[0] not in ("sweep", "analyse")]
        named += [Path(entry["path"]) for entry in measured or found]
    if not 0 < len(named) <= MOST_RUNS:
        raise Refused(f"A figure takes 1 to {MOST_RUNS:,} runs, not {len(named):,}. `labrc find --paths` picks some.")
    return [each if isinstance(each, Run) else Run(each, repair=False, follow=False) for each in named]
