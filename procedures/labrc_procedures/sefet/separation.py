"""How well repeated readings tell words apart."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray

from labrc.learning import CHANCE_OF_FALSE_CREDIT

Floats = NDArray[np.float64]
APART = 4.0  # noise s.d. between two states, at which one reading in 44 falls nearer to the wrong one
_POOLED = 30  # degrees of freedom behind each estimate of the noise
_CHANCE = 1e-4  # the probability that noise alone passes for a difference between words, in one read


def separation(readings: Floats) -> tuple[int, float]:
    """How many words lie `APART` from one another, and the share of the repeats that are recognised as their word.

    `readings` is (words, repeats, reads). A repeat is recognised if it lies nearer to the mean of its own word's other
    repeats than to that of any other word. A word with a NaN is neither apart nor recognised.
    """
    from scipy.spatial import KDTree

    whole = readings[np.isfinite(readings).all(axis=(1, 2))]
    words, repeats, reads = whole.shape
    if not words:
        return 0, 0.0
    scaled = in_noise_units(whole)
    means = scaled.mean(axis=1)
    # Two means of the same state already lie this far apart, squared, by their own noise.
    radius = np.sqrt(APART**2 + 2 * reads / repeats)
    tree, covered, states = KDTree(means), np.zeros(words, bool), 0
    for word in np.argsort(means.sum(axis=1), kind="stable"):
        if not covered[word]:
            states += 1
            covered[tree.query_ball_point(means[word], radius)] = True
    right = 0
    for repeat in range(repeats):
        others = (means * repeats - scaled[:, repeat]) / (repeats - 1)
        right += int(np.sum(KDTree(others).query(scaled[:, repeat])[1] == np.arange(words)))
    return states, right / (len(readings) * repeats)


def depends_on_word(readings: Floats) -> bool:
    """Whether any read differs more between words than between repeats, by an F test.

    `readings` is (words, repeats, reads).
    """
    from scipy.special import fdtri

    words, repeats, _ = readings.shape
    between, within = repeats * readings.mean(axis=1).var(axis=0, ddof=1), readings.var(axis=1, ddof=1).mean(axis=0)
    within = np.maximum(within, (1e-9 * np.abs(readings).max()) ** 2)
    return bool((between > fdtri(words - 1, words * (repeats - 1), 1 - _CHANCE) * within).any())


def beats_guessing(readings: Floats, accuracy: float) -> bool:
    """Whether this accuracy of recognising words is more than guessing can explain, by a binomial test.

    `readings` is (words, repeats, reads). Each repeat is recognised by means of the others, so lucky guesses come in
    groups. The F test of `depends_on_word` must therefore agree.
    """
    from scipy.special import bdtrc

    words, repeats, _ = readings.shape
    whole = readings[np.isfinite(readings).all(axis=(1, 2))]
    by_chance = bdtrc(round(accuracy * words * repeats) - 1, words * repeats, 1 / words)
    return bool(len(whole) > 1 and by_chance < CHANCE_OF_FALSE_CREDIT and depends_on_word(whole))


def in_noise_units(readings: Floats) -> Floats:
    """The readings on a scale on which the noise is 1 everywhere, however it grows with the current.

    A few repeats say little about the noise, so it is pooled over readings of like size.
    """
    from scipy.ndimage import uniform_filter1d

    order = np.argsort(readings.mean(axis=1), axis=None)
    level, variance = readings.mean(axis=1).ravel()[order], readings.var(axis=1, ddof=1).ravel()[order]
    pooled = uniform_filter1d(variance, -(-_POOLED // (readings.shape[1] - 1)), mode="reflect")
    noise = np.sqrt(np.maximum(pooled, (1e-9 * np.abs(level).max()) ** 2 or 1.0))
    level, noise = np.r_[readings.min(), level, readings.max()], np.r_[noise[0], noise, noise[-1]]
    return np.interp(readings, level, np.r_[0.0, np.cumsum(2 * np.diff(level) / (noise[1:] + noise[:-1]))])
