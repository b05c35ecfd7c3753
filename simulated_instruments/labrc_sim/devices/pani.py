"""A two-layer perceptron of polyaniline memristors (Emelyanov et al. 2016): pairs, access switches and neurons.

A memristor has a slow and a fast oxidised share x in [0, 1]. With s(u) = 1 / (1 + exp(-u)) and V across it:

    dx/dt = s((V - 0.49) / 0.01) (1 - x) / tau - s((0.1 - V) / 0.01) x / tau_down - x / retention
    G = Gmin + (Gmax - Gmin) (0.7 x_slow + 0.3 x_fast)        I = G V        I_silver = Q d(0.7 x_slow + 0.3 x_fast)/dt
    neuron = 0.4 V s((R sum_i (G+_i - G-_i) V_i / 0.4 V - threshold) / width)

The paper gives the conductances, the time constants, the retention, the neuron, and the two redox potentials. The
0.7 / 0.3 split, the sharpness of the two onsets, Q, R and every spread are chosen.

A memristor sees its own terminal when that leaves +0.2 V, its synapse's input while x1 or x2 does, and else +0.2 V.
One that the bench does not wire is not on the board, which makes this the 2-2-1 board or the 2-3-1 one.
"""

from __future__ import annotations

import math
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from labrc.errors import unknown
from labrc.learning.perceptron import sigmoid
from labrc_sim.device import Columns, Device, DeviceSettings

Array = NDArray[np.float64]

REFERENCE, LOGIC_ONE, ONSET_WIDTH = 0.2, 0.4, 0.01  # V
HIDDEN = ("h1", "h2", "h3")
NEURONS = (*HIDDEN, "y")
SYNAPSES = (*(x + h for h in HIDDEN for x in ("x1", "x2")), *(h + "y" for h in HIDDEN))
MEMRISTORS = tuple(synapse + sign for synapse in SYNAPSES for sign in "pn")
_FIRST, _SECOND = slice(0, 12), slice(12, 18)  # the memristors of each layer
_OWN = ("g_max", "tau_slow", "tau_fast", "tau_down", "retention", "start")
_SHORT = 0.1  # S
_NEURON_FLOOR = 0.04  # V


