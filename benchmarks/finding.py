"""How long a search of many runs takes, beside opening each of them: `python benchmarks/finding.py [RUNS]`."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import h5py

import labrc


def timed(work, repeats=1):
    times = []
    for _ in range(repeats):
        start = time.perf_counter()
        result = work()
        times.append(time.perf_counter() - start)
    return min(times), result


def main(count):
    originals = [
        labrc.run("iv-sweep", bench="sim-cryostat", sample=f"S{n}", sim={"T": 80 + 10 * n}, points=21, meta={"n": n})
        for n in range(20)
    ]
    paths = [Path(f"data/day{n // 100}/{n}.h5") for n in range(count)]
    for number, path in enumerate(paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(originals[number % 20].path, path)

    def command(*flags):
        words = [sys.executable, "-m", "labrc", "find", "data", *flags]
        return len(subprocess.run(words, capture_output=True, check=True).stdout.splitlines())

    def by_h5py():
        found = 0
        for path in paths:
            with h5py.File(path) as file:
                found += file.attrs["sample"] == "S3"
        return found

    rows = {
        "the first search, which builds the index": timed(lambda: len(labrc.find("data", sample="S3"))),
        "labrc.find, one sample": timed(lambda: len(labrc.find("data", sample="S3")), 5),
        "labrc.find, by temperature and result": timed(
            lambda: len(labrc.find("data", where="T<100 and peak_current>1nA")), 5
        ),
        "labrc.find, every run": timed(lambda: len(labrc.find("data")), 3),
        "labrc find, one sample": timed(lambda: command("--sample", "S3", "--json"), 5),
        "labrc find, every run as a table": timed(command, 3),
        "labrc.open_run on each file": timed(lambda: sum(labrc.open_run(p).facts["sample"] == "S3" for p in paths)),
        "h5py on each file, for one attribute": timed(by_h5py),
    }
    for name, (seconds, found) in rows.items():
        print(f"{name:45} {seconds:8.3f} s  {found:6} found")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        os.environ["LABRC_HOME"] = folder
        os.chdir(folder)
        main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
        os.chdir(Path(folder).parent)
