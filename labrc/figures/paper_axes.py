"""matplotlib's axes as a physicist labels them, with a legend that covers no data."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.font_manager import FontProperties
from matplotlib.transforms import ScaledTranslation

from labrc.figures.naming import Scale, prefixed, short, typeset
from labrc.figures.sources import spread

_RAISED = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_LETTER = 0.58  # the usual width of a letter, as a share of the font's size
_PLACES: dict[
    Any, tuple[float, float]
] = {  # as shares of the room that a legend leaves free, from the left and from the bottom
    "upper right": (1, 1),
    "upper left": (0, 1),
    "lower right": (1, 0),
    "lower left": (0, 0),
    "center right": (1, 0.5),
    "center left": (0, 0.5),
    "upper center": (0.5, 1),
    "lower center": (0.5, 0),
}


def literal(text: str) -> str:
    """Escape a text, so that matplotlib takes it neither for a formula nor, by a leading _, for a label to hide."""
    text = "".join(letter if letter.isprintable() or letter == "\n" else " " for letter in text)
    return " " * text.startswith("_") + text.replace("$", r"\$")


def wrapped(text: str, points: float, font_size: float) -> str:
    """The text, escaped and broken into at most four lines that are each about `points` wide or less."""
    return literal(textwrap.fill(text, max(int(points / (_LETTER * font_size)), 12), max_lines=4, placeholder=" …"))


def size_of(ax: Axes) -> tuple[float, float]:
    """The width and height of the axes, in points."""
    box = ax.get_window_extent()
    return box.width * 72 / ax.figure.dpi, box.height * 72 / ax.figure.dpi


class _Prefixed(ticker.Formatter):
    """Writes the ticks in the prefixed unit that the axis's label names, such as nA. The data stay in SI units."""

    def __init__(self, factor: float, log: bool) -> None:
        self.factor, self.log = factor, log

    def __call__(self, value: float, _position: int | None = None) -> str:
        return str(self.fix_minus(f"{value * self.factor + 0.0:.10g}"))

    def format_ticks(self, values: list[float]) -> list[str]:
        scaled = np.multiply(values, self.factor)
        if len(scaled) < 2 or self.log:
            return [self(value) for value in values]
        if not 1e-4 <= np.abs(scaled).max() < 1e7:
            return [self(value * (abs(value) > 1e-9 * np.ptp(values))) for value in values]
        step = np.abs(np.diff(scaled)).min()
        places = next((n for n in range(12) if np.abs(scaled.round(n) - scaled).max() <= 1e-3 * step), 12)
        return [self.fix_minus(f"{round(value, places) + 0.0:.{places}f}") for value in scaled.tolist()]


def _power_of_ten(value: float, _position: int | None = None) -> str:
    digit, _, power = f"{value:.0e}".partition("e")
    return f"{digit}×" * (digit != "1") + "10" + str(int(power)).translate(_RAISED)


def label_axis(axis: Any, scale: Scale, points: float) -> None:
    """Set the ticks and the label of an axis, once the data have set its range. `points` is about its length."""
    low, high = sorted(axis.get_view_interval())
    font, level = axis.label.get_fontsize(), axis.axis_name == "x"
    ticks, (factor, unit) = (
        int(np.clip(points / font / (4.2 if level else 2.6), 3, 8)),
        prefixed(max(-low, high), scale.unit),
    )
    if scale.names:
        names = [short(name) for name in scale.names]
        slanted = level and (max(map(len, names)) + 1) * _LETTER * font * len(names) > points
        step = math.ceil(len(names) / max(points / font / 1.25, 2))
        turned = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if slanted else {}
        places = [place for place in range(0, len(names), step) if low <= place <= high]
        axis.set_ticks(places, [literal(names[place]) for place in places], **turned)
    elif axis.get_scale() == "log" and high > 200 * low:
        axis.set_major_locator(ticker.LogLocator(numticks=ticks + 2))
        axis.set_major_formatter(_power_of_ten)
        unit = scale.unit
    else:
        if axis.get_scale() == "log" and high > 8 * low:
            axis.set_major_locator(
                ticker.LogLocator(
                    subs=(1, 2, 5) if high < 10 ** (ticks / 3) * low or high < 12 * low else (1, 3), numticks=99
                )
            )
        else:
            axis.set_major_locator(
                ticker.MaxNLocator(
                    ticks - (high * factor >= 1e4),
                    steps=[1, 2, 5, 10],
                    integer=scale.whole,
                    min_n_ticks=2 - scale.whole,
                )
            )
        axis.set_major_formatter(_Prefixed(factor, axis.get_scale() == "log"))
    axis.set_minor_formatter(ticker.NullFormatter())
    text = scale.title + (f" ({typeset(unit)})" if unit and not scale.names else "")
    axis.set_label_text(wrapped(text, points + 3 * font, font))


