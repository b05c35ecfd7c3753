"""A stimulus that has passed the limits, with every edge timed. Instruments play nothing else."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labrc.shot.stimulus import Sense
from labrc.shot.terminal import Terminal


@dataclass(frozen=True)
class Schedule:
    """Row i is an edge of `edge[i]` seconds to `levels[i]`, which is then held for `hold[i]` seconds.

    It starts from rest. The rows are the stimulus's steps and then one more, which returns to rest and has no hold.
    An instrument may make an edge longer, never shorter.
    """

    terminals: Mapping[str, Terminal]  # the whole wiring
    driven: tuple[str, ...]  # the columns of `levels`: every driven terminal, whether the stimulus names it or not
    levels: NDArray[np.float64]
    rest: NDArray[np.float64]
    edge: NDArray[np.float64]
    hold: NDArray[np.float64]
    exact: NDArray[np.bool_]  # the stimulus chose this hold. Any other is a least time, which an instrument may stretch
    measured: NDArray[np.bool_]  # read over the last `sense[name].integration` seconds of the hold
    split: NDArray[np.bool_]
    read: tuple[str, ...]  # what the stimulus reads, and every terminal that has a trip
    sense: Mapping[str, Sense]  # for every terminal of the wiring, with the bench's defaults filled in

    def __len__(self) -> int:
        return len(self.hold)

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        return self.levels[:, self.driven.index(name)]

    @cached_property
    def ends(self) -> NDArray[np.float64]:
        """When each row ends, in seconds from the start."""
        return np.cumsum(self.edge + self.hold)

    @property
    def seconds(self) -> float:
        return float(self.ends[-1])

    @cached_property
    def origins(self) -> NDArray[np.float64]:
        """The levels from which each row's edge starts."""
        return np.vstack([self.rest, self.levels[:-1]])

    def along_edges(self, rows: NDArray[np.intp], share: NDArray[np.float64]) -> NDArray[np.float64]:
        """The levels, as (len(rows), driven), when `share` of the edge of each row has passed; 1 is the plateau.

        A terminal with sharp edges keeps its pulses as long as they were asked for: while others ramp, it is at
        whichever of its two levels is nearer to rest.
        """
        origin, target, part = self.origins[rows], self.levels[rows], np.clip(share, 0.0, 1.0)[:, None]
        moving = origin + (target - origin) * part
        sharp = np.array([self.terminals[name].slew == "step" for name in self.driven], bool)
        if sharp.any():
            moving = np.where(sharp, nearer_to_rest(origin, target, self.rest), moving)
        return np.where(part >= 1.0, target, moving)


def nearer_to_rest(
    origin: NDArray[np.float64], target: NDArray[np.float64], rest: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Where a terminal with sharp edges waits while the others ramp."""
    return np.where(np.abs(target - rest) <= np.abs(origin - rest), target, origin)


def edge_seconds(terminals: Mapping[str, Terminal], change: Mapping[str, float]) -> float:
    """The shortest ramp that moves these terminals together by so many volts, as when parking."""
    return max((abs(volts) / terminals[name].rate for name, volts in change.items()), default=0.0)
