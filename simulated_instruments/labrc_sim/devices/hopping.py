"""The compiled solver of the dopant network: damped Newton steps on the occupancies.

Each point starts from half filling, so its currents do not depend on the points around it. The loops run over whole
rows, which the compiler turns into vector instructions; at 36 sites that beats calling BLAS or LAPACK.
"""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import NDArray

from labrc_sim.devices.compiler import njit
from labrc_sim.devices.constants import ELECTRODES, SITES  # constants to the compiler, which unrolls the loops

Array = NDArray[np.float64]
TOLERANCE, MOST_STEPS = 1e-10, 200
NEAR = 1e-3  # below this residual the Jacobian hardly changes, and its factors are used again while they serve

# Inlined, because a call reaches one build of a function in the process that compiled it and another in those that load
# the cache. The two round differently, and a seed must give the same bits every time.
_inlined = njit(forceinline=True, fastmath=True, error_model="numpy")


@_inlined
def _root(energy: float) -> float:
    """The 16th root of a Boltzmann factor. One for each site stands in for one for each pair, and cannot overflow."""
    return math.exp(min(max(energy / 16, -340.0), 340.0))


@_inlined
def _fermi(root: float) -> float:
    """1 / (1 + root^16)."""
    power = min(max(root, 1e-3), 1e3)
    for _ in range(4):
        power *= power
    return 1.0 / (1.0 + power)


@_inlined
def _to_electrodes(n: Array, roots: Array, lead_roots: Array, leads: Array, site: Array, out: Array) -> None:
    """Fills `out` with each electrode's current, and `site` with each site's and its slopes by n and by energy."""
    for i in range(SITES):
        site[0, i] = site[1, i] = site[2, i] = 0.0
    for k in range(ELECTRODES):
        total = 0.0
        for i in range(SITES):
            f = _fermi(roots[i] * lead_roots[k])
            flow = leads[k, i] * (n[i] - f)
            total += flow
            site[0, i] += flow
            site[1, i] += leads[k, i]
            site[2, i] += leads[k, i] * f * (1 - f)
        out[k] = total


@_inlined
def _between_sites(n: Array, roots: Array, hops: Array, site: Array, by_n: Array, by_energy: Array) -> None:
    """Adds the hops to each site's current, `site[0]`, and fills in its derivatives."""
    for i in range(SITES):
        flow, own, own_slope = site[0, i], site[1, i], site[2, i]
        inverse, here = 1.0 / roots[i], n[i]
        for j in range(SITES):
            f, rate = _fermi(roots[j] * inverse), hops[i, j]
            there, back = here * (1 - n[j]), n[j] * (1 - here)
            slope = rate * (there + back) * f * (1 - f)
            flow += rate * (there * f - back * (1 - f))
            own += rate * ((1 - n[j]) * f + n[j] * (1 - f))
            own_slope += slope
            by_n[i, j] = -rate * (here * f + (1 - here) * (1 - f))
            by_energy[i, j] = -slope
        site[0, i], by_n[i, i], by_energy[i, i] = flow, own, own_slope


@_inlined
def _factorise(by_n: Array, by_energy: Array, coulomb: Array, scale: Array, damping: float) -> tuple[Array, Array]:
    """The lower and upper factors of the Jacobian. It is close to diagonally dominant, so there is no pivoting."""
    lower, upper, row = np.empty((SITES, SITES)), np.empty((SITES, SITES)), np.empty(SITES)
    for i in range(SITES):
        for j in range(SITES):
            row[j] = by_n[i, j]
        for k in range(SITES):
            if abs(by_energy[i, k]) > 1e-4 * scale[i]:  # most are far smaller, and would not change the step
                for j in range(SITES):
                    row[j] += by_energy[i, k] * coulomb[k, j]
        row[i] += damping * scale[i]
        for j in range(SITES):
            upper[i, j] = row[j]
    for k in range(SITES):
        inverse = 1.0 / upper[k, k]
        for j in range(SITES):
            row[j] = upper[k, j]
        for i in range(k + 1, SITES):
            lower[i, k] = factor = upper[i, k] * inverse
            for j in range(SITES):
                upper[i, j] -= factor * row[j]
    return lower, upper


@_inlined
def _substitute(lower: Array, upper: Array, x: Array) -> None:
    for k in range(SITES):
        total = x[k]
        for j in range(k):
            total -= lower[k, j] * x[j]
        x[k] = total
    for k in range(SITES - 1, -1, -1):
        total = x[k]
        for j in range(k + 1, SITES):
            total -= upper[k, j] * x[j]
        x[k] = total / upper[k, k]


@njit(cache=True, fastmath=True, error_model="numpy")
def currents(volts: Array, eps: Array, gating: Array, coulomb: Array, hops: Array, leads: Array, scale: Array) -> Array:
    """The current out of each electrode, in units of I0, for each row of `volts`.

    Energies are in units of kT. `gating` and `leads` are (electrodes, sites); `scale` is each site's total coupling.
    """
    out, site = np.empty((len(volts), ELECTRODES)), np.empty((3, SITES))
    n, roots, lead_roots, net = np.empty(SITES), np.empty(SITES), np.empty(ELECTRODES), site[0]
    by_n, by_energy = np.empty((SITES, SITES)), np.empty((SITES, SITES))
    lower, upper = by_n, by_n
    for point in range(len(volts)):
        for k in range(ELECTRODES):
            lead_roots[k] = _root(-volts[point, k])
        for i in range(SITES):
            n[i] = 0.5
        previous = 0.0
        for _ in range(MOST_STEPS):
            for i in range(SITES):
                energy = eps[i]
                for k in range(ELECTRODES):
                    energy += gating[k, i] * volts[point, k]
                for j in range(SITES):
                    energy += coulomb[i, j] * (n[j] - 0.5)
                roots[i] = _root(energy)
            _to_electrodes(n, roots, lead_roots, leads, site, out[point])
            _between_sites(n, roots, hops, site, by_n, by_energy)
            residual = 0.0
            for i in range(SITES):
                residual = max(residual, abs(net[i]) / scale[i])
            if residual < TOLERANCE:
                break
            if residual > min(NEAR, 0.05 * previous):
                lower, upper = _factorise(by_n, by_energy, coulomb, scale, 0.3 * residual)
            previous = residual
            _substitute(lower, upper, net)
            for i in range(SITES):
                n[i] = min(max(n[i] - net[i], 0.1 * n[i]), 1 - 0.1 * (1 - n[i]))
        else:
            raise ArithmeticError("The hopping model did not converge. Bring its settings nearer to the defaults.")
    return out
