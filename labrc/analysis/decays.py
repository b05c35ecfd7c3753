"""Exponential decays: one above a floor, and one or two that end at zero."""

from __future__ import annotations

import itertools
import math
import warnings
from typing import NamedTuple

import numpy as np

from labrc.analysis.findings import Floats

_SIGNIFICANT = 5.0  # standard errors, for a change that noise alone would not show
_BY_CHANCE = 0.002  # the largest probability that noise alone gave a term that is kept


class Decay(NamedTuple):
    """`amplitude exp(-t / tau)`. `tau` is NaN if the times measured are too short to show it."""

    amplitude: float
    tau: float


def fit_decay(time: Floats, signal: Floats) -> tuple[float, float]:
    """Fit `floor + height exp(-time / tau)`, and return tau and its standard error. Both are NaN if nothing decays.

    The noise is taken to grow with the signal, and the error is scaled by the scatter about the fit.
    """
    from scipy.optimize import OptimizeWarning, curve_fit

    def curve(t: Floats, floor: float, height: float, log_tau: float) -> Floats:
        return floor + height * np.exp(-t / np.exp(np.clip(log_tau, -50, 50)))

    nothing, good = (np.nan, np.nan), np.isfinite(signal)
    if good.sum() < 5 or not (scale := np.abs(signal[good]).max()):
        return nothing
    t, y = time[good], signal[good] / scale
    fallen = t[np.argmax(np.abs(y - y[-1]) <= abs(y[0] - y[-1]) / np.e)]
    fitted, sigma = np.array([y[-1], y[0] - y[-1], np.log(max(fallen, t[1] - t[0]))]), np.ones(len(t))
    try:
        with warnings.catch_warnings(action="error", category=OptimizeWarning):
            for _ in range(2):
                fitted, covariance = curve_fit(curve, t, y, fitted, sigma)
                sigma = np.hypot(curve(t, *fitted), 0.01)
    except (RuntimeError, OptimizeWarning):
        return nothing
    errors, tau = np.sqrt(np.abs(covariance.diagonal())), float(np.exp(np.clip(fitted[2], -50, 50)))
    if not (abs(fitted[1]) > _SIGNIFICANT * errors[1] and errors[2] < 0.5):
        return nothing
    return tau, tau * float(errors[2])


def fit_exponentials(time: Floats, signal: Floats, most: int) -> tuple[list[Decay], Floats]:
    """The fewest decays, up to `most`, that the signal calls for, fastest first; and their sum at each time.

    Two whose time constants lie within a factor of three count as one. A signal that differs from zero but does
    not decay gives one term with no time constant.
    """
    from scipy.optimize import least_squares

    distinct, count = np.unique(time), len(time)
    decays: list[Decay] = []
    fitted = np.zeros(count)
    if count > 1 and _is_better(signal, flat := np.full(count, signal.mean()), fitted, 1, count - 1):
        decays, fitted = [Decay(float(flat[0]), math.nan)], flat
    if len(distinct) < 3:
        return decays, fitted
    bounds = math.log(distinct[distinct > 0][0] / 3), math.log(distinct[-1] * 100)
    scale = np.abs(signal).max() or 1.0

    def solve(log_taus: Floats) -> tuple[Floats, Floats]:
        terms = np.exp(-time[:, None] / np.exp(log_taus))
        amplitudes = np.linalg.lstsq(terms, signal)[0].astype(float)
        return amplitudes, terms @ amplitudes

    def misfit(log_taus: Floats) -> Floats:
        return (solve(log_taus)[1] - signal) / scale

    used = len(decays)
    for terms in range(1, min(most, (len(distinct) - 1) // 2) + 1):
        starts = map(np.array, itertools.combinations(np.linspace(*bounds, 18)[1:-1], terms))
        start = min(starts, key=lambda log_taus: float(np.linalg.norm(misfit(log_taus))))
        log_taus = np.sort(least_squares(misfit, start, bounds=bounds, gtol=1e-14).x)
        amplitudes, curve = solve(log_taus)
        if (np.diff(log_taus) > math.log(3)).all() and _is_better(
            signal, curve, fitted, 2 * terms - used, count - 2 * terms
        ):
            taus = np.where(log_taus < math.log(10 * distinct[-1]), np.exp(log_taus), np.nan)
            decays, fitted, used = list(map(Decay, amplitudes.tolist(), taus.tolist())), curve, 2 * terms
    return decays, fitted


def _is_better(signal: Floats, curve: Floats, simpler: Floats, added: int, freedom: int) -> bool:
    """Whether `curve`, which has `added` more parameters, fits clearly better than `simpler`, by an F test.

    No signal is trusted beyond a part in 10,000.
    """
    from scipy.special import fdtrc

    left, before = (float(np.sum((signal - each) ** 2)) for each in (curve, simpler))
    variance = max(left / freedom, (1e-4 * np.abs(signal).max()) ** 2, 1e-18)
    return before > left and bool(fdtrc(added, freedom, (before - left) / added / variance) < _BY_CHANCE)
