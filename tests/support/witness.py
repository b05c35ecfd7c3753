"""A device that notes all that it is given, and benches of every kind of instrument in front of it."""

from pathlib import Path

import numpy as np
import tomli_w

import labrc
from labrc.bench import BenchFile
from labrc_sim.device import Device, Solution
from labrc_sim.sources import across
from support import plugins

OHMS = 1e4
KEITHLEY = {
    "driver": "pymeasure",
    "class_name": "pymeasure.instruments.keithley.Keithley2400",
    "line_frequency": 50.0,
    "latency": 0.005,
    "setup": {"source_mode": "voltage", "source_voltage_range": 20.0, "auto_zero_enabled": False},
}
ON_KEITHLEY = {
    "drive": "source_voltage",
    "read": "current",
    "enable_property": "source_enabled",
    "compliance_property": "compliance_current",
    "range_property": "current_range",
    "auto_range_property": "current_range_auto_enabled",
    "nplc_property": "current_nplc",
}
LIMITS = {"range": [-2.0, 2.0], "slew": "step", "compliance": 1e-3, "settle": 0.005, "integration": 0.02}


class Witness(Device):
    """A resistor from each of `a`, `b` and `c` to ground, and `out`, which carries a thousandth of their currents."""

    has_memory = True  # so that it is shown every step and every edge
    batch = 1  # so that a stop is heard after any step
    inputs = ("a", "b", "c")
    outputs = (*inputs, "out")

    def __init__(self, *given):
        super().__init__(*given)
        self.seconds, self.levels, self.limits = [], {n: [] for n in self.inputs}, {n: [] for n in self.inputs}

    def respond_to_sources(self, sources, seconds, measured):
        self.seconds += seconds.tolist()
        volts = {}
        for name in self.inputs:
            level, limit = sources.levels[name], sources.limit(name)
            self.levels[name] += level.tolist()
            self.limits[name] += limit.tolist()
            volts[name] = across(level, limit, name in sources.current_sources, 1 / OHMS)[measured]
        amperes = {name: column / OHMS for name, column in volts.items()}
        return Solution({**amperes, "out": sum(amperes.values()) / 1000}, volts)

    @property
    def starts(self):
        return np.cumsum([0.0, *self.seconds])[:-1]


def install(folder, monkeypatch, request):
    entry_points = {"labrc.devices": {"witness": "support.witness:Witness"}}
    plugins.install(folder, monkeypatch, request, entry_points, Path(__file__).parents[1])


def bench_text(instruments, terminals, **device):
    """A terminal's key that is None is left out."""
    terminals = {name: {k: v for k, v in table.items() if v is not None} for name, table in terminals.items()}
    tables = {"instruments": instruments, "terminals": terminals}
    return tomli_w.dumps({"device": {"model": "witness", "noise": 0.0, **device}, **tables})


def keithley(name):
    return KEITHLEY | {"address": f"<address of {name}>"}


def bench_of(instruments, terminals, **device):
    file = BenchFile(bench_text(instruments, terminals, **device), "the witness's bench")
    return labrc.open_bench(file, emulate=True)


def simulated(device=None, overhead=0.0, **terminals):
    """Each keyword is a terminal, with the keys in which it differs from `LIMITS`."""
    tables = {name: {"drive": True, "read": True} | LIMITS | keys for name, keys in terminals.items()}
    return bench_of({"smu": {"driver": "simulated", "overhead": overhead}}, tables, **device or {})


def on_keithleys(device=None, **terminals):
    """The same with an emulated 2400 for each terminal."""
    tables = {name: {"instrument": name} | ON_KEITHLEY | LIMITS | keys for name, keys in terminals.items()}
    return bench_of({name: keithley(name) for name in terminals}, tables, **device or {})


def witness_of(bench):
    (instrument,) = bench.rack.instruments.values()
    return instrument.specimen.device
