"""A trigger machine: idle, arm event, arm delay, then so many times trigger event, trigger delay and action."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

MAX_ACTIONS = 100_000
ENDLESS = 2**31 - 1  # such a machine stays busy, but acts only MAX_ACTIONS times
TURNAROUND = 10e-6  # s, after an action


@dataclass(frozen=True)
class Layer:
    """The settings of the arm layer or the trigger layer."""

    source: str = "AINT"
    timer: float = 0.0
    count: int = 1
    delay: float = 0.0

    @classmethod
    def of(cls, values: Mapping[str, Any], layer: str, action: str) -> Layer:
        return cls(*(values[f"{layer}.{action}.{key}"] for key in ("source", "timer", "count", "delay")))


class Machine:
    """The trigger machine of a source or a meter.

    All that it will do without a further event is worked out at once, so nothing has to run in the background.

    triggers: the bench times of its trigger events, past and future. An action follows each after `delay`.
    end:      when it goes idle; infinite while it awaits an event from the source `awaited`.
    lost:     whether the timer is too fast for the action, so that some of its events are lost.
    """

    def __init__(self, end: float = -math.inf) -> None:
        self.triggers = np.empty(0)
        self.delay, self.end, self.lost = 0.0, end, False
        self.awaited, self._ready = "", math.inf

    def start(self, now: float, arm: Layer, trigger: Layer, action: float, step: float) -> None:
        """Leave the idle state. An action takes `action` seconds, and the automatic trigger comes every `step`."""
        self.delay, self.end = trigger.delay, math.inf
        self._program = self._run(now, arm, trigger, action, step)
        self._go_on(None)

    def release(self, now: float, source: str | None = None) -> bool:
        """Give it the event that it awaits. False if it awaits none, or none from `source`."""
        if not self.awaited or now < self._ready or source not in (None, self.awaited):
            return False
        self._go_on(now)
        return True

    def abort(self, now: float) -> None:
        self.triggers = self.triggers[self.triggers + self.delay <= now]
        self.end, self.awaited = min(self.end, now), ""

    def _go_on(self, event: Any) -> None:
        self._new: list[Any] = []
        try:
            self.awaited, self._ready = self._program.send(event)
        except StopIteration:
            self.awaited = ""
        self.triggers = np.concatenate([self.triggers, *self._new])

    def _run(
        self, start: float, arm: Layer, trigger: Layer, action: float, step: float
    ) -> Generator[tuple[str, float], float, None]:
        count, time = min(trigger.count, MAX_ACTIONS), start
        if trigger.source == "TIM":
            self.lost = count > 1 and action > trigger.timer
            step = trigger.timer * max(1, math.ceil(action / trigger.timer))
        for number in range(min(arm.count, MAX_ACTIONS // count)):
            if arm.source == "TIM":
                time = max(time, start + number * arm.timer)
            elif arm.source != "AINT":
                time = yield arm.source, time
            time += arm.delay
            if trigger.source in ("AINT", "TIM"):
                self._new.append(time + step * np.arange(count))
                time += step * (count - 1) + (step if trigger.source == "AINT" else self.delay + action + TURNAROUND)
                continue
            for _ in range(count):
                time = yield trigger.source, time
                self._new.append([time])
                time += self.delay + action + TURNAROUND
        if ENDLESS not in (arm.count, trigger.count):
            self.end = time
