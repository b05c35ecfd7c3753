"""The three ways to correct the weights once the examples have been applied."""

from __future__ import annotations

from typing import Protocol

import numpy as np

from labrc.learning import (
    Array,
    LabelledExamples,
    PerceptronCalibration,
    PerceptronNetwork,
    WeightTarget,
    adjust_weight_target,
    learn_weight_target,
    sigmoid,
)
from labrc_procedures.pani.board import DEPRESS, POTENTIATE, Pulse
from labrc_procedures.pani.programmer import Programmer, Stuck

_TOLERANCE = 0.12  # of a written weight
_PROBES = 24  # random inputs that show each neuron's boundary, which the examples of a logic gate do not
_MISWIRED = 0.2  # a neuron's shares of contradicted outputs, added over the steps. A sound board's stay near 0


class Rule(Protocol):
    """The base of the rules that correct the weights."""

    probes: int  # how many random inputs it wants applied after the examples

    def correct(self, inputs: Array, neurons: Array) -> None:
        """Pulse the board, which has just given `neurons` for `inputs`: the examples, and then the probes."""


class WriteVerify:
    """Learn weights in a model on the PC, write them, and correct both against what the board then gives."""

    probes = _PROBES

    def __init__(
        self,
        programmer: Programmer,
        network: PerceptronNetwork,
        examples: LabelledExamples,
        needed: float,
        rng: np.random.Generator,
    ) -> None:
        self.programmer, self.examples, self.needed, self.rng = programmer, examples, needed, rng
        self.calibration = PerceptronCalibration(network)
        self.target: WeightTarget | None = None
        self._dead: list[str] = []
        self._tries = 0
        self._contradicted = np.zeros(len(network.thresholds))

    def correct(self, inputs: Array, neurons: Array) -> None:
        programmer = self.programmer
        if self.target:
            programmer.read_all()
        read = programmer.weights()
        shown = self.calibration.update(read, programmer.spreads() + 0.03, inputs, neurons, programmer.noise)
        if self.target:  # at the first step the calibration may still be far off
            self._contradicted += self.calibration.network.contradicted(shown, inputs, neurons)
            self._require_wiring(_MISWIRED)
        self.target = self._aim(shown)
        # Rounded, so that the last digits of a fit, which differ between computers, do not reach the pulses.
        programmer.write_weights(np.round(self.target.weights - shown + read, 2), _TOLERANCE)

    def _require_wiring(self, allowed: float) -> None:
        """Raise `Stuck` if a neuron's outputs have contradicted the weights that were read by more than `allowed`.

        With two routes swapped the pulses go to the wrong weight, and more of them only wear the devices.
        """
        if self._contradicted.max() > allowed:
            name = self.programmer.board.neurons[int(self._contradicted.argmax())]
            raise Stuck(
                f"The output of neuron {name} does not follow the weights that were read. Check the routes of its "
                "memristors, whether a pair's p and n are swapped, and the wires of its inputs and its output."
            )

    def _aim(self, present: Array) -> WeightTarget:
        """The weights to write next: the last target adjusted, or else a new one. Raises `Stuck` if none will do."""
        programmer, network = self.programmer, self.calibration.network
        reach = programmer.reach(present)
        self._tries += 1
        if self.target and self._dead == programmer.unresponsive and self._tries % 6:
            target = adjust_weight_target(network, self.examples, reach, self.target.weights, self.rng)
            if target.right >= self.needed:
                return target
        self._dead = programmer.unresponsive
        target = learn_weight_target(network, self.examples, reach, self.rng, self.needed)
        if target.right >= self.needed:
            return target
        count = len(self.examples.classes)
        reason = f"The best weights within reach classify {round(target.right * count)} of the {count} examples."
        if self._dead:
            programmer.test([device for device in programmer.devices.values() if device.responds is None])
            raise Stuck(reason)
        self._require_wiring(0.0)  # any contradiction has misled the calibration
        raise Stuck(
            f"{reason} Use a board with more hidden neurons (--wiring) or a larger feedback resistor, or ask for a "
            "lower accuracy. With no bias, inputs near 0 give class 0."
        )


class Sign:
    """The paper's rule on its board: a pulse of fixed length to both devices of a pair, by the sign of the gradient."""

    probes = 0

    def __init__(
        self, programmer: Programmer, network: PerceptronNetwork, examples: LabelledExamples, up: float, down: float
    ) -> None:
        self.programmer, self.network, self.examples = programmer, network, examples
        self.lengths = {POTENTIATE: up, DEPRESS: down}

    def correct(self, inputs: Array, neurons: Array) -> None:
        """Give each device one pulse of fixed length, in the direction that lowers the error."""
        network, weights = self.network, self.programmer.weights()
        # The slopes come from the weights: a saturated neuron's is far below the noise of its measured output.
        hidden, drive = network.forward(weights, inputs)
        error = neurons[:, -1] - self.examples.classes
        # An error that is lost in that noise comes from the weights too, since its sign would otherwise be random.
        error = np.where(np.abs(error) < 3 * self.programmer.noise, sigmoid(drive) - self.examples.classes, error)
        delta = error / np.cosh(np.clip(drive / 2, -300, 300)) ** 2
        gradient = network.backward(weights, inputs, hidden, delta, network.slope(hidden))
        pulses = []
        for name, slope in zip(self.programmer.board.weights, gradient, strict=True):
            for device, sign in self.programmer.pair(name):
                level = POTENTIATE if sign * slope < 0 else DEPRESS
                if slope and device.responds is not False:
                    pulses.append(Pulse(device.name, level, self.lengths[level]))
        if not pulses:
            raise Stuck("No pulse is left that could change the error.")
        self.programmer.pulse_all(pulses)


class Gradient:
    """The paper's simulated rule: back-propagation with 0.5 for every derivative. Each new weight is written."""

    probes = 0

    def __init__(
        self, programmer: Programmer, network: PerceptronNetwork, examples: LabelledExamples, rate: float
    ) -> None:
        self.programmer, self.network, self.examples, self.rate = programmer, network, examples, rate
        self.weights = programmer.weights()  # kept here, so that steps too small to write still add up

    def correct(self, inputs: Array, neurons: Array) -> None:
        programmer, delta = self.programmer, 0.5 * (neurons[:, -1] - self.examples.classes)
        programmer.read_all()
        reach = programmer.reach(programmer.weights())
        step = self.rate * self.network.backward(self.weights, inputs, neurons[:, :-1].T, delta, 0.5)
        self.weights = np.clip(self.weights - step, reach.low, reach.high)
        programmer.write_weights(np.round(self.weights, 2), 2 * _TOLERANCE)
