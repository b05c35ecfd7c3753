"""Importing a million rows, beside pandas.read_csv on the same file: as commands, and as calls in one process.

python benchmarks/importing.py [--rows 1000000] [--repeats 5] [--only clean ...]
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from labrc.files.importing.importer import import_file
from labrc.files.importing.roles import ColumnFlags
from labrc.files.tables import read_table, write_csv

SHOTS = ColumnFlags("time", drive=("gate",), read=("drain",))


def cases(clean):
    """Each form of the file, with what pandas has to be told about it and what labrc is asked for."""
    header, rows = clean.split(b"\r\n", 1)
    german = clean.replace(b",", b";").replace(b".", b",")
    middle = rows.index(b"\n", len(rows) // 2) + 1
    untidy = b"Cooldown 3\r\n" + header + b"\r\n" + rows[:middle] + b"\r\n# pause\r\n" + rows[middle:] + b"# end\r\n"
    return {
        "clean": (clean.replace(b"\r", b""), {}, ColumnFlags()),
        "crlf": (clean, {}, ColumnFlags()),
        "decimal-comma": (german, {"sep": ";", "decimal": ","}, ColumnFlags()),
        "spaces": (clean.replace(b" ", b"").replace(b",", b"  "), {"sep": r"\s+"}, ColumnFlags()),
        "untidy": (untidy, {"skiprows": 1, "comment": "#"}, ColumnFlags()),
        "shots": (clean.replace(b"\r", b""), {}, SHOTS),
    }


def best(repeats, calls, after):
    """The least wall time of each call. They take turns, so that they share whatever else the computer is doing."""
    times = np.empty((repeats, len(calls)))
    for repeat, column in np.ndindex(times.shape):
        start = time.perf_counter()
        calls[column]()
        times[repeat, column] = time.perf_counter() - start
        after()
    return times.min(axis=0)


def compare(path, keywords, asked, repeats):
    out = path.with_suffix(".h5")
    flags = ["--time", "time", "--drive", "gate", "--read", "drain"] if asked.read else []

    def python(*words):
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)

    calls = [
        lambda: python("-c", f"import pandas; pandas.read_csv({str(path)!r}, **{keywords!r})"),
        lambda: python("-m", "labrc", "import", path, "--out", out, *flags),
        lambda: pd.read_csv(path, **keywords),
        lambda: read_table(path.read_bytes(), path.name),
        lambda: import_file(path, out, asked),
    ]
    return best(repeats, calls, lambda: out.unlink(missing_ok=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--only", nargs="*")
    arguments = parser.parse_args()
    rng, rows = np.random.default_rng(0), arguments.rows
    columns = {"time": np.arange(rows) / 1000, "gate": rng.uniform(-3, 3, rows).round(4)}
    columns |= {"drain": rng.normal(0, 1e-6, rows), "leak": rng.normal(0, 1e-9, rows)}
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table.csv"
        write_csv(path, columns, {"time": "s", "gate": "V", "drain": "A", "leak": "A"})
        print(f"{'seconds':<15}as commands: pandas, import       as calls: pandas, reading alone, import")
        for name, (data, keywords, asked) in cases(path.read_bytes()).items():
            if name in (arguments.only or [name]):
                path.write_bytes(data)
                theirs, ours, call, read, whole = compare(path, keywords, asked, arguments.repeats)
                print(
                    f"{name:<15}{theirs:8.2f}{ours:8.2f} ({ours / theirs:.2f}x){call:14.2f}"
                    f"{read:8.2f} ({read / call:.2f}x){whole:8.2f} ({whole / call:.2f}x)",
                    flush=True,
                )


if __name__ == "__main__":
    main()
