"""The compiled solver of the dopant network: damped Newton steps on the occupancies, with the exact Jacobian."""

from __future__ import annotations

import math

import numpy as np
from numba import njit
from numpy.typing import NDArray

Array = NDArray[np.float64]
TOLERANCE, MOST_STEPS = 1e-10, 200


@njit(cache=True, fastmath=True)
def _fermi(x: float) -> float:
    return 1.0 / (1.0 + math.exp(min(x, 200.0)))


@njit(cache=True, fastmath=True)
def _solve(matrix: Array, x: Array) -> None:
    """Gaussian elimination in place. The matrix is close to diagonally dominant, and LAPACK's call costs more."""
    size = len(x)
    for k in range(size):
        pivot = matrix[k]
        for i in range(k + 1, size):
            row = matrix[i]
            factor = row[k] / pivot[k]
            x[i] -= factor * x[k]
            for j in range(size):
                row[j] -= factor * pivot[j]
    for k in range(size - 1, -1, -1):
        for j in range(k + 1, size):
            x[k] -= matrix[k, j] * x[j]
        x[k] /= matrix[k, k]


@njit(cache=True, fastmath=True)
def currents(volts: Array, eps: Array, gating: Array, coulomb: Array, hops: Array, leads: Array, kt: float) -> Array:
    """The current out of each electrode, in units of I0, for each row of electrode voltages."""
    sites, electrodes = leads.shape
    out = np.zeros_like(volts)
    scale = hops.sum(axis=1) + leads.sum(axis=1)
    n, energy, net = np.empty(sites), np.empty(sites), np.empty(sites)
    by_n, by_energy = np.empty((sites, sites)), np.empty((sites, sites))
    for point in range(len(volts)):
        v = volts[point]
        base = eps + gating @ v
        n[:] = 0.5
        for step in range(MOST_STEPS + 1):
            if step == MOST_STEPS:
                raise ArithmeticError("The hopping model did not converge. Bring its settings nearer to the defaults.")
            energy[:] = (base + coulomb @ (n - 0.5)) / kt
            net[:], by_n[:], by_energy[:], out[point] = 0.0, 0.0, 0.0, 0.0
            for i in range(sites):
                for k in range(electrodes):
                    f = _fermi(energy[i] - v[k] / kt)
                    flow = leads[i, k] * (n[i] - f)
                    net[i] += flow
                    out[point, k] += flow
                    by_n[i, i] += leads[i, k]
                    by_energy[i, i] += leads[i, k] * f * (1 - f) / kt
                for j in range(i):
                    f, rate = _fermi(energy[j] - energy[i]), hops[i, j]
                    there, back = n[i] * (1 - n[j]), n[j] * (1 - n[i])
                    flow = rate * (there * f - back * (1 - f))
                    net[i] += flow
                    net[j] -= flow
                    own, other = rate * ((1 - n[j]) * f + n[j] * (1 - f)), rate * (n[i] * f + (1 - n[i]) * (1 - f))
                    by_n[i, i] += own
                    by_n[j, i] = -own
                    by_n[j, j] += other
                    by_n[i, j] = -other
                    slope = rate * (there + back) * f * (1 - f) / kt
                    by_energy[i, i] += slope
                    by_energy[j, j] += slope
                    by_energy[i, j] = by_energy[j, i] = -slope
            residual = np.max(np.abs(net) / scale)
            if residual < TOLERANCE:
                break
            jacobian = by_energy @ coulomb
            jacobian += by_n
            for i in range(sites):
                jacobian[i, i] += 0.3 * residual * scale[i]
            _solve(jacobian, net)
            for i in range(sites):
                n[i] = min(max(n[i] - net[i], 0.1 * n[i]), 1 - 0.1 * (1 - n[i]))
    return out
