"""How the curves of overlaid runs are told apart, when each run has curves of its own, as for several gate voltages."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from labrc.figures.colours import Palette, blend, in_order
from labrc.figures.naming import short
from labrc.figures.pieces import Series

MOST_GROUPS, MOST_RUNS = 12, 20  # beyond these, a legend names only the runs
MOST_LISTED = 12  # curves. With more than this, a legend lists the runs and the groups apart
_DASHES = 4
_KEY_COLOUR = "#333333"


class Key(NamedTuple):
    """A line of a legend, with the curves that it stands for."""

    label: str
    colour: str
    dashes: int
    series: Sequence[Series]


def dress_in_two_ways(pairs: Mapping[Series, tuple[str, str]], palette: Palette, *, dashed: bool) -> list[Key]:
    """Give a look to curves that differ in two things, such as a run and a gate voltage.

    The thing with few values gets the dashes, and the other the colours. If neither has few, or unless `dashed`, the
    second thing gets shades of the colour. Gives a legend that lists the two things apart, if their looks allow one.
    """
    firsts, seconds = (list(dict.fromkeys(pair[side] for pair in pairs.values())) for side in (0, 1))
    swapped = dashed and len(firsts) <= _DASHES and len(firsts) < len(seconds)
    coloured, others = (seconds, firsts) if swapped else (firsts, seconds)
    colours = dict(zip(coloured, in_order(len(coloured)), strict=True)) if swapped and len(coloured) > 4 else None
    given = colours or palette.colours(coloured)

    def look(colour: str, other: str) -> tuple[str, int]:
        if dashed and len(others) <= _DASHES:
            return colour, others.index(other)
        share = others.index(other) / max(len(others) - 1, 1)
        return blend(("#000000", colour, "#ffffff"), 0.35 + 0.45 * share), 0

    sides = {series: pair[::-1] if swapped else pair for series, pair in pairs.items()}
    for series, (main, other) in sides.items():
        series.colour, dashes = look(given[main], other)
        series.dashes = dashes if dashed else series.dashes
    if not dashed:
        return []
    keys = [Key(short(main, 40), given[main], 0, [s for s in sides if sides[s][0] == main]) for main in coloured]
    return keys + [
        Key(short(other, 40), *look(_KEY_COLOUR, other), [s for s in sides if sides[s][1] == other]) for other in others
    ]


def two_ways_of(pairs: Mapping[Series, tuple[str, str]], *, dashed: bool) -> dict[Series, tuple[str, str]]:
    """The two things that each curve differs in, from its run and its group; empty if there is only one.

    With no groups, names such as "D1, 80 K" give the two, if they form a grid with a few values of the second.
    """
    runs = {run for run, _ in pairs.values()}
    if len(set(pairs.values())) > len(runs):
        return dict(pairs)
    halves = {series: run.rpartition(", ")[::2] for series, (run, _) in pairs.items()}
    firsts, seconds = ({pair[side] for pair in halves.values()} for side in (0, 1))
    is_grid = all(firsts) and 1 < len(firsts) < len(runs) and 1 < len(seconds) <= min(_DASHES, len(runs) - 1)
    return halves if dashed and is_grid and len(firsts) <= MOST_RUNS else {}
