"""Slowing a simulation to a speed that a person can watch. It changes no reading."""

from __future__ import annotations

from threading import Event

import numpy as np

from labrc.bench.player import Listener
from labrc.common.clock import Clock
from labrc.shot.response import Response

FRAME_SECONDS = 0.05


class SlowMotion:
    """Hands a shot's readings on at `speed` bench seconds for each real one, until `stop` is set."""

    def __init__(self, listener: Listener, speed: float, stop: Event) -> None:
        self._listener, self._speed, self._stop, self._clock = listener, speed, stop, Clock()
        self._origin, self._start = self._clock.now(), 0.0

    @property
    def label(self) -> str:
        return self._listener.label

    def started(self, seconds: float) -> None:
        self._start = seconds
        self._listener.started(seconds)

    def take(self, piece: Response) -> None:
        frames = np.flatnonzero(np.diff(piece.time // (FRAME_SECONDS * self._speed))) + 1
        for rows in np.split(np.arange(len(piece)), frames):
            if not len(rows) or self._clock.wait_until(self._origin + piece.time[rows[-1]] / self._speed, self._stop):
                self._listener.take(piece.rows(rows))

    def finish(self, seconds: float) -> None:
        """Wait for the shot's end, which is at this bench time."""
        self._clock.wait_until(self._origin + (seconds - self._start) / self._speed, self._stop)
