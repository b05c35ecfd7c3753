"""From the voltages at the pins to the samples of one input task: multiplexers, filters, noise and rails."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc_sim.emulators.daqmx.profiles import Profile

Array = NDArray[np.float64]
INPUT_FARADS = 100e-12  # that the source of a multiplexed input must charge, from the voltage of the input before
OUTPUT_DELAY_SECONDS = 0.2e-6  # from a tick until an output begins to move


class Converter:
    """The inputs of one device in a task.

    offsets: the seconds after each tick at which it looks at each of them.
    """

    def __init__(self, profile: Profile, period: float, delay: float, turns: Sequence[float]) -> None:
        """`delay` is its filter's in samples, and `turns` the seconds from a tick to each conversion."""
        self._period, self._turns = period, np.array(turns)
        self._weights = _filter_weights(delay, profile.flat) if delay else None
        self._multiplexed = bool(profile.shared_rate) and len(turns) > 1
        self._recent: Array | None = None
        # A filter is given the middle of each output sample, and any other converter the moment of its conversion.
        self.offsets = [
            -period / 2 if delay else turn if turn > OUTPUT_DELAY_SECONDS else -period / 1e3 for turn in turns
        ]

    def convert(self, volts: Array, ohms: Array) -> Array:
        """The samples after the device's filter or multiplexer has acted on them.

        `volts` has the shape (samples, inputs), and `ohms` is the resistance of each input's source.
        """
        if self._weights is not None:
            return self._filter(volts, self._weights)
        if self._multiplexed:
            settled_for = np.diff(self._turns, prepend=self._turns[-1] - self._period)
            ghosts = np.exp(-settled_for / (INPUT_FARADS * np.maximum(ohms, 1.0)))
            if ghosts.max() > 1e-7:
                before = np.append(volts[0, -1] if self._recent is None else self._recent, volts.ravel()[:-1])
                self._recent = volts[-1, -1:]
                return np.asarray(volts + ghosts * (before.reshape(volts.shape) - volts))
        return volts

    def _filter(self, volts: Array, weights: Array) -> Array:
        """Apply the delta-sigma filter. Because of its delay, the first samples show the time before the start."""
        taps = len(weights)
        padded = np.vstack([np.repeat(volts[:1], taps, axis=0) if self._recent is None else self._recent, volts])
        self._recent = padded[-taps:]
        return np.asarray(sum(weight * padded[taps - age : len(padded) - age] for age, weight in enumerate(weights)))


def _filter_weights(delay: float, flat: bool) -> Array:
    """The filter's weights for the output samples before a tick, the latest first. They span twice the delay."""
    taps = math.ceil(2 * delay)
    if flat:
        from_middle = np.arange(taps) + 0.5 - delay
        weights = np.sinc(0.95 * from_middle) * np.cos(np.pi / 2 * np.clip(from_middle / delay, -1, 1)) ** 2
    else:
        weights = np.diff(np.minimum(np.arange(taps + 1), 2 * delay))
    return np.asarray(weights / weights.sum())


class Digitiser:
    """Adds the noise, and rounds and clips as each input's range does."""

    def __init__(self, ranges: Array, tops: Array, bits: Array, noise: Array, rng: Any) -> None:
        """For each input: its range, the volts at which its codes end, its bits, and its rms noise in volts."""
        self._ranges, self._noise, self._rng = ranges, noise, rng
        self._steps = 2 * tops / 2.0**bits
        self._rails = tops - self._steps

    def digitise(self, volts: Array) -> Array:
        codes = self._rng.standard_normal(volts.shape)
        codes *= self._noise
        codes += volts
        codes /= self._steps
        np.rint(codes, out=codes)
        codes *= self._steps
        return np.asarray(np.clip(codes, -self._rails, self._rails, out=codes))

    def test_pattern(self, numbers: NDArray[np.int64]) -> Array:
        """What a device that is simulated in NI MAX reads: a sine over the whole range, with 3 % of noise."""
        sines = np.sin(2 * np.pi * (numbers[:, None] / 1000 + np.arange(len(self._ranges)) / 72))
        return np.asarray(self._ranges * (0.97 * sines + self._rng.uniform(-0.03, 0.03, sines.shape)))
