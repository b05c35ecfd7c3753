"""The procedure `dnpu-validate`, which checks whether an earlier run's controls and readout still work."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import IntegerParameter, Parameter

from labrc import Confusion, HeatMap, Line, PathParameter, Plan, Refused, Result, Stimulus, Table
from labrc.bench import BenchFile
from labrc.errors import unknown
from labrc.learning import FEWEST_CHECK_SWEEPS, SHARE_TO_PASS, is_better, parted_by_a_line
from labrc_procedures.dnpu.classify import ExamplesProcedure
from labrc_procedures.dnpu.electrodes import Array, levels_to_restore, refuse_excluded
from labrc_procedures.dnpu.frozen import FrozenExamples, FrozenLabellings, FrozenVowels, example, read_frozen
from labrc_procedures.dnpu.sweeps import (
    CONTROL_CAPACITY,
    ELECTRODES,
    SweepProcedure,
    as_digits,
    points_plot,
    usual_labelling,
    voltage_columns,
)
from labrc_procedures.terminals import in_any_wiring

ACCURACY_SLACK = 0.03  # read noise alone moves the accuracy of 256 recordings by about 0.01


class Validate(SweepProcedure, ExamplesProcedure):
    """Apply an earlier DNPU run's frozen controls and readout: do they still work, and where in the input plane?

    The source is a run of dnpu-gate, dnpu-vc, dnpu-classify or dnpu-vowels, and nothing is trained again. Name the
    bench as for any run: the source's own is not used. What the source held with --hold is held again.
    """

    source = PathParameter("Earlier run", default="", description="If empty, and only on sim-dnpu, an example XOR")
    fresh_sweeps = IntegerParameter(
        "Sweeps of the check",
        minimum=FEWEST_CHECK_SWEEPS,
        maximum=10_000,
        default=100,
        description="Examples and vowels are played once",
    )
    show = Parameter("Labelling to map", default="", description="A digit for each point. If empty, the source's own")
    grid = IntegerParameter("Points along each side of the map", minimum=2, maximum=500, default=31)

    rarely_set = ("fresh_sweeps", "grid")
    quick = {"fresh_sweeps": 20, "grid": 7}
    results = (
        Result("validated"),
        Result("still_works", about="All that the source solved is solved again; an accuracy loses 3 points at most"),
        Result("capacity", about="Share of the source's labellings that are right in 95 % of fresh sweeps now"),
        Result("source_capacity", about="The same share in the source"),
        Result("lost", about="How many labellings the source solved that fail now"),
        Result("fresh_accuracy", about="Share of the fresh sweeps with every point right, or of the examples"),
        Result("source_accuracy", about="The same share in the source"),
        CONTROL_CAPACITY,
        Result("control_accuracy", about="Of the source's control, on the same examples"),
        Result("beats_control", about="The device beats the source's control by more than the sampling error"),
        ELECTRODES,
    )

    def inherited_hold(self, bench_file: BenchFile) -> dict[str, float]:
        return levels_to_restore(self.load_run(self.source).facts.get("hold", {}) if self.source else {}, bench_file)

    def plan(self) -> Plan:
        """Read the earlier run, check that this bench can apply its voltages, and plan the check and the map."""
        self.frozen = frozen = read_frozen(self.load_run(self.source), self.source) if self.source else example()
        if not self.source and self.bench.name != frozen.bench:
            raise Refused("Give the run to validate, as in --source xor.h5.", parameter="source")
        self.bench.choice.refuse_others(frozen.inputs + frozen.outputs)
        refuse_excluded(frozen.controls, self.exclude, "a control of the source")
        known = in_any_wiring(self.bench)
        if missing := [name for name in frozen.inputs + frozen.controls + frozen.outputs if name not in known]:
            raise Refused(
                f"{self.source} was measured on {frozen.bench}, and {self.bench.name} has no electrode "
                f"{missing[0]!r}. Name the right bench with --bench.",
                parameter="source",
            )
        self.bench.refuse_held_for_the_run(dict.fromkeys(frozen.controls))
        electrodes = self.choose_electrodes(frozen.inputs, len(frozen.controls), frozen.outputs, len(frozen.inputs))
        self.electrodes = replace(electrodes, controls=frozen.controls)
        for names, volts in (
            (frozen.inputs, frozen.volts.reshape(-1, len(frozen.inputs))),
            (frozen.controls, frozen.settings),
        ):
            for name, levels in zip(names, volts.T, strict=True):
                self.bench.limits().check_level(name, levels.min())
                self.bench.limits().check_level(name, levels.max())
        self.axes = voltage_columns(frozen.inputs[:2])
        if self.show and not isinstance(frozen, FrozenLabellings):
            raise Refused("Only runs of dnpu-gate and dnpu-vc have labellings. Leave show out.", parameter="show")
        if isinstance(frozen, FrozenExamples):
            plan = self.plan_examples(frozen)
        else:
            plan = self.plan_vowels(frozen) if isinstance(frozen, FrozenVowels) else self.plan_labellings(frozen)
        return plan + Plan(self.map(frozen.settings[0]), spans=self.electrodes.spans)

    def plan_labellings(self, frozen: FrozenLabellings) -> Plan:
        """Declare the tables and plots for a run of dnpu-gate or dnpu-vc, and plan the fresh sweeps."""
        self.volts, found = frozen.volts, frozen.classifiers
        self.electrodes = self.electrodes.within(self.volts)
        self.rows = np.flatnonzero(np.isfinite(found.threshold))
        rows = {as_digits(found.labels[row]): int(row) for row in self.rows}
        if self.show and self.show not in rows:
            raise unknown("classifier in the source for the labelling", self.show, list(rows)[:20], parameter="show")
        self.shown = rows.get(self.show or frozen.shown or usual_labelling(len(self.volts)), int(self.rows[0]))
        self.declare_classifiers()
        x, y = self.axes
        self.plane = Table(**{x: "V", y: "V"}, above_threshold=self.electrodes.unit, label="")
        self.comparison = Table(labelling="", labelling_number="", source="", now="")
        shown = as_digits(found.labels[self.shown])
        points = points_plot(self.input_points, self.electrodes.inputs, shown)
        self.plots = (
            HeatMap(
                self.plane,
                x,
                y,
                "above_threshold",
                f"Output for labelling {shown}",
                square=True,
                centre=0.0,
                z_name="Output less the threshold",
                over=points,
            ),
            HeatMap(
                self.plane,
                x,
                y,
                "label",
                "The label that each input gets",
                square=True,
                classes=("0", "1"),
                over=points,
            ),
            Line(
                self.comparison,
                "labelling_number",
                ("source", "now"),
                title="Each labelling",
                style="points",
                x_name="Labelling, as a binary number",
                y_name="Share of the sweeps that are right",
                labels={"source": "when tuned"},
                thresholds={"needed": SHARE_TO_PASS},
            ),
            self.drift_plot,
        )
        sweeps = len(frozen.settings) * self.fresh_sweeps
        return self.plan_sweeps(sweeps, sweeps)

    def plan_vowels(self, frozen: FrozenVowels) -> Plan:
        """Declare the tables and plots for a run of dnpu-vowels, and plan one shot for each clone."""
        x, y = self.axes
        self.plane = Table(**{x: "V", y: "V"}, vowel="", vowel_number="")
        self.recordings = Table(true="", predicted="", **{x: "V", y: "V"})
        examples = Line(self.recordings, x, y, "true", style="points", by_name="Vowel")
        self.plots = (
            Confusion(
                self.recordings,
                title="The source's test recordings now",
                x_name="Predicted vowel",
                y_name="Spoken vowel",
            ),
            HeatMap(
                self.plane,
                x,
                y,
                "vowel_number",
                "First clone; the others at their mean",
                square=True,
                z_name="Vowel",
                classes=tuple(map(str, frozen.vowels)),
                first_class=1,
                over=examples,
            ),
            self.drift_plot,
        )
        shots = [Plan(self.electrodes.stimulus(*clone)) for clone in zip(frozen.volts, frozen.settings, strict=True)]
        plan = sum(shots[1:], shots[0])
        return plan + self.plan_reference(self.electrodes, plan.estimate(self.bench).seconds)

    def plan_examples(self, frozen: FrozenExamples) -> Plan:
        """Declare the tables and plots for a run of dnpu-classify, and plan one shot of its examples."""
        self.electrodes = self.electrodes.within(frozen.volts)
        self.plane = Table(**dict.fromkeys(self.axes, "V"), label="", class_number="")
        title = "The class that each input gets" + ", with the other inputs mid-range" * (len(frozen.inputs) > 2)
        examples, *others = self.declare_examples()
        assert isinstance(examples, Line)
        if len(self.axes) == 2:
            shown: HeatMap | Line = HeatMap(
                self.plane,
                self.axes[0],
                self.axes[1],
                "class_number",
                title,
                main=True,
                square=True,
                z_name="Class",
                classes=tuple(map(str, frozen.classes)),
                over=examples,
            )
        else:
            shown = Line(self.plane, self.axes[0], "class_number", title=title)
            others.insert(0, examples)
        self.plots = (*others, shown, self.drift_plot)
        plan = Plan(self.electrodes.stimulus(frozen.volts, frozen.settings[0]))
        return plan + self.plan_reference(self.electrodes, plan.estimate(self.bench).seconds)

    def map(self, controls: Array) -> Stimulus:
        """A stimulus that scans the plane of the first two inputs, with any further input in the middle of its range.

        It goes row by row and to and fro, so that no step is long.
        """
        spans = [self.electrodes.spans[name] for name in self.electrodes.inputs]
        x, *y = np.meshgrid(*(np.linspace(*span, self.grid) for span in spans[:2]))
        if y:
            x[1::2] = x[1::2, ::-1]
        others = [np.full(x.size, np.mean(span)) for span in spans[2:]]
        return self.electrodes.stimulus(np.column_stack([x.ravel(), *map(np.ravel, y), *others]), controls)

    def execute(self) -> None:
        self.report(validated=self.source or "the example XOR", electrodes=self.electrodes.roles)
        self.start_reference(self.electrodes)
        if not self.frozen.nonlinear:
            self.log("The source found resistors or an open circuit, so nothing worked that could still work.")
        if isinstance(self.frozen, FrozenVowels):
            self.validate_vowels(self.frozen)
        elif isinstance(self.frozen, FrozenExamples):
            self.validate_examples(self.frozen)
        else:
            self.validate_labellings(self.frozen)

    def validate_labellings(self, frozen: FrozenLabellings) -> None:
        """Check each classifier on fresh sweeps, map one of them, and report which labellings are still solved."""
        self.record_points()
        found, right = frozen.classifiers, np.full(len(frozen.fresh_accuracy), np.nan)
        for row, readings in self.fresh(found, self.rows, self.fresh_sweeps):
            right[row] = found.right(row, readings).sum()
            found.margin[row] = found.room(row, readings.mean(axis=0), self.noise)
        plane = self.map(found.controls[self.shown])
        above = found.beyond(self.shown, self.play(plane).matrix(frozen.outputs))
        self.record_plane(plane, above_threshold=above, label=np.heaviside(above, 0.0))
        self.check_reference()
        self.record_classifiers(found, right, self.fresh_sweeps)
        now, before, names = right / self.fresh_sweeps, frozen.fresh_accuracy, list(map(as_digits, found.labels))
        self.record(
            self.comparison, labelling=names, labelling_number=[int(name, 2) for name in names], source=before, now=now
        )
        solved, was_solved = now >= SHARE_TO_PASS, before >= SHARE_TO_PASS
        lost = np.count_nonzero(was_solved & ~solved)
        control_capacity = parted_by_a_line(self.volts, found.labels).mean()
        beats_control = bool(solved.mean() > control_capacity)
        does_its_task = frozen.nonlinear and (beats_control or control_capacity == 1)  # 1 cannot be beaten
        self.report(
            still_works=bool(does_its_task and was_solved.any() and not lost),
            control_capacity=control_capacity,
            beats_control=beats_control,
            capacity=solved.mean(),
            source_capacity=was_solved.mean(),
            lost=lost,
            fresh_accuracy=now[self.rows].mean(),
            source_accuracy=np.nan_to_num(before[self.rows]).mean(),
        )

    def validate_vowels(self, frozen: FrozenVowels) -> None:
        """Classify the source's test recordings again, map the first clone's inputs, and compare the accuracies."""

        def currents(stimulus: Stimulus) -> Array:
            return self.electrodes.raw_outputs(self.play(stimulus))

        clones = zip(frozen.volts, frozen.settings, strict=True)
        features = np.hstack([currents(self.electrodes.stimulus(*clone)) for clone in clones])
        plane = self.map(frozen.settings[0])
        mapped = np.tile(features.mean(axis=0), (len(plane), 1))
        mapped[:, : len(frozen.outputs)] = currents(plane)
        numbers = frozen.readout.classify(mapped)
        self.record_plane(plane, vowel=frozen.vowels[numbers], vowel_number=numbers + 1)
        self.check_reference()
        predicted = frozen.vowels[frozen.readout.classify(features)]
        self.record(
            self.recordings,
            true=frozen.labels,
            predicted=predicted,
            **dict(zip(self.axes, frozen.volts[0].T, strict=False)),
        )
        accuracy = np.mean(predicted == frozen.labels)
        self.report(
            still_works=frozen.nonlinear and bool(accuracy >= frozen.accuracy - ACCURACY_SLACK),
            fresh_accuracy=accuracy,
            source_accuracy=frozen.accuracy,
        )
        self.judge(predicted == frozen.labels, frozen.control_right)

    def validate_examples(self, frozen: FrozenExamples) -> None:
        """Classify the source's examples again, map the input plane, and compare the accuracies."""
        readings = self.electrodes.raw_outputs(self.play(self.electrodes.stimulus(frozen.volts, frozen.settings[0])))
        plane = self.map(frozen.settings[0])
        numbers = frozen.readout.classify(self.electrodes.raw_outputs(self.play(plane)))
        self.record_plane(plane, label=frozen.classes[numbers], class_number=numbers)
        self.check_reference()
        predicted = frozen.classes[frozen.readout.classify(readings)]
        control_right = np.full(len(predicted), np.nan) if frozen.control_right is None else frozen.control_right
        self.record_examples(frozen.rows, frozen.labels, predicted, control_right, frozen.volts, readings)
        right, before = predicted == frozen.labels, frozen.were_right
        lost = before.mean() - right.mean()  # among few examples, one or two that noise makes wrong do not count
        self.report(
            still_works=frozen.nonlinear
            and bool(lost <= ACCURACY_SLACK or (lost <= 0.1 and not is_better(before, right))),
            fresh_accuracy=right.mean(),
            source_accuracy=before.mean(),
        )
        self.judge(right, frozen.control_right)

    def judge(self, right: NDArray[np.bool_], control_right: NDArray[np.bool_] | None) -> None:
        """Report whether the device beats the source's control, if the source stored that control's answers."""
        if control_right is None:
            self.log("The source does not say which examples its control got right, so there is no verdict.")
        else:
            beats_control = self.frozen.nonlinear and is_better(right, control_right)
            self.report(control_accuracy=control_right.mean(), beats_control=beats_control)

    def record_plane(self, plane: Stimulus, **columns: Any) -> None:
        self.record(
            self.plane,
            **{axis: plane[name] for axis, name in zip(self.axes, self.electrodes.inputs[:2], strict=True)},
            **columns,
        )
