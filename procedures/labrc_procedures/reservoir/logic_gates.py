"""Gates and small circuits as a trained readout of a device, tested on the whole truth table."""

from __future__ import annotations

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from labrc import Line, Plan, Result, Table
from labrc.learning import Readout, bits_of, is_better, numbers_of
from labrc_procedures.reservoir.logic import GATES, JUDGED, Bits, LogicProcedure, decide
from labrc_procedures.reservoir.stream import typical

# XOR of wires 0 and 1 from four NANDs. The first three outputs are fed back as wires 2, 3 and 4.
NANDS, DEPTH = ((0, 1), (0, 2), (1, 2), (3, 4)), 3
CIRCUIT_INPUTS = {"adder": 4, "multiplier": 4, "composed": 5}
LINEAR = ("AND", "NAND", "OR", "NOR", "composed")
SWITCHING = 0.1  # the chance that a bit of the slow stream changes in a step


class LogicGates(LogicProcedure):
    """A logic gate of 2 to 10 inputs, a 2-bit adder or multiplier, or a circuit, as a linear readout of the device.

    After Goudarzi et al. (2014). It is tested on fresh shots: the whole truth table, then streams of mostly 0, of
    mostly 1, and of bits that seldom change. `composed` trains four NANDs on one device, and makes XOR of them by
    feeding their outputs back as inputs, a shot for each layer. AND, NAND, OR, NOR and `composed` need no
    device: resistors compute them, so they never count as `solved`.
    """

    gate = ListParameter("Function", choices=[*GATES, *CIRCUIT_INPUTS], default="XOR")
    inputs = IntegerParameter("Inputs", minimum=2, maximum=10, default=2, description="For the six gates")

    quick = {"gate": "XOR", "inputs": 3, "steps": 200}
    truth = Table(pattern="", output="", target="", mean="", lowest="", highest="", deviation="", misread="")
    tests = Table(test="", steps="", errors="", accuracy="", control="")
    plots = (
        Line(
            truth,
            "pattern",
            "mean",
            "output",
            "Readout over the truth table",
            style="points",
            x_name="Input bits, as a binary number",
            y_name="Readout",
            by_name="Output bit",
            errors="deviation",
            thresholds={"1 above, 0 below": 0.5},
            marks="misread",
            marks_mean="not always right",
        ),
        Line(
            tests,
            "test",
            ("accuracy", "control"),
            title="Accuracy of each test",
            style="points",
            y_name="Share of steps that are right",
            labels={"accuracy": "device", "control": "best linear readout (control)"},
        ),
    )
    results = (
        Result("solved", about="No error in training or in any test, and the device beats the control"),
        *JUDGED,
        Result(
            "error_free",
            about="No error, even if resistors would make none; its mean over networks is the learning probability",
        ),
        Result("trained", about="No error in training, and on fresh bits it is error-free or beats the control"),
        Result("errors", about="Wrong steps in training and in each test"),
    )

    def plan(self) -> Plan:
        self.choose_terminals(CIRCUIT_INPUTS.get(self.gate, self.inputs))

        def like(steps: int, shots: int = 1) -> Plan:
            return Plan(self.shot(typical(steps, len(self.sources)) > 0.5), shots)

        streams = 3 + DEPTH * (self.gate == "composed")
        return like(self.teacher_steps) + like(self.table_steps(1)) + like(self.steps, streams)

    def targets(self, bits: Bits) -> Bits:
        if self.gate in GATES:
            return GATES[self.gate](bits)[:, None]
        if self.gate == "composed":
            return np.column_stack([GATES["NAND"](bits[:, wires]) for wires in NANDS])
        first, second = numbers_of(bits[:, :2]), numbers_of(bits[:, 2:])
        return bits_of(first + second, 3) if self.gate == "adder" else bits_of(first * second, 4)

    def execute(self) -> None:
        """Train the readout, and test it on the truth table, on three other streams and, if composed, as a circuit."""
        bits = self.teacher()
        states = self.measure(bits)
        readout = self.train(states, self.targets(bits))
        errors = {"training": int(np.count_nonzero(~self.right(bits, decide(readout, states))))}
        if self.gate in LINEAR:
            self.log(f"Resistors compute {self.gate} too, so it says nothing about the device. XOR does.")
        shape = self.steps, len(self.sources)
        streams = {
            "truth table": self.shuffled_tables(1),
            "mostly 0": self.rng.random(shape) < 0.2,
            "mostly 1": self.rng.random(shape) < 0.8,
            "slow": np.cumsum(self.rng.random(shape) < SWITCHING, axis=0) % 2 == 1,
        }
        beats_control = False
        for name, bits in streams.items():
            states = self.measure(bits)
            outputs = decide(readout, states)
            right, plain = self.right(bits, outputs), self.right(bits, self.control_outputs(bits))
            errors[name] = self.record_test(name, right, plain)
            if name == "truth table":
                self.record_truth(bits, readout.scores(states))
                beats_control = self.judge(bits, outputs)
            elif is_better(plain, right):  # the device has failed since, or fails on such a stream
                beats_control = False
        if self.gate == "composed":
            errors["fed back"] = self.test_circuit(readout)
        error_free = not any(errors.values())
        trained = not errors["training"] and (error_free or beats_control)  # a short training can be learnt from noise
        self.report(trained=trained, errors=errors, error_free=error_free)
        self.report(beats_control=beats_control, solved=error_free and beats_control)

    def test_circuit(self, readout: Readout) -> int:
        """Feed the NANDs' outputs back as inputs, layer by layer, and return the number of steps with a wrong XOR."""
        wires = self.rng.random((self.steps, len(self.sources))) < 0.5
        plain = wires.copy()
        for _ in range(DEPTH):
            outputs, plain_outputs = decide(readout, self.measure(wires)), self.control_outputs(plain)
            wires[:, 2:], plain[:, 2:] = outputs[:, :-1], plain_outputs[:, :-1]
        wanted = GATES["XOR"](wires[:, :2])
        return self.record_test("fed back", outputs[:, -1] == wanted, plain_outputs[:, -1] == wanted)

    def record_test(self, name: str, right: Bits, plain: Bits) -> int:
        errors = int(np.count_nonzero(~right))
        self.record(self.tests, test=name, steps=len(right), errors=errors, accuracy=right.mean(), control=plain.mean())
        return errors

    def record_truth(self, bits: Bits, scores: np.ndarray) -> None:
        """Record the mean and the spread of the readout's scores for each input pattern.

        Every pattern occurs equally often, so sorting them gives a block of the same size for each.
        """
        width = len(self.sources)
        patterns = np.arange(2**width)
        blocks = scores[np.argsort(numbers_of(bits))].reshape(len(patterns), -1, scores.shape[1])
        for number, (wanted, block) in enumerate(
            zip(self.targets(bits_of(patterns, width)).T, blocks.transpose(2, 0, 1), strict=True)
        ):
            spread = {"mean": block.mean(axis=1), "lowest": block.min(axis=1), "highest": block.max(axis=1)}
            spread |= {"deviation": block.std(axis=1), "misread": ((block > 0.5) != wanted[:, None]).any(axis=1)}
            self.record(self.truth, pattern=patterns, output=number, target=wanted, **spread)
