"""A classification task: its examples, how they are split and scaled, and the linear control."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused
from labrc.learning.readout import Readout, fit_logistic
from labrc.learning.thresholds import interval_readout

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
MOST_CLASSES, MOST_FEATURES = 100, 1000
MOST_TESTED, MOST_TRAINED = 2000, 20_000  # further rows of a large table are not used
FEWEST_TO_SPLIT = 20  # a smaller table is a truth table: all of it is trained on, and all of it is checked
FEWEST_CHECK_READINGS = 100  # of such a table


def ring_examples(count: int = 5000, gap: float = 0.5, seed: int | np.random.Generator = 0) -> tuple[Array, Indices]:
    """The ring of brains-py, as points and labels: class 0 within a radius of (1 - gap) / 2, and class 1 around it."""
    if not 0 <= gap < 1:
        raise Refused(f"The ring's gap cannot be {gap:g}. Give 0 or more, and less than 1.", parameter="gap")
    rng = np.random.default_rng(seed)
    labels, angles = rng.permutation(np.arange(count) % 2), rng.uniform(0, 2 * np.pi, count)
    radii = labels[:, None] * (1 + gap) / 2 + rng.uniform(0, (1 - gap) / 2, (count, 2))  # one for each coordinate
    return radii * np.column_stack([np.cos(angles), np.sin(angles)]), labels


@dataclass(frozen=True)
class Examples:
    """The examples of a task: rows of features, and the index of each row's class in `classes`."""

    x: Array
    labels: Indices
    classes: NDArray[Any]

    @classmethod
    def checked(cls, x: ArrayLike, labels: ArrayLike) -> Examples:
        """Make examples from the user's features and labels, or raise `Refused` and say what is wrong with them."""
        features, given = as_features(x), np.asarray(labels)
        given = given[:, 0] if given.ndim == 2 and given.shape[1] == 1 else given
        if given.shape != (len(features),):
            raise Refused(f"There are {len(features)} examples, and labels of the shape {given.shape}. Give one each.")
        if missing := [row for row, label in enumerate(given.tolist()) if str(label) in ("nan", "None", "<NA>", "")]:
            raise Refused(f"Example {missing[0]} has no label. Give it one, or leave it out.")
        classes, numbers = np.unique(given.astype(str) if given.dtype == object else given, return_inverse=True)
        if given.dtype == object:  # the labels as they were given, also if they are of mixed types
            classes = given[np.unique(numbers, return_index=True)[1]]
        if len(classes) < 2:
            raise Refused(f"Every example has the label {classes.tolist()[0]!r}. Give at least two classes.")
        if len(classes) > MOST_CLASSES or (len(given) >= FEWEST_TO_SPLIT and len(classes) > len(given) / 2):
            raise Refused(
                f"The {len(given)} examples have {len(classes)} different labels. Give the column that holds their "
                f"classes, of which there may be {MOST_CLASSES}, with a few examples each."
            )
        if not np.ptp(features, axis=0).any():
            raise Refused("All the examples have the same features, so nothing can tell their classes apart.")
        return cls(features, numbers, classes)

    def split(self, test_share: float, rng: np.random.Generator) -> tuple[Indices, Indices, bool]:
        """Rows to train on and rows to check, in a random order, and whether those are held out.

        Each class gives the same share of its rows to the check.
        """
        if not 0 <= test_share <= 0.9:
            raise Refused(f"test_share cannot be {test_share:g}. Give 0 to 0.9.", parameter="test_share")
        order = rng.permutation(len(self.labels))
        if len(order) < FEWEST_TO_SPLIT or not test_share:
            repeats = -(-FEWEST_CHECK_READINGS // len(order))
            return self._with_every_class(order), np.tile(order[:MOST_TESTED], repeats), False
        share, is_held = min(test_share, MOST_TESTED / len(order)), np.zeros(len(order), bool)
        for label in range(len(self.classes)):
            places = np.flatnonzero(self.labels[order] == label)
            is_held[places[: min(max(round(share * len(places)), 1), len(places) - 1)]] = True
        return self._with_every_class(order[~is_held]), order[is_held], True

    def _with_every_class(self, rows: Indices) -> Indices:
        """The first `MOST_TRAINED` of these rows, and the first row of any class that is not among them."""
        firsts = np.unique(self.labels[rows], return_index=True)[1]
        return rows[np.union1d(np.arange(min(len(rows), MOST_TRAINED)), firsts)]


def as_features(x: ArrayLike) -> Array:
    """A table of finite numbers with a row for each example, or `Refused`."""
    if hasattr(x, "m_as"):
        raise Refused("Give the examples as plain numbers, as in x.m_as('V').")
    try:
        features: Array = np.ma.filled(np.ma.asarray(x, float), np.nan)
    except (TypeError, ValueError):
        raise Refused("The examples must be a table of numbers, with a row for each. Leave text out.") from None
    features = features[:, None] if features.ndim == 1 else features
    if features.ndim != 2 or not features.size or features.shape[1] > MOST_FEATURES:
        raise Refused(f"The examples have the shape {features.shape}. Give rows of 1 to {MOST_FEATURES} features.")
    if not (np.abs(features) < 1e100).all():
        row = np.argmin((np.abs(features) < 1e100).all(axis=1))
        raise Refused(f"Example {row} holds NaN, infinity or a number beyond 1e100. Leave it out.")
    return features


@dataclass(frozen=True)
class InputScaling:
    """The linear map from features to inputs between -1 and 1. What lies beyond the examples is taken to their edge."""

    weights: Array  # features x inputs
    bias: Array

    def __call__(self, x: Array) -> Array:
        return np.clip(x @ self.weights + self.bias, -1, 1).round(7)

    @classmethod
    def fit(cls, examples: Examples, training: Indices, inputs: int) -> InputScaling:
        """Fit the map so that the examples span -1 to 1 on each input.

        Each feature gets an input of its own. If there are too few inputs, they get the directions that part the
        training classes best.
        """
        x = examples.x
        axes = (
            np.eye(inputs) if inputs == x.shape[1] else _best_directions(x[training], examples.labels[training], inputs)
        )
        low, high = (x @ axes).min(axis=0), (x @ axes).max(axis=0)
        width = np.where(high > low, high - low, np.inf)
        return cls(2 * axes / width, -(high + low) / width)


def _best_directions(x: Array, labels: Indices, count: int) -> Array:
    """The `count` directions in the space of the features along which the classes differ most, as columns.

    Differences in their means count first, and then differences in their spreads, such as a ring's classes have.
    """
    spread = np.where(x.std(axis=0) > 0, x.std(axis=0), np.inf)
    standard = (x - x.mean(axis=0)) / spread
    strengths, axes = np.linalg.eigh(standard.T @ standard / len(x))
    whitening = axes / np.sqrt(np.maximum(strengths, 0) + 0.01 + x.shape[1] / len(x)) @ axes.T
    white = standard @ whitening
    overall = white.T @ white / len(x)
    differences = 1e-3 * overall + 1e-6 * np.diag(np.linspace(1, 0, x.shape[1]))  # these only settle ties
    for label in np.unique(labels):
        own = white[labels == label]
        bend = own.T @ own / len(own) - overall
        differences += len(own) / len(x) * (np.outer(own.mean(axis=0), own.mean(axis=0)) + 0.2 * bend @ bend)
    best = whitening @ np.linalg.eigh(differences)[1][:, : -count - 1 : -1]
    # The sign of a direction is up to the linear algebra library, and a replay needs the same voltages.
    return best * np.sign(best[np.round(np.abs(best), 7).argmax(axis=0), np.arange(count)]) / spread[:, None]


def linear_control(x: Array, labels: Indices) -> Readout:
    """The linear classifier that gets most of these examples right, as far as a short search finds it.

    Logistic regression alone would be too weak a control. It scores 50 % on a ring, where a straight line that cuts
    off one side scores about 70 %, and so would plain resistors with a threshold.
    """
    fitted = (fit_logistic(x, labels, penalty=1e-4), _discriminant(x, labels))
    best = max(fitted, key=lambda readout: int(np.sum(readout.classify(x) == labels)))
    most, classes = int(np.sum(best.classify(x) == labels)), labels.max() + 1
    spread, rng = np.where(x.std(axis=0) > 0, x.std(axis=0), np.inf), np.random.default_rng(0)
    leader = (best.weights[:, -1] - best.weights[:, 0]) * x.std(axis=0)
    leader = leader / (np.linalg.norm(leader) or 1.0)
    record = 0
    for turn in range(96 if classes <= 10 else 1):
        step = rng.standard_normal(x.shape[1]) / np.sqrt(x.shape[1])
        direction = leader if not turn else step if turn < 48 else leader + 0.2 * step
        direction = np.round(direction / (np.linalg.norm(direction) or 1.0), 6)
        right, order, thresholds = _best_cuts(np.round(x @ (direction / spread), 9), labels)
        if right > record:
            record, leader = right, direction
        if right > most:
            rule = interval_readout(order, thresholds)
            best, most = Readout(np.outer(direction / spread, rule.weights[0]), rule.bias, 0.0), right
    return best


def _discriminant(x: Array, labels: Indices) -> Readout:
    """Fisher's linear discriminant. With many narrow classes, logistic regression stops far short of it."""
    centre, spread, counts = x.mean(axis=0), np.where(x.std(axis=0) > 0, x.std(axis=0), np.inf), np.bincount(labels)
    standard = (x - centre) / spread
    means = np.array([standard[labels == label].mean(axis=0) for label in range(len(counts))])
    scatter = standard - means[labels]
    weights = np.linalg.solve(scatter.T @ scatter / len(x) + 1e-7 * np.eye(x.shape[1]), means.T)
    bias = np.log(counts) - (means.T * weights).sum(axis=0) / 2 - (centre / spread) @ weights
    return Readout(weights / spread[:, None], bias, 0.0)


def _best_cuts(values: Array, labels: Indices) -> tuple[int, Indices, Array]:
    """How many values the best thresholds get right, the classes in the order of their means, and the thresholds."""
    order = np.argsort(np.round(np.bincount(labels, values) / np.bincount(labels), 7), kind="stable")
    distinct, place = np.unique(values, return_inverse=True)
    edges = np.concatenate([distinct[:1] - 1, (distinct[1:] + distinct[:-1]) / 2, distinct[-1:] + 1])
    below = [np.append(0, np.cumsum(np.bincount(place[labels == label], minlength=len(distinct)))) for label in order]
    right, starts = below[0], []
    for counts in below[1:]:  # right[n] is the most that the classes so far get right of the lowest n values
        starts.append(right - counts)
        right = np.maximum.accumulate(starts[-1]) + counts
    cuts = [len(distinct)]
    for start in reversed(starts):
        cuts.insert(0, int(np.argmax(start[: cuts[0] + 1])))
    return int(right[-1]), order, edges[cuts[:-1]]
