"""What a procedure says about its output, as data: tables, results and plots. The run file keeps them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any, Literal

from labrc.errors import Refused


class Table:
    """Columns with their SI units, "" for none: `curve = Table(gate="V", current="A")`. The attribute names it."""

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
    """A picture of one table, given as its declaration or by name."""

    table: Table | str

    @property
    def table_name(self) -> str:
        return self.table if isinstance(self.table, str) else self.table.name

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns that it draws."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"table": self.table_name, "kind": type(self).__name__}


@dataclass(frozen=True)
class Line(Plot):
    """Columns `y` against `x`, with a curve for each value of the column `by`. NaN leaves a gap and a cross.

    marks:      a column of true and false, or one for each of `y`, with "" for none. Where it is true, the point is
                drawn with a ring round it.
    marks_mean: what the legend says of those rings.
    gaps:       a column that is above 0 where nothing was measured since the row before. The curve is broken there,
                and the stretch is shaded.
    arrows:     whether arrowheads show the order of the rows, as in a hysteresis loop.
    y_name:     what the vertical axis is called, if not after its columns.
    """

    x: str
    y: str | tuple[str, ...]
    by: str | None = None
    title: str = ""
    log_x: bool = False
    log_y: bool = False
    style: Literal["line", "points", "both"] = "line"
    marks: str | tuple[str, ...] = ""
    marks_mean: str = "in compliance"
    gaps: str = ""
    arrows: bool = False
    y_name: str = ""

    def __post_init__(self) -> None:
        if not isinstance(self.marks, str) and len(self.marks) != len(self.ys):
            raise Refused(
                f'A Line of {self.ys} has the marks {self.marks}. Give one column for each, with "" for none.'
            )

    @property
    def ys(self) -> tuple[str, ...]:
        return (self.y,) if isinstance(self.y, str) else tuple(self.y)

    @property
    def marks_by_column(self) -> dict[str, str]:
        """The column of marks of each column in `y` that has one."""
        each = [self.marks] * len(self.ys) if isinstance(self.marks, str) else self.marks
        return {y: marks for y, marks in zip(self.ys, each, strict=True) if marks}

    @property
    def columns(self) -> tuple[str, ...]:
        return (self.x, *self.ys, *filter(None, (self.by, self.gaps)), *self.marks_by_column.values())


@dataclass(frozen=True)
class HeatMap(Plot):
    """`z` as colour over the distinct values of `x` and `y`, numbers or text. A later row replaces an earlier one."""

    x: str
    y: str
    z: str
    title: str = ""
    y_down: bool = False  # as for an image or a matrix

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


def plot_from_json(fields: Mapping[str, Any]) -> Plot:
    kind: Any = {plot.__name__: plot for plot in (Line, HeatMap, Confusion)}[fields["kind"]]
    return kind(**{key: tuple(v) if isinstance(v, list) else v for key, v in fields.items() if key != "kind"})
