"""A solid-electrolyte FET: ions that the gate drives towards the channel, and that diffuse back.

One state x in [0, 1] is the share of the ions at the channel. In volts and seconds:

    v = polarity (V_G - coupling V_D)
    A = rate softness ln(1 + exp((v - threshold) / softness))       B = exp(-v / hold_voltage) / lifetime
    dx/dt = A (1 - x) - B x                                         I_D = V_D (g_off + g_on x^exponent)

lifetime, hold_voltage, exponent, g_off and g_on were fitted to five device figures in the text of Gaurav et al.
(2022): the decay time, the growth per pulse at two frequencies, the span of the currents and the reset. The rest were
chosen. The channel is linear in V_D, so output curves do not saturate.

In compliance, and under a current source, V_G and V_D are the voltages at which the sources settle, and follow x.
"""

from __future__ import annotations

from functools import partial
from itertools import accumulate
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.sources import Solution, Sources, across, follow

Floats = NDArray[np.float64]
SPREADS = {"rate": 0.2, "lifetime": 0.2, "g_on": 0.2, "exponent": 0.1}  # log-normal, from device to device
GATE_FLOOR = 1e-10  # A: as `floor`, for the gate, which is read on a finer range


class SolidElectrolyteFET(Device):
    """A transistor whose channel remembers the gate's recent voltages."""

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

    def respond_to_sources(self, sources: Sources, seconds: Floats, measured: NDArray[np.bool_]) -> Solution:
        gate, drain, volts = sources.levels["gate"], sources.levels["drain"], {}
        strengths = self._strengths(gate)
        state = states(self.own, gate, drain, seconds, self.state, strengths)
        leak = self.own.leakage * (gate - self.own.coupling * drain)
        if sources.current_sources or (sources.compliance and self._passes_a_limit(sources, leak, state)):
            state, gate, drain = self._follow_sources(sources, seconds, strengths)
            leak = self.own.leakage * (gate - self.own.coupling * drain)
            volts = {"gate": gate[measured], "drain": drain[measured]}
        self.state = float(state[-1])
        values = {"gate": leak[measured], "drain": drain_current(self.own, drain[measured], state[measured])}
        return Solution(values, volts)

    def floor_of(self, output: str) -> float:
        return GATE_FLOOR if output == "gate" else self.floor

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """The currents of the faulty transistor.

        `ohmic` is a channel that the gate no longer moves. `short` puts 1 ohm from each terminal to the source.
        """
        if fault == "ohmic":
            return {"gate": healthy["gate"], "drain": self.conductance * levels["drain"]}
        return {name: levels[name] * (fault == "short") for name in self.outputs}

    def _passes_a_limit(self, sources: Sources, leak: Floats, state: Floats) -> bool:
        """Whether voltage sources that stayed at their levels would give too much current at any time."""
        drain, limits = np.abs(sources.levels["drain"]), sources.compliance
        if np.count_nonzero(np.abs(leak) > limits.get("gate", np.inf)):
            return True
        limit = limits.get("drain", np.inf)
        if not np.count_nonzero(drain * drain_current(self.own, 1.0, max(self.state, state.max())) > limit):
            return False
        highest = np.maximum(state, np.append(self.state, state[:-1]))  # x moves only one way within a row
        return bool((drain_current(self.own, drain, highest) > limit).any())

    def _follow_sources(self, sources: Sources, seconds: Floats, strengths: Floats) -> Floats:
        """The state x, V_G and V_D at the end of each row, where the voltages follow the state as in compliance."""
        own, state, ends = self.own, np.array(self.state), np.empty((3, len(seconds)))
        gate, drain = ((sources.levels[n], sources.limit(n), n in sources.current_sources) for n in self.inputs)

        def volts_at(row: int, state: Floats) -> Floats:
            at_drain = across(drain[0][row], drain[1][row], drain[2], drain_current(own, 1.0, state))
            at_gate = across(gate[0][row], gate[1][row], gate[2], own.leakage, own.coupling * at_drain)
            return np.array([at_gate, at_drain])

        def rates_at(row: int, volts: Floats) -> tuple[Floats, Floats]:
            return _rates(own, volts[0], volts[1], strengths[row])

        for row, duration in enumerate(seconds):
            state = follow(state, duration, partial(volts_at, row), partial(rates_at, row))
            ends[0, row], ends[1:, row] = state, volts_at(row, state)
        return ends

    def _strengths(self, gate: Floats) -> Floats:
        """The random factor on the writing rate in each row, which is the cycle-to-cycle noise.

        One is drawn for each pulse, into however many steps an instrument cuts it.
        """
        pulse = (gate != np.concatenate(([self._gate], gate[:-1]))).cumsum()
        strengths = np.concatenate(([self._strength], self.rng.lognormal(0.0, self.settings.noise, pulse[-1])))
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
    """The state x at the end of each step, solved exactly from x = `start`. `strength` multiplies the rate A."""
    write, total = _rates(model, gate, drain, strength)
    moved = -np.expm1(-total * seconds)
    steps = zip((1 - moved).tolist(), (moved * write / total).tolist(), strict=True)
    return np.fromiter(accumulate(steps, lambda x, step: step[0] * x + step[1], initial=start), float)[1:]


def _rates(
    model: SolidElectrolyteFET.Settings, gate: Floats, drain: Floats, strength: Floats | float
) -> tuple[Floats, Floats]:
    """The writing rate A and the total rate A + B, as the equations at the top of this file define them."""
    drive = model.polarity * (gate - model.coupling * drain)
    write = strength * model.rate * model.softness * np.logaddexp(0.0, (drive - model.threshold) / model.softness)
    return write, write + np.exp((drive / -model.hold_voltage).clip(-300.0, 300.0)) / model.lifetime


def drain_current(model: SolidElectrolyteFET.Settings, drain: Any, state: Any) -> Floats:
    """The channel's current at this drain voltage and state. It flows into the drain, so it has the voltage's sign."""
    amperes: Floats = drain * (model.g_off + model.g_on * state**model.exponent)
    return amperes
