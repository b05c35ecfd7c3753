"""A quantity of the environment on a spare input of an instrument that also plays the shots.

That instrument cannot be asked while it plays. So the input is read with a shot's own readings, wherever that changes
nothing of the shot's timing, and otherwise by a short shot of its own between the others.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from labrc.bench.environment.gauge import Gauge
from labrc.bench.environment.readers import Reader
from labrc.common.clock import Clock
from labrc.errors import Refused
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule

if TYPE_CHECKING:
    from labrc.bench.tracks import CompiledShot

_CLIPPED = (
    "its input is at the end of its range, so the sensor is open, or `input` or the instrument needs a larger range"
)


class SpareInputs(Reader):
    """Reads the quantities of the environment that are on spare inputs of an instrument that plays shots.

    `terminals` gives, for each quantity, the hidden terminal that stands for its input.
    """

    def __init__(self, gauges: Mapping[str, Gauge], clock: Clock, terminals: Mapping[str, str]) -> None:
        super().__init__(gauges, clock)
        self.terminals = terminals

    @property
    def is_due(self) -> bool:
        return self.clock.now() >= self.due

    def read_during(self, shot: CompiledShot, compile: Callable[[Schedule], CompiledShot]) -> CompiledShot | None:
        """The same shot with the inputs among what it reads, if that takes no longer and no other instrument."""
        schedule = shot.schedule
        if type(schedule) is Schedule and schedule.read and schedule.measured.any():
            with suppress(Refused):
                both = compile(replace(schedule, read=tuple(dict.fromkeys([*schedule.read, *self.terminals.values()]))))
                same = np.allclose(both.edge, shot.edge, 1e-9, 0) and np.allclose(both.hold, shot.hold, 1e-9, 0)
                if same and both.programs.keys() == shot.programs.keys():
                    return both
        return None

    def take(self, piece: Response, began: float, asked: Collection[str]) -> Response:
        """Take the readings that are due from a piece of a shot, and give the piece with only what was `asked` for."""
        times = began + piece.time
        while (row := int(np.searchsorted(times, self.due - 1e-9))) < len(times):
            self.due = float(times[row]) + self.interval
            for name, gauge in self.gauges.items():
                volts, quantity = float(piece[self.terminals[name]][row]), gauge.quantity
                clipped = _CLIPPED if np.isnan(volts) else None
                gauge.take(float(times[row]), clipped or quantity.gain * volts + quantity.offset)
        raw, status, own_times = (
            {name: values for name, values in columns.items() if name in asked}
            for columns in (piece.raw, piece.status, piece.times)
        )
        return replace(piece, raw=raw, status=status, times=own_times)
