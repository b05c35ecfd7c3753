"""The procedure `dnpu-classify`, which tunes a device until it classifies a table of examples."""

from __future__ import annotations

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter, ListParameter, Parameter

from labrc import Confusion, Line, NamesParameter, PathParameter, Plan, Refused, Result, Table
from labrc.figures import reading_name
from labrc.learning import Examples, ring_examples
from labrc.tuning import (
    METHODS,
    NOISE_REPEATS,
    DeviceFunction,
    Tuned,
    Tuning,
    spans_of_volts,
    usual_input_count,
)
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.examples_file import read_examples
from labrc_procedures.dnpu.reference import NONLINEAR, ReferencedProcedure
from labrc_procedures.dnpu.sweeps import ELECTRODES
from labrc_procedures.terminals import in_any_wiring


class ExamplesProcedure(ReferencedProcedure):
    """The base of dnpu-classify and dnpu-validate, which stores and plots a check on examples."""

    def declare_examples(self, inputs_are_known: bool = True) -> tuple[Line | Confusion, ...]:
        """Declare the table `examples`, and return its plots."""
        unit, several = self.electrodes.unit, len(self.electrodes.outputs) > 1
        self.examples = Table(
            row="",
            true="",
            predicted="",
            wrong="",
            control_right="",
            inputs="V",
            outputs=unit,
            input_1="V",
            input_2="V",
            output=unit,
        )
        inputs, output = self.electrodes.inputs, reading_name(self.electrodes.outputs[:1], unit)
        is_plane = len(inputs) > 1
        inputs = inputs if inputs_are_known else ("First input", "Second input")
        line = partial(
            Line, self.examples, by="true", style="points", marks="wrong", marks_mean="wrong", by_name="Class"
        )
        return (
            line(
                "input_1",
                "input_2" if is_plane else "output",
                title="The examples of the check",
                square=is_plane,
                x_name=f"{inputs[0]} voltage",
                y_name=f"{inputs[1]} voltage" if is_plane else output,
            ),
            *(
                []
                if several
                else [line("row", "output", title="Their fresh readings", x_name="Row of the table", y_name=output)]
            ),
            Confusion(self.examples, title="Classes in the check"),
        )

    def record_examples(
        self, rows: NDArray, true: NDArray, predicted: NDArray, control_right: NDArray, volts: Array, readings: Array
    ) -> None:
        """Add a row to the table `examples` for each example that was checked."""
        self.record(
            self.examples,
            row=rows,
            true=true.astype(str),
            predicted=predicted.astype(str),
            wrong=true != predicted,
            control_right=control_right,
            inputs=volts,
            outputs=readings,
            input_1=volts[:, 0],
            input_2=volts[:, 1] if volts.shape[1] > 1 else np.nan,
            output=readings[:, 0],
        )


