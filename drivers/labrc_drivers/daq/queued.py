"""The levels that the outputs have been given, for as long as it may matter where they are."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Queued:
    """A copy of the samples that were written to the outputs.

    Parking must not depend on computing a level again, since a failure to read it may be what ended the shot.

    Levels are (samples, outputs), with each output in one piece of memory.
    """

    def __init__(self, start: Floats) -> None:
        self._blocks = [(-1, start[None])]  # each with the number of its first sample
        self.end = 0

    def add(self, levels: Floats) -> None:
        self._blocks.append((self.end, levels))
        self.end += len(levels)

    def forget(self, before: int) -> None:
        while len(self._blocks) > 1 and self._blocks[1][0] <= before:
            del self._blocks[0]

    def levels(self, first: int, stop: int) -> Floats:
        """The levels of the samples from `first` up to `stop`.

        Beyond the samples that it has, the outputs stay as they are.
        """
        (oldest, head), (_, tail) = self._blocks[0], self._blocks[-1]
        levels = np.empty((head.shape[1], stop - first)).T
        levels[: max(oldest - first, 0)], levels[max(self.end - first, 0) :] = head[0], tail[-1]
        for number, block in self._blocks:
            if (low := max(first, number)) < (high := min(stop, number + len(block))):
                levels[low - first : high - first] = block[low - number : high - number]
        return levels
