"""The PANI and Keithley 2400 templates, as an operator might edit them."""

from pathlib import Path

import labrc
from labrc import registry
from labrc.bench.control import Control

NOMINAL = {"spread": 0, "pulse_noise": 0, "threshold_spread": 0, "noise": 0}


def template(name, *edits):
    text = registry.read_toml("templates", name)
    for old, new in edits:
        assert old in text
        text = text.replace(old, new)
    Path(f"{name}.toml").write_text(text, encoding="utf-8")
    return Path(f"{name}.toml")


def emulated(name, *edits, **sim):
    return labrc.open_bench(template(name, *edits), emulate=True, sim=sim, control=Control())


def stop_at(bench, seconds):
    """Stop the run at this bench time, even in the middle of one of the emulated clock's jumps."""
    clock, wait = bench.rack.clock, bench.rack.clock.wait_until

    def wait_until(deadline, stop=None):
        if stop and clock.now() < seconds <= deadline:
            wait(seconds)
            bench.control.stop()
        return wait(deadline, stop)

    clock.wait_until = wait_until
