"""Benches of an emulated Keithley 2600B, on a resistor or a transistor."""

import re
from contextlib import contextmanager
from pathlib import Path

from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation
from support.smus import RESISTOR, VOLTS, text_of

QUICK = {"settle": 1e-4, "integration": 2e-4}  # for steps of 1 ms


def keithley2600(number=26):
    return {"driver": "keithley2600", "address": f"GPIB0::{number}::INSTR", "timeout": 30.0}


def on_2600(channel="a", limits=VOLTS, instrument="smu", **keys):
    return {"instrument": instrument, "drive": channel, "read": channel} | limits | keys


def both_channels(**keys):
    """A resistor, `drain`, on channel A, and a gate on channel B."""
    return text_of({"smu": keithley2600()}, {"drain": on_2600(**keys), "gate": on_2600("b", **keys)}, RESISTOR)


def one_channel(**keys):
    return text_of({"smu": keithley2600()}, {"drain": on_2600(**keys)}, RESISTOR)


def template():
    return registry.read_toml("templates", "keithley2600").replace("timeout = 3.0", "timeout = 30.0")


def transistor():
    """The template, changed as its comment says."""
    head, gate = template().replace("terminals.top", "terminals.drain").split("# [terminals.gate]")
    return f"{head}[terminals.gate]" + re.sub(r"(?m)^# (?=\w+ =)", "", gate).replace('"rram"', '"sefet"')


@contextmanager
def served(*, resume=False, **sim):
    """The emulation of `both_channels`, and the address of its 2600B."""
    with Emulation(BenchFile(both_channels(), "2600B", sim=sim)).running(Path("served"), resume=resume) as emulation:
        yield emulation, emulation.replaced["smu"]["address"]
