"""Searches that see only one number for each setting, its fitness."""

from __future__ import annotations

from collections.abc import Callable
from typing import Protocol

import numpy as np
from numpy.typing import ArrayLike

from labrc.learning.gaussian_process import GaussianProcess
from labrc.learning.trials import Array, Trials, highest

REMEMBERED = 120  # settings that the model of the fitness rests on


class Optimiser(Protocol):
    """What proposes settings in `genomes`, is told their fitness, and then proposes the next ones."""

    genomes: Array  # the settings that it wants measured next

    def tell(self, fitness: ArrayLike) -> None: ...


class FitnessSearch:
    """Plays each generation of an optimiser in one shot, and has its best setting confirmed if that is promising."""

    def __init__(self, trials: Trials, optimiser: Optimiser) -> None:
        self.trials, self.optimiser = trials, optimiser
        self.favourite, self._record = optimiser.genomes[0], -np.inf
        self._confirmed: set[bytes] = set()

    def step(self) -> None:
        settings = self.optimiser.genomes
        sweeps = self.trials.sweep(settings, self.trials.probes)
        fitness = self.trials.fitness(sweeps)
        top = highest(fitness, 1)[0]
        if round(fitness[top], 8) > self._record:
            self.favourite, self._record = settings[top], round(fitness[top], 8)
        if settings[top].tobytes() not in self._confirmed and self.trials.is_promising(sweeps[top]):
            self._confirmed.add(settings[top].tobytes())
            self.trials.confirm(settings[top])
        self.optimiser.tell(fitness)


class Restarting:
    """An optimiser that begins again once `patience` settings have brought no progress."""

    def __init__(self, begin: Callable[[], Optimiser], patience: int) -> None:
        self._begin, self._patience = begin, patience
        self._optimiser, self._record, self._stalled = begin(), -np.inf, 0
        self.genomes = self._optimiser.genomes

    def tell(self, fitness: ArrayLike) -> None:
        self._stalled += len(self.genomes)
        if (best := round(float(np.max(fitness)), 7)) > self._record + 0.03:
            self._record, self._stalled = best, 0
        if self._stalled < self._patience:
            self._optimiser.tell(fitness)
        else:
            self._optimiser, self._record, self._stalled = self._begin(), -np.inf, 0
        self.genomes = self._optimiser.genomes


class FitnessModel:
    """Bayesian optimisation: it proposes the settings at which a Gaussian process of the fitness hopes for most."""

    def __init__(self, controls: int, batch: int, rng: np.random.Generator) -> None:
        self.batch, self.rng, self.model = batch, rng, GaussianProcess(controls)
        self.genomes = rng.uniform(-1, 1, (max(batch, controls + 3), controls))
        self._settings, self._fitness = np.empty((0, controls)), np.empty(0)

    def tell(self, fitness: ArrayLike) -> None:
        settings, values = np.vstack([self._settings, self.genomes]), np.append(self._fitness, fitness)
        kept = np.union1d(highest(values, REMEMBERED // 2), np.arange(len(values))[-REMEMBERED // 2 :])
        self._settings, self._fitness = settings, values = settings[kept], values[kept]
        targets, noise = ((values - values.mean()) / (values.std() + 1e-3))[:, None], np.full(len(values), 1e-3)
        self.model.learn(settings, targets, noise, steps=2)
        self.model.condition(settings, targets, noise)
        leaders = settings[highest(self.model.predict(settings)[0][:, 0], 4)]
        nearby = np.repeat(leaders, 40, axis=0) + 0.25 * self.rng.standard_normal(
            (40 * len(leaders), settings.shape[1])
        )
        pool = np.vstack([np.clip(nearby, -1, 1), self.rng.uniform(-1, 1, (100, settings.shape[1]))])
        mean, factor = self.model.predict(pool)
        covariance, chosen = self.model.kernel(pool, pool) - factor @ factor.T, []
        for _ in range(self.batch):
            chosen.append(pick := highest(mean[:, 0] + 1.5 * np.sqrt(np.maximum(covariance.diagonal(), 0)), 1)[0])
            covariance, mean[pick] = self.model.once_measured(covariance, pick), -np.inf
        self.genomes = pool[chosen]
