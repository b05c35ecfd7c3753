"""Time every procedure and command through Python, the command line and the GUI, at the usual size and ten times that.

    python benchmarks/everything.py [start] [refusals] [commands] [procedures] [NAME ...]

Times are wall seconds with compiled kernels already cached. "Python" is `labrc.run` in a warm process; the command line
and the GUI include starting one. Set LABRC_DATA for the procedures that need a data set.
"""

from __future__ import annotations

import statistics
import sys
import tempfile
import time
from pathlib import Path

from measure import measure

import labrc
from labrc import registry
from labrc.commands.options import flag_of
from labrc.procedure.parameters import value_as_text

# The usual size, where it is not the default, and ten times that.
SIZES = {
    "iv-sweep": ({}, {"points": 1010}),
    "monitor": ({}, {"duration": 100}),
    "waveform": ({}, {"repeats": 10}),
    "noise-spectrum": ({"duration": 10}, {"duration": 100}),
    "lock-in": ({}, {"points": 130}),
    "log-environment": ({}, {"duration": 6000}),
    "forming": ({}, {"step": 0.002}),
    "switching": ({}, {"cycles": 1000}),
    "endurance": ({"cycles": 1000}, {}),
    "plasticity": ({}, {"repeats": 30}),
    "ppf": ({}, {"repeats": 30}),
    "stdp": ({}, {"repeats": 30}),
    "dnpu-screen": ({}, {"points": 310}),
    "dnpu-classify": ({}, {"gap": 0.1}),
    "dnpu-gate": ({}, {"fresh_sweeps": 1000}),
    "dnpu-vowels": ({"generations": 1, "copies": 0}, {"generations": 10, "copies": 9}),
    "dnpu-vc": ({}, {"fresh_sweeps": 200}),
    "dnpu-validate": ({}, {"fresh_sweeps": 1000, "grid": 98}),
    "dnpu-modes": ({}, {"samples": 2000}),
    "dnpu-sample": ({"points": 20_000}, {"points": 200_000}),
    "transfer": ({}, {"points": 710}),
    "pulse-train": ({}, {"steps_each_way": 1000, "count": 500}),
    "retention": ({}, {"duration": 500}),
    "pulse-stream": ({}, {"repeats": 50}),
    "sefet-mnist": ({"train_images": 6000, "test_images": 1000}, {}),
    "pani-kinetics": ({"rise": 120, "fall": 25, "potentiation": 10, "depression": 1}, {}),
    "pani-program": ({}, {"tolerance": 1.5e-8}),
    "pani-train": ({"rule": "sign", "max_steps": 20}, {"rule": "sign", "max_steps": 200}),
    "parity": ({"test_bits": 1000}, {"train_bits": 3590, "test_bits": 10_000}),
    "spoken-digits": ({"takes": 5}, {}),
    "logic-gates": ({}, {"steps": 10_000}),
    "fault-recovery": ({}, {"steps": 10_000, "windows": 100}),
    "reservoir-benchmark": ({}, {"steps": 24_000}),
}
COMMANDS = (
    "run waveform --bench sim-sefet --table levels.csv --hold drain=-1 --read drain --out a.h5",
    "show a.h5",
    "plot a.h5 --out a.pdf",
    "export a.h5 --table readings --out a.csv",
    "export a.h5 --all --out whole",
    "export a.h5 --all --out whole.xlsx",
    "export a.h5 --all --out whole.mat",
    "import a.csv --out b.h5",
    "replay a.h5",
    "replay a.h5 --bench sim-sefet",
    "score a.h5",
    "fit a.h5 --out twin.toml",
    "correct a.h5 --sample chip7",
    "run monitor --duration {n}e3 --interval 0.2",
    "run switching --cycles {n}0 --out loops.h5",
    "analyse switching loops.h5",
    "sweep iv-sweep --vary sim.seed=1..{n} --out swept",
    "find swept --where seed>0",
    "plot swept --out swept.pdf",
    "sweep iv-sweep --bench sim-cryostat --devices chip.csv --vary T=80,120 --out chip",
    "queue queue.toml",
    "list",
    "bench new dnpu --out dnpu.toml",
    "bench check dnpu.toml --emulate",
    "bench check dnpu.toml --emulate --resistor 2M --between e0,e3",
)
TOO_LARGE = (
    "iv-sweep --points 1000000000000",
    "iv-sweep --points 1000000 --cycles 1000000",
    "pulse-stream --bits 40",
    "pulse-stream --repeats 1000000000",
    "dnpu-sample --points 1000000000000",
    "monitor --duration 1e9 --interval 1e-3",
)


