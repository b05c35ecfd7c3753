"""A self-assembled nanowire network as an echo state network, after Goudarzi, Lakin, Stefanovic and Teuscher (2014).

The equations are reconstructed from their prose. The network is updated once a millisecond:

    x(t) = f(g * [(W + E(t)) x(t-1) + W_in u(t)])        f = tanh, or linear between -1 and 1
    W_in = v (+-1) + N(0, 1)                             g = 1, or U[0, 2] for each node

W has a share of non-zero entries and is scaled to its spectral radius. E(t) is N(0, sigma^2) on n of those entries,
drawn anew at each update. The paper leaves open whether the entries are also chosen anew, so `noisy_choice` offers
both. A dead node has lost all its connections. u is the voltages of `in0` to `in12`, and `nodes` reads x. Each pulse
above 0.5 V on the terminal `kill` kills one more node, so that a fault can be tried on demand.

The inputs draw no current in this model: no compliance is ever reached, and a current source is refused.
"""

from __future__ import annotations

from functools import cached_property
from typing import Any, Literal, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, NonNegativeInt, model_validator

from labrc_sim.device import Columns, Device, DeviceSettings

Array = NDArray[np.float64]
INPUTS = tuple(f"in{number}" for number in range(13))
UPDATE_SECONDS = 1e-3
MOST_UPDATES = 2000  # a longer step has long since settled


class Network(NamedTuple):
    """The weights that one seed gives a network."""

    input_weights: Array  # inputs x nodes
    links: NDArray[np.uint16]  # the target and the source of each weight
    weights: Array
    gains: Array
    wired: NDArray[np.bool_]  # the nodes that the readout reaches
    frailty: NDArray[np.intp]  # nodes die in the order of this rank


class NanowireNetwork(Device):
    """A random network of nodes that is updated at a fixed rate."""

    class Settings(DeviceSettings):
        nodes: int = Field(100, ge=2, le=2000, description="N.")
        weights: Literal["normal", "uniform", "identical"] = Field(
            "identical", description="Pattern of the weights W; the paper's base model has identical ones."
        )
        transfer: Literal["tanh", "linear"] = Field("tanh", description="Transfer function; linear saturates at 1.")
        variable_gain: bool = Field(False, description="Whether each node has its own gain, from 0 to 2.")
        radius: float = Field(0.1, ge=0, le=10, description="Spectral radius of W.")
        input_weight: float = Field(1.0, ge=0, le=100, description="Input coefficient v.")
        input_scale: float = Field(1.0, ge=0, le=100, description="A factor on all of W_in; the paper's is 1.")
        input_density: float = Field(1.0, gt=0, le=1, description="Share of input connections that exist.")
        density: float = Field(0.1, gt=0, le=1, description="Share of the entries of W that are not zero.")
        output_density: float = Field(1.0, gt=0, le=1, description="Share of nodes that are read; the rest read 0.")
        sigma: float = Field(0.1, ge=0, le=1e6, description="Standard deviation of the temporal noise on a weight.")
        noisy_weights: NonNegativeInt = Field(1, description="How many weights n get that noise at each update.")
        noisy_choice: Literal["each_update", "once"] = Field(
            "each_update", description="When those weights are chosen. The paper can be read either way."
        )
        dead: NonNegativeInt = Field(0, description="How many nodes die at dead_at.")
        dead_at: NonNegativeFloat = Field(0.0, description="Bench second.")

        @model_validator(mode="after")
        def _check_dead(self) -> Self:
            if self.dead > self.nodes:
                raise ValueError(f"dead = {self.dead} is more than the {self.nodes} nodes")
            return self

    has_memory = True
    batch = 5000
    floor = 0.1
    conductance = 0.05
    inputs = (*INPUTS, "kill")
    outputs = ("nodes",)

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self._make_up = make_up
        self._x = np.zeros(settings.nodes)
        self._seconds, self._killed, self._killing = 0.0, 0, False

    def respond(self, levels: Columns, seconds: Array, measured: NDArray[np.bool_]) -> Columns:
        """Update the network once for each millisecond of each row, and give the nodes' states at the measured rows."""
        from labrc_sim.devices.echo_state import advance

        s, net = self.settings, self.network
        times = np.cumsum(np.append(self._seconds, seconds))
        updates = np.minimum(np.diff(np.floor(times / UPDATE_SECONDS + 0.25)), MOST_UPDATES).astype(np.int64)
        high = np.append(self._killing, levels["kill"] > 0.5)
        killed = self._killed + np.cumsum(high[1:] & ~high[:-1])
        self._seconds, self._killed, self._killing = times[-1], killed[-1], high[-1]
        dead = killed + s.dead * (times[1:] > s.dead_at)
        volts = np.column_stack([levels[name] for name in INPUTS])
        bounds = [0, *(np.flatnonzero(np.diff(dead)) + 1), len(dead)]
        parts = []
        for rows in map(slice, bounds[:-1], bounds[1:]):
            alive = net.frailty >= dead[rows.start]
            self._x *= alive
            wiring = net.input_weights, net.links, net.weights, net.gains * alive, s.transfer == "linear"
            noise = s.noisy_weights if s.sigma else 0, s.noisy_choice == "each_update", s.sigma, self.rng, self._order
            parts.append(advance(volts[rows], updates[rows], *wiring, *noise, self._x))
        states = parts[0] if len(parts) == 1 else np.concatenate(parts)
        if not net.wired.all():
            states *= net.wired
        return {"nodes": states if measured.all() else states[measured]}

    @cached_property
    def network(self) -> Network:
        """The weights and the wiring of this sample, drawn on first use."""
        s, draw = self.settings, self._make_up
        shape = len(INPUTS), s.nodes
        input_weights = s.input_weight * draw.choice([-1.0, 1.0], shape) + draw.standard_normal(shape)
        input_weights *= s.input_scale * (draw.random(shape) < s.input_density)
        target, source = np.nonzero(draw.random((s.nodes, s.nodes)) < s.density)
        patterns: dict[str, Any] = {
            "normal": draw.standard_normal(len(source)),
            "uniform": draw.uniform(-1, 1, len(source)),
            "identical": np.ones(len(source)),
        }
        matrix = np.zeros((s.nodes, s.nodes))
        matrix[target, source] = patterns[s.weights]
        # Rounded, so that the network does not depend on the BLAS. One with no loop has no radius to scale by.
        radius = round(float(np.abs(np.linalg.eigvals(matrix)).max()), 6) or 1.0
        gains = draw.uniform(0, 2, s.nodes)
        return Network(
            input_weights,
            np.array([target, source], np.uint16),
            patterns[s.weights] * s.radius / radius,
            gains if s.variable_gain else np.ones(s.nodes),
            draw.permutation(s.nodes) < s.output_density * s.nodes,
            draw.permutation(s.nodes),
        )

    @cached_property
    def _order(self) -> NDArray[np.int64]:
        """The weights, with the noisy ones first. Chosen once, they belong to the sample and not to the run."""
        order = np.arange(len(self.network.weights), dtype=np.int64)
        return self._make_up.permutation(order) if self.settings.noisy_choice == "once" else order
