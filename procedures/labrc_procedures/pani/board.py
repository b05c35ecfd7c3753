"""The perceptron board as a procedure sees it: names, the paper's voltages, and the three kinds of shot."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
from pymeasure.experiment import FloatParameter

import labrc
from labrc import Refused, Response, Stimulus, WrongWiring
from labrc.errors import unknown
from labrc.learning import Array
from labrc_procedures.terminals import has_source, prefer, require_voltage_sources

READ, POTENTIATE, DEPRESS = 0.4, 0.6, -0.2  # V. READ is also logic 1
# Between the reduction peak at 0.1 V and the oxidation peak at 0.5 V, a device keeps its state.
_HOLDING_VOLTS = 0.15, 0.4


@dataclass(frozen=True)
class Pulse:
    """One write pulse for one memristor."""

    device: str
    level: float
    seconds: float


class ShotDropped(Exception):
    """Raised in place of playing a shot, because the run had a break before that shot or in the middle of it."""


def in_compliance(names: Sequence[str]) -> str:
    """The message for devices that reached the current limit when they were read."""
    return (
        f"The current limit is reached on reading {', '.join(names)}. Check for a short circuit, or a `compliance` "
        "that is too low."
    )


class Board:
    """The terminals of a perceptron board, and the shots that write, read and apply examples to it.

    The synapse from x1 to h2 is the weight `x1h2`, and its memristors are the terminals `x1h2p` and `x1h2n`.

    With `or_single`, a bench with just one source will do. That is then one memristor, with no weights or neurons.
    """

    def __init__(self, bench: labrc.Bench, read_time: float, *, or_single: bool = False) -> None:
        self.bench, self.read_time = bench, read_time
        self.inputs: list[str] = []
        self.hidden: list[str] = []
        self.neurons: list[str] = []
        self.weights: list[str] = []
        sources = [name for name in bench.terminals if has_source(bench, name)]
        self.is_single = or_single and len(sources) == 1
        if self.is_single:
            self._find_single(sources[0])
        else:
            self._find_board(or_single)
        self._check_terminals()
        self.pulses = 0
        self.seconds = 0.0  # the sum of the durations asked for, so that no decision depends on real timing

    def _find_single(self, name: str) -> None:
        self.devices, terminal = [name], self.bench.terminals[name]
        require_voltage_sources(self.bench, self.devices)
        if not terminal.is_read or terminal.unit != "A" or terminal.width > 1:
            raise WrongWiring(
                f"A memristor's current is read where it is driven, and terminal {name!r} reads none. Give it a `read` "
                "channel, or start from `labrc bench new memristor`."
            )

    def _find_board(self, or_single: bool) -> None:
        """Find the inputs, neurons, weights and memristors by their terminals' names, or raise `WrongWiring`."""
        bench = self.bench
        self.inputs = sorted(name for name in bench.terminals if re.fullmatch(r"x\d", name) and has_source(bench, name))
        self.hidden = sorted(name for name in bench.readable if re.fullmatch(r"h\d", name))
        self.neurons = [*self.hidden, "y"]
        self.weights = [x + h for h in self.hidden for x in self.inputs] + [h + "y" for h in self.hidden]
        self.devices = [weight + sign for weight in self.weights for sign in "pn"]
        require_voltage_sources(bench, [*self.inputs, *self.devices])
        missing = [name for name in self.devices if name not in bench.driven or name not in bench.readable]
        if missing or not (self.inputs and self.hidden and "y" in bench.readable):
            raise WrongWiring(
                "This needs a perceptron board: inputs x1, x2, neuron outputs h1, h2 and y, and memristors that are "
                f"driven and read, such as {(missing or ['x1h1p'])[0]}. Use sim-pani, or start from "
                "`labrc bench new pani`."
                + (" For one memristor, give the bench one source, as `labrc bench new memristor` does." * or_single)
            )

    def known_device(self, name: str, parameter: str) -> str:
        if name not in self.devices:
            prefer(self.bench, name)
            raise unknown("memristor", name, self.devices, parameter=parameter)
        return name

    def known_weight(self, name: str, parameter: str) -> str:
        if self.is_single:
            raise Refused(
                f"A weight needs a perceptron board, and this bench has one memristor. Give its conductance, as in "
                f"--conductances {self.devices[0]}=5uS.",
                parameter=parameter,
            )
        if name not in self.weights:
            prefer(self.bench, name + "p")
            raise unknown("weight", name, self.weights, parameter=parameter)
        return name

    def stimulus(self, pulses: Sequence[Pulse] = (), read: Sequence[str] = ()) -> Stimulus:
        """A stimulus of the pulses one after another, and then a reading of each device in `read`."""
        steps = [*pulses, *(Pulse(device, READ, self.read_time) for device in read)]
        levels = {step.device: np.full(len(steps), self.bench.terminals[step.device].rest) for step in steps}
        for row, step in enumerate(steps):
            levels[step.device][row] = step.level
        return Stimulus(levels, [step.seconds for step in steps], read, np.arange(len(steps)) >= len(pulses))

    def play(self, pulses: Sequence[Pulse] = (), read: Sequence[str] = ()) -> Array:
        """Play the pulses, and return the conductance of each device in `read`. It is NaN for one in compliance."""
        self.pulses += len(pulses)
        response = self._play(self.stimulus(pulses, read))
        return np.array([response[device][row] for row, device in enumerate(read)]) / READ

    def examples(self, inputs: Array) -> Stimulus:
        """A stimulus that applies each row of inputs and reads the neurons.

        It is as brief as the bench allows, since logic 0 erases the memristors.
        """
        return labrc.plateaus(dict(zip(self.inputs, READ * inputs.T, strict=True)), read=self.neurons)

    def apply(self, inputs: Array) -> Array:
        """Apply each row of inputs, and return the outputs of the hidden neurons and then of y, from 0 to 1."""
        outputs = self._play(self.examples(inputs)).matrix(self.neurons) / READ
        for name in np.array(self.neurons)[np.isnan(outputs).any(axis=0)]:
            raise labrc.InstrumentError(f"The output of neuron {name} is clipped. Check its wire and its input range.")
        return outputs

    def spans(self, devices: Sequence[str]) -> dict[str, tuple[float, float]]:
        return dict.fromkeys(devices, (DEPRESS, POTENTIATE))

    def _check_terminals(self) -> None:
        terminals = self.bench.terminals
        for name in (*self.devices, *self.inputs):
            if not _HOLDING_VOLTS[0] <= terminals[name].rest <= _HOLDING_VOLTS[1]:
                raise Refused(
                    f"Terminal {name!r} rests at {terminals[name].rest:g} V, where a polyaniline memristor does not "
                    "keep its state. Set rest = 0.2 in the bench file, or start from the template pani-memristor."
                )
        taken = {terminals[name].route: name for name in self.inputs}
        for name in self.devices:
            if (route := terminals[name].route) is not None and (other := taken.setdefault(route, name)) != name:
                raise Refused(f"Terminals {other!r} and {name!r} both have route {route}. Give {name} its own code.")

    def _play(self, stimulus: Stimulus) -> Response:
        self.seconds += float(stimulus.duration.sum())
        return self.bench.play(stimulus)


class BoardProcedure(labrc.Procedure):
    """The base of the PANI procedures: their common parameters, and how they go on after a break."""

    feedback = FloatParameter(
        "Feedback resistance",
        units="ohm",
        minimum=1e4,  # with less, no weight could reach a threshold, so the user must have meant megohms
        default=2e6,
        description="Of the summing amplifiers: a weight is this times (G+ - G-)",
    )
    read_time = FloatParameter("Time to read a device", units="s", minimum=0.001, maximum=60, default=1.0)

    rarely_set: ClassVar[tuple[str, ...]] = ("read_time",)
    default_bench = "sim-pani"
    made_for = "pani"
    board: Board
    read_again: Callable[[], None] | None = None  # what `recover` calls. The `Programmer` sets it

    def recover(self) -> None:
        """After a break, read the conductances again, and drop the pending shot if it is a write.

        Any part of that write may have happened, so it is sized anew and not repeated.
        """
        if self.read_again:
            self.read_again()
        levels = self.seam.pending.levels
        if any(np.isin(levels[name], (POTENTIATE, DEPRESS)).any() for name in levels):
            raise ShotDropped
