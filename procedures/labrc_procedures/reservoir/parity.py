"""The parity of the last few bits of a stream, which needs both memory and nonlinearity of a device."""

from __future__ import annotations

from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

from labrc import Line, Plan, Refused, Result, Stimulus, Table
from labrc.learning import (
    RIDGE_PENALTIES,
    best_linear_table,
    bits_of,
    channel_sections,
    delayed_inputs,
    fit_ridge,
    information_bits,
    is_better,
    numbers_of,
)
from labrc_procedures.reservoir.stream import StreamProcedure, channels, typical, unclipped
from labrc_procedures.terminals import require_voltage_sources

Array = NDArray[np.float64]
ORDERS, DELAYS = range(2, 8), range(5)
HISTORY = max(ORDERS)  # the earliest bit that any target needs
SHOT_BITS, TRACE_BITS = 2000, 40
TRACED = (3, 4, 5)  # the orders whose outputs are drawn against time
MOST_VALUES = 50_000_000  # for training and for the test, which keeps the run file under 1 GB
PUMP = {"paper": 0.8, "joint": 0.6}


def parities(bits: Array) -> Array:
    """The targets for a stream of bits of -1 and +1, with a row for each bit.

    There is a column for each order n, the product of the n bits before the present one, and then a column for order 3
    at each delay.
    """
    past = delayed_inputs(bits, range(1, HISTORY + 1))
    return np.column_stack(
        [past[:, :n].prod(axis=1) for n in ORDERS] + [past[:, d : d + 3].prod(axis=1) for d in DELAYS]
    )


def best_linear_parities(history: Array) -> Array:
    """The control: the best linear readout's answer for each order. `history` starts with the present bit."""
    columns = []
    for n in ORDERS:
        table = best_linear_table(bits_of(np.arange(2**n), n).sum(axis=1, keepdims=True) % 2 == 1)
        columns.append(np.where(table[numbers_of(history[:, 1 : n + 1] < 0)], -1.0, 1.0))
    return np.hstack(columns)


