"""The two clocks that a bench can run on: real time, and a virtual time for simulations."""

from __future__ import annotations

import time
from threading import Event, Lock


class Clock:
    """Real time, in seconds, with a sleep that can be interrupted."""

    realtime = True  # whether it runs on while the program does something else

    def now(self) -> float:
        """Seconds from an arbitrary start."""
        return time.perf_counter()

    def wait_until(self, deadline: float, stop: Event | None = None) -> bool:
        """Sleep until `deadline`. False if `stop` was set first."""
        # Short sleeps, not Event.wait: that is 15 ms coarse on Windows, and a signal handler may be what sets `stop`.
        while not (stop and stop.is_set()):
            left = deadline - self.now()
            if left <= 0:
                return True
            time.sleep(min(left, 0.02))
        return False


class VirtualClock(Clock):
    """The clock of simulations and emulators, which gives their bench time.

    Unless it is `realtime`, its time advances only when something waits on it, and such a wait returns at once.
    """

    def __init__(self, realtime: bool = False) -> None:
        self.realtime = realtime
        self._lock = Lock()  # each emulated instrument may wait in a thread of its own
        self.set(0.0)

    def set(self, seconds: float) -> None:
        self._seconds, self._wall = seconds, time.perf_counter()

    def now(self) -> float:
        return self._seconds + (time.perf_counter() - self._wall) if self.realtime else self._seconds

    def wait_until(self, deadline: float, stop: Event | None = None) -> bool:
        if self.realtime:
            return super().wait_until(deadline, stop)
        if stop and stop.is_set():
            return False
        with self._lock:
            self._seconds = max(self._seconds, deadline)
        return True

    def sleep(self, seconds: float) -> None:
        self.wait_until(self.now() + seconds)
