"""The procedure `dnpu-gate`, which finds the control voltages at which a DNPU is a logic gate."""

from __future__ import annotations

from typing import Any

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter, ListParameter

from labrc import Line, NamesParameter, NumbersParameter, Plan, Refused, Result, Table
from labrc.figures import reading_name
from labrc.learning import (
    FEWEST_CHECK_SWEEPS,
    POPULATION_SIZE,
    SHARE_TO_PASS,
    Classifiers,
    GateTrials,
    GeneticAlgorithm,
    NoiseModel,
    ShapeSearch,
    best_threshold,
    indices_best_first,
    parted_by_a_line,
    search_score,
)
from labrc.tuning import DeviceFunction, shot_timing
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.reference import NONLINEAR
from labrc_procedures.dnpu.sweeps import BEATS_RESISTORS, ELECTRODES, SweepProcedure

# The output for A, B = 00, 01, 10, 11.
GATES = {
    "xor": "0110",
    "xnor": "1001",
    "and": "0001",
    "nand": "1110",
    "or": "0111",
    "nor": "1000",
    "a-and-not-b": "0010",
    "b-and-not-a": "0100",
    "a-or-not-b": "1011",
    "b-or-not-a": "1101",
    "a": "0011",
    "b": "0101",
    "not-a": "1100",
    "not-b": "1010",
}
BITS = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])
CORNERS = 2.0 * BITS - 1
CONFIRM = 10  # sweeps that are averaged to set the threshold
# A device is nonlinear if a quarter of the first sweeps miss a plane by this many standard deviations of the noise.
# With resistors, a quarter miss it by 1.2.
BENT = 3.0


