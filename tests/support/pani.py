"""The PANI and Keithley 2400 templates, as an operator might edit them."""

import tomllib
from pathlib import Path

import tomli_w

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
            bench.session.control.stop()
        return wait(deadline, stop)

    clock.wait_until = wait_until


def single_memristor(driver, name="top", *edits):
    """A bench file with one PANI memristor on one source-measure unit, or on a simulated one."""
    own = registry.read_toml("templates", "pani-memristor")
    text = registry.read_toml("templates", driver) if driver in registry.entries("templates") else own
    bench, usual = tomllib.loads(text), tomllib.loads(own)
    (terminal,) = bench["terminals"].values()
    terminal |= {key: usual["terminals"]["top"][key] for key in ("range", "rest", "compliance", "settle")}
    if driver == "simulated":
        bench["instruments"] = {"smu": {"driver": driver}}
        terminal |= {"drive": True, "read": True}
    elif driver == "nidcpower":
        bench["instruments"] = {"smu": {"driver": driver, "resource": "<slot>", "model": "PXIe-4139"}}
        terminal |= {"drive": 0, "read": 0}
    bench |= {"terminals": {name: terminal | dict(edits)}, "device": usual["device"] | {"terminal": name}}
    Path("one.toml").write_text(tomli_w.dumps(bench), encoding="utf-8")
    return Path("one.toml")
