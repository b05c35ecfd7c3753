"""The resistor that stands in for the sample when an acceptance test is rehearsed."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.devices.rc import charge_through_resistor

_SHORT_OHMS = 1.0


class Resistor(Device):
    """A resistor between the terminals `source` and `meter`, or from `source` to ground if those are the same."""

    class Settings(DeviceSettings):
        noise: NonNegativeFloat = Field(1e-4, description="Read noise as a share of the reading; 0.01 is 1 %.")
        ohms: PositiveFloat = Field(1e3, description="Its true resistance, ohm.")
        source: str = Field("top", description="The terminal that drives it.")
        meter: str = Field("top", description="The terminal that reads it.")
        reads_voltage: bool = Field(False, description="Whether the meter is a voltmeter that draws no current.")
        unconnected: list[str] = Field([], description="The bench's other terminals.")
        amplification: float = Field(1.0, description="By what the meter's true gain differs; -1 inverts it.")
        settling: NonNegativeFloat = Field(0.0, description="Time constant of the cables and the amplifier, s.")

    batch = 200_000

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self.inputs = self.outputs = tuple(dict.fromkeys([settings.source, settings.meter, *settings.unconnected]))
        vars(self)["has_memory"] = settings.settling > 0
        self._settled_volts = 0.0

    def respond(self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_]) -> Columns:
        volts = levels[self.settings.source]
        if self.has_memory:
            volts = charge_through_resistor(self._settled_volts, volts, seconds / self.settings.settling)
            self._settled_volts = float(volts[-1])
        return self._readings(volts[measured], self.settings.ohms)

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """What is read if the resistor is open or shorted. `ohmic` changes nothing."""
        ohms = {"open": np.inf, "ohmic": self.settings.ohms, "short": _SHORT_OHMS}[fault]
        return self._readings(levels[self.settings.source], ohms)

    def _readings(self, volts: NDArray[np.float64], ohms: float) -> Columns:
        settings = self.settings
        reading = volts * np.isfinite(ohms) if settings.reads_voltage else volts / ohms
        nothing = dict.fromkeys(self.outputs, np.zeros(len(volts)))
        return nothing | {settings.meter: settings.amplification * reading}
