"""A volatile two-terminal memristor, for rehearsing a bench with one source-measure unit. It is fitted to no device.

It is the SE-FET model with the gate tied to the source, and the drain as its one terminal, `top`. A positive voltage
above the threshold raises its conductance, which then decays; a negative one hastens the decay.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.devices.sefet import SolidElectrolyteFET
from labrc_sim.sources import Array, Solution, Sources

_GATE_AT_SOURCE: dict[str, Any] = {"polarity": -1, "coupling": 1.0, "hold_voltage": 0.45}


class Memristor(Device):
    """A memristor whose state fades when it is left alone."""

    class Settings(DeviceSettings):
        rate: PositiveFloat = Field(0.01, description="How fast a voltage above the threshold writes, 1/(V s).")
        threshold: float = Field(0.9, description="The voltage above which it is written, V.")
        lifetime: PositiveFloat = Field(60.0, description="Life of the state with no voltage, s.")
        g_off: PositiveFloat = Field(0.83e-6, description="Conductance at rest, S.")
        g_on: PositiveFloat = Field(1120e-6, description="Conductance that the full state adds, S.")

    has_memory = True
    batch, floor, conductance = SolidElectrolyteFET.batch, SolidElectrolyteFET.floor, SolidElectrolyteFET.conductance
    inputs = outputs = ("top",)

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        own = SolidElectrolyteFET.Settings(**settings.model_dump(), **_GATE_AT_SOURCE)
        self._transistor = SolidElectrolyteFET(own, make_up, rng)

    def respond_to_sources(self, sources: Sources, seconds: Array, measured: NDArray[np.bool_]) -> Solution:
        levels = {"gate": np.zeros(len(seconds)), "drain": sources.levels["top"]}
        limits = {"drain": sources.compliance["top"]} if sources.compliance else {}
        at_drain = Sources(levels, limits, ["drain"] * len(sources.current_sources))
        values, volts = self._transistor.respond_to_sources(at_drain, seconds, measured)
        return Solution({"top": values["drain"]}, {"top": volts["drain"]} if volts else {})

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """The current of the faulty device. `ohmic` is a resistor of 100 kohm, and `short` one of 1 ohm."""
        return {"top": levels["top"] * {"open": 0.0, "ohmic": self.conductance, "short": 1.0}[fault]}
