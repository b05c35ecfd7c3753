"""pani-train"""

from __future__ import annotations

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter, Parameter

from labrc import HeatMap, Line, Plan, Plot, Refused, Result, Table, WrongWiring
from labrc.learning import Array, LabelledExamples, PerceptronNetwork
from labrc_procedures.pani import tasks
from labrc_procedures.pani.board import DEPRESS, POTENTIATE, Board, BoardProcedure, Pulse
from labrc_procedures.pani.programmer import LONGEST_PULSE, Programmer, Stuck, pulse_table
from labrc_procedures.pani.rules import Gradient, Rule, Sign, WriteVerify

_SQUARE = tasks.grid((np.arange(21) + 0.5) / 21)
_PATIENCE = 3  # steps for which a board that is right, but narrowly, is improved further


class Train(BoardProcedure):
    """Train the memristor perceptron in situ: apply the examples, read the weights, pulse, and repeat.

    `write-verify` learns weights from the examples, takes the solution that is quickest to reach, writes it with pulses
    sized from what each device has done so far, and corrects it against the measured outputs. `sign` is the paper's
    rule on its board, and `gradient` the one that it simulated for the triangle.
    """

    task = Parameter(
        "Task", default="xor", description="xor, triangle, or a table of examples: inputs from 0 to 1, then 0 or 1"
    )
    rule = ListParameter("Learning rule", choices=["write-verify", "sign", "gradient"], default="write-verify")
    accuracy = FloatParameter("Share of the examples that must be right", minimum=0.5, maximum=1, default=1.0)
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

    optional = ("max_steps", "max_time")
    quick = {"max_steps": 3}
    history = Table(step="", time="s", error="", wrong="")
    weights = Table(step="", synapse="", weight="")
    outputs = Table(step="", example="", wanted="", output="")
    regions = Table(x1="", x2="", output="")
    pulses = pulse_table()
    training_examples = Table(x1="", x2="", wanted="")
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
            over=Line(training_examples, "x1", "x2", "wanted", style="points", by_name="Class"),
        ),
    )
    results = (
        Result("solved", about="On a fresh measurement of the board, after all else"),
        Result("verdict"),
        Result("steps"),
        Result("pulses"),
        Result("right", about="Share of the examples that are right in that measurement"),
        Result("square", about="Share of the input square that is right, on a fresh grid of 21 x 21 points"),
        Result("control_square", about="The same for a board that always answers 'outside'"),
        Result("unresponsive", about="Devices that ignored a test pulse"),
        Result("weights", about="As last read"),
    )

    def plan(self) -> Plan:
        board = self.board = Board(self.bench, self.read_time)
        self.examples, self.remarks = self.choose_examples()
        self.mapped = len(board.inputs) == 2
        self.plots = Train.plots[: 2 + self.mapped]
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
            + Plan(board.examples(self.examples.inputs), self.steps + 2)
            + Plan(write, writes, spans=board.spans(board.devices), seconds=seconds, search=True)
        )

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
        self.square: Array | None = None
        self.programmer: Programmer | None = None
        try:
            self.programmer = Programmer(self, self.board.devices, self.pulses, self.budget)
            outputs, reason = self.train(self.programmer), f"Not solved within max_steps, {self.steps}."
        except Stuck as stuck:
            outputs, reason = None, str(stuck)
        self.conclude(self.examine() if outputs is None else outputs, reason)

    def train(self, programmer: Programmer) -> Array | None:
        """The outputs of the fresh measurement that confirmed a solution, if one did."""
        rule, examples, narrow = self.choose_rule(programmer), self.examples, 0
        while True:
            inputs = np.vstack([examples.inputs, self.rng.random((rule.probes, len(self.board.inputs))).round(3)])
            neurons = self.board.apply(inputs)
            outputs = neurons[: len(examples.classes), -1]
            self.note(programmer, outputs)
            if examples.right(outputs) >= self.accuracy:
                narrow += 1
                if examples.right(outputs, rule.margin) >= self.accuracy or narrow > _PATIENCE:
                    if examples.right(outputs := self.examine()) >= self.accuracy:
                        return outputs
                    neurons = self.board.apply(inputs)
            if self.step == self.steps:
                return None
            programmer.require_a_device()
            self.step += 1
            rule.correct(inputs, neurons)

    def choose_rule(self, programmer: Programmer) -> Rule:
        network = PerceptronNetwork(np.full(len(self.board.neurons), self.threshold), self.width)
        if self.rule == "sign":
            return Sign(programmer, network, self.examples, self.potentiation, self.depression)
        if self.rule == "gradient":
            return Gradient(programmer, network, self.examples, self.rate)
        return WriteVerify(programmer, network, self.examples, self.accuracy, self.rng)

    def examine(self) -> Array:
        """Map the input square, and then measure the examples afresh: the map's logic 0s erase a little."""
        if self.mapped:
            self.square = self.board.apply(_SQUARE)[:, -1]
        return self.board.apply(self.examples.inputs)[:, -1]

    def note(self, programmer: Programmer, outputs: Array) -> None:
        classes, right = self.examples.classes, float(self.examples.right(outputs))
        error, wrong = np.mean((outputs - classes) ** 2), round((1 - right) * len(classes))
        self.record(self.history, step=self.step, time=self.bench.seconds, error=error, wrong=wrong)
        self.record(self.weights, step=self.step, synapse=self.board.weights, weight=programmer.weights())
        self.record(self.outputs, step=self.step, example=np.arange(len(classes)), wanted=classes, output=outputs)
        self.report(steps=self.step, pulses=self.board.pulses)
        self.progress(max(self.step / max(self.steps, 1), self.board.seconds / self.budget))

    def conclude(self, outputs: Array, reason: str) -> None:
        right, programmer = float(self.examples.right(outputs)), self.programmer
        solved, complaint = right >= self.accuracy, programmer.complaint() if programmer else ""
        verdict = f"Solved. {complaint}" if solved else f"{complaint} {reason}"
        self.report(solved=solved, verdict=verdict.strip(), steps=self.step, pulses=self.board.pulses, right=right)
        if programmer:
            weights = dict(zip(self.board.weights, programmer.weights().round(2), strict=True))
            self.report(unresponsive=programmer.unresponsive, weights=weights)
        if self.square is not None:
            self.record(self.regions, x1=_SQUARE[:, 0], x2=_SQUARE[:, 1], output=self.square)
            (x1, x2), wanted = self.examples.inputs.T, self.examples.classes.astype(int)
            self.record(self.training_examples, x1=x1, x2=x2, wanted=wanted)
            if self.task.casefold() == "triangle":
                inside = tasks.depth_in_triangle(_SQUARE) > 0
                self.report(square=np.mean((self.square > 0.5) == inside), control_square=np.mean(~inside))
