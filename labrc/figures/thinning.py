"""Keeping, of a curve of any length, the few thousand points that look like all of them on paper.

Each point that is kept is a real one, and the lowest and the highest are always among them.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labrc.figures.sources import Floats

_CLOUD_CELLS = 400  # along each side
_STROKE_CELLS = 300  # so that a cell is about as wide as a line


class Thinned:
    """A curve that is kept whole up to `most` points, and thinned whenever it outgrows that.

    A line keeps the extremes of each of `columns` strips of x, each time that it crosses one. Points, and a line that
    goes back and forth too often for that, become a cloud with one point for each cell of a fine grid.
    """

    def __init__(self, most: int, columns: int, log: tuple[bool, bool], *, joined: bool) -> None:
        self.x: Floats = np.empty(0)
        self.y: Floats = np.empty(0)
        self.joined, self.whole = joined, True
        self._most, self._columns, self._log = most, columns, log

    def extend(self, x: Floats, y: Floats) -> None:
        self.x, self.y = np.concatenate([self.x, x]), np.concatenate([self.y, y])
        if len(self.x) <= self._most:
            return
        x, y = (np.log10(values) if log else values for values, log in zip((self.x, self.y), self._log, strict=True))
        rows = _line_rows(x, y, self._columns, 8 * self._most) if self.joined else None
        if rows is None:
            rows, self.joined = _cloud_rows(x, y), False
        self.x, self.y, self.whole = self.x[rows], self.y[rows], False


def without_hidden(lines: Sequence[tuple[Floats, Floats]], log: tuple[bool, bool]) -> list[tuple[Floats, Floats]]:
    """Lines in the order in which they are painted, without the strokes that later ones cover, as in repeated loops."""
    x, y = (np.concatenate([np.append(line[axis], np.nan) for line in lines]) for axis in (0, 1))
    across, up = (
        cells_of(np.log10(each) if is_log else each, _STROKE_CELLS) for each, is_log in zip((x, y), log, strict=True)
    )
    cells = np.where((across < 0) | (up < 0), -1, across * _STROKE_CELLS + up).astype(np.int64)
    rows = np.flatnonzero((cells[:-1] >= 0) & (cells[1:] >= 0))
    # Each stroke as one number, which sorts by its two cells and then by its row.
    strokes = np.sort((cells[rows] * _STROKE_CELLS**2 + cells[rows + 1]) * len(x) + rows)
    last = strokes[np.diff(strokes // len(x), append=-1) != 0] % len(x)
    shown = cells >= 0
    shown[rows] = shown[rows + 1] = False  # which leaves the points that stand alone
    shown[last] = shown[last + 1] = True
    shown[np.clip(_ends(y)[2:, None] + [-1, 0, 1], 0, len(x) - 1)] = True  # the very lowest and highest
    kept, y = shown | np.roll(shown, 1), np.where(shown, y, np.nan)
    starts = np.cumsum([len(line[0]) + 1 for line in lines])[:-1]
    parts = zip(*(np.split(each, starts) for each in (x, y, kept)), strict=True)
    return [(own_x[own], own_y[own]) for own_x, own_y, own in parts]


def cells_of(values: Floats, count: int) -> NDArray[np.int32]:
    """In which of `count` equal parts of their range the values lie, with -1 for NaN."""
    low, high = np.fmin.reduce(values) / 2, np.fmax.reduce(values) / 2  # halves, whose difference cannot overflow
    with np.errstate(all="ignore"):
        cells = (values / 2 - low) * ((count - 1) / (high - low) if high > low else 0.0)
    return np.nan_to_num(cells, copy=False, nan=-1, posinf=count - 1).astype(np.int32)


def _line_rows(x: Floats, y: Floats, columns: int, most: int) -> NDArray[np.intp] | None:
    strips = cells_of(x, columns)
    starts = np.flatnonzero(np.append(True, strips[1:] != strips[:-1]))
    if len(starts) > most:
        return None
    lengths = np.diff(starts, append=len(x))
    # A gap at the edge of a strip may be a wide one, and so is kept. One within a strip cannot be seen.
    edges = np.concatenate([starts, starts + lengths - 1])
    far = np.flatnonzero(np.abs(np.diff(strips[starts])) > 1)
    kept = [edges[np.isnan(y[edges])], starts[far + 1], starts[far + 1] - 1, _ends(x)]
    for extreme in (np.fmin, np.fmax):
        rows = np.flatnonzero(y == np.repeat(extreme.reduceat(y, starts), lengths))
        if len(rows):
            kept.append(rows[np.minimum(np.searchsorted(rows, starts), len(rows) - 1)])
    return np.unique(np.concatenate(kept))


def _cloud_rows(x: Floats, y: Floats) -> NDArray[np.intp]:
    grid = np.full((_CLOUD_CELLS + 1, _CLOUD_CELLS + 1), -1)  # the last row and column take the NaNs
    grid[cells_of(x, _CLOUD_CELLS), cells_of(y, _CLOUD_CELLS)] = np.arange(len(x))
    rows = grid[:-1, :-1]
    return np.unique(np.concatenate([rows[rows >= 0], _ends(x), _ends(y)]))


def _ends(values: Floats) -> NDArray[np.intp]:
    """The first and the last row, and those of the lowest and the highest value."""
    extremes = [np.argmax(values == extreme.reduce(values)) for extreme in (np.fmin, np.fmax)]
    return np.array([0, len(values) - 1, *extremes])
