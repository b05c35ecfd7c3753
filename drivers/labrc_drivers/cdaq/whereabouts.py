"""Where the outputs are. The module cannot say, and a ramp that starts from a wrong guess begins with a step."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from labrc.hardware.record import Record

TOLERANCE = 0.02  # V, between an output and the input that reads it back

log = logging.getLogger("labrc.cdaq")


class Whereabouts:
    """For each output, the lowest and highest level that it may have. It is on disk before it becomes true.

    A read-back wire is proven once it has been seen to follow its output. Until then it may be loose, and is believed
    only as far as it agrees with the record.
    """

    def __init__(self, record: Record) -> None:
        self._record = record
        stored = record.read()
        self.spans: dict[str, Sequence[float]] = stored.get("spans", {})
        self._proven: dict[str, str] = stored.get("proven", {})

    def note(self, outputs: Iterable[str], levels: NDArray[np.float64]) -> None:
        """The outputs are at one of these rows of levels."""
        self.spans |= zip(outputs, np.column_stack([levels.min(axis=0), levels.max(axis=0)]).tolist(), strict=True)
        self._record.try_write({"spans": self.spans, "proven": self._proven})

    def judge(self, output: str, wire: str, follows: bool) -> None:
        if follows:
            self._proven[output] = wire
        else:
            self._proven.pop(output, None)

    def away(self, rests: Mapping[str, float]) -> bool:
        return any(level != rest for output, rest in rests.items() for level in self.spans.get(output, ()))

    def best(self, output: str, name: str, wire: str | None, measured: float | None) -> float:
        """The level to ramp from. An output that was never used is at 0 V, as after power-on."""
        low, high = self.spans.get(output, (0.0, 0.0))
        if measured is not None:
            if high - low <= TOLERANCE and abs(measured - (low + high) / 2) <= TOLERANCE:
                return (low + high) / 2 if low == high else measured
            if self._proven.get(output) == wire or low - TOLERANCE <= measured <= high + TOLERANCE:
                return measured
            log.warning(
                "The read-back of %s shows %.3g V, and is ignored: it may be loose. Check %s.", name, measured, wire
            )
        if high - low > TOLERANCE:
            log.warning(
                "%s was left between %.3g and %.3g V. Ramping from the middle may begin with a step of %.3g V.",
                *(name, low, high, (high - low) / 2),
            )
        return (low + high) / 2
