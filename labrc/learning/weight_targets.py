"""Choosing the weights to write into a slow, imprecise board of memristors.

They should classify rightly, tolerate the error of writing, and lie near the weights that the board has now.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from labrc.learning.perceptron import Array, LabelledExamples, PerceptronNetwork, sigmoid

_STARTS, _KEPT = 48, 6
_BATCH = 128  # examples in one step of the descent
_JITTER = 0.25  # the error of a written weight, as a solution has to bear it
_WANTED = 2.5  # how far beyond its threshold the output neuron should be, in widths
_PULL = 0.004  # loss for each unit by which a weight moves
_FAILURE_SECONDS = 1200.0  # what a solution that may not survive being written is taken to cost


@dataclass(frozen=True)
class WeightReach:
    """The board's present weights, how low and high each can go, and the seconds it takes to write a set of them."""

    present: Array
    low: Array
    high: Array
    seconds: Callable[[Array], Array]


@dataclass(frozen=True)
class WeightTarget:
    """Weights to write into the board, and how well they classify."""

    weights: Array
    right: float  # the share of the examples that they classify


def learn_weight_target(
    network: PerceptronNetwork,
    examples: LabelledExamples,
    reach: WeightReach,
    rng: np.random.Generator,
    needed: float = 1.0,
) -> WeightTarget:
    """Find the weights that classify the `needed` share of the examples and are quickest to write.

    If none are found that classify so many, it returns those that get the most right.
    """
    if network.gain != 1:  # the constants here are in units of the neurons' sums
        gain = network.gain
        scaled = WeightReach(
            gain * reach.present, gain * reach.low, gain * reach.high, lambda w: reach.seconds(w / gain)
        )
        target = learn_weight_target(replace(network, gain=1.0), examples, scaled, rng, needed)
        return replace(target, weights=target.weights / gain)
    for _ in range(4):
        starts = np.vstack([reach.present, _random_starts(network, examples, rng)])
        found = _descend(network, examples, reach, starts, rng, 250, rate=0.4, pull=0.0)
        best = found[np.argsort(_loss(network, examples, found, rng).round(4), kind="stable")[:_KEPT]]
        # Hidden neurons can swap places, and some orders are much nearer to the board than others.
        swapped = np.array([_swapped(network, weights, rng) for weights in np.repeat(best, 5, axis=0)])
        starts = np.vstack([found[:1], best, swapped])
        found = _descend(network, examples, reach, starts, rng, 250, rate=0.15, pull=_PULL)
        if (target := _choose(network, examples, reach, found, rng, needed)).right >= needed:
            break
    return target


def adjust_weight_target(
    network: PerceptronNetwork, examples: LabelledExamples, reach: WeightReach, old: Array, rng: np.random.Generator
) -> WeightTarget:
    """Refine an `old` solution into one close beside it, now that the network is better known."""
    gain, unit = network.gain, replace(network, gain=1.0)
    scaled = replace(reach, present=gain * reach.present, low=gain * reach.low, high=gain * reach.high)
    (weights,) = _descend(unit, examples, scaled, gain * old[None], rng, 150, rate=0.06, pull=_PULL / 4) / gain
    return WeightTarget(weights, float(examples.right(network.outputs(weights, examples.inputs))))


def _random_starts(network: PerceptronNetwork, examples: LabelledExamples, rng: np.random.Generator) -> Array:
    """Random sets of weights from which to start the descent.

    Each hidden neuron's boundary passes near an example, since one that is saturated on all of them never learns.
    """
    shape, threshold = (_STARTS, network.hidden), network.thresholds.mean()
    through = examples.inputs[rng.integers(len(examples.inputs), size=shape)]
    through = np.clip(through + rng.normal(0, 0.2, through.shape), 0.05, 1)
    first = rng.normal(0.5, 1.0, through.shape) * threshold
    first += through * (threshold - (first * through).sum(-1, keepdims=True)) / (through**2).sum(-1, keepdims=True)
    second = 2 * threshold * rng.choice([-1.0, 1.0], shape)
    second[:, 0] = 2 * threshold  # without one that excites it, the output is never on
    return np.hstack([first.reshape(_STARTS, -1), second])


def _swapped(network: PerceptronNetwork, weights: Array, rng: np.random.Generator) -> Array:
    """The same weights with the hidden neurons in a random order."""
    order, (first, second) = rng.permutation(network.hidden), network.layers(weights)
    return np.concatenate([first[order].ravel(), second[order]])


def _descend(
    network: PerceptronNetwork,
    examples: LabelledExamples,
    reach: WeightReach,
    weights: Array,
    rng: np.random.Generator,
    steps: int,
    rate: float,
    pull: float,
) -> Array:
    """Improve every row of `weights` at once, by Adam on the loss of jittered weights.

    `pull` draws them towards the weights that the board has now.
    """
    weights = np.clip(weights, reach.low, reach.high)
    mean, square = np.zeros_like(weights), np.zeros_like(weights)
    inputs, signs = examples.inputs, 2 * examples.classes - 1
    for step in range(steps):
        if len(examples.inputs) > _BATCH:
            rows = rng.integers(len(examples.inputs), size=_BATCH)
            inputs, signs = examples.inputs[rows], 2 * examples.classes[rows] - 1
        shaken = weights + _JITTER * rng.standard_normal(weights.shape)
        hidden, drive = network.forward(shaken, inputs)
        delta = -signs * sigmoid(_WANTED - signs * drive) / network.width
        gradient = network.backward(shaken, inputs, hidden, delta, network.slope(hidden))
        gradient += pull * np.tanh(weights - reach.present)
        mean += 0.1 * (gradient - mean)
        square += (gradient**2 - square) / min(step + 1, 50)
        weights = np.clip(weights - rate * (1 - step / steps) * mean / np.sqrt(square + 1e-6), reach.low, reach.high)
    return weights


def _shaken_drives(
    network: PerceptronNetwork, examples: LabelledExamples, weights: Array, rng: np.random.Generator
) -> Array:
    """The output neuron's drive towards the right class, as (copies, networks, examples). All get the same errors."""
    errors = _JITTER * rng.standard_normal((16, weights.shape[-1]))
    drives = [network.forward(weights + error, examples.inputs)[1] for error in errors]
    return np.array(drives) * (2 * examples.classes - 1)


def _loss(network: PerceptronNetwork, examples: LabelledExamples, weights: Array, rng: np.random.Generator) -> Array:
    return np.logaddexp(0, _WANTED - _shaken_drives(network, examples, weights, rng)).mean(axis=(0, 2))


def _choose(
    network: PerceptronNetwork,
    examples: LabelledExamples,
    reach: WeightReach,
    found: Array,
    rng: np.random.Generator,
    needed: float,
) -> WeightTarget:
    """The cheapest of the `found` weights that get the `needed` share right, or else the most right.

    The cost is the time to write them, and a charge for the risk that they do not survive being written.
    """
    right = examples.right(network.outputs(found, examples.inputs))
    cost = reach.seconds(found) + _FAILURE_SECONDS * _loss(network, examples, found, rng)
    best = np.lexsort((cost.round(), -np.minimum(right, needed)))[0]
    return WeightTarget(found[best], float(right[best]))
