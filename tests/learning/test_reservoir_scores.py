import numpy as np
import pandas as pd
import pytest

from labrc import Refused
from labrc.learning.reservoir_scores import (
    delayed_inputs,
    information_bits,
    memory_capacity,
    narma,
    narma_error,
    rank_above_noise,
)

INPUTS = np.random.default_rng(0).random(2000)


def test_the_measured_nanowire_network_scores_as_in_rcbench(dataset):
    table = pd.read_csv(dataset("nanowire/nwn-pad131-memory-capacity.txt"), sep=r"\s+")
    states = table.filter(like="_V[V]").drop(columns=["8_V[V]", "17_V[V]"])
    terms = memory_capacity(table["8_V[V]"], states)
    assert terms.sum() == pytest.approx(2.3176, abs=5e-5)
    assert terms[:5] == pytest.approx([0.9986, 0.7492, 0.2675, 0.1370, 0.0891], abs=5e-5)


def test_a_delay_line_remembers_its_taps_and_clipped_rows_are_left_out():
    line = delayed_inputs(INPUTS, range(4))
    line[::7, 1] = np.nan
    assert memory_capacity(INPUTS, line, delays=6) == pytest.approx([1, 1, 1, 0, 0, 0], abs=0.03)


def test_a_dead_device_remembers_nothing():
    assert not memory_capacity(INPUTS, np.full((2000, 3), 0.1)).any()


def test_too_little_data_is_refused():
    with pytest.raises(Refused, match="Measure more steps"):
        memory_capacity(INPUTS[:50], INPUTS[:50])
    with pytest.raises(Refused, match="never changes"):
        memory_capacity(np.ones(2000), INPUTS)


def test_narma_follows_its_recurrence():
    y, u, t = narma(INPUTS), 0.5 * (INPUTS - INPUTS.min()) / np.ptp(INPUTS), 500
    assert y[t] == pytest.approx(0.3 * y[t - 1] + 0.05 * y[t - 1] * y[t - 10 : t].sum() + 1.5 * u[t - 9] * u[t] + 0.1)
    assert narma_error(INPUTS, y) < 1e-6
    assert 0.3 < narma_error(INPUTS, delayed_inputs(INPUTS, range(30))) < 0.5


@pytest.mark.parametrize("order", [2, 10, 30])
def test_narma_stays_bounded_at_the_worst_input(order):
    assert narma(np.append(0.0, np.ones(500)), order).max() < 10


@pytest.mark.parametrize("rank", [0, 1, 5])
def test_noise_adds_no_rank(rank):
    rng = np.random.default_rng(rank)
    signal, units = rng.standard_normal((80, rank)) @ rng.standard_normal((rank, 30)), np.geomspace(1e-9, 1, 30)
    first, second = ((signal + 0.05 * rng.standard_normal(signal.shape)) * units for _ in range(2))
    assert rank_above_noise(first, second) == rank_above_noise(signal, signal) == rank


def test_information_runs_from_chance_to_one_bit():
    assert information_bits([0.3, 0.5, 0.89, 1.0]) == pytest.approx([0, 0, 0.5, 1], abs=1e-3)
