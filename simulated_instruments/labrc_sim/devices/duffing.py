"""Two chains of coupled Duffing oscillators on one chip, with their lock-ins and power detectors.

The uniform chain is that of Coulombe, York and Sylvestre (2017). Its equations are reconstructed from their prose:

    x_i'' = -(w0 / Q) x_i' - w0^2 x_i - beta_i x_i^3 + w1^2 (x_{i-1} - 2 x_i + x_{i+1}) + A (1 + m_i s) cos(W t)

    envelope_i = lowpass[x_i cos(W t)]      quadrature_i = lowpass[x_i sin(W t)]      power_i = <x_i^2>

The ends are free, and m_i is 1 for half of the oscillators and 0 for the others. The terminals `signal`, `pump` and
`tuning` give s (the paper's Δ* u), A and W in volts. The low-pass is a seventh-order Butterworth filter, and the power
is the mean since the previous reading. One time unit is 0.2 ms, so W = 1 is 796 Hz.

The graded chain is labrc's own, for speech. It has no carrier: the terminal `sound` pushes every oscillator with a
force of 0.05 w0_i^2 a volt. The resonances w0_i are mel-spaced from 120 to 3,700 Hz, the cubic term is
beta_i w0_i^2 x_i^3, and `bands` reads the power.

The inputs are those of amplifiers and draw no current: no compliance is ever reached, and a current source is refused.
"""

from __future__ import annotations

from functools import cached_property
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

from labrc.errors import InstrumentError
from labrc.learning import mel_spaced
from labrc_sim.device import Columns, Device, DeviceSettings

Array = NDArray[np.float64]
UNITS_PER_SECOND = 5000.0
WEAK = 0.005  # of the strong nonlinearity
# The rows of a chain, with the power of the parameter that each holds.
ROWS = {"quality": -1, "frequency": 2, "nonlinearity": 1, "coupling": 2, "amplitude": 1, "input": 1}
Scattered = Literal["all", "amplitude", "quality", "nonlinearity", "frequency", "coupling", "input"]


class Chain:
    """The state of one chain and of its detectors."""

    def __init__(self, rows: Array, sections: Array, step: float) -> None:
        size = rows.shape[1]
        self.rows, self.sections, self.step = rows, sections, step
        self.x = np.zeros(size + 2)
        self.state = (*np.zeros((2, size)), np.zeros((2, len(sections), 2, size)), np.zeros((2, size)), np.zeros(4))

    def advance(self, drive: Array, measured: NDArray[np.bool_]) -> Array:
        """Integrate the chain through the rows of `drive`, and give the envelopes and the power at the measured ones.

        Each row holds a duration, the common force, the masked force and the carrier frequency.
        """
        from labrc_sim.devices.oscillators import advance

        if not (self.x.any() or drive[:, 1:3].any()):
            return np.zeros((3, np.count_nonzero(measured), self.rows.shape[1]))
        # After so long the start is forgotten, so more of the same step would only cost time.
        drive[:, 0] = np.minimum(drive[:, 0], max(100 / self.rows[0].min(), 5000.0))
        out: Array = advance(self.rows, self.sections, self.step, drive, measured.copy(), self.x, *self.state)
        if not np.isfinite(self.x).all():
            raise InstrumentError("The simulated chain diverged. Lower the drive, or give a smaller --sim step.")
        return out


