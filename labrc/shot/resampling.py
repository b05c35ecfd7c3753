"""Changing the rate of a column of levels, a slice at a time, at any ratio."""

from __future__ import annotations

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.shot.signals import Signal, stretches
from labrc.shot.survey import Column

_CROSSINGS = 16  # zero crossings of the sinc on each side, at the lower of the two rates
_KAISER = 8.0  # the window's parameter, for about 80 dB
_PHASES = 256  # points between two samples at which the filter is tabulated; it is interpolated between those
_CUTOFF = 0.88  # of the new Nyquist frequency, when the rate falls, so that next to nothing folds back
_MOST_FALL = 10_000


def resampled(levels: Column, ratio: float, length: int) -> Signal:
    """The levels as `length` samples at `ratio` times their rate, interpolated with a windowed sinc.

    The first and the last level are taken to continue beyond the ends.
    """
    if ratio < 1 / _MOST_FALL:
        raise Refused(f"Resampling lowers a rate at most {_MOST_FALL:,} times. Average the levels yourself first.")
    band = 1.0 if ratio >= 1 else _CUTOFF * ratio
    half, phases = math.ceil(_CROSSINGS / band), math.ceil(_PHASES * band)
    distance = np.arange(phases + 1)[:, None] / phases - np.arange(1 - half, half + 1)
    table = np.sinc(band * distance) * np.i0(_KAISER * np.sqrt(np.clip(1 - (distance / half) ** 2, 0, 1)))
    table /= table.sum(axis=1, keepdims=True)
    slopes = np.diff(table, axis=0)

    def stretch(first: int, stop: int) -> NDArray[np.float64]:
        before, share = np.divmod(np.arange(first, stop) / ratio, 1.0)
        rows = np.minimum(before.astype(np.int64), len(levels) - 1)
        low, high = int(rows[0]) + 1 - half, int(rows[-1]) + half + 1
        source = np.pad(levels[max(low, 0) : high], (max(-low, 0), max(high - len(levels), 0)), "edge")
        # Counted from the nearest sample, so that a level that stands still comes out exactly.
        nearest = source[rows - low]
        windows = sliding_window_view(source, 2 * half)[rows - rows[0]] - nearest[:, None]
        phase, between = np.divmod(share * phases, 1.0)
        on_table, slope = (np.einsum("ij,ij->i", windows, each[phase.astype(np.intp)]) for each in (table, slopes))
        return np.asarray(nearest + on_table + between * slope)

    size = max((1 << 15) // half, 1)
    return Signal(lambda first, stop: np.concatenate([stretch(*part) for part in stretches(first, stop, size)]), length)
