"""A lock-in amplifier in software: choosing tones that do not disturb each other, and finding them in a recording."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations_with_replacement

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.analysis.spectra import MAINS_HERTZ

Array = NDArray[np.float64]
Complex = NDArray[np.complex128]

_APART = 0.9  # bins. Frequencies that are closer than this count as the same
_NOISE_PROBES = 10  # free frequencies beside each tone, at which its noise is measured
_CHUNK = 2048  # samples


def is_near_mains(frequency: float, seconds: float) -> bool:
    """Whether a recording of this length could mistake the mains, or one of its first five multiples, for this tone."""
    lines = [number * hertz for hertz in MAINS_HERTZ for number in range(1, 6)]
    return any(abs(frequency - line) < 1 / seconds + 0.002 * line for line in lines)


def choose_tones(count: int, lowest: float, seconds: float) -> tuple[list[float], float]:
    """Frequencies from `lowest` up, and the time of at least `seconds` in which each makes whole cycles.

    No harmonic or mixing product of second or third order falls on another tone: they lie within one octave, and no two
    pairs of them are equally far apart. Those above the lowest also keep clear of the mains.
    """
    cycles = max(math.ceil(lowest * seconds - 1e-9), 1)
    while True:
        tones, gaps, duration = [cycles], set[int](), cycles / lowest
        for candidate in range(cycles + 1, 2 * cycles):
            if len(tones) == count:
                break
            new = {candidate - tone for tone in tones}
            if not new & gaps and not is_near_mains(candidate / duration, duration):
                tones, gaps = [*tones, candidate], gaps | new
        if len(tones) == count:
            return [lowest * (tone / cycles) for tone in tones], duration
        cycles += 1 + cycles // 50


def tone_collisions(frequencies: Sequence[float], seconds: float, order: int) -> Iterator[tuple[int, str]]:
    """Each tone on which a mixing product of this order falls, as its index and the product, such as `30 Hz - 10 Hz`.

    Order 1 finds tones that are too close to each other. Products such as a + b - b, which fall on every tone whatever
    the frequencies, are left out.
    """
    tones = np.asarray(frequencies, float)
    signed = [(index, sign) for sign in (1, -1) for index in range(len(tones))]
    for terms in combinations_with_replacement(signed, order):
        if any((index, -sign) in terms for index, sign in terms):
            continue
        product = sum(sign * tones[index] for index, sign in terms)
        for hit in np.flatnonzero(np.abs(tones - product) * seconds < _APART).tolist():
            if terms != ((hit, 1),):
                yield hit, " ".join(f"{'+-'[sign < 0]} {tones[index]:g} Hz" for index, sign in terms).removeprefix("+ ")


@dataclass(frozen=True)
class Demodulated:
    """What a recording holds at each tone, with a row for each tone and a column for each channel.

    phasor:          `A exp(i phase)` for `A sin(2 pi f t + phase)`, with t = 0 at the first sample.
    error:           the standard error of its real part, its imaginary part and its size.
    second_harmonic: the amplitude at twice the frequency; NaN if that cannot be told from another.
    third_harmonic:  the same at three times the frequency.
    mean:            of each channel.
    """

    phasor: Complex
    error: Array
    second_harmonic: Array
    third_harmonic: Array
    mean: Array


class Demodulator:
    """Finds tones in a recording of `count` samples that comes in pieces, in memory that does not grow with it.

    It is a least-squares fit of the tones, their harmonics, an offset and a steady drift, so the recording need not
    hold whole cycles. The error comes from what is found at free frequencies beside each tone, and so is right for
    noise that is not white. A channel that holds a NaN gives NaN.

    Further recordings of the same stimulus may follow. They are averaged, and what repeats in them stays in the error.
    """

    def __init__(self, frequencies: Sequence[float], rate: float, count: int) -> None:
        self._count, self._taken = count, 0
        self._bins = [frequency * count / rate for frequency in frequencies]  # cycles in the whole recording
        tones = self._tones = len(self._bins)
        if any(not self._is_free(own, self._bins[:place]) for place, own in enumerate(self._bins)):
            raise ValueError(
                "The recording is too short to tell these tones from each other, from 0 Hz or from rate/2."
            )
        self._harmonics = [[self._admit(number * own) for own in self._bins[:tones]] for number in (2, 3)]
        first_probe, own_bins = len(self._bins), np.array(self._bins[:tones])
        mixed = np.abs(np.add.outer(own_bins, [own_bins, -own_bins]))  # second-order mixing products are not noise
        for own in self._bins[:tones]:
            for step in sorted(range(-_NOISE_PROBES, _NOISE_PROBES + 1), key=abs):
                beside = np.count_nonzero(np.abs(np.array(self._bins[first_probe:]) - own) <= _NOISE_PROBES)
                if beside < _NOISE_PROBES and np.abs(mixed - own - step).min() >= _APART:
                    self._admit(own + step)
        self._probes = np.arange(first_probe, len(self._bins))
        self._turns = np.array([0.0, *self._bins]) / count  # cycles per sample
        self._waves = np.exp(-2j * np.pi * np.outer(self._turns, np.arange(min(_CHUNK, count))))
        # The readings' sums against each wave and against the ramp. The ramp itself is carried as a last channel.
        self._sums: Complex | float = 0.0
        self._ramp_sums: Array | float = 0.0

    def add(self, values: ArrayLike) -> None:
        """Take the next readings: a row for each sample, and a column for each channel."""
        rows = np.asarray(values, float)
        while len(rows):
            first = self._taken % self._count
            chunk, rows = np.split(rows, [min(_CHUNK, self._count - first)])
            ramp = (first + np.arange(len(chunk)) + 0.5) / self._count - 0.5
            chunk = np.column_stack([chunk, ramp])
            start = np.exp(-2j * np.pi * (self._turns * first % 1))
            self._sums = self._sums + start[:, None] * (self._waves[:, : len(chunk)] @ chunk)
            self._ramp_sums = self._ramp_sums + ramp @ chunk
            self._taken += len(chunk)

    def result(self) -> Demodulated:
        """The tones, once all the readings have been added."""
        count, (recordings, left) = self._count, divmod(self._taken, self._count)
        if left or not recordings:
            raise ValueError(f"A recording has {count} samples, and {self._taken} have come.")
        sums, ramp_sums = np.asarray(self._sums) / recordings, np.asarray(self._ramp_sums) / recordings
        turns, sums = np.concatenate([self._turns, -self._turns[1:]]), np.vstack([sums, sums[1:].conj()])
        apart = turns[None, :] - turns[:, None]
        overlaps = count * np.sinc(count * apart) / np.sinc(apart) * np.exp(1j * np.pi * apart * (count - 1))
        sound = np.isfinite(sums).all(axis=0)
        fitted = np.where(sound, np.linalg.solve(overlaps, np.where(sound, sums, 0)), np.nan)
        unexplained = ramp_sums - (sums[:, -1].conj() @ fitted).real  # of each channel's sum against the ramp
        fitted = fitted[:, :-1] - np.outer(fitted[:, -1], unexplained[:-1] / unexplained[-1])
        phasors, bins = 2j * fitted[1:], np.array(self._bins)
        errors, second, third = np.full((3, self._tones, fitted.shape[1]), np.nan)
        for tone in range(self._tones):
            nearest = self._probes[np.argsort(np.abs(bins[self._probes] - bins[tone]), kind="stable")[:_NOISE_PROBES]]
            if len(nearest):
                errors[tone] = np.sqrt(np.mean(np.abs(phasors[nearest]) ** 2, axis=0) / 2)
            for sizes, places in zip((second, third), self._harmonics, strict=True):
                sizes[tone] = np.nan if (place := places[tone]) is None else np.abs(phasors[place])
        return Demodulated(phasors[: self._tones], errors, second, third, fitted[0].real)

    def _is_free(self, cycles: float, others: Sequence[float]) -> bool:
        return 3 * _APART <= cycles <= self._count / 2 - _APART and all(abs(cycles - each) >= _APART for each in others)

    def _admit(self, cycles: float) -> int | None:
        """Add a frequency to the fit and return its index, or None if it cannot be told from those already there."""
        if not self._is_free(cycles, self._bins):
            return None
        self._bins.append(cycles)
        return len(self._bins) - 1
