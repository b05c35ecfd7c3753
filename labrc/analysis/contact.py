"""Telling an open contact and a short from a device, by any I-V data."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.findings import Floats, as_columns
from labrc.analysis.statistics import fit_line, median

SHORT_OHMS = 50.0  # probes and cables alone may have this much
OPEN_OHMS = 1e10  # an unformed cell has about a tenth of this
_MOST_READINGS = 200_000
_SIGNIFICANT = 5.0  # standard errors
_LEAST_COMPLIANCE = 9e-7  # amperes. A smaller current that ignores the voltage is taken for an offset


def contact_verdict(voltage: ArrayLike, current: ArrayLike, in_compliance: ArrayLike | None = None) -> str:
    """Judge the contact from I-V readings: "open", "short", or "" for anything else.

    It is open if the current does not follow the voltage, or stays under that of 10 GΩ. It is a short if nearly all
    readings show under 50 Ω, or are in compliance.
    """
    volts, amperes, limited = _sample(voltage, current, in_compliance)
    if not len(volts):
        return ""
    reach, size = np.abs(volts).max(), np.abs(amperes)
    if (reach or limited.any()) and reach < SHORT_OHMS * np.quantile(size, 0.9):
        return "short"
    driven = np.abs(volts) > 0.01 * reach
    if not driven.any():
        return ""
    if np.quantile(size, 0.99) < reach / OPEN_OHMS:
        return "open"
    is_swept = np.ptp(volts) > 0.5 * reach  # at one voltage, nothing can be said of how the current follows it
    for side in (driven & (volts > 0), driven & (volts < 0)):
        if is_swept and side.any() and (usual := np.median(size[side])) > _LEAST_COMPLIANCE:
            limited = limited | (side & (np.abs(size / usual - 1) < 0.04))  # a file need not mark its compliance
    if np.mean((limited | (np.abs(volts) < SHORT_OHMS * size))[driven]) > 0.98:
        return "short"
    return "open" if is_swept and _is_only_noise(volts, amperes) else ""


def overall_resistance(voltage: ArrayLike, current: ArrayLike, in_compliance: ArrayLike | None = None) -> float:
    """The median of |V / I| over the readings that are below the largest current and not in compliance."""
    volts, amperes, limited = _sample(voltage, current, in_compliance)
    size = np.abs(amperes)
    free = ~limited & (size > 0) & (size < 0.95 * size.max(initial=0))
    free &= np.abs(volts) > 0.2 * np.abs(volts[free]).max(initial=0)
    return median(np.abs(volts[free]) / size[free]) if free.any() else math.nan


def _sample(voltage: ArrayLike, current: ArrayLike, flags: ArrayLike | None) -> tuple[Floats, Floats, np.ndarray]:
    """The voltages, currents and compliance flags of the finite readings.

    Of very many readings it takes a fixed random choice, since every n-th one could fall in step with the loops.
    """
    volts, amperes = as_columns(voltage=voltage, current=current)
    limited = np.broadcast_to(np.ravel(False if flags is None else flags), len(volts))
    if len(volts) > _MOST_READINGS:
        rows = np.sort(np.random.default_rng(0).integers(len(volts), size=_MOST_READINGS))
        volts, amperes, limited = volts[rows], amperes[rows], limited[rows]
    good = np.isfinite(volts) & np.isfinite(amperes)
    return volts[good], amperes[good], limited[good] > 0


def _is_only_noise(volts: Floats, amperes: Floats) -> bool:
    """Whether the current looks like noise or hum that does not depend on the voltage."""
    deviations = np.abs(amperes - amperes.mean())
    if len(volts) < 8 or np.quantile(deviations, 0.99) > 8 * np.median(deviations):
        return False
    lines = fit_line(volts, amperes), fit_line(np.abs(volts), np.abs(amperes))  # some files hold only |I|
    # A wide loop fits no line either. But it is smoother than noise, and unlike hum it is pinched at 0 V.
    near_zero = np.abs(amperes[np.abs(volts) <= np.quantile(np.abs(volts), 0.03)]).max()
    if np.mean(np.diff(amperes) ** 2) < 0.7 * amperes.var() and near_zero < 0.2 * np.abs(amperes).max():
        return False
    return not any(abs(line.slope) > _SIGNIFICANT * line.slope_error for line in lines)
