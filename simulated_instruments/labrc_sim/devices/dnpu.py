"""A dopant network processing unit: mean-field hopping between 36 dopants, inside a ring of 12 electrodes.

Energies are in eV and lengths in nm. With r the distance between two sites, d that from a site to an electrode, and
n a site's occupancy:

    E_i  = eps_i + sum_k w_ik V_k + sum_j u (n_j - 1/2) / sqrt(r_ij^2 + 15^2)     w_ik = d_ik^-2 / sum_l d_il^-2
    J_ij = I0 exp(-2 r_ij / a) [n_i (1 - n_j) f(E_j - E_i) - n_j (1 - n_i) f(E_i - E_j)]
    Q_ik = I0 exp(-2 d_ik / a) [n_i - f(E_i - V_k)]                               f(x) = 1 / (1 + exp(x / kT))

The occupancies make the current into each site zero, and sum_i Q_ik then flows out of electrode k. The temperature and
the 300 nm ring are those of van de Ven et al. (2023); a, I0 and the spread of eps were chosen to give its currents.

Drift, 1/f noise, mains pickup and the settling of the IV converters are off unless asked for.
"""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

from labrc_sim.device import Columns, Device, DeviceSettings
from labrc_sim.devices.constants import ELECTRODES, SITES
from labrc_sim.flicker import Flicker

RING, DISC, SPACING, SCREENING = 150.0, 135.0, 22.0, 15.0  # nm
COULOMB = 0.12  # eV nm, in silicon
BOLTZMANN = 8.617333e-5  # eV / K
COLDEST, HOTTEST = 20.0, 600.0  # K. The solver converges between these, so a temperature beyond them is taken as that


class DopantNetwork(Device):
    """A dopant network with twelve electrodes, whose dopants are placed at random by the seed."""

    class Settings(DeviceSettings):
        temperature: float = Field(77.0, ge=COLDEST, le=HOTTEST, description="Where the bench has no thermometer, K.")
        hop_length: float = Field(20.0, ge=10, le=60, description="Effective localisation length a, nm.")
        disorder: NonNegativeFloat = Field(0.1, le=0.5, description="Spread of the site energies, eV.")
        current_scale: PositiveFloat = Field(12e-6, description="I0, A.")
        drift: NonNegativeFloat = Field(
            0.0, le=1e3, description="Typical change of an output's gain in an hour; 0.05 is 5 %."
        )
        flicker: NonNegativeFloat = Field(
            0.0, description="1/f noise: its rms from 1 mHz to 100 Hz, as a share of the reading."
        )
        mains: NonNegativeFloat = Field(0.0, description="Typical amplitude of the mains pickup in a reading, A.")
        mains_frequency: PositiveFloat = Field(50.0, description="Hz.")
        settling: NonNegativeFloat = Field(0.0, description="Time constant of the IV converters, s.")

    batch = 2000
    floor = 10e-9
    conductance = 20e-9
    inputs = outputs = tuple(f"e{number}" for number in range(ELECTRODES))

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self._make_up = make_up
        own, run = make_up.spawn(1)[0], rng.spawn(1)[0]  # apart, so that these leave the sample and its noise alone
        self._drift, self._pickup = own.uniform(0.5, 1.5, (2, ELECTRODES))
        self._drift *= own.choice([-1, 1], ELECTRODES)
        self._flicker = Flicker(run)
        self._amplifiers = dict.fromkeys(self.outputs, (0.0, 0.0))  # the time and the value of the last reading

    def respond(self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_]) -> Columns:
        from labrc_sim.devices.hopping import currents

        volts = np.column_stack([levels[name] for name in self.inputs])
        distinct, which = _distinct_rows(volts)  # a bias repeats its row, and a small tone has few levels of the DAC
        kt, (energies, gating, coulomb, *couplings) = self._kt, self._network
        shares = currents(distinct / kt, energies / kt, gating, coulomb / kt, *couplings)
        amperes = self.settings.current_scale * shares[which]
        return dict(zip(self.outputs, amperes.T, strict=True))

    def observe(self, values: Columns, time: NDArray[np.float64]) -> Columns:
        """Add the drift, 1/f noise, settling and mains pickup that the settings ask for, and then the read noise."""
        settings, seen = self.settings, {}
        for name, current in values.items():
            number = self.outputs.index(name)
            if settings.drift:
                current = current * np.exp(np.minimum(settings.drift * self._drift[number] * time / 3600, 20.0))
            if settings.flicker:
                current = current + settings.flicker * np.hypot(current, self.floor) * self._flicker.at(time, number)
            if settings.settling:
                current = self._lag(name, current, time)
            if settings.mains:
                hum = np.sin(2 * np.pi * settings.mains_frequency * time)
                current = current + settings.mains * self._pickup[number] * hum
            seen[name] = current
        return super().observe(seen, time)

    def _lag(self, name: str, current: NDArray[np.float64], time: NDArray[np.float64]) -> NDArray[np.float64]:
        """The currents as an IV converter shows them, which needs time to settle.

        It is a first-order amplifier, whose input steps to each current at the time of the reading before.
        """
        last, value = self._amplifiers[name]
        shown = []
        kept = np.exp(-np.maximum(np.diff(time, prepend=last), 0.0) / self.settings.settling)
        for target, share in zip(current.tolist(), kept.tolist(), strict=True):
            value = target + (value - target) * share
            shown.append(value)
        self._amplifiers[name] = time.max(initial=last), value
        return np.array(shown)

    @property
    def _kt(self) -> float:
        kelvin = self.settings.temperature if self.temperature is None else self.temperature
        return float(BOLTZMANN * min(max(kelvin, COLDEST), HOTTEST))

    @cached_property
    def _network(self) -> tuple[NDArray[np.float64], ...]:
        """Site energies, gating weights, Coulomb terms, and the couplings: between sites, to electrodes, in all."""
        sites: list[complex] = []
        while len(sites) < SITES:
            site = DISC * np.sqrt(self._make_up.random()) * np.exp(2j * np.pi * self._make_up.random())
            if all(abs(site - other) >= SPACING for other in sites):
                sites.append(site)
        between = np.abs(np.subtract.outer(sites, sites))
        outward = np.abs(np.subtract.outer(sites, RING * np.exp(2j * np.pi * np.arange(ELECTRODES) / ELECTRODES)))
        hops = np.exp(-2 * between / self.settings.hop_length)
        np.fill_diagonal(hops, 0.0)
        gating, leads = outward**-2, np.exp(-2 * outward / self.settings.hop_length)
        return (
            self._make_up.normal(0.0, self.settings.disorder, SITES),
            np.ascontiguousarray(gating.T / gating.sum(axis=1)),
            COULOMB / np.hypot(between, SCREENING),
            hops,
            np.ascontiguousarray(leads.T),
            hops.sum(axis=1) + leads.sum(axis=1),
        )


def _distinct_rows(rows: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.intp]]:
    """The different rows, and for each given row the place of its equal among them. They are compared as bytes."""
    whole_rows = np.ascontiguousarray(rows).view(f"V{rows.itemsize * rows.shape[1]}").ravel()
    _, first, which = np.unique(whole_rows, return_index=True, return_inverse=True)
    return rows[first], which