class Parity(StreamProcedure):
    """The parity of the last 2 to 7 bits of a random stream, from a linear readout of the device's state.

    The readout is trained on one shot and tested on fresh ones. `paper` is the readout of Coulombe et al. (2017):
    sections of 40 channels are each fitted on every frame, and their outputs summed over the bit. `joint` is one fit
    of all channels. On the Duffing chain it also reads the quadrature envelopes, drives more gently, and locks the
    carrier to the bits. The control is the best linear readout of the bits, which no linear device can pass.
    """

    readout = ListParameter("Readout", choices=["joint", "paper"], default="joint")
    train_bits = IntegerParameter("Training bits", minimum=20, maximum=100_000, default=359)
    test_bits = IntegerParameter("Test bits", minimum=20, maximum=1_000_000, default=2000)
    washout = IntegerParameter("Unread bits that start a shot", minimum=HISTORY, maximum=10_000, default=40)
    amplitude = FloatParameter(
        "Drive amplitude A", units="V", description="The level of `pump`. If not given, 0.6, or the paper's 0.8"
    )
    frames = IntegerParameter("Readings of each bit", minimum=1, maximum=1000, default=5)
    penalty = FloatParameter("Ridge penalty", minimum=0, description="Chosen on validation bits if not given")

    default_bench = "sim-duffing"
    optional = (*StreamProcedure.optional, "amplitude", "penalty")
    rarely_set = ("washout", "frames", "penalty")
    quick = {"train_bits": 100, "test_bits": 60, "frames": 2, "read": "envelope", "washout": 20}
    traces = Table(time="s", level="", curve="")
    orders = Table(order="", accuracy="", control="")
    information = Table(delay="", accuracy="", bits="")
    plots = (
        Line(
            traces,
            "time",
            "level",
            "curve",
            "Start of the test",
            y_name="Level, shifted apart",
            by_name="",
            labels={f"P{n} target": "target" for n in TRACED} | {f"P{n} output": f"order {n}" for n in TRACED},
            styles={f"P{n} target": "threshold" for n in TRACED},
        ),
        Line(
            orders,
            "order",
            ("accuracy", "control"),
            title="Accuracy on fresh bits",
            style="both",
            main=True,
            x_name="Order of the parity",
            y_name="Accuracy",
            labels={"accuracy": "device", "control": "best linear readout (control)"},
            thresholds={"chance": 0.5},
        ),
        Line(
            information,
            "delay",
            "bits",
            title="Delayed third-order parity",
            style="both",
            x_name="Delay (bits)",
            y_name="Information (bit)",
            labels={"bits": "device"},
        ),
    )
    results = (
        Result("accuracy", about="By order, on fresh bits"),
        Result("memory_bits", "bit", "Information on the third-order parity, summed over delays 0 to 4; at most 5"),
        Result("control_accuracy", about="The best linear readout of the last bits themselves, with no device"),
        Result(
            "beats_control",
            about="The device beats the best linear readout of the bits on order 2 by more than the sampling error",
        ),
        Result("highest_order", about="Up to which the device beats the control at every order; 0 if at none"),
        Result("trained_at", "s", "Bench time at the end of training"),
    )

    def plan(self) -> Plan:
        """Choose the drive and the terminals to read, and plan one training shot and two or more test shots."""
        self.choose_drive(lock=self.readout == "joint")
        if self.amplitude is not None:
            self.held["pump"] = self.amplitude
        elif "pump" in self.bench.driven and self.input != "pump":
            self.held.setdefault("pump", float(np.clip(PUMP[self.readout], *self.bench.limits().span("pump"))))
        require_voltage_sources(self.bench, self.held)
        if self.readout == "paper" and not self.read and "envelope" in self.outputs:
            self.outputs = ["envelope"]
        values = self.frames * channels(self.bench, self.outputs)
        for name in ("train_bits", "test_bits"):
            if getattr(self, name) * values > MOST_VALUES:
                message = f"At {values:,} values a bit, {name} is at most {MOST_VALUES // values:,}."
                raise Refused(f"{message} Ask for fewer bits or frames.", parameter=name)
        shots = max(2, -(-self.test_bits // SHOT_BITS))
        self.test_shots = np.diff(np.linspace(0, self.test_bits, shots + 1).astype(int))
        train, test = (np.sign(typical(self.washout + n) - 0.5) for n in (self.train_bits, self.test_shots.max()))
        return Plan(self.shot(train)) + Plan(self.shot(test), shots)

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"amplitude": self.held.get("pump", "none"), "penalty": "by validation"}

    def shot(self, bits: Array) -> Stimulus:
        return self.stream((bits + 1) / 2, np.arange(len(bits)) >= self.washout)

    def measure(self, count: int) -> tuple[Array, Array, Array]:
        """Play `count` new random bits, and return three arrays with a row for each bit.

        They hold that bit and the bits before it, the targets, and the readings as (frames, channels).
        """
        bits = self.rng.choice([-1.0, 1.0], self.washout + count)
        states = unclipped(self.bench.play(self.shot(bits)), self.outputs).reshape(count, self.frames, -1)
        return delayed_inputs(bits, range(HISTORY + 1))[self.washout :], parities(bits)[self.washout :], states

    def execute(self) -> None:
        """Fit the readout on one shot, and score it and the control on fresh shots."""
        history, targets, states = self.measure(self.train_bits)
        self.report(trained_at=self.bench.seconds)
        penalty = RIDGE_PENALTIES if self.penalty is None else self.penalty
        if self.readout == "paper":
            parts, every = channel_sections(states.shape[2], 40, 40), np.repeat(targets, self.frames, axis=0)
            fits = [fit_ridge(np.concatenate(states[:, :, part]), every, penalty=penalty) for part in parts]
        else:
            joint = fit_ridge(self.features(states), targets, penalty=penalty)
        right, control_right = [], []
        for number, count in enumerate(self.test_shots):
            start = self.bench.seconds
            history, targets, states = self.measure(count)
            if self.readout == "paper":
                each = [fit.scores(np.concatenate(states[:, :, part])) for fit, part in zip(fits, parts, strict=True)]
                outputs = np.mean(each, axis=0).reshape(count, self.frames, -1)
            else:
                outputs = np.repeat(joint.scores(self.features(states))[:, None], self.frames, axis=1)
            right.append(outputs.sum(axis=1) * targets > 0)
            control_right.append(best_linear_parities(history) == targets[:, : len(ORDERS)])
            if number == 0:
                self.record_traces(
                    history[:, 0], targets, outputs, (self.bench.seconds - start) / (self.washout + count)
                )
        self.conclude(np.concatenate(right), np.concatenate(control_right))

    def features(self, states: Array) -> Array:
        """The features of each bit for the joint readout.

        With 40 channels or more, each is averaged over the bit. With fewer, each frame is a feature of its own.
        """
        return states.mean(axis=1) if states.shape[2] >= 40 else states.reshape(len(states), -1)

    def record_traces(self, bits: Array, targets: Array, outputs: Array, period: float) -> None:
        curves = {"input": np.repeat(bits, self.frames)}
        for row, order in enumerate(TRACED, start=1):
            curves[f"P{order} target"] = np.repeat(targets[:, ORDERS.index(order)], self.frames) - 4 * row
            curves[f"P{order} output"] = outputs[:, :, ORDERS.index(order)].ravel() - 4 * row
        time = np.arange(1, min(len(bits), TRACE_BITS) * self.frames + 1) * period / self.frames
        for name, levels in curves.items():
            self.record(self.traces, time=time, level=levels[: len(time)], curve=name)

    def conclude(self, right: NDArray[np.bool_], control_right: NDArray[np.bool_]) -> None:
        by_order, by_delay = np.split(right.mean(axis=0), [len(ORDERS)])
        control = control_right.mean(axis=0)
        # The orders are tested in turn until one fails, so that six tests credit luck no more often than one.
        beaten = list(takewhile(lambda k: is_better(right[:, k], control_right[:, k]), range(len(ORDERS))))
        self.record(self.orders, order=np.array(ORDERS), accuracy=by_order, control=control)
        self.record(self.information, delay=np.array(DELAYS), accuracy=by_delay, bits=information_bits(by_delay))
        self.report(
            accuracy=dict(zip(map(str, ORDERS), by_order, strict=True)),
            memory_bits=information_bits(by_delay).sum(),
            control_accuracy=dict(zip(map(str, ORDERS), control, strict=True)),
            beats_control=bool(beaten),
            highest_order=ORDERS[beaten[-1]] if beaten else 0,
        )
