"""Analysing many I-V loops, beside a plain numpy script that takes one loop at a time.

python benchmarks/analysis.py [--loops 100000] [--points 312] [--repeats 3] [--no-command]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
from measure import measure

from labrc.analysis import analyse_endurance, analyse_switching
from labrc.runfile import RunWriter

COMPLIANCE = 3e-4


def invent_loops(count, points):
    """Matrices of voltage and current, with a loop on each line. A thousand loops differ, and then repeat."""
    rng, phase = np.random.default_rng(0), np.arange(points) / points
    volts = np.interp(phase, [0, 0.25, 0.75, 1], [0, 1.5, -1.5, 0])
    v_set, v_reset, r_high = rng.normal([0.9, -1.0, 10.7], [0.07, 0.1, 0.4], (1000, 3)).T[:, :, None]
    is_low = (np.maximum.accumulate(volts) > v_set) & (np.minimum.accumulate(volts) > v_reset)
    amperes = np.minimum(volts / np.where(is_low, 2900, np.exp(r_high)), COMPLIANCE) + rng.normal(
        0, 5e-7, (1000, points)
    )
    return np.tile(volts, (count, 1)), np.resize(amperes, (count, points))


def barest_script(voltage, current):
    """The least that gives four numbers. It is told the loops, the polarity and the compliance, and fits nothing."""
    figures = []
    for v, i in zip(voltage, current, strict=True):
        top, bottom = v.argmax(), v.argmin()
        zero = top + np.argmax(v[top:] <= 0)
        v_set = v[np.argmax(i[:top] >= COMPLIANCE / 2)]
        v_reset = v[zero + i[zero:bottom].argmin()]
        r_high = 0.2 / np.interp(0.2, v[:top], i[:top])
        r_low = 0.2 / np.interp(0.2, v[zero:top:-1], i[zero:top:-1])
        figures.append((v_set, v_reset, r_high, r_low))
    return np.median(figures, axis=0)


def plain_script(voltage, current):
    """It is told the same, but gives what labrc does: each voltage by three definitions, and fitted resistances."""
    figures = []
    for v, i in zip(voltage, current, strict=True):
        top, bottom = v.argmax(), v.argmin()
        zero = top + np.argmax(v[top:] <= 0)
        end = np.argmax(i[:top] >= 0.9 * COMPLIANCE)
        knee = np.argmax(np.interp(v[:end], v[[0, end]], i[[0, end]]) - i[:end])
        sets = v[[np.argmax(i[:top] >= COMPLIANCE / 2), np.diff(i[:top]).argmax(), knee]]
        x, y = v[zero:bottom], -i[zero:bottom]
        resets = x[[y.argmax(), np.diff(y).argmin(), np.argmax((y < 0.9 * np.maximum.accumulate(y)) & (x < -0.3))]]
        ohms = []
        for x, y in ((v[:top], i[:top]), (v[top:zero], i[top:zero])):
            near = (x >= 0.1) & (x <= 0.3)
            ohms.append(0.2 / np.polyval(np.polyfit(x[near], y[near], 1), 0.2))
        figures.append((sets[0], resets[0], *ohms, *sets[1:], *resets[1:]))
    return np.median(figures, axis=0)[:4]


def with_labrc(voltage, current):
    results = analyse_switching(voltage, current).results
    assert results["switched_cycles"] == len(voltage)
    return [results[name] for name in ("v_set", "v_reset", "r_high", "r_low")]


def least_cpu_time(repeats, function, *arguments):
    times = []
    for _ in range(repeats):
        start = time.process_time()
        answer = function(*arguments)
        times.append(time.process_time() - start)
    return min(times), answer


def through_the_command(voltage, current, repeats):
    with tempfile.TemporaryDirectory() as folder:
        writer = RunWriter(Path(folder, "loops.h5"), {"procedure": "import"})
        table = writer.table("tables/imported", {"V": "V", "I": "A"})
        table.append({"V": voltage.ravel(), "I": current.ravel()})
        writer.close("finished")
        cost = min(
            measure(["-m", "labrc", "analyse", "switching", "loops.h5", "--json"], folder) for _ in range(repeats)
        )
    assert cost.status == 0
    print(f"labrc analyse switching   {cost.seconds:7.2f} s on the clock, {cost.megabytes:.0f} MB")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--loops", type=int, default=100_000)
    parser.add_argument("--points", type=int, default=312)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--no-command", action="store_true")
    asked = parser.parse_args()
    loops = invent_loops(asked.loops, asked.points)
    print(f"{asked.loops:,} loops of {asked.points} readings; medians of Vset, Vreset, Rhigh and Rlow")
    for function in (with_labrc, plain_script, barest_script):
        seconds, medians = least_cpu_time(asked.repeats, function, *loops)
        print(f"{function.__name__:25} {seconds:7.2f} s of CPU  ", *(f"{value:9.4g}" for value in medians))
    if not asked.no_command:
        through_the_command(*loops, asked.repeats)
    states = np.exp(np.random.default_rng(0).normal([8, 11], [0.1, 0.8], (1_000_000, 2))).T
    print(f"1,000,000 cycles of endurance: {least_cpu_time(asked.repeats, analyse_endurance, *states)[0]:.2f} s of CPU")


if __name__ == "__main__":
    main()
