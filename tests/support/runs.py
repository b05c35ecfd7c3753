"""Comparing runs."""

import numpy as np


def assert_same_table(one, other):
    assert list(one) == list(other)
    for name in one:
        np.testing.assert_array_equal(one[name], other[name], err_msg=name, strict=True)


def assert_same_run(one, other):
    """Bit for bit, but for the log, and for the pieces in which samples happened to arrive."""
    np.testing.assert_equal(one.results, other.results)
    assert one.tables == other.tables
    for name in set(one.tables) - {"log", "blocks"}:
        assert_same_table(one.table(name), other.table(name))
