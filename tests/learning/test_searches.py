"""The optimisers, margins and noise model of the DNPU procedures."""

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.stats import binom

from labrc.learning.classifiers import Classifiers, binary_labellings, lower_confidence_bound
from labrc.learning.genetic import GeneticAlgorithm, indices_best_first
from labrc.learning.margins import best_readouts, best_threshold
from labrc.learning.noise import NoiseModel
from labrc.learning.paper_search import paper_fitness, perceptron
from labrc.learning.redundancy import most_redundant_outputs, output_correlations
from labrc.learning.shared_search import SharedSearch

XOR = np.array([False, True, True, False])


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_the_genetic_algorithm_keeps_its_best_and_climbs_inside_an_uneven_box(rng):
    low, high, peak = np.array([-1.2, -0.7, 0.0]), np.array([0.6, 0.3, 5.0]), np.array([0.5, -0.2, 4.0])
    evolution = GeneticAlgorithm(low, high, rng)
    for _ in range(25):
        genomes = evolution.genomes
        assert genomes.shape == (25, 3)
        assert ((low <= genomes) & (genomes <= high)).all()
        fitness = -np.linalg.norm((genomes - peak) / (high - low), axis=1)
        evolution.tell(fitness)
        np.testing.assert_array_equal(evolution.genomes[0], genomes[indices_best_first(fitness)[0]])
    np.testing.assert_allclose(evolution.genomes[0], peak, atol=0.05)


def test_ranking_puts_nan_last_and_ignores_rounding():
    assert indices_best_first([np.nan, 0.5, 0.5 + 1e-13, -np.inf, 2]).tolist() == [4, 1, 2, 3, 0]


def test_the_noise_model_finds_each_outputs_floor_and_share(rng):
    true = np.append(np.zeros((10, 3)), rng.uniform(-1e-7, 1e-7, (30, 3)), axis=0)
    spread = np.hypot([1e-10, 1e-9, 3e-10], np.array([0.01, 0.03, 0.0]) * true)
    readings = true + spread * rng.standard_normal((200, *true.shape))
    readings[:, -1, 0] = readings[1:, -2, 0] = np.nan
    np.testing.assert_allclose(NoiseModel(readings)(true), spread, rtol=0.25)


@pytest.mark.parametrize("value", [0.0, 1e-8, np.nan])
def test_readings_without_noise_still_have_a_finite_margin(value):
    noise = NoiseModel(np.full((5, 8, 2), value))(np.zeros(2))
    assert (noise > 0).all()
    assert (noise < 1e-11).all()


def test_the_threshold_leaves_more_room_on_the_noisy_side():
    margin, threshold = best_threshold(np.array([0.0, 8.0, 20.0, -5.0]), np.array([1.0, 3.0, 1.0, 1.0]), XOR)
    assert (margin, threshold) == (2.0, 2.0)


def test_the_readout_is_as_good_as_a_general_optimiser_finds(rng):
    readings = rng.normal(0, 1, (7, 8)) * np.geomspace(0.1, 10, 8)
    noise, labels = 0.03 * np.hypot(readings, 0.3), binary_labellings(7)[::8]
    weights, _, margins, _ = (part[0] for part in best_readouts(readings[None], noise[None], labels, 5.0))
    for start, margin, row in zip(weights, margins, labels, strict=True):

        def loss(w, row=row):
            return -best_threshold(readings @ w, np.sqrt(noise**2 @ w**2), row)[0]

        assert margin > -0.9 * minimize(loss, start, method="Nelder-Mead").fun


def test_every_labelling_is_there_once_with_its_complement():
    every = Classifiers.empty(binary_labellings(5), 2, 3).with_complements().labels
    assert (every @ 2 ** np.arange(5)[::-1]).tolist() == list(range(1, 31))


def test_the_confidence_bound_is_the_share_that_would_rarely_do_so_well():
    bounds = lower_confidence_bound(np.array([20, 19, 0, np.nan]), 20)
    np.testing.assert_allclose(binom.sf([19, 18], 20, bounds[:2]), 0.05)
    assert bounds[2:].tolist() == [0, 0]


def test_the_papers_fitness_cannot_tell_genomes_apart_with_more_outputs_than_points(rng):
    np.testing.assert_allclose(
        paper_fitness(rng.normal(0, 1e-8, (25, 7, 8)), binary_labellings(7)[5])[0], 0.1192, atol=1e-4
    )


@pytest.mark.parametrize("labels", [XOR, ~XOR])
def test_the_perceptron_parts_what_can_be_parted(labels):
    values = np.array([1.0, 5.0, 9.0, 2.0]) * 1e-9
    sign, threshold = perceptron(values, labels)
    assert (sign * values > threshold).tolist() == labels.tolist()


def test_the_shared_search_solves_every_labelling_and_keeps_to_its_bounds(rng):
    mixing, bounds = rng.normal(0, 2, (3, 5)), (np.array([-1.0, 0.0, -2.0]), np.array([1.0, 1.0, 0.0]))

    def measure(settings):
        return np.sin(settings @ mixing + np.arange(5))[:, :, None]

    search = SharedSearch(binary_labellings(5), bounds, 1, lambda readings: np.full_like(readings, 0.01), 5.0, rng)
    for _ in range(100):
        settings = search.ask(50)
        assert ((bounds[0] <= settings) & (settings <= bounds[1])).all()
        search.tell(settings, measure(settings))
    found = search.finish()
    assert not len(search.open)
    assert all(found.right(row, measure(found.controls[[row]])) for row in range(15))


def test_a_clipped_output_gets_no_weight_and_spoils_nothing(rng):
    readings = rng.normal(0, 1, (1, 4, 6))
    readings[0, 2, 1] = np.nan
    search = SharedSearch(
        binary_labellings(4), (np.zeros(0), np.zeros(0)), 6, lambda x: np.full_like(x, 0.01), 5.0, rng
    )
    search.tell(np.zeros((1, 0)), readings)
    assert not search.best.weights[:, 1].any()
    assert all(search.best.right(row, readings) for row in range(7))


def test_correlations_and_the_output_that_repeats_another(rng):
    readings = rng.normal(0, 1, (50, 4))
    readings[:, 3] = -5 * readings[:, 1] + 0.01 * readings[:, 3]
    np.testing.assert_allclose(output_correlations(readings), np.corrcoef(readings.T))
    readings[0, 0] = np.nan
    assert output_correlations(readings)[0, 2] == pytest.approx(np.corrcoef(readings[1:].T)[0, 2])
    assert most_redundant_outputs(readings, 1) == [3]


def test_a_labelling_that_was_only_lucky_is_opened_again(rng):
    search = SharedSearch(binary_labellings(3), (np.zeros(1), np.ones(1)), 1, np.ones_like, 5.0, rng)
    settings = np.array([[0.1], [0.2], [0.3]])
    readings = 11.0 * binary_labellings(3)[:, :, None]
    search.tell(settings, readings)
    np.testing.assert_array_equal(search.to_confirm(), settings)
    search.confirm(settings, readings * np.array([1.0, 0.8, 0.5])[:, None, None])
    assert search.open.tolist() == [2]
    assert not len(search.to_confirm())
    np.testing.assert_allclose(search.finish().margin, [5.5, 4.4, 2.75])
