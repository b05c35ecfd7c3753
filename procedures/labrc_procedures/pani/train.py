"""The procedure `pani-train`: teach the perceptron a task, then check it once against the best single neuron."""

from __future__ import annotations

from itertools import compress
from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, Parameter

from labrc import HeatMap, Line, Plan, Plot, Refused, Result, Table, WrongWiring
from labrc.learning import Array, LabelledExamples, PerceptronNetwork, is_better
from labrc_procedures.pani import tasks
from labrc_procedures.pani.board import DEPRESS, POTENTIATE, Board, BoardProcedure, Pulse
from labrc_procedures.pani.lines import half_on_line, right_by_best_line
from labrc_procedures.pani.programmer import LONGEST_PULSE, Programmer, Stuck, pulse_table
from labrc_procedures.pani.rules import Gradient, Rule, Sign, WriteVerify

_SQUARE = tasks.grid((np.arange(21) + 0.5) / 21)
_MOST_NAMED = 16  # examples that fit on the axis of a plot


class Train(BoardProcedure):
    """Train the memristor perceptron in situ: apply the examples, read the weights, pulse, and repeat.

    `write-verify` learns weights from the examples in a model of the board on the PC. It takes the solution that is
    quickest to reach, writes it with pulses sized from what each device has done so far, and corrects it against the
    measured outputs. `sign` is the paper's rule on its board, and `gradient` the one that it simulated for the
    triangle. Whatever the rule, the board is checked once, after training has ended, and is not pulsed again.
    """

    task = Parameter(
        "Task", default="xor", description="xor, triangle, or a table of examples: inputs from 0 to 1, then 0 or 1"
    )
    rule = ListParameter("Learning rule", choices=["write-verify", "sign", "gradient"], default="write-verify")
    accuracy = FloatParameter("Share of the examples that must be right", minimum=0.5, maximum=1, default=1.0)
    margin = FloatParameter(
        "Margin at which training stops",
        minimum=0,
        maximum=0.5,
        default=0.2,
        description="How far beyond 0.5 the outputs should be",
    )
    patience = IntegerParameter(
        "Further steps towards that margin", minimum=0, default=3, description="For a board that is right, but by less"
    )
    check_readings = IntegerParameter(
        "Fewest readings in the final check",
        minimum=1,
        maximum=1000,
        default=40,
        description="A small table of examples is measured several times over, so that noise cannot pass the check",
    )
    max_steps = IntegerParameter(
        "Most steps", minimum=0, maximum=10_000, description="If not given, 25 for write-verify and otherwise 200"
    )
    max_time = FloatParameter(
        "Most bench time", units="s", minimum=1, description="If not given, 3 h, and no limit for the sign rule"
    )
    potentiation = FloatParameter("Pulse of the sign rule at +0.6 V", units="s", minimum=0.01, default=100.0)
    depression = FloatParameter("Pulse of the sign rule at -0.2 V", units="s", minimum=0.01, default=10.0)
    rate = FloatParameter("Learning rate of the gradient rule", minimum=0, default=2.0)
    threshold = FloatParameter(
        "Neuron threshold", minimum=0.1, default=4.5, description="From pani-kinetics; write-verify refines it"
    )
    width = FloatParameter("Width of the neuron's sigmoid", minimum=0.05, default=0.5, description="From pani-kinetics")

    rarely_set = ("margin", "patience", "check_readings", "potentiation", "depression", "rate", "threshold", "width")
    optional = ("max_steps", "max_time")
    quick = {"max_steps": 3}
    history = Table(step="", time="s", error="", wrong="")
    weights = Table(step="", synapse="", weight="")
    outputs = Table(step="", example="", wanted="", output="")
    regions = Table(x1="", x2="", output="")
    pulses = pulse_table()
    training_examples = Table(x1="", x2="", wanted="")
    plane = Table(x1="", x2="", what="")
    before_and_after = Table(example="", wanted="", before="", after="")
    plots: tuple[Plot, ...] = (
        Line(
            history,
            "step",
            "error",
            title="Learning",
            style="both",
            x_name="Training step",
            y_name="Mean squared error",
        ),
        Line(weights, "step", "weight", "synapse", "Weights", style="both", x_name="Training step"),
        Line(
            before_and_after,
            "example",
            ("wanted", "before", "after"),
            title="Outputs before and after training",
            style="points",
            styles={"wanted": "goal"},
            x_name="Example",
            y_name="Output of the board",
        ),
        HeatMap(
            regions,
            "x1",
            "x2",
            "output",
            "Decision regions, measured",
            main=True,
            square=True,
            centre=0.5,
            x_name="Input x1",
            y_name="Input x2",
            z_name="Output of the board",
            over=Line(plane, "x1", "x2", "what", styles={"class 0": "points", "class 1": "points"}, by_name=""),
        ),
    )
    results = (
        Result("solved", about="The board passed its one check after training, and its memristors respond to pulses"),
        Result("beats_control", about="The device beats the best single neuron by more than the sampling error"),
        Result("verdict"),
        Result("steps"),
        Result("pulses"),
        Result("right", about="Share of the answers that are right in that check"),
        Result("control_right", about="The same for the best single neuron: a straight line through the inputs"),
        Result("square", about="For the triangle: share of a fresh grid of 21 x 21 points that is right"),
        Result("control_square", about="The same for the best single neuron. On this grid the triangle is judged"),
        Result("unresponsive", about="Devices that ignored a test pulse"),
        Result("weights", about="As last read"),
    )

    def plan(self) -> Plan:
        """Choose the examples and the plots, and plan the most reads, examples and writes that training can take."""
        board = self.board = Board(self.bench, self.read_time)
        self.examples, self.remarks = self.choose_examples()
        self.mapped = len(board.inputs) == 2
        is_shown = True, True, len(self.examples.classes) <= _MOST_NAMED, self.mapped
        self.plots = tuple(compress(Train.plots, is_shown))
        self.sweeps = -(-self.check_readings // len(self.examples.classes))
        self.steps = (25 if self.rule == "write-verify" else 200) if self.max_steps is None else self.max_steps
        read, first = board.stimulus(read=board.devices), board.devices[0]
        up, down = (self.potentiation, self.depression) if self.rule == "sign" else (LONGEST_PULSE, LONGEST_PULSE)
        write = board.stimulus([Pulse(first, POTENTIATE, up), Pulse(board.devices[1], DEPRESS, down)], [first])
        by_sign = (self.steps + 3) * (len(board.weights) * (up + down) + 15 * len(board.devices) * self.read_time)
        self.budget = self.max_time or (np.inf if self.rule == "sign" else 3 * 3600.0)
        writes = self.steps * (1 if self.rule == "sign" else 4 * len(board.weights))
        seconds = min(self.budget, by_sign if self.rule == "sign" else np.inf)
        return (
            Plan(read, self.steps + 2)
            + Plan(board.examples(self.examples.inputs), self.steps + 2 + self.sweeps)
            + Plan(write, writes, spans=board.spans(board.devices), seconds=seconds, search=True)
        )

    def defaults_taken(self) -> dict[str, Any]:
        return {"max_steps": self.steps, "max_time": self.budget if np.isfinite(self.budget) else "no limit"}

    def choose_examples(self) -> tuple[LabelledExamples, list[str]]:
        name, board = self.task.casefold(), self.board
        if name not in ("xor", "triangle"):
            try:
                data = self.load(self.task)
            except Refused as refusal:
                raise Refused(f"A task is xor, triangle or a file. {refusal}", parameter="task") from None
            examples, remarks = tasks.from_table(data, self.task, board.inputs)
            tasks.require_learnable(examples, self.accuracy, self.task)
            return examples, remarks
        lines = 2 if name == "xor" else 3
        if len(board.inputs) != 2 or len(board.hidden) < lines:
            raise WrongWiring(f"The {name} needs two inputs and {lines} hidden neurons: a 2-{lines}-1 board.")
        return (tasks.xor() if name == "xor" else tasks.triangle()), []

    def execute(self) -> None:
        for remark in self.remarks:
            self.log(remark)
        self.step = 0
        self.first_outputs: Array | float = np.nan
        self.programmer: Programmer | None = None
        try:
            self.programmer = Programmer(self, self.board.devices, self.pulses, self.budget)
            self.train(self.programmer)
            reason = "Training ended with the board right, but it failed the check. Try more margin or patience."
        except Stuck as stuck:
            reason = str(stuck)
        self.check(reason)

    def train(self, programmer: Programmer) -> None:
        """Apply the examples and correct the weights, step by step.

        It returns once the board is right in the measurements that steer the training, or raises `Stuck`.
        """
        rule, examples, narrow = self.choose_rule(programmer), self.examples, 0
        while True:
            inputs = np.vstack([examples.inputs, self.rng.random((rule.probes, len(self.board.inputs))).round(3)])
            neurons = self.board.apply(inputs)
            outputs = neurons[: len(examples.classes), -1]
            self.note(programmer, outputs)
            narrow += examples.right(outputs) >= self.accuracy
            is_right = examples.right(outputs, self.margin if narrow <= self.patience else 0.0) >= self.accuracy
            if is_right and programmer.has_live_device:
                return
            if self.step == self.steps:
                raise Stuck(f"Not solved within max_steps, {self.steps}.")
            programmer.require_responsive_device()
            self.step += 1
            if is_right:  # by chance, as a board of resistors may be
                programmer.find_live_device()
                programmer.require_responsive_device()
            else:
                rule.correct(inputs, neurons)

    def choose_rule(self, programmer: Programmer) -> Rule:
        network = PerceptronNetwork(np.full(len(self.board.neurons), self.threshold), self.width)
        if self.rule == "sign":
            return Sign(programmer, network, self.examples, self.potentiation, self.depression)
        if self.rule == "gradient":
            return Gradient(programmer, network, self.examples, self.rate)
        return WriteVerify(programmer, network, self.examples, self.accuracy, self.rng)

    def note(self, programmer: Programmer, outputs: Array) -> None:
        """Record the error, the weights and the outputs of this training step."""
        classes, right = self.examples.classes, float(self.examples.right(outputs))
        if not self.step:
            self.first_outputs = outputs
        error, wrong = np.mean((outputs - classes) ** 2), round((1 - right) * len(classes))
        self.record(self.history, step=self.step, time=self.bench.seconds, error=error, wrong=wrong)
        self.record(self.weights, step=self.step, synapse=self.board.weights, weight=programmer.weights())
        self.record(self.outputs, step=self.step, example=np.arange(len(classes)), wanted=classes, output=outputs)
        self.report(steps=self.step, pulses=self.board.pulses)
        self.progress(max(self.step / max(self.steps, 1), self.board.seconds / self.budget))

    def check(self, reason: str) -> None:
        """Measure the board once after training, and report the results. `reason` is the cause to give if it fails.

        The map of the input plane is measured before the examples, because its logic 0s erase a little.
        """
        examples, programmer = self.examples, self.programmer
        square = self.board.apply(_SQUARE) if self.mapped else None
        outputs = self.board.apply(np.tile(examples.inputs, (self.sweeps, 1)))[:, -1].reshape(self.sweeps, -1)
        right, control = examples.are_right(outputs), np.tile(right_by_best_line(examples), (self.sweeps, 1))
        is_alive = bool(programmer and programmer.has_live_device)
        solved, complaint = is_alive and right.mean() >= self.accuracy, programmer.complaint() if programmer else ""
        verdict = f"Solved. {complaint}" if solved else f"{complaint} {reason}"
        self.report(solved=solved, verdict=verdict.strip(), steps=self.step, pulses=self.board.pulses)
        self.report(right=right.mean(), control_right=control.mean())
        if square is not None and self.task.casefold() == "triangle":
            unseen = LabelledExamples(_SQUARE, (tasks.depth_in_triangle(_SQUARE) > 0).astype(float))
            right, control = unseen.are_right(square[:, -1]), right_by_best_line(unseen)
            self.report(square=right.mean(), control_square=control.mean())
        # A table is the whole task, so there only the noise of the readings is sampled.
        self.report(beats_control=is_alive and is_better(right, control))
        if programmer:
            weights = dict(zip(self.board.weights, programmer.weights().round(2), strict=True))
            self.report(unresponsive=programmer.unresponsive, weights=weights)
        self.record(
            self.before_and_after,
            example=tasks.example_names(examples),
            wanted=examples.classes,
            before=self.first_outputs,
            after=outputs.mean(axis=0),
        )
        if square is not None:
            self.record_plane(square)

    def record_plane(self, square: Array) -> None:
        """Record the map of the output, with the examples and each hidden neuron's line, as in the paper's Fig. 3c."""
        self.record(self.regions, x1=_SQUARE[:, 0], x2=_SQUARE[:, 1], output=square[:, -1])
        (x1, x2), wanted = self.examples.inputs.T, self.examples.classes.astype(int)
        self.record(self.training_examples, x1=x1, x2=x2, wanted=wanted)
        self.record(self.plane, x1=x1, x2=x2, what=[f"class {each}" for each in wanted])
        for name, outputs in zip(self.board.hidden, square.T, strict=False):
            if len(ends := half_on_line(_SQUARE, outputs)):
                self.record(self.plane, x1=ends[:, 0], x2=ends[:, 1], what=f"{name} half on")
