"""Noise spectra: the spectral density of a recording, and its narrow lines."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

SHORTEST_SEGMENT = 32  # samples
MAINS_HERTZ = (50.0, 60.0)
_FIRST_BIN = 2  # the bins below this one lose power when each segment's straight line is taken off
# A Hann window makes neighbouring bins alike, so that this many of them tell as much as one independent bin.
BINS_ALIKE = 35 / 18
_OVERLAP_ALIKE = 3 / 35  # the variance that segments add by overlapping by half, as a share
_BACKGROUND_BINS = 41
_FALSE_LINES = 1e-3  # the chance that a spectrum of pure noise is given a line


@dataclass(frozen=True)
class Spectrum:
    """A one-sided power spectral density, in the square of the readings' unit for each hertz.

    bins:     how many bins of `resolution` hertz each point is the mean of.
    averages: how many independent segments it is worth.
    """

    frequency: Array
    density: Array
    bins: Array
    resolution: float
    averages: float

    @property
    def relative_error(self) -> Array:
        """The standard error of each density, as a share of it."""
        alike = 1 + sum(2 * share * np.maximum(1 - lag / self.bins, 0) for lag, share in ((1, 4 / 9), (2, 1 / 36)))
        return np.asarray(np.sqrt(alike / (self.bins * self.averages)))

    @property
    def rms(self) -> float:
        """The r.m.s. noise, integrated over all the frequencies of the spectrum."""
        return math.sqrt(self.density @ self.bins * self.resolution)

    def at(self, kept: NDArray[np.bool_]) -> Spectrum:
        """The spectrum with only the points at which `kept` is true."""
        return replace(self, frequency=self.frequency[kept], density=self.density[kept], bins=self.bins[kept])

    def in_bands(self, share: float) -> Spectrum:
        """The spectrum averaged over bands about this share of their frequency wide, or one bin if that is wider."""
        _, band = np.unique(np.floor(np.log(self.frequency / self.resolution) / math.log1p(share)), return_inverse=True)
        bins = np.bincount(band, self.bins).astype(float)
        frequency, density = (np.bincount(band, self.bins * each) / bins for each in (self.frequency, self.density))
        return replace(self, frequency=frequency, density=density, bins=bins)


class SpectrumAverager:
    """Welch's method for a recording that comes in pieces, in memory that does not grow with its length.

    Segments of `length` samples overlap by half. Each loses its straight line and gets a Hann window. One that holds a
    NaN is left out.
    """

    def __init__(self, rate: float, length: int) -> None:
        if length < SHORTEST_SEGMENT:
            raise ValueError(f"A segment needs at least {SHORTEST_SEGMENT} samples, not {length}.")
        self.rate, self.length = rate, length
        self.segments = self.left_out = 0
        self._window = np.hanning(length + 1)[:-1]
        self._ramp = np.arange(length) - (length - 1) / 2
        self._ramp /= np.linalg.norm(self._ramp)
        self._waiting, self._power = np.empty(0), np.zeros(length // 2 + 1)

    def add(self, values: ArrayLike) -> None:
        """Take the next readings."""
        self._waiting = np.concatenate([self._waiting, np.asarray(values, float)])
        if len(self._waiting) < self.length:
            return
        hop = self.length // 2
        segments = np.lib.stride_tricks.sliding_window_view(self._waiting, self.length)[::hop]
        self._waiting = self._waiting[hop * len(segments) :]
        whole = segments[np.isfinite(segments).all(axis=1)]
        self.segments, self.left_out = self.segments + len(whole), self.left_out + len(segments) - len(whole)
        whole -= whole[:, :1].copy()  # so that readings which never change give exactly zero
        whole -= whole.mean(axis=1, keepdims=True) + np.outer(whole @ self._ramp, self._ramp)
        self._power += (np.abs(np.fft.rfft(whole * self._window)) ** 2).sum(axis=0)

    def spectrum(self) -> Spectrum | None:
        """The mean over the segments so far, or None if there is none."""
        if not self.segments:
            return None
        bins, resolution = np.arange(_FIRST_BIN, (self.length - 1) // 2), self.rate / self.length
        density = 2 * self._power[bins] / (self.segments * self.rate * (self._window @ self._window))
        averages = self.segments / (1 + _OVERLAP_ALIKE * (1 - 1 / self.segments))
        return Spectrum(bins.astype(float) * resolution, density, np.ones(len(bins)), resolution, averages)


@dataclass(frozen=True)
class SpectralLine:
    """A tone that stands clear of the noise. `harmonic` counts multiples of the mains, and is 0 for any other line."""

    frequency: float
    rms: float
    rms_error: float
    reach: float  # Hz to either side, within which it outweighs the noise
    harmonic: int = 0


def find_lines(spectrum: Spectrum, mains: Sequence[float] = MAINS_HERTZ) -> list[SpectralLine]:
    """The narrow lines of a spectrum that is not in bands, in order. `mains` lists what the mains may be, in Hz."""
    from scipy import ndimage, special

    density, averages, step = spectrum.density, spectrum.averages, spectrum.resolution
    if len(density) < _BACKGROUND_BINS or not density.any():
        return []
    median = ndimage.median_filter(density, _BACKGROUND_BINS, mode="mirror")
    median[: _BACKGROUND_BINS // 2] = _low_end(density)
    background = np.maximum(median * averages / special.gammaincinv(averages, 0.5), 1e-20 * density.max())
    known = averages * _BACKGROUND_BINS / BINS_ALIKE / 3  # the background is itself uncertain, like a mean of this many
    threshold = special.fdtri(2 * averages, 2 * known, 1 - _FALSE_LINES / len(density))
    peaks = np.flatnonzero((density > threshold * background) & (density == ndimage.maximum_filter1d(density, 5)))
    lines = []
    for peak in peaks[(peaks >= 2) & (peaks < len(density) - 2)]:
        near, far = slice(peak - 2, peak + 3), [max(peak - 12, 0), min(peak + 12, len(density) - 1)]
        # Beside a strong line the median is raised by its skirts.
        noise = float(min(background[peak], background[far].mean()))
        excess = np.maximum(density[near] - noise, 0)
        power, scatter = excess.sum() * step, noise * step * BINS_ALIKE / averages
        error = math.sqrt(scatter * (2 * power + 5 * noise * step)) / (2 * math.sqrt(power))
        reach = step * (2.5 + (density[peak] / noise) ** (1 / 6))  # a Hann window's leakage falls as the sixth power
        lines.append(SpectralLine(excess @ spectrum.frequency[near] / excess.sum(), math.sqrt(power), error, reach))
    return _with_harmonics(lines, mains, step)


def _low_end(density: Array) -> Array:
    """The running median of the first bins, over windows that shrink towards the first bin.

    Each window stays centred on its bin, so that the median is right on a 1/f slope too.
    """
    return np.array([np.median(density[: 2 * place + 1]) for place in range(_BACKGROUND_BINS // 2)])


def _with_harmonics(lines: list[SpectralLine], mains: Sequence[float], resolution: float) -> list[SpectralLine]:
    """The lines, with `harmonic` set on those that are multiples of the mains.

    The strongest line within 1 % of a low multiple of the mains gives its true frequency, and so the other multiples.
    """
    candidates = [
        (line.rms, -number, line.frequency / number)
        for line in lines
        for hertz in mains
        if 1 <= (number := round(line.frequency / hertz)) <= 7
        and abs(line.frequency - number * hertz) <= max(0.01 * line.frequency, resolution / 4)
    ]
    if not candidates:
        return lines
    hertz, marked = max(candidates)[2], []
    for line in lines:
        number = round(line.frequency / hertz)
        belongs = abs(line.frequency - number * hertz) <= max(resolution, min(0.002 * line.frequency, hertz / 10))
        marked.append(replace(line, harmonic=number) if belongs else line)
    return marked
