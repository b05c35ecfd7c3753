"""What noise-spectrum and lock-in share: sampled shots at one bias after another, and their results."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter

import labrc
from labrc import LevelsParameter, NamesParameter, Plan, Refused, Response, Stimulus
from labrc.common import VOLTS_OR_AMPERES, format_quantity
from labrc.errors import unknown
from labrc_procedures.terminals import on_current_range, to_read

Array = NDArray[np.float64]
MOST_SHOTS = 10_000


class SampledAtBias(labrc.Procedure):
    """A procedure that plays sampled shots at constant biases.

    A bias on the instrument that samples is part of each shot. A bias on any other instrument is held.
    """

    hold = LevelsParameter("Other biases", units=VOLTS_OR_AMPERES, description="As in e1=0.3,e5=-200mV")
    read = NamesParameter("Terminals to read", default="", description="The bench's outputs if empty")
    rate = FloatParameter("Samples a second", units="Hz", minimum=0, description="If not given, one that the bench has")
    current_range = FloatParameter("Current range", units="A", minimum=0, description="The bench's if not given")

    default_bench = "sim-dnpu"
    optional: ClassVar[tuple[str, ...]] = ("rate", "current_range")

    def plan(self) -> Plan:
        """Plan the shots at the highest of the usual rates at which the bench accepts them.

        Unless the user gave a rate, lower and lower ones are tried until the shots fit, as an SMU's small memory needs.
        """
        refusals = []
        for slower in (1, 2, 5, 10, 20, 50) if self.rate is None else (1,):
            self._slower = slower
            try:
                (plan := self.plan_at_rate()).estimate(self.bench)
                return plan
            except Refused as refusal:
                refusals.append(refusal)
        raise refusals[0]

    def plan_at_rate(self) -> Plan:
        """The plan, at the rates that `choose_rate` gives."""
        raise NotImplementedError

    def choose_outputs(self, driven: str) -> None:
        """Set `outputs` and their `unit`. By default, all outputs have the unit and the meter of the first."""
        bench = self.bench
        for name, level in self.hold.items():
            self.require_unit("hold", name, level)
        names = to_read(bench, self.read, driven)
        bench.choice.refuse_others(names)
        for name in names:
            if name not in bench.terminals:
                raise unknown("terminal", name, bench.terminals, parameter="read")
            if bench.terminals[name].width > 1:
                raise Refused(f"Terminal {name!r} is a vector, which this procedure cannot analyse.", parameter="read")
        self.unit, self._sampler = bench.terminals[names[0]].unit, bench.terminals[names[0]].reader
        alike = [name for name in names if bench.terminals[name].unit == self.unit]
        if self.read and alike != names:
            raise Refused("Some of read are currents and some voltages. Measure each kind in a run.", parameter="read")
        self.outputs = [name for name in alike if self.read or bench.terminals[name].reader == self._sampler]
        self.sense = on_current_range(bench, self.outputs, self.current_range)

    def choose_rate(self, wish: float, drive: Sequence[str]) -> float:
        """The sample rate to use: the user's, which the bench must have, or else the bench's nearest to `wish`."""
        rate = self.bench.nearest_rate(wish / self._slower if self.rate is None else self.rate, self.outputs, drive)
        if self.rate is not None and not math.isclose(rate, self.rate, rel_tol=1e-9):
            raise Refused(
                f"{self.bench.name} cannot take {self.rate:.12g} samples a second here. The nearest rate that it has "
                f"is {rate:.12g}. Give that, or leave rate out.",
                parameter="rate",
            )
        return rate

    def biases_in_shot(self, biases: Mapping[str, float]) -> dict[str, float]:
        """The biases that can be part of the sampled shot, because they are on the instrument that samples."""
        return {name: level for name, level in biases.items() if self.bench.terminals[name].instrument == self._sampler}

    def plan_shots(
        self,
        stimulus: Stimulus,
        biases: Mapping[str, float],
        shots: int,
        spans: Mapping[str, tuple[float, float]] = {},
        *,
        search: bool = False,
    ) -> Plan:
        """The plan of `shots` shots at these biases. `spans` gives the range of any bias that varies among them."""
        held = {name: (level, level) for name, level in biases.items()}
        return Plan(stimulus, shots, spans={**held, **spans}, search=search)

    def play_at(self, stimulus: Stimulus, biases: Mapping[str, float]) -> Response:
        """Hold the biases that are not in the stimulus, and play it."""
        if held := {name: level for name, level in biases.items() if name not in stimulus.levels}:
            self.bench.hold(held)
        return self.bench.play(stimulus)

    def settled(self, response: Response, skipped: int) -> Iterator[Array]:
        """The readings after the first `skipped`, in blocks with a column for each output. Flagged ones are NaN."""
        for block in response.blocks():
            if skipped < len(block):
                yield np.asarray(block.matrix(self.outputs)[skipped:], float)
            skipped = max(skipped - len(block), 0)

    def flat_readings_finding(self) -> str:
        """The finding for readings that are all the same."""
        what, remedy = ("current", " with --current-range") if self.unit == "A" else ("voltage", " in the bench file")
        return (
            f"The readings do not vary at all: any change in the {what} is below one step of the meter. Choose a finer "
            f"range{remedy}, or more gain in the amplifier."
        )

    def report_rows(self, rows: Mapping[str, Mapping[str, Any]], names: Sequence[str]) -> None:
        """Report these columns as results: plain values if there is one row, and else a dict by the rows' labels."""
        columns = {name: {label: row[name] for label, row in rows.items()} for name in names}
        self.report(
            **{name: values if len(rows) > 1 else next(iter(values.values())) for name, values in columns.items()}
        )


def refuse_too_many(shots: int, parameter: str) -> None:
    if shots > MOST_SHOTS:
        raise Refused(
            f"This would be {shots:,} shots, and the most is {MOST_SHOTS:,}. Give fewer.", parameter=parameter
        )


def label(*parts: str) -> str:
    """The name of a curve: the parts that are not empty, joined by commas."""
    return ", ".join(filter(None, parts))


def bias_labels(biases: Sequence[float], unit: str) -> list[str]:
    """A name for each bias, numbered if the bias repeats. A single bias gets an empty name."""
    labels, seen = [], dict[str, int]()
    for text in (format_quantity(float(bias), unit, digits=6) for bias in biases):
        seen[text] = seen.get(text, 0) + 1
        labels.append(text if seen[text] == 1 else f"{text} ({seen[text]})")
    return labels if len(labels) > 1 else [""]
