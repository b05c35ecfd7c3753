"""Painting one plot onto matplotlib's axes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from labrc.figures.colours import FLAGGED, GAP, GUIDE
from labrc.figures.grids import Grid
from labrc.figures.naming import short
from labrc.figures.paper_axes import label_axis, literal, size_of
from labrc.figures.series import LineSeries, Series, arrow_rows
from labrc.figures.sources import Floats, Source
from labrc.figures.thinning import Thinned, cells_of

_DASHES = ("-", "--", ":", "-.")
_MOST_POINTS = 120_000  # of all the lines in a panel, before they are thinned
_MOST_VECTOR_POINTS = 25_000  # in a panel. With more, its data become an image, and its axes and text stay as they are
_MARKER_COST = 6  # a marker takes the room of so many points of a line in a file
_MOST_BARS = 60  # on one curve. More become a band
_MOST_WRITTEN = 20  # classes of a confusion matrix whose counts are written out


class _Curve:
    """What is kept of a series for painting."""

    def __init__(self, series: Series, curves: int, log: tuple[bool, bool]) -> None:
        most, columns = max(_MOST_POINTS // curves // 6, 1000), int(np.clip(15_000 // curves, 300, 1500))
        self.points = Thinned(most, columns, log, joined=series.style not in ("points", "goal"))
        self.rings = Thinned(most, columns, log, joined=False)
        self.crosses = Thinned(200, columns, (log[0], False), joined=False)
        self.errors: list[Floats] = []  # x, y and the error, as rows


def paint_lines(ax: Axes, lines: LineSeries, sources: Mapping[str, Source], over: Mapping[str, Source]) -> list[Any]:
    """Paint the series, and give what the legend needs for the signs among them. The curves carry their own labels."""
    curves: dict[Series, _Curve] = {}
    gaps: list[tuple[float, float]] = []
    for pieces in lines.take(sources, over):
        log = lines.is_log("x"), lines.is_log("y")
        share = len(sources) * max(len(lines.plot.ys), sum(len(piece.ys) for piece in pieces))
        for piece in pieces:
            gaps += piece.gaps[: 500 - len(gaps)]
            for series, y in piece.ys.items():
                curve = curves.get(series) or curves.setdefault(series, _Curve(series, max(share, 1), log))
                if (crossed := np.isinf(y)).any():
                    curve.crosses.extend(piece.x[crossed], np.zeros(np.count_nonzero(crossed)))
                    y = np.where(crossed, np.nan, y)
                curve.points.extend(piece.x, y)
                if series in piece.ringed:
                    curve.rings.extend(piece.x[rings := np.isfinite(piece.ringed[series])], y[rings])
                if series in piece.errors:
                    curve.errors.append(np.array([piece.x, y, piece.errors[series]])[:, :: 1 + len(y) // 2000])
    lines.dress()
    for axis in "xy":
        if lines.is_log(axis) and any(np.isfinite(getattr(c.points, axis)).any() for c in curves.values()):
            ax.set(**{f"{axis}scale": "log"})
    _paint_curves(ax, curves, large=bool(lines.named_points))
    if lines.is_log("y") and not lines.is_log("x") and lines.plot.arrows:
        _leave_out_zero_bias(ax, [curve.points for curve in curves.values()])
    crosses = np.concatenate([np.empty(0), *(curve.crosses.x for curve in curves.values())])
    if len(crosses):
        crosses = crosses[np.unique(cells_of(crosses, 150), return_index=True)[1]]
        top = {"transform": ax.get_xaxis_transform(), "clip_on": False, "scaley": False}
        ax.plot(crosses, np.ones(len(crosses)), "x", color=FLAGGED, markersize=3.5, markeredgewidth=0.7, **top)
    for x, y, name in lines.named_points:
        beneath: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top", "in_layout": False}
        ax.annotate(literal(short(name, 12)), (x, y), (0, -5), size="x-small", **beneath)
        ax.margins(0.12)
    for start, end in set(gaps):
        ax.axvspan(start, end, color=GAP, linewidth=0.5, zorder=0)
    for guide in lines.guides:
        for position in guide.positions:
            look = {"color": GUIDE, "linewidth": 0.7, "linestyle": _DASHES[guide.dashes], "zorder": 1.8}
            (ax.axvline if guide.upright else ax.axhline)(position, label=literal(guide.label), **look)
    if not any(np.isfinite(curve.points.y).any() for curve in curves.values()) and not ax.images:
        say(ax, "Nothing to draw" if curves else "No data")
    fit_dashes = next((series.dashes for series in curves if series.style == "fit" and not series.label), 0)
    looks: dict[str, dict[str, Any]] = {
        "ring": {"marker": "o", "markerfacecolor": "white", "markersize": 3.5, "markeredgewidth": 0.6},
        "cross": {"marker": "x", "color": FLAGGED, "markersize": 3.5, "markeredgewidth": 0.7},
        "bar": {"marker": "|", "markersize": 7, "markeredgewidth": 0.7},
        "fit": {"linestyle": _DASHES[fit_dashes], "linewidth": 0.7},
    }
    return [
        Line2D([], [], label=literal(text), **{"color": "black", "linestyle": "", **looks[sign]})  # type: ignore[arg-type]
        if sign in looks
        else Patch(color=GAP, label=text)
        for sign, text in lines.signs.items()
    ]


def _paint_curves(ax: Axes, curves: Mapping[Series, _Curve], large: bool) -> None:
    """Curves that look alike become one line with breaks, since thousands of separate ones are slow."""
    alike: dict[tuple[str, str, int, str], list[_Curve]] = defaultdict(list)
    for series, curve in curves.items():
        style = series.style if curve.points.joined or series.style == "goal" else "points"
        style = "line" if style == "both" and len(curve.points.x) > 300 else style
        alike[series.label, series.colour, series.dashes, style].append(curve)
    count = dict.fromkeys(("points", "both"), 0) | {"all": 0, "rings": sum(len(c.rings.x) for c in curves.values())}
    for (*_, style), group in alike.items():
        for key in (style, "all"):
            count[key] = count.get(key, 0) + sum(len(curve.points.x) for curve in group)
    dots = count["points"] + count["both"]
    raster = count["all"] + _MARKER_COST * (dots + count["rings"]) > _MOST_VECTOR_POINTS
    size = 7.0 if large else 3.2 if dots <= 150 else 2.2 if dots <= 3000 else 1.0
    width = 1.0 if count["all"] < 3000 and len(curves) <= 12 else 0.6
    scattered = [key for key in alike if key[3] == "points"]
    coincide = (
        len({series.group for series in curves}) == 1
        and 1 < len(scattered) <= 3
        and dots <= 60
        and _coincide([c.points for key in scattered for c in alike[key]])
    )
    for key, group in alike.items():
        label, colour, dashes, style = key
        x, y = _joined([curve.points for curve in group])
        look: dict[str, Any] = {"color": colour, "rasterized": raster, "markeredgewidth": 0, "markersize": size}
        look |= {"linestyle": "" if style == "points" else _DASHES[dashes], "linewidth": width, "marker": ""}
        if style in ("points", "both"):
            look["marker"] = "os^D"[dashes]
            if style == "points" and coincide:  # as a score and its control often do
                look["markersize"] += 1.6 * (len(scattered) - 1 - scattered.index(key))
            if ax.images:
                look |= {"markeredgecolor": "black", "markeredgewidth": 0.4, "markersize": 1.5 * size}
        elif style == "line" and (alone := _standing_alone(x, y)).any():  # which a line cannot show
            look |= {"marker": "o", "markevery": alone.tolist()}
        elif style == "goal":
            look |= {"linestyle": "", "marker": "_", "markersize": 12, "markeredgewidth": 0.8, "zorder": 1.8}
        elif style != "line":
            look |= {"linewidth": 0.7, "zorder": 2.2 if style == "fit" else 1.8}
        if style == "fit" and any(
            s.colour == colour and s.style != "fit" and (s.style == "line" or len(c.points.x) > 100)
            for s, c in curves.items()
        ):
            look["color"] = "black"  # in their own colour, a line or dense points would hide it
        ax.plot(
            x,
            y,
            clip_on=not ax.images,
            scalex=not ax.images,
            scaley=not ax.images,
            label=literal(label) or None,
            **look,
        )
        if any(len(curve.rings.x) for curve in group):
            ring: dict[str, Any] = {
                "markerfacecolor": "white",
                "markersize": min(size + 0.4, 3.0),
                "markeredgewidth": 0.5,
            }
            ax.plot(*_joined([curve.rings for curve in group]), "o", color=colour, rasterized=raster, **ring)
        for x, y, error in (np.concatenate(curve.errors, axis=1) for curve in group if curve.errors):
            if len(x) > _MOST_BARS and style != "points":
                ax.fill_between(x, y - error, y + error, color=colour, alpha=0.25, linewidth=0, rasterized=raster)
            else:
                ax.errorbar(
                    x, y, error, fmt="none", color=colour, elinewidth=0.6, capsize=1.5, capthick=0.6, rasterized=raster
                )
    for series, curve in curves.items():
        x, y = curve.points.x, curve.points.y
        for before, row, after in arrow_rows(len(x)) if series.arrows and curve.points.joined else ():
            if np.isfinite([x[[before, row, after]], y[[before, row, after]]]).all():
                _paint_arrow(
                    ax,
                    *(np.array([x[each], y[each]]) for each in (before, row, after)),
                    series.colour if len(curves) < 6 else "black",
                )


def _leave_out_zero_bias(ax: Axes, curves: list[Thinned]) -> None:
    """A loop's current at 0 V is noise, which on a log axis would take decades of room from the loop."""
    if curves and len(ax.lines) <= 2 * len(curves):
        x, y = _joined(curves)
        biased = y[(x != 0) & np.isfinite(y)]
        if len(biased) > 0.9 * np.isfinite(y).sum() and biased.min() > 30 * np.nanmin(y):
            ax.dataLim.y0 = biased.min() / 3


