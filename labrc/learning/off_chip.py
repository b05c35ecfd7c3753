"""Off-chip training: gradient descent through clones of a surrogate, or through the paper's small networks.

All of it is in double precision and draws only from `rng`, so that another PC arrives at the same voltages.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from labrc.learning.input_layer import INPUT_LIMIT, Array, InputLayer
from labrc.learning.paper_training import PaperTraining
from labrc.learning.surrogate import SurrogateNetwork
from labrc.learning.vowel_data import FEATURES, VowelRecordings

BATCH = 256
READOUT_RATE, CLONE_RATE, LAYER_RATE = 0.3, 0.06, 0.04
WARM_UP = 0.25  # of the steps. Until the readout is good, the gradients that pass through it mislead
RIDGE = 1e-3
START = 0.5  # V. Controls start within this of the middle of their range
UNKNOWN_ERROR = 0.005  # of an output's range, for a network that does not know its own; usual for `labrc fit`


@dataclass(frozen=True)
class OffChipTraining:
    """The settings of one gradient descent, which `run` carries out.

    It starts from the input layer `layer`, which is trained too if `trainable`. `on_step` is told each loss.
    """

    training: VowelRecordings
    layer: InputLayer
    trainable: bool
    steps: int
    rng: np.random.Generator
    on_step: Callable[[float], None] = lambda _: None
    adds_noise: ClassVar[bool] = True  # to a surrogate's currents

    @property
    def clones(self) -> int:
        return len(self.layer.bias) // 2

    def run(self, clones: Callable[[Any], Any], parameters: Sequence[Any]) -> InputLayer:
        """Train the clones, whose `parameters` are changed in place, and return the input layer.

        It uses Adam on the cross-entropy of a linear readout behind `clones`.
        """
        import torch

        training, rng = self.training, self.rng
        dimensions = FEATURES if self.trainable else 2 * self.clones
        # In units of a vowel's own scatter, one rate suits all the weights of the input layer.
        centre, whiten = training.formants.mean(axis=0), np.linalg.inv(training.spread)
        size = np.linalg.norm(training.spread @ self.layer.weights, axis=0)
        weights = torch.tensor(training.spread @ self.layer.weights / size, requires_grad=self.trainable)
        offset = torch.tensor((centre @ self.layer.weights + self.layer.bias) / size, requires_grad=self.trainable)

        def features(part: VowelRecordings) -> Any:
            levels = (torch.tensor((part.formants - centre) @ whiten) @ weights + offset) * torch.tensor(size)
            outputs = clones(levels.clamp(-INPUT_LIMIT, INPUT_LIMIT).reshape(len(part), -1, 2).swapaxes(0, 1))
            return _whitened(outputs.swapaxes(0, 1).flatten(1))

        shape = features(training[:BATCH]).shape[1], len(training.vowels)
        readout, bias = (torch.tensor(np.zeros(each), requires_grad=True) for each in (shape, shape[1]))
        groups = [[readout, bias], parameters, [weights, offset]]
        optimiser = torch.optim.Adam([{"params": group} for group in groups], betas=(0.9, 0.99))
        for step in range(self.steps):
            done = step / self.steps
            warmth = min(done / WARM_UP, 1.0)
            rates = READOUT_RATE, warmth * CLONE_RATE, warmth * LAYER_RATE
            for group, rate in zip(optimiser.param_groups, rates, strict=True):
                group["lr"] = rate * (1 - done)
            batch = training.scattered(rng.integers(len(training), size=BATCH), dimensions, rng)
            loss = torch.nn.functional.cross_entropy(features(batch) @ readout + bias, torch.tensor(batch.labels))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            self.on_step(loss.item())
        if not self.trainable:
            return self.layer
        trained = whiten @ weights.detach().numpy() * size
        return InputLayer(trained, offset.detach().numpy() * size - centre @ trained)


def _whitened(features: Any) -> Any:
    """A batch with its mean and correlations taken out. Otherwise any move of a control would upset the readout."""
    import torch

    centred = features - features.mean(0)
    variance = centred.square().mean(0)
    scaled = centred / (variance + 1e-12 * variance.max() + 1e-40).sqrt()
    covariance = scaled.T @ scaled / len(scaled) + RIDGE * torch.eye(len(variance), dtype=torch.float64)
    return torch.linalg.solve_triangular(torch.linalg.cholesky(covariance), scaled.T, upper=False).T


@dataclass(frozen=True)
class SurrogateClones:
    """Copies of a surrogate network, each with its own trained control voltages.

    The network's inputs are the two data inputs and then the controls, within +-INPUT_LIMIT.
    """

    network: SurrogateNetwork
    errors: Array
    controls: Array  # clones x controls

    @classmethod
    def train(
        cls, network: SurrogateNetwork, descent: OffChipTraining | PaperTraining
    ) -> tuple[SurrogateClones, InputLayer]:
        """Train the control voltages of each clone by this descent, and return the clones and the input layer.

        A descent that adds noise gets as much as the surrogate's error, so that nothing leans on finer detail.
        """
        import torch

        rng, errors = descent.rng, network.errors
        if errors is None:
            errors = UNKNOWN_ERROR * np.ptp(
                network(rng.uniform(-INPUT_LIMIT, INPUT_LIMIT, (2000, len(network.inputs)))), axis=0
            )
        start = rng.uniform(-START, START, (descent.clones, len(network.inputs) - 2))
        module, controls = network.module(torch.float64), torch.tensor(start, requires_grad=True)

        def respond(levels: Any) -> Any:
            controls.data.clamp_(-INPUT_LIMIT, INPUT_LIMIT)
            currents = module(torch.cat([levels, controls[:, None].expand(-1, levels.shape[1], -1)], dim=2))
            if not descent.adds_noise:
                return currents
            return currents + torch.tensor(errors * rng.standard_normal(currents.shape))

        layer = descent.run(respond, [controls])
        return cls(network, errors, np.clip(controls.detach().numpy(), -INPUT_LIMIT, INPUT_LIMIT)), layer

    def __call__(self, levels: Array, rng: np.random.Generator | None = None) -> Array:
        """The currents, (clones, recordings, outputs). Given `rng`, they have the noise of the training."""
        controls = np.repeat(self.controls[:, None], levels.shape[1], axis=1)
        currents = self.network(np.concatenate([levels, controls], axis=2))
        return currents if rng is None else currents + self.errors * rng.standard_normal(currents.shape)


def with_standard_input_range(network: SurrogateNetwork, spans: dict[str, tuple[float, float]]) -> SurrogateNetwork:
    """The network with its inputs in the order of `spans`, each of which is mapped onto -INPUT_LIMIT to INPUT_LIMIT."""
    low, high = np.transpose(list(spans.values()))
    (weight, bias), *others = network.layers
    weight = weight[:, [network.inputs.index(name) for name in spans]]
    first = weight * (high - low) / (2 * INPUT_LIMIT), bias + weight @ (high + low) / 2
    ranges = np.tile([-INPUT_LIMIT, INPUT_LIMIT], (len(spans), 1))
    return replace(network, layers=(first, *others), inputs=tuple(spans), ranges=ranges)


@dataclass(frozen=True)
class SmallReluNetworks:
    """What the paper compares the device with: for each clone, one layer of ReLUs from two inputs to the outputs."""

    weights: Array  # clones x 2 x outputs
    bias: Array  # clones x 1 x outputs

    @classmethod
    def train(cls, outputs: int, descent: OffChipTraining | PaperTraining) -> tuple[SmallReluNetworks, InputLayer]:
        """Train the networks by this descent, and return them and the input layer."""
        import torch

        start = descent.rng.uniform(-1, 1, (descent.clones, 3, outputs))
        start[:, 2] *= 0.3  # so that each unit's kink starts among the data
        table = torch.tensor(start, requires_grad=True)
        layer = descent.run(lambda levels: (levels @ table[:, :2] + table[:, 2:]).relu(), [table])
        return cls(*np.split(table.detach().numpy(), [2], axis=1)), layer

    def __call__(self, levels: Array) -> Array:
        return np.maximum(levels @ self.weights + self.bias, 0.0)