def command(words: str | list[str], folder: str | Path | None = None, status: int = 0):
    cost = measure(["-m", "labrc", *(words.split() if isinstance(words, str) else words)], folder)
    assert cost.status == status, f"labrc {words} ended with status {cost.status}"
    return cost


def start(folder: Path) -> None:
    command("run iv-sweep --out start.h5", folder)
    trials = {
        "import pymeasure.experiment": ["-c", "import pymeasure.experiment"],
        **{f"labrc {words}": ["-m", "labrc", *words.split()] for words in ("--help", "show start.h5", "run iv-sweep")},
    }
    seconds = [[measure(words, folder).seconds for words in trials.values()] for _ in range(7)]
    medians = [statistics.median(column) for column in zip(*seconds, strict=True)]
    for name, median in zip(trials, medians, strict=True):
        print(f"{name:30} {median:5.2f} s  {median / medians[0]:4.2f} times the first")


def refusals(folder: Path) -> None:
    for words in TOO_LARGE:
        cost = command(f"run {words}", folder, status=2)
        print(f"{words:45} refused in {cost.seconds:.2f} s, {cost.megabytes:.0f} MB")


def commands(folder: Path) -> None:
    """In a command, {n} is a number of runs or loops: 20 at the usual size, where a.h5 has 10,000 readings."""
    print(f"{'command':60} {'usual size':>18} {'ten times that':>18}")
    places = {folder / "usual": 20, folder / "tenfold": 200}
    for place, count in places.items():
        place.mkdir()
        table = "".join(f"{k / 10},{k * 0.618 % 1 * 3:.3f}\n" for k in range(count * 500))
        (place / "levels.csv").write_text(f"time,gate\n{table}")
        (place / "chip.csv").write_text("device\n" + "".join(f"D{k}\n" for k in range(count // 4)))
        (place / "queue.toml").write_text('[[step]]\nrun = "iv-sweep"\nout = "queued"\n' * count)
    for words in COMMANDS:
        costs = [command(words.format(n=count), place) for place, count in places.items()]
        print(f"{words[:60]:60}", *(f"{c.seconds:8.2f} s {c.megabytes:4.0f} MB" for c in costs), flush=True)


def procedures(folder: Path, names: list[str]) -> None:
    from gui import time_a_run

    print(f"{'procedure':20} {'size':>5} {'bench s':>9} {'Python':>7} {'command':>8} {'GUI':>6} {'peak MB':>8}")
    for name in names:
        labrc.run(name, out=folder, seed=1, **registry.load("procedures", name).quick)
        for size, parameters in zip(("1", "10"), SIZES[name], strict=True):
            with tempfile.TemporaryDirectory(dir=folder) as out:
                began = time.perf_counter()
                bench = labrc.run(name, out=out, seed=1, **parameters).bench_seconds
                python = time.perf_counter() - began
                flags = [f"{flag_of(key)}={value_as_text(value)}" for key, value in parameters.items()]
                cost = command(["run", name, "--seed=1", *flags], out)
                window = time_a_run(name, parameters, Path(out))
            row = f"{bench:9.1f} {python:7.2f} {cost.seconds:8.2f} {window:6.2f} {cost.megabytes:8.0f}"
            print(f"{name:20} {size:>5} {row}", flush=True)


if __name__ == "__main__":
    parts = {"start": start, "refusals": refusals, "commands": commands}
    asked = sys.argv[1:] or [*parts, "procedures"]
    with tempfile.TemporaryDirectory() as scratch:
        for part in (part for part in parts if part in asked):
            parts[part](Path(scratch))
        if names := [name for name in SIZES if name in asked or "procedures" in asked]:
            procedures(Path(scratch), names)
