"""The compiled integrator of the filamentary cell. `labrc_sim.devices.rram` gives its equations."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from labrc_sim.devices.compiler import njit
from labrc_sim.devices.constants import G_FORMED, G_LEAST, G_MOST, G_PRISTINE

Array = NDArray[np.float64]

_CUBIC = 20e-6  # A/V^3
_QUIET = 0.25  # V: no smaller voltage moves the filament
_LARGEST_MOVE = 0.02  # of ln g in one time step
_TURN = 0.3  # of ln g, after which a SET or a RESET counts as begun
_X_LEAST, _X_MOST = math.log(G_LEAST), math.log(G_MOST)


@njit(cache=True, inline="always")
def _root(linear: float, cubic: float, target: float) -> float:
    """The u at which linear u + cubic u^3 = target, by Newton's method from above."""
    u = target / linear
    if cubic * u * u > linear:
        u = (target / cubic) ** (1 / 3)
    for _ in range(50):
        step = (u * (linear + cubic * u * u) - target) / (linear + 3 * cubic * u * u)
        u -= step
        if step <= 1e-6 * u:  # what is left is of the order of its square
            break
    return u


@njit(cache=True, inline="always")
def _operating_point(g: float, cubic: float, series: float, volts: float, limit: float) -> tuple[float, float]:
    """The voltage across the filament and the current, as magnitudes."""
    u = _root(1 + series * g, series * cubic, volts)
    amperes = u * (g + cubic * u * u)
    return (_root(g, cubic, limit), limit) if amperes > limit else (u, amperes)


@njit(cache=True, inline="always")
def _rate(u: float, threshold: float, width: float) -> float:
    return 1e6 * math.exp(min((u - threshold) / width, 200.0)) * -math.expm1((_QUIET - u) / width)


@njit(cache=True, nogil=True)
def advance(
    volts: Array, limits: Array, seconds: Array, cell: Array, drift: float, state: Array, rng: np.random.Generator
) -> Array:
    """Take the cell through the rows, and give its current and its voltage at the end of each. Positive volts set.

    cell:  the series resistance, the offsets of the switching and the forming thresholds, the life, and the scale of
           the cycle-to-cycle scatter.
    drift: the rate at which ln g falls with no voltage, 1/s.
    state: ln g, the progress of forming, the damage, the last extreme of ln g, +1 if that is a peak and -1 if it is a
           trough, and the four offsets e1 to e4. It is changed in place.
    """
    series, offset, forming_offset, life, scatter = cell
    x, progress, damage, extreme, direction, e1, e2, e3, e4 = state
    out = np.empty((2, len(volts)))
    for row in range(len(volts)):
        size, limit, left, setting = abs(volts[row]), limits[row], seconds[row], volts[row] > 0
        if progress < 1:
            u, amperes = _operating_point(G_PRISTINE, 0.0, series, size, limit)
            rate = _rate(u, 3.6 + forming_offset, 0.08) if setting and u > _QUIET else 0.0
            if rate * left < 1 - progress:
                progress += rate * left
            else:
                left -= (1 - progress) / rate
                progress, direction = 1.0, 1.0
                x = extreme = math.log(G_FORMED)
        while progress >= 1:
            g = math.exp(x)
            u, amperes = _operating_point(g, _CUBIC, series, size, limit)
            if left <= 0:
                break
            rate = -drift * (1 - G_LEAST / g)
            if u > _QUIET:
                h = 1 / (1 + (g / 60e-6) ** 2)
                if setting:
                    rate += _rate(u, 0.66 + offset + (0.15 + e1) * h + e2 * (1 - h), 0.016)
                elif damage < 1:
                    by_size = 0.655 / (1 + (g / 280e-6) ** 3) + 0.08 * math.log1p(280e-6 / g)
                    rate -= _rate(u, 0.52 + offset + by_size + e3 * (1 - h) + e4 * h + damage**4, 0.016)
            room = max(_X_MOST - x if rate > 0 else x - _X_LEAST, 0.0)
            move, span = min(abs(rate) * left, _LARGEST_MOVE, room), left
            if 0 < move < abs(rate) * left:
                span = move / abs(rate)
            x, left = x + math.copysign(move, rate), left - span
            damage += (move / 1e5 + (u * amperes / 100e-6) ** 2 * span / 3000) / life
            if direction * (x - extreme) > 0:
                extreme = x
            elif direction * (extreme - x) > _TURN:
                extreme, direction = x, -direction
                if direction < 0:
                    e1, e2 = 0.095 * scatter * rng.standard_normal(), 0.04 * scatter * rng.standard_normal()
                else:
                    e3, e4 = 0.03 * scatter * rng.standard_normal(), 0.02 * scatter * rng.standard_normal()
        out[0, row] = math.copysign(amperes, volts[row])
        out[1, row] = math.copysign(u + series * amperes, volts[row]) if amperes >= limit else volts[row]
    for index, value in enumerate((x, progress, damage, extreme, direction, e1, e2, e3, e4)):
        state[index] = value
    return out
