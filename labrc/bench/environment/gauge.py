"""One quantity of the environment while the bench is open: its latest readings, and its set point."""

from __future__ import annotations

import math
from collections.abc import Callable

from labrc.instrument.environment import Measured, Quantity


class Gauge:
    """The latest reading and the set point of one quantity of the environment. Times are on the rack's clock.

    value:      the latest good reading; NaN before the first.
    trouble:    why the latest reading is missing; "" if it is good.
    set_point:  what this program has asked for, if anything.
    near_since: since when every reading has been within the tolerance of that set point.
    """

    def __init__(self, name: str, quantity: Quantity, now: float, store: Callable[[str, float, float], None]) -> None:
        self.name, self.quantity, self._store = name, quantity, store
        self.value, self.trouble = math.nan, "it has not answered yet"
        self.good_at, self.read_at = now, -math.inf
        self.set_point: float | None = None
        self.near_since = math.inf
        self.has_strayed = False  # whether it has left a set point at which it had been stable
        self.was_stable = False

    def take(self, time: float, measured: Measured) -> None:
        """Note and store a reading in the quantity's unit, or a text that says why there is none."""
        if not isinstance(measured, str) and not math.isfinite(measured):
            measured = "its sensor gives no valid reading"
        time = self.read_at = max(time, self.read_at)
        if isinstance(measured, str):
            self.trouble, self.near_since = measured, math.inf
            self._store(self.name, time, math.nan)
            return
        self.value, self.trouble, self.good_at = measured, "", time
        if self.set_point is not None:
            is_near = abs(measured - self.set_point) <= (self.quantity.tolerance or 0.0)
            self.near_since = min(self.near_since, time) if is_near else math.inf
            self.has_strayed |= self.was_stable and not is_near
        self._store(self.name, time, measured)

    def aim_at(self, level: float | None) -> None:
        if level != self.set_point:
            self.set_point, self.near_since, self.was_stable, self.has_strayed = level, math.inf, False, False

    def seconds_until_stable(self) -> float:
        """The least time that must still pass before the quantity counts as stable; 0 once it does.

        It asks for one more reading than `stable` needs, to make up for their noise.
        """
        needed = self.quantity.stable and self.quantity.stable + self.quantity.interval
        if self.near_since == math.inf:
            return needed or self.quantity.interval
        return max((needed or 0.0) - (self.read_at - self.near_since), 0.0)

    def is_dead(self, now: float) -> bool:
        return now - self.good_at > self.quantity.interval + self.quantity.patience

    def is_fresh(self, now: float) -> bool:
        return not self.trouble and now - self.good_at <= 2 * self.quantity.interval

    @property
    def is_outside_window(self) -> bool:
        window = self.quantity.window
        return bool(window and (self.value < window[0] or self.value > window[1]))

    def in_words(self) -> str:
        if self.trouble:
            return f"{self.name} is unknown"
        return f"{self.name} is {self.quantity.in_words(float(f'{self.value:.5g}'))}"
