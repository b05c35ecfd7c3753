"""Straight lines through the inputs: the best that one neuron could do, and where a hidden neuron really switches."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from labrc.learning import Array, LabelledExamples

_DIRECTIONS = 2000  # with two inputs, about five to a degree
_SWITCHING = 0.1, 0.9  # outputs between these lie on the steep part of a neuron's sigmoid


def right_by_best_line(examples: LabelledExamples) -> NDArray[np.bool_]:
    """Which examples are right for the straight line that gets most of them right. It may have any bias.

    No perceptron without a hidden layer can do better. With more than two inputs, the line is a plane.
    """
    inputs, ones = examples.inputs, examples.classes == 1
    heights = np.random.default_rng(0).standard_normal((_DIRECTIONS, inputs.shape[1])) @ inputs.T
    order = np.argsort(heights, axis=1, kind="stable")
    ranked = np.take_along_axis(heights, order, axis=1)
    # A threshold that passes an example calls it 0, which is one more right answer or one fewer.
    gains = np.cumsum(np.where(ones[order], -1, 1), axis=1)
    gains[:, :-1][np.diff(ranked, axis=1) == 0] = 0  # no threshold parts two examples with the same inputs
    direction, last = np.unravel_index(np.argmax(gains), gains.shape)
    threshold = ranked[direction, last] if gains[direction, last] > 0 else -np.inf
    return (heights[direction] > threshold) == ones


def half_on_line(points: Array, outputs: Array) -> Array:
    """The two ends of the line on which a neuron is half on, from its outputs at points of the unit square.

    There are no rows if the neuron does not switch within the square.
    """
    steep = (outputs > _SWITCHING[0]) & (outputs < _SWITCHING[1])
    design = np.column_stack([points, np.ones(len(points))])[steep]
    if not outputs.min() < 0.5 < outputs.max() or len(design) < 3 or np.linalg.matrix_rank(design) < 3:
        return np.empty((0, 2))
    a, b, c = np.linalg.lstsq(design, np.log(outputs[steep] / (1 - outputs[steep])), rcond=None)[0]
    with np.errstate(divide="ignore", invalid="ignore"):
        ends = np.array([end for side in (0, 1) for end in ((side, -(c + a * side) / b), (-(c + b * side) / a, side))])
    return ends[((ends >= 0) & (ends <= 1)).all(axis=1)]
