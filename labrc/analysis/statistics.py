"""Medians, spreads, distributions and Weibull fits. Each leaves out the values that are NaN."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.analysis.findings import Columns, Floats, stack_tables

_MOST_POINTS = 600  # of a distribution's table; its fit uses all the values
_MEDIAN_OF_NORMAL = 0.6745  # the median magnitude of a normal variable, in standard deviations


class Weibull(NamedTuple):
    """F(x) = 1 - exp(-(x / scale) ** shape). The shape is also called beta or the Weibull slope, and the scale eta."""

    shape: float
    scale: float


class StraightLine(NamedTuple):
    """A least-squares line. `scatter` is the standard deviation about it, and is NaN for two points."""

    slope: float
    intercept: float
    slope_error: float
    scatter: float


def median(values: ArrayLike) -> float:
    """The median, or NaN if there is no value."""
    numbers = np.asarray(values, float)
    numbers = numbers[~np.isnan(numbers)]
    return float(np.median(numbers)) if len(numbers) else math.nan


def robust_deviation(values: Floats) -> float:
    """The standard deviation that normal values with this median absolute deviation would have."""
    return median(np.abs(values - median(values))) / _MEDIAN_OF_NORMAL


def noise_of(series: Floats, order: int = 2) -> float:
    """The standard deviation of white noise on a smooth series, from its differences of this order."""
    return median(np.abs(np.diff(series, order))) / (_MEDIAN_OF_NORMAL * math.sqrt(math.comb(2 * order, order)))


def running_median(series: Floats) -> Floats:
    """A median of three, which leaves a steady rise as it is and removes a stray point. The two ends stay."""
    if len(series) < 3:
        return series
    before, here, after = series[:-2], series[1:-1], series[2:]
    return np.r_[series[0], np.clip(here, np.minimum(before, after), np.maximum(before, after)), series[-1]]


def scatter(values: ArrayLike) -> dict[str, float]:
    """The part of `spread` that tells how far the values scatter."""
    found = spread(values)
    return {key: found[key] for key in ("sd", "cv", "sd_ln", "lower_quartile", "upper_quartile")}


def spread(values: ArrayLike) -> dict[str, float]:
    """Count, median, quartiles, mean and s.d.; `cv` is s.d. over |mean|, and `sd_ln` the s.d. of ln |value|."""
    numbers = np.asarray(values, float)
    numbers = numbers[np.isfinite(numbers)]
    found = dict.fromkeys(("median", "lower_quartile", "upper_quartile", "mean", "sd", "cv", "sd_ln"), math.nan)
    if len(numbers):
        quartiles = np.quantile(numbers, [0.5, 0.25, 0.75]).tolist()
        found |= dict(zip(found, [*quartiles, float(numbers.mean())], strict=False))
    if len(numbers) > 1:
        found["sd"] = float(numbers.std(ddof=1))
        found["cv"] = found["sd"] / abs(found["mean"]) if found["mean"] else math.nan
        found["sd_ln"] = float(np.log(np.abs(numbers)).std(ddof=1)) if numbers.all() else math.nan
    return {"count": len(numbers), **found}


def fit_line(x: Floats, y: Floats) -> StraightLine:
    """Fit a straight line by least squares. The result is all NaN unless `x` has two different values."""
    if len(x) < 2 or not np.ptp(x):
        return StraightLine(*[math.nan] * 4)
    centred = x - x.mean()
    slope = float(centred @ (y - y.mean()) / (centred @ centred))
    residuals = y - y.mean() - slope * centred
    about = math.sqrt(residuals @ residuals / (len(x) - 2)) if len(x) > 2 else math.nan
    return StraightLine(slope, float(y.mean() - slope * x.mean()), about / math.sqrt(centred @ centred), about)


def fit_weibull(values: ArrayLike, *, likelihood: bool = False) -> Weibull:
    """Fit the magnitudes, by regression on the Weibull plot or by maximum likelihood.

    It is NaN for fewer than three values, or if they are all alike.
    """
    logs = np.log(_sorted_magnitudes(values))
    if len(logs) < 3 or np.ptp(logs) < 1e-9:
        return Weibull(math.nan, math.nan)
    line = fit_line(logs, _weibull_axis(_median_ranks(len(logs))))
    if not likelihood:
        return Weibull(line.slope, math.exp(-line.intercept / line.slope))
    shape, below = line.slope, logs - logs[-1]
    for _ in range(100):  # Newton's method on the likelihood equation, which rises steadily with the shape
        weights = np.exp(shape * below)
        mean = weights @ below / weights.sum()
        step = (mean - below.mean() - 1 / shape) / (weights @ (below - mean) ** 2 / weights.sum() + shape**-2)
        shape = max(shape - step, shape / 4)
        if abs(step) < 1e-10 * shape:
            break
    return Weibull(float(shape), float(np.exp(logs[-1]) * np.exp(shape * below).mean() ** (1 / shape)))


def distributions(quantities: Mapping[str, NDArray[Any]], column: str) -> Columns:
    """A table of each quantity's magnitudes in order, with their cumulative probability F = (i - 0.3) / (N + 0.4).

    `weibull` is ln(-ln(1 - F)), and `fit` the fitted line. A long list is thinned, but keeps both its tails.
    """
    tables = []
    for name, values in quantities.items():
        magnitudes = _sorted_magnitudes(values)
        (shape, scale), count = fit_weibull(magnitudes), len(magnitudes)
        rows = np.arange(count)
        if count > _MOST_POINTS:
            tail = np.geomspace(1, count, _MOST_POINTS // 3).astype(int)
            rows = np.unique(np.r_[tail - 1, count - tail, rows[:: 3 * count // _MOST_POINTS]])
        probability = _median_ranks(count)[rows]
        tables.append(
            {
                "quantity": np.full(len(rows), name),
                column: magnitudes[rows],
                "probability": probability,
                "weibull": _weibull_axis(probability),
                "fit": shape * np.log(magnitudes[rows] / scale),
            }
        )
    return stack_tables(tables)


def _sorted_magnitudes(values: ArrayLike) -> Floats:
    magnitudes = np.abs(np.asarray(values, float))
    return np.sort(magnitudes[np.isfinite(magnitudes) & (magnitudes > 0)])


def _median_ranks(count: int) -> Floats:
    return (np.arange(1, count + 1) - 0.3) / (count + 0.4)


def _weibull_axis(probability: Floats) -> Floats:
    return np.log(-np.log1p(-probability))
