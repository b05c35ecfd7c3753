"""The SE-FET template, and its emulator as another program would reach it."""

from contextlib import contextmanager
from pathlib import Path

import pytest
import pyvisa

import labrc
from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.hardware.emulation import Emulation, read_trace

PATIENT = ("timeout = 3.0", "timeout = 30.0")  # so that a busy machine is not taken for a dead instrument


def bench_text(*edits):
    text = registry.read_toml("templates", "sefet")
    for old, new in (PATIENT, *edits):
        assert old in text
        text = text.replace(old, new)
    return text


def bench_file(*edits):
    Path("sefet.toml").write_text(bench_text(*edits), encoding="utf-8")
    return Path("sefet.toml")


def emulated(*edits, **sim):
    return labrc.open_bench(bench_file(*edits), emulate=True, sim=sim, control=Control())


def assert_safe():
    file = BenchFile.load("sefet.toml")
    trace, terminals = read_trace(file), file.wirings["default"]
    assert trace.violations(terminals) == []
    assert trace.away(terminals) == []
    return trace


def stopped_after(seconds, bench, stimulus):
    """The drain's readings of a shot that is stopped so long after now, by the bench's clock."""
    clock, control, kept = bench.rack.clock, bench.session.control, []
    moment, wait_until = clock.now() + seconds, clock.wait_until

    def stopping(deadline, stop=None):
        if stop and deadline >= moment:
            wait_until(moment)
            control.fail(labrc.Aborted("The test stopped it."))
            stop.set()
        return wait_until(deadline, stop)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(labrc.Aborted):
        patch.setattr(clock, "wait_until", stopping)
        bench.play(stimulus, lambda piece, _: kept.extend(piece["drain"]))
    control.forget_failure()
    return kept


@contextmanager
def served(**sim):
    """The emulation, and the address of its B2902A, whose clock jumps ahead whenever it is waited for."""
    with Emulation(BenchFile(bench_text(), "sefet", sim={"noise": 0} | sim)).running(Path("served")) as emulation:
        yield emulation, emulation.replaced["smu"]["address"]


def connect(address):
    assert "::127.0.0.1::" in address
    manager = pyvisa.ResourceManager("@py")
    return manager.open_resource(address, read_termination="\n", write_termination="\n", timeout=30_000)
