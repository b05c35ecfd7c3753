"""The trigger layer of one channel: for each pass it sources, measures and ends the pulse, each upon its event."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from labrc_sim.emulators.keithley2600.events import ENDLESS, Floats

SOURCE_SECONDS = 50e-6  # that a source action takes. The edge is at its start


@dataclass
class Passes:
    """All that a sweep does unless a further event comes.

    sources, readings, pulse_ends: when each of these actions begins.
    end:        when the channel goes idle; infinite if it is left waiting.
    overrun_at: when an event was first lost, because its detector still held the one before.
    """

    sources: Floats
    readings: Floats
    pulse_ends: Floats
    end: float = math.inf
    overrun_at: float = math.inf


class Detector:
    """The event detector of one layer of a sweep.

    It holds one event until the sweep comes for it. With `None` for its events, it never makes the sweep wait.
    """

    def __init__(self, events: Floats | None) -> None:
        self.events, self.overrun_at, self._next = events, math.inf, 0

    def wait(self, now: float) -> float:
        """When the sweep goes on, if it comes here at `now`."""
        if self.events is None:
            return now
        if self._next >= len(self.events):
            return math.inf
        first, later = self._next, int(self.events.searchsorted(now, "right"))
        if later > first + 1:
            self.overrun_at = min(self.overrun_at, float(self.events[first + 1]))
        self._next = max(later, first + 1)
        return max(now, float(self.events[first]))


def run_passes(armed: float, count: int, detectors: list[Detector], seconds: list[float]) -> Passes:
    """Work out when each action of a sweep begins, for `count` passes from the time `armed`.

    `detectors` and `seconds` are those of the source, measure and end-pulse actions. A count of 0 is endless.
    """
    if count and (passes := _passes_without_overlap(count, detectors, seconds)):
        return passes
    now, begins = armed, [list[float]() for _ in detectors]
    for _ in range(count or ENDLESS):
        for detector, action, times in zip(detectors, seconds, begins, strict=True):
            if (now := detector.wait(now)) < math.inf:
                times.append(now)
                now += action
        if now == math.inf:
            break
    sources, readings, pulse_ends = (np.array(times, float) for times in begins)
    overrun_at = min(detector.overrun_at for detector in detectors)
    return Passes(sources, readings, pulse_ends, now if count else math.inf, overrun_at)


def read_alongside(passes: Passes, armed: float, events: Floats | None, seconds: float) -> None:
    """Give the passes the readings of a meter that has a loop of its own. A reading that has begun is finished."""
    detector = Detector(events)
    if events is not None and (np.diff(events) >= seconds).all():
        passes.readings = events[events < passes.end]
    else:
        now, begins = armed, list[float]()
        while len(begins) < ENDLESS and (now := detector.wait(now)) < passes.end:
            begins.append(now)
            now += seconds
        passes.readings = np.array(begins, float)
    passes.overrun_at = min(passes.overrun_at, detector.overrun_at)
    if len(passes.readings):
        passes.end = max(passes.end, float(passes.readings[-1]) + seconds)


def _passes_without_overlap(count: int, detectors: list[Detector], seconds: list[float]) -> Passes | None:
    """Compute the result of `run_passes` with no loop over the passes, which is quick even for a million.

    That works only if each pass is over before the first event of the next. Otherwise this gives None.
    """
    if detectors[0].events is None or any(d.events is not None and len(d.events) < count for d in detectors):
        return None
    now, begins = detectors[0].events[:count], []
    for detector, action in zip(detectors, seconds, strict=True):
        begins.append(now if detector.events is None else np.maximum(now, detector.events[:count]))
        now = begins[-1] + action
    if any(d.events is not None and (d.events[1:count] < now[:-1]).any() for d in detectors):
        return None
    return Passes(begins[0], begins[1], begins[2], float(now[-1]))
