"""What is known of one memristor from its readings, and what a pulse can be expected to do to it."""

from __future__ import annotations

import math

import numpy as np

from labrc.learning import Array
from labrc_procedures.pani.board import DEPRESS, POTENTIATE

# The first guess for every device: the paper's range and mean time constants, with most of the rise in the slow part.
_FLOOR, _CEILING = 1e-7, 1e-5  # S
_TAUS = {POTENTIATE: np.array([400.0, 40.0]), DEPRESS: np.array([50.0, 50.0])}  # s
_SHARES = np.array([0.7, 0.3])
_FORECAST_ERROR = 0.3  # by how much of its size a change may differ from the forecast


class Memristor:
    """An estimate of one memristor's conductance and speed, which every reading and every pulse updates.

    `noise` is the noise of one reading, as a share of that reading.

    responds: True once a pulse has moved it, False once it has ignored one that had to, and None before either.
    """

    def __init__(self, name: str, conductance: float, noise: float) -> None:
        self.name, self.noise = name, noise
        self.conductance = self._found = conductance
        self.variance = self._scatter(conductance) ** 2
        self.responds: bool | None = None
        self.speed = {POTENTIATE: 1.0, DEPRESS: 1.0}  # as a multiple of the first guess
        self.tried: set[float] = set()
        self._ceiling = _CEILING
        self._oxidised = np.zeros(2)
        self._match()

    @property
    def has_moved(self) -> bool:
        """Whether pulses have moved it beyond the noise: one by itself, or several small ones together."""
        if self.responds is not None or not self.tried:
            return bool(self.responds)
        return abs(self.conductance - self._found) > 4 * math.hypot(self._scatter(self._found), self.variance**0.5)

    def forecast(self, level: float, seconds: Array) -> Array:
        """The change of conductance after each of these pulse lengths."""
        if self.responds is False:
            return np.zeros_like(seconds)
        return (self._ceiling - _FLOOR) * (self._shift(level, seconds[:, None]) * _SHARES).sum(axis=1)

    def read(self, reading: float, change: float = 0.0) -> None:
        """Update the estimated conductance with a new reading.

        The reading is weighed against the earlier estimate, moved by the `change` that was expected.
        """
        expected, scatter = self.conductance + change, self._scatter(reading) ** 2
        variance = self.variance + (_FORECAST_ERROR * change) ** 2 + (0.003 * expected) ** 2
        if (reading - expected) ** 2 > 9 * (variance + scatter):  # something else has changed the device
            variance = (reading - expected) ** 2
        trust = variance / (variance + scatter)
        self.conductance, self.variance = expected + trust * (reading - expected), trust * scatter
        self._match()

    def pulsed(self, level: float, seconds: float, reading: float) -> bool:
        """Update the estimates from a pulse and the reading after it.

        Returns False if the device should clearly have moved, and has not.
        """
        expected = float(self.forecast(level, np.array([seconds]))[0])
        moved = math.copysign(1, expected) * (reading - self.conductance)
        blur = math.hypot(math.sqrt(self.variance), self._scatter(reading))
        self._oxidised = self._oxidised + self._shift(level, seconds)
        if expected:
            trust = expected**2 / (expected**2 + (5 * blur) ** 2)
            self.speed[level] *= float(np.clip(moved / abs(expected), 0.4, 2.5)) ** (0.8 * trust)
        self.read(reading, expected)
        self.tried.add(level)
        if moved > 4 * blur:
            self.responds = True
        return moved > 4 * blur or not (abs(expected) > 3 * blur and moved < 0.25 * abs(expected))

    def test_pulse(self) -> tuple[float, float]:
        """A level and a length that move any working device well beyond the noise, wherever it is in its range."""
        return DEPRESS if self.conductance > 10 * _FLOOR else POTENTIATE, round(min(max(1200 * self.noise, 12), 100))

    def tested(self, level: float, seconds: float, reading: float) -> None:
        """Decide from a test pulse and the reading after it whether the device `responds`."""
        self.responds = None
        self.pulsed(level, seconds, reading)
        self.responds = bool(self.responds)

    def _shift(self, level: float, seconds: Array | float) -> Array:
        """How much a pulse changes the oxidised shares of the slow and the fast state."""
        room = (level == POTENTIATE) - self._oxidised
        return room * -np.expm1(-self.speed[level] * seconds / _TAUS[level])

    def _match(self) -> None:
        """Bring the slow and fast states, which no reading tells apart, into line with the conductance."""
        self._ceiling = max(self._ceiling, 1.05 * self.conductance)
        wanted = max(self.conductance - _FLOOR, 0.0) / (self._ceiling - _FLOOR)
        modelled = float((self._oxidised * _SHARES).sum())
        if wanted < modelled:
            self._oxidised = self._oxidised * wanted / modelled
        else:
            self._oxidised = 1 - (1 - self._oxidised) * (1 - wanted) / (1 - modelled)

    def _scatter(self, reading: float) -> float:
        return self.noise * math.hypot(reading, _FLOOR)
