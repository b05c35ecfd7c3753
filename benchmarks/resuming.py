"""The peak memory and the time of resuming and of replaying a large simulated run that was killed. Linux only.

python benchmarks/resuming.py --megabytes 1000
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from pymeasure.experiment import IntegerParameter

import labrc

STEPS = 2000
MEGABYTES_PER_SHOT = 3.3


class Large(labrc.Procedure):
    """Random levels on the nanowire network. With DIE set, the process dies before its last shot."""

    shots = IntegerParameter("Shots", default=2)
    states = labrc.Table(level="V", nodes="V")

    def stimulus(self, levels):
        return labrc.plateaus({"in0": levels}, 0.001, "nodes")

    def plan(self):
        return labrc.Plan(self.stimulus([-0.1, 0.1] * (STEPS // 2)), self.shots)

    def execute(self):
        for shot in range(self.shots):
            if shot == self.shots - 1 and os.environ.get("DIE"):
                os._exit(0)
            levels = self.rng.uniform(-0.1, 0.1, STEPS)
            self.record(self.states, level=levels, nodes=self.bench.play(self.stimulus(levels))["nodes"])


def measure(label, *words, **environment):
    start = time.perf_counter()
    command = [sys.executable, "-m", "labrc", *map(str, words)]
    process = subprocess.Popen(command, env=os.environ | environment, stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    seconds, status = time.perf_counter() - start, os.waitstatus_to_exitcode(status)
    print(f"{label:<8}{usage.ru_maxrss / 1000:7.0f} MB at most {seconds:7.1f} s   exit status {status}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=1000)
    shots = 1 + round(parser.parse_args().megabytes / MEGABYTES_PER_SHOT)
    with tempfile.TemporaryDirectory() as folder:
        cut, whole = Path(folder) / "cut.h5", Path(folder) / "whole.h5"
        measure("run", "run", __file__, "--bench", "sim-nanowire", "--shots", shots, "--out", cut, DIE="1")
        print(f"Its journal has {Path(f'{cut}.journal').stat().st_size / 1e6:.0f} MB.", flush=True)
        measure("resume", "resume", cut, "--procedure", __file__, "--out", whole)
        measure("replay", "replay", whole, "--procedure", __file__)


if __name__ == "__main__":
    main()
