"""Benches of emulated Keithley 2400s and 2450s on their own drivers."""

import pytest

from labrc_sim.emulators.keithley2400 import Keithley2400
from labrc_sim.emulators.keithley2450 import Keithley2450
from labrc_sim.emulators.sourcemeter import SourceMeter
from support.smus import RESISTOR, VOLTS, text_of

EMULATORS = {"2400": Keithley2400, "2450": Keithley2450}
either_model = pytest.mark.parametrize("model", EMULATORS)
either_way = pytest.mark.parametrize("rule_out", ["", "all"])


def table(model, number=24, **keys):
    return {"driver": f"keithley{model}", "address": f"GPIB0::{number}::INSTR", "timeout": 30.0} | keys


def one(model, limits=VOLTS, settings=(), device=RESISTOR, **keys):
    terminal = {"drive": 1, "read": 1} | limits | keys
    return text_of({"smu": table(model, **dict(settings))}, {"drain": terminal}, device)


def pair(gate, drain, device):
    """The terminals of sim-sefet, each on an instrument of its own."""
    shared = VOLTS | {"drive": 1, "read": 1}
    leakage = {"compliance": 10e-6, "insulated": True, "integration": 0.002}
    terminals = {
        "gate": shared | {"instrument": "a", "range": [-5.0, 5.0]} | leakage,
        "drain": shared | {"instrument": "b", "range": [-2.0, 2.0]},
    }
    return text_of({"a": table(gate, 24), "b": table(drain, 18)}, terminals, device)


class Room:
    """`smu` is the emulator. Before labrc came it was sent the commands in `left`, and it has since `heard` these."""

    def __init__(self, monkeypatch, model):
        self.left, self.heard, self.prepare = [], [], lambda smu: None
        kind = EMULATORS[model]
        build, handle = SourceMeter.__init__, kind.handle

        def start(smu, *arguments):
            build(smu, *arguments)
            self.smu = smu
            for command in self.left:
                handle(smu, command)
            assert not smu.errors
            smu.clock.sleep(1.0)
            self.prepare(smu)
            self.came = smu.circuit.catch_up()

        monkeypatch.setattr(SourceMeter, "__init__", start)
        monkeypatch.setattr(kind, "handle", lambda smu, line: self.heard.append(line.strip()) or handle(smu, line))

    @property
    def changes(self):
        return [command for line in self.heard for command in line.split(";") if "?" not in command]
