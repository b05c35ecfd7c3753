"""The off-chip training of van de Ven et al. (2023), as published: the baseline for `OffChipTraining`.

The paper leaves open the size of a batch and the unit of the currents. Here each output is standardised once, at the
start, so that the published rate suits any device.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np

from labrc.learning.input_layer import InputLayer
from labrc.learning.readout import Readout
from labrc.learning.vowel_data import VowelRecordings

PAPER_EPOCHS, RATE = 500, 5e-2
BATCHES = 4  # in an epoch


@dataclass
class PaperTraining:
    """The settings of the paper's training, which `run` carries out.

    It uses Adam on the clones and the readout together, and keeps the epoch with the lowest validation loss.

    After `run`, its readout is `readout`. `on_epoch` is told the training loss of each epoch's last batch.
    """

    training: VowelRecordings
    validation: VowelRecordings
    layer: InputLayer
    epochs: int
    rng: np.random.Generator
    on_epoch: Callable[[float], None] = lambda _: None
    readout: Readout = field(init=False)
    adds_noise: ClassVar[bool] = False

    @property
    def clones(self) -> int:
        return len(self.layer.bias) // 2

    def run(self, clones: Callable[[Any], Any], parameters: Sequence[Any]) -> InputLayer:
        """Train the clones and the readout, and return the input layer, which stays as it is.

        The `parameters` of `clones` are changed in place.
        """
        import torch

        def outputs(part: VowelRecordings) -> Any:
            return clones(torch.tensor(self.layer(part))).swapaxes(0, 1).flatten(1)

        def loss_of(part: VowelRecordings) -> Any:
            scores = (outputs(part) - centre) / spread @ weights + bias
            return torch.nn.functional.cross_entropy(scores, torch.tensor(part.labels))

        first = outputs(self.training).detach()
        centre, spread = first.mean(0), first.std(0) + 1e-2 * first.std(0).mean() + 1e-40
        shape = first.shape[1], len(self.training.vowels)
        weights, bias = (torch.tensor(np.zeros(each), requires_grad=True) for each in (shape, shape[1]))
        trained = [weights, bias, *parameters]
        optimiser = torch.optim.Adam(trained, lr=RATE)
        lowest, kept = np.inf, [each.detach().clone() for each in trained]
        for _ in range(self.epochs):
            for rows in np.array_split(self.rng.permutation(len(self.training)), BATCHES):
                optimiser.zero_grad()
                (loss := loss_of(self.training[rows])).backward()
                optimiser.step()
            self.on_epoch(loss.item())
            with torch.no_grad():
                if (held_out := round(loss_of(self.validation).item(), 7)) < lowest:
                    lowest, kept = held_out, [each.clone() for each in trained]
        for each, best in zip(trained, kept, strict=True):
            each.data = best
        scaled = (weights / spread[:, None]).detach().numpy()
        self.readout = Readout(scaled, bias.detach().numpy() - centre.numpy() @ scaled, 0.0)
        return self.layer
