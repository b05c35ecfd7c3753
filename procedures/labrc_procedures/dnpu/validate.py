"""dnpu-validate"""

from __future__ import annotations

from dataclasses import replace

import numpy as np
from pymeasure.experiment import IntegerParameter, Parameter

from labrc import HeatMap, Line, PathParameter, Plan, Refused, Result, Stimulus, Table
from labrc.errors import unknown
from labrc.learning.classifiers import LEAST_SWEEPS, PASS_SHARE
from labrc_procedures.dnpu.electrodes import choose_electrodes
from labrc_procedures.dnpu.frozen import example, read_frozen
from labrc_procedures.dnpu.sweeps import ELECTRODES, SweepProcedure, as_digits, usual_labelling, voltage_columns


class Validate(SweepProcedure):
    """Apply an earlier DNPU run's frozen controls and readout: do they still work, and where in the input plane?

    The source is a run of dnpu-gate or dnpu-vc, and nothing is trained again. Name the bench as for any run: the
    source's own is not used.
    """

    source = PathParameter(
        "Earlier run", default="", description="A run of dnpu-gate or dnpu-vc. If empty, on sim-dnpu, an example XOR"
    )
    fresh_sweeps = IntegerParameter(
        "Sweeps of the check", minimum=LEAST_SWEEPS, maximum=10_000, default=100, description="At each setting"
    )
    show = Parameter("Labelling to map", default="", description="A digit for each point. If empty, the source's own")
    grid = IntegerParameter("Points along each side of the map", minimum=2, maximum=500, default=31)

    quick = {"fresh_sweeps": 20, "grid": 7}
    results = (
        Result("validated"),
        Result("still_works", about="The source solved something, and all of that is solved again"),
        Result("capacity", about="Share of the source's labellings that are right in 95 % of fresh sweeps now"),
        Result("source_capacity", about="The same share in the source"),
        Result("fresh_accuracy", about="Share of fresh sweeps with every point right, over the classifiers"),
        Result("lost", about="How many labellings the source solved that fail now"),
        ELECTRODES,
    )

    def plan(self) -> Plan:
        self.read_source()
        self.declare_classifiers()
        x, y = voltage_columns(self.electrodes.inputs)
        self.plane = Table(**{x: "V", y: "V"}, above_threshold=self.unit, label="")
        self.comparison = Table(labelling="", number="", source="", now="")
        digits = as_digits(self.found.labels[self.shown])
        self.plots = (
            HeatMap(self.plane, x, y, "above_threshold", f"Output for labelling {digits}"),
            HeatMap(self.plane, x, y, "label", "The label that each input gets"),
            Line(self.comparison, "number", ("source", "now"), title="Right sweeps for each labelling", style="points"),
            self.drift_plot,
        )
        settings = np.unique(self.found.controls[self.rows], axis=0)
        for name, volts in zip(self.electrodes.controls, settings.T, strict=True):
            for level in (volts.min(), volts.max()):
                self.bench.limits().check_level(name, level)
        sweeps = len(settings) * self.fresh_sweeps
        return self.plan_sweeps(sweeps, sweeps) + Plan(self.map())

    def read_source(self) -> None:
        frozen = read_frozen(self.load_run(self.source), self.source) if self.source else example()
        if not self.source and self.bench.name != frozen.bench:
            raise Refused("Give the run to validate, from dnpu-gate or dnpu-vc: --source xor.h5.", parameter="source")
        known = {name for terminals in self.bench.wirings.values() for name in terminals}
        if missing := [name for name in frozen.inputs + frozen.controls + frozen.outputs if name not in known]:
            raise Refused(
                f"{self.source} was measured on {frozen.bench}, and {self.bench.name} has no electrode "
                f"{missing[0]!r}. Name the right bench with --bench.",
                parameter="source",
            )
        electrodes = choose_electrodes(self.bench, frozen.inputs, len(frozen.controls), frozen.outputs)
        self.electrodes = replace(electrodes, controls=frozen.controls)
        self.volts, self.found, self.before = frozen.volts, frozen.classifiers, frozen.fresh_accuracy
        self.rows = np.flatnonzero(np.isfinite(self.found.threshold))
        rows = {as_digits(self.found.labels[row]): int(row) for row in self.rows}
        if self.show and self.show not in rows:
            raise unknown("classifier in the source for the labelling", self.show, list(rows)[:20], parameter="show")
        self.shown = rows.get(self.show or frozen.shown or usual_labelling(len(self.volts)), int(self.rows[0]))

    def map(self) -> Stimulus:
        """The input plane, row by row and to and fro, so that no step is long."""
        x, y = np.meshgrid(*(np.linspace(*self.electrodes.spans[name], self.grid) for name in self.electrodes.inputs))
        x[1::2] = x[1::2, ::-1]
        return self.electrodes.stimulus(np.column_stack([x.ravel(), y.ravel()]), self.found.controls[self.shown])

    def execute(self) -> None:
        self.record_points()
        self.start()
        found, right = self.found, np.full(len(self.found.labels), np.nan)
        for row, readings in self.fresh(found, self.rows, self.fresh_sweeps):
            right[row] = found.right(row, readings).sum()
            found.margin[row] = found.room(row, readings.mean(axis=0), self.noise)
        plane = self.map()
        above = found.beyond(self.shown, self.play(plane).matrix(self.electrodes.outputs))
        inputs = self.electrodes.inputs
        axes = {column: plane[name] for column, name in zip(voltage_columns(inputs), inputs, strict=True)}
        self.record(self.plane, **axes, above_threshold=above, label=np.heaviside(above, 0.0))
        self.check_reference()
        self.record_classifiers(found, right, self.fresh_sweeps)
        shares, names = right / self.fresh_sweeps, [as_digits(labels) for labels in found.labels]
        numbers = [int(name, 2) for name in names]
        self.record(self.comparison, labelling=names, number=numbers, source=self.before, now=shares)
        solved, was_solved = shares >= PASS_SHARE, self.before >= PASS_SHARE
        lost = np.count_nonzero(was_solved & ~solved)
        self.report(
            validated=self.source or "the example XOR",
            still_works=bool(was_solved.any() and not lost),
            capacity=solved.mean(),
            source_capacity=was_solved.mean(),
            fresh_accuracy=shares[self.rows].mean(),
            lost=lost,
        )
