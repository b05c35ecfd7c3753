"""What the procedures that classify a few points share: sweeps, the fresh check, and how classifiers are stored."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from labrc import Line, Plan, Result, Stimulus, Table
from labrc.learning import SHARE_TO_PASS, Classifiers, lower_confidence_bound
from labrc.tuning import SHOT_READINGS, in_order, shuffled
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.reference import ReferencedProcedure

RAIL_ROOM = 3.0  # standard deviations
ELECTRODES = Result("electrodes", about="The inputs, controls and outputs")
CONTROL_CAPACITY = Result("control_capacity", about="Share that a straight line parts: the most that resistors can do")
BEATS_RESISTORS = Result("beats_control", about="The device beats the best resistors by more than the sampling error")


def points_plot(table: Table, inputs: tuple[str, ...], labelling: str) -> Line:
    """A plot of the input points in their plane, each in the colour of its label."""
    x, y = voltage_columns(inputs)[:2]
    labels = {str(number): digit for number, digit in enumerate(labelling, 1)}
    return Line(
        table,
        x,
        y,
        "point",
        f"Inputs, labelled {labelling}",
        style="points",
        square=True,
        by_name="Label",
        labels=labels,
    )


class SweepProcedure(ReferencedProcedure):
    """The base of the procedures that measure in sweeps.

    A sweep measures every one of `volts`, the input points, at one setting of the controls.
    """

    volts: Array
    swept = 0  # sweeps so far

    def plan_sweeps(self, sweeps: int, each: int) -> Plan:
        """The plan of up to `sweeps` sweeps, `each` to a shot, with the reference shots between them."""
        wiring, points = self.electrodes.wiring, len(self.volts)
        each = min(each, sweeps, SHOT_READINGS // points)
        # Controls that swing from end to end take longest, so the time is an upper bound.
        swing = np.resize(self.electrodes.bounds, (each, len(self.electrodes.controls)))
        sample = self._stimulus(swing, shuffled(each, points, np.random.default_rng(0)))
        shots = math.ceil(sweeps / each)
        plan = Plan(sample, shots, spans=self.electrodes.spans, wiring=wiring, search=True)
        return plan + self.plan_reference(self.electrodes, shots * self.bench.check(sample, wiring))

    def start(self) -> None:
        """Measure the noise. That is part of what a search costs, so it counts as sweeps."""
        self.swept += math.ceil(self.start_reference(self.electrodes) / len(self.volts))

    def sweep(self, controls: Array, repeats: int = 1) -> Array:
        """Play `repeats` sweeps at each row of control voltages.

        Returns the readings as (sweeps, points, outputs), with NaN where they clipped.
        """
        controls, each = np.repeat(controls, repeats, axis=0), SHOT_READINGS // len(self.volts)
        readings = []
        for first in range(0, len(controls), each):
            part = controls[first : first + each]
            order = shuffled(len(part), len(self.volts), self.rng)
            readings.append(in_order(self.play(self._stimulus(part, order)).matrix(self.electrodes.outputs), order))
        self.swept += len(controls)
        return np.concatenate(readings)

    def trial(self, controls: Array, repeats: int = 1) -> Array:
        """Play sweeps for a search, as `sweep` does, but with a stricter test for clipping.

        A reading so near the rail that noise will clip it later counts as clipped.
        """
        readings = self.sweep(controls, repeats)
        return np.where(np.abs(readings) + RAIL_ROOM * self.noise(readings) < self.electrodes.rails, readings, np.nan)

    def fresh(self, found: Classifiers, rows: NDArray[np.intp], sweeps: int) -> Iterator[tuple[int, Array]]:
        """Measure these `rows` of the classifiers anew, and yield each row's number with its readings.

        Classifiers with the same controls share their sweeps.
        """
        settings, setting_of = np.unique(found.controls[rows], axis=0, return_inverse=True)
        together = max(1, SHOT_READINGS // (sweeps * len(self.volts)))
        for first in range(0, len(settings), together):
            part = settings[first : first + together]
            for number, readings in enumerate(np.split(self.sweep(part, sweeps), len(part)), first):
                for row in rows[setting_of.ravel() == number]:
                    yield int(row), readings

    def declare_classifiers(self) -> None:
        """Declare the tables from which dnpu-validate takes the points and the classifiers."""
        self.input_points = Table(point="", **dict.fromkeys(voltage_columns(self.electrodes.inputs), "V"))
        self.labellings = Table(
            labelling="",
            solved="",
            fresh_accuracy="",
            confidence_bound="",
            margin="",
            threshold=self.electrodes.unit,
            **dict.fromkeys(voltage_columns(self.electrodes.controls), "V"),
            **dict.fromkeys(weight_columns(self.electrodes.outputs), ""),
        )

    def record_points(self) -> None:
        columns = dict(zip(voltage_columns(self.electrodes.inputs), self.volts.T, strict=True))
        self.record(self.input_points, point=np.arange(1, len(self.volts) + 1), **columns)
        self.report(electrodes=self.electrodes.roles)

    def record_classifiers(self, found: Classifiers, right: Array, sweeps: int) -> None:
        """Record each classifier, with the result of its check, in the table `labellings`.

        `right` counts the fresh sweeps that each got right. It is NaN for one that was not worth checking.
        """
        self.record(
            self.labellings,
            labelling=[as_digits(labels) for labels in found.labels],
            solved=right / sweeps >= SHARE_TO_PASS,
            fresh_accuracy=right / sweeps,
            confidence_bound=lower_confidence_bound(right, sweeps),
            margin=found.margin,
            threshold=found.threshold,
            **dict(zip(voltage_columns(self.electrodes.controls), found.controls.T, strict=True)),
            **dict(zip(weight_columns(self.electrodes.outputs), found.weights.T, strict=True)),
        )

    def _stimulus(self, controls: Array, order: NDArray[np.intp]) -> Stimulus:
        return self.electrodes.stimulus(self.volts[order.ravel()], np.repeat(controls, len(self.volts), axis=0))


def voltage_columns(names: tuple[str, ...]) -> list[str]:
    return [f"{name}_voltage" for name in names]


def weight_columns(names: tuple[str, ...]) -> list[str]:
    return [f"{name}_weight" for name in names]


def usual_labelling(points: int) -> str:
    """The labelling that is plotted by default: the paper's 0000110, which is XOR on the four corners alone."""
    return "110".zfill(points)[-points:]


def as_digits(labels: NDArray[np.bool_]) -> str:
    return "".join("01"[int(label)] for label in labels)
