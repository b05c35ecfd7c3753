"""The figures of docs/results.md, all simulated: python benchmarks/pani.py [--seeds N] [PART ...]

Each seed is another board, with other starting conductances and other noise. All parts take about six CPU minutes.
"""

from __future__ import annotations

import argparse
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np

import labrc
from labrc import Result, Stimulus, registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.hardware.emulation import read_trace
from labrc.testing.crash import kill_mid_shot
from labrc_procedures.pani.train import Train

CHECK_EVERY, LONGEST = 600.0, 48 * 3600.0  # s, in following a solution as it fades
FIRST_TUNING_SEED, FIRST_REPORTED_SEED = 1000, 2000
SIGN = {"rule": "sign", "max_steps": 300, "patience": 300}
# What `tune_sign` chose, on the usual board and on any.
BEST_SIGN = [
    {"feedback": 2e6, "potentiation": 30, "depression": 3, "margin": 0.2},
    {"feedback": 1e6, "potentiation": 30, "depression": 3, "margin": 0.2},
]


class TrainAndWait(Train):
    """Training, and then rest until an example is wrong."""

    results = (*Train.results, Result("trained", "s"), Result("lasts", "s"))

    def execute(self) -> None:
        super().execute()
        simulation: Any = self.bench.rack.instruments["pxi"]
        trained, device = self.bench.seconds, simulation.specimen.device
        for waited in np.arange(0.0, LONGEST, CHECK_EVERY):
            self.report(trained=trained, lasts=waited)
            self.bench.play(Stimulus({}, CHECK_EVERY))
            state = device.state.copy()  # looking erases a little, and a board that is left alone is not looked at
            outputs = self.board.apply(self.examples.inputs)[:, -1]
            device.state = state
            if self.examples.right(outputs) < 1:
                break


def runs(
    seeds: int, procedure: Any = "pani-train", sim: Any = None, first: int = FIRST_REPORTED_SEED, **parameters: Any
) -> list[dict[str, Any]]:
    results = []
    for seed in range(first, first + seeds):
        with tempfile.TemporaryDirectory() as folder:
            device = {"seed": seed, "feedback": parameters.get("feedback", 2e6), **(sim or {})}
            run = labrc.run(procedure, out=Path(folder) / "run.h5", seed=seed, sim=device, **parameters)
            results.append(run.results | {"minutes": run.results.get("trained", run.bench_seconds) / 60})
    return results


def spread(values: list[float], digits: int = 1) -> str:
    if not values:
        return "none"
    return "{1:.{3}f} ({0:.{3}f} to {2:.{3}f})".format(*np.percentile(values, [0, 50, 100]), digits)


def summary(title: str, results: list[dict[str, Any]]) -> str:
    solved = [result for result in results if result["solved"]]
    line = f"{title}: solved {len(solved)} of {len(results)}; of those, median (range)"
    for key, digits in (("minutes", 1), ("steps", 0), ("pulses", 0), ("square", 3)):
        if solved and key in solved[0]:
            line += f", {key} {spread([result[key] for result in solved], digits)}"
    line += f"; beats its control in {sum(result['beats_control'] for result in results)}"
    line += f"; failed the check in {sum('failed the check' in result['verdict'] for result in results)}"
    if "square" in results[0]:
        line += f"; square in all {spread([result['square'] for result in results], 3)}"
        line += f", at least 0.9 in {sum(result['square'] >= 0.9 for result in results)}"
        line += f", control {results[0]['control_square']:.3f}"
    if "lasts" in results[0]:
        line += f"; lasts {spread([result['lasts'] / 3600 for result in solved])} h"
    return line + f"; a device named unresponsive in {sum(bool(result['unresponsive']) for result in results)}"


def write_verify(seeds: int) -> Iterator[str]:
    for task in ("xor", "triangle"):
        yield summary(f"write-verify, {task}", runs(seeds, TrainAndWait, task=task))
    yield summary("write-verify, xor, 1 Mohm", runs(seeds, feedback=1e6))


