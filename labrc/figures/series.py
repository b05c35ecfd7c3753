"""A `Line` as labelled series: which curves there are, their points, their names and their colours.

Both matplotlib and the window paint from this. It keeps no points: it hands them on in pieces, as the tables grow.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.figures import overlays
from labrc.figures.colours import Palette, in_order
from labrc.figures.naming import MEASURES, Scale, capitalised, shared_title, short, spoken, told_apart
from labrc.figures.pieces import Guide, Piece, Series
from labrc.figures.sources import BLOCK_ROWS, Categories, Floats, Source, as_numbers, is_text, is_true, spread
from labrc.runfile.declarations import Line, Style
from labrc.shot.response import IN_COMPLIANCE

MOST_GROUPS = 400  # further values of `by` share the last curve
MOST_ELEMENTS = 8  # of a vector column
_MOST_NAMED = 150  # points
_MOST_EVENTS = 200  # under one label
_MOST_WITH_ARROWS = 3  # curves. With more than this, only the first and the last get arrowheads
_GREY = ("threshold", "goal")


class LineSeries:
    """The series of one plot, for any number of runs.

    run_labels: for each source, what the legend calls it. Sources with the same label look the same.
    in_order:   whether the runs are sorted by a number, so that their colours should run in order too.
    name_runs:  whether the legend names even a single run.
    by_unit:    whether the y axis is named for what it measures, and the legend names even a single column.
    """

    def __init__(
        self,
        plot: Line,
        palette: Palette | None = None,
        *,
        run_labels: Mapping[str, str] | None = None,
        in_order: bool = False,
        name_runs: bool = False,
        by_unit: bool = False,
    ) -> None:
        self.plot, self._palette = plot, palette or Palette()
        self._run_labels, self._in_order, self._by_unit = run_labels or {}, in_order, by_unit
        self._name_runs = name_runs
        self._layers = [plot, *filter(None, [plot.over])]
        self._series: dict[tuple[str, int, int, str, Style], Series] = {}
        self._taken: dict[tuple[int, str], int] = {}
        self._last_x: dict[Hashable, float] = {}
        self._units: list[dict[str, str]] = [{}, {}]
        self._groups = [Categories(), Categories()]
        self._grouped: set[tuple[int, str]] = set()  # the layers and sources that have the column `by`
        self._names = {"x": Categories(), "y": Categories()}
        self._whole, self._negative = {"x": True, "y": True}, {"x": False, "y": False}
        self._events: dict[str, list[float]] = {}
        self.signs: dict[str, str] = {}  # what the legend says of a ring, a gap, a cross, a bar and a fit
        self.named_points: list[tuple[float, float, str]] = []
        self.heading = ""  # of the legend
        self._keys: list[overlays.Key] = []

    def take(self, sources: Mapping[str, Source], over: Mapping[str, Source] | None = None) -> Iterator[list[Piece]]:
        """The rows that are new, a block at a time. The caller may stop after any block, and carry on later."""
        for layer, tables in enumerate((sources, over or {})):
            for label, source in tables.items():
                self._units[layer].update(source.units)
                for start in range(self._taken.get((layer, label), 0), source.rows, BLOCK_ROWS):
                    stop = self._taken[layer, label] = min(start + BLOCK_ROWS, source.rows)
                    yield list(self._pieces(layer, label, source, start, stop))

    def _pieces(self, layer: int, label: str, source: Source, start: int, stop: int) -> Iterator[Piece]:
        """Read the rows from `start` to `stop` of one table, and yield a piece for each group and threshold column."""
        plot = self._layers[layer]

        def read(name: str | None) -> Any:
            return source.read(name, start, stop) if name and name in source.units else None

        def series(group: int, column: str, style: Style) -> Series:
            if style == plot.style and plot.styles:
                value = str(list(self._groups[layer].codes)[group]) if plot.by in source.units else ""
                style = plot.styles.get(column) or plot.styles.get(value) or style
            key = (label, layer, group, column, style)
            return self._series.get(key) or self._series.setdefault(key, Series(*key))

        x = source.read(plot.x, start, stop)
        x = self._positions(x if x.ndim == 1 else x[:, 0], "x")
        ys: dict[tuple[str, Style], Floats] = {}
        ringed, errors = {}, {}
        for name in plot.ys:
            # Among raw readings, those whose only flag is compliance get a ring.
            marks, status = read(plot.marks_by_column.get(name)), read(f"{name}.status")
            rings = is_true(marks) if marks is not None else np.zeros(len(x), bool)
            rings = status == IN_COMPLIANCE if marks is None and status is not None else rings
            flags = read(f"{name}_flag")  # beside these, NaN only means that the terminal was not read
            for key, column in _elements(name, source.read(name, start, stop)).items():
                y = self._positions(column, "y")
                if (
                    plot.style != "fit"
                    and (crossed := column != column if flags is None else (flags > 0) & ~rings).any()
                ):
                    y, self.signs["cross"] = np.where(crossed, np.inf, y), "flagged"
                ys[key, plot.style] = y
                if rings.any():
                    ringed[key], self.signs["ring"] = np.where(rings, y, np.nan), plot.marks_mean
                if (bars := read(plot.errors_by_column.get(name))) is not None and (bars > 0).any():
                    errors[key], self.signs["bar"] = as_numbers(bars), plot.errors_mean
            if (fit := read(plot.fits_by_column.get(name))) is not None and np.isfinite(fit).any():
                ys[name, "fit"] = self._positions(fit, "y")
        if (names := read(plot.point_names)) is not None and source.rows <= _MOST_NAMED:
            self.named_points += zip(x.tolist(), next(iter(ys.values())).tolist(), map(str, names), strict=True)
        gaps = read(plot.gaps)
        if plot.by in source.units:
            self._grouped.add((layer, label))
        for group, rows in self._split(layer, read(plot.by)):
            track, own_x = (label, layer, group), x[rows]
            breaks = np.flatnonzero(is_true(gaps[rows])) if gaps is not None else np.empty(0, int)

            def broken(values: Floats, rows: Any = rows, breaks: NDArray[np.intp] = breaks) -> Floats:
                """An empty point before the first row after a gap breaks the curve."""
                return np.insert(values[rows], breaks, np.nan) if len(breaks) else values[rows]

            piece = Piece(
                track,
                np.insert(own_x, breaks, own_x[breaks]) if len(breaks) else own_x,
                {series(group, *key): broken(y) for key, y in ys.items()},
                {series(group, key, plot.style): broken(y) for key, y in ringed.items()},
                {series(group, key, plot.style): broken(y) for key, y in errors.items()},
            )
            for row in breaks.tolist():
                if (before := own_x[row - 1] if row else self._last_x.get(track)) is not None:
                    piece.gaps.append((before, own_x[row]))
                    self.signs["gap"] = "gap"
            self._last_x[track] = own_x[-1]
            yield piece
        for name, at in plot.thresholds.items():
            if isinstance(at, str) and (levels := read(at)) is not None:
                yield Piece((label, layer, name), x, {series(-1, name, "threshold"): self._positions(levels, "y")})
        for name, at in plot.events.items():
            if isinstance(at, str) and (happened := read(at)) is not None:
                known = self._events.setdefault(name, [])
                known += x[is_true(happened) & np.isfinite(x)][: _MOST_EVENTS - len(known)].tolist()

    def _split(self, layer: int, by: NDArray[Any] | None) -> list[tuple[int, Any]]:
        if by is None:
            return [(0, slice(None))]
        codes = self._groups[layer].encode(by if by.ndim == 1 else by[:, 0], MOST_GROUPS)
        order = np.argsort(codes, kind="stable")
        return [(int(codes[rows[0]]), rows) for rows in np.split(order, np.flatnonzero(np.diff(codes[order])) + 1)]

    def _positions(self, values: NDArray[Any], axis: str) -> Floats:
        if is_text(values):
            return self._names[axis].encode(values).astype(float)
        self._whole[axis] &= values.dtype.kind in "biu"
        numbers = as_numbers(values)
        shown = np.abs(numbers) < 1e300  # beyond that, the length of an axis overflows
        if self.plot.log_x if axis == "x" else self.plot.log_y:
            self._negative[axis] |= bool((numbers < 0).any())
            numbers, shown = np.abs(numbers), shown & (numbers != 0)
        return numbers if shown.all() else np.where(shown, numbers, np.nan)

    def is_log(self, axis: str) -> bool:
        return (self.plot.log_x if axis == "x" else self.plot.log_y) and not self._names[axis].codes

    def scale(self, axis: str) -> Scale:
        """What the axis "x" or "y" shows."""
        plot, columns = self.plot, (self.plot.x,) if axis == "x" else self.plot.ys
        units = list(dict.fromkeys(self._units[0].get(name, "") for name in columns))
        title = (axis == "y" and self._by_unit and MEASURES.get(units[0])) or (
            plot.x_name if axis == "x" else plot.y_name
        )
        unit = ", ".join(filter(None, units))
        title = capitalised((title or shared_title(columns, units)).removesuffix(f" ({unit})"))  # as PyMeasure has it
        title = f"|{title}|" if self._negative[axis] else title
        names = [plot.labels.get(name, name) for name in self._names[axis].codes]
        return Scale(title, unit, self.is_log(axis), self._whole[axis] and not unit, names)

    @property
    def guides(self) -> list[Guide]:
        found = []
        for axis, lines in (("y", self.plot.thresholds), ("x", self.plot.events)):
            for number, (label, at) in enumerate(lines.items()):
                positions = (self._events.get(label, []) if axis == "x" else []) if isinstance(at, str) else [float(at)]
                positions = [abs(each) for each in positions if each] if self.is_log(axis) else positions
                if positions:
                    dashes = 1 + (number + (axis == "x")) % 3
                    found.append(Guide(label, tuple(positions), axis == "x", dashes))
        return found

    def dress(self) -> None:
        """Give each series its label, colour and dashes.

        Colours tell runs apart, or in one run its groups, and dashes then tell the columns apart. Overlaid runs keep
        the labels of their groups, unless those are very many, or only count repeats.
        """
        drawn = [each for each in self._series.values() if each.style not in _GREY]
        runs = list(dict.fromkeys(self._run_labels.get(each.source, each.source) for each in drawn))
        by_runs = len(runs) > 1 or self._name_runs
        groups = [self._group_labels(layer) for layer in range(len(self._layers))]
        columns = [list(dict.fromkeys(each.column for each in drawn if each.layer == layer)) for layer in (0, 1)]
        grouped = [plot for plot, names in zip(self._layers, groups, strict=True) if any(names) and not by_runs]
        headings = [spoken(plot.by or "") if plot.by_name is None else plot.by_name for plot in grouped]
        self.heading = capitalised(headings[0]) if headings else ""
        things: dict[Series, Hashable] = {}
        pairs: dict[Series, tuple[str, str]] = {}
        named_groups = [self._with_name(layer, labels) for layer, labels in enumerate(groups)]
        keeps_groups = by_runs and 1 < len(groups[0]) <= overlays.MOST_GROUPS and len(runs) <= overlays.MOST_RUNS
        keeps_groups = keeps_groups and not self._groups_are_repeats()
        for each in drawn:
            plot, several = self._layers[each.layer], len(columns[each.layer]) > 1
            run = self._run_labels.get(each.source, each.source) if by_runs else ""
            group = "" if by_runs else groups[each.layer][each.group]
            column = plot.labels.get(each.column, spoken(each.column))
            named = several or self._by_unit or (each.column in plot.labels and not run and not group)
            own = named_groups[each.layer][each.group]
            own = "" if own in run.split(", ") or (each.layer, each.source) not in self._grouped else own
            kept = own if keeps_groups and not each.layer else ""
            each.label = ", ".join(short(part, 40) for part in (run, group or kept, column * named) if part)
            each.name = ", ".join(filter(None, (run, own, column * named, "fit" * (each.style == "fit"))))
            if not each.layer:
                pairs[each] = run, kept
            # In the window, points have only two shapes, so with more columns each label needs a colour.
            by_dashes = several and bool(run or group) and (plot.style != "points" or len(columns[each.layer]) == 2)
            each.dashes = columns[each.layer].index(each.column) % 4 if by_dashes else 0
            # A curve with no label is known by its axis, so that one quantity keeps its colour.
            things[each] = (run or group) if by_dashes else each.label or self.scale("y").title
        self._pair_fits(things)
        self._palette.fix(self.plot.colours)
        dashed = len(columns[0]) == 1 and all(each.style in ("line", "both") for each in pairs)
        pairs = overlays.two_ways_of(pairs, dashed=dashed) if by_runs else {}
        self._keys = overlays.dress_in_two_ways(pairs, self._palette, dashed=dashed)
        things = {each: thing for each, thing in things.items() if each not in pairs}
        colours = self._colours(list(dict.fromkeys(things.values())), runs if by_runs else groups[0], by_runs)
        for each, thing in things.items():
            each.colour = colours[thing]
        grey = [each for each in self._series.values() if each.style in _GREY]
        for each in grey:
            plot = self._layers[each.layer]
            by_group = each.group >= 0 and plot.by and each.column not in plot.styles
            each.label = groups[each.layer][each.group] if by_group else plot.labels.get(each.column, each.column)
            each.name = each.label
        kinds = list(dict.fromkeys([*self.plot.thresholds, *(each.label for each in grey)]))
        for each in grey:
            each.dashes = 1 + kinds.index(each.label) % 3
        for column in columns[0] if self.plot.arrows else ():
            alike = [each for each in drawn if (each.layer, each.column) == (0, column) and each.style != "fit"]
            for each in alike:
                each.arrows = len(alike) <= _MOST_WITH_ARROWS or each in (alike[0], alike[-1])

    def short_legend(self, room: int = overlays.MOST_LISTED) -> list[overlays.Key]:
        """A shorter legend in place of the labels of an overlay, if they take more lines than there is room for."""
        labels = {each.label for key in self._keys for each in key.series}
        return self._keys if len(labels) > min(room, overlays.MOST_LISTED) else []

    def _groups_are_repeats(self) -> bool:
        """Whether the lines are numbered 1, 2, 3 with no unit, as cycles are."""
        values = list(self._groups[0].codes)
        is_count = values == list(range(1, len(values) + 1)) and not self._units[0].get(self.plot.by or "")
        return is_count and self.plot.style != "points"

    def _with_name(self, layer: int, labels: list[str]) -> list[str]:
        """The labels of the groups, each number with the name of what it is, as in "gate 1 V"."""
        plot, values = self._layers[layer], list(self._groups[layer].codes) or [""]
        name = plot.by_name or spoken(plot.by or "")
        name = name[0].lower() + name[1:] if name[1:2].islower() else name
        return [
            label if isinstance(value, str) or str(value) in plot.labels else f"{name} {label}" * (value == value)
            for value, label in zip(values, labels, strict=True)
        ]

    def _pair_fits(self, things: Mapping[Series, Hashable]) -> None:
        """Adjust the look of the fits to their data.

        A fit that shares its colour with its data needs no label. It is dashed if the data are a line too.
        """
        measured = {thing: each for each, thing in things.items() if each.style != "fit"}
        for each, thing in things.items():
            if each.style == "fit" and (thing in measured or not each.label):
                each.label, self.signs["fit"] = "", "fit"
            if each.style == "fit" and any(data.style != "points" for data in measured.values()):
                each.dashes = 1

    def _colours(self, things: list[Hashable], labels: list[str], by_runs: bool) -> dict[Hashable, str]:
        """A colour for each thing. Curves that differ in a number, such as a temperature, get colours in its order."""
        values = list(self._groups[0].codes)
        if things == [quantity := self.scale("y").title]:
            return {quantity: self._palette.plain(quantity)}
        if len(things) > 4 and set(things) == set(labels):
            if by_runs and self._in_order:
                return dict(zip(labels, in_order(len(labels)), strict=True))
            if not by_runs and self.plot.style != "points" and not any(isinstance(value, str) for value in values):
                return {labels[n]: colour for n, colour in zip(np.argsort(values), in_order(len(values)), strict=True)}
        if not by_runs and self.plot.style == "points" and set(things) <= {"0", "1"}:
            things = ["0", "1"]  # whichever came first, as in a map of their classes
        return self._palette.colours(things)

    def _group_labels(self, layer: int) -> list[str]:
        plot, values = self._layers[layer], list(self._groups[layer].codes)
        if not values or (len(values) == 1 and values[0] != values[0]):
            return [""]
        unit = self._units[layer].get(plot.by or "", "")
        labels = [
            plot.labels.get(str(value)) or distinct
            for value, distinct in zip(values, told_apart(values, unit), strict=True)
        ]
        return [*labels[:-1], "the rest"] if len(labels) == MOST_GROUPS else labels


def arrow_rows(count: int) -> list[list[int]]:
    """For each arrowhead, its row between two that give its direction. A loop gets one on each of its branches."""
    reach = min(max(count // 60, 1), 3)  # rows to either side, so that noise does not turn the arrow
    rows = dict.fromkeys(int(share * count) for share in (0.16, 0.34, 0.66, 0.84))
    return [[row - reach, row, row + reach] for row in rows if reach <= row < count - reach]


def _elements(name: str, values: NDArray[Any]) -> dict[str, NDArray[Any]]:
    if values.ndim == 1:
        return {name: values}
    return {f"{name}[{index}]": values[:, index] for index in spread(values.shape[1], MOST_ELEMENTS)}
