"""The figures of docs/results.md: python benchmarks/reservoir_tasks.py [SECTION ...]

Each device seed is also the run's seed. Settings were chosen on seeds above 100 for the chain, and above 1,000 for
the network.
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import labrc


def report(procedure: str, devices: int, names: str, sim: dict[str, Any] | None = None, **parameters: Any) -> None:
    """Print the mean of each named result over so many devices."""
    results, start, size = [], time.process_time(), 0
    for seed in range(1, devices + 1):
        with tempfile.TemporaryDirectory() as folder:
            out = Path(folder) / "run.h5"
            run = labrc.run(procedure, out=out, seed=seed, sim={"seed": seed, **(sim or {})}, **parameters)
            results.append(run.results)
            size = out.stat().st_size
    cost = f"{(time.process_time() - start) / devices:.2f} CPU s and {size / 1e6:.0f} MB a run"
    print(f"{procedure} {parameters} {sim or ''} on {devices} devices, {cost}")
    for name in names.split():
        values = [list(each[name].values()) if isinstance(each[name], dict) else each[name] for each in results]
        print(f"    {name}: {np.mean(values, axis=0).round(4).tolist()}", flush=True)


def parity() -> None:
    report("parity", 10, "accuracy memory_bits control_accuracy", readout="paper")
    report("parity", 10, "accuracy memory_bits")
    report("parity", 10, "accuracy memory_bits", train_bits=2000)


def robustness() -> None:
    changes: list[dict[str, Any]] = [{"noise": noise} for noise in (1e-4, 1e-3, 1e-2)]
    changes += [{"scatter": 0.1}, {"drift": 1e-3, "scattered": "frequency"}, {"drift": 1e-2, "scattered": "quality"}]
    for sim in [*changes, {"nonlinearity": 0}]:
        for readout in ("paper", "joint"):
            report("parity", 3, "accuracy memory_bits", sim, readout=readout, test_bits=600)
    report("parity", 3, "accuracy", changes[4], penalty=1e-2, test_bits=600)


def speech() -> None:
    for method in ("graded", "uniform", "paper"):
        report("spoken-digits", 1, "accuracy new_speaker_accuracy control_accuracy log_mel_accuracy", method=method)
    report("spoken-digits", 1, "accuracy", {"nonlinearity": 0})


def gates() -> None:
    for gate in ("AND", "NAND", "OR", "NOR", "XOR", "XNOR"):
        for inputs in range(2, 6):
            report("logic-gates", 200, "solved", gate=gate, inputs=inputs)
    for gate, inputs in (("XOR", 6), ("NAND", 10)):
        report("logic-gates", 200, "solved control_accuracy", gate=gate, inputs=inputs)
    report("logic-gates", 30, "solved", gate="XOR", inputs=7)
    for circuit in ("adder", "multiplier", "composed"):
        report("logic-gates", 50, "solved control_accuracy", gate=circuit)


def paper_gates() -> None:
    for gate, inputs in (("NAND", 5), ("XOR", 5), ("XOR", 6), ("NAND", 10), ("adder", 2), ("multiplier", 2)):
        report("logic-gates", 50, "solved", gate=gate, inputs=inputs, method="paper")
    for sigma in (1, 1e4):
        for method in ("paper", "balanced"):
            report("logic-gates", 30, "solved", {"sigma": sigma}, gate="XOR", method=method)


def faults() -> None:
    names = "trained broken detected missed detected_by_bits recovered false_alarms"
    for dead, devices in ((0, 200), (5, 100), (20, 200), (50, 50)):
        report("fault-recovery", devices, names, dead_nodes=dead)
    for dead in (2, 5):
        report("fault-recovery", 100, names, dead_nodes=dead, method="paper")


def measures() -> None:
    names = "features memory_capacity narma_nrmse kernel_rank generalisation_rank"
    names += "".join(f" control_{name}" for name in names.split()[1:])
    report("reservoir-benchmark", 3, names)
    report("reservoir-benchmark", 3, names, {"radius": 0.9, "input_scale": 0.1})
    report("reservoir-benchmark", 1, names, bench="sim-duffing")
    report("reservoir-benchmark", 3, names, bench="sim-sefet")
    report("reservoir-benchmark", 3, names, bench="sim-dnpu", wiring="fixed")


if __name__ == "__main__":
    sections = {each.__name__: each for each in (parity, robustness, speech, gates, paper_gates, faults, measures)}
    for section in sys.argv[1:] or sections:
        sections[section]()
