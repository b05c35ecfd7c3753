"""Forming, 100 I-V cycles and 10,000 pulsed ones on sim-rram and on two emulated instruments; then a million cycles.

python benchmarks/memristor.py [agreement] [million]
"""

from __future__ import annotations

import sys
import tempfile
import time
from pathlib import Path

from measure import measure

import labrc
from labrc import registry

CYCLE = {"set_voltage": 1.5, "reset_voltage": -1.5, "set_compliance": 300e-6, "reset_compliance": 1e-3}
RUNS = {
    "forming": ({"stop": 4.0, "compliance": 100e-6}, ("v_form", "r_after", "overshoot_steps")),
    "switching": (CYCLE, ("cycles", "v_set", "v_reset", "r_high", "r_low")),
    "endurance": (CYCLE | {"read_voltage": 0.2}, ("cycles", "first_failure", "endurance", "r_high", "r_low")),
}


def agreement(folder: Path) -> None:
    for procedure, (levels, figures) in RUNS.items():
        print(procedure)
        for name in ("sim-rram", "keithley2600", "memristor"):
            bench, emulate = name, name != "sim-rram"
            if emulate:
                bench = str(folder / f"{name}.toml")
                Path(bench).write_text(registry.read_toml("templates", name), encoding="utf-8")
            start = time.process_time()
            run = labrc.run(procedure, bench=bench, emulate=emulate, seed=0, out=folder, **levels)
            cpu = time.process_time() - start
            found = ", ".join(f"{figure} {run.results[figure]:.4g}" for figure in figures)
            print(f"  {name:13} {run.bench_seconds:7.1f} s on the bench, {cpu:5.1f} s of CPU: {found}")


def million(folder: Path) -> None:
    for cycles in (100_000, 1_000_000):
        out = folder / f"{cycles}.h5"
        cost = measure(["-m", "labrc", "run", "endurance", f"--cycles={cycles}", "--sim=life=1000", f"--out={out}"])
        assert cost.status == 0 and labrc.open_run(out).results["cycles"] == cycles
        size = out.stat().st_size / 1e6
        print(f"{cycles:9,} cycles: {cost.seconds:.1f} s, {cost.megabytes:.0f} MB of memory, a file of {size:.0f} MB")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        for part in (agreement, million):
            if part.__name__ in sys.argv[1:] or len(sys.argv) == 1:
                part(Path(temporary))
