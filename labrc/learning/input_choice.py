"""Choosing the electrodes that take the inputs. Pairs of electrodes differ widely in what they can be tuned to."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from labrc.learning.probes import representatives, shares_stood_for
from labrc.learning.thresholds import separation
from labrc.learning.trials import Array, Indices, highest

SETTINGS = 12
BEAM = 60


def screening_readings(electrodes: int) -> int:
    """How many readings `rank_inputs` takes on so many electrodes."""
    return SETTINGS * 3 * electrodes


def rank_inputs(
    x: Array, labels: Indices, electrodes: int, measure: Callable[[Array], Array], rng: np.random.Generator
) -> list[tuple[int, ...]]:
    """Choices of an electrode for each column of `x`, the most promising first.

    At a few random settings, each electrode in turn goes to both ends and the middle of its range. A choice is scored
    as if the curves of its electrodes added up, so one shot serves all the choices.

    measure: takes rows of levels between -1 and 1, and gives (rows, outputs) in deviations of the noise.
    """
    levels = np.tile(rng.uniform(-1, 1, (SETTINGS, 1, 1, electrodes)), (1, electrodes, 3, 1))
    levels[:, np.arange(electrodes), :, np.arange(electrodes)] = [-0.9, 0.0, 0.9]
    low, middle, high = np.moveaxis(measure(levels.reshape(-1, electrodes)).reshape(*levels.shape[:3], -1), 2, 0)
    slopes, bends = ((high - low) / 1.8)[..., None], ((high + low - 2 * middle) / 1.62)[..., None]
    x, labels = x[:2000], np.unique(labels[:2000], return_inverse=True)[1]
    points = representatives(x, labels, 16 + 2 * labels.max())
    shares = shares_stood_for(x, labels, points)
    choices: list[tuple[int, ...]] = [()]
    for inputs in range(1, x.shape[1] + 1):
        choices = [(*choice, more) for choice in choices[:BEAM] for more in range(electrodes) if more not in choice]
        along, scores = x[points, :inputs].T[:, None], []
        for choice in choices:
            sweeps = (slopes[:, choice] * along + bends[:, choice] * along**2).sum(axis=1)
            scores.append(np.sort(separation(sweeps, shares, 3.0, 0.8).max(axis=1))[-SETTINGS // 3 :].mean())
        choices = [choices[place] for place in highest(np.array(scores))]
    distinct: dict[frozenset[int], tuple[int, ...]] = {}
    for choice in choices:
        distinct.setdefault(frozenset(choice), choice)
    return list(distinct.values())
