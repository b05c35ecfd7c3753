"""The readings and the bench time that dnpu-classify needs for the ring, beside the genetic algorithm and pycma.

python benchmarks/tuning.py [--surrogate BENCH.toml] [--seeds FIRST COUNT] [--parts ...] [--methods ...]

The surrogate is a bench that `labrc fit` made from the 2020 model of brains-py. All the methods score the same probes,
and stop by the same rule. Their settings were chosen on the seeds 0 to 99.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import tomllib
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tomli_w

import labrc
from labrc.learning import FitnessSearch, Restarting
from labrc.tuning import METHODS
from labrc_procedures.dnpu.classify import Classify
from labrc_sim.devices.surrogate import Surrogate

CDAQ_SHOT = 0.032  # s: what the cDAQ driver and its emulator take to start and stop a shot
# For each part: the seconds that a shot costs, and the device's faults.
PARTS: dict[str, tuple[float, dict[str, Any]]] = {
    "cdaq": (CDAQ_SHOT, {}),
    "slow": (0.36, {}),
    "drift": (CDAQ_SHOT, {"drift": 3.0, "flicker": 0.005}),  # a gain that changes by 5 % a minute
    "resistors": (CDAQ_SHOT, {"fault": "ohmic"}),
}
SURROGATE_NOISE = {"noise": 0, "added_noise": 1.4e-9}
CMA_STEP, CMA_PATIENCE = 0.5, 200  # it begins again after so many settings without progress


class Cma:
    """pycma as an optimiser of labrc's. Settings beyond the range are clipped and penalised."""

    def __init__(self, controls: int, population: int, rng: np.random.Generator) -> None:
        import cma

        options = {"popsize": population, "verbose": -9, "seed": np.nan, "randn": lambda *n: rng.standard_normal(n)}
        self.strategy = cma.CMAEvolutionStrategy(rng.uniform(-0.6, 0.6, controls), CMA_STEP, options)
        self.ask()

    def ask(self) -> None:
        self.asked = self.strategy.ask()
        self.genomes = np.clip(self.asked, -1, 1)

    def tell(self, fitness: Any) -> None:
        self.strategy.tell(self.asked, list(0.1 * ((self.asked - self.genomes) ** 2).sum(axis=1) - fitness))
        self.ask()


def cma_search(trials: Any) -> FitnessSearch:
    population = 10 if trials.device.shot_cost < 20 else 18
    return FitnessSearch(trials, Restarting(lambda: Cma(trials.device.controls, population, trials.rng), CMA_PATIENCE))


class ClassifyByCma(Classify):
    """dnpu-classify with pycma for its search."""

    def search_method(self) -> Any:
        return cma_search


def observe_with_drift(per_hour: float) -> Any:
    """A surrogate has no drift of its own, so it gets the changing gain of sim-dnpu."""
    observe = Surrogate.observe

    def drifting(device: Surrogate, values: Any, seconds: Any) -> Any:
        gain = np.exp((-1) ** device.settings.seed * per_hour * seconds / 3600)
        return observe(device, {name: gain * value for name, value in values.items()}, seconds)

    return drifting


def bench_with_shot_cost(source: Any, seconds: float, folder: str) -> Path:
    table = tomllib.loads(source.read_text(encoding="utf-8"))
    table["instruments"]["daq"]["overhead"] = seconds
    if "file" in table["device"]:
        table["device"]["file"] = str(source.resolve().parent / table["device"]["file"])
    (path := Path(folder, "bench.toml")).write_text(tomli_w.dumps(table), encoding="utf-8")
    return path


def measure(label: str, source: Any, part: str, method: str, seeds: range, sim: dict[str, Any], inputs: str) -> None:
    """A run that fails its one check counts as never solving the task."""
    rows, start = [], time.process_time()
    procedure, more = (ClassifyByCma, {}) if method == "cma" else (Classify, {"method": method})
    with tempfile.TemporaryDirectory() as folder:
        bench = bench_with_shot_cost(source, PARTS[part][0], folder)
        for seed in seeds:
            device = sim | {"seed": seed}
            out = Path(folder, f"{seed}.h5")
            results = labrc.run(procedure, bench=bench, inputs=inputs, seed=seed, sim=device, out=out, **more).results
            rows.append([results[name] for name in ("solved", "beats_control", "search_readings", "search_seconds")])
    solved, beats, readings, seconds = np.array(rows, float).T
    costs = [np.where(solved, each, np.inf) for each in (readings, seconds)]
    figures = [np.percentile(each, share, method="higher") for each in costs for share in (50, 90)]
    print(
        "{:9} {:9} {:5} solved {:.0f} of {}, beat the control {:.0f}; readings {:.0f} / {:.0f}, ".format(
            label, part, method, solved.sum(), len(seeds), beats.sum(), *figures[:2]
        )
        + "bench {:.1f} / {:.1f} s (median / 90th percentile); ".format(*figures[2:])
        + f"CPU {(time.process_time() - start) / len(seeds):.2f} s a run",
        flush=True,
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surrogate", type=Path)
    parser.add_argument("--seeds", nargs=2, type=int, default=(1000, 40), metavar=("FIRST", "COUNT"))
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=list(PARTS))
    parser.add_argument("--methods", nargs="+", choices=[*METHODS, "cma"], default=[*METHODS, "cma"])
    asked = parser.parse_args()
    seeds = range(asked.seeds[0], sum(asked.seeds))
    for part in asked.parts:
        for method in asked.methods if part != "resistors" else asked.methods[:1]:
            if asked.surrogate and part != "resistors":
                with patch.object(Surrogate, "observe", observe_with_drift(PARTS[part][1].get("drift", 0.0))):
                    measure("surrogate", asked.surrogate, part, method, seeds, SURROGATE_NOISE, "in3,in4")
            measure(
                "sim-dnpu", files("labrc_sim.benches") / "sim-dnpu.toml", part, method, seeds, PARTS[part][1], "e0,e6"
            )


if __name__ == "__main__":
    main()
