"""The procedure `dnpu-vc`, which measures how many labellings of a few points a DNPU can classify."""

from __future__ import annotations

from contextlib import suppress
from typing import Any

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter, Parameter

from labrc import Line, NamesParameter, Plan, Refused, Result, Table, WrongWiring
from labrc.learning import PAPER_SEARCH_ATTEMPTS, POPULATION_SIZE, Classifiers, SharedSearch, search_as_in_the_paper
from labrc_procedures.dnpu.capacity import CapacityProcedure, correlation_plot
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.sweeps import (
    BEATS_RESISTORS,
    CONTROL_CAPACITY,
    ELECTRODES,
    as_digits,
    points_plot,
    usual_labelling,
)

PAPER_CONTROLS = 2


class VCDimension(CapacityProcedure):
    """Capacity of a DNPU: the share of the labellings of N points that it classifies on fresh measurements.

    With nine controls it is in the direct-output mode, with none in the fixed mode, and between them in a tuneable
    one. A labelling counts if, with controls, weights and threshold frozen, 95 % of fresh sweeps have every point
    right. The two constant labellings are left out.
    """

    controls = IntegerParameter(
        "Control electrodes", minimum=0, maximum=100, description="If not given 2, or all on a bench with one output"
    )
    outputs = NamesParameter("Output electrodes", default="", description="All that are left if empty")
    method = ListParameter(
        "Method", choices=["shared", "paper"], default="shared", description="paper is the published training"
    )
    max_sweeps = IntegerParameter(
        "Most sweeps of the shared search",
        minimum=1,
        maximum=10_000_000,
        description="If not given, 25 times the cube of the controls and at least 200",
    )
    generations = IntegerParameter("Generations of the paper's method", minimum=1, maximum=1000, default=25)
    show = Parameter("Labelling to plot", default="", description="A digit for each point, as in 0000110")

    rarely_set = ("outputs", "max_sweeps", "generations")
    optional = ("points", "controls", "max_sweeps")
    quick = {"points": 7, "margin": 25.0, "max_sweeps": 40}
    search = Table(sweeps="", found="")
    correlation = Table(output="", other_output="", correlation="")
    results = (
        Result("capacity", about="Share of the labellings that are right in 95 % of fresh sweeps"),
        CONTROL_CAPACITY,
        BEATS_RESISTORS,
        Result("training_capacity", about="On the training sweep, where noise alone can make it 1"),
        Result("untuned_capacity", about="As capacity, with the controls at rest and no search"),
        Result("sweeps", about="Of the search, with those for the noise"),
        Result("check_sweeps", about="Of the fresh checks, with the untuned device's"),
        ELECTRODES,
    )

    def plan(self) -> Plan:
        """Choose the electrodes and the points, declare the plots, and plan the search and the check."""
        self.electrodes = self.choose_electrodes(self.inputs, self.count_controls(), self.outputs)
        self.choose_points()
        points = len(self.volts)
        self.shown = self.show or usual_labelling(points)
        if len(self.shown) != points or set(self.shown) != {"0", "1"}:
            raise Refused(f"show needs {points} digits, some 0 and some 1, and not {self.show!r}.", parameter="show")
        self.declare_classifiers()
        self.waveform = Table(point="", output=self.electrodes.unit, threshold=self.electrodes.unit)
        self.plots = (
            Line(
                self.search,
                "sweeps",
                "found",
                title="Labellings found in training",
                style="both",
                x_name="Sweeps of the search",
                y_name="Share of the labellings",
                thresholds={"solved on fresh sweeps": "capacity", "resistors": "control_capacity"},
            ),
            Line(
                self.waveform,
                "point",
                "output",
                title=f"Fresh sweeps of labelling {self.shown}",
                x_name="Input point",
                y_name="Weighted output",
                thresholds={"threshold": "threshold"},
            ),
            points_plot(self.input_points, self.electrodes.inputs, self.shown),
            correlation_plot(self.correlation, f"Outputs for {self.shown}"),
            self.drift_plot,
        )
        self.budget = self.max_sweeps or max(200, 25 * len(self.electrodes.controls) ** 3)
        if self.method == "shared":
            return self.plan_shared(self.budget)
        attempts = PAPER_SEARCH_ATTEMPTS * len(self.labels)
        plan = self.plan_sweeps(attempts, 1) + self.plan_check(attempts)
        if not self.electrodes.controls:
            return self.plan_sweeps(attempts, 1) + plan
        return self.plan_sweeps(attempts * self.generations * POPULATION_SIZE, POPULATION_SIZE) + plan

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"points": len(self.volts), "max_sweeps": self.budget, "show": self.shown}

    def count_controls(self) -> int:
        if self.controls is not None:
            return int(self.controls)
        with suppress(WrongWiring):
            if len(self.best_electrodes(self.inputs, PAPER_CONTROLS, self.outputs).outputs) > 1:
                return PAPER_CONTROLS
        return len(self.best_electrodes(self.inputs, None, self.outputs).controls)

    def execute(self) -> None:
        """Search for a classifier for each labelling, check them on fresh sweeps, and report the capacity."""
        for remark in self.remarks:
            self.log(remark)
        self.record_points()
        search, untuned = self.begin_search()
        found = self.search_shared(search) if self.method == "shared" else self.search_as_published()
        searched = self.swept
        self.report(sweeps=searched, training_capacity=np.mean(found.margin > 0))
        every = found.with_complements()
        shown = [as_digits(labels) for labels in every.labels].index(self.shown)
        checked = self.check(found, untuned, min(shown, len(every.labels) - 1 - shown))
        self.record_classifiers(every, np.append(checked.right, checked.right[::-1]), self.fresh_sweeps)
        self.report(
            capacity=checked.capacity,
            control_capacity=self.control_capacity,
            beats_control=checked.capacity > self.control_capacity,
            untuned_capacity=checked.untuned_capacity,
            check_sweeps=self.swept - searched,
        )
        if checked.example is not None:
            self.record_example(checked.example, every, shown)

    def search_shared(self, search: SharedSearch) -> Classifiers:
        while True:
            self.record(self.search, sweeps=self.swept, found=1 - len(search.open) / len(self.labels))
            if not self.search_step(search, self.budget):
                return search.finish()

    def search_as_published(self) -> Classifiers:
        found = Classifiers.empty(self.labels, len(self.electrodes.controls), len(self.electrodes.outputs))
        for row, labels in enumerate(self.labels):
            if result := search_as_in_the_paper(labels, self.sweep, self.electrodes.bounds, self.generations, self.rng):
                controls, weights, threshold, readings = result
                found.put(row, controls, weights, threshold, np.nan)
                found.margin[row] = found.room(row, readings, self.noise)
            self.record(self.search, sweeps=self.swept, found=np.mean(found.margin > 0))
            self.progress((row + 1) / (len(self.labels) + 2))
        return found

    def record_example(self, readings: Array, found: Classifiers, row: int) -> None:
        """Record one labelling's fresh sweeps and the outputs' correlations, for the paper's Figs. 2A and 3B.

        Each point's sweeps lie side by side, as a plateau.
        """
        place = 0.5 + (np.arange(readings[:, :, 0].size) + 0.5) / len(readings)
        output = found.beyond(row, readings).T.ravel() + found.threshold[row]
        self.record(self.waveform, point=place, output=output, threshold=found.threshold[row])
        self.record_correlations(self.correlation, readings.mean(axis=0))
