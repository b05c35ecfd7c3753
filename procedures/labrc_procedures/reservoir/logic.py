"""Bits into a device on several terminals, and bits out through a trained readout."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

import labrc
from labrc import Level, NamesParameter, Refused, Result, Stimulus, WrongWiring
from labrc.learning import Readout, best_linear_table, bits_of, fit_logistic, fit_ridge, is_better, numbers_of
from labrc_procedures.reservoir.stream import unclipped
from labrc_procedures.terminals import require_voltage_sources, to_read

Array = NDArray[np.float64]
Bits = NDArray[np.bool_]
KILL = "kill"  # on the simulated network, the terminal that makes faults; never an input
WASHOUT = 10  # unread steps that start a shot
PAPER_GAMMA = 0.015
PENALTIES = (1e-2, 1e-4, 1e-6)
GATES: dict[str, Callable[[Bits], Any]] = {
    "AND": lambda bits: bits.all(axis=1),
    "NAND": lambda bits: ~bits.all(axis=1),
    "OR": lambda bits: bits.any(axis=1),
    "NOR": lambda bits: ~bits.any(axis=1),
    "XOR": lambda bits: bits.sum(axis=1) % 2 == 1,
    "XNOR": lambda bits: bits.sum(axis=1) % 2 == 0,
}
JUDGED = (
    Result("accuracy", about="Share of steps with every output right, on fresh, whole truth tables"),
    Result("control_accuracy", about="The most that any linear readout of the input bits, or resistors, can get right"),
    Result(
        "beats_control",
        about="The device beats the best linear readout of the input bits by more than the sampling error",
    ),
)


def decide(readout: Readout, states: Array) -> Bits:
    return readout.scores(states) > 0.5


class LogicProcedure(labrc.Procedure):
    """The parameters, the stimulus and the training of a task with bits on several terminals."""

    method = ListParameter(
        "Method",
        choices=["balanced", "paper"],
        default="balanced",
        description="balanced: inputs of either sign, a spare input as bias, whole truth tables and a class-balanced "
        "readout. paper: inputs from 0, random bits and ridge regression",
    )
    steps = IntegerParameter("Least steps to train or test on", minimum=20, maximum=100_000, default=1000)
    terminals = NamesParameter("Input terminals", default="", description="The bench's sources in order if empty")
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    low = FloatParameter("Level of a 0", units="V", description="If not given, -1 V or the limit; the paper's is 0")
    high = FloatParameter("Level of a 1", units="V", description="If not given, 1 V or the limit")
    period = FloatParameter("Time of each step", units="s", minimum=0, default=0.0, description="0 is the least")

    default_bench = "sim-nanowire"
    optional: ClassVar[tuple[str, ...]] = ("low", "high")

    def choose_terminals(self, inputs: int) -> None:
        """Choose the `sources` of this number of inputs, their levels, and the outputs. Call it in `plan`.

        The balanced method takes one more source as a bias, if there is one.
        """
        sources = list(dict.fromkeys(self.terminals)) or [name for name in self.bench.driven if name != KILL]
        if len(sources) < inputs:
            kind = Refused if self.terminals else WrongWiring
            message = f"This task needs {inputs} input terminals, and has {len(sources)}: {', '.join(sources)}."
            raise kind(f"{message} Ask for fewer inputs, or wire more.", parameter="terminals")
        require_voltage_sources(self.bench, sources[: inputs + (self.method == "balanced")])
        self.sources = sources[:inputs]
        self.outputs = to_read(self.bench, self.read, sources[0])
        self.levels = {name: self.levels_of(name) for name in self.sources}
        spare = sources[inputs : inputs + 1] if self.method == "balanced" else []
        self.bias = {name: self.levels_of(name)[1] for name in spare}

    def targets(self, bits: Bits) -> Bits:
        """The wanted outputs, with a column for each."""
        raise NotImplementedError

    @cached_property
    def linear_table(self) -> Bits:
        width = len(self.sources)
        return best_linear_table(self.targets(bits_of(np.arange(2**width), width)))

    def control_outputs(self, bits: Bits) -> Bits:
        return self.linear_table[numbers_of(bits)]

    def right(self, bits: Bits, outputs: Bits) -> Bits:
        """For each step, whether every output is right."""
        return (outputs == self.targets(bits)).all(axis=1)

    def judge(self, bits: Bits, outputs: Bits) -> bool:
        """Report both accuracies on fresh, whole truth tables, and say whether the device beats the control.

        Every pattern is tested, so only the device's noise and history are sampled, and each step samples those anew.
        """
        right, control = self.right(bits, outputs), self.right(bits, self.control_outputs(bits))
        self.report(accuracy=right.mean(), control_accuracy=control.mean())
        return is_better(right, control)

    def defaults_taken(self) -> dict[str, Any]:
        return {"terminals": [*self.sources, *self.bias]}

    def applied_levels(self) -> Iterator[Level]:
        for name, (low, high) in self.levels.items():
            yield Level(name, "low", low)
            yield Level(name, "high", high)

    def levels_of(self, name: str) -> tuple[float, float]:
        low, high = np.clip([0.0 if self.method == "paper" else -1.0, 1.0], *self.bench.limits().span(name)).tolist()
        low, high = low if self.low is None else self.low, high if self.high is None else self.high
        if low == high:
            raise Refused(f"A 0 and a 1 would both be {low:g} V on {name!r}. Give low and high.", parameter="low")
        return low, high

    def shot(self, bits: Bits) -> Stimulus:
        """The stimulus for these rows of input bits.

        The first rows are played once more ahead of the rest, to wash out what the device remembers.
        """
        rows = np.concatenate([np.resize(bits, (WASHOUT, bits.shape[1])), bits])
        levels = {
            name: np.where(column, *self.levels[name][::-1]) for name, column in zip(self.sources, rows.T, strict=True)
        }
        return Stimulus(levels | self.bias, self.period, self.outputs)

    def measure(self, bits: Bits) -> Array:
        return unclipped(self.bench.play(self.shot(bits)), self.outputs)[WASHOUT:]

    def table_steps(self, least: int) -> int:
        """The number of steps in `least` whole truth tables, or in as many more as it takes to reach `steps`."""
        rows = 2 ** len(self.sources)
        return int(max(least, -(-self.steps // rows)) * rows)

    def shuffled_tables(self, least: int) -> Bits:
        """Whole truth tables, each in its own random order."""
        rows = 2 ** len(self.sources)
        order = np.concatenate([self.rng.permutation(rows) for _ in range(self.table_steps(least) // rows)])
        return bits_of(order, len(self.sources))

    @property
    def teacher_steps(self) -> int:
        return self.steps if self.method == "paper" else self.table_steps(5)

    def teacher(self) -> Bits:
        """The input bits to train on: random ones for the paper's method, and otherwise five or more truth tables.

        With five, the last fifth of the steps, which is used for validation, holds a whole truth table too.
        """
        if self.method == "paper":
            return self.rng.random((self.steps, len(self.sources))) < 0.5
        return self.shuffled_tables(5)

    def train(self, states: Array, targets: Bits) -> Readout:
        """A readout with a score for each column of targets, which `decide` cuts at 0.5."""
        if self.method == "paper":
            return fit_ridge(states, targets, penalty=PAPER_GAMMA**2 / len(states), standardise=False)
        fits = [fit_logistic(states, column, balance=True, penalty=PENALTIES) for column in targets.T]
        weights = np.column_stack([fit.weights @ [-1, 1] for fit in fits])
        bias = np.array([fit.bias @ [-1, 1] + 0.5 for fit in fits])
        return Readout(weights, bias, np.array([fit.penalty for fit in fits]))
