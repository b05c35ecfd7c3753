"""Time, memory and size of `labrc plot` on large inputs: python benchmarks/figures.py [--points N]

The peer is what a user would write: read the same columns, and hand them all to matplotlib.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import labrc

PLAIN = """
import sys, labrc
from matplotlib.figure import Figure
out, table, x, y, style, *paths = sys.argv[1:]
figure = Figure(figsize=(3.4, 2.6), layout="constrained")
ax = figure.add_subplot()
for path in paths:
    columns = labrc.open_run(path).table(table)
    ax.plot(columns[x], columns[y], style, label=path)
ax.legend(loc="upper right")
figure.savefig(out, dpi=300)
"""
PATIENCE = 60.0  # seconds


def long_table(path, points, shape):
    class Long(labrc.Procedure):
        data = labrc.Table(voltage="V", current="A")
        plots = (labrc.Line(data, "voltage", "current", style="points" if shape == "cloud" else "line"),)

        def plan(self):
            return labrc.Plan(labrc.plateaus({"drain": [0.1]}, 0.1, "drain"))

        def execute(self):
            for start in range(0, points, 500_000):
                rows = np.arange(start, min(start + 500_000, points))
                noise = self.rng.normal(size=(2, len(rows)))
                x = {"trace": rows / points, "loops": np.sin(rows / 31.7), "cloud": noise[1]}[shape]
                self.record(
                    self.data, voltage=x, current=1e-9 * (np.sin(rows / 31.7 + 1) * 9 * (shape == "loops") + noise[0])
                )

    labrc.run(Long, bench="sim-sefet", out=path)


def measure(words, out):
    began, cpu, memory = time.perf_counter(), 0.0, 0
    child = psutil.Popen([sys.executable, *map(str, words)], stderr=subprocess.DEVNULL)
    while child.poll() is None:
        if time.perf_counter() - began > PATIENCE:
            child.kill()
            child.wait()
            return f"over {PATIENCE:.0f} s"
        try:
            cpu, memory = sum(child.cpu_times()[:2]), max(memory, child.memory_info().rss)
        except psutil.Error:
            break
        time.sleep(0.01)
    if child.wait():
        return "failed"
    sizes = f"{memory / 1e6:.0f} MB memory, {out.stat().st_size / 1e6:.2f} MB file"
    return f"{time.perf_counter() - began:.1f} s ({cpu:.1f} s CPU), {sizes}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--points", type=int, default=10_000_000)
    parser.add_argument("--no-peer", action="store_true")
    parser.add_argument("--keep", metavar="FOLDER", help="keep the runs and the figures there")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(asked.keep or scratch)
        cases = {}
        for name, procedure, parameters, columns in (
            ("sweeps", "iv-sweep", {"points": 2001, "dwell": 0.01}, ("curve", "voltage", "current", "-")),
            ("cells", "switching", {}, ("loops", "voltage", "current", "-")),
        ):
            paths = [folder / f"{name}{number}.h5" for number in range(50)]
            for number, path in enumerate(paths):
                if not path.exists():
                    labrc.run(procedure, seed=number, out=path, **parameters)
            cases[f"50 {name}"] = paths, columns, ["--by", "seed"]
        for shape in ("trace", "loops", "cloud"):
            if not (path := folder / f"{shape}.h5").exists():
                long_table(path, asked.points, shape)
            cases[f"{asked.points:,} points, {shape}"] = (
                [path],
                ("data", "voltage", "current", "," if shape == "cloud" else "-"),
                [],
            )
        if not (path := folder / "samples.h5").exists():
            with labrc.connect("sim-sefet", out=path) as bench:
                bench.play(labrc.sampled({"drain": np.sin(np.arange(asked.points) / 3e5)}, 1e5, "drain"))
        cases[f"{asked.points:,} samples"] = [path], ("samples", "time", "drain", "-"), []
        for name, (paths, columns, flags) in cases.items():
            for suffix in (".pdf", ".svg", ".png"):
                out = paths[0].with_suffix(suffix)
                print(
                    f"{name:26} {suffix}  {measure(['-m', 'labrc', 'plot', *paths, '--out', out, *flags], out)}",
                    flush=True,
                )
            if not asked.no_peer:
                out = folder / "plain.pdf"
                print(
                    f"{name:26} .pdf, plain matplotlib  {measure(['-c', PLAIN, out, *columns, *paths], out)}",
                    flush=True,
                )


if __name__ == "__main__":
    main()
