"""A stimulus that has passed the limits, with every edge timed, and the track of it that one instrument plays."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from labrc.shot.conditions import Condition
from labrc.shot.samples import Samples
from labrc.shot.stimulus import Sense
from labrc.shot.terminal import Terminal

Floats = NDArray[np.float64]
Levels = Mapping[str, float]  # the levels of some driven terminals. The others are at rest


@dataclass
class Schedule:
    """A stimulus that has passed the limits, as rows that give every driven terminal's level and the timing.

    Row i is an edge of `edge[i]` seconds to `levels[i]`, which is then held for `hold[i]` seconds.

    The rows are the stimulus's steps and then one more, which returns to the baseline and has no hold. The outputs stay
    there afterwards. Levels are volts, or amperes for a terminal that forces a current.
    """

    terminals: Mapping[str, Terminal]
    driven: tuple[str, ...]  # the columns of `levels`: every driven terminal, whether the stimulus names it or not
    levels: Floats
    start: Floats  # where the outputs are before the first row: the baseline, or the old one if this moves it
    rest: Floats
    edge: Floats  # the least time that the slew limits allow
    hold: Floats
    exact: NDArray[np.bool_]  # the stimulus chose this hold. Any other is a least time, which an instrument may stretch
    measured: NDArray[np.bool_]  # read over the last `sense[name].integration` seconds of the hold
    split: NDArray[np.bool_]
    read: tuple[str, ...]  # what the stimulus reads and its conditions look at, and then every terminal with a trip
    sense: Mapping[str, Sense]  # for every terminal, with the bench's defaults filled in
    held: Levels = field(default_factory=dict)  # the last row's levels, of the terminals that it leaves away from rest
    # For the terminals whose compliance changes, its value in each row, in place of their `sense.compliance`. Where it
    # falls it is set before the edge, and where it rises, after it.
    compliance: Mapping[str, Floats] = field(default_factory=dict)
    until: tuple[Condition, ...] = ()  # the player judges them, and halts the instruments
    watched: tuple[str, ...] = ()  # the terminals with a trip, which an instrument also looks at between readings
    # Above 0 where other instruments play the same shot. Every row must then end when `ends` says, and each reading
    # must end this many seconds before its row does, since the others may be that much ahead.
    guard: float = 0.0
    others_move: bool = False  # whether a step takes another instrument's terminal away from the baseline
    # Of a sampled shot, what is played. The rows then only outline it, and are never played: its first sample, its two
    # extremes, of which the further is held for all the samples' time, its last sample, and the baseline.
    samples: Samples | None = None

    def __len__(self) -> int:
        return len(self.hold)

    def __getitem__(self, name: str) -> Floats:
        return self.levels[:, self.driven.index(name)]

    @cached_property
    def ends(self) -> Floats:
        """When each row ends, in seconds from the start."""
        return (self.edge + self.hold).cumsum()

    @property
    def seconds(self) -> float:
        return float(self.ends[-1])

    @property
    def reading_count(self) -> int:
        """How many readings it gives of each terminal, if it is played to its end."""
        return int(np.count_nonzero(self.measured)) * (self.samples.count if self.samples else 1)

    @property
    def baseline(self) -> Floats:
        """The levels at which it leaves the outputs."""
        return self.levels[-1]

    @cached_property
    def origins(self) -> Floats:
        """The levels from which each row's edge starts."""
        return np.vstack([self.start, self.levels[:-1]])

    @property
    def moving(self) -> list[str]:
        """The terminals that leave the level that they start at."""
        return [name for name, moves in zip(self.driven, (self.levels != self.start).any(axis=0), strict=True) if moves]

    def compliance_of(self, name: str) -> Floats:
        """A terminal's compliance in each row; infinite if it has none."""
        if name in self.compliance:
            return self.compliance[name]
        return np.full(len(self), self.sense[name].compliance or math.inf)

    def along_edges(self, rows: NDArray[np.intp], share: Floats) -> Floats:
        """The levels, as (len(rows), driven), when `share` of the edge of each row has passed; 1 is the plateau.

        A terminal with sharp edges keeps its pulses as long as they were asked for: while others ramp, it is at
        whichever of its two levels is nearer to the baseline.
        """
        origin, target, part = self.origins[rows], self.levels[rows], np.clip(share, 0.0, 1.0)[:, None]
        moving = origin + (target - origin) * part
        sharp = np.array([self.terminals[name].slew == "step" for name in self.driven], bool)
        if sharp.any():
            moving = np.where(sharp, level_nearer_baseline(self.baseline, origin, target), moving)
        return np.where(part >= 1.0, target, moving)

    def path(self) -> tuple[Floats, Floats]:
        """Every edge and plateau as a line to draw: its times, and its levels as (times, driven)."""
        rows, starts = np.arange(len(self)), self.ends - self.hold - self.edge
        time = np.column_stack([starts, starts, starts + self.edge, starts + self.edge, self.ends]).ravel()
        edges = [self.along_edges(rows, np.full(len(rows), share)) for share in (0.0, 1 - 1e-9)]
        return time, np.stack([self.origins, *edges, self.levels, self.levels], axis=1).reshape(len(time), -1)

    def track(self, terminals: Mapping[str, Terminal], instruments: Collection[str]) -> Schedule:
        """The part of the schedule that these `instruments` play. `terminals` are those that they drive or read."""
        columns = [i for i, name in enumerate(self.driven) if self.terminals[name].instrument in instruments]
        driven = tuple(self.driven[column] for column in columns)
        return replace(
            self,
            others_move=bool(np.delete(self.levels != self.baseline, columns, axis=1).any()),
            terminals=terminals,
            driven=driven,
            samples=self.samples and self.samples.only(columns),
            levels=self.levels[:, columns],
            start=self.start[columns],
            rest=self.rest[columns],
            held={name: level for name, level in self.held.items() if name in driven},
            read=tuple(name for name in self.read if self.terminals[name].reader in instruments),
            watched=tuple(name for name in self.watched if self.terminals[name].reader in instruments),
            compliance={name: values for name, values in self.compliance.items() if name in terminals},
        )


def level_nearer_baseline(baseline: Floats, origin: Floats, target: Floats) -> Floats:
    """Whichever of `origin` and `target` is nearer to the baseline, for each terminal.

    A terminal with sharp edges waits there while the others ramp.
    """
    return np.where(np.abs(target - baseline) <= np.abs(origin - baseline), target, origin)


def edge_seconds(terminals: Mapping[str, Terminal], change: Mapping[str, float]) -> float:
    """The seconds of the shortest ramp that moves these terminals together by `change`, as when parking."""
    return max((abs(amount) / terminals[name].rate for name, amount in change.items()), default=0.0)
