"""The white floor and the 1/f part of a noise spectrum, also behind an amplifier or a filter that rolls off."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labrc.analysis.spectra import BINS_ALIKE, Array, SpectralLine, Spectrum

_EVIDENCE = 14.0  # the fall in deviance at which a part of the model is believed; noise gives it once in 1,000 spectra
_EXPONENTS = (0.3, 4.0)
_FEWEST_BANDS = 8
_GOOD_FIT = 1.25  # noise alone gives a misfit of about 0.9
_ROUGHNESS = 0.02  # no real spectrum follows the model more closely than this, however long the recording


@dataclass(frozen=True)
class NoiseFit:
    """The power density as `(white**2 + flicker**2 / f**exponent) / (1 + (f / roll_off)**2)`.

    A part that the data do not show is NaN.

    white:   the amplitude density of the floor, in the readings' unit for each square root of a hertz.
    flicker: that of the 1/f part at 1 Hz.
    highest: the frequency up to which it was fitted.
    misfit:  the scatter about the fit over that which is expected. The errors have been widened by it.
    """

    white: float = math.nan
    white_error: float = math.nan
    flicker: float = math.nan
    flicker_error: float = math.nan
    exponent: float = math.nan
    exponent_error: float = math.nan
    roll_off: float = math.nan
    highest: float = math.nan
    misfit: float = math.nan

    @property
    def corner(self) -> float:
        """The frequency at which the floor and the 1/f part are equal."""
        return float(np.float64(self.flicker / self.white) ** (2 / self.exponent))

    def density(self, frequency: Array) -> Array:
        """The fitted power density, carried on above `highest`. NaN if there is no fit."""
        parts = np.nan_to_num(self.white**2) + np.nan_to_num(self.flicker**2 / frequency**self.exponent)
        return np.where(parts > 0, parts / (1 + np.nan_to_num(frequency / self.roll_off) ** 2), np.nan)


def fit_noise(spectrum: Spectrum, lines: Sequence[SpectralLine] = (), highest: float = math.inf) -> NoiseFit:
    """Fit a spectrum up to `highest` hertz, leaving out its lines. Each part is kept only if the data need it.

    It maximises the likelihood of averaged periodograms, since a fit to their logarithms would come out too low.
    Filters differ in all but the start of their roll-off, so a fit that is poor ends earlier if that makes it good.
    """
    kept = spectrum.frequency <= highest
    for line in lines:
        first, stop = np.searchsorted(spectrum.frequency, [line.frequency - line.reach, line.frequency + line.reach])
        kept[first:stop] = False
    bands = spectrum.at(kept).in_bands(0.1)
    if len(bands.frequency) < _FEWEST_BANDS or not (bands.density > 0).all():
        return NoiseFit()
    whole = part = _best(bands)
    while part.scatter > _GOOD_FIT**2:
        bands = bands.at(bands.frequency <= bands.frequency[-1] / 1.5)
        if len(bands.frequency) < 2 * _FEWEST_BANDS:
            return whole.result()
        part = _best(bands, share=0.25)
    return part.result()


def _best(bands: Spectrum, share: float = 1.0) -> _Model:
    """The better of the fits with and without a roll-off. The roll-off needs this `share` of the usual evidence."""
    flat, rolled = _simplest(bands, rolls_off=False), _simplest(bands, rolls_off=True)
    return rolled if rolled.is_better_than(flat, share) else flat


def _simplest(bands: Spectrum, *, rolls_off: bool) -> _Model:
    """Fit the floor alone, the 1/f part alone and both, and return the simplest fit that the data allow."""
    white, flicker, both = (_Model(bands, *parts, rolls_off) for parts in ((True, False), (False, True), (True, True)))
    return white if not both.is_better_than(white) else both if both.is_better_than(flicker, 0.5) else flicker


class _Model:
    """One fit of the noise model to a spectrum in bands, with the chosen parts switched on.

    It finds the logarithms of the floor and of the 1/f part at the lowest band, the exponent, and the logarithm of the
    roll-off frequency.
    """

    def __init__(self, bands: Spectrum, white: bool, flicker: bool, rolls_off: bool) -> None:
        from scipy.optimize import least_squares

        self._bands, self._free = bands, np.array([white, flicker, flicker, rolls_off])
        self._weight = 1 / (BINS_ALIKE / (bands.bins * bands.averages) + _ROUGHNESS**2)
        self._log_f = np.log(bands.frequency / bands.frequency[0])
        logs, top = np.log(bands.density), self._log_f[-1]
        low = np.array([logs.min() - 20, logs.min() - 20, _EXPONENTS[0], min(math.log(5), top / 2)])
        high = np.array([logs.max() + 20, logs.max() + 20, _EXPONENTS[1], top + 5])
        starts = [[logs[-3:].mean(), logs[:3].mean(), 1.0, top + 1], [np.median(logs), logs[:3].mean(), 2.0, 0.8 * top]]
        bounds = low[self._free], high[self._free]
        fits = [least_squares(self._residuals, np.array(start)[self._free], bounds=bounds) for start in starts]
        self._fit = min(fits, key=lambda fit: fit.cost)
        self.deviance = 2 * float(self._fit.cost)
        self.scatter = self.deviance / (len(logs) - self._free.sum())

    def is_better_than(self, simpler: _Model, share: float = 1.0) -> bool:
        """Whether it beats a fit with fewer parts by this share of the usual evidence."""
        return bool(simpler.deviance - self.deviance >= share * _EVIDENCE * max(self.scatter, 1.0))

    def result(self) -> NoiseFit:
        """The fitted parameters and their errors, as amplitude densities and frequencies."""
        values, covariance = self._all(self._fit.x, [np.nan] * 4), np.full((4, 4), np.nan)
        covariance[np.ix_(self._free, self._free)] = np.linalg.pinv(self._fit.jac.T @ self._fit.jac)
        covariance *= max(self.scatter, 1.0)
        lowest, highest = self._bands.frequency[[0, -1]].tolist()
        to_1_hz = np.array([1.0, math.log(lowest)])
        white, flicker = math.exp(values[0] / 2), math.exp(values[1:3] @ to_1_hz / 2)
        return NoiseFit(
            white=white,
            white_error=white * math.sqrt(covariance[0, 0]) / 2,
            flicker=flicker,
            flicker_error=flicker * math.sqrt(to_1_hz @ covariance[1:3, 1:3] @ to_1_hz) / 2,
            exponent=float(values[2]),
            exponent_error=math.sqrt(covariance[2, 2]),
            roll_off=lowest * math.exp(values[3]),
            highest=highest,
            misfit=math.sqrt(self.scatter),
        )

    def _all(self, free: Array, absent: Sequence[float]) -> Array:
        values = np.array(absent)
        values[self._free] = free
        return values

    def _residuals(self, free: Array) -> Array:
        white, flicker, exponent, roll_off = self._all(free, (-np.inf, -np.inf, 0.0, np.inf))
        logs = np.logaddexp(white, flicker - exponent * self._log_f) - np.logaddexp(0, 2 * (self._log_f - roll_off))
        ratio = self._bands.density / np.exp(logs)
        return np.asarray(np.sign(ratio - 1) * np.sqrt(2 * self._weight * np.maximum(ratio - 1 - np.log(ratio), 0)))
