"""Driving any device with a stream of levels on one terminal, and reading its state after each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter, Parameter

import labrc
from labrc import Bench, Level, LevelsParameter, NamesParameter, Refused, Response, Stimulus
from labrc.errors import LabrcError
from labrc_procedures.terminals import require_voltage_sources, to_drive, to_read


@dataclass(frozen=True)
class UsualDrive:
    """How a kind of device is driven unless the user says otherwise."""

    terminal: str = ""
    read: tuple[str, ...] = ()
    low: float = -1.0
    high: float = 1.0
    period: float = 0.0
    hold: dict[str, float] = field(default_factory=dict)


# Known by their terminals: the Duffing chain (Coulombe et al. 2017) and the SE-FET (Gaurav et al. 2022).
USUAL = (
    UsualDrive("signal", ("envelope", "quadrature"), -0.7, 0.7, period=0.013),
    UsualDrive("gate", ("drain",), 0.0, 3.0, period=1.5, hold={"drain": -1.0}),
)
RADIANS_PER_VOLT_SECOND = 5000.0  # of the carrier that the terminal `tuning` sets


class StreamProcedure(labrc.Procedure):
    """The parameters and the stimulus of a task with one input.

    The start of every shot is discarded, to wash out what came before. So a resumed run has nothing to `recover`.
    """

    terminal = Parameter("Input terminal", default="", description="`signal`, `gate` or the first source if empty")
    read = NamesParameter("Terminals to read", default="", description="The device's outputs if empty")
    low = FloatParameter("Lowest input", units="V", description="If not given, -0.7 V on `signal`, 0 on `gate`, or -1")
    high = FloatParameter("Highest input", units="V", description="If not given, 0.7 V on `signal`, 3 on `gate`, or 1")
    period = FloatParameter(
        "Time of each input",
        units="s",
        minimum=0,
        description="If not given, 13 ms on `signal`, 1.5 s on `gate`, or the least",
    )
    frames = IntegerParameter("Readings of each input", minimum=1, maximum=1000, default=1)
    hold = LevelsParameter("Other biases", description="As in e5=0.2. `gate` brings drain=-1")

    optional: ClassVar[tuple[str, ...]] = ("low", "high", "period")

    def choose_drive(self, *, lock: bool = True) -> None:
        """Choose the input, the outputs, the levels and the period, where the user gave none. Call it first in `plan`.

        With `lock`, a carrier that the terminal `tuning` sets gets a whole number of half cycles in each step.
        """
        bench = self.bench
        usual = usual_drive(bench, self.terminal)
        self.input = to_drive(bench, self.terminal or usual.terminal)
        self.outputs = to_read(bench, self.read or usual.read, self.input)
        require_voltage_sources(bench, [self.input, *usual.hold, *self.hold])
        limits = bench.limits().span(self.input)
        low, high = np.clip([usual.low, usual.high], *limits).tolist()
        self.span = (low if self.low is None else self.low, high if self.high is None else self.high)
        if self.span[0] >= self.span[1]:
            raise Refused(f"low, {self.span[0]:g} V, must be below high, {self.span[1]:g} V.", parameter="low")
        self.seconds = usual.period if self.period is None else self.period
        self.held = usual.hold | self.hold
        if self.input in self.held:
            raise Refused(f"{self.input!r} is the input, so it cannot be held too.", parameter="hold")
        if lock and self.seconds and "tuning" in bench.driven and self.input != "tuning":
            require_voltage_sources(bench, ["tuning"])
            # A carrier whose phase differs from step to step acts as noise, so a step gets whole half cycles of it.
            half_cycle = np.pi / (RADIANS_PER_VOLT_SECOND * self.seconds)
            self.held.setdefault("tuning", max(round(bench.terminals["tuning"].rest / half_cycle), 1) * half_cycle)

    def defaults_taken(self) -> dict[str, Any]:
        return {"terminal": self.input, "period": self.seconds}

    def applied_levels(self) -> Iterator[Level]:
        yield Level(self.input, "low", self.span[0])
        yield Level(self.input, "high", self.span[1])

    def stream(self, shares: NDArray[np.float64], measured: NDArray[np.bool_] | bool = True) -> Stimulus:
        """A stimulus with a step for each of the `shares`, where 0 is the level `low` and 1 is `high`.

        Each step that is `measured` is read `frames` times, at equal intervals.
        """
        labrc.check_size(len(shares) * self.frames, parameter="frames")
        levels = np.repeat(np.interp(shares, (0, 1), self.span), self.frames)
        read = np.repeat(np.broadcast_to(measured, len(shares)), self.frames)
        # An unread step with no duration would take no time, and the device would miss that input.
        duration = self.seconds / self.frames or np.where(read, 0.0, reading_seconds(self.bench, self.outputs))
        return Stimulus({**self.held, self.input: levels}, duration, self.outputs, read)


def usual_drive(bench: Bench, terminal: str) -> UsualDrive:
    """The default drive for this bench on this input terminal, or on any terminal if the name is empty."""
    fits = (u for u in USUAL if u.terminal in bench.driven and set(u.read) <= set(bench.readable))
    return next((u for u in fits if terminal in ("", u.terminal)), UsualDrive())


def reading_seconds(bench: Bench, names: list[str]) -> float:
    """The shortest step in which these terminals can be read."""
    senses = [bench.terminals[name] for name in names if name in bench.terminals]
    return max((terminal.settle + terminal.integration for terminal in senses), default=0.0)


def channels(bench: Bench, names: list[str]) -> int:
    """How many values one reading of these terminals holds."""
    return sum(bench.terminals[name].width for name in names if name in bench.terminals)


def unclipped(response: Response, names: list[str]) -> NDArray[np.float64]:
    """The readings as rows of features. It raises an error if any of them was clipped or in compliance."""
    for name in names:
        if clipped := np.count_nonzero(response.flags[name]):
            raise LabrcError(
                f"{clipped} of {len(response)} readings of {name!r} were clipped or in compliance. "
                "Lower the input levels, or leave that terminal out with --read."
            )
    return np.column_stack([response.raw[name] for name in names])


def typical(*shape: int) -> np.ndarray:
    """Random inputs from 0 to 1 for a plan, with both ends among them. A worst case would overstate the edges' time."""
    inputs = np.random.default_rng(0).random(shape)
    inputs[0], inputs[1] = 0.0, 1.0
    return inputs
