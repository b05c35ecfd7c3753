"""1/f noise as a function of time, so that it is the same however a shot is cut into pieces."""

from __future__ import annotations

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

# How many random values each octave has in a second. Its noise reaches up to about half of this frequency.
_KNOT_HERTZ = 200 * 2.0 ** np.arange(-16, 14)
_SLOW = _KNOT_HERTZ <= 200
_DRAWS = 1_000_003


class Flicker:
    """Noise with the same power in each octave, and an rms of 1 from 1 mHz to 100 Hz.

    Readings that follow each other faster than that see the faster octaves too, up to about their own rate. Each
    octave is a broken line through random values, so that the spectrum is continuous, as that of a sum of tones is not.
    """

    def __init__(self, rng: np.random.Generator) -> None:
        self._rng, self._last = rng, dict[int, float]()

    def at(self, time: NDArray[np.float64], channel: int) -> NDArray[np.float64]:
        """The noise of one of several independent channels, in readings at these seconds."""
        gaps = np.diff(time, prepend=self._last.get(channel, -np.inf))
        self._last[channel] = time.max(initial=self._last.get(channel, -np.inf))
        seen = _SLOW | (np.outer(gaps, _KNOT_HERTZ) < 3)
        knot, share = np.divmod(np.outer(time, _KNOT_HERTZ), 1)
        place = knot.astype(np.int64) + np.random.default_rng(channel).integers(_DRAWS, size=len(_KNOT_HERTZ))
        before, after = (self._draws[(place + step) % _DRAWS] for step in (0, 1))
        return np.asarray((before + (after - before) * share).sum(axis=1, where=seen) / np.sqrt(2 / 3 * _SLOW.sum()))

    @cached_property
    def _draws(self) -> NDArray[np.float32]:
        return self._rng.standard_normal(_DRAWS, np.float32)