class Gate(SweepProcedure):
    """Tune a DNPU to a two-input logic gate with a genetic algorithm, and check it on fresh measurements.

    One output current is the gate's output, and a current above the threshold is a 1. Every other electrode is a
    control. A generation is one shot, and the method `shape` gets as many sweeps as all of them. The search stops as
    soon as the gate is clear of the noise. Resistors can make every gate but XOR and XNOR, so only those two can beat
    the control.
    """

    gate = ListParameter("Gate", choices=list(GATES), default="xor")
    inputs = NamesParameter("Input electrodes A,B", default="", description="Two opposite ones if empty")
    outputs = NamesParameter("Output electrode", default="", description="The wiring's if empty")
    levels = NumbersParameter(
        "Input voltages for 0 and 1", units="V", default="", description="If empty, near the ends of each input's range"
    )
    method = ListParameter(
        "Method", choices=["ga", "shape"], default="ga", description="shape is the search of dnpu-classify"
    )
    generations = IntegerParameter("Generations in an attempt", minimum=1, maximum=10_000, default=25)
    attempts = IntegerParameter("Attempts", minimum=1, maximum=100, default=4, description="Each starts at random")
    margin = FloatParameter(
        "Margin that ends the search", minimum=0, default=5.0, description="In standard deviations of the noise"
    )
    fresh_sweeps = IntegerParameter("Sweeps of the check", minimum=FEWEST_CHECK_SWEEPS, maximum=100_000, default=100)

    rarely_set = ("outputs", "generations", "attempts", "fresh_sweeps")
    quick = {"generations": 4, "attempts": 1, "fresh_sweeps": 20}
    evolution = Table(generation="", margin="", goal="")
    results = (
        Result("solved", about="At least 95 % of the fresh sweeps were right, and the device is nonlinear"),
        Result("fresh_accuracy", about="Share of fresh sweeps with all four outputs right, threshold frozen"),
        Result("control_accuracy", about="The same for the best resistors with no noise: 1 if a line parts the gate"),
        BEATS_RESISTORS,
        NONLINEAR,
        Result("control_voltages", "V"),
        Result("threshold", "A", "A larger current is a 1"),
        Result("margin", about="From the threshold to the nearest output, in standard deviations of the noise"),
        Result("sweeps", about="Measurements of all four inputs in the search, with those for the noise"),
        ELECTRODES,
    )

    def plan(self) -> Plan:
        """Choose the electrodes and the four input points, declare the plots, and plan the search and the check."""
        if len(self.outputs) > 1:
            raise Refused("A gate has one output. Name one electrode.", parameter="outputs")
        self.electrodes = self.choose_electrodes(self.inputs, None, self.outputs)
        if not self.electrodes.controls:
            raise Refused("A gate is tuned by controls, and the bench has none. Give more electrodes a source.")
        if self.levels and (len(self.levels) != 2 or self.levels[0] == self.levels[1]):
            raise Refused("Give two different levels, for 0 and for 1, as in -0.5,0.5.", parameter="levels")
        self.volts = np.array(self.levels)[BITS] if self.levels else self.electrodes.input_volts(CORNERS)
        if self.levels:
            self.electrodes = self.electrodes.within(self.volts)
        self.labels = np.array([digit == "1" for digit in GATES[self.gate]])
        self.declare_classifiers()
        self.check = Table(sweep="", inputs="", current=self.electrodes.unit)
        output = reading_name(self.electrodes.outputs, self.electrodes.unit)
        self.plots = (
            Line(
                self.check,
                "sweep",
                "current",
                "inputs",
                f"{self.gate.upper()} on fresh sweeps",
                x_name="Fresh sweep",
                y_name=output if len(self.electrodes.outputs) == 1 else "Weighted output",
                styles={"threshold": "threshold"},
            ),
            Line(
                self.evolution,
                "generation",
                "margin",
                title="Search for the controls",
                style="both",
                y_name="Best margin over the noise",
                thresholds={"goal": "goal"},
            ),
            self.drift_plot,
        )
        generations = self.attempts * self.generations
        if self.method == "shape":
            self.scaled = ScaledGate(self)
        return (
            self.plan_sweeps(generations * POPULATION_SIZE, POPULATION_SIZE if self.method == "ga" else 2)
            + self.plan_sweeps((generations + 1) * CONFIRM, CONFIRM)
            + self.plan_sweeps(self.fresh_sweeps, self.fresh_sweeps)
        )

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"levels": self.volts[[0, -1], 0].tolist()}

    def execute(self) -> None:
        """Search for the control voltages, check the gate on fresh sweeps, and compare it with plain resistors."""
        self.record_points()
        self.start()
        self.first_sweeps: Array | None = None
        found = self.search() if self.method == "ga" else self.search_by_shape()
        self.report(sweeps=self.swept)
        right = 0
        if np.isnan(found.margin[0]):
            self.log("Every genome clipped. Check for a short, or use a less sensitive IV converter.")
        else:
            readings = self.sweep(found.controls, self.fresh_sweeps)
            right = int(found.right(0, readings).sum())
            sweeps = np.arange(1, self.fresh_sweeps + 1)
            for (a, b), label, current in zip(BITS, self.labels, readings[:, :, 0].T, strict=True):
                self.record(self.check, sweep=sweeps, inputs=f"{a}{b} → {label:d}", current=current)
            self.record(self.check, sweep=sweeps, inputs="threshold", current=found.threshold[0])
        self.check_reference()
        self.record_classifiers(found, np.array([right], float), self.fresh_sweeps)
        passes = right / self.fresh_sweeps >= SHARE_TO_PASS
        resistors_can = bool(parted_by_a_line(self.volts, self.labels[None])[0])
        beats_control = passes and not resistors_can
        nonlinear = beats_control or self.first_sweeps_are_bent()
        if passes and resistors_can:
            self.log(f"Plain resistors can make {self.gate.upper()} too. Only XOR and XNOR need the device.")
        self.report(
            solved=passes and nonlinear,
            fresh_accuracy=right / self.fresh_sweeps,
            control_accuracy=float(resistors_can),
            beats_control=beats_control,
            nonlinear=nonlinear,
            control_voltages=dict(zip(self.electrodes.controls, found.controls[0].tolist(), strict=True)),
            threshold=found.threshold[0],
            margin=found.margin[0],
        )

    def trial(self, controls: Array, repeats: int = 1) -> Array:
        readings = super().trial(controls, repeats)
        if self.first_sweeps is None:
            self.first_sweeps = readings
        return readings

    def first_sweeps_are_bent(self) -> bool:
        """Whether the first sweeps of the search, which are at random settings, show that the device is nonlinear.

        At any setting, resistors give the same sum of currents for the inputs 00 and 11 as for 01 and 10.
        """
        assert self.first_sweeps is not None
        bends = np.abs(self.first_sweeps[:, :, 0] @ CORNERS.prod(axis=1))
        deviations = bends / np.linalg.norm(self.noise(self.first_sweeps)[:, :, 0], axis=1)
        return bool(4 * np.count_nonzero(deviations > BENT) > np.count_nonzero(np.isfinite(deviations)))

    def search(self) -> Classifiers:
        """Search with the genetic algorithm, and return the first gate that is clear of the noise, or else the best."""
        best, best_fitness = None, -np.inf
        for generation in range(self.attempts * self.generations):
            if generation % self.generations == 0:
                evolution = GeneticAlgorithm(*self.electrodes.bounds, self.rng)
            readings = self.trial(evolution.genomes)
            margin, _, fitness = self.judge(readings)
            top = indices_best_first(fitness)[0]
            genome, confirmed = evolution.genomes[top], None
            if margin[top] >= self.margin:  # the best of 25 noisy sweeps may be luck, so measure it again
                confirmed, fitness[top], _ = self.confirm(genome)
                margin[top] = confirmed.margin[0]
            self.record(self.evolution, generation=generation + 1, margin=margin[top], goal=self.margin)
            if confirmed and margin[top] >= self.margin:
                return confirmed
            if fitness[top] > best_fitness:
                best, best_fitness = genome, fitness[top]
            evolution.tell(fitness)
        if best is None:
            return Classifiers.empty(self.labels[None], len(self.electrodes.controls), 1)
        return self.confirm(best)[0]

    def search_by_shape(self) -> Classifiers:
        """Search with the method `shape`, and return the gate that it ends with.

        Each setting that is confirmed counts as a generation of the table `evolution`.
        """
        confirmed: dict[bytes, Classifiers] = {}

        def repeat(setting: Array) -> tuple[Array, float, float]:
            found, _, means = self.confirm(self.scaled.control_levels(setting))
            confirmed[setting.tobytes()] = found
            self.record(self.evolution, generation=len(trials.candidates) + 1, margin=found.margin[0], goal=self.margin)
            return flat_if_clipped(means)[0, :, 0], found.margin[0], found.threshold[0]

        budget = self.attempts * self.generations * POPULATION_SIZE * len(BITS)
        trials = GateTrials(
            CORNERS, self.labels, self.scaled, self.rng, margin=self.margin, budget=budget, repeat=repeat
        )
        return confirmed[trials.conclude(ShapeSearch).setting.tobytes()]

    def confirm(self, genome: Array) -> tuple[Classifiers, float, Array]:
        """Measure one setting several times, and return the gate that it gives, its fitness, and the mean sweep."""
        readings = self.trial(genome[None], CONFIRM)
        self.noise.add(readings)
        margin, threshold, fitness = self.judge(means := readings.mean(axis=0, keepdims=True))
        return Classifiers(self.labels[None], genome[None], np.ones((1, 1)), threshold, margin), fitness[0], means

    def judge(self, readings: Array) -> tuple[Array, Array, Array]:
        """The margin, threshold and fitness of each sweep. All are NaN if it clipped, and NaN ranks last."""
        current, noise = readings[:, :, 0], self.noise(readings)[:, :, 0]
        margin, threshold = best_threshold(current, noise, self.labels)
        return margin, threshold, search_score(current, noise, self.labels, margin, self.margin)


