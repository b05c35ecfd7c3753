"""The dry run's bench time beside the true time on the emulators, for each procedure that does not search.

    python benchmarks/estimates.py        # three minutes, most of it waiting

Each takes its quick parameters, on the first template that fits it. Runs of up to three minutes are in real time,
side by side; longer ones go by the emulators' fast clock, which counts the instruments' delays and not the PC's.
"""

from __future__ import annotations

import logging
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from pathlib import Path

import labrc
from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.procedure.job import Job

REAL_SECONDS = 180
TEMPLATES = {"sim-dnpu": "dnpu", "sim-sefet": "sefet", "sim-pani": "pani"}
# In place of quick parameters that are over too soon to time, or that name a terminal of a simulated bench.
CHANGES = {
    "iv-sweep": {"points": 1001},
    "monitor": {"duration": 20},
    "waveform": {"repeats": 10},
    "parity": {"read": ""},
}


def compare(name: str) -> str:
    logging.disable(logging.WARNING)
    kind = registry.load("procedures", name)
    parameters = kind.quick | CHANGES.get(name, {})
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABRC_HOME"] = folder
        if name == "dnpu-validate":
            parameters["source"] = labrc.run("dnpu-gate", seed=1, out=folder).path
        for template in [TEMPLATES[kind.default_bench]] if kind.default_bench in TEMPLATES else TEMPLATES.values():
            bench = BenchFile(registry.read_toml("templates", template), template)
            with suppress(labrc.Refused):
                estimate = Job(name, parameters, bench=bench, emulate=True).estimate
                if estimate.search:
                    return f"{name:20} searches"
                sim = {"realtime": bool(estimate.seconds <= REAL_SECONDS)}
                run = labrc.run(name, bench=bench, emulate=True, sim=sim, seed=1, out=Path(folder), **parameters)
                seconds = run.bench_seconds - run.shot(0).response.start
                clock = "real time" if sim["realtime"] else "fast clock"
                return f"{name:20} {template:6} {clock:10} {seconds:8.1f} s {estimate.seconds / seconds - 1:+7.1%}"
    return f"{name:20} fits no template"


if __name__ == "__main__":
    with ProcessPoolExecutor(6, max_tasks_per_child=1) as pool:
        for line in pool.map(compare, registry.entries("procedures")):
            print(line, flush=True)
