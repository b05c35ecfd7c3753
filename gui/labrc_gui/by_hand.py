"""Levels set by hand on the page Bench. As a procedure, they are limited, guarded and stored like any other run."""

from __future__ import annotations

import math

import numpy as np
from pymeasure.experiment import FloatParameter

import labrc
from labrc.common import VOLTS_OR_AMPERES

READINGS, LEAST_INTERVAL = 3, 0.1


class ByHand(labrc.Procedure):
    """Set levels and read, to find contact.

    The shots are short, since some instruments give no reading until a shot has ended.
    """

    several_devices = True

    terminals = labrc.NamesParameter("Terminals to set", default="")
    levels = labrc.NumbersParameter("Their levels", units=VOLTS_OR_AMPERES, default="")
    read = labrc.NamesParameter("Terminals to read", default="")
    duration = FloatParameter("Duration", units="s", minimum=0, default=10.0)

    def plan(self) -> labrc.Plan:
        if not self.read:
            raise labrc.Refused("Tick a terminal to read.", parameter="read")
        for name, level in zip(self.terminals, self.levels, strict=True):
            self.require_unit("levels", name, level)
        slowest = max(terminal.settle + terminal.integration for terminal in self.bench.terminals.values())
        dwell = np.full(READINGS, max(LEAST_INTERVAL, 1.5 * slowest))
        self.stimulus = labrc.Stimulus(dict(zip(self.terminals, self.levels, strict=True)), dwell, self.read)
        self.shots = max(1, math.ceil(self.duration / self.bench.check(self.stimulus)))
        return labrc.Plan(self.stimulus, self.shots)

    def execute(self) -> None:
        for _ in range(self.shots):
            self.bench.play(self.stimulus)
