"""Training the paper's surrogate on sampled points, and judging it on stretches that it never saw."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.learning.noise import NoiseModel
from labrc.learning.surrogate import Array, SurrogateNetwork

HIDDEN = (90,) * 5  # van de Ven et al. (2023)
BATCH, RATE, BETAS = 256, 1e-2, (0.95, 0.99)
STEPS, FEWEST_EPOCHS, MOST_EPOCHS = 20_000, 4, 400  # of a training whose length is not given
FEWEST_POINTS = 500
STRETCHES, HELD_STRETCHES = 300, 30
_REPEATED = 100  # points, and repeats of each, that are plenty to tell the noise
_CHUNK = 50_000  # points that are worked on at once, so that no copy grows with the run


@dataclass(frozen=True)
class TrainedSurrogate:
    """A network, and its currents beside the measured ones at the held-out points."""

    network: SurrogateNetwork
    measured: Array
    predicted: Array
    spans: Array  # of each output, over all points
    noise: NoiseModel | None  # None if too few points were repeated
    points: int  # that it was trained on


def train_surrogate(
    volts: Array,
    amperes: NDArray[Any],
    inputs: tuple[str, ...],
    outputs: tuple[str, ...],
    *,
    seed: int = 0,
    epochs: int | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> TrainedSurrogate:
    """Train a surrogate on sampled points, and test it on a tenth of them that is held out.

    Give the points in the order in which they were measured. None of them may be clipped.
    """
    _, firsts, groups = np.unique(_fingerprints(volts), return_index=True, return_inverse=True)
    if len(firsts) < FEWEST_POINTS:
        raise Refused(
            f"A surrogate needs at least {FEWEST_POINTS} different points that are not clipped, and there are "
            f"{len(firsts)}. Take some tens of thousands with dnpu-sample."
        )
    # A point counts once, or it could be on both sides. Whole stretches are held out, because on a wave a single
    # point is as good as known from its neighbours.
    firsts.sort()
    rng = np.random.default_rng(seed)
    held = (rng.permutation(STRETCHES) < HELD_STRETCHES)[np.arange(len(firsts)) * STRETCHES // len(firsts)]
    training, test = firsts[~held], firsts[held]
    ranges = np.column_stack([volts.min(axis=0), volts.max(axis=0)])
    if epochs is None:
        epochs = int(np.clip(round(STEPS * BATCH / len(training)), FEWEST_EPOCHS, MOST_EPOCHS))
    layers = _descend(volts, amperes, training, ranges, epochs, rng, on_progress)
    network = SurrogateNetwork(layers, inputs, outputs, ranges)
    predicted = np.concatenate([network(volts[test[at : at + _CHUNK]]) for at in range(0, len(test), _CHUNK)])
    spans = np.ptp(amperes, axis=0).astype(float)
    measured = amperes[test].astype(float)
    network = replace(network, errors=np.sqrt(np.mean((predicted - measured) ** 2, axis=0)))
    return TrainedSurrogate(network, measured, predicted, spans, _noise(amperes, groups), len(training))


def _fingerprints(volts: Array) -> NDArray[np.uint64]:
    """One number for each row, equal for equal rows. Sorting these is many times faster than sorting the rows."""
    prints = np.zeros(len(volts), np.uint64)
    for column in volts.T:
        prints = prints * np.uint64(0x9E3779B97F4A7C15) + np.round(column * 1e9).astype(np.int64).view(np.uint64)
    return prints


def _noise(amperes: NDArray[Any], groups: NDArray[np.intp]) -> NoiseModel | None:
    """The read noise, from the first repeats of the points that the run measured most often. None if too few."""
    counts = np.bincount(groups)
    often = [group for group in np.argsort(-counts, kind="stable")[:_REPEATED] if counts[group] > 1]
    repeats = np.full((_REPEATED, len(often), amperes.shape[1]), np.nan)
    for column, group in enumerate(often):
        rows = np.flatnonzero(groups == group)[:_REPEATED]
        repeats[: len(rows), column] = amperes[rows]
    return NoiseModel(repeats) if sum(counts[often] - 1) >= 10 else None


def _descend(
    volts: Array,
    amperes: NDArray[Any],
    rows: NDArray[np.intp],
    ranges: Array,
    epochs: int,
    rng: np.random.Generator,
    on_progress: Callable[[float], None],
) -> tuple[tuple[Array, Array], ...]:
    """Train the layers on these rows, by Adam on the squared error of standardised currents.

    The scaling ends up in the first and the last layer, so that the layers take volts and give amperes.
    """
    import torch

    middle, reach = ranges.mean(axis=1), np.diff(ranges).ravel() / 2
    some = amperes[rows[:: len(rows) // _CHUNK + 1]].astype(float)
    mean, spread = some.mean(axis=0), some.std(axis=0)
    layers = []
    for before, after in itertools.pairwise((volts.shape[1], *HIDDEN, amperes.shape[1])):
        start = (rng.uniform(-1, 1, shape) / math.sqrt(before) for shape in ((after, before), after))
        layers.append([torch.tensor(values, dtype=torch.float32, requires_grad=True) for values in start])
    steps = epochs * math.ceil(len(rows) / BATCH)
    optimiser = torch.optim.Adam([tensor for layer in layers for tensor in layer], betas=BETAS, fused=True)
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
