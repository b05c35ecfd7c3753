"""The figures of a transfer curve, and the time constant of a decay. Either polarity will do."""

from __future__ import annotations

import warnings

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

Floats = NDArray[np.float64]
_SIGNIFICANT = 5.0  # standard errors, for a change that noise alone would not show


def transfer_figures(gate: Floats, current: Floats) -> dict[str, float]:
    """Of a sweep there and back. A figure that the curve does not show is NaN, as for a device that has no gain."""
    turn = int(np.argmax(np.abs(gate - gate[0])))
    size, good, point = np.abs(current), np.isfinite(current), np.arange(len(gate))
    branches = good & (point <= turn), good & (point >= turn)
    figures = dict.fromkeys(("threshold", "transconductance", "on_off_ratio", "hysteresis"), np.nan)
    if min(map(np.count_nonzero, branches)) < 5:
        return figures
    # A median of three leaves a steady rise as it is, and removes a stray point, which the first one often is.
    there, back = ((gate[rows][1:-1], np.median(sliding_window_view(size[rows], 3), axis=1)) for rows in branches)
    smooth = np.append(there[1], back[1])
    figures["on_off_ratio"] = smooth.max() / smooth.min() if smooth.min() else np.nan
    noise = np.median(np.abs(np.diff(size[good], 2))) / 1.65  # that median is 1.65 s.d. of Gaussian noise
    if np.ptp(there[1]) <= 2 * _SIGNIFICANT * noise:
        return figures
    volts, amperes = (sliding_window_view(column, min(max(3, len(column) // 10), 101)) for column in there)
    centred = volts - volts.mean(axis=1, keepdims=True)
    slopes = (centred * amperes).sum(axis=1) / (centred**2).sum(axis=1)
    steepest = np.argmax(np.abs(slopes))
    figures["transconductance"] = abs(slopes[steepest])
    figures["threshold"] = volts[steepest].mean() - (amperes[steepest].mean() - smooth.min()) / slopes[steepest]
    level = (max(there[1].min(), back[1].min()) + min(there[1].max(), back[1].max())) / 2
    figures["hysteresis"] = _crossing(*there, level) - _crossing(*back, level)
    return figures


def _crossing(volts: Floats, amperes: Floats, level: float) -> float:
    """Where the current passes `level`; the middle one of several places."""
    before = np.flatnonzero((amperes[:-1] < level) != (amperes[1:] < level))
    share = (level - amperes[before]) / (amperes[before + 1] - amperes[before])
    return float(np.median(volts[before] + share * (volts[before + 1] - volts[before]))) if len(before) else np.nan


def fit_decay(time: Floats, signal: Floats) -> tuple[float, float]:
    """tau in `floor + height exp(-time / tau)`, and its standard error. NaN if nothing decays.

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
