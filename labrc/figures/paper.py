"""Painting a `Drawing` with matplotlib, as a figure of its own or onto the user's axes. It never uses pyplot."""

from __future__ import annotations

import io
import math
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

import matplotlib
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.font_manager import fontManager

from labrc.figures.choosing import sources_for
from labrc.figures.colours import FLAGGED, GUIDE, Palette
from labrc.figures.drawing import Drawing, Panel, Screen
from labrc.figures.grids import Grid
from labrc.figures.paper_axes import add_legend, label_axis, size_of, wrapped
from labrc.figures.paper_panels import paint_grid, paint_lines
from labrc.figures.series import LineSeries
from labrc.runfile.declarations import Confusion, HeatMap, Line

_MOST_SAMPLES = 30_000_000  # With more samples than this, the stored extremes of their blocks are drawn
_OTHER_SCRIPTS = ("Microsoft YaHei", "Malgun Gothic", "Noto Sans CJK JP", "WenQuanYi Zen Hei", "Nirmala UI")
_FONT = 7.0  # points, as journals ask for
_STYLE: dict[Any, Any] = {
    **dict.fromkeys(("font.size", "axes.labelsize", "axes.titlesize", "figure.titlesize"), _FONT),
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("labelsize", 6.5), ("major.size", 2.5))},
    **{f"{axis}tick.{key}": value for axis in "xy" for key, value in (("major.width", 0.6), ("minor.size", 1.3))},
    "axes.linewidth": 0.6,
    "axes.titlepad": 4.0,
    "axes.labelpad": 2.5,
    "figure.autolayout": False,
    "figure.constrained_layout.use": False,
    "text.usetex": False,
    "text.parse_math": True,  # under which an escaped dollar sign is a plain one
    "savefig.bbox": "standard",  # "tight" would change the width
    "agg.path.chunksize": 200,
    "pdf.fonttype": 42,  # journals refuse Type 3 fonts
    "svg.fonttype": "none",  # so that text can be edited
    "svg.hashsalt": "labrc",
}
_one_at_a_time = threading.RLock()
# What earlier calls left on a user's axes: its colours, and the signs in its legend.
_earlier: WeakKeyDictionary[Axes, tuple[Palette, dict[str, Any]]] = WeakKeyDictionary()


