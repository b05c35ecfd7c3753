"""Tuning a device to a table of examples: the search, one fresh check, and the two controls."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused, unknown
from labrc.learning.examples import Examples, InputScaling, as_features, linear_control
from labrc.learning.fitness_search import FitnessModel, FitnessSearch, Restarting
from labrc.learning.genetic import GeneticAlgorithm
from labrc.learning.input_choice import rank_inputs, screening_readings
from labrc.learning.linear_devices import is_nonlinear
from labrc.learning.readout import Readout
from labrc.learning.readout_trials import ReadoutTrials
from labrc.learning.shape_search import ShapeSearch
from labrc.learning.threshold_trials import ThresholdTrials
from labrc.learning.thresholds import thresholds_of
from labrc.learning.trials import Candidate, Search, Trials
from labrc.learning.verdicts import is_better
from labrc.procedure.plan import Plan
from labrc.tuning.function import DeviceFunction, in_order, pandas_names
from labrc.tuning.scaled_device import ScaledDevice, as_a_readout_takes, shot_timing
from labrc.tuning.shuffling import Array

NOISE_REPEATS = 6  # repeats in the first reference shot. A confirmation corrects the noise where it matters
UNTUNED_READINGS = 400  # the readout of the untuned device is trained on this many
GENETIC_PATIENCE = 500  # settings without progress, after which the genetic algorithm begins again
NEAR_THE_RAIL = 0.95  # a reading above this share of its meter's full scale may have clipped
CHOICES_TRIED = 3  # the most choices of input electrodes that are searched
Method = str | Callable[[Trials], Search]


def model_search(trials: Trials) -> Search:
    if isinstance(trials, ThresholdTrials):
        return ShapeSearch(trials)
    return FitnessSearch(trials, FitnessModel(trials.device.controls, trials.settings_in_a_shot(), trials.rng))


def genetic_search(trials: Trials) -> Search:
    ends = np.ones(trials.device.controls)
    return FitnessSearch(trials, Restarting(lambda: GeneticAlgorithm(-ends, ends, trials.rng), GENETIC_PATIENCE))


METHODS: Mapping[str, Callable[[Trials], Search]] = {"shape": model_search, "ga": genetic_search}


@dataclass(frozen=True, eq=False, repr=False)
class Tuned:
    """A device that has been tuned to a task, and how it did in a fresh check with everything frozen."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    controls: dict[str, float]  # volts
    classes: NDArray[Any]  # the labels, sorted
    readout: Readout  # the class is the one with the highest of outputs @ weights + bias
    accuracy: float
    control_accuracy: float  # of the best linear classifier on the examples' own features
    untuned_accuracy: float  # with the controls at rest, and a readout trained for that
    beats_control: bool  # by more than the sampling error
    nonlinear: bool  # the readings are not those of resistors. Without it, `beats_control` and `solved` are false
    solved: bool  # the accuracy is at least the goal
    held_out: bool  # whether the check's examples played no part in the search
    search_readings: int  # all that came before the check
    search_seconds: float  # of bench time
    check_rows: NDArray[np.intp]  # the examples of the check
    check_readings: Array  # (examples, outputs)
    control_right: NDArray[np.bool_]  # for each example of the check
    scaling: InputScaling
    device: DeviceFunction
    features: tuple[str, ...] = ()  # the columns' names, if the examples were a DataFrame

    @property
    def thresholds(self) -> list[float]:
        """With one output, the readings at which one class gives way to the next in `classes_rising`."""
        return thresholds_of(self.readout)[1].tolist() if len(self.outputs) == 1 else []

    @property
    def classes_rising(self) -> list[Any]:
        """With one output, the classes from the lowest reading to the highest."""
        return self.classes[thresholds_of(self.readout)[0]].tolist() if len(self.outputs) == 1 else []

    @property
    def threshold(self) -> float | None:
        """The threshold of two classes on one output."""
        return self.thresholds[0] if len(self.thresholds) == 1 else None

    def input_levels(self, x: ArrayLike) -> Array:
        """The input voltages for these examples."""
        if self.features and pandas_names(x) and (hasattr(x, "columns") or len(self.features) > 1):
            x = in_order(x, self.features, "x")
        features = as_features(np.atleast_2d(x) if len(self.scaling.weights) > 1 else x)
        if features.shape[1] != len(self.scaling.weights):
            raise Refused(f"These examples have {features.shape[1]} features, not {len(self.scaling.weights)}.")
        return self.device.input_levels(self.scaling(features))

    def classify(self, readings: ArrayLike) -> NDArray[Any]:
        """The classes that the frozen readout gives to readings of the outputs."""
        values = np.asarray(readings, float)
        if not np.isfinite(values).all():
            raise Refused(
                "These readings hold NaN or infinity, which has no class. Leave those out, or measure with "
                "clipped='rail', as `predict` does."
            )
        return self.classes[self.readout.classify(values)]

    def predict(self, x: ArrayLike) -> NDArray[Any]:
        """Measure these examples on the bench, which must still be open, and give their classes."""
        return self.classify(as_a_readout_takes(self.device(self.input_levels(x), self.controls)))

    def results(self) -> dict[str, Any]:
        """Its figures as a run file stores them."""
        names = "solved accuracy control_accuracy untuned_accuracy beats_control nonlinear held_out"
        names += " search_readings search_seconds"
        results = {name: getattr(self, name) for name in names.split()} | {"control_voltages": self.controls}
        if self.thresholds:
            rule = {"threshold": self.threshold} if len(self.thresholds) == 1 else {"thresholds": self.thresholds}
            results |= rule | {"classes_rising": [str(label) for label in self.classes_rising]}
        roles = {"inputs": self.inputs, "controls": self.controls, "outputs": self.outputs}
        return results | {"electrodes": {role: list(names) for role, names in roles.items()}}

    def __repr__(self) -> str:
        return (
            f"<Tuned: {self.accuracy:.1%} of {len(self.check_rows)} {'held-out' if self.held_out else 'training'} "
            f"examples; linear control {self.control_accuracy:.1%}, untuned {self.untuned_accuracy:.1%}; "
            f"{'beats' if self.beats_control else 'does NOT beat'} the control; {self.search_readings} readings>"
        )


