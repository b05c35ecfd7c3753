from collections.abc import Mapping, Sequence

import pyvisa

import labrc


class BiasBox:
    """It only sets and reads. labrc does the timing, the ramps, the limits and the parking."""

    class Settings(labrc.Settings):
        address: str
        backend: str = ""

    Terminal = labrc.Terminal
    latency = 0.003  # seconds to set a level

    def __init__(self, setup: labrc.Setup) -> None:
        self.settings, self.link = setup.settings, None
        self.resources = (setup.settings.address,)  # locked while in use

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        if len(terminals) != 1 or not all(terminal.compliance for terminal in terminals.values()):
            raise labrc.Refused("The bias box serves one terminal, which needs a compliance.")

    def reading_time(self, senses: Sequence[labrc.Sense]) -> float:
        return 0.003

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> dict[str, str]:
        manager = pyvisa.ResourceManager(self.settings.backend)
        self.link = manager.open_resource(self.settings.address, read_termination="\n", write_termination="\n")
        for name, terminal in terminals.items():
            self.configure(name, terminal.sense)
        return {"identity": self.link.query("*IDN?")}

    def level(self, name: str) -> float:
        return float(self.link.query("VOLT?"))

    def configure(self, name: str, sense: labrc.Sense) -> None:
        self.compliance = float(self.link.query(f"LIM {sense.compliance};LIM?"))

    def set(self, name: str, volts: float) -> None:
        self.link.query(f"VOLT {volts};*OPC?")

    def read(self, names: Sequence[str]) -> list[tuple[float, bool]]:
        current = float(self.link.query("CURR?"))
        return [(current, abs(current) >= self.compliance)]

    def close(self) -> None:
        if self.link:
            self.link.close()
