"""The compiled integrator of a Duffing chain, with its lock-in filters and power detectors.

It splits each step into drifts and kicks (the fourth-order, six-stage scheme of Blanes and Moan, 2002). For weakly
damped oscillators that is far more accurate than Runge-Kutta at the same cost.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from labrc_sim.devices.compiler import njit

Array = NDArray[np.float64]

_A = (0.0792036964311957, 0.353172906049774, -0.0420650803577195)
_B = (0.209515106613362, -0.143851773179818)
DRIFTS = np.array([*_A, 1 - 2 * sum(_A), *_A[::-1]])
KICKS = np.array([*_B, 0.5 - sum(_B), 0.5 - sum(_B), *_B[::-1]])
TURN = 1.5  # the most radians that the fastest motion turns in a step
SLACK = 1e-6  # time units; a step that ends this close to a sample of the filter ends on it


@njit(cache=True, fastmath=True, inline="always")
def _kick_and_drift(
    x: Array, moved: Array, v: Array, chain: Array, common: float, masked: float, kick: float, drift: float
) -> None:
    """The kick solves v' = force - damping v exactly, to the fourth power of the damping."""
    for i in range(len(v)):
        here = x[i + 1]
        force = common * chain[4, i] + masked * chain[5, i] + chain[3, i] * (x[i] + x[i + 2] - 2 * here)
        force -= here * (chain[1, i] + chain[2, i] * here * here)
        z = chain[0, i] * kick
        speed = v[i] + kick * (1 - z * (0.5 - z * (1 / 6 - z * (1 / 24)))) * (force - chain[0, i] * v[i])
        v[i] = speed
        moved[i + 1] = here + drift * speed
    moved[0], moved[-1] = moved[1], moved[-2]  # free ends


@njit(forceinline=True, fastmath=True)
def _sample(x: Array, phase: float, sections: Array, memory: Array, filtered: Array) -> None:
    """Mix with the carrier and feed the second-order sections: in phase first, then in quadrature."""
    size = len(x) - 2
    for side in range(2):
        carrier, y = math.sin(phase) if side else math.cos(phase), filtered[side]
        for i in range(size):
            y[i] = x[i + 1] * carrier
        for k in range(len(sections)):
            b0, b1, b2, a1, a2 = sections[k, 0], sections[k, 1], sections[k, 2], sections[k, 4], sections[k, 5]
            first, second = memory[side, k, 0], memory[side, k, 1]
            for i in range(size):
                value = y[i]
                out = b0 * value + first[i]
                first[i] = b1 * value - a1 * out + second[i]
                second[i] = b2 * value - a2 * out
                y[i] = out


@njit(cache=True, fastmath=True, nogil=True)
def advance(
    chain: Array,
    sections: Array,
    step: float,
    drive: Array,
    measured: NDArray[np.bool_],
    x: Array,
    v: Array,
    squares: Array,
    memory: Array,
    filtered: Array,
    clocks: Array,
) -> Array:
    """Integrate through the rows of `drive`, and give the two envelopes and the power at each measured one.

    chain:    rows of damping, ω0², β, ω1², and each oscillator's share of the common and of the masked force.
    sections: the filter, fed once a time unit; none for a chain without a lock-in.
    drive:    rows of duration, common force, masked force and the carrier's angular frequency.
    The rest is state, changed in place. `x` has a ghost at each end, and `clocks` holds the carrier's phase, the time
    since the filter was fed, the time since the last reading, and the recent peak of the force.
    """
    size, spare = len(v), np.empty_like(x)
    out = np.empty((3, np.count_nonzero(measured), size))
    phase, unfed, unread, peak = clocks
    linear, cubic, slowest = (chain[1] + 4 * chain[3]).max(), chain[2].max(), chain[0].min()
    most_common, most_masked = np.abs(chain[4]).max(), np.abs(chain[5]).max()
    reading = 0
    for row in range(len(drive)):
        left, common, masked, omega = drive[row, 0], drive[row, 1], drive[row, 2], drive[row, 3]
        # A hard drive stiffens the springs. The step follows the drive and not the state, since a step that
        # depended on the state would act as noise.
        force = abs(common) * most_common + abs(masked) * most_masked
        peak = max(peak, force)
        longest = min(step, TURN / math.sqrt(linear + 6 * (cubic * peak**2) ** (1 / 3)))
        peak = max(force, peak * math.exp(-slowest * left))
        while left > 0:
            span = 1 - unfed if len(sections) and 1 - unfed < left - SLACK else left
            steps = max(1, math.ceil(span / longest - SLACK))
            h = span / steps
            for _ in range(steps):
                for i in range(size):
                    squares[i] += h * x[i + 1] ** 2
                    x[i + 1] += DRIFTS[0] * h * v[i]
                x[0], x[-1] = x[1], x[-2]
                phase += DRIFTS[0] * h * omega
                for k in range(0, 6, 2):
                    wave = math.cos(phase) if omega else 1.0
                    _kick_and_drift(x, spare, v, chain, common * wave, masked * wave, KICKS[k] * h, DRIFTS[k + 1] * h)
                    phase += DRIFTS[k + 1] * h * omega
                    wave = math.cos(phase) if omega else 1.0
                    kick, drift = KICKS[k + 1] * h, DRIFTS[k + 2] * h
                    _kick_and_drift(spare, x, v, chain, common * wave, masked * wave, kick, drift)
                    phase += DRIFTS[k + 2] * h * omega
            phase -= 2 * math.pi * math.floor(phase / (2 * math.pi))
            left, unfed, unread = left - span, unfed + span, unread + span
            if len(sections) and unfed > 1 - 2 * SLACK:
                unfed = 0.0
                _sample(x, phase, sections, memory, filtered)
        if measured[row]:
            for i in range(size):
                out[0, reading, i], out[1, reading, i] = filtered[0, i], filtered[1, i]
                out[2, reading, i] = squares[i] / unread if unread else x[i + 1] ** 2
                squares[i] = 0.0
            reading, unread = reading + 1, 0.0
    clocks[0], clocks[1], clocks[2], clocks[3] = phase, unfed, unread, peak
    return out
