"""The figures of docs/results.md.

python benchmarks/vowels.py [memory] [bench] [parts] [surrogate] [sampling] [--first SEED]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from dnpu import FIRST_SEED, ROUGH
from measure import measure

import labrc
from labrc.learning.surrogate import load_surrogate
from labrc_sim.surrogates import bench_from_run

SPLITS = 20
OFF_CHIP_SPLITS = 6  # on one device, as the paper has six trainings


def vowels(label: str, cases: Iterable[tuple[int, dict[str, Any], dict[str, Any]]]) -> None:
    """Mean and standard deviation over cases of a seed, device settings and parameters."""
    rows, curves, credited = [], {}, 0
    for seed, sim, parameters in cases:
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            run = labrc.run("dnpu-vowels", out=folder, seed=seed, sim=sim, **parameters)
            shares = {name: 100 * v for name, v in run.results.items() if name.endswith(("accuracy", "error"))}
            rows.append(shares | {"bench_s": run.bench_seconds, "cpu_s": time.process_time() - start})
            credited += run.results["beats_control"]
            table = run.table("accuracies")
            for method, clones, accuracy in zip(table["method"], table["clones"], table["accuracy"], strict=True):
                curves.setdefault(method, {}).setdefault(clones, []).append(100 * accuracy)
    print(f"{label}: {credited} of {len(rows)} runs beat the control")
    for name in rows[0]:
        values = [row[name] for row in rows]
        print(f"  {name:<22}{np.mean(values):7.2f} ± {np.std(values, ddof=1):.2f}")
    for method, curve in curves.items():
        print(f"  {method + ', by clones':<36}", *(f"{np.mean(values):.1f}" for values in curve.values()), flush=True)


def on_bench(label: str, first: int, sim: dict[str, Any] | None = None, **parameters: Any) -> None:
    vowels(label, ((seed, {"seed": seed, **(sim or {})}, parameters) for seed in range(first, first + SPLITS)))


def surrogate_of(device: int, folder: Path, **parameters: Any) -> Path:
    """Sample and fit. The true error is against noise-free currents at fresh points all over the ranges."""
    run = labrc.run("dnpu-sample", out=folder, seed=device, sim={"seed": device}, **parameters)
    start, out = time.process_time(), run.path.with_suffix(".toml")
    outputs = bench_from_run(run, out).summary["outputs"].values()
    seconds, network = time.process_time() - start, load_surrogate(out)
    volts = np.random.default_rng(0).uniform(*network.ranges.T, (5000, len(network.inputs)))
    stimulus = labrc.plateaus(dict(zip(network.inputs, volts.T, strict=True)), read=network.outputs)
    with labrc.open_bench("sim-dnpu", wiring="tuneable", sim={"seed": device, "noise": 0}) as bench:
        true = bench.play(stimulus).matrix()
    errors = np.sqrt(np.nanmean((network(volts) - true) ** 2, axis=0)) / [output["range"] for output in outputs]
    held_out, noise = (max(100 * output[key] / output["range"] for output in outputs) for key in ("error", "noise"))
    print(
        f"device {device} {parameters}: {run.bench_seconds:.0f} bench s, fit in {seconds:.0f} CPU s; worst output, "
        f"% of range: held out {held_out:.2f}, noise {noise:.2f}, true {100 * errors.max():.2f}",
        flush=True,
    )
    return out


def bench(first: int, _folder: Path) -> None:
    on_bench("3 clones", first)
    on_bench("resistor network", first, {"fault": "ohmic"})


def parts(first: int, _folder: Path) -> None:
    on_bench("5 clones", first, clones=5)
    on_bench("no tuning", first, generations=0)
    on_bench("no scattered copies", first, copies=0)
    on_bench("rough device", first, ROUGH)


def surrogate(first: int, folder: Path) -> None:
    twin = surrogate_of(first, folder)
    ways = {"the paper's method": {"method": "paper"}, "LDA": {}, "trained input layer": {"input_layer": True}}
    for label, way in ways.items():
        cases = ((first + n, {"seed": first}, {"surrogate": twin, **way}) for n in range(OFF_CHIP_SPLITS))
        vowels(f"surrogate, {label}", cases)


def sampling(first: int, folder: Path) -> None:
    """The points of each method are as many as take the same bench time."""
    for method, points in (("plateaus", 50_000), ("waves", 58_500), ("sines", 58_500)):
        surrogate_of(first, folder, method=method, points=points)


def memory(first: int, folder: Path) -> None:
    """On a rough surrogate, which is quick to simulate. It comes first: a child's peak counts its parent's memory."""
    sample = ["-m", "labrc", "run", "dnpu-sample", "--seed", str(first)]
    measure([*sample, "--points", "2000", "--out", "quick.h5"], folder)
    measure(["-m", "labrc", "fit", "quick.h5", "--out", "quick.toml", "--epochs", "1"], folder)
    for points in (100_000, 1_000_000, 4_850_000):
        print(f"{points:,} points:", measure([*sample, "--bench", "quick.toml", "--points", str(points)], folder))


def main() -> None:
    known = {part.__name__: part for part in (memory, bench, parts, surrogate, sampling)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"any of {', '.join(known)}; all if none")
    parser.add_argument("--first", type=int, default=FIRST_SEED, help="the first seed")
    arguments = parser.parse_args()
    for name in arguments.parts or known:
        with tempfile.TemporaryDirectory() as folder:
            known[name](arguments.first, Path(folder))


if __name__ == "__main__":
    main()