class DuffingChain(Device):
    """The two chains of oscillators, as one device."""

    class Settings(DeviceSettings):
        oscillators: int = Field(400, ge=2, le=2000, description="Length N of the uniform chain.")
        frequency: float = Field(1.3, ge=0.1, le=10, description="Its natural frequency w0, rad a time unit.")
        quality: float = Field(60.0, ge=2, le=1000, description="Its quality factor Q.")
        coupling: float = Field(1.5, ge=0, le=10, description="Its coupling w1, rad a time unit.")
        nonlinearity: float = Field(1.0, ge=0, le=100, description="The strong beta; the weak one is 0.005 of it.")
        strong_share: float = Field(0.25, ge=0, le=1, description="Share of oscillators with the strong beta.")
        input_share: float = Field(0.5, ge=0, le=1, description="Share of oscillators that the signal reaches.")
        cutoff: float = Field(
            0.05, ge=0.005, le=2, description="Of the low-pass, rad a time unit. Calibrated on the paper's parity."
        )
        graded_oscillators: int = Field(40, ge=2, le=400, description="Length of the graded chain.")
        graded_quality: float = Field(8.0, ge=2, le=1000, description="Its quality factor.")
        scatter: float = Field(0.0, ge=0, le=1, description="Relative spread between oscillators, as made.")
        drift: float = Field(0.0, ge=0, le=1, description="A further relative spread, which sets in at drift_at.")
        drift_at: NonNegativeFloat = Field(5.19, description="Bench second; the default ends parity's usual training.")
        scattered: Scattered = Field("all", description="The parameter that scatter and drift act on.")
        step: float = Field(1 / 3, ge=0.005, le=0.5, description="Longest step of the integrator, time units.")

    has_memory = True
    batch = 5000
    floor = 0.17  # the envelopes' spread in the parity task, so that `noise` is a share of that
    conductance = 0.1
    inputs = ("signal", "pump", "tuning", "sound")
    outputs = ("envelope", "quadrature", "power", "bands")

    def __init__(self, settings: Settings, make_up: np.random.Generator, rng: np.random.Generator) -> None:
        super().__init__(settings, make_up, rng)
        self._make_up = make_up
        self._until_drift = settings.drift_at if settings.drift else np.inf

    def respond(self, levels: Columns, seconds: Array, measured: NDArray[np.bool_]) -> Columns:
        """Drive both chains through the rows. If the drift sets in meanwhile, their parameters change at that row."""
        units, zero = seconds * UNITS_PER_SECOND, np.zeros(len(seconds))
        drives = (
            np.column_stack([units, levels["pump"], levels["pump"] * levels["signal"], levels["tuning"]]),
            np.column_stack([units, zero, levels["sound"], zero]),
        )
        onset = int(np.searchsorted(np.cumsum(seconds), self._until_drift, side="right"))
        read = []
        for chain, drive in zip(self.chains, drives, strict=True):
            read.append(chain.advance(drive[:onset], measured[:onset]))
            if onset < len(seconds):
                chain.rows = self._scatter(chain.rows, self.settings.drift)
                read[-1] = np.concatenate([read[-1], chain.advance(drive[onset:], measured[onset:])], axis=1)
        self._until_drift = np.inf if onset < len(seconds) else self._until_drift - seconds.sum()
        return dict(zip(self.outputs, [*read[0], read[1][2]], strict=True))

    def observe(self, values: Columns, time: Array) -> Columns:
        """Add the read noise. A lock-in has a noise floor, and a power detector's error is a share of its reading."""
        noisy = {}
        for name, value in values.items():
            size = np.sqrt(value**2 + self.floor**2) if name in ("envelope", "quadrature") else value
            noisy[name] = value + self.settings.noise * size * self.rng.standard_normal(value.shape)
        return noisy

    @cached_property
    def chains(self) -> tuple[Chain, Chain]:
        """The uniform chain and the graded one."""
        from scipy.signal import butter

        s, draw = self.settings, self._make_up.random

        def beta(size: int) -> Array:
            return s.nonlinearity * np.where(draw(size) < s.strong_share, 1.0, WEAK)

        cubic, mask = beta(s.oscillators), draw(s.oscillators) < s.input_share
        uniform = np.broadcast_arrays(s.frequency / s.quality, s.frequency**2, cubic, s.coupling**2, 1.0, mask)
        w = 2 * np.pi * mel_spaced(120.0, 3700.0, s.graded_oscillators) / UNITS_PER_SECOND
        graded = np.broadcast_arrays(w / s.graded_quality, w**2, beta(len(w)) * w**2, 0.1**2, 0.0, 0.05 * w**2)
        lowpass = butter(7, s.cutoff / np.pi, output="sos")
        return (
            Chain(self._scatter(np.array(uniform), s.scatter), lowpass, s.step),
            Chain(self._scatter(np.array(graded), s.scatter), np.empty((0, 6)), s.step),
        )

    def _scatter(self, rows: Array, spread: float) -> Array:
        """Each oscillator's parameter times 1 + spread z, with z normal. A factor stays above 0.05."""
        chosen = np.array([self.settings.scattered in ("all", name) for name in ROWS])[:, None]
        factors = np.maximum(1 + spread * chosen * self._make_up.standard_normal(rows.shape), 0.05)
        rows = rows * factors ** np.array(list(ROWS.values()))[:, None]
        rows[0] *= factors[1]  # the damping is w0 / Q
        rows[5] *= factors[4]  # the modulated force is A Δ
        return rows