@contextmanager
def _styled() -> Iterator[None]:
    """Apply labrc's style for the duration of a `with` block, in one thread at a time.

    matplotlib takes some settings only from its global ones, so those are changed and put back afterwards.
    """
    installed = {font.name for font in fontManager.ttflist}
    families = [*matplotlib.rcParams["font.family"], *(name for name in _OTHER_SCRIPTS if name in installed)]
    with _one_at_a_time, matplotlib.rc_context(_STYLE | {"font.family": families}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|constrained_layout not applied|overflow|invalid value")
        yield


class RunFigure(Figure):
    """A matplotlib figure that shows itself in a notebook, and is saved with its text as text."""

    def savefig(self, *arguments: Any, **keywords: Any) -> None:
        with _styled():
            if engine := self.get_layout_engine():
                engine.execute(self)
            self.set_layout_engine(None)  # with one, matplotlib would paint dense data twice
            try:
                super().savefig(*arguments, **{"dpi": 300, **keywords})
            finally:
                self.set_layout_engine(engine)

    def _repr_png_(self) -> tuple[bytes, dict[str, int]]:
        self.savefig(picture := io.BytesIO(), format="png", dpi=260)
        return picture.getvalue(), {"width": round(130 * self.get_figwidth())}


def paint_figure(drawing: Drawing, width: float, height: float | None = None) -> RunFigure:
    """Paint a drawing as a new figure, with its heading and legends. `width` and `height` are in inches."""
    with _styled():
        figure = RunFigure(layout="constrained", dpi=100)
        FigureCanvasAgg(figure)
        axes, natural_height = _lay_out(figure, drawing, width)
        lines = [*drawing.heading, *filter(None, [drawing.warning])]
        heading = "\n".join(wrapped(line, 72 * width, _FONT) for line in lines)
        figure.set_size_inches(width, height or natural_height + 0.14 * len(heading.splitlines()))
        if heading:
            figure.suptitle(heading, x=0.04 / width, ha="left", color=FLAGGED if drawing.warning else GUIDE, size=_FONT)
        if not axes:
            figure.text(0.5, 0.5, "This run holds nothing to plot", ha="center", color=GUIDE)
            figure.set_layout_engine(None)
            return figure
        palette = Palette()
        painted = [_paint(ax, panel, drawing, palette) for ax, panel in zip(axes, drawing.panels, strict=True)]
        for ax, panel in zip(axes, drawing.panels, strict=True):
            ax.set_title(wrapped(panel.title, size_of(ax)[0], _FONT), loc="left")
            if not drawing.heading and any(run.simulated for run in panel.runs.values()):
                _say_simulated(ax)
        figure.get_layout_engine().execute(figure)  # type: ignore[union-attr]
        for ax, panel, (signs, legend_heading) in zip(axes, drawing.panels, painted, strict=True):
            ax.apply_aspect()
            ax.set_title(wrapped(panel.title, size_of(ax)[0] + 10, _FONT), loc="left")
            _finish(ax, signs, legend_heading, keep_limits=bool(panel.screen and panel.screen.y))
    return figure


def paint_onto(ax: Axes, drawing: Drawing) -> None:
    """Paint the drawing's first panel onto the user's axes, beside whatever they show already and in their style."""
    palette, signs = _earlier.setdefault(ax, (Palette(), {}))
    new_signs, heading = _paint(ax, drawing.panels[0], drawing, palette, again=bool(ax.lines))
    signs.update({sign.get_label(): sign for sign in new_signs})
    if any(run.simulated for run in drawing.panels[0].runs.values()):
        _say_simulated(ax)
    _finish(ax, list(signs.values()), heading)
    legend = ax.get_legend()
    if legend and not legend.get_in_layout() and sum(len(line.get_path()) for line in ax.lines) < 20_000:
        legend.set_loc("best")  # the user may yet change the size and the limits


def _lay_out(figure: Figure, drawing: Drawing, width: float) -> tuple[Sequence[Axes], float]:
    """The axes of each panel, the first of them largest, and the height in inches that suits them."""
    count = len(drawing.panels)
    if drawing.stacked and count > 1:
        return [figure.add_subplot(count, 1, n + 1) for n in range(count)], 0.25 * width * count
    if count < 2 or width < 4.5:
        heights = [(0.95 if count and _is_square(drawing.panels[0]) else 0.72) * width, *[0.52 * width] * (count - 1)]
        grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
        return [figure.add_subplot(grid[row]) for row in range(count)], sum(heights)
    if drawing.equal:
        rows = math.ceil(count / (columns := min(count, 3)))
        return [figure.add_subplot(rows, columns, n + 1) for n in range(count)], 0.9 * width / columns * rows
    if count == 4 and not _is_square(drawing.panels[0]):
        grid = figure.add_gridspec(2, 3, height_ratios=(0.42, 0.3))
        return [figure.add_subplot(place) for place in (grid[0, :], *(grid[1, n] for n in range(3)))], 0.72 * width
    beside = min(count - 1, 2)
    rest = count - 1 - beside
    rows = math.ceil(rest / 3)
    heights = [(0.56 if count > 2 else 0.44) * width, *[0.3 * width] * rows]
    grid = figure.add_gridspec(len(heights), 1, height_ratios=heights)
    top = grid[0].subgridspec(beside, 2, width_ratios=(1.65, 1))
    places = [top[:, 0], *(top[row, 1] for row in range(beside))]
    for row in range(rows):
        in_row = len(range(row, rest, rows))
        cells = grid[row + 1].subgridspec(1, max(in_row, 2))
        places += [cells[column] for column in range(in_row)]
    return [figure.add_subplot(place) for place in places], sum(heights)


def _is_square(panel: Panel) -> bool:
    return panel.plot.square or isinstance(panel.plot, Confusion)


def _paint(ax: Axes, panel: Panel, drawing: Drawing, palette: Palette, again: bool = False) -> tuple[list[Any], str]:
    """Paint one panel onto its axes, and return the signs for its legend and the legend's heading."""
    plot, most_samples = panel.plot, max(_MOST_SAMPLES // len(panel.runs), 1)
    screen = panel.screen or Screen(
        sources_for(plot, panel.runs, most_samples), sources_for(plot.over, panel.runs, most_samples)
    )
    palette = screen.palette or palette
    if _is_square(panel):
        ax.set_box_aspect(1)
    if isinstance(plot, HeatMap | Confusion):
        grid = Grid(plot, palette)
        for source in screen.sources.values():
            grid.take(source)
        paint_grid(ax, grid, screen)
        if not plot.over or grid.notice:
            return [], ""
        signs = paint_lines(ax, lines := LineSeries(plot.over, palette), Screen(screen.over, {}))
        return signs, lines.heading
    assert isinstance(plot, Line)
    lines = LineSeries(
        plot,
        palette,
        run_labels=drawing.labels,
        in_order=drawing.in_order,
        name_runs=drawing.name_runs or again,
        by_unit=screen.by_unit,
    )
    signs = paint_lines(ax, lines, screen)
    ax.autoscale_view()
    for name, axis, points in zip("xy", (ax.xaxis, ax.yaxis), size_of(ax), strict=True):
        scale = (name == "y" and screen.y_scale) or lines.scale(name)
        if limits := getattr(screen, name) or (scale.names and (-0.5, len(scale.names) - 0.5)):
            ax.set(**{f"{name}lim": limits})
        label_axis(axis, scale, points)
    return signs, drawing.legend_heading or lines.heading


def _finish(ax: Axes, signs: list[Any], heading: str, keep_limits: bool = False) -> None:
    labelled = {label: handle for handle, label in zip(*ax.get_legend_handles_labels(), strict=True)}.values()
    guides = [each for each in labelled if getattr(each, "get_color", str)() is GUIDE]
    add_legend(
        ax,
        [each for each in labelled if each not in guides],
        guides + signs,
        heading,
        beneath=bool(ax.images),
        keep_limits=keep_limits,
    )


def _say_simulated(ax: Axes) -> None:
    """Write "simulated" along the right edge, where neither a title nor a legend can replace or cover it."""
    if not any(text.get_text() == "simulated" for text in ax.texts):
        place: dict[str, Any] = {"xycoords": "axes fraction", "textcoords": "offset points", "color": GUIDE}
        if ax.child_axes:  # a colour bar is there
            ax.annotate("simulated", (1, 0), (-2, 2), ha="right", va="bottom", backgroundcolor="white", **place)
        else:
            ax.annotate("simulated", (1, 1), (2, 0), ha="left", va="top", rotation=270, **place)
