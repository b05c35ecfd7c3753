"""What a procedure says about its output, as data: tables, results and plots. The run file keeps them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field, fields
from typing import Any, Literal, get_args

from labrc.errors import Refused, unknown

Style = Literal["line", "points", "both", "fit", "threshold", "goal"]


class Table:
    """The declaration of a table: its columns with their SI units, and "" for none.

    It is named after the attribute that holds it, as in `curve = Table(gate="V", current="A")`.
    """

    def __init__(self, /, **units: str) -> None:
        self.units = units
        self.name = ""

    def __set_name__(self, _owner: type, name: str) -> None:
        self.name = self.name or name

    def __deepcopy__(self, _memo: Any) -> Table:
        return self


@dataclass(frozen=True)
class Result:
    """A figure that a run reports. `about` is printed beside it, so it is the place for a caveat."""

    name: str
    unit: str = ""
    about: str = ""


@dataclass(frozen=True)
class Plot:
    """A picture of one table, given as its declaration or by name.

    main:           whether it is the main result, which gets the largest panel. If none is, the first plot is.
    x_name, y_name: what the axes are called, as in "Drain current". The unit is added.
    square:         whether the panel is square, as for a plane of two inputs.
    over:           a `Line` of another table that is drawn on top, such as a plane's examples or a fitted curve.
    """

    table: Table | str
    _: KW_ONLY
    main: bool = False
    x_name: str = ""
    y_name: str = ""
    square: bool = False
    over: Line | None = None

    @property
    def table_name(self) -> str:
        return self.table if isinstance(self.table, str) else self.table.name

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it draws."""
        raise NotImplementedError

    @property
    def needed_columns(self) -> tuple[str, ...]:
        """The columns without which there is no picture. An older run may lack the others, and is still overlaid."""
        return self.columns

    def to_json(self) -> dict[str, Any]:
        stored = {each.name: getattr(self, each.name) for each in fields(self)}
        return stored | {
            "table": self.table_name,
            "over": self.over and self.over.to_json(),
            "kind": type(self).__name__,
        }


@dataclass(frozen=True)
class Line(Plot):
    """Columns `y` against `x`, with a curve for each value of the column `by`. NaN leaves a gap and a cross.

    style:      beside lines and points, there are three that do not look like data: "fit" for a calculated curve,
                "threshold" for a grey dashed line, and "goal" for a grey dash at each point.
    styles:     another style for a column of `y`, or for a value of `by`.
    marks:      a column of true and false, or one for each of `y`, with "" for none. Where it is true, the point is
                drawn with a ring round it.
    marks_mean: what the legend says of those rings.
    gaps:       a column that is above 0 where nothing was measured since the row before. The curve is broken there,
                and the stretch is shaded.
    arrows:     whether arrowheads show the order of the rows, as in a hysteresis loop.
    labels:     what the legend calls a column of `y` or a value of `by`. One label has one colour in every panel.
    colours:    a fixed colour, as "#009e73", for a label whose colour means something.
    point_names: a column of names, each written beside its point, if there are few.
    by_name:    the heading of the legend, if not the name of the column `by`; "" for none.
    errors:     a column of half the length of the error bars, or one for each of `y`, with "" for none.
    errors_mean: what the legend says of those bars.
    fits:       likewise a column of fitted values, which is drawn as a thin line in the colour of its data.
    thresholds: grey lines for goals and limits, each under its label: a number, a column or the name of a result.
    events:     upright lines, each under its label: a value of x, a column of true and false or the name of a result.
    """

    x: str
    y: str | tuple[str, ...]
    by: str | None = None
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    style: Style = "line"
    marks: str | tuple[str, ...] = ""
    marks_mean: str = "in compliance"
    gaps: str = ""
    arrows: bool = False
    _: KW_ONLY
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    styles: Mapping[str, Style] = field(default_factory=dict, hash=False)
    colours: Mapping[str, str] = field(default_factory=dict, hash=False)
    point_names: str = ""
    by_name: str | None = None
    errors: str | tuple[str, ...] = ""
    errors_mean: str = "standard deviation"
    fits: str | tuple[str, ...] = ""
    thresholds: Mapping[str, float | str] = field(default_factory=dict, hash=False)
    events: Mapping[str, float | str] = field(default_factory=dict, hash=False)

    def __post_init__(self) -> None:
        for colour in self.colours.values():
            if not re.fullmatch("#[0-9a-fA-F]{6}", colour):
                raise Refused(f'A Line cannot have the colour {colour!r}. Write it as in "#009e73".')
        for style in (self.style, *self.styles.values()):
            if style not in get_args(Style):
                raise unknown("style of a Line", style, get_args(Style))
        for name in ("marks", "errors", "fits"):
            if not isinstance(given := getattr(self, name), str) and len(given) != len(self.ys):
                raise Refused(
                    f'A Line of {self.ys} has the {name} {given}. Give one column for each, with "" for none.'
                )

    @property
    def ys(self) -> tuple[str, ...]:
        return (self.y,) if isinstance(self.y, str) else tuple(self.y)

    @property
    def marks_by_column(self) -> dict[str, str]:
        """The column of marks of each column in `y` that has one."""
        return self._by_column(self.marks)

    @property
    def errors_by_column(self) -> dict[str, str]:
        return self._by_column(self.errors)

    @property
    def fits_by_column(self) -> dict[str, str]:
        return self._by_column(self.fits)

    @property
    def needed_columns(self) -> tuple[str, ...]:
        return (self.x, *self.ys)

    @property
    def columns(self) -> tuple[str, ...]:
        beside = (self.marks_by_column, self.errors_by_column, self.fits_by_column)
        return (
            *self.needed_columns,
            *filter(None, [self.by, self.gaps, self.point_names]),
            *(name for each in beside for name in each.values()),
        )

    def _by_column(self, given: str | tuple[str, ...]) -> dict[str, str]:
        each = [given] * len(self.ys) if isinstance(given, str) else given
        return {y: column for y, column in zip(self.ys, each, strict=True) if column}


@dataclass(frozen=True)
class HeatMap(Plot):
    """`z` as colour over the distinct values of `x` and `y`, numbers or text. A later row replaces an earlier one.

    z_name:  what the colour bar is called.
    centre:  a value, such as a threshold, that is white, with blue below it and red above.
    classes: where `z` is the number of a class, counted from `first_class`, their labels. Each gets a tint of the
             colour that its label has.
    """

    x: str
    y: str
    z: str
    title: str = ""
    y_down: bool = False  # as for an image or a matrix
    _: KW_ONLY
    z_name: str = ""
    centre: float | None = None
    classes: tuple[str, ...] = ()
    first_class: int = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.x, self.y, self.z)


@dataclass(frozen=True)
class Confusion(Plot):
    """A confusion matrix. Each row counts once, or as often as its column `count` says."""

    true: str = "true"
    predicted: str = "predicted"
    count: str | None = None
    title: str = ""

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.true, self.predicted, *([self.count] if self.count else []))


def plot_from_json(stored: Mapping[str, Any]) -> Plot:
    """The plot that `Plot.to_json` stored. Fields that this version does not know are left out."""
    kind: Any = {plot.__name__: plot for plot in (Line, HeatMap, Confusion)}[stored["kind"]]
    known = {each.name: stored[each.name] for each in fields(kind) if each.name in stored}
    known["over"] = plot_from_json(stored["over"]) if stored.get("over") else None
    return kind(**{key: tuple(value) if isinstance(value, list) else value for key, value in known.items()})
