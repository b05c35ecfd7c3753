"""A dopant network processing unit: mean-field hopping between 36 dopants, inside a ring of 12 electrodes.

Energies are in eV and lengths in nm. With r the distance between two sites, d that from a site to an electrode, and
n a site's occupancy:

    E_i  = eps_i + sum_k w_ik V_k + sum_j u (n_j - 1/2) / sqrt(r_ij^2 + 15^2)     w_ik = d_ik^-2 / sum_l d_il^-2
    J_ij = I0 exp(-2 r_ij / a) [n_i (1 - n_j) f(E_j - E_i) - n_j (1 - n_i) f(E_i - E_j)]
    Q_ik = I0 exp(-2 d_ik / a) [n_i - f(E_i - V_k)]                               f(x) = 1 / (1 + exp(x / kT))

The occupancies make the current into each site zero, and sum_i Q_ik then flows out of electrode k. The temperature and
the 300 nm ring are those of van de Ven et al. (2023); a, I0 and the spread of eps were chosen to give its currents.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings

ELECTRODES, SITES = 12, 36
RING, DISC, SPACING, SCREENING = 150.0, 135.0, 22.0, 15.0  # nm
COULOMB = 0.12  # eV nm, in silicon
BOLTZMANN = 8.617333e-5  # eV / K


class DopantNetwork(Device):
    class Settings(DeviceSettings):
        temperature: float = Field(77.0, ge=20, le=600, description="K.")
        hop_length: float = Field(20.0, ge=10, le=60, description="Effective localisation length a, nm.")
        disorder: NonNegativeFloat = Field(0.1, le=0.5, description="Spread of the site energies, eV.")
        current_scale: PositiveFloat = Field(12e-6, description="I0, A.")

    floor = 10e-9
    conductance = 20e-9
    inputs = outputs = tuple(f"e{number}" for number in range(ELECTRODES))

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self._make_up = make_up

    def respond(self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_]) -> Columns:
        from labrc_sim.devices.hopping import currents

        volts = np.column_stack([levels[name] for name in self.inputs])
        amperes = self.settings.current_scale * currents(volts, *self._network, BOLTZMANN * self.settings.temperature)
        return dict(zip(self.outputs, amperes.T, strict=True))

    @cached_property
    def _network(self) -> tuple[NDArray[np.float64], ...]:
        """Site energies, gating weights, Coulomb terms, and the couplings between sites and to electrodes."""
        sites: list[complex] = []
        while len(sites) < SITES:
            site = DISC * np.sqrt(self._make_up.random()) * np.exp(2j * np.pi * self._make_up.random())
            if all(abs(site - other) >= SPACING for other in sites):
                sites.append(site)
        between = np.abs(np.subtract.outer(sites, sites))
        outward = np.abs(np.subtract.outer(sites, RING * np.exp(2j * np.pi * np.arange(ELECTRODES) / ELECTRODES)))
        hops = np.exp(-2 * between / self.settings.hop_length)
        np.fill_diagonal(hops, 0.0)
        return (
            self._make_up.normal(0.0, self.settings.disorder, SITES),
            outward**-2 / (outward**-2).sum(axis=1, keepdims=True),
            COULOMB / np.hypot(between, SCREENING),
            hops,
            np.exp(-2 * outward / self.settings.hop_length),
        )