def tune_sign(_seeds: int) -> Iterator[str]:
    """The settings that a wider, rough search had left, each on 16 boards that no reported figure uses."""
    for ohms, (up, down), margin in product((1e6, 2e6), ((10, 3), (30, 2), (30, 3), (60, 4)), (0.2, 0.4)):
        setting = {"feedback": ohms, "potentiation": up, "depression": down, "margin": margin}
        yield summary(str(setting), runs(16, first=FIRST_TUNING_SEED, **SIGN, **setting))


def sign(seeds: int) -> Iterator[str]:
    for setting in BEST_SIGN:
        yield summary(f"sign, xor, {setting}", runs(seeds, **SIGN, **setting))
    yield summary("sign, xor, the paper's shortest pulses", runs(seeds, **SIGN))


def triangle_by_the_paper(seeds: int) -> Iterator[str]:
    for setting in BEST_SIGN:
        yield summary(f"sign, {setting}", runs(max(seeds // 10, 1), task="triangle", **SIGN, **setting))
    for rate in (0.5, 2, 8, 32):
        yield summary(f"gradient, rate {rate}", runs(max(seeds // 20, 1), task="triangle", rule="gradient", rate=rate))


def faults(seeds: int) -> Iterator[str]:
    for task in ("xor", "triangle"):
        results = runs(seeds, sim={"fault": "ohmic"}, task=task)
        said = [result["minutes"] for result in results if "do not respond" in result["verdict"]]
        claimed = sum(result["solved"] or result["beats_control"] for result in results)
        yield f"ohmic, {task}: said so in {len(said)} of {seeds}, after {spread(said)} min; credited {claimed}"
    yield summary("x1h1p and h2yn dry, xor", runs(seeds, sim={"dried": "x1h1p,h2yn"}))
    yield summary("1 Mohm taken for 2, xor", runs(max(seeds // 5, 1), sim={"feedback": 1e6}))


def kinetics(seeds: int) -> Iterator[str]:
    results = runs(seeds, "pani-kinetics", potentiation=[], depression=[])
    for key in ("tau_slow", "tau_fast", "tau_down", "threshold", "width"):
        found = [result[key] for result in results if result.get(key) is not None]
        yield f"kinetics, {key}: {spread(found, 2)} in {len(found)} of {seeds}"


def timing(_seeds: int) -> Iterator[str]:
    """On the emulators in real time, so it measures this computer."""
    file = BenchFile(registry.read_toml("templates", "pani"), "pani")
    write = Stimulus({"x1h1p": 0.6}, 400.0)
    with labrc.open_bench(file, emulate=True, sim={"realtime": True}, control=(control := Control())) as bench:
        notes = bench.play(Stimulus({"x2": np.resize([0.4, 0.3], 100)}, 0.05)).notes
        drift = sum(notes["durations"]) - 5.0
        yield f"100 x 50 ms on the 4130: worst {1e3 * notes['worst_error']:.1f} ms off, {1e3 * drift:+.1f} in all"
        stopped: list[float] = []
        threading.Timer(0.5, lambda: (stopped.append(time.perf_counter()), control.stop())).start()
        with suppress(labrc.Aborted):
            bench.play(write)
        yield f"stop in a 400 s write: at rest and idle after {time.perf_counter() - stopped[0]:.3f} s"
    yield f"violations: {read_trace(file).violations(bench.terminals)}"
    for guardian in (True, False):
        trace = kill_mid_shot(file, write, after=1.0, guardian=guardian)
        late = trace["x1h1p"][0][-1] - trace["killed"][0][0]
        when = f"after {late:.1f} s" if late > 0 else "until the next open"
        yield f"kill -9, guardian {'alive' if guardian else 'dead'}: {trace.final('x1h1p'):g} V {when}"
    with labrc.open_bench(file, emulate=True):  # parks what the last kill left
        pass


if __name__ == "__main__":
    every = write_verify, tune_sign, sign, triangle_by_the_paper, faults, kinetics, timing
    parts = {part.__name__: part for part in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=50)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    arguments = parser.parse_args()
    for name in arguments.parts or parts:
        began = time.process_time()
        for figure in parts[name](arguments.seeds):
            print(figure, flush=True)
        print(f"({name}: {time.process_time() - began:.0f} CPU seconds)\n", flush=True)
