"""The figures of docs/results.md: python benchmarks/reservoir_tasks.py [SECTION ...]

Each device seed is also the run's seed. They count from 2,000, and no setting was chosen on those.
"""

from __future__ import annotations

import sys
import tempfile
import time
from typing import Any

import numpy as np

import labrc

FIRST_SEED = 2000
METHODS = ("paper", "balanced")


def report(procedure: str, devices: int, names: str, sim: dict[str, Any] | None = None, **parameters: Any) -> None:
    """Print the mean and the range of each named result over so many devices."""
    results, start = [], time.process_time()
    for seed in range(FIRST_SEED, FIRST_SEED + devices):
        with tempfile.TemporaryDirectory() as folder:
            run = labrc.run(procedure, out=folder, seed=seed, sim={"seed": seed, **(sim or {})}, **parameters)
            results.append(run.results)
    cost = f"{(time.process_time() - start) / devices:.2f} CPU s a run"
    print(f"{procedure} {parameters} {sim or ''} on {devices} devices, {cost}")
    for name in [*names.split(), "beats_control"]:
        values = [list(each[name].values()) if isinstance(each[name], dict) else each[name] for each in results]
        mean, least, most = (of(np.array(values, float), axis=0).round(4).tolist() for of in (np.mean, np.min, np.max))
        print(f"    {name}: {mean}, from {least} to {most}", flush=True)


def parity() -> None:
    names = "accuracy control_accuracy memory_bits highest_order"
    for sim in ({}, {"noise": 0.01}):
        for readout in ("paper", "joint"):
            report("parity", 10, names, sim, readout=readout, test_bits=1000)
    for readout in ("paper", "joint"):
        report("parity", 5, names, {"noise": 0.01, "nonlinearity": 0}, readout=readout, test_bits=1000)
    # The paper's drive and its terminals under one joint fit, which tells the readout's gain from the drive's.
    report("parity", 5, names, test_bits=1000, amplitude=0.8, read="envelope", hold="tuning=1.14")


def drift() -> None:
    drifting = {"drift": 1e-3, "scattered": "frequency"}
    report("parity", 10, "accuracy", drifting, readout="paper", test_bits=500)
    for sim in (drifting, {}):
        report("parity", 10, "accuracy", sim, readout="paper", test_bits=500, penalty=1e-4)


def speech() -> None:
    for method in ("graded", "uniform", "paper"):
        report("spoken-digits", 1, "accuracy new_speaker_accuracy control_accuracy log_mel_accuracy", method=method)
    report("spoken-digits", 1, "accuracy", {"nonlinearity": 0})


def gates() -> None:
    tasks = [("XOR", 5), ("XOR", 6), ("XOR", 7), ("adder", 2), ("multiplier", 2), ("NAND", 5)]
    for gate, inputs in tasks:
        for method in METHODS:
            report("logic-gates", 30, "error_free accuracy control_accuracy", gate=gate, inputs=inputs, method=method)
    for inputs in (6, 7):
        report("logic-gates", 30, "error_free", inputs=inputs, method="paper", high=2)


def weight_noise() -> None:
    for choice in ("once", "each_update"):
        for sigma in (1, 1e4):
            for method in METHODS:
                report("logic-gates", 30, "error_free", {"sigma": sigma, "noisy_choice": choice}, method=method)
    for sigma in (1, 1e4):
        report("logic-gates", 30, "error_free", {"sigma": sigma}, method="paper", high=2)


def faults() -> None:
    for dead in (0, 2, 5, 20):
        for detector in ("paper", "rms"):
            names = "trained broken detected missed working false_alarms"
            report("fault-recovery", 30, names, dead_nodes=dead, method="paper", detector=detector)


def measures() -> None:
    names = "memory_capacity narma_nrmse control_memory_capacity control_narma_nrmse"
    report("reservoir-benchmark", 3, names)
    report("reservoir-benchmark", 3, names, {"weights": "normal", "radius": 0.9, "input_scale": 0.1})
    report("reservoir-benchmark", 1, names, bench="sim-duffing", streams=3)
    report("reservoir-benchmark", 3, names, bench="sim-sefet")
    report("reservoir-benchmark", 3, names, bench="sim-dnpu", wiring="fixed")


if __name__ == "__main__":
    sections = {each.__name__: each for each in (parity, drift, speech, gates, weight_noise, faults, measures)}
    for section in sys.argv[1:] or sections:
        sections[section]()
