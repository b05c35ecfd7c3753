"""The searches that dnpu-classify is compared with, and the choices that each was tuned over.

They get everything of labrc's own search but its model: the probes, the score, the confirmation and the rule for
stopping, and the lessons of a confirmation that has failed.
"""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from labrc.learning import GeneticAlgorithm, indices_best_first

Settings = dict[str, float]
PROGRESS = 0.03  # in the fitness, as for labrc's own searches
SHARED_CHOICES = {
    "patience": (50, 100, 200, 500),  # settings without progress, after which it begins again
    "pull": (0.25, 0.5, 1.1, 2.0),  # the fitness's weight for the distance between the classes' means
    "pull_when_close": (0.0, 0.15, 0.5, 1.1),  # the same, once a confirmation has failed
    "promising": (-0.15, 0.0, 0.2, 0.4),  # the score that earns a confirmation
    "watched": (0, 1, 2, 4),  # examples that did worst in a confirmation, and join the probes
}
CHOICES: dict[str, dict[str, tuple[float, ...]]] = {
    # Ten is the least population, since the algorithm has five groups of at least two.
    "ga": {"population": (10, 15, 20, 25), "step": (0.025, 0.05, 0.1, 0.2), **SHARED_CHOICES},
    "cma": {
        "population": (5, 8, 12, 18),
        "step": (0.07, 0.12, 0.2, 0.5),
        "scouts": (1, 22, 50, 100),  # random settings, at the best of which it starts
        **SHARED_CHOICES,
    },
    "tpe": {"population": (3, 5, 8, 12), "scouts": (10, 22, 50, 100), "candidates": (6, 12, 24, 48), **SHARED_CHOICES},
}
TUNED: dict[str, Settings] = {
    "ga": {
        "population": 25,
        "step": 0.05,
        "patience": 200,
        "pull": 2.0,
        "pull_when_close": 0.0,
        "promising": 0.4,
        "watched": 1,
    },
    "cma": {
        "population": 12,
        "step": 0.12,
        "scouts": 100,
        "patience": 50,
        "pull": 0.25,
        "pull_when_close": 0.5,
        "promising": 0.4,
        "watched": 1,
    },
}
# TPE takes five times the CPU, and has not been tuned. It has Optuna's defaults, and the GA's shared settings.
TUNED["tpe"] = TUNED["ga"] | {"population": 5, "scouts": 10, "candidates": 24}


class Cma:
    """pycma as an optimiser of labrc's. Settings beyond the range are clipped and penalised."""

    def __init__(self, controls: int, settings: Settings, rng: np.random.Generator) -> None:
        self.step, self.strategy = settings["step"], None
        self.options = {"popsize": settings["population"], "verbose": -9, "seed": np.nan}
        self.options["randn"] = lambda *shape: rng.standard_normal(shape)
        self.genomes = rng.uniform(-1, 1, (int(settings["scouts"]), controls))

    def tell(self, fitness: Any) -> None:
        import cma

        if self.strategy is None:
            self.strategy = cma.CMAEvolutionStrategy(self.genomes[np.argmax(fitness)], self.step, self.options)
        else:
            self.strategy.tell(self.asked, list(0.1 * ((self.asked - self.genomes) ** 2).sum(axis=1) - fitness))
        self.asked = self.strategy.ask()
        self.genomes = np.clip(self.asked, -1, 1)


class Tpe:
    """Optuna's tree-structured Parzen estimator, which like labrc's search has a model of what it has seen."""

    def __init__(self, controls: int, settings: Settings, rng: np.random.Generator) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.ERROR)
        warnings.simplefilter("ignore", optuna.exceptions.ExperimentalWarning)
        sampler = optuna.samplers.TPESampler(
            n_startup_trials=int(settings["scouts"]),
            n_ei_candidates=int(settings["candidates"]),
            multivariate=True,
            seed=int(rng.integers(2**31)),
        )
        self.study = optuna.create_study(direction="maximize", sampler=sampler)
        self.space = {str(number): optuna.distributions.FloatDistribution(-1, 1) for number in range(controls)}
        self.population = int(settings["population"])
        self.ask(int(settings["scouts"]))

    def ask(self, count: int) -> None:
        self.asked = [self.study.ask(self.space) for _ in range(count)]
        self.genomes = np.array([[trial.params[name] for name in self.space] for trial in self.asked])

    def tell(self, fitness: Any) -> None:
        for trial, value in zip(self.asked, fitness, strict=True):
            self.study.tell(trial, value)
        self.ask(self.population)


class Baseline:
    """A `method` for `labrc.tune`, once the name and the settings are given."""

    def __init__(self, name: str, settings: Settings, trials: Any) -> None:
        self.name, self.settings, self.trials = name, settings, trials
        self.optimiser = self.begin()
        self.favourite, self.record = self.optimiser.genomes[0], -np.inf
        self.confirmed: set[bytes] = set()

    def begin(self) -> Any:
        settings, controls, rng = self.settings, self.trials.device.controls, self.trials.rng
        self.pull, self.watched = settings["pull"], np.empty(0, np.intp)
        self.mark, self.stalled = -np.inf, 0  # the best fitness since it began, and the settings since that
        if self.name != "ga":
            return {"cma": Cma, "tpe": Tpe}[self.name](controls, settings, rng)
        ends = np.ones(controls)
        return GeneticAlgorithm(-ends, ends, rng, int(settings["population"]) // 5, settings["step"])

    def step(self) -> None:
        trials, genomes, probes = self.trials, self.optimiser.genomes, len(self.trials.probes)
        sweeps = trials.sweep(genomes, np.append(trials.probes, trials.landmarks[self.watched]))
        sweeps = sweeps - sweeps[:, :probes].mean(axis=1, keepdims=True)
        at_landmarks = sweeps[:, :probes] @ trials.to_landmarks
        at_landmarks[:, self.watched] = sweeps[:, probes:]
        pull = self.pull
        fitness, plain = trials.score(at_landmarks, pull), trials.score(at_landmarks, 0.0)
        top = indices_best_first(plain)[0]
        if plain[top] > self.record:
            self.favourite, self.record = genomes[top], plain[top]
        if plain[top] > self.settings["promising"] and genomes[top].tobytes() not in self.confirmed:
            self.confirmed.add(genomes[top].tobytes())
            trials.confirm(genomes[top])
            worst = indices_best_first(-trials.room_at_landmarks[probes:])
            self.watched = probes + worst[: int(self.settings["watched"])]
            self.pull = self.settings["pull_when_close"]
        self.optimiser.tell(fitness)
        self.stalled += len(genomes)
        if self.pull == pull and fitness.max() > self.mark + PROGRESS:
            self.mark, self.stalled = fitness.max(), 0
        elif self.pull != pull:  # the fitness has another scale from now on
            self.mark = -np.inf
        if self.stalled >= self.settings["patience"]:
            self.optimiser = self.begin()
