"""What one source does, now and until it is told otherwise."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]
Line = tuple[str, str]  # an instrument and its channel


@dataclass
class Output:
    """The levels that one source will give, each with its time.

    Each level holds from its time on, and the last one stays. An output that is off holds its terminal at 0 V.
    """

    times: Array = field(default_factory=lambda: np.zeros(1))
    levels: Array = field(default_factory=lambda: np.zeros(1))  # volts, or amperes into the device
    compliance: float | Array = math.inf  # amperes, or volts for a current source. One number, or one for each level
    forces_current: bool = False
    on: bool = True
    off_at: float = math.inf  # when it switches itself off
    protected: bool = False  # whether it switches itself off on reaching its compliance
    tripped_at: float = math.inf  # when it did so
    stored_until: float = math.inf  # the levels after this time are not on disk yet, so they die with the process

    @property
    def is_limited(self) -> bool:
        return self.on and (self.forces_current or not isinstance(self.compliance, float) or self.compliance < math.inf)

    def at(self, seconds: ArrayLike) -> Array:
        levels: Array = self.levels[self._rows(seconds)]
        return levels if self.on else np.zeros_like(levels)

    def compliance_at(self, seconds: ArrayLike) -> float | Array:
        return self.compliance[self._rows(seconds)] if isinstance(self.compliance, np.ndarray) else self.compliance

    def stored_since(self, since: float) -> Output:
        """The part from this time on that would outlive the process."""
        times = np.append(since, self.times[(self.times > since) & (self.times <= self.stored_until)])
        return Output(times, self.at(times), self.compliance_at(times), self.forces_current, self.on, self.off_at)

    def as_table(self) -> dict[str, Any]:
        """The output as JSON values, to be stored on disk. `from_table` reads it back."""
        kept = ("times", "levels", "compliance", "forces_current", "on", "off_at")
        return {key: np.asarray(getattr(self, key)).tolist() for key in kept}

    @classmethod
    def from_table(cls, table: dict[str, Any]) -> Output:
        """The output that `as_table` stored. An empty table gives an output that is off."""
        fields: dict[str, Any] = {key: np.array(v) if isinstance(v, list) else v for key, v in table.items()}
        return cls(**fields) if fields else cls(on=False)

    def _rows(self, seconds: ArrayLike) -> Any:
        return self.times[1:].searchsorted(seconds, "right")
