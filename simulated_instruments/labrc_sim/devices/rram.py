"""A filamentary oxide cell. It needs forming, its low resistance follows the compliance, and it wears out.

The model is phenomenological. Its state is x = ln g, the progress of forming f, and the damage D. With u across the
filament, in volts and seconds:

    I = g u + c u^3        V = u + Rs I        c = 20 µA/V^3, or 0 before forming
    r(U, w) = [exp((|u| - U) / w) - exp((0.25 - U) / w)] / 1 µs, or 0 up to |u| = 0.25
    h = 1 / (1 + (g / 60 µS)^2)                q = 1 / (1 + (g / 280 µS)^3)

    forming, u > 0:  df/dt = r(3.6 + phi, 0.08). At f = 1, g goes from 1 nS to 10 µS, and then stays in 0.5 µS to 10 mS
    SET, u > 0:      dx/dt = r(0.66 + delta + (0.15 + e1) h + e2 (1 - h), 0.016)
    RESET, u < 0:    dx/dt = -r(0.52 + delta + 0.655 q + 0.08 ln(1 + 280 µS / g) + e3 (1 - h) + e4 h + D^4, 0.016)
    drift:           dx/dt = -1e7 exp(-1.1 eV / kT) (1 - 0.5 µS / g)
    wear:            life dD = |dx| / 1e5 + (u I / 100 µW)^2 dt / 3000. At D = 1 there is no more RESET

delta, phi and the life differ between devices. e1 and e2 are drawn anew as each RESET begins, and e3 and e4 as each SET
does. SET and RESET were fitted to 100 loops that Tyler Hennen measured and published with py-ivtools. Forming, speed,
wear, drift and the spread between devices were chosen. Temperature affects only the drift, and no state is volatile.
"""

from __future__ import annotations

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.devices.constants import G_PRISTINE
from labrc_sim.sources import Array, Solution, Sources

_G_AFTER_FORMING = 250e-6  # S: what forming under a compliance of 100 µA leaves
_ROOM, _HOTTEST = 300.0, 700.0  # K: on a bench with no thermometer, and the most that the drift follows
_DRIFT_KELVIN = 1.1 / 8.617333e-5  # the drift's activation energy, over Boltzmann's constant


class FilamentaryCell(Device):
    """A memory cell whose state is the conductance of one filament."""

    class Settings(DeviceSettings):
        formed: bool = Field(False, description="Whether it starts formed, in its low resistance.")
        polarity: Literal[1, -1] = Field(1, description="1 if a positive voltage forms and sets it, -1 if a negative.")
        spread: NonNegativeFloat = Field(
            1.0, le=5, description="Scale of the device-to-device spread. The first device of seed 0 has none."
        )
        scatter: NonNegativeFloat = Field(1.0, le=2, description="Scale of the cycle-to-cycle scatter.")
        life: PositiveFloat = Field(1.0, description="How much wear it takes; 1 is some 7,000 cycles of 1 ms pulses.")
        series_resistance: NonNegativeFloat = Field(900.0, description="In series with the filament, ohm.")

    has_memory = True
    batch = 4000
    floor = 1e-9
    conductance = 50e-6
    inputs = outputs = ("top",)

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        seeds: Any = make_up.bit_generator.seed_seq
        scale = settings.spread * bool(np.any(seeds.entropy))
        offset, forming_offset, log_life = scale * make_up.normal(0.0, (0.03, 0.25, 0.5))
        life = settings.life * math.exp(log_life)
        self._cell = np.array([settings.series_resistance, offset, forming_offset, life, settings.scatter])
        x = math.log(_G_AFTER_FORMING if settings.formed else G_PRISTINE)
        self._state = np.array([x, settings.formed, 0.0, x, 1.0, 0.0, 0.0, 0.0, 0.0])
        # Apart from the read noise, so that one seed gives the same cycles on every instrument.
        (self._scatter,) = rng.spawn(1)

    def respond_to_sources(self, sources: Sources, seconds: Array, measured: NDArray[np.bool_]) -> Solution:
        from labrc_sim.devices.filament import advance

        sign, (volts, limits) = self.settings.polarity, sources.as_voltage_source("top")
        drift = 1e7 * math.exp(-_DRIFT_KELVIN / min(self.temperature or _ROOM, _HOTTEST))
        rows = (np.array(column, float) for column in (sign * volts, limits, seconds))
        amperes, across = sign * advance(*rows, self._cell, drift, self._state, self._scatter)[:, measured]
        return Solution({"top": amperes}, {"top": across})

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """The current of the faulty cell. `ohmic` is a resistor of 20 kohm, and `short` one of 1 ohm."""
        return {"top": levels["top"] * {"open": 0.0, "ohmic": self.conductance, "short": 1.0}[fault]}
