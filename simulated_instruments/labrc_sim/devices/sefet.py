"""A solid-electrolyte FET: ions that the gate drives towards the channel, and that diffuse back.

One state x in [0, 1] is the share of the ions at the channel. In volts and seconds:

    v = polarity (V_G - coupling V_D)
    A = rate softness ln(1 + exp((v - threshold) / softness))       B = exp(-v / hold_voltage) / lifetime
    dx/dt = A (1 - x) - B x                                         I_D = V_D (g_off + g_on x^exponent)

lifetime, hold_voltage, exponent, g_off and g_on were fitted to five device figures in the text of Gaurav et al.
(2022): the decay time, the growth per pulse at two frequencies, the span of the currents and the reset. The rest were
chosen. The channel is linear in V_D, so output curves do not saturate.
"""

from __future__ import annotations

from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings

Floats = NDArray[np.float64]
SPREADS = {"rate": 0.2, "lifetime": 0.2, "g_on": 0.2, "exponent": 0.1}  # log-normal, from device to device
GATE_FLOOR = 1e-10  # A: as `floor`, for the gate, which is read on a finer range


class SolidElectrolyteFET(Device):
    class Settings(DeviceSettings):
        noise: NonNegativeFloat = Field(0.02, description="Noise of each reading and of each pulse's effect, a share.")
        spread: NonNegativeFloat = Field(
            1.0, le=5, description="Scale of the device-to-device spread. The first device of seed 0 has none."
        )
        polarity: Literal[1, -1] = Field(1, description="1 if a positive gate turns it on, -1 if a negative one does.")
        rate: PositiveFloat = Field(0.01, description="How fast the gate writes, 1/(V s).")
        threshold: float = Field(0.9, description="The drive above which the gate writes, V.")
        softness: PositiveFloat = Field(0.03, description="Width of that threshold, V.")
        lifetime: PositiveFloat = Field(6.83, description="Life of the state with no drive, s.")
        hold_voltage: PositiveFloat = Field(0.697, description="The drive that lengthens that life e times, V.")
        coupling: float = Field(0.5, description="Share of the drain voltage that acts against the gate's.")
        exponent: PositiveFloat = Field(1.27, description="Power of the state in the conductance.")
        g_off: NonNegativeFloat = Field(0.83e-6, description="Conductance at rest, S.")
        g_on: PositiveFloat = Field(1120e-6, description="Conductance that the full state adds, S.")
        leakage: NonNegativeFloat = Field(1e-9, description="Conductance of the gate insulator, S.")

    has_memory = True
    batch = 100_000
    floor = 1e-6
    conductance = 10e-6
    inputs = outputs = ("gate", "drain")

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        # The device that a bench starts with is the paper's. Every other seed and every neighbour differs from it.
        seeds: Any = make_up.bit_generator.seed_seq
        scale = settings.spread * bool(np.any(seeds.entropy))
        drawn = {key: getattr(settings, key) * make_up.lognormal(0.0, scale * sd) for key, sd in SPREADS.items()}
        self.own = settings.model_copy(update=drawn)
        self.state = 0.0
        self._gate, self._strength = 0.0, 1.0

    def respond(self, levels: Columns, seconds: Floats, measured: NDArray[np.bool_]) -> Columns:
        gate, drain = levels["gate"], levels["drain"]
        state = states(self.own, gate, drain, seconds, self.state, self._strengths(gate))
        self.state = float(state[-1])
        return {
            "gate": self.own.leakage * (gate - self.own.coupling * drain)[measured],
            "drain": drain_current(self.own, drain[measured], state[measured]),
        }

    def floor_of(self, output: str) -> float:
        return GATE_FLOOR if output == "gate" else self.floor

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """`ohmic` is a channel that the gate no longer moves. `short` puts 1 ohm from each terminal to the source."""
        if fault == "ohmic":
            return {"gate": healthy["gate"], "drain": self.conductance * levels["drain"]}
        return {name: levels[name] * (fault == "short") for name in self.outputs}

    def _strengths(self, gate: Floats) -> Floats:
        """Cycle-to-cycle noise: one draw for each pulse, into however many steps an instrument cuts it."""
        pulse = np.cumsum(np.diff(gate, prepend=self._gate) != 0)
        strengths = np.append(self._strength, self.rng.lognormal(0.0, self.settings.noise, pulse[-1]))
        self._gate, self._strength = float(gate[-1]), float(strengths[-1])
        return strengths[pulse]


def states(
    model: SolidElectrolyteFET.Settings,
    gate: Floats,
    drain: Floats,
    seconds: Floats,
    start: float = 0.0,
    strength: Floats | float = 1.0,
) -> Floats:
    """x at the end of each step, exactly, from x = `start`. `strength` multiplies A."""
    drive = model.polarity * (gate - model.coupling * drain)
    write = strength * model.rate * model.softness * np.logaddexp(0.0, (drive - model.threshold) / model.softness)
    total = write + np.exp(np.clip(-drive / model.hold_voltage, -300, 300)) / model.lifetime
    moved = -np.expm1(-total * seconds)
    steps = zip((1 - moved).tolist(), (moved * write / total).tolist(), strict=True)
    return np.fromiter(accumulate(steps, lambda x, step: step[0] * x + step[1], initial=start), float)[1:]


def drain_current(model: SolidElectrolyteFET.Settings, drain: Floats, state: Floats) -> Floats:
    """Into the drain, so it has the sign of the drain voltage."""
    return drain * (model.g_off + model.g_on * state**model.exponent)
