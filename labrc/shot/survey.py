"""The first pass over a column of levels, which finds all that the limits need to know of it."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

from labrc.errors import LabrcError, Refused
from labrc.shot.signals import BLOCK, Signal, stretches

Column = NDArray[np.float64] | Signal


@dataclass(frozen=True)
class Survey:
    """What the first pass finds in a column of levels: its two ends, its extremes and its largest step.

    `low`, `high` and `step` are each a value and the number of its sample. A step leads up to that sample.
    """

    first: float
    last: float
    low: tuple[float, int]
    high: tuple[float, int]
    step: tuple[float, int] = (0.0, 0)
    checksums: tuple[int, ...] = ()  # of each block, if the levels are not in memory

    @staticmethod
    def of(name: str, levels: Column) -> Survey:
        """Go through the levels of the terminal `name` block by block. Refuse a sample that is NaN or infinite."""
        first = last = float(levels[0])
        low, high, step, checksums = (first, 0), (first, 0), (0.0, 0), []
        for start, stop in stretches(0, len(levels)):
            block = np.ascontiguousarray(levels[start:stop], float)
            lowest, highest = int(block.argmin()), int(block.argmax())  # either finds a NaN
            for row in (lowest, highest):
                if not np.isfinite(block[row]):
                    raise Refused(
                        f"Sample {start + row:,} for terminal {name!r} is {block[row]}, which is not a level. Check "
                        "what computed it."
                    )
            low = min(low, (float(block[lowest]), start + lowest))
            high = max(high, (float(block[highest]), start + highest), key=lambda found: found[0])
            steps = np.abs(np.diff(block, prepend=last))
            step = max(step, (float(steps.max()), start + int(steps.argmax())), key=lambda found: found[0])
            last = float(block[-1])
            if isinstance(levels, Signal):
                checksums.append(crc32(block.data))
        return Survey(first, last, low, high, step, tuple(checksums))


class CheckedSignal(Signal):
    """Levels that are not in memory. Once surveyed, they are given out only if they are still the same."""

    def __init__(self, name: str, source: Signal) -> None:
        super().__init__(self._unchanged, len(source), rate=source.rate)
        self._name, self._source = name, source
        self._block = lru_cache(maxsize=4)(self._checked_block)

    @cached_property
    def survey(self) -> Survey:
        return Survey.of(self._name, self._source)

    def _over_all(self, how: str) -> Any:
        if how in ("min", "max"):
            return np.float64((self.survey.low if how == "min" else self.survey.high)[0])
        return super()._over_all(how)

    def _unchanged(self, first: int, stop: int) -> NDArray[np.float64]:
        if "survey" not in vars(self):
            return np.asarray(self._source[first:stop])
        blocks = [self._block(number) for number in range(first // BLOCK, (stop - 1) // BLOCK + 1)]
        return (blocks[0] if len(blocks) == 1 else np.concatenate(blocks))[first % BLOCK :][: stop - first]

    def _checked_block(self, number: int) -> NDArray[np.float64]:
        block = np.array(self._source[number * BLOCK : (number + 1) * BLOCK], float)
        if crc32(block.data) != self.survey.checksums[number]:
            raise LabrcError(
                f"The levels for terminal {self._name!r} have changed since they were checked, from about sample "
                f"{number * BLOCK:,} on, and were not played. Leave their file alone while it is in use, or have their "
                "function give the same samples each time."
            )
        block.flags.writeable = False
        return block


def runs_away(levels: Column, rest: float) -> list[tuple[int, int]]:
    """The first, the longest and the last unbroken run of samples away from rest, each as (first, stop)."""
    kept: list[tuple[int, int]] = []
    begun = np.empty(0, np.int64)  # where the run began that is still going
    for first, stop in stretches(0, len(levels)):
        away = levels[first:stop] != rest
        away = np.append(away, False) if stop == len(levels) else away
        changes = np.append(begun, first + np.flatnonzero(np.diff(away, prepend=bool(len(begun)))))
        whole = len(changes) // 2 * 2
        runs, begun = np.vstack([np.reshape(kept, (-1, 2)), changes[:whole].reshape(-1, 2)]), changes[whole:]
        if len(runs):
            chosen = sorted({0, int(np.argmax(runs[:, 1] - runs[:, 0])), len(runs) - 1})
            kept = [(int(start), int(end)) for start, end in runs[chosen]]
    return kept
