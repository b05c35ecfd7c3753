"""What matplotlib and the window are given to paint: curves, their new rows, and the grey lines across a panel."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field

from labrc.figures.colours import GUIDE
from labrc.figures.sources import Floats
from labrc.runfile.declarations import Style


@dataclass(eq=False)
class Series:
    """One curve. `dashes` is 0 for a solid line, and then dashed, dotted, and dashed with dots.

    `label` is what a legend calls it, which many curves may share. `name` says all that sets it apart.
    """

    source: str
    layer: int  # 1 for the plot's `over`
    group: int  # -1 for one of the plot's `thresholds`
    column: str  # a fit has the column of its data, and a threshold its label
    style: Style
    label: str = ""
    name: str = ""
    colour: str = GUIDE
    dashes: int = 0
    arrows: bool = False


@dataclass
class Piece:
    """New rows of the series that share their x. In `ys`, NaN is a gap, and infinity a gap with a cross.

    On a log axis the values are magnitudes. Text has become the number of its name.
    """

    track: Hashable  # pieces of one track follow each other
    x: Floats
    ys: dict[Series, Floats]
    ringed: dict[Series, Floats] = field(default_factory=dict)  # y where a point gets a ring, and NaN elsewhere
    errors: dict[Series, Floats] = field(default_factory=dict)
    gaps: list[tuple[float, float]] = field(default_factory=list)  # stretches of x in which nothing was measured


@dataclass(frozen=True)
class Guide:
    """A grey line right across the panel: upright for an event, and level for a threshold."""

    label: str
    positions: tuple[float, ...]
    upright: bool
    dashes: int
