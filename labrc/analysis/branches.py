"""I-V loops cut into excursions and branches, which are then worked on many at a time.

An excursion goes from about 0 V out to a turning point and back, so a bipolar cycle has two. A branch is one of its
halves, always taken from its foot near 0 V to its tip at the turning point.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from labrc.analysis.findings import Flags, Floats, Indices, stretches
from labrc.analysis.statistics import median, noise_of

_BLOCK_CELLS = 1 << 15  # the arrays of one block stay in the processor's cache
SAMPLE_ROWS = 50_000  # enough to judge the noise and the steps of a sweep


@dataclass(frozen=True)
class Branches:
    """Stretches of readings, each from row `foot` to row `tip`. A returning branch runs backwards through the rows."""

    foot: Indices
    tip: Indices
    sign: Floats  # of the voltage
    step: int = 1

    def __len__(self) -> int:
        return len(self.foot)

    def __getitem__(self, chosen: Indices | Flags) -> Branches:
        return Branches(self.foot[chosen], self.tip[chosen], self.sign[chosen], self.step)

    def up_to(self, voltage: Floats, level: Floats | float) -> Branches:
        """Cut each branch off at its first reading at `level` or beyond, which is found by bisection."""
        low, high = np.zeros_like(self.foot), np.abs(self.tip - self.foot)
        for _ in range(int(high.max(initial=0)).bit_length()):
            middle = (low + high) // 2
            reached = self.sign * voltage[self.foot + self.step * middle] >= level
            low, high = np.where(reached, low, np.minimum(middle + 1, high)), np.where(reached, middle, high)
        return Branches(self.foot, self.foot + self.step * high, self.sign, self.step)

    def blocks(self) -> Iterator[tuple[Indices, Indices]]:
        """Yield the branches in blocks, each as the indices of its branches and a matrix of their row numbers.

        The matrix has one line for each branch. A shorter branch is padded by repeating the row of its tip.
        """
        last = np.abs(self.tip - self.foot)
        sizes = np.frexp(last)[1]
        for size in np.unique(sizes):  # branches of like length go together, so that little is padding
            alike = np.flatnonzero(sizes == size)
            count = max(1, _BLOCK_CELLS >> int(size))
            for chosen in np.split(alike, range(count, len(alike), count)):
                places = np.minimum(np.arange(max(last[chosen].max(), 1) + 1), last[chosen, None])
                yield chosen, self.foot[chosen, None] + places if self.step > 0 else self.foot[chosen, None] - places


@dataclass(frozen=True)
class Excursions:
    """The excursions of a recording in order. `height` is the magnitude of the voltage at each turning point."""

    out: Branches
    back: Branches
    height: Floats

    def __len__(self) -> int:
        return len(self.height)

    @property
    def sign(self) -> Floats:
        return self.out.sign

    def begins_low(self, voltage: Floats, branches: Branches) -> Flags:
        """Whether each of these outgoing or returning branches was recorded, judged by how near its foot is to 0 V.

        A branch can be missing because a sweep may begin or end at its tip.
        """
        return np.abs(voltage[branches.foot]) <= 0.55 * self.height


def find_excursions(voltage: Floats) -> Excursions:
    """Cut a recording of the voltage into its excursions.

    The voltage may be a measured one, with noise. Small excursions, such as reads between sweeps, are left out.
    """
    top, bottom = (float(voltage.max()), float(voltage.min())) if len(voltage) else (0.0, 0.0)
    reach = max(top, -bottom)
    margin = min(np.fmax(0.005 * reach, 8 * noise_of(voltage[:SAMPLE_ROWS])), 0.1 * reach)
    side = (voltage > max(bottom, 0) + margin).view(np.int8) - (voltage < min(top, 0) - margin).view(np.int8)
    starts, stops = stretches(side)
    away = (side[starts] != 0) & (stops - starts > 1)
    whole = Branches(starts[away], stops[away] - 1, side[starts[away]].astype(float))
    tips = np.empty_like(whole.foot)
    for chosen, rows in whole.blocks():
        tips[chosen] = whole.foot[chosen] + np.abs(voltage.take(rows)).argmax(axis=1)
    height = np.abs(voltage[tips])
    kept = height > 2.5 * margin
    for group, share in ((kept.copy(), 0.1), (kept & (whole.sign > 0), 0.21), (kept & (whole.sign < 0), 0.21)):
        if group.any():
            kept &= ~group | (height >= share * np.quantile(height[group], 0.75, method="lower"))
    if kept.any() and tips[last := np.flatnonzero(kept)[-1]] == len(voltage) - 1:  # the run may have been cut short
        kept[last] = height[last] >= 0.9 * median(height[kept & (whole.sign == whole.sign[last])])
    sign = whole.sign[kept]
    return Excursions(
        Branches(whole.foot[kept], tips[kept], sign), Branches(whole.tip[kept], tips[kept], sign, -1), height[kept]
    )
