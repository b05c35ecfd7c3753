import itertools

import numpy as np
import pytest

from labrc.learning import best_linear_table, bits_of, numbers_of


@pytest.mark.parametrize("width", [2, 3, 4])
def test_no_weights_do_better_on_xor(width):
    patterns = bits_of(np.arange(2**width), width)
    xor = patterns.sum(axis=1, keepdims=True) % 2 == 1
    sums = patterns @ np.array(list(itertools.product(range(-3, 4), repeat=width))).T
    best = max(((sums > threshold) == xor).sum(axis=0).max() for threshold in range(-9, 9))
    assert (best_linear_table(xor) == xor).sum() == best
    twice = np.hstack([xor, ~xor])
    assert (best_linear_table(twice) == twice).all(axis=1).sum() == best


def test_linearly_separable_outputs_are_matched_exactly():
    patterns = bits_of(np.arange(32), 5)
    truth = np.column_stack([patterns.all(axis=1), numbers_of(patterns) > 10, ~patterns[:, 2]])
    assert (best_linear_table(truth) == truth).all()
    assert (best_linear_table(truth[:, :1]) == truth[:, :1]).all()
