"""A two-layer perceptron with no biases, whose neurons have fixed thresholds (Emelyanov et al. 2016).

Weights are flat: each hidden neuron's in turn, then the output neuron's. Leading axes hold many networks at once.
Inputs and outputs run from 0 to 1. The sigmoid rises: the paper prints a falling one, but its circuit gives logic 1
above the threshold.
"""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]


@dataclass(frozen=True)
class LabelledExamples:
    """Training examples: a row of inputs for each, and its class."""

    inputs: Array  # (examples, inputs)
    classes: Array  # 0 or 1

    def are_right(self, outputs: Array, margin: float = 0.0) -> NDArray[np.bool_]:
        """Whether each example's output is on the right side of 0.5, by more than `margin`."""
        return (outputs - 0.5) * (2 * self.classes - 1) > margin

    def right(self, outputs: Array, margin: float = 0.0) -> Array:
        """The share of the examples that are right."""
        return self.are_right(outputs, margin).mean(axis=-1)


@dataclass(frozen=True)
class PerceptronNetwork:
    """The thresholds and gain of the perceptron. Its methods take the weights as an argument.

    A neuron gives sigmoid((gain * weighted sum - threshold) / width).
    """

    thresholds: Array  # of the hidden neurons, then of the output one
    width: float
    gain: float = 1.0

    @property
    def hidden(self) -> int:
        return len(self.thresholds) - 1

    def layers(self, weights: Array) -> tuple[Array, Array]:
        """Split flat weights into the hidden layer's, as (hidden, inputs), and the output neuron's, as (hidden,)."""
        first = weights[..., : -self.hidden]
        return first.reshape(*weights.shape[:-1], self.hidden, -1), weights[..., -self.hidden :]

    def forward(self, weights: Array, inputs: Array) -> tuple[Array, Array]:
        """The hidden outputs as (hidden, examples), and the argument of the output neuron's sigmoid."""
        first, second = self.layers(self.gain * weights)
        hidden = sigmoid((first @ inputs.T - self.thresholds[:-1, None]) / self.width)
        return hidden, ((second[..., None, :] @ hidden)[..., 0, :] - self.thresholds[-1]) / self.width

    def outputs(self, weights: Array, inputs: Array) -> Array:
        return sigmoid(self.forward(weights, inputs)[1])

    def contradicted(self, weights: Array, inputs: Array, neurons: Array) -> Array:
        """For each neuron, the share of its measured outputs that are over 0.5 from what its own inputs should give."""
        first, second = self.layers(self.gain * weights)
        sums = np.column_stack([inputs @ first.T, neurons[:, :-1] @ second])
        return (np.abs(sigmoid((sums - self.thresholds) / self.width) - neurons) > 0.5).mean(axis=0)

    def backward(self, weights: Array, inputs: Array, hidden: Array, delta: Array, slope: Array | float) -> Array:
        """The mean gradient of the loss by the weights, from back-propagation.

        `delta` is the loss's derivative by the output neuron's sum, and `slope` is that of the hidden neurons.
        """
        first = (delta[..., None, :] * slope) @ inputs * self.layers(weights)[1][..., None]
        second = (hidden @ delta[..., None])[..., 0]
        return np.concatenate([first.reshape(*weights.shape[:-1], -1), second], axis=-1) / len(inputs)

    def slope(self, outputs: Array) -> Array:
        """The derivative of a neuron's output by its weighted sum."""
        return outputs * (1 - outputs) * (self.gain / self.width)


def sigmoid(u: Array) -> Array:
    """The logistic function 1 / (1 + exp(-u)). In this form it takes under half the time of scipy's `expit`."""
    return 0.5 + 0.5 * np.tanh(u / 2)


class PerceptronCalibration:
    """An estimate of the amplifiers' gain and the neurons' thresholds, from the board's measured outputs.

    The logit of an output is linear in those and in the errors of the weights, so this is a Kalman filter. A saturated
    output only bounds its logit, and counts only while the estimate contradicts it.
    """

    _LOW, _HIGH = 0.05, 0.9

    def __init__(self, nominal: PerceptronNetwork) -> None:
        self.network = nominal
        self._covariance = np.diag([0.5, *np.full(len(nominal.thresholds), 0.4)]) ** 2

    def update(self, weights: Array, spread: Array, inputs: Array, neurons: Array, noise: float) -> Array:
        """Refine `network` from measured outputs, and return the weights as those outputs show them.

        The given `weights` were read to within `spread`.

        `neurons` is (examples, hidden neurons and then the output), each with a relative `noise`.
        """
        network, known = self.network, len(self._covariance)
        design = np.zeros((network.hidden + 1, len(inputs), known + len(weights)))
        for number, (block, own) in enumerate(zip(design, self._own(len(weights)), strict=True)):
            fed = inputs if number < network.hidden else neurons[:, :-1]
            block[:, 0], block[:, 1 + number], block[:, known + own] = fed @ weights[own], -1.0, network.gain * fed
        rows, seen = design.reshape(-1, design.shape[-1]), neurons.T.ravel()
        clipped = np.clip(seen, self._LOW, self._HIGH)
        sums = network.width * np.log(clipped / (1 - clipped))
        precision = 1 / (0.15**2 + (noise * network.width / (1 - clipped)) ** 2 + (noise * rows[:, 0]) ** 2)
        prior = np.diag(np.concatenate([np.zeros(known), 1 / spread**2]))
        prior[:known, :known] = np.linalg.inv(self._covariance)
        start = estimate = np.concatenate([[network.gain], network.thresholds, np.zeros(len(weights))])
        for _ in range(8):
            counts = (seen == clipped) | ((rows @ estimate - sums) * (seen - clipped) < 0)
            weighted = rows.T * (precision * counts)
            information = prior + weighted @ rows
            estimate = np.linalg.solve(information, prior @ start + weighted @ sums)
        drift = np.diag([0.003, *np.full(known - 1, 0.03)]) ** 2
        self._covariance = np.linalg.inv(information)[:known, :known] + drift
        self.network = replace(network, gain=max(float(estimate[0]), 0.05), thresholds=estimate[1:known])
        return weights + estimate[known:]

    def _own(self, count: int) -> list[NDArray[np.intp]]:
        """For each neuron, the indices of its weights in the flat array."""
        numbers, hidden = np.arange(count), self.network.hidden
        return [*numbers[:-hidden].reshape(hidden, -1), numbers[-hidden:]]
