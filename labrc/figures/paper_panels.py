"""Painting one plot onto matplotlib's axes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from labrc.figures.colours import FLAGGED, GAP, GUIDE, blend
from labrc.figures.drawing import Screen
from labrc.figures.grids import Grid
from labrc.figures.naming import short
from labrc.figures.paper_axes import label_axis, literal, size_of
from labrc.figures.pieces import Piece, Series
from labrc.figures.series import LineSeries, arrow_rows
from labrc.figures.sources import Floats
from labrc.figures.thinning import Thinned, cells_of, without_hidden

_DASHES = ("-", "--", ":", "-.")
_MOST_POINTS = 120_000  # of all the lines in a panel, before they are thinned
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


def paint_lines(ax: Axes, lines: LineSeries, screen: Screen) -> list[Any]:
    """Paint the series, and give what the legend needs for the signs among them. The curves carry their own labels."""
    curves: dict[Series, _Curve] = {}
    gaps: list[tuple[float, float]] = []
    for pieces in lines.take(screen.sources, screen.over):
        log = lines.is_log("x"), lines.is_log("y")
        share = len(screen.sources) * max(len(lines.plot.ys), sum(len(piece.ys) for piece in pieces))
        for piece in (_within(piece, *screen.x) for piece in pieces) if screen.x else pieces:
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
    curves = {series: curve for series, curve in curves.items() if series.name not in screen.hidden}
    keys = [key for key in lines.short_legend() if any(series in curves for series in key.series)]
    for series in (series for key in keys for series in key.series):
        series.label = ""
    for axis in "xy":
        if lines.is_log(axis) and any(np.isfinite(getattr(c.points, axis)).any() for c in curves.values()):
            ax.set(**{f"{axis}scale": "log"})
    _paint_curves(ax, curves, bool(lines.named_points), screen.most_vector)
    if lines.is_log("y") and not lines.is_log("x") and lines.plot.arrows:
        _leave_out_zero_bias(ax, [curve.points for curve in curves.values()])
    crosses = np.concatenate([np.empty(0), *(curve.crosses.x for curve in curves.values())])
    if len(crosses):
        crosses = crosses[np.unique(cells_of(crosses, 150), return_index=True)[1]]
        top: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False, "scaley": False}
        ax.plot(crosses, np.ones(len(crosses)), "x", color=FLAGGED, markersize=3.5, markeredgewidth=0.7, **top)
    for across, up, name in lines.named_points:
        beneath: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "top", "in_layout": False}
        ax.annotate(literal(short(name, 12)), (across, up), (0, -5), size="x-small", **beneath)
        ax.margins(0.12)
    for start, end in set(gaps):
        ax.axvspan(start, end, color=GAP, linewidth=0.5, zorder=0)
    for guide in lines.guides:
        for position in guide.positions:
            look: dict[str, Any] = {"color": GUIDE, "linewidth": 0.7, "linestyle": _DASHES[guide.dashes], "zorder": 1.8}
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
        Line2D([], [], label=literal(key.label), color=key.colour, lw=1, ls=_DASHES[key.dashes]) for key in keys
    ] + [
        Line2D([], [], label=literal(text), **{"color": "black", "linestyle": "", **looks[sign]})
        if sign in looks
        else Patch(color=GAP, label=text)
        for sign, text in lines.signs.items()
    ]


def _within(piece: Piece, low: float, high: float) -> Piece:
    """The piece without the rows that a zoom leaves out, so that thinning spends all its points on what is seen."""
    sides = np.pad((piece.x > high).view(np.int8) - (piece.x < low), 1, "edge")
    # A row is needed if it is inside, or if a line from it reaches in. So are the ends, which join the next piece.
    needed = (sides[1:-1] == 0) | (sides[1:-1] != sides[:-2]) | (sides[1:-1] != sides[2:])
    needed[[0, -1]] = True
    ys, ringed, errors = (
        {key: y[needed] for key, y in each.items()} for each in (piece.ys, piece.ringed, piece.errors)
    )
    return Piece(piece.track, piece.x[needed], ys, ringed, errors, piece.gaps)


class _Look(NamedTuple):
    label: str
    colour: str
    dashes: int
    style: str


def _paint_curves(ax: Axes, curves: Mapping[Series, _Curve], large: bool, most_vector: int) -> None:
    """Paint the curves with their markers, error bars and arrows.

    Curves that look alike become one line with breaks, since thousands of separate ones are slow.
    """
    alike: dict[_Look, list[_Curve]] = defaultdict(list)
    for series, curve in curves.items():
        style = series.style if curve.points.joined or series.style == "goal" else "points"
        style = "line" if style == "both" and len(curve.points.x) > 300 else style
        alike[_Look(series.label, series.colour, series.dashes, style)].append(curve)
    points = {look: _joined([curve.points for curve in group]) for look, group in alike.items()}
    count = sum(len(x) for x, _ in points.values())
    dots = sum(len(x) for look, (x, _) in points.items() if look.style in ("points", "both"))
    raster = count + _MARKER_COST * (dots + sum(len(curve.rings.x) for curve in curves.values())) > most_vector
    solid = [look for look in points if (look.style, look.dashes) == ("line", 0)]
    if count > _MOST_POINTS and solid:
        log = ax.get_xscale() == "log", ax.get_yscale() == "log"
        points.update(zip(solid, without_hidden([points[look] for look in solid], log), strict=True))
    size = 7.0 if large else 3.2 if dots <= 150 else 2.2 if dots <= 3000 else 1.0
    usual = {"rasterized": raster, "markersize": size, "linewidth": 1.0 if count < 3000 and len(curves) <= 12 else 0.6}
    # A score and its control often coincide. Then each dot leaves a rim of the one beneath it.
    stacked = [look for look in alike if look.style == "points"][::-1]
    is_few = len({series.group for series in curves}) == 1 and 1 < len(stacked) <= 3 and dots <= 60
    stacked = stacked if is_few and _coincide([curve.points for look in stacked for curve in alike[look]]) else []
    dense = {
        look.colour for look in alike if look.style == "line" or (look.style != "fit" and len(points[look][0]) > 100)
    }
    for look, group in alike.items():
        settings: dict[str, Any] = usual | _settings_for(look, *points[look])
        if look in stacked:
            settings["markersize"] = size + 1.6 * stacked.index(look)
        if look.style == "fit" and look.colour in dense:  # in their own colour, those data would hide it
            settings["color"] = blend((look.colour, "#000000"), 0.55)
        if ax.images:
            settings |= {"markeredgecolor": "black", "markeredgewidth": 0.4, "markersize": 1.5 * size}
            settings |= dict.fromkeys(("clip_on", "scalex", "scaley"), False)
        ax.plot(*points[look], **settings)
        _paint_rings_and_bars(ax, group, look, min(size + 0.4, 3.0), raster)
    for series, curve in curves.items():
        if series.arrows and curve.points.joined:
            _paint_arrows(ax, curve.points, series.colour if len(curves) < 9 else "black")


def _settings_for(look: _Look, x: Floats, y: Floats) -> dict[str, Any]:
    settings: dict[str, Any] = {"label": literal(look.label) or None, "color": look.colour, "markeredgewidth": 0}
    settings |= {"linestyle": "" if look.style in ("points", "goal") else _DASHES[look.dashes], "marker": ""}
    if look.style in ("points", "both"):
        return settings | {"marker": "os^D"[look.dashes]}
    if look.style == "goal":
        return settings | {"marker": "_", "markersize": 12, "markeredgewidth": 0.8, "zorder": 1.8}
    if look.style != "line":
        return settings | {"linewidth": 0.7, "zorder": 2.2 if look.style == "fit" else 1.8}
    alone = _standing_alone(x, y)  # points with no neighbour, which a line cannot show
    return settings | ({"marker": "o", "markevery": alone.tolist()} if alone.any() else {})


def _paint_rings_and_bars(ax: Axes, curves: list[_Curve], look: _Look, ring_size: float, raster: bool) -> None:
    shared: dict[str, Any] = {"color": look.colour, "rasterized": raster}
    if any(len(curve.rings.x) for curve in curves):
        x, y = _joined([curve.rings for curve in curves])
        ax.plot(x, y, "o", markerfacecolor="white", markersize=ring_size, markeredgewidth=0.5, **shared)
    for x, y, error in (np.concatenate(curve.errors, axis=1) for curve in curves if curve.errors):
        if len(x) > _MOST_BARS and look.style != "points":
            ax.fill_between(x, y - error, y + error, alpha=0.25, linewidth=0, **shared)
        else:
            ax.errorbar(x, y, np.abs(error), fmt="none", elinewidth=0.6, capsize=1.5, capthick=0.6, **shared)


def _leave_out_zero_bias(ax: Axes, curves: list[Thinned]) -> None:
    """Keep a loop's current at 0 V from setting the lower limit of a logarithmic y axis.

    That current is noise, and would take decades of room from the loop.
    """
    if curves and len(ax.lines) <= 2 * len(curves):
        x, y = _joined(curves)
        biased = y[(x != 0) & np.isfinite(y)]
        if len(biased) > 0.9 * np.isfinite(y).sum() and biased.min() > 30 * np.nanmin(y):
            ax.dataLim.y0 = biased.min() / 3


def _paint_arrows(ax: Axes, curve: Thinned, colour: str) -> None:
    head = {"arrowstyle": "-|>", "color": colour, "linewidth": 0, "mutation_scale": 13, "shrinkA": 0, "shrinkB": 0}
    for rows in arrow_rows(len(curve.x)):
        before, at, after = ax.transScale.transform(np.column_stack([curve.x[rows], curve.y[rows]]))
        if np.isfinite([before, at, after]).all() and (before != after).any():
            tip, tail = ax.transScale.inverted().transform([at, at - 0.02 * (after - before)])
            ax.annotate("", tuple(tip), tuple(tail), arrowprops=head).set_in_layout(False)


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


def paint_grid(ax: Axes, grid: Grid, screen: Screen) -> None:
    """Paint a heat map or a confusion matrix, with a colour bar or with the counts written into its cells."""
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
    ax.set(
        xlim=screen.x or (left, left + across), ylim=(screen.y or (bottom, bottom + up))[:: -1 if grid.y_down else 1]
    )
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
                ax.text(
                    column,
                    row,
                    f"{value:.6g}",
                    color=ink,
                    size=font,
                    ha="center",
                    va="center",
                    in_layout=False,
                    clip_on=True,
                )
    elif not (cells.z.names and grid.plot.over):  # there the legend of the examples names the classes
        bar = ax.figure.colorbar(image, cax=ax.inset_axes((1.03, 0, 0.045, 1)))
        label_axis(bar.ax.yaxis, cells.z, height)


def say(ax: Axes, notice: str) -> None:
    ax.text(0.5, 0.5, notice, transform=ax.transAxes, ha="center", va="center", color=GUIDE)