def _paint_arrow(ax: Axes, before: Floats, at: Floats, after: Floats, colour: str) -> None:
    before, middle, after = ax.transScale.transform([before, at, after])
    if (before != after).any():
        tail = ax.transScale.inverted().transform(middle - 0.02 * (after - before))
        head = {"arrowstyle": "-|>", "color": colour, "linewidth": 0, "mutation_scale": 13, "shrinkA": 0, "shrinkB": 0}
        ax.annotate("", tuple(at), tuple(tail), arrowprops=head).set_in_layout(False)


def _joined(curves: list[Thinned]) -> tuple[Floats, Floats]:
    x, y = (np.concatenate([np.append(getattr(curve, axis), np.nan) for curve in curves])[:-1] for axis in "xy")
    return x, y


def _coincide(curves: list[Thinned]) -> bool:
    x, y = _joined(curves)
    cells = (cells_of(x, 80) * 100 + cells_of(y, 80))[np.isfinite(x) & np.isfinite(y)]
    return len(set(cells.tolist())) < len(cells)


def _standing_alone(x: Floats, y: Floats) -> Any:
    whole = np.pad(np.isfinite(x) & np.isfinite(y), 1)
    return whole[1:-1] & ~whole[:-2] & ~whole[2:]


def paint_grid(ax: Axes, grid: Grid) -> None:
    if grid.notice:
        say(ax, grid.notice)
        return
    cells, (width, height) = grid.cells(), size_of(ax)
    left, bottom, across, up = cells.rectangle
    image = ax.imshow(
        cells.values.T,
        cmap=LinearSegmentedColormap.from_list("", cells.colours),
        vmin=cells.levels[0],
        vmax=cells.levels[1],
        origin="lower",
        extent=(left, left + across, bottom, bottom + up),
        aspect="auto",
        interpolation="none" if cells.values.size < 250_000 else "antialiased",
    )
    ax.set(xlim=(left, left + across), ylim=(bottom + up, bottom) if grid.y_down else (bottom, bottom + up))
    if grid.counts or grid.plot.square:
        width = height = min(width, height)
    label_axis(ax.xaxis, cells.x, 0.85 * width)
    label_axis(ax.yaxis, cells.y, height)
    if grid.counts and len(cells.values) <= _MOST_WRITTEN:
        longest = max(len(f"{value:.6g}") for value in cells.values.flat)
        font = min(float(ax.xaxis.label.get_fontsize()), width / len(cells.values) / (0.7 * longest + 0.4))
        for (column, row), value in np.ndenumerate(cells.values):
            if value:
                ink = "white" if value > 0.55 * cells.levels[1] else "black"
                ax.text(column, row, f"{value:.6g}", color=ink, size=font, ha="center", va="center", in_layout=False)
    elif not (cells.z.names and grid.plot.over):  # there the legend of the examples names the classes
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.045, 1)))
        label_axis(bar.ax.yaxis, cells.z, height)


def say(ax: Axes, notice: str) -> None:
    ax.text(0.5, 0.5, notice, transform=ax.transAxes, ha="center", va="center", color=GUIDE)
