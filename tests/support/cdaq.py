"""The DNPU template, as an operator might edit it."""

import re
from pathlib import Path

import numpy as np

import labrc
from labrc import registry
from labrc.hardware.emulation import read_trace


def bench_file(*edits, readback=True, name="dnpu.toml"):
    text = registry.read_toml("templates", "dnpu")
    if not readback:
        text = re.sub(r', readback = "ai\d+"', "", text)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path(name).write_text(text, encoding="utf-8")
    return Path(name)


def emulated(*edits, readback=True, wiring=None, control=None, **sim):
    file = bench_file(*edits, readback=readback)
    return labrc.open_bench(file, emulate=True, wiring=wiring, sim=sim, control=control)


def scramble(steps, duration=0.0, seed=0, reach=1.1):
    """Three electrodes jumping over their whole range, as in a search."""
    levels = np.random.default_rng(seed).uniform(-reach, reach, (3, steps))
    return labrc.Stimulus(dict(zip(("e0", "e6", "e9"), levels, strict=True)), duration, read="e3")


def disconnect(bench):
    """Park and close the instruments, while their emulators live on."""
    bench._backend._access.close()


def connect_again(bench):
    bench._backend._access.open(bench.wiring)


def assert_safe(bench):
    trace = read_trace(bench.rack.file)
    assert trace.violations(bench.terminals) == []
    assert trace.away(bench.terminals) == []
    return trace
