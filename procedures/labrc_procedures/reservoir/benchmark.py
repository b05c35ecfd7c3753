"""The standard measures of a reservoir: its memory, its error on the NARMA series, and two ranks of its states."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import IntegerParameter

from labrc import Line, Plan, Refused, Result, Stimulus, Table, check_size
from labrc.learning import (
    FEWEST_TEST_ROWS,
    RIDGE_PENALTIES,
    TRAIN_SHARE,
    delayed_inputs,
    memory_capacity,
    narma,
    narma_delay_line,
    nrmse,
    predict_held_out,
    rank_above_noise,
    scores_higher,
)
from labrc_procedures.reservoir.stream import StreamProcedure, channels, typical

Array = NDArray[np.float64]
# The steps in each stream of the rank tests, and how many at the end are the same in the test for generalisation.
STREAM_STEPS, COMMON_STEPS = 10, 3
SHOWN_STEPS = 100
_LABELS = {"control": "delay line (control)"}


def stretch_errors(target: Array, predicted: Array, order: int) -> Array:
    """The mean squared error of stretches that outlast the series' memory, and so are independent trials."""
    stretches = max(len(target) // (3 * order), 1)
    return np.array([part.mean() for part in np.array_split((predicted - target) ** 2, stretches)])


class ReservoirBenchmark(StreamProcedure):
    """Linear memory capacity, NARMA, and kernel and generalisation rank of any device, beside a linear control.

    One stream of uniform random levels gives the memory capacity and NARMA: fitted on its first 80 %, scored on the
    rest. Each rank counts the directions in which the states after many short streams differ by more than the noise,
    which a second measurement shows. The streams are unrelated for the kernel rank (high is good), and share their
    last 3 of 10 steps for the generalisation rank (low is good). The control is a noiseless delay line. For memory
    and the ranks it has a tap for each feature, up to the longest delay; for NARMA it is three orders long.
    The verdict is on NARMA, since no device can remember more than a delay line.
    """

    # The default fits in the 2,500 points of a B2902A's list.
    steps = IntegerParameter("Steps of the random stream", minimum=100, maximum=1_000_000, default=2400)
    delays = IntegerParameter("Longest delay", minimum=1, maximum=1000, default=30)
    order = IntegerParameter("NARMA order", minimum=2, maximum=100, default=10)
    streams = IntegerParameter(
        "Streams for each rank", minimum=3, maximum=5000, description="If not given, 20 more than the features, to 200"
    )

    default_bench = "sim-nanowire"
    optional = (*StreamProcedure.optional, "streams")
    rarely_set = ("streams",)
    quick = {"steps": 400, "delays": 10, "streams": 20}
    memory = Table(delay="", device="", control="")
    series = Table(step="", target="", device="", control="")
    plots = (
        Line(
            memory,
            "delay",
            ("device", "control"),
            title="Linear memory",
            style="both",
            x_name="Delay (steps)",
            y_name="Squared correlation with the delayed input",
            labels=_LABELS,
        ),
        Line(
            series,
            "step",
            ("device", "control"),
            title="NARMA on held-out steps",
            x_name="Held-out step",
            y_name="NARMA output",
            labels=_LABELS,
            thresholds={"target": "target"},
        ),
    )
    results = (
        Result("memory_capacity", about="Squared correlations on held-out steps, summed over the delays from 1"),
        Result("control_memory_capacity", about="Of the delay line: the most that so many features can hold"),
        Result("chance_memory_capacity", about="What a device with no memory would score, on average"),
        Result("narma_nrmse", about="RMS error over the target's standard deviation; 1 is no better than the mean"),
        Result("control_narma_nrmse", about="Of the delay line: the best that a linear filter can do"),
        Result("beats_control", about="The device beats a linear delay line on NARMA by more than the sampling error"),
        Result("kernel_rank", about="Above the noise; at most the features, and one less than the streams"),
        Result("control_kernel_rank", about="Of the delay line"),
        Result("generalisation_rank", about="Above the noise, for streams that end alike; low is good"),
        Result("control_generalisation_rank", about="Of the delay line"),
        Result("features", about="Channels times frames"),
        Result("flagged", about="Steps with a clipped reading, which were left out"),
    )

    def plan(self) -> Plan:
        self.choose_drive()
        self.rank_streams = self.streams or min(self.frames * channels(self.bench, self.outputs) + 20, 200)
        least = max(self.delays, 3 * self.order) + 5 * FEWEST_TEST_ROWS
        if self.steps < least:
            raise Refused(f"These delays and this order need at least {least} steps.", parameter="steps")
        check_size(self.steps * self.frames, parameter="steps")
        ranks = self.rank_shot(typical(self.rank_streams + 1, STREAM_STEPS))
        return Plan(self.stream(typical(self.steps))) + Plan(ranks, 4)

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"streams": self.rank_streams}

    def rank_shot(self, streams: Array) -> Stimulus:
        """The stimulus of a rank test, which plays these short streams one after another.

        Only the end of each stream is read. The first stream is not read at all, since it follows rest and not another
        stream.
        """
        measured = np.zeros(streams.shape, bool)
        measured[1:, -1] = True
        return self.stream(streams.ravel(), measured.ravel())

    def measure(self, stimulus: Stimulus) -> Array:
        readings = self.bench.play(stimulus).matrix(self.outputs)
        return readings.reshape(len(readings) // self.frames, -1)

    def execute(self) -> None:
        """Score the memory capacity and NARMA on one long stream, and then measure the two ranks."""
        inputs = self.rng.random(self.steps)
        states = self.measure(self.stream(inputs))
        features, flagged = states.shape[1], np.isnan(states).any(axis=1)
        self.report(features=features, flagged=flagged.sum())
        skipped = np.where(flagged, np.nan, 0.0)[:, None]  # the controls are scored on the same steps
        line = delayed_inputs(inputs, range(1, min(features, self.delays) + 1)) + skipped
        device, control = (
            memory_capacity(inputs, x, delays=self.delays, penalty=RIDGE_PENALTIES) for x in (states, line)
        )
        self.record(self.memory, delay=np.arange(1, self.delays + 1), device=device, control=control)
        self.report(memory_capacity=device.sum(), control_memory_capacity=control.sum())
        rows = np.count_nonzero(np.isfinite(skipped[self.delays :]))
        self.report(chance_memory_capacity=self.delays / (rows - int(TRAIN_SHARE * rows) - 1))

        series, line = narma(inputs, self.order), narma_delay_line(inputs, self.order) + skipped
        (target, device), (_, control) = (predict_held_out(x, series, washout=3 * self.order) for x in (states, line))
        shown = np.arange(min(len(target), SHOWN_STEPS))
        self.record(self.series, step=shown, target=target[shown], device=device[shown], control=control[shown])
        self.report(narma_nrmse=nrmse(target, device), control_narma_nrmse=nrmse(target, control))
        self.report(beats_control=scores_higher(*(-stretch_errors(target, y, self.order) for y in (device, control))))

        taps = range(min(features, self.delays + 1))
        for name, common in (("kernel_rank", 0), ("generalisation_rank", COMMON_STEPS)):
            streams = self.rng.random((self.rank_streams + 1, STREAM_STEPS))
            streams[:, STREAM_STEPS - common :] = streams[0, STREAM_STEPS - common :]
            shot = self.rank_shot(streams)
            line = delayed_inputs(streams.ravel(), taps)[2 * STREAM_STEPS - 1 :: STREAM_STEPS]
            rank = rank_above_noise(self.measure(shot), self.measure(shot))
            self.report(**{name: rank, f"control_{name}": rank_above_noise(line, line)})
