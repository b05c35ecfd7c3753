"""The procedure `dnpu-modes`, which compares the ways of dividing the electrodes into controls and outputs."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import reduce
from operator import add
from typing import Any

import numpy as np
from pymeasure.experiment import IntegerParameter

from labrc import Line, NumbersParameter, Plan, Refused, Result, Stimulus, Table, WrongWiring
from labrc.learning import most_redundant_outputs, rank_above_noise
from labrc_procedures.dnpu.capacity import CapacityProcedure, correlation_plot
from labrc_procedures.dnpu.electrodes import Array, Electrodes
from labrc_procedures.dnpu.sweeps import BEATS_RESISTORS, CONTROL_CAPACITY

PAPER_MODES = (0, 1, 2, 4, 6)  # and the direct-output mode
HEADROOM = 1.25  # random points do not find the very highest current


class Modes(CapacityProcedure):
    """Choose a DNPU's mode: output correlations and rank, IV converters, and capacity against the controls.

    It goes through the wirings from fewest controls to most. On hardware it says which cables to move for each, so
    name only the modes that are worth the trouble.
    """

    controls = NumbersParameter(
        "Numbers of controls",
        default="",
        description="If empty, those of 0,1,2,4,6 and all that the bench is wired for",
    )
    samples = IntegerParameter("Random points in each mode", minimum=20, maximum=10_000, default=200)
    max_sweeps = IntegerParameter("Most sweeps in each mode", minimum=1, maximum=10_000_000, default=200)
    converters = NumbersParameter("Full scales of the IV converters at hand", units="A", default="40e-9,400e-9")

    rarely_set = ("samples", "converters")
    optional = ("points",)
    quick = {"controls": "0,2,9", "points": 5, "samples": 30, "max_sweeps": 30}
    correlation = Table(output="", other_output="", correlation="")
    capacities = Table(controls="", wiring="", outputs="", rank="", capacity="", untuned_capacity="", sweeps="")
    ranges = Table(controls="", output="", peak="A", clipped="", fitted="A", needed="A")
    plots = (
        Line(
            capacities,
            "controls",
            ("capacity", "untuned_capacity"),
            title="Capacity of each mode",
            style="both",
            x_name="Control electrodes",
            y_name="Share of the labellings that are solved",
            labels={"capacity": "tuned", "untuned_capacity": "untuned"},
            thresholds={"resistors": "control_capacity"},
        ),
        correlation_plot(correlation, "Outputs with fewest controls"),
        Line(
            capacities,
            "controls",
            "rank",
            title="Rank above the noise",
            style="both",
            x_name="Control electrodes",
            y_name="Rank of the outputs",
        ),
        CapacityProcedure.drift_plot,
    )
    results = (
        Result("rank", about="Of the outputs above the noise, in the mode with fewest controls"),
        Result("suggested_controls", about="The outputs of that mode that most repeat another, best first"),
        Result("capacity", about="On fresh sweeps, for each number of controls"),
        CONTROL_CAPACITY,
        BEATS_RESISTORS,
        Result("best_controls", about="The number of controls with most capacity; of equals, with fewest sweeps"),
        Result(
            "converters",
            "A",
            "The full scale that each output needs in that mode; none if none at hand is large enough",
        ),
    )

    def plan(self) -> Plan:
        if not self.converters or min(self.converters) <= 0:
            raise Refused("Give the converters' full scales in A, as in 40e-9,400e-9.", parameter="converters")
        self.modes = self.choose_modes()
        self.electrodes = replace(self.modes[0], narrowed=self.shared_input_spans())
        self.choose_points()
        if self.points_file:
            self.modes = [mode.within(self.volts) for mode in self.modes]
        plans = []
        for mode in self.modes:
            self.electrodes = mode
            survey = Plan(self.survey(np.random.default_rng(0)), 2, wiring=self.electrodes.wiring)
            plans.append(survey + self.plan_shared(self.max_sweeps))
        return reduce(add, plans)

    def defaults_taken(self) -> dict[str, Any]:
        counts = [len(mode.controls) for mode in self.modes]
        return super().defaults_taken() | {"points": len(self.volts), "controls": counts}

    def choose_modes(self) -> list[Electrodes]:
        """The electrodes' roles in each mode that is to be measured, from the fewest controls to the most."""
        if any(count < 0 or count != int(count) for count in self.controls):
            raise Refused("Give whole numbers of controls, as in 0,2,9.", parameter="controls")
        counts = sorted({int(count) for count in self.controls})
        for asked in counts:  # first refuse any number of controls that no wiring has
            self.best_electrodes(self.inputs, asked)
        first = self.choose_electrodes(self.inputs, counts[0] if counts else 0)
        if counts:
            return [first, *(self.best_electrodes(first.inputs, count) for count in counts[1:])]
        modes = {0: first}
        for count in (*PAPER_MODES[1:], None):
            with suppress(WrongWiring):
                mode = self.best_electrodes(first.inputs, count)
                if len(mode.spans) + len(mode.outputs) == len(mode.terminals):  # no electrode is idle
                    modes.setdefault(len(mode.controls), mode)
        return [modes[count] for count in sorted(modes)]

    def shared_input_spans(self) -> dict[str, tuple[float, float]]:
        """The part of each input's range that every mode allows, so that all are judged on the same points."""
        spans = {name: [mode.spans[name] for mode in self.modes] for name in self.modes[0].inputs}
        return {name: (max(low for low, _ in own), min(high for _, high in own)) for name, own in spans.items()}

    def survey(self, rng: np.random.Generator) -> Stimulus:
        """A stimulus of random inputs and controls, spread over their whole ranges."""
        low, high = np.transpose(list(self.electrodes.spans.values()))
        levels = rng.uniform(low, high, (self.samples, len(low)))
        return self.electrodes.stimulus(levels[:, :2], levels[:, 2:])

    def execute(self) -> None:
        """For each mode, change the wiring, and measure its capacity, its rank and the converters that it needs."""
        for remark in self.remarks:
            self.log(remark)
        capacities, scores, needs = {}, {}, {}
        for number, mode in enumerate(self.modes):
            self.electrodes, self.swept = mode, 0
            count, outputs = len(mode.controls), mode.outputs
            self.rewire(mode.wiring)
            search, untuned = self.begin_search()
            survey = self.survey(self.rng)
            first, second = (self.play(survey).matrix(outputs) for _ in range(2))
            while self.search_step(search, self.max_sweeps):
                pass
            searched, checked = self.swept, self.check(search.finish(), untuned)
            rank = _rank(first, second)
            if number == 0:
                self.record_correlations(self.correlation, (first + second) / 2)
                self.report(
                    rank=rank, suggested_controls=[outputs[k] for k in most_redundant_outputs(first + second, 2)]
                )
            self.record(
                self.capacities,
                controls=count,
                wiring=self.electrodes.wiring,
                outputs=len(outputs),
                rank=rank,
                capacity=checked.capacity,
                untuned_capacity=checked.untuned_capacity,
                sweeps=searched,
            )
            needs[count] = self.choose_converters(np.vstack([first, second]))
            capacities[str(count)], scores[count] = checked.capacity, (checked.capacity, -searched)
            best = max(scores, key=scores.__getitem__)
            self.report(capacity=capacities, best_controls=best, converters=needs[best])
            self.progress((number + 1) / len(self.modes))
        beats_control = max(capacities.values()) > self.control_capacity
        self.report(control_capacity=self.control_capacity, beats_control=beats_control)

    def choose_converters(self, readings: Array) -> dict[str, float | None]:
        """Record and return, for each output, the full scale of the most sensitive converter that leaves it room.

        An output that clipped needs a larger one than it has. The value is None if none at hand is large enough.
        """
        outputs, scales = self.electrodes.outputs, np.append(np.sort(self.converters), np.nan)
        fitted = np.array([self.electrodes.terminals[name].full_scale or np.nan for name in outputs])
        clipped, peak = np.isnan(readings).mean(axis=0), np.fmax.reduce(np.abs(readings), axis=0)
        peak = np.where(clipped > 0, np.fmax(peak, fitted), peak)
        needed = scales[np.searchsorted(scales[:-1], HEADROOM * peak)]
        needed[np.isnan(needed) & (clipped == 0) & (peak < scales[-2])] = scales[-2]  # it fits, with less headroom
        columns = {"peak": peak, "clipped": clipped, "fitted": fitted, "needed": needed}
        self.record(self.ranges, controls=len(self.electrodes.controls), output=list(outputs), **columns)
        return {name: None if np.isnan(scale) else scale for name, scale in zip(outputs, needed.tolist(), strict=True)}


def _rank(first: Array, second: Array) -> int:
    """The rank of the outputs above the noise, from two measurements of the same points.

    Outputs that are mostly clipped are left out, since they would leave no points for the others.
    """
    usable = np.isfinite(first + second).mean(axis=0) > 0.5
    if not usable.any() or np.isfinite(first + second)[:, usable].all(axis=1).sum() < 2:
        return 0
    return rank_above_noise(first[:, usable], second[:, usable])
