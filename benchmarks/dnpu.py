"""The figures of docs/results.md.

python benchmarks/dnpu.py [PART ...] [--seeds FIRST COUNT] [--surrogate BENCH.toml]
"""

from __future__ import annotations

import argparse
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

import labrc

ROUGH = {"drift": 0.05, "flicker": 0.01, "mains": 0.3e-9, "settling": 1e-3}
FIRST_SEED = 2000  # no method was developed on these
OHMIC = {"fault": "ohmic"}
SEVEN = {"points": 7}
# For each part: label, procedure, seeds, device settings, parameters.
PARTS: dict[str, list[tuple[str, str, int, dict[str, Any], dict[str, Any]]]] = {
    "gate": [
        ("XOR", "dnpu-gate", 20, {}, {}),
        ("XOR, rough", "dnpu-gate", 20, ROUGH, {}),
        ("XOR, ohmic", "dnpu-gate", 20, OHMIC, {}),
    ],
    "tuneable": [
        ("7 points, 3 %", "dnpu-vc", 10, {"noise": 0.03}, SEVEN),
        ("7 points, 3 %, rough", "dnpu-vc", 10, {"noise": 0.03} | ROUGH, SEVEN),
        ("10 points, 1 %", "dnpu-vc", 10, {}, {"points": 10}),
        ("10 points, 1 %, rough", "dnpu-vc", 10, ROUGH, {"points": 10}),
        ("7 points, 3 %, fixed", "dnpu-vc", 10, {"noise": 0.03}, SEVEN | {"controls": 0}),
        ("7 points, ohmic", "dnpu-vc", 10, OHMIC, SEVEN),
        ("7 points, ohmic, rough", "dnpu-vc", 10, OHMIC | ROUGH, SEVEN),
    ],
    "direct": [
        ("6 points, direct", "dnpu-vc", 10, {}, {"points": 6, "controls": 9}),
        ("6 points, direct, rough", "dnpu-vc", 10, ROUGH, {"points": 6, "controls": 9}),
    ],
    "paper": [
        ("7 points, 3 %, paper", "dnpu-vc", 2, {"noise": 0.03}, SEVEN | {"method": "paper"}),
        ("6 points, direct, paper", "dnpu-vc", 2, {}, {"points": 6, "controls": 9, "method": "paper"}),
        (
            "7 points, 3 %, paper, 1 generation",
            "dnpu-vc",
            2,
            {"noise": 0.03},
            SEVEN | {"method": "paper", "generations": 1},
        ),
        ("7 points, fixed, ohmic, paper", "dnpu-vc", 2, OHMIC, SEVEN | {"controls": 0, "method": "paper"}),
    ],
}


def runs(procedure: str, seeds: range, sim: dict[str, Any], **parameters: Any) -> Iterator[dict[str, Any]]:
    """Each seed is another device, and other noise."""
    for seed in seeds:
        with tempfile.TemporaryDirectory() as folder:
            start = time.process_time()
            run = labrc.run(procedure, out=Path(folder, "run.h5"), seed=seed, sim=sim | {"seed": seed}, **parameters)
            yield run.results | {"shots": run.shots, "bench_s": run.bench_seconds, "cpu_s": time.process_time() - start}


def summarise(label: str, results: list[dict[str, Any]]) -> None:
    whole = sum(result.get("capacity", result.get("solved")) == 1 for result in results)
    beats = sum(result["beats_control"] for result in results)
    print(f"{label}: {whole} of {len(results)} seeds fully solved, {beats} beat the control")
    for name in results[0]:
        if name.endswith(("capacity", "accuracy", "sweeps", "shots", "_s")):
            values = [result[name] for result in results]
            print(f"  {name:18} {np.median(values):10.5g}  ({min(values):.5g} to {max(values):.5g})", flush=True)


def kernel() -> None:
    with labrc.open_bench("sim-dnpu", wiring="direct") as bench:
        levels = np.random.default_rng(0).uniform(-1.1, 1.1, (len(bench.driven), 10_000))
        stimulus = labrc.plateaus(dict(zip(bench.driven, levels, strict=True)), read=bench.readable)
        bench.play(labrc.plateaus({"e0": 0.1}, read=bench.readable))  # compiles
        start = time.process_time()
        bench.play(stimulus)
    print(f"sim-dnpu: {(time.process_time() - start) / len(stimulus) * 1e3:.3f} ms of CPU a point")


def modes(seeds: range) -> None:
    """Ten points, because six and seven leave several modes at a capacity of 1."""
    results = list(runs("dnpu-modes", seeds, {"noise": 0.03}, points=10, controls="0,1,2,4,6"))
    print("modes, 10 points, 3 %: rank", [result["rank"] for result in results])
    print("  suggested controls", [result["suggested_controls"] for result in results])
    print(f"  resistors: {results[0]['control_capacity']:.3f}")
    two = np.array([result["capacity"]["2"] for result in results])
    for controls in results[0]["capacity"]:
        each = np.array([result["capacity"][controls] for result in results])
        print(
            f"  {controls} controls: mean capacity {each.mean():.3f} ± {each.std(ddof=1) / np.sqrt(len(each)):.3f}; "
            f"two controls do better on {np.sum(two > each)} devices and worse on {np.sum(two < each)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"of kernel, {', '.join(PARTS)} and modes; all if none is named")
    parser.add_argument("--seeds", nargs=2, type=int, metavar=("FIRST", "COUNT"))
    parser.add_argument("--surrogate", help="a bench made by `labrc fit` from the 2020 brains-py model; runs XOR on it")
    asked = parser.parse_args()

    def seeds(count: int) -> range:
        return range(asked.seeds[0], sum(asked.seeds)) if asked.seeds else range(FIRST_SEED, FIRST_SEED + count)

    if asked.surrogate:
        noise = {"noise": 0, "added_noise": 1.4e-9}
        summarise("XOR, surrogate", list(runs("dnpu-gate", seeds(20), noise, bench=asked.surrogate, inputs="in0,in4")))
    for part in asked.parts or ([] if asked.surrogate else ["kernel", *PARTS, "modes"]):
        if part == "kernel":
            kernel()
        elif part == "modes":
            modes(seeds(10))
        else:
            for label, procedure, count, sim, parameters in PARTS[part]:
                summarise(label, list(runs(procedure, seeds(count), sim, **parameters)))


if __name__ == "__main__":
    main()
