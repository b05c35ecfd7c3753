"""The readings and the bench time that labrc needs for the ring, beside a genetic algorithm, CMA-ES and TPE.

python benchmarks/tuning.py [--surrogate BENCH.toml] [--seeds FIRST COUNT] [--parts ...] [--methods ...]
python benchmarks/tuning.py [--surrogate BENCH.toml] --tune ga cma

The device is sim-dnpu, or else a bench that `labrc fit` made from the 2020 model of brains-py. `--tune` prints the
settings of `ring_baselines.TUNED`. It uses seeds below 100, as did the development of labrc's own search. The stored
settings are for sim-dnpu and the part `cdaq`, so tune again before you compare the methods on anything else.
"""

from __future__ import annotations

import argparse
import tempfile
import time
import tomllib
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import tomli_w
from ring_baselines import CHOICES, TUNED, Baseline, Settings

import labrc
from labrc.learning import ring_examples
from labrc.tuning import Method, Tuned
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
METHODS = ("shape", "ga", "cma", "tpe", "published-ga")
DEVELOPMENT_SEEDS, RUNS_IN_A_ROUND = 100, 100
UNSOLVED_SECONDS = 160.0  # what a run that fails costs in tuning: about twice the time of all its readings
Search = Callable[..., Tuned]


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


def search_ring(
    bench_file: Path, sim: dict[str, Any], electrodes: dict[str, str], method: Method, seed: int, examples: int = 5000
) -> Tuned:
    with labrc.open_bench(bench_file, seed=seed, sim=sim | {"seed": seed}) as bench:
        return labrc.tune(bench, *ring_examples(examples), method=method, seed=seed, **electrodes)


def tune_baseline(name: str, search: Search) -> Settings:
    """Each round runs random mixes of the choices that are left, and then drops the worst choice of each setting.

    A choice is judged by a least-squares fit of the logarithm of the bench time, with a term for each choice and for
    each seed. So every run counts for every setting, and a hard device counts against none.
    """
    rng, left, runs, costs = np.random.default_rng(0), dict(CHOICES[name]), [], []
    while any(len(values) > 1 for values in left.values()):
        mixes = {key: rng.permutation(np.resize(values, RUNS_IN_A_ROUND)).tolist() for key, values in left.items()}
        for number in range(RUNS_IN_A_ROUND):
            settings = {key: values[number] for key, values in mixes.items()}
            seed = len(runs) // 4 % DEVELOPMENT_SEEDS
            tuned = search(partial(Baseline, name, settings), seed, examples=1000)
            runs.append({*settings.items(), ("seed", seed)})
            costs.append(np.log(tuned.search_seconds if tuned.solved else UNSOLVED_SECONDS))
        terms = sorted(set().union(*runs))
        design = np.array([[term in run for term in terms] for run in runs], float)
        effect = dict(zip(terms, np.linalg.lstsq(design, costs - np.mean(costs))[0], strict=True))
        print(f"{name}: {np.exp(np.mean(costs[-RUNS_IN_A_ROUND:])):.1f} s in this round, as a geometric mean")
        for key, values in left.items():
            ranked = sorted((effect[key, value], value) for value in values)
            print(
                f"  {key:16}", *(f"{value}: x{np.exp(cost - ranked[0][0]):.2f} " for cost, value in ranked), flush=True
            )
            left[key] = tuple(value for _, value in ranked[:-1])
    return {key: values[0] for key, values in left.items()}


def measure(label: str, search: Search, method: Method, seeds: range) -> np.ndarray:
    """The bench seconds of each seed. A run that fails its one check counts as never solving the task."""
    start, runs = time.process_time(), (search(method, seed) for seed in seeds)
    rows = [(r.solved, r.beats_control, r.search_readings, r.search_seconds, r.device.bench.seconds) for r in runs]
    solved, beats, readings, seconds, whole = np.array(rows, float).T
    costs = [np.where(solved, each, np.inf) for each in (readings, seconds)]
    figures = [np.percentile(each, share, method="higher") for each in costs for share in (50, 90)]
    print(
        f"{label:24} solved {solved.sum():.0f} of {len(seeds)}, beat the control {beats.sum():.0f}; "
        + "readings {:.0f} / {:.0f}, bench {:.1f} / {:.1f} s (median / 90th percentile); ".format(*figures)
        + f"the check {np.median(whole - seconds):.1f} s; "
        + f"CPU {(time.process_time() - start) / len(seeds):.2f} s a run",
        flush=True,
    )
    return costs[1]


def compare(ours: np.ndarray, theirs: np.ndarray) -> None:
    """The ratio of the median bench times, with a 95 % interval from drawing the seeds again."""
    draws = np.random.default_rng(0).integers(len(ours), size=(2000, len(ours)))
    middle = partial(np.percentile, q=50, axis=-1, method="higher")
    low, high = np.percentile(middle(theirs[draws]) / middle(ours[draws]), [2.5, 97.5], method="nearest")
    print(
        f"{'':24} {middle(theirs) / middle(ours):.2f} times the bench time of shape ({low:.2f} to {high:.2f}); "
        f"slower on {np.count_nonzero(theirs > ours)} seeds, quicker on {np.count_nonzero(theirs < ours)}"
    )


def compare_methods(part: str, search: Search, names: list[str], seeds: range) -> None:
    methods: dict[str, Method] = {"shape": "shape", "published-ga": "ga"}
    methods |= {name: partial(Baseline, name, settings) for name, settings in TUNED.items()}
    seconds = {}
    for name in names:
        seconds[name] = measure(f"{part}, {name}", search, methods[name], seeds)
        if name != "shape" and "shape" in seconds:
            compare(seconds["shape"], seconds[name])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--surrogate", type=Path)
    parser.add_argument("--seeds", nargs=2, type=int, default=(2000, 100), metavar=("FIRST", "COUNT"))
    parser.add_argument("--parts", nargs="+", choices=list(PARTS), default=["cdaq"])
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--tune", nargs="+", choices=list(CHOICES), default=[])
    asked = parser.parse_args()
    source = files("labrc_sim.benches") / "sim-dnpu.toml"
    electrodes = {"inputs": "e0,e6", "output": "e3"}
    if asked.surrogate:
        source, electrodes = asked.surrogate, {"inputs": "in3,in4", "output": "out0"}
        if "resistors" in asked.parts:
            parser.error("Only sim-dnpu can be turned into resistors. Leave --surrogate out.")
    for part in asked.parts:
        shot_seconds, faults = PARTS[part]
        drifting = observe_with_drift(faults.get("drift", 0.0))
        with tempfile.TemporaryDirectory() as folder, patch.object(Surrogate, "observe", drifting):
            bench_file = bench_with_shot_cost(source, shot_seconds, folder)
            search = partial(search_ring, bench_file, SURROGATE_NOISE if asked.surrogate else faults, electrodes)
            for name in asked.tune:
                print(name, tune_baseline(name, search), flush=True)
            if not asked.tune:
                compare_methods(part, search, asked.methods, range(asked.seeds[0], sum(asked.seeds)))


if __name__ == "__main__":
    main()
