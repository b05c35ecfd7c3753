"""The training of van de Ven et al. (2023), as published: the baseline for `shared_search`."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from labrc.learning.classifiers import without_clipped
from labrc.learning.genetic import GeneticAlgorithm, indices_best_first
from labrc.learning.margins import Array, Labels

PAPER_SEARCH_ATTEMPTS = 2
EPOCHS, RATE, BETAS, EPSILON = 200, 7e-3, (0.9, 0.999), 1e-3  # the perceptron's


def paper_fitness(readings: Array, labels: Labels) -> tuple[Array, Array]:
    """The fitness (Eq. 2) and the pseudo-inverse weights (Eq. 1) of each sweep. Clipped outputs are left out.

    With as many outputs as points the fit is exact, and every sweep has the same fitness, 0.1192.
    """
    readings = without_clipped(readings)
    weights = np.linalg.pinv(np.nan_to_num(readings)) @ labels.astype(float) * readings.any(axis=1)
    output = (readings @ weights[:, :, None])[:, :, 0]
    separation = output[:, labels].min(axis=1) - output[:, ~labels].max(axis=1)
    output = output - output.mean(axis=1, keepdims=True)
    correlation = (output * labels).mean(axis=1) / np.maximum(output.std(axis=1) * labels.std(), 1e-300)
    return correlation / (1 + np.exp(-2 * (separation - 2))), weights


def perceptron(values: Array, labels: Labels) -> tuple[float, float]:
    """The sign and threshold that Adam finds for one output, on the cross-entropy of one point at a time.

    scikit-learn's `MLPClassifier` takes 45 times as long for these steps of one point each.
    """
    mean, spread = values.mean(), values.std() or 1.0
    examples = list(zip(((values - mean) / spread).tolist(), labels.tolist(), strict=True))
    line, first, second = [0.0, 0.0], [0.0, 0.0], [0.0, 0.0]
    for step, (x, label) in enumerate(examples * EPOCHS, 1):
        error = 1 / (1 + math.exp(-line[0] * x - line[1])) - label
        for k, gradient in enumerate((error * x, error)):
            first[k] += (1 - BETAS[0]) * (gradient - first[k])
            second[k] += (1 - BETAS[1]) * (gradient**2 - second[k])
            line[k] -= (
                RATE * first[k] / (1 - BETAS[0] ** step) / (math.sqrt(second[k] / (1 - BETAS[1] ** step)) + EPSILON)
            )
    sign = math.copysign(1.0, line[0])
    return sign, sign * (mean - spread * line[1] / (line[0] or 1e-12))


def search_as_in_the_paper(
    labels: Labels,
    measure: Callable[[Array], Array],
    bounds: tuple[Array, Array],
    generations: int,
    rng: np.random.Generator,
) -> tuple[Array, Array, float, Array] | None:
    """Tune the device to one labelling with the genetic algorithm, and then train the perceptron on its output.

    It returns the controls, the unit weights, the threshold and the last sweep, or None if both attempts fail.

    `measure` takes rows of controls, and gives a sweep for each as (sweeps, points, outputs).
    """
    tuneable = len(bounds[0]) > 0
    for _ in range(PAPER_SEARCH_ATTEMPTS):
        evolution, champions = GeneticAlgorithm(*bounds, rng), []
        for _ in range(generations if tuneable else 1):
            genomes = evolution.genomes if tuneable else evolution.genomes[:1]
            fitness, weights = paper_fitness(measure(genomes), labels)
            top = indices_best_first(fitness)[0]
            champions.append((fitness[top], genomes[top], weights[top]))
            if tuneable:
                evolution.tell(fitness)
        best, genome, weights = champions[indices_best_first([champion[0] for champion in champions])[0]]
        if np.isnan(best) or not weights.any():
            continue
        readings, weights = measure(genome[None])[0], weights / np.linalg.norm(weights)
        output = readings[:, weights != 0] @ weights[weights != 0]
        if np.isfinite(output).all():
            sign, threshold = perceptron(output, labels)
            if np.array_equal(sign * output > threshold, labels):
                return genome, sign * weights, threshold, readings
    return None