class PaniBoard(Device):
    class Settings(DeviceSettings):
        g_min: PositiveFloat = Field(1e-7, description="Conductance when fully reduced, S.")
        g_max: PositiveFloat = Field(1e-5, description="Conductance when fully oxidised, S.")
        tau_slow: PositiveFloat = Field(400.0, description="Slow time constant of potentiation, s.")
        tau_fast: PositiveFloat = Field(40.0, description="Fast time constant of potentiation, s.")
        tau_down: PositiveFloat = Field(50.0, description="Time constant of depression, s.")
        fast_share: float = Field(0.3, ge=0, le=1, description="The share of the conductance that rises fast.")
        retention: PositiveFloat = Field(86_400.0, description="Time in which the state falls to 1/e at rest, s.")
        oxidation: float = Field(0.49, description="Onset of oxidation, V.")
        reduction: float = Field(0.1, description="Onset of reduction, V.")
        charge: NonNegativeFloat = Field(20e-6, description="Ionic charge that oxidises one device fully, C.")
        spread: float = Field(
            0.3, ge=0, le=1, description="Log-normal spread of the time constants; g_max has a third of it."
        )
        pulse_noise: float = Field(0.1, ge=0, le=1, description="Log-normal spread of the rates from pulse to pulse.")
        start: float | None = Field(None, ge=0, le=1, description="Oxidised share at the start; random if not given.")
        lifetime: PositiveFloat = Field(2.6e6, description="Typical time until a device dries into a resistor, s.")
        dried: str = Field("", description="Devices that are dry from the start, as in x1h1p,h2yn.")
        feedback: PositiveFloat = Field(2e6, description="Feedback resistance of the summing amplifiers, ohm.")
        threshold: float = Field(4.5, description="The weighted sum at which a neuron is half on.")
        threshold_spread: NonNegativeFloat = Field(0.15, description="Standard deviation of that between neurons.")
        width: PositiveFloat = Field(0.5, description="Width of a neuron's sigmoid, in the same units.")
        own: dict[str, dict[str, float]] = Field(
            {},
            description="Values of single memristors (g_max, tau_slow, tau_fast, tau_down, retention, start) and "
            "neurons (threshold), in place of the drawn ones. `labrc fit` writes them.",
        )

        @property
        def dry(self) -> list[str]:
            return self.dried.replace(",", " ").split()

        @model_validator(mode="after")
        def _check(self) -> Self:
            if self.g_min >= self.g_max:
                raise ValueError("g_min must be below g_max")
            for name in self.dry:
                if name not in MEMRISTORS:
                    raise ValueError(str(unknown("memristor to dry named", name, MEMRISTORS)).rstrip("."))
            for name, values in self.own.items():
                for key, value in values.items():
                    if key not in (_OWN if name in MEMRISTORS else ["threshold"] if name in NEURONS else []):
                        raise ValueError(
                            f"own.{name} has no {key}. Memristors have {', '.join(_OWN)}; neurons, threshold"
                        )
                    least = self.g_min if key == "g_max" else 0
                    if not (0 <= value <= 1 if key == "start" else value > least):
                        raise ValueError(f"own.{name}.{key} cannot be {value:g}")
            return self

    has_memory = True
    floor = 10e-9
    unwired = math.nan
    inputs = (*MEMRISTORS, "x1", "x2")
    outputs = (*MEMRISTORS, *NEURONS, "silver")

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        count = len(MEMRISTORS)
        scatter = np.exp(settings.spread * make_up.standard_normal((6, count)))
        self._up = 1 / (np.array([[settings.tau_slow], [settings.tau_fast]]) * scatter[:2])
        self._down = 1 / (settings.tau_down * scatter[2])
        self._leak = 1 / (settings.retention * scatter[3])
        self._swing = (settings.g_max - settings.g_min) * scatter[4] ** (1 / 3)
        self._thresholds = settings.threshold + settings.threshold_spread * make_up.standard_normal(len(HIDDEN) + 1)
        self._shares = np.array([1 - settings.fast_share, settings.fast_share])
        self.state = np.tile(make_up.random(count) if settings.start is None else [settings.start] * count, (2, 1))
        self._take_own(settings)
        self._dries = np.where(np.isin(MEMRISTORS, settings.dry), 0.0, settings.lifetime * scatter[5])
        fault, _, onset = settings.fault.partition("@")
        if fault == "ohmic":
            self._dries = np.minimum(self._dries, float(onset or 0))
        self._age = 0.0
        self._jitter, self._was_away = np.ones(count), np.zeros(count, bool)

    def respond(self, levels: Columns, seconds: Array, measured: NDArray[np.bool_]) -> Columns:
        wired, own, inputs = _columns(levels)
        running = (np.abs(inputs - REFERENCE) > 1e-4).any(axis=1, keepdims=True)
        selected = np.abs(own - REFERENCE) > 1e-4
        ends = self._age + np.cumsum(seconds)
        self._age = float(ends[-1])
        wet = np.clip(self._dries - (ends - seconds)[:, None], 0.0, seconds[:, None])
        jitter = self._pulse_jitter(selected)

        def evolve(layer: slice, fed: Array) -> tuple[Array, Array]:
            volts = np.where(running & ~selected[:, layer], fed, own[:, layer])
            return self._evolve(layer, volts, wet[:, layer], jitter[:, layer])

        # The first layer does not feel the second, so each can go through all the rows in turn.
        first, first_rate = evolve(_FIRST, np.tile(np.repeat(inputs, 2, axis=1), len(HIDDEN)))
        second, second_rate = evolve(_SECOND, np.repeat(self._hidden(first * wired[_FIRST], inputs), 2, axis=1))
        flow = np.hstack([first_rate, second_rate]) * (ends[:, None] < self._dries) * wired
        values = self._read((np.hstack([first, second]) * wired)[measured], own[measured], inputs[measured])
        return values | {"silver": self.settings.charge * flow[measured].sum(axis=1)}

    def floor_of(self, output: str) -> float:
        return _NEURON_FLOOR if output in NEURONS else self.floor

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """`ohmic` is every device dry, at the conductance that it had, which `respond` has seen to."""
        if fault == "ohmic":
            return healthy
        wired, own, inputs = _columns(levels)
        conductance = np.full(own.shape, _SHORT if fault == "short" else 0.0) * wired
        return self._read(conductance, own, inputs) | {"silver": np.zeros(len(own))}

    def _take_own(self, settings: Settings) -> None:
        rates = {"tau_slow": self._up[0], "tau_fast": self._up[1], "tau_down": self._down, "retention": self._leak}
        for name, values in settings.own.items():
            for key, value in values.items():
                if key == "threshold":
                    self._thresholds[NEURONS.index(name)] = value
                elif key == "start":
                    self.state[:, MEMRISTORS.index(name)] = value
                elif key == "g_max":
                    self._swing[MEMRISTORS.index(name)] = value - settings.g_min
                else:
                    rates[key][MEMRISTORS.index(name)] = 1 / value

    def _evolve(self, layer: slice, volts: Array, seconds: Array, jitter: Array) -> tuple[Array, Array]:
        """The conductances at the end of each row, and how fast the voltage is oxidising each device there."""
        settings = self.settings
        up = (jitter * sigmoid((volts - settings.oxidation) / ONSET_WIDTH))[:, None] * self._up[:, layer]
        down = (jitter * sigmoid((settings.reduction - volts) / ONSET_WIDTH) * self._down[layer])[:, None]
        rate = up + down + self._leak[layer]
        moved = -np.expm1(-rate * seconds[:, None])
        states, kept = moved * up / rate, 1 - moved
        state = self.state[:, layer]
        for row, share in zip(states, kept, strict=True):
            row += state * share
            state = row
        self.state[:, layer] = state
        shares = self._shares[:, None]
        oxidised, flow = (shares * states).sum(axis=1), (shares * (up * (1 - states) - down * states)).sum(axis=1)
        return settings.g_min + self._swing[layer] * oxidised, flow

    def _pulse_jitter(self, away: NDArray[np.bool_]) -> Array:
        """One factor for each time that a device leaves rest, however many rows it then stays away."""
        begins = away & ~np.vstack([self._was_away, away[:-1]])
        factors = np.vstack([self._jitter, np.ones(away.shape)])
        factors[1:][begins] = np.exp(self.settings.pulse_noise * self.rng.standard_normal(np.count_nonzero(begins)))
        latest = np.maximum.accumulate(begins * np.arange(1, len(away) + 1)[:, None])
        held = np.take_along_axis(factors, latest, axis=0)
        self._jitter, self._was_away = held[-1], away[-1]
        return np.where(away, held, 1.0)

    def _read(self, conductance: Array, own: Array, inputs: Array) -> dict[str, Any]:
        hidden = self._hidden(conductance[:, _FIRST], inputs)
        output = self._neurons((_differences(conductance[:, _SECOND]) * hidden).sum(axis=1), self._thresholds[-1])
        return dict(zip(self.outputs, [*(conductance * own).T, *hidden.T, output], strict=False))

    def _hidden(self, conductance: Array, inputs: Array) -> Array:
        pairs = _differences(conductance).reshape(len(inputs), len(HIDDEN), 2)
        return self._neurons((pairs * inputs[:, None]).sum(axis=2), self._thresholds[:-1])

    def _neurons(self, amperes: Array, threshold: Array) -> Array:
        return LOGIC_ONE * sigmoid((self.settings.feedback * amperes / LOGIC_ONE - threshold) / self.settings.width)


def _columns(levels: Columns) -> tuple[NDArray[np.bool_], Array, Array]:
    """Which memristors are on the board, their terminals' levels, and the inputs' levels."""
    volts = np.array([levels[name] for name in PaniBoard.inputs]).T
    absent = np.isnan(volts)
    volts[absent] = REFERENCE
    return ~absent[:, :-2].any(axis=0), volts[:, :-2], volts[:, -2:]


def _differences(conductance: Array) -> Array:
    return conductance[:, 0::2] - conductance[:, 1::2]
