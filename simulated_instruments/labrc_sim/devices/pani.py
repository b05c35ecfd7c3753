"""A two-layer perceptron of polyaniline memristors (Emelyanov et al. 2016): pairs, access switches and neurons.

A memristor has a slow and a fast oxidised share x in [0, 1]. With s(u) = 1 / (1 + exp(-u)) and V across it:

    dx/dt = s((V - 0.49) / 0.01) (1 - x) / tau - s((0.1 - V) / 0.01) x / tau_down - x / retention
    G = Gmin + (Gmax - Gmin) (0.7 x_slow + 0.3 x_fast)        I = G V        I_silver = Q d(0.7 x_slow + 0.3 x_fast)/dt
    neuron = 0.4 V s((R sum_i (G+_i - G-_i) V_i / 0.4 V - threshold) / width)

The paper gives the conductances, the time constants, the retention, the neuron, and the two redox potentials. The
0.7 / 0.3 split, the sharpness of the two onsets, Q, R and every spread are chosen.

A memristor sees its own terminal when that leaves +0.2 V, its synapse's input while x1 or x2 does, and else +0.2 V.
One that the bench does not wire is not on the board, which makes this the 2-2-1 board or the 2-3-1 one.
In compliance, and under a current source, V is the voltage at which the source settles, and follows G. The sources of
x1 and x2 carry the current of all the memristors that they feed.

With the setting `terminal`, it is one memristor on a terminal of that name, with no board around it.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from labrc.errors import unknown
from labrc.learning import sigmoid
from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.sources import Solution, Sources, across, follow

Array = NDArray[np.float64]

REFERENCE, LOGIC_ONE, ONSET_WIDTH = 0.2, 0.4, 0.01  # V
HIDDEN = ("h1", "h2", "h3")
NEURONS = (*HIDDEN, "y")
SYNAPSES = (*(x + h for h in HIDDEN for x in ("x1", "x2")), *(h + "y" for h in HIDDEN))
MEMRISTORS = tuple(synapse + sign for synapse in SYNAPSES for sign in "pn")
_BOARD_INPUTS = (*MEMRISTORS, "x1", "x2")
_FIRST, _SECOND = slice(0, 12), slice(12, 18)  # the memristors of each layer
_INPUTS = slice(18, 20)  # x1 and x2, which follow the memristors among the inputs
_FED_BY = np.tile([0, 0, 1, 1], len(HIDDEN))  # the input of each memristor of the first layer
_FEEDS = np.eye(2)[_FED_BY]
_OWN = ("g_max", "tau_slow", "tau_fast", "tau_down", "retention", "start")
_SHORT = 0.1  # S
_NEURON_FLOOR = 0.04  # V


class PaniBoard(Device):
    """The perceptron's board, with all its memristors and neurons."""

    class Settings(DeviceSettings):
        terminal: str = Field("", description="For one memristor with no board: the name of its terminal, as in top.")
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
            return [self.on_the_board(name) for name in self.dried.replace(",", " ").split()]

        def on_the_board(self, name: str) -> str:
            """The board's name for a memristor. A single one is computed as the first of a board with no others."""
            return MEMRISTORS[0] if name == self.terminal else name

        @model_validator(mode="after")
        def _check(self) -> Self:
            if self.g_min >= self.g_max:
                raise ValueError("g_min must be below g_max")
            for name in self.dry:
                if name not in MEMRISTORS:
                    raise ValueError(str(unknown("memristor to dry named", name, MEMRISTORS)).rstrip("."))
            for name, values in self.own.items():
                part = self.on_the_board(name)
                for key, value in values.items():
                    if key not in (_OWN if part in MEMRISTORS else ["threshold"] if part in NEURONS else []):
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
    inputs: tuple[str, ...] = _BOARD_INPUTS
    outputs = (*MEMRISTORS, *NEURONS, "silver")
    carries_current = frozenset(inputs)

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        if settings.terminal:
            self.inputs, self.outputs = (settings.terminal,), tuple(dict.fromkeys((settings.terminal, "silver")))
            self.carries_current = frozenset(self.inputs)
        count = len(MEMRISTORS)
        scatter = np.exp(settings.spread * make_up.standard_normal((6, count)))
        self._up = 1 / (np.array([[settings.tau_slow], [settings.tau_fast]]) * scatter[:2])
        self._down = 1 / (settings.tau_down * scatter[2])
        self._leak = 1 / (settings.retention * scatter[3])
        self._swing = (settings.g_max - settings.g_min) * scatter[4] ** (1 / 3)
        self._thresholds = settings.threshold + settings.threshold_spread * make_up.standard_normal(len(HIDDEN) + 1)
        self._shares = np.array([1 - settings.fast_share, settings.fast_share])
        self.state = np.tile(make_up.random(count) if settings.start is None else [settings.start] * count, (2, 1))
        self._apply_own_values(settings)
        self._dries = np.where(np.isin(MEMRISTORS, settings.dry), 0.0, settings.lifetime * scatter[5])
        fault, _, onset = settings.fault.partition("@")
        if fault == "ohmic":
            self._dries = np.minimum(self._dries, float(onset or 0))
        self._age = 0.0
        self._most_load = 2 * len(HIDDEN) * float(settings.g_min + self._swing.max())  # of any one source, S
        self._jitter, self._was_away = np.ones(count), np.zeros(count, bool)

    def respond_to_sources(self, sources: Sources, seconds: Array, measured: NDArray[np.bool_]) -> Solution:
        if not (name := self.settings.terminal):
            return self._respond(sources, seconds, measured)
        first = MEMRISTORS[0]
        limits = {first: sources.compliance[name]} if sources.compliance else {}
        alone = Sources(_alone(sources.levels[name]), limits, [first] if sources.current_sources else [])
        values, volts = self._respond(alone, seconds, measured)
        return Solution({"silver": values["silver"], name: values[first]}, {name: volts[first]} if volts else {})

    def _respond(self, sources: Sources, seconds: Array, measured: NDArray[np.bool_]) -> Solution:
        wired, levels = _columns(sources.levels)
        away = np.abs(levels - REFERENCE) > 1e-4
        for column in map(_BOARD_INPUTS.index, sources.current_sources):
            away[:, column] = levels[:, column] != 0
        fed = away[:, _INPUTS].any(axis=1, keepdims=True) & ~away[:, :-2]
        ends = self._age + seconds.cumsum()
        self._age = float(ends[-1])
        wet = (self._dries - (ends - seconds)[:, None]).clip(0.0, seconds[:, None])
        jitter, start = self._pulse_jitter(away[:, :-2]), self.state.copy()

        def evolve(layer: slice, feed: Array) -> tuple[Array, Array]:
            volts = np.where(fed[:, layer], feed, levels[:, layer])
            return self._evolve(layer, volts, wet[:, layer], jitter[:, layer])

        # The first layer does not feel the second, so each can go through all the rows in turn.
        first, first_rate = evolve(_FIRST, levels[:, _INPUTS].take(_FED_BY, axis=1))
        hidden = self._hidden(first * wired[_FIRST], levels[:, _INPUTS])
        second, second_rate = evolve(_SECOND, hidden.repeat(2, axis=1))
        conductance = np.concatenate([first, second], axis=1) * wired
        flow, volts = np.concatenate([first_rate, second_rate], axis=1), {}
        if sources.current_sources or np.abs(levels).max() * self._most_load > sources.least_limit():
            limits = np.column_stack([sources.limit(name) for name in _BOARD_INPUTS])
            forced = np.array([name in sources.current_sources for name in _BOARD_INPUTS])
            highest = np.maximum(conductance, np.vstack([self._conductance(start) * wired, conductance[:-1]]))
            if forced.any() or (np.abs(levels) * _loads(highest, fed) > limits).any():

                def settle(row: int, conductance: Array) -> Array:
                    volts: Array = across(levels[row], limits[row], forced, _loads(conductance, fed[row]))
                    return volts

                self.state = start
                conductance, flow, levels = self._follow_sources(settle, wired, fed, seconds, wet, jitter)
                volts = dict(zip(_BOARD_INPUTS, levels[measured].T, strict=True))
        flow = flow * (ends[:, None] < self._dries) * wired
        values = self._read(conductance[measured], levels[measured], fed[measured])
        return Solution(values | {"silver": self.settings.charge * flow[measured].sum(axis=1)}, volts)

    def floor_of(self, output: str) -> float:
        return _NEURON_FLOOR if output in NEURONS and not self.settings.terminal else self.floor

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        """What the faulty board reads.

        With `ohmic` every memristor is dry, at the conductance that it had. `respond_to_sources` has already seen to
        that.
        """
        if fault == "ohmic":
            return healthy
        left = _SHORT if fault == "short" else 0.0
        if name := self.settings.terminal:
            return {"silver": np.zeros(len(levels[name])), name: left * np.nan_to_num(levels[name])}
        wired, volts = _columns(levels)
        conductance = np.full((len(volts), len(wired)), left) * wired
        running = (np.abs(volts[:, _INPUTS] - REFERENCE) > 1e-4).any(axis=1, keepdims=True)
        return self._read(conductance, volts, np.asarray(running)) | {"silver": np.zeros(len(volts))}

    def _apply_own_values(self, settings: Settings) -> None:
        rates = {"tau_slow": self._up[0], "tau_fast": self._up[1], "tau_down": self._down, "retention": self._leak}
        for given, values in settings.own.items():
            name = settings.on_the_board(given)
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
        up, down, rate = self._rates(layer, volts, jitter)
        moved = -np.expm1(-rate * seconds[:, None])
        states, kept = moved * up / rate, 1 - moved
        state = self.state[:, layer]
        for row, share in zip(states, kept, strict=True):
            row += state * share
            state = row
        self.state[:, layer] = state
        return self._conductance(states, layer), self._flow(states, up, down)

    def _follow_sources(
        self,
        settle: Callable[[int, Array], Array],
        wired: NDArray[np.bool_],
        fed: NDArray[np.bool_],
        seconds: Array,
        wet: Array,
        jitter: Array,
    ) -> tuple[Array, Array, Array]:
        """Take the whole board through the rows while its voltages follow its conductances, as in compliance.

        It gives what `_evolve` does, and then the inputs' voltages, which `settle` computes for one row.
        """

        def volts_at(row: int, state: Array) -> Array:
            conductance = self._conductance(state) * wired
            volts = settle(row, conductance)
            hidden = self._hidden(conductance[None, _FIRST], volts[None, _INPUTS])[0]
            return np.where(fed[row], np.concatenate([volts[_INPUTS][_FED_BY], hidden.repeat(2)]), volts[:-2])

        def rates_at(row: int, volts: Array) -> tuple[Array, Array]:
            up, _, rate = self._rates(slice(None), volts[None], jitter[row])
            share = wet[row] / max(seconds[row], 1e-300)  # a device that dries within the row moves for less time
            return up[0] * share, rate[0] * share

        states = np.empty((len(seconds), *self.state.shape))
        for row, duration in enumerate(seconds):
            states[row] = self.state = follow(self.state, duration, partial(volts_at, row), partial(rates_at, row))
        conductance = self._conductance(states) * wired
        felt = np.array([volts_at(row, state) for row, state in enumerate(states)])
        flow = self._flow(states, *self._rates(slice(None), felt, jitter)[:2])
        return conductance, flow, np.array([settle(row, own) for row, own in enumerate(conductance)])

    def _rates(self, layer: slice, volts: Array, jitter: Array) -> tuple[Array, Array, Array]:
        """The rates of oxidation, of reduction, and of both together with the decay at rest.

        Each has the shape (rows, slow and fast, memristors), or broadcasts to it.
        """
        up = (jitter * sigmoid((volts - self.settings.oxidation) / ONSET_WIDTH))[:, None] * self._up[:, layer]
        down = (jitter * sigmoid((self.settings.reduction - volts) / ONSET_WIDTH) * self._down[layer])[:, None]
        return up, down, up + down + self._leak[layer]

    def _conductance(self, states: Array, layer: slice = slice(None)) -> Array:
        return self.settings.g_min + self._swing[layer] * self._weighted(states)

    def _flow(self, states: Array, up: Array, down: Array) -> Array:
        return self._weighted(up * (1 - states) - down * states)

    def _weighted(self, shares: Array) -> Array:
        """The slow and the fast share, added with their weights."""
        total: Array = (self._shares[:, None] * shares).sum(axis=-2)
        return total

    def _pulse_jitter(self, away: NDArray[np.bool_]) -> Array:
        """The random factor on each memristor's rates in each row.

        One is drawn each time that a memristor leaves rest, however many rows it then stays away.
        """
        begins = away & ~np.concatenate([self._was_away[None], away[:-1]])
        factors = np.concatenate([self._jitter[None], np.ones(away.shape)])
        factors[1:][begins] = np.exp(self.settings.pulse_noise * self.rng.standard_normal(np.count_nonzero(begins)))
        latest = np.maximum.accumulate(begins * np.arange(1, len(away) + 1)[:, None])
        held = factors[latest, np.arange(len(MEMRISTORS))]
        self._jitter, self._was_away = held[-1], away[-1]
        return np.where(away, held, 1.0)

    def _read(self, conductance: Array, volts: Array, fed: NDArray[np.bool_]) -> dict[str, Any]:
        hidden = self._hidden(conductance[:, _FIRST], volts[:, _INPUTS])
        output = self._neurons((_differences(conductance[:, _SECOND]) * hidden).sum(axis=1), self._thresholds[-1])
        amperes = _loads(conductance, fed) * volts
        return dict(zip((*_BOARD_INPUTS, *NEURONS), [*amperes.T, *hidden.T, output], strict=True))

    def _hidden(self, conductance: Array, inputs: Array) -> Array:
        pairs = _differences(conductance).reshape(len(inputs), len(HIDDEN), 2)
        return self._neurons((pairs * inputs[:, None]).sum(axis=2), self._thresholds[:-1])

    def _neurons(self, amperes: Array, threshold: Array) -> Array:
        return LOGIC_ONE * sigmoid((self.settings.feedback * amperes / LOGIC_ONE - threshold) / self.settings.width)


def _alone(levels: Array) -> Columns:
    """The levels of a board on which only the first memristor is wired."""
    return dict.fromkeys(_BOARD_INPUTS, np.full(len(levels), np.nan)) | {MEMRISTORS[0]: levels}


def _columns(levels: Columns) -> tuple[NDArray[np.bool_], Array]:
    """Which memristors are on the board, and the levels of all the inputs."""
    volts = np.array([levels[name] for name in _BOARD_INPUTS]).T
    absent = np.isnan(volts)
    volts[absent] = REFERENCE
    return ~absent[:, :-2].any(axis=0), volts


def _loads(conductance: Array, fed: NDArray[np.bool_]) -> Array:
    """The conductance that the source of each input sees: its own memristor, or all those that x1 or x2 feeds."""
    return np.concatenate([conductance, (conductance * fed)[..., _FIRST] @ _FEEDS], axis=-1)


def _differences(conductance: Array) -> Array:
    return conductance[:, 0::2] - conductance[:, 1::2]
