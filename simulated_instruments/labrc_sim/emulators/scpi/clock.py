"""Bench time for an emulator that other processes drive, and that therefore cannot jump ahead when they wait."""

from __future__ import annotations

import time

from labrc.common import VirtualClock


class FastClock(VirtualClock):
    """A clock that runs `speed` times as fast as wall time."""

    def __init__(self, speed: float) -> None:
        self.speed = speed
        super().__init__(realtime=True)

    def set(self, seconds: float) -> None:
        self._origin = time.perf_counter() - seconds / self.speed

    def now(self) -> float:
        return (time.perf_counter() - self._origin) * self.speed

    def sleep(self, seconds: float) -> None:
        time.sleep(seconds / self.speed)
