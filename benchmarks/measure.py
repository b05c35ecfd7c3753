"""Wall time and peak memory of a Python command, from outside it."""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple


class Cost(NamedTuple):
    seconds: float
    megabytes: float  # NaN on Windows
    status: int


def measure(words: Sequence[str], folder: str | Path | None = None) -> Cost:
    """Through a small process in between, since Linux counts a parent's memory in its child's peak."""
    return Cost(*json.loads(subprocess.check_output([sys.executable, __file__, *words], cwd=folder)))


def _run(words: Sequence[str]) -> Cost:
    quiet = subprocess.DEVNULL
    start = time.perf_counter()
    with subprocess.Popen([sys.executable, *words], stdin=quiet, stdout=quiet, stderr=quiet) as process:
        if sys.platform == "win32":
            status = process.wait()
            return Cost(time.perf_counter() - start, float("nan"), status)
        _, status, usage = os.wait4(process.pid, 0)
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024, os.waitstatus_to_exitcode(status))


if __name__ == "__main__":
    print(json.dumps(_run(sys.argv[1:])))
