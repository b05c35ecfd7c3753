"""Training the paper's surrogate on sampled points, and judging it on stretches that it never saw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.learning.surrogate import Array, Network

HIDDEN = (90,) * 5  # van de Ven et al. (2023)
BATCH, RATE = 256, 3e-3
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 20_000, 4, 400  # of a training whose length is not given
FEWEST_POINTS = 500
STRETCHES, HELD_EVERY = 100, 10
_CHUNK = 50_000  # points that are worked on at once, so that no copy grows with the run


@dataclass(frozen=True)
class Noise:
    """The scatter of repeated points: `rms` for each output, and over all of them share * sqrt(I^2 + floor^2)."""

    rms: Array
    share: float
    floor: float


@dataclass(frozen=True)
class Trained:
    """A network, and its currents beside the measured ones at the held-out points."""

    network: Network
    measured: Array
    predicted: Array
    spans: Array  # of each output, over all points
    noise: Noise | None  # None if no point was repeated
    points: int  # that it was trained on

    @property
    def errors(self) -> Array:
        """The RMS error of each output, which includes the noise of the held-out readings."""
        return np.sqrt(np.mean((self.predicted - self.measured) ** 2, axis=0))


def train_surrogate(
    volts: Array,
    amperes: NDArray[Any],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    *,
    seed: int = 0,
    epochs: int | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> Trained:
    """Train on points in the order in which they were measured. None of them may be clipped."""
    _, firsts, groups = np.unique(_fingerprints(volts), return_index=True, return_inverse=True)
    if len(firsts) < FEWEST_POINTS:
        raise Refused(
            f"A surrogate needs at least {FEWEST_POINTS} different points that are not clipped, and there are "
            f"{len(firsts)}. Take some tens of thousands with dnpu-sample."
        )
    # A point counts once, or it could be on both sides. Whole stretches are held out, because on a wave a single
    # point is as good as known from its neighbours.
    firsts.sort()
    held = np.arange(len(firsts)) * STRETCHES // len(firsts) % HELD_EVERY == HELD_EVERY // 2
    training, test = firsts[~held], firsts[held]
    ranges = np.column_stack([volts.min(axis=0), volts.max(axis=0)])
    if epochs is None:
        epochs = int(np.clip(round(STEPS * BATCH / len(training)), FEWEST_EPOCHS, MOST_EPOCHS))
    layers = _descend(volts, amperes, training, ranges, epochs, np.random.default_rng(seed), on_progress)
    network = Network(layers, inputs, outputs, ranges)
    predicted = np.concatenate([network(volts[test[at : at + _CHUNK]]) for at in range(0, len(test), _CHUNK)])
    spans = np.ptp(amperes, axis=0).astype(float)
    return Trained(network, amperes[test].astype(float), predicted, spans, _noise(amperes, groups), len(training))


def _fingerprints(volts: Array) -> NDArray[np.uint64]:
    """One number for each row, equal for equal rows. Sorting these is many times faster than sorting the rows."""
    prints = np.zeros(len(volts), np.uint64)
    for column in volts.T:
        prints = prints * np.uint64(0x9E3779B97F4A7C15) + np.round(column * 1e9).astype(np.int64).view(np.uint64)
    return prints


def _noise(amperes: NDArray[Any], groups: NDArray[np.intp]) -> Noise | None:
    from scipy.optimize import nnls

    repeated = np.bincount(groups)[groups] > 1
    _, groups, counts = np.unique(groups[repeated], return_inverse=True, return_counts=True)
    if counts.sum() - len(counts) < 10:
        return None
    values = amperes[repeated].astype(float)
    means = np.column_stack([np.bincount(groups, column) / counts for column in values.T])[groups]
    squares = (values - means) ** 2 * (counts / (counts - 1))[groups, None]
    rms = np.sqrt(squares.mean(axis=0))
    if not (unit := rms.max()) > 1e-9 * np.abs(means).max():
        return Noise(np.zeros_like(rms), 0.0, 0.0)
    # The variance is a line in the square of the current. Each square scatters as much as it is large, so reweight.
    terms, target = np.column_stack([(means.ravel() / unit) ** 2, np.ones(means.size)]), squares.ravel() / unit**2
    expected = np.ones(len(target))
    for _ in range(5):
        line = nnls(terms / expected[:, None], target / expected)[0]
        expected = terms @ line + 1e-9
    share = max(math.sqrt(line[0]), 1e-4)  # never 0, so that noise=0 on the bench silences a constant noise too
    return Noise(rms, share, float(unit * math.sqrt(line[1]) / share))


def _descend(
    volts: Array,
    amperes: NDArray[Any],
    rows: NDArray[np.intp],
    ranges: Array,
    epochs: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> tuple[tuple[Array, Array], ...]:
    """Adam on the squared error of standardised currents. The scaling ends up in the first and the last layer."""
    import torch

    middle, reach = ranges.mean(axis=1), np.diff(ranges).ravel() / 2
    some = amperes[rows[:: len(rows) // _CHUNK + 1]].astype(float)
    mean, spread = some.mean(axis=0), some.std(axis=0)
    layers = []
    for before, after in itertools.pairwise((volts.shape[1], *HIDDEN, amperes.shape[1])):
        start = (rng.uniform(-1, 1, shape) / math.sqrt(before) for shape in ((after, before), after))
        layers.append([torch.tensor(values, dtype=torch.float32, requires_grad=True) for values in start])
    steps = epochs * math.ceil(len(rows) / BATCH)
    optimiser = torch.optim.Adam([tensor for layer in layers for tensor in layer], fused=True)
    batches = (batch for _ in range(epochs) for batch in np.array_split(rng.permutation(rows), steps // epochs))
    for step, batch in enumerate(batches):
        optimiser.param_groups[0]["lr"] = RATE * min((step + 1) / (0.05 * steps), 1.0) * (1 - step / steps)
        values = torch.from_numpy((volts[batch] - middle) / reach).float()
        for layer in layers[:-1]:
            values = torch.nn.functional.linear(values, *layer).relu_()
        wanted = torch.from_numpy((amperes[batch] - mean) / np.where(spread > 0, spread, 1.0)).float()
        optimiser.zero_grad()
        torch.nn.functional.mse_loss(torch.nn.functional.linear(values, *layers[-1]), wanted).backward()
        optimiser.step()
        if step % 100 == 0:
            on_progress(step / steps)
    first, *hidden, last = ([tensor.detach().double().numpy() for tensor in layer] for layer in layers)
    return (
        (first[0] / reach, first[1] - first[0] @ (middle / reach)),
        *((weight, bias) for weight, bias in hidden),
        (last[0] * spread[:, None], last[1] * spread + mean),
    )
