"""Killing a program that has a bench open, to see whether the guardian brings the outputs to rest."""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import threading
import time

from labrc.bench.bench import open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from labrc.bench.session import Session
from labrc.errors import InstrumentError
from labrc.hardware.ownership import Ownership
from labrc.instrument.conversation import overheard_in_other_programs, written_for_a_listener
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Stimulus

PATIENCE_SECONDS = 120.0
_VICTIM = "a program that was killed on purpose"
_KILL = 9  # on Windows, any number but Ctrl-C's and Ctrl-Break's ends the process outright


def kill_an_owner(
    file: BenchFile,
    wiring: str | None,
    task: Stimulus | Levels,
    after: float,
    *,
    emulate: bool,
    guardian: bool = True,
) -> float:
    """Have another process open the bench, and kill it `after` so many seconds of a stimulus, or as it holds levels.

    Returns the seconds from its death until its guardian had seen rest. If `guardian` is false, the guardian is killed
    first. An emulated bench runs in real time, and the channel "killed" of its trace records the moment of death.
    """
    file = BenchFile.load(file, {"realtime": True} if emulate else None)
    order = pickle.dumps((file.text, file.source, file.path, file.sim, wiring, task, after, emulate, guardian))
    with overheard_in_other_programs() as variables:
        command = [sys.executable, "-m", __name__]
        victim = subprocess.run(command, input=order, capture_output=True, env=os.environ | variables)
        died = time.monotonic()
        if abs(victim.returncode) != _KILL:
            last_words = victim.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise InstrumentError(f"The program ended before it could be killed: {last_words}")
        ownership = Rack(file, emulate=emulate).ownership()
        if guardian:
            _wait_for_rest(ownership)
        seconds = time.monotonic() - died
        ownership.wait_until_free(PATIENCE_SECONDS)
    return seconds


def _wait_for_rest(ownership: Ownership) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not (note := ownership.notes()[0]).get("rescued"):
        if time.monotonic() > deadline:
            raise InstrumentError(
                f"The guardian has not brought the outputs to rest: {note.get('failure') or 'it gave no reason'}. "
                f"Switch them off by hand. Its log is {ownership.own_folder / 'guardian.log'}."
            )
        time.sleep(0.02)


def _be_killed() -> None:
    """The main function of the other process: read the task from standard input, begin it, and kill this process."""
    text, source, path, sim, wiring, task, after, emulate, guardian = pickle.load(sys.stdin.buffer)
    bench = open_bench(BenchFile(text, source, path=path, sim=sim), wiring=wiring, emulate=emulate)
    with bench.open(Session(owner=_VICTIM)):
        if not guardian:
            os.kill(bench.rack.ownership().notes()[0]["guardian"], _KILL)

        def kill() -> None:
            if emulation := bench.rack.emulation:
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
    with written_for_a_listener(_VICTIM):
        _be_killed()