class ScaledGate:
    """A gate's device as the search by shape sees it, with its controls between -1 and 1."""

    def __init__(self, gate: Gate) -> None:
        self.gate, roles = gate, gate.electrodes
        self._device = DeviceFunction(gate.bench, roles.inputs, roles.outputs, roles.controls, ranges=roles.narrowed)
        shot_seconds, reading_seconds = shot_timing(self._device)
        self.controls, self.shot_cost = len(roles.controls), round(shot_seconds / reading_seconds, 3)

    @property
    def noise(self) -> NoiseModel:
        return self.gate.noise

    @property
    def readings(self) -> int:
        return self.gate.swept * len(BITS)

    def drift(self) -> float:
        return 0.0  # the required margin already allows for drift

    def control_levels(self, settings: Array) -> Array:
        return self._device.onto_ranges(settings, self._device.controls)

    def measure(self, points: Array, settings: Array) -> Array:
        return flat_if_clipped(self.gate.trial(self.control_levels(settings)))[:, (points > 0) @ [2, 1]]


def flat_if_clipped(sweeps: Array) -> Array:
    """The sweeps, with zeros in place of each one that has a clipped reading.

    A gate that clips is of no use, so to the search it should look like a device that does nothing.
    """
    return np.where(np.isnan(sweeps).any(axis=1, keepdims=True), 0.0, sweeps)
