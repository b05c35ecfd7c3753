"""Trigger events, and the timers and blenders that make more of them.

All that follows from an event is worked out when it happens, so nothing has to run in the background. That is why no
event of a sweep's own making, such as SOURCE_COMPLETE_EVENT_ID, is declared: it could change what has been worked out.
"""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
BUS = 1
GENERATORS, TIMERS, BLENDERS = (
    {n: first + n for n in range(1, most + 1)} for first, most in ((1, 2), (10, 8), (20, 6))
)
SWEEPING, ARMED = {"a": 31, "b": 41}, {"a": 32, "b": 42}
EVENT_IDS = 0, BUS, *(event for group in (GENERATORS, TIMERS, BLENDERS, SWEEPING, ARMED) for event in group.values())
ENDLESS = 100_000  # a timer or a sweep with a count of 0 stays busy for ever, but acts only so many times
_NEVER = np.empty(0)


class Events:
    """The bench times of each event, past and future. `values` are the instrument's settings."""

    def __init__(self, values: Mapping[str, Any], assumed: Collection[str]) -> None:
        self._values, self._assumed = values, assumed
        self._times: dict[int, Floats] = {}
        self._busy_until = dict.fromkeys(TIMERS, -math.inf)
        self._overrun_at = dict.fromkeys(TIMERS, math.inf)
        self._place = dict.fromkeys(TIMERS, 0)  # in each delay list

    def times(self, event: int, since: float, among: Collection[int] = ()) -> Floats:
        """The times of an event, from `since` on.

        A blender that waits for all its inputs gives its n-th event once each of them has had its n-th.
        """
        blender = next((n for n, own in BLENDERS.items() if own == event and own not in among), None)
        if blender is None:
            times = self._times.get(event, _NEVER)
            return times[times.searchsorted(since) :]
        inputs = [self.times(each, since, [*among, event]) for each in self._inputs(blender)]
        if not inputs or self._values[f"trigger.blender[{blender}].orenable"]:
            return np.sort(np.concatenate([_NEVER, *inputs]), kind="stable")
        return np.max([times[: min(map(len, inputs))] for times in inputs], axis=0)

    def emit(self, event: int, times: Floats, causes: Collection[int] = ()) -> None:
        """Let an event happen at these times. Timers that start each other in a ring go round once."""
        self._times[event] = np.sort(np.concatenate([self._times.get(event, _NEVER), times]), kind="stable")
        heard = [event, *(own for n, own in BLENDERS.items() if event in self._inputs(n))]
        for timer, own in TIMERS.items():
            if (stimulus := self._values[f"trigger.timer[{timer}].stimulus"]) in heard and own not in (event, *causes):
                starts = times if stimulus == event else np.intersect1d(times, self.times(stimulus, -math.inf))
                self.emit(own, self._run(timer, starts), [*causes, event])

    def forget_before(self, now: float) -> None:
        self._times = {event: times[times.searchsorted(now) :] for event, times in self._times.items()}

    def stop(self, timer: int, now: float) -> None:
        times = self._times.get(TIMERS[timer], _NEVER)
        self._times[TIMERS[timer]] = times[times <= now]
        self._busy_until[timer] = -math.inf
        self.rewind(timer)
        self.clear(timer)

    def rewind(self, timer: int) -> None:
        self._place[timer] = 0

    def clear(self, timer: int) -> None:
        self._overrun_at[timer] = math.inf

    def overruns(self, now: float) -> int:
        """The timers' overrun register, in which bit n says that timer n was started while it ran."""
        return sum(1 << timer for timer, moment in self._overrun_at.items() if moment <= now)

    def _inputs(self, blender: int) -> list[int]:
        return [each for n in range(1, 5) if (each := self._values[f"trigger.blender[{blender}].stimulus[{n}]"])]

    def _run(self, timer: int, starts: Floats) -> Floats:
        delays, count, passes = (
            self._values[f"trigger.timer[{timer}].{key}"] for key in ("delaylist", "count", "passthrough")
        )
        made = int(count or ENDLESS) - (passes and "passthrough_is_counted" in self._assumed)
        events = [_NEVER]
        for start in starts.tolist():
            if start < self._busy_until[timer]:
                self._overrun_at[timer] = min(self._overrun_at[timer], start)
                continue
            # Whole microseconds, which is the timer's tick, and which add up with no error.
            ticks = np.resize(np.roll(np.rint(np.array(delays) * 1e6), -self._place[timer]), made)
            events.append(start + np.cumsum(np.append(0.0, ticks))[not passes :] / 1e6)
            self._place[timer] = (self._place[timer] + made) % len(delays)
            self._busy_until[timer] = events[-1][-1] if count else math.inf
        return np.concatenate(events)