def add_legend(
    ax: Axes,
    named: Sequence[Any],
    signs: Sequence[Any],
    heading: str,
    *,
    beneath: bool = False,
    keep_limits: bool = False,
) -> None:
    """Add a legend where it covers no data, in a corner or at an edge of the panel.

    If no such place is free, the y axis is extended to make room, or the legend goes beneath the panel.

    Of many `named` curves, a few are listed. `signs` are always listed.
    """
    width, height = size_of(ax)
    if len(named) > (16 if width > 200 and all(len(each.get_label()) < 7 for each in named) else 12):
        shown = [named[number] for number in spread(len(named), 6)]
        named, heading = shown, f"{heading} ({len(shown)} of {len(named)} named)".strip()
    if not (handles := [*named, *signs]):
        return
    font = 0.9 * FontProperties(size=ax.xaxis.label.get_fontsize()).get_size_in_points()
    look: dict[str, Any] = {"handles": handles, "title": wrapped(heading, width, font) or None, "fancybox": False}
    look |= {"edgecolor": "#cccccc", "framealpha": 0.8}  # without a frame, its dots would pass for data
    look |= {"fontsize": font, "title_fontsize": font, "alignment": "left", "handlelength": 1.7, "handletextpad": 0.5}
    look |= {"labelspacing": 0.25, "columnspacing": 1.0, "borderaxespad": 0.3, "borderpad": 0.3}
    entry = (max(len(handle.get_label()) for handle in handles) * _LETTER + 3.2) * font
    most_columns = int(np.clip(width // entry, 1, len(handles)))
    points = np.concatenate(
        [np.empty((0, 2)), *(_covered_by(line, ax) for line in ax.lines if not _is_upright(line, ax))]
    )
    points = np.argwhere(np.histogramdd(points, bins=100, range=[(0, 1.001)] * 2)[0]) / 100 + 0.005
    for columns in () if beneath else dict.fromkeys([1, min(2, most_columns), most_columns]):
        legend = ax.legend(**look, ncols=columns, loc="upper center")
        legend.set_in_layout(False)
        legend.get_frame().set_linewidth(0.4)
        box = legend.get_window_extent()
        size = (np.array([box.width, box.height]) * 72 / ax.figure.dpi + 0.8 * font) / (width, height)
        for place, shares in _PLACES.items() if size.max() < 1 else ():
            corner = (1 - size) * shares
            if not ((points >= corner) & (points <= corner + size)).all(axis=1).any():
                legend.set_loc(place)
                return
    if not (beneath or keep_limits) and size[0] < 1.05 and size[1] < 0.55:
        scale = ax.yaxis.get_transform()
        low, high = scale.transform(np.array(ax.get_ylim()))
        low, high = scale.inverted().transform(np.array([low, low + (high - low) * 0.97 / (1 - size[1])]))
        ax.set_ylim(low, high, auto=None)
        return
    below = (ax.get_window_extent().y0 - ax.xaxis.get_tightbbox().y0) / ax.figure.dpi  # type: ignore[union-attr]
    anchor = ax.transAxes + ScaledTranslation(0, -below, ax.figure.dpi_scale_trans)
    look["frameon"] = False
    ax.legend(**look, ncols=most_columns, loc="upper center", bbox_to_anchor=(0.5, 0), bbox_transform=anchor)


def _is_upright(line: Any, ax: Axes) -> bool:
    return line.get_transform() is ax.get_xaxis_transform() and line.get_linestyle() != "None"


def _covered_by(line: Any, ax: Axes) -> Any:
    """Points along a line, as shares of the panel's width and height."""
    with np.errstate(all="ignore"):
        points = ax.transAxes.inverted().transform(line.get_transform().transform(line.get_xydata()))
        if line.get_linestyle() == "None" or len(points) < 2:
            return points
        shares = np.linspace(0, 1, int(np.clip(4000 // len(points), 1, 40)), endpoint=False)[:, None, None]
        return np.concatenate([points, *(points[:-1] + shares[1:] * np.diff(points, axis=0))])
