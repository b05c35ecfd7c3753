"""The procedure `dnpu-sample`, which measures a device all over its ranges, as training data for a surrogate."""

from __future__ import annotations

import math

import numpy as np
from pymeasure.experiment import IntegerParameter, ListParameter

from labrc import Line, Plan, Result, Stimulus, Table
from labrc.errors import LabrcError
from labrc.figures import reading_name
from labrc.learning import space_filling_points, wave_points
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.sweeps import ELECTRODES
from labrc_procedures.dnpu.tuneable import HOPELESS, TuneableProcedure

PREVIEW = 1000  # points that are also kept in a table, for the plots
POINTS_BEFORE_GIVING_UP = 1000  # points after which even the slowest wave has crossed its range


class Sample(TuneableProcedure):
    """Measure a DNPU all over the ranges of its inputs and controls, for `labrc fit` to train a surrogate on.

    The points go to the run file shot by shot, so memory does not grow with their number, and a run that was stopped
    early still covers the ranges. The reference shots give `labrc fit` the noise.
    """

    points = IntegerParameter("Points", minimum=2, maximum=100_000_000, default=50_000)
    method = ListParameter(
        "How to cover the ranges",
        choices=["plateaus", "waves", "sines"],
        default="plateaus",
        description="Space-filling plateaus give the best model for the bench time. The others are the triangle and "
        "sine waves of brains-py",
    )
    shot_points = IntegerParameter("Points in a shot", minimum=2, maximum=100_000, default=2500)

    quick = {"points": 800, "shot_points": 200}
    results = (
        Result("points"),
        Result("clipped", about="Share of the points at which an output clipped. A fit leaves them out"),
        Result("lowest", "A", "Of the readings that did not clip"),
        Result("highest", "A"),
        ELECTRODES,
    )

    def plan(self) -> Plan:
        """Choose the electrodes, declare the preview and its plots, and plan the shots and the reference shots."""
        electrodes = self.electrodes = self.choose()
        units = {name: electrodes.terminals[name].unit for name in electrodes.outputs}
        self.preview = Table(**dict.fromkeys(electrodes.spans, "V"), **units)
        a, b = electrodes.inputs
        self.plots = (
            Line(
                self.preview,
                a,
                electrodes.outputs,
                title="Some readings of the first shot",
                style="points",
                x_name=f"{a} voltage",
                y_name=reading_name(electrodes.outputs, electrodes.unit),
            ),
            Line(
                self.preview,
                a,
                b,
                title="Their inputs",
                style="points",
                square=True,
                x_name=f"{a} voltage",
                y_name=f"{b} voltage",
            ),
            self.drift_plot,
        )
        shot = self.shot(0, np.full(len(electrodes.spans), 0.3))
        seconds = self.bench.check(shot) * self.points / len(shot)
        shots = Plan(shot, math.ceil(self.points / len(shot)), spans=electrodes.spans, seconds=seconds)
        return shots + self.plan_reference(electrodes, seconds)

    def shot(self, first: int, phases: Array) -> Stimulus:
        """The stimulus of the shot that begins at point number `first`. `phases` has an offset for each source."""
        count = min(self.shot_points, self.points - first)
        if self.method == "plateaus":
            places = space_filling_points(first, count, phases)
        else:
            places = wave_points(count, phases, "sine" if self.method == "sines" else "triangle")
        low, high = np.transpose(list(self.electrodes.spans.values()))
        volts = np.clip((high + low) / 2 + (high - low) / 2 * places, low, high)
        return self.electrodes.stimulus(*np.split(volts, [2], axis=1))

    def execute(self) -> None:
        """Play the points shot by shot and report the range of each output. Give up if nearly all points clip."""
        outputs, driven = self.electrodes.outputs, len(self.electrodes.spans)
        self.report(electrodes=self.electrodes.roles)
        self.start_reference(self.electrodes)
        lowest = highest = np.full(len(outputs), np.nan)
        clipped, by_output = 0, np.zeros(len(outputs), int)
        for first in range(0, self.points, self.shot_points):
            if first == 0 or self.method != "plateaus":  # the plateaus of all shots are one sequence
                phases = self.rng.random(driven)
            shot = self.shot(first, phases)
            currents = self.play(shot).matrix(outputs)
            if first == 0:
                columns = shot.levels | dict(zip(outputs, currents.T, strict=True))
                every = math.ceil(len(shot) / PREVIEW)
                self.record(self.preview, **{name: column[::every] for name, column in columns.items()})
            lowest, highest = np.fmin(lowest, np.fmin.reduce(currents)), np.fmax(highest, np.fmax.reduce(currents))
            clipped += int(np.isnan(currents).any(axis=1).sum())
            by_output += np.isnan(currents).sum(axis=0)
            done = first + len(shot)
            self.report(
                points=done,
                clipped=clipped / done,
                lowest=dict(zip(outputs, lowest.tolist(), strict=True)),
                highest=dict(zip(outputs, highest.tolist(), strict=True)),
            )
            if done >= POINTS_BEFORE_GIVING_UP and clipped > HOPELESS * done:
                self.check_reference()  # if the device has changed, report that as the cause instead
                worst = ", ".join(np.array(outputs)[by_output > by_output.max() / 2])
                raise LabrcError(
                    f"{clipped:,} of the first {done:,} points clipped, on {worst}, and a fit leaves such points out. "
                    "Check the sample for a short, or use less sensitive IV converters."
                )
        self.check_reference()
