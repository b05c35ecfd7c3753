"""The control of a logic task: the most that any linear readout of the input bits can get right.

A fitted readout is too weak a control. On XOR it ends anywhere from 25 to 75 %, so resistors may beat it by luck.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

Bits = NDArray[np.bool_]
LARGEST_WEIGHT = 20  # every threshold function of five bits has whole weights and a bias well within this


def bits_of(numbers: NDArray[Any], width: int) -> Bits:
    """A row of bits for each number, the highest first."""
    return (numbers[:, None] >> np.arange(width)[::-1]) & 1 == 1


def numbers_of(bits: Bits) -> NDArray[np.intp]:
    """Each row of bits as a number, which is its row in a truth table."""
    return bits @ 2 ** np.arange(bits.shape[1])[::-1]


def best_linear_table(truth: Bits) -> Bits:
    """The truth table that agrees with this one in the most rows, of all that thresholded weighted sums can make.

    `truth` has a row for each input pattern, in binary order, and a column for each output. One output must be AND, OR,
    XOR or the complement of one, for which a threshold on the number of ones is best. Several outputs are solved for
    exactly, which is quick for up to five inputs.
    """
    patterns = bits_of(np.arange(len(truth)), len(truth).bit_length() - 1)
    if truth.shape[1] > 1:
        return _solve_exactly(patterns, truth)
    above = patterns.sum(axis=1, keepdims=True) > np.arange(patterns.shape[1])
    rules = np.hstack([above, ~above])
    return rules[:, [(rules == truth).sum(axis=0).argmax()]]


def _solve_exactly(patterns: Bits, truth: Bits) -> Bits:
    """The best linear truth table for several outputs, found by a mixed-integer programme.

    Its unknowns are each output's weights, and for each row whether it is given up. It gives up as few as it can.
    """
    from scipy.linalg import block_diag
    from scipy.optimize import Bounds, LinearConstraint, milp

    rows, outputs = truth.shape
    inputs = np.column_stack([patterns, np.ones(rows)])
    margins = block_diag(*(np.where(column, 1, -1)[:, None] * inputs for column in truth.T))
    excuses = (LARGEST_WEIGHT * inputs.shape[1] + 1) * np.tile(np.eye(rows), (outputs, 1))
    given_up = np.repeat([0, 1], [margins.shape[1], rows])
    best = milp(
        given_up,
        constraints=LinearConstraint(np.hstack([margins, excuses]), lb=1),
        integrality=given_up,
        bounds=Bounds(np.where(given_up, 0, -LARGEST_WEIGHT), np.where(given_up, 1, LARGEST_WEIGHT)),
    )
    return inputs @ best.x[:-rows].reshape(outputs, -1).T > 0
