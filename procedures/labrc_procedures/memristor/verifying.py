"""Write and verify: the voltages at which one state is tried."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np


class Ladder:
    """The `rungs` voltages at which a write is tried, from half way to `full` up to `full`.

    `target` is the range of resistance that the write must reach. Each write starts one rung below where the last one
    ended. So it takes about two pulses, and the voltage can rise or fall as the cell ages.
    """

    def __init__(self, rest: float, full: float, rungs: int, target: tuple[float, float]) -> None:
        self._levels: list[float] = np.linspace(full, (rest + full) / 2, rungs)[::-1].tolist()
        self._target, self._rung = target, 0

    def climb(self) -> Iterator[float]:
        """Yield the rising voltages of one write. The caller leaves the loop once the write is verified."""
        for rung in range(max(self._rung - 1, 0), len(self._levels)):
            self._rung = rung
            yield self._levels[rung]

    def is_met_by(self, ohms: float) -> bool:
        return bool(self._target[0] <= ohms <= self._target[1])
