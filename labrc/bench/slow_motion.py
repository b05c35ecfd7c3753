"""Slowing a simulation to a pace that a person can watch. It changes no reading."""

from __future__ import annotations

from collections.abc import Generator
from contextlib import closing
from threading import Event

import numpy as np

from labrc.common.clock import Clock
from labrc.shot.response import Response

FRAME_SECONDS = 0.05


def in_slow_motion(
    stream: Generator[Response, None, None], seconds: float, pace: float, stop: Event
) -> Generator[Response, None, None]:
    """The readings of a shot of `seconds`, released at `pace` bench seconds for each real one."""
    clock = Clock()
    origin = clock.now()
    with closing(stream):
        for piece in stream:
            frames = np.flatnonzero(np.diff(piece.time // (FRAME_SECONDS * pace))) + 1
            for rows in np.split(np.arange(len(piece)), frames):
                if len(rows) and not clock.wait_until(origin + piece.time[rows[-1]] / pace, stop):
                    return
                raw = {name: values[rows] for name, values in piece.raw.items()}
                yield Response(piece.time[rows], raw, {n: f[rows] for n, f in piece.flags.items()}, piece.notes)
    clock.wait_until(origin + seconds / pace, stop)
