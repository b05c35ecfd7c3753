"""Choosing the few thousand rows that look like all of them, in a time that does not grow with the table.

Rows form blocks of 8, 64, 512 and so on, and each block knows the rows of its extremes. A view splits the blocks that
it shows until they are narrower than a pixel, and draws their extremes. So a spike is never lost, every drawn point is
a real sample, and x may go back and forth, as in a hysteresis loop.

In the values, NaN is a gap, and infinity is a gap with a mark.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

FAN = 8
MOST_BLOCKS = 24_000
_CHUNK = FAN**6  # rows indexed at once, which bounds the temporary arrays

Floats = NDArray[np.float64]
Rows = NDArray[np.intp]


class _Growing:
    """An array that grows by doubling, and whose end can be written again."""

    def __init__(self, empty: NDArray[Any]) -> None:
        self._buffer = self.array = empty

    def put(self, start: int, values: NDArray[Any]) -> None:
        stop = start + len(values)
        if stop > len(self._buffer):
            self._buffer = np.empty((2 * stop, *values.shape[1:]), self._buffer.dtype)
            self._buffer[:start] = self.array[:start]
        self._buffer[start:stop] = values
        self.array = self._buffer[:stop]


class Column:
    """A growing column, with the rows of each block's lowest value, highest value and most telling gap."""

    def __init__(self) -> None:
        self._values = _Growing(np.empty(0))
        self._levels: list[_Growing] = []

    @property
    def values(self) -> Floats:
        return self._values.array

    @property
    def depth(self) -> int:
        """The level at which one block holds every row. Level 0 is the rows themselves."""
        return len(self._levels)

    def extend(self, values: Floats) -> None:
        start = len(self.values)
        self._values.put(start, values)
        for first in range(start, len(self.values), _CHUNK):
            self._index(first, min(first + _CHUNK, len(self.values)))

    def extremes(self, level: int, blocks: Rows) -> Rows:
        """For each of these blocks, the rows of its lowest value, its highest value and its most telling gap."""
        return self._levels[level - 1].array[blocks] if level else np.repeat(blocks[:, None], 3, axis=1)

    def bounds(self) -> tuple[float, float] | None:
        if not len(self.values):
            return None
        low, high, _ = self.values[self.extremes(self.depth, np.zeros(1, np.intp))[0]]
        return (float(low), float(high)) if np.isfinite(low) else None

    def _index(self, start: int, stop: int) -> None:
        level = 0
        while stop > 1:
            start, parents = start // FAN, -(-stop // FAN)
            children = np.minimum(np.arange(start * FAN, parents * FAN), stop - 1)
            rows = [children] * 3 if level == 0 else self.extremes(level, children).T
            low, high, gap = [self.values[children]] * 3 if level == 0 else (self.values[each] for each in rows)
            firsts = np.arange(0, len(children), FAN)
            if np.isfinite(gap).all():
                places = [low.reshape(-1, FAN).argmin(axis=1), high.reshape(-1, FAN).argmax(axis=1), np.intp(0)]
            else:
                ranks = (
                    np.where(np.isfinite(low), low, np.inf),
                    np.where(np.isfinite(high), -high, np.inf),
                    np.isfinite(gap).view(np.int8) - np.isinf(gap),
                )
                places = [rank.reshape(-1, FAN).argmin(axis=1) for rank in ranks]
            best = [each[firsts + place] for each, place in zip(rows, places, strict=True)]
            if level == self.depth:
                self._levels.append(_Growing(np.empty((0, 3), np.intp)))
            self._levels[level].put(start, np.column_stack(best))
            level, stop = level + 1, parents


@dataclass(frozen=True)
class View:
    """The blocks that stand for a range of x. Curves that share their x share it."""

    x: Column
    blocks: list[tuple[int, Rows]]  # by level
    frame: Rows  # the rows that give the blocks their ends and their reach in x
    breaks: Rows  # the rows at which a line leaves the range

    def rows(self, y: Column) -> Rows:
        """The rows of one curve that are drawn, in order."""
        picked = [y.extremes(level, blocks).ravel() for level, blocks in self.blocks if level]
        return _distinct(np.concatenate([self.frame, *picked])) if picked else self.frame

    def points(self, y: Column) -> tuple[Floats, Floats]:
        """What to draw of one curve, in the order of its rows."""
        rows = self.rows(y)
        after = np.searchsorted(rows, self.breaks) + 1
        return np.insert(self.x.values[rows], after, np.nan), np.insert(y.values[rows], after, np.nan)


def _distinct(rows: Rows) -> Rows:
    rows = np.sort(rows, kind="stable")  # which is quick on stretches that are in order
    return rows[np.diff(rows, prepend=-1) > 0]


def view_of(x: Column, low: float, high: float, pixel: float) -> View:
    """The blocks that reach into low..high, each narrower than `pixel` unless that takes too many."""
    values, last = x.values, len(x.values) - 1
    top = max(x.depth - 3, 0)  # a few hundred blocks cost no more than one
    blocks = np.arange(-(-len(values) // FAN**top))
    kept, frames, starts, ends, count = [], [blocks[:0]], [blocks[:0]], [blocks[:0]], 0
    for level in range(top, -1, -1):
        size = FAN**level
        blocks = blocks[blocks * size <= last]
        # A block reaches to the next one's first row, since a line joins them.
        first, end = blocks * size, np.minimum((blocks + 1) * size, last)
        lowest, highest, _ = x.extremes(level, blocks).T
        left, right = np.fmin(values[lowest], values[end]), np.fmax(values[highest], values[end])
        seen = (right >= low) & (left <= high)
        split = seen & (right - left > pixel) & (level > 0)
        if count + np.count_nonzero(seen) + (FAN - 1) * np.count_nonzero(split) > MOST_BLOCKS:
            split[:] = False
        done = seen & ~split
        count += int(np.count_nonzero(done))
        kept.append((level, blocks[done]))
        starts.append(first[done])
        ends.append(end[done])
        frames += [first[done], end[done], lowest[done], highest[done]]
        blocks = (blocks[split, None] * FAN + np.arange(FAN)).ravel()
        if not len(blocks):
            break
    begins, stops = (np.sort(np.concatenate(each), kind="stable") for each in (starts, ends))
    return View(x, kept, _distinct(np.concatenate(frames)), stops[:-1][stops[:-1] < begins[1:]])


def per_pixel(x: Floats, y: Floats) -> tuple[Floats, Floats]:
    """A line in pixels, with each stretch that stays in one column of pixels cut to its lowest and highest point."""
    whole = np.isfinite(x) & np.isfinite(y)
    column = np.where(whole, np.floor(x), -np.inf)
    starts = np.flatnonzero(np.concatenate([[True], column[1:] != column[:-1]]))
    if 2 * len(starts) >= len(x):
        return x, y
    ends = np.append(starts[1:], len(x)) - 1
    low, high, rising = np.minimum.reduceat(y, starts), np.maximum.reduceat(y, starts), y[ends] >= y[starts]
    four = np.column_stack([y[starts], np.where(rising, low, high), np.where(rising, high, low), y[ends]])
    # A line to a column that is not the next one must leave from the last point and reach the first, or it would slope.
    with np.errstate(invalid="ignore"):
        leaps = np.abs(np.diff(column[starts])) > 1
    kept = np.ones(four.shape, bool)
    kept[:, 0], kept[:, 3] = np.append(False, leaps), np.append(leaps, False)
    return np.repeat(np.where(ends > starts, column[starts] + 0.5, x[starts]), 4)[kept.ravel()], four[kept]