class Classify(ExamplesProcedure):
    """Tune a DNPU to a table of examples and classes, and check it on fresh measurements of held-out ones.

    With one output, thresholds on its current give the classes and every other electrode is a control. With several,
    a linear readout does. With no data the task is the ring of brains-py.
    """

    data = PathParameter("Examples", default="", description="A table with a row for each. If empty, a ring")
    label = Parameter("Column of the classes", default="", description="If empty, `label` or `class`, else the last")
    features = NamesParameter("Columns of the features", default="", description="All the others if empty")
    volts = BooleanParameter(
        "The features are input voltages",
        default=False,
        description="As if headings with no unit said V. Otherwise each is scaled onto its input's range",
    )
    gap = FloatParameter("Gap of the ring", minimum=0, maximum=0.99, default=0.5, description="If there is no data")
    inputs = NamesParameter(
        "Input electrodes",
        default="",
        description="One for each feature, or `auto`. If empty, two features get opposite ones, and others `auto`",
    )
    outputs = NamesParameter("Output electrodes", default="", description="If empty one, or all that --controls leaves")
    controls = IntegerParameter(
        "Control electrodes", minimum=0, maximum=100, description="If not given, every source that has no other role"
    )
    method = ListParameter(
        "Method", choices=list(METHODS), default="shape", description="ga is the published genetic algorithm"
    )
    goal = FloatParameter(
        "Accuracy that ends the search", minimum=0.01, maximum=1, default=0.95, description="1 uses all the readings"
    )
    max_readings = IntegerParameter("Most readings of the search", minimum=1, maximum=1_000_000, default=12_000)
    test_share = FloatParameter("Share of the examples that is held out", minimum=0, maximum=0.9, default=0.2)

    rarely_set = ("features", "volts", "gap", "max_readings", "test_share")
    optional = ("controls",)
    first_repeats = NOISE_REPEATS
    quick = {"max_readings": 600, "test_share": 0.02}
    search = Table(readings="", expected_accuracy="", goal="")
    results = (
        Result("solved", about="The accuracy is at least the goal, and the device is nonlinear"),
        Result("accuracy", about="Of one fresh check, with controls and readout frozen"),
        Result("control_accuracy", about="Of the best linear classifier on the features, with no device"),
        Result("untuned_accuracy", about="Of the device with its controls at rest"),
        Result("beats_control", about="The device beats the linear control by more than the sampling error"),
        NONLINEAR,
        Result("held_out", about="The examples of the check played no part in the search"),
        Result("search_readings", about="All that came before the check"),
        Result("search_seconds", "s", "Their bench time"),
        Result("control_voltages", "V"),
        Result("threshold", "A", "Between the two classes"),
        Result("thresholds", "A", "Between each class and the next"),
        Result("classes_rising", about="The classes from the lowest output to the highest"),
        ELECTRODES,
    )

    def plan(self) -> Plan:
        """Load the examples, give the electrodes their roles, and plan the tuning and its reference shots."""
        chooses = self.inputs == ["auto"]
        inputs: list[str] = [] if chooses else self.inputs
        examples, in_volts, named = self.load_examples(inputs)
        if in_volts and chooses:
            raise Refused("The examples are voltages, so name their electrodes with --inputs.", parameter="inputs")
        if named and all(named) and not inputs:
            inputs = named
        features = examples.x.shape[1]
        sources = len(self.usual_sources())
        count = len(inputs) or (features if in_volts else usual_input_count(examples, sources))
        chooses = chooses or not (inputs or in_volts or count == 2)  # only a pair of inputs has a usual place
        electrodes = self.choose_electrodes(inputs, self.controls, self.outputs, count)
        for wanted, given in zip(named, electrodes.inputs, strict=False):
            if wanted not in ("", given):
                raise Refused(
                    f"In {self.data} the column of {wanted}'s voltages would go to {given}. Rename the columns, or "
                    "name their electrodes with --inputs.",
                    parameter="inputs",
                )
        self.electrodes = replace(
            electrodes, narrowed=spans_of_volts(electrodes.inputs, examples.x) if in_volts else {}
        )
        if count < features:
            self.remarks.append(f"The {features} features are combined linearly into {count} inputs.")
        device = DeviceFunction(
            self.bench,
            electrodes.inputs,
            electrodes.outputs,
            electrodes.controls,
            ranges=self.electrodes.narrowed,
            clipped="rail",
        )
        self.tuning = Tuning(
            device,
            examples,
            method=self.method,
            goal=self.goal,
            max_readings=self.max_readings,
            test_share=self.test_share,
            choose_inputs=chooses,
            on_confirm=self.record_candidate,
        )
        self.classes = Table(label="", weights="", bias="")
        self.plots = (
            *self.declare_examples(inputs_are_known=not chooses),
            Line(
                self.search,
                "readings",
                "expected_accuracy",
                x_name="Readings of the search",
                thresholds={"goal": "goal"},
                title="Settings that had a closer look",
                style="both",
            ),
            self.drift_plot,
        )
        plan = self.tuning.plan()
        return plan + self.plan_reference(self.electrodes, plan.estimate(self.bench).seconds)

    def defaults_taken(self) -> dict[str, Any]:
        chosen = {"inputs": "auto"} if self.tuning.choose_inputs else {}
        return super().defaults_taken() | {"data": "a ring"} | chosen

    def usual_sources(self) -> list[str]:
        """The inputs and controls of the wiring that suits these outputs or this number of controls."""
        usual = self.best_electrodes((), self.controls, self.outputs)
        return [*usual.inputs, *usual.controls]

    def load_examples(self, inputs: list[str]) -> tuple[Examples, bool, list[str]]:
        """The examples, whether they are voltages, and if so the electrode that each column is named after, or "".

        The names do not count if the user has paired the columns with electrodes, by giving `features` and `inputs`.
        """
        if self.data:
            data, known = self.load(self.data), in_any_wiring(self.bench)
            file = read_examples(data, self.data, self.label, self.features, inputs, volts=self.volts, electrodes=known)
            self.remarks = file.remarks
            names_count = file.in_volts and not (self.features and inputs)
            return file.examples, file.in_volts, file.electrodes if names_count else []
        if self.label or self.features:
            raise Refused("--label and --features name columns of a table. Give it with --data.", parameter="data")
        self.remarks = []
        return Examples.checked(*ring_examples(gap=self.gap)), self.volts, []

    def execute(self) -> None:
        for remark in self.remarks:
            self.log(remark)
        start, device = self.bench.seconds, self.tuning.device
        self.start_reference(self.electrodes)
        device.reference, device.rng = self.reference, self.rng
        self.record_tuned(self.tuning.run(start))

    def record_candidate(self, readings: int, accuracy: float) -> None:
        self.record(self.search, readings=readings, expected_accuracy=accuracy, goal=self.goal)

    def record_tuned(self, tuned: Tuned) -> None:
        examples, rows = self.tuning.examples, tuned.check_rows
        true, predicted = examples.classes[examples.labels[rows]], tuned.classify(tuned.check_readings)
        self.record_examples(
            rows + 1, true, predicted, tuned.control_right, tuned.input_levels(examples.x[rows]), tuned.check_readings
        )
        readout = tuned.readout
        self.record(self.classes, label=tuned.classes.astype(str), weights=readout.weights.T, bias=readout.bias)
        self.report(**tuned.results())
