"""What an instrument plays in one start, and what the planner needs to know of its timing.

Whole numbers of time are microseconds.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Ticks = NDArray[np.int64]
Mask = NDArray[np.bool_]


def microseconds(seconds: float) -> int:
    return math.ceil(seconds * 1e6 - 1e-4)


@dataclass(frozen=True, eq=False)
class Stretch:
    """One start of the instrument. The columns of its levels and limits are the track's driven terminals.

    before:  where the outputs are when it starts.
    levels:  one point for each step, taken at its one of the `times`, which begin with 0. The outputs stay at the last.
    length:  until its last edge has been made and its last reading taken.
    reads:   when each reading starts.
    kept:    which of them the track asks for. The others only watch the device.
    looks:   further times at which a reading would be of use, at the ends of steps that are not read.
    lead:    how long before its time 0 the instrument has to be started. The outputs stand still meanwhile.
    early:   by how much a reading may come before its time, to suit the instrument's timer.
    backstop: if it ends away from rest: the time at which the instrument goes to these levels, unless the PC has
             started the next stretch by then.
    details: whatever the driver's `fit` has worked out.
    """

    before: Floats
    levels: Floats
    times: Ticks
    length: int
    reads: Ticks
    kept: NDArray[np.intp]
    looks: Ticks
    limits: tuple[float, ...]
    lead: int = 0
    early: int = 0
    backstop: tuple[int, tuple[float, ...]] | None = None
    details: Any = None

    @property
    def seconds(self) -> float:
        return self.length / 1e6

    @property
    def lengths(self) -> Ticks:
        """How many microseconds each point lasts. The length of the last may be 0."""
        return np.diff(self.times, append=self.length)

    @property
    def moves(self) -> bool:
        return bool((self.levels != self.before).any())


@dataclass(frozen=True, kw_only=True)
class Timing:
    """The seconds that an instrument needs for one track, and what it can play without the PC.

    spare:       how long before its step's end a reading ends.
    ranging:     how much of that is for a range that may change.
    join:        enough to fetch the readings of one stretch, load a few new levels and start again.
    quick_join:  the same if nothing has to be loaded.
    streams:     it hands over readings while it plays. If not, stretches are kept short.
    reads_trips: it also watches for trips by readings of their own. If not, the PC asks whether it is in compliance.
    restart:     above 0 if it can play a `backstop`: the seconds that `Outputs.restart` takes with nothing to load.
    one_timer:   all the points of its lists are equally long, so steps whose length is free are fitted to the others.
    slow_step:   a sweep with such steps waits after each for its condition to be judged.
    is_sampled:  the steps are samples, which no condition may hold up.
    remedy:      what a user can do about steps that fit into no stretch.
    """

    label: str
    aperture: float
    spare: float
    ranging: float = 0.0
    shortest_step: float
    join: float
    quick_join: float
    streams: bool = False
    reads_trips: bool = False
    restart: float = 0.0
    one_timer: bool = False
    slow_step: float = 0.05
    is_sampled: bool = False
    remedy: str = "Choose lengths that are multiples of a longer time"

    @property
    def conversion(self) -> int:
        """The microseconds of a reading and of the time to spare after it."""
        return microseconds(self.aperture + self.spare)

    def fit(self, stretch: Stretch) -> Stretch | None:
        """The stretch with its `details` and any further readings, or None if one start cannot play it."""
        raise NotImplementedError

    def fit_reading_early(self, stretch: Stretch) -> Stretch | None:
        """The last resort for a stretch that does not `fit`: its readings may come anywhere in their settled steps."""
        return None

    def following(self, previous: Stretch, stretch: Stretch) -> Stretch:
        """The same fitted stretch, in the form that is quickest to load after the `previous` one."""
        return stretch

    def join_seconds(self, previous: Stretch | None, stretch: Stretch) -> float:
        """The seconds from the end of one fitted stretch to the start of the next.

        With no `previous`, they are the seconds that it takes to load the first.
        """
        raise NotImplementedError
