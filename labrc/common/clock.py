"""The bench's clock."""

from __future__ import annotations

import time
from threading import Event


class Clock:
    """Wall-clock time. Emulators substitute a faster one."""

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