class Tuning:
    """One tuning of a device. Building it refuses what cannot work and applies nothing; `run` measures.

    device:        its outputs are a list, and it gives clipped readings at the rail.
    choose_inputs: whether any of the device's inputs and controls may become its inputs.
    on_confirm:    is told the readings so far and the expected accuracy, whenever a setting has had a closer look.
    """

    def __init__(
        self,
        device: DeviceFunction,
        examples: Examples,
        *,
        method: Method = "shape",
        goal: float = 0.95,
        max_readings: int = 12_000,
        test_share: float = 0.2,
        choose_inputs: bool = False,
        on_confirm: Callable[[int, float], None] = lambda readings, accuracy: None,
    ) -> None:
        if not callable(method) and method not in METHODS:
            raise unknown("method", method, METHODS, parameter="method")
        if not 0 < goal <= 1:
            raise Refused(f"The goal cannot be {goal:g}. Give a share of the examples, as in 0.95.", parameter="goal")
        if len(device.inputs) > examples.x.shape[1]:
            raise Refused(
                f"There are {len(device.inputs)} inputs, and the examples have {examples.x.shape[1]} feature(s). "
                "Name one input for each feature.",
                parameter="inputs",
            )
        self.device, self.examples, self.goal, self.max_readings = device, examples, goal, max_readings
        self._search_of, self._on_confirm = method if callable(method) else METHODS[method], on_confirm
        self.choose_inputs = choose_inputs and bool(device.controls)
        self.training, self.tested, self.held_out = examples.split(test_share, np.random.default_rng(0))
        self.scaling = InputScaling.fit(examples, self.training, len(device.inputs))
        self._x, self._labels = self.scaling(examples.x[self.training]), examples.labels[self.training]
        self._timing = shot_timing(device)
        self._scaled = ScaledDevice(device, self._timing, len(self.tested))
        self._fewest = 2 * max(300, 40 * len(examples.classes), 8 * len(device.inputs))  # for one choice of inputs
        fewest = self._fewest + self.choose_inputs * screening_readings(len(device.spans))
        if not max_readings >= fewest:
            raise Refused(f"This search needs max_readings of at least {fewest}.", parameter="max_readings")

    def plan(self) -> Plan:
        """The most that it can ask of the bench, without the reference shots."""
        device, distinct = self.device, len(np.unique(self._x[:100], axis=0))
        fewest = 2 * min(distinct, 4 + len(device.inputs)) + int(min(self._scaled.shot_cost, 60) / 2)  # in a shot
        sample = device.stimulus(np.resize(np.transpose(list(device.spans.values())), (fewest, len(device.spans))))
        after = 2 * len(self.tested) + max(UNTUNED_READINGS, len(self.examples.classes))
        return Plan(sample, (self.max_readings + after) // fewest + 1, spans=device.spans, search=True)

    def run(self, seconds_before: float | None = None) -> Tuned:
        """Search for the control voltages, check them on fresh readings, and compare with the two controls.

        `seconds_before` is the bench time at which the noise was measured, if that has been done.
        """
        device, examples = self.device, self.examples
        start = device.bench.seconds if seconds_before is None else seconds_before
        found = self._search()
        readings, seconds = device.readings, device.bench.seconds - start
        levels, labels = self._scaled.control_levels(found.setting), examples.labels[self.tested]
        checked = self._measure(self.tested, levels)
        right = found.readout.classify(checked) == labels
        rows = self._rows_for_untuned()
        at_rest = self._measure(rows, device.rest)
        untuned = self._untuned_accuracy(rows, at_rest) if device.controls else right.mean()
        nonlinear = self._is_nonlinear(self.tested, checked) or self._is_nonlinear(rows, at_rest)
        device.check_reference(always=False)
        control = linear_control(examples.x[self.training], self._labels).classify(examples.x[self.tested]) == labels
        return Tuned(
            inputs=device.inputs,
            outputs=device.outputs,
            controls=dict(zip(device.controls, levels.tolist(), strict=True)),
            classes=examples.classes,
            readout=found.readout,
            accuracy=float(right.mean()),
            control_accuracy=float(control.mean()),
            untuned_accuracy=float(untuned),
            beats_control=nonlinear and is_better(right, control),
            nonlinear=nonlinear,
            solved=nonlinear and bool(right.mean() >= self.goal),
            held_out=self.held_out,
            search_readings=readings,
            search_seconds=seconds,
            check_rows=self.tested,
            check_readings=checked,
            control_right=control,
            scaling=self.scaling,
            device=device,
        )

    def _search(self) -> Candidate:
        """Search for the best setting of the controls.

        With a choice of inputs, the most promising ones each get a share of the readings, until one succeeds.
        """
        device, choices = self.device, [self.device.inputs]
        device.started_reference()
        if self.choose_inputs:
            names = list(device.spans)
            ranked = rank_inputs(self._x, self._labels, len(names), self._scaled.measure_rows, device.rng)
            count = int(np.clip((self.max_readings - device.readings) // (3 * self._fewest), 1, CHOICES_TRIED))
            choices = [tuple(names[place] for place in choice) for choice in ranked[:count]]
        found = {}
        for left, inputs in zip(range(len(choices), 0, -1), choices, strict=True):
            if self.choose_inputs:
                device.use_as_inputs(inputs)
            trials = self._trials((self.max_readings - device.readings) // left)
            found[inputs] = trials.conclude(self._search_of)
            if trials.solved:
                break
        inputs = max(found, key=lambda each: round(found[each].accuracy, 7))
        if self.choose_inputs:
            device.use_as_inputs(inputs)
        return found[inputs]

    def _trials(self, budget: int) -> Trials:
        def on_confirm(candidate: Candidate) -> None:
            self._on_confirm(self.device.readings, candidate.accuracy)

        kind = ThresholdTrials if len(self.device.outputs) == 1 else ReadoutTrials
        return kind(
            self._x, self._labels, self._scaled, self.device.rng, goal=self.goal, budget=budget, on_confirm=on_confirm
        )

    def _rows_for_untuned(self) -> NDArray[np.intp]:
        """The training examples on which the untuned device is measured. Every class is among them."""
        firsts = np.unique(self._labels, return_index=True)[1]
        others = np.setdiff1d(np.arange(len(self.training)), firsts)
        return self.training[np.resize(np.append(firsts, others), UNTUNED_READINGS)]

    def _untuned_accuracy(self, rows: NDArray[np.intp], readings: Array) -> float:
        """The accuracy with the controls at rest, using the best linear readout of these readings taken at rest."""
        readout = linear_control(readings, self.examples.labels[rows])
        predicted = readout.classify(self._measure(self.tested, self.device.rest))
        return float(np.mean(predicted == self.examples.labels[self.tested]))

    def _is_nonlinear(self, rows: NDArray[np.intp], readings: Array) -> bool:
        """Whether these readings depend nonlinearly on the inputs.

        Those near the meter's full scale are left out, since a reading that has clipped shows the amplifier, and not
        the device.
        """
        rails = [self.device.bench.terminals[name].full_scale or np.inf for name in self.device.outputs]
        unclipped = np.where(np.abs(readings) < NEAR_THE_RAIL * np.array(rails), readings, np.nan)
        return is_nonlinear(self.scaling(self.examples.x[rows]), unclipped)

    def _measure(self, rows: NDArray[np.intp], controls: Array) -> Array:
        levels = self.device.input_levels(self.scaling(self.examples.x[rows]))
        return as_a_readout_takes(self.device(levels, controls))


def usual_input_count(examples: Examples, sources: int) -> int:
    """How many of the sources to use as inputs: one for each feature, if that leaves half of them to be controls.

    Otherwise there are only as many as the classes' means have directions, since any more would carry mostly scatter.
    """
    features, most = examples.x.shape[1], min(max(2, sources // 2), sources)
    return features if features <= most else min(max(2, len(examples.classes) - 1), most)


def spans_of_volts(names: tuple[str, ...], volts: Array) -> dict[str, tuple[float, float]]:
    """The range for each input, from its lowest to its highest voltage in the examples.

    Inputs that are kept to these ranges get the examples' very voltages when they are scaled.
    """
    if len(names) != volts.shape[1]:
        raise Refused(
            f"The examples are {volts.shape[1]} column(s) of voltages, so name as many input electrodes.",
            parameter="inputs",
        )
    return {name: (float(column.min()), float(column.max())) for name, column in zip(names, volts.T, strict=True)}
