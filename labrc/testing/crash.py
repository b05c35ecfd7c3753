"""Killing the owner of an emulated bench, in a shot or while it holds a level, to see what becomes of the outputs."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labrc.bench.bench import open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from labrc.hardware.emulation import read_trace
from labrc.hardware.trace import Trace
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Stimulus

PATIENCE_SECONDS = 120.0
_KILL = 9  # on Windows, any number but Ctrl-C's and Ctrl-Break's ends the process outright


def kill_mid_shot(
    bench: str | Path | BenchFile,
    stimulus: Stimulus,
    after: float,
    *,
    guardian: bool = True,
    wiring: str | None = None,
    sim: Mapping[str, Any] | None = None,
) -> Trace:
    """Play in real time in another process, and kill that `after` so many seconds.

    Gives the trace once the guardian has done its work, or at once if `guardian` is false and it was killed too. The
    trace's channel "killed" has the moment.
    """
    return _kill(BenchFile.load(bench, {**(sim or {}), "realtime": True}), wiring, stimulus, after, guardian)


def kill_while_holding(bench: str | Path | BenchFile, levels: Levels, *, wiring: str | None = None) -> Trace:
    """The same for a process that holds these levels, and is doing nothing else."""
    return _kill(BenchFile.load(bench, {"realtime": True}), wiring, dict(levels), 0.0, True)


def _kill(file: BenchFile, wiring: str | None, task: Stimulus | Levels, after: float, guardian: bool) -> Trace:
    order = pickle.dumps((file.text, file.source, file.path, file.sim, wiring, task, after, guardian))
    victim = subprocess.run([sys.executable, "-m", __name__], input=order, capture_output=True)
    if abs(victim.returncode) != _KILL:
        raise AssertionError(f"The owner ended before it could be killed. {victim.stderr.decode(errors='replace')}")
    ownership, deadline = Rack(file, emulate=True).ownership(), time.monotonic() + PATIENCE_SECONDS
    while guardian and not ownership.notes()[0].get("rescued"):
        if time.monotonic() > deadline:
            log = (ownership.own_folder / "guardian.log").read_text(errors="replace")
            raise AssertionError(f"The guardian did not park the bench. {log}")
        time.sleep(0.05)
    ownership.wait_until_free(PATIENCE_SECONDS)
    return read_trace(file)


def _be_killed() -> None:
    text, source, path, sim, wiring, task, after, guardian = pickle.load(sys.stdin.buffer)
    with open_bench(BenchFile(text, source, path=path, sim=sim), wiring=wiring, emulate=True) as bench:
        emulation, ownership = bench.rack.emulation, bench.rack.ownership()
        assert emulation
        if not guardian:
            os.kill(ownership.notes()[0]["guardian"], _KILL)

        def kill() -> None:
            emulation.trace.write(emulation.clock.now(), {"killed": 1})
            os.kill(os.getpid(), _KILL)

        if not isinstance(task, Stimulus):
            bench.hold(task)
            kill()
        timer = threading.Timer(after, kill)
        timer.start()
        try:
            bench.play(task)
        finally:
            timer.cancel()


if __name__ == "__main__":
    _be_killed()
