"""A resistor and a capacitor: a first-order low-pass filter, whose response is known exactly.

    source ── R ──┬── load
                  C
                 ─┴─

A sine of frequency f comes back multiplied by 1 / (1 + 2πi f R C). `load` gives the capacitor's voltage, and `source`
the current through the resistor. With `branches` above 1 there are further such filters on the same source,
`load2`, `load3` and so on, whose capacitors are 2, 3, ... times as large.
"""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings

Array = NDArray[np.float64]
_MOST_TIME_CONSTANTS = 300.0  # in one pass, since e to that power must still be a number
_SETTLED = 40.0  # time constants, after which nothing is left of the voltage before


class ResistorAndCapacitor(Device):
    """A capacitor that is charged through a resistor."""

    class Settings(DeviceSettings):
        noise: NonNegativeFloat = Field(0.0, description="Read noise as a share of the reading; 0.01 is 1 %.")
        resistance: PositiveFloat = Field(1e3, description="From the source to the load, ohm.")
        capacitance: PositiveFloat = Field(1e-6, description="From the load to ground, in farads.")
        branches: int = Field(1, ge=1, le=32, description="Filters side by side: `load`, `load2`, `load3` and so on.")

    has_memory = True
    batch = 200_000
    inputs = ("source",)

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self._volts = {f"load{number if number > 1 else ''}": 0.0 for number in range(1, settings.branches + 1)}
        self.outputs = (*self._volts, "source")

    def respond(self, levels: Columns, seconds: Array, measured: NDArray[np.bool_]) -> Columns:
        source, resistance, values = levels["source"], self.settings.resistance, {}
        for number, (name, volts) in enumerate(self._volts.items(), 1):
            path = charge_through_resistor(volts, source, seconds / (resistance * self.settings.capacitance * number))
            self._volts[name], values[name] = float(path[-1]), path[measured]
        return values | {"source": sum(source[measured] - volts for volts in values.values()) / resistance}

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """What the faulty filter reads.

        `open` breaks the resistor, `short` shorts the capacitor, and `ohmic` puts a second resistor in the capacitor's
        place.
        """
        source, share = levels["source"], {"open": 0.0, "short": 0.0, "ohmic": 0.5}[fault]
        amperes = source * (1 - share) * len(self._volts) / self.settings.resistance * (fault != "open")
        return dict.fromkeys(self._volts, source * share) | {"source": amperes}


def charge_through_resistor(volts: float, source: Array, time_constants: Array) -> Array:
    """The capacitor's voltage at the end of each row, in which the source is constant for so many time constants."""
    if (source == volts).all():
        return source.astype(float)
    steps = np.minimum(time_constants, _SETTLED)
    path, elapsed, first = np.empty(len(source)), np.cumsum(steps), 0
    while first < len(source):
        rows = slice(first, int(elapsed.searchsorted(elapsed[first] + _MOST_TIME_CONSTANTS)))
        growth = np.exp(np.cumsum(steps[rows]))
        path[rows] = (volts + np.cumsum(source[rows] * -np.expm1(-steps[rows]) * growth)) / growth
        volts, first = float(path[rows.stop - 1]), rows.stop
    return path
