"""Killing the owner of an emulated bench, in a shot or while it holds a level, to see what becomes of the outputs."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labrc.bench.acceptance.killing import kill_an_owner
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import read_trace
from labrc.hardware.trace import Trace
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Stimulus


def kill_mid_shot(
    bench: str | Path | BenchFile,
    stimulus: Stimulus,
    after: float,
    *,
    guardian: bool = True,
    wiring: str | None = None,
    sim: Mapping[str, Any] | None = None,
) -> Trace:
    """Play a stimulus on the emulated bench in another process, in real time, and kill that `after` so many seconds.

    Gives the trace once the guardian has done its work, or at once if `guardian` is false and it was killed too. The
    trace's channel "killed" has the moment.
    """
    kill_an_owner(BenchFile.load(bench, sim), wiring, stimulus, after, emulate=True, guardian=guardian)
    return read_trace(bench)


def kill_while_holding(bench: str | Path | BenchFile, levels: Levels, *, wiring: str | None = None) -> Trace:
    """Kill a process that holds these levels on the emulated bench and is doing nothing else.

    Gives the trace once the guardian has done its work, as `kill_mid_shot` does.
    """
    kill_an_owner(BenchFile.load(bench), wiring, dict(levels), 0.0, emulate=True)
    return read_trace(bench)
