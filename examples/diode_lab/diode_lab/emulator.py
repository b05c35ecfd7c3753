from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from labrc.hardware.emulation import Emulation
from labrc_sim.emulators import specimen_of
from labrc_sim.emulators.scpi.grammar import Number
from labrc_sim.emulators.scpi.instrument import ScpiInstrument
from labrc_sim.emulators.scpi.server import serve


class EmulatedBox(ScpiInstrument):
    identity = "DIODE LAB,BIAS BOX,1,1.0"

    def __init__(self, emulation: Emulation) -> None:
        super().__init__(emulation.clock)
        self.emulation = emulation
        self.setting(":VOLTage", "volts", Number(0.0, -5, 5))
        self.setting(":LIMit", "limit", Number(1e-3, 0, 0.1))
        self.command(":CURRent", query=lambda channel, arguments: self.current())
        self.values[1]["volts"] = emulation.levels_left.get("anode", 0.0)  # as a crashed owner left it

    def changed(self) -> None:
        self.emulation.trace.write(self.emulation.clock.now(), {"anode": self.values[1]["volts"]})

    def current(self) -> float:
        levels, limit = {"anode": np.array([self.values[1]["volts"]])}, self.values[1]["limit"]
        _, readings = specimen_of(self.emulation).drive(levels, np.zeros(1), np.ones(1, bool), ["anode"])
        return float(np.clip(readings["anode"][0], -limit, limit))


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[dict[str, str]]:
    with serve(EmulatedBox(emulation), emulation) as address:
        yield {"address": address, "backend": "@py"}
