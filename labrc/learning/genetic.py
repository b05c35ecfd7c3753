"""The genetic algorithm of van de Ven et al. (2023)."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

GROUP = 5
POPULATION_SIZE = 5 * GROUP
ALPHA, BETA = 0.6, 0.4  # how far a child may lie beyond the fitter and the weaker parent, in their distance
MUTATION = 0.1  # of a gene's range


class GeneticAlgorithm:
    """Searches for the best values between `low` and `high`.

    Measure each row of `genomes` and `tell` their fitness. `genomes` is then the next generation.

    A generation has five groups of five: the best of the last one, those with small changes, their children among
    themselves, their children with random genomes, and random genomes. The best are measured again each time, so a
    lucky reading does not rule for long. `group` is the size of each group, and `mutation` that of the small changes.
    """

    def __init__(
        self, low: ArrayLike, high: ArrayLike, rng: np.random.Generator, group: int = GROUP, mutation: float = MUTATION
    ) -> None:
        self.low, self.high, self.rng = np.asarray(low, float), np.asarray(high, float), rng
        self.group, self.mutation = group, mutation
        self.genomes = self._random(5 * group)

    def tell(self, fitness: ArrayLike) -> None:
        group = self.group
        best = self.genomes[indices_best_first(fitness)[:group]]
        mutants = best + self.mutation * (self.high - self.low) * self.rng.standard_normal(best.shape)
        own = np.arange(group)
        mate = (own + self.rng.integers(1, group, group)) % group
        children = self._blend(best[np.minimum(own, mate)], best[np.maximum(own, mate)])
        groups = [best, mutants, children, self._blend(best, self._random(group)), self._random(group)]
        self.genomes = np.clip(np.vstack(groups), self.low, self.high)

    def _random(self, count: int) -> Array:
        return self.rng.uniform(self.low, self.high, (count, len(self.low)))

    def _blend(self, fitter: Array, weaker: Array) -> Array:
        """BLX-alpha-beta crossover."""
        return fitter + (weaker - fitter) * self.rng.uniform(-ALPHA, 1 + BETA, fitter.shape)


def indices_best_first(scores: ArrayLike) -> NDArray[np.intp]:
    """Indices from best to worst, with NaN last. Scores that differ only by rounding keep their order on every PC."""
    return np.argsort(-np.round(np.asarray(scores, float), 7), kind="stable")
