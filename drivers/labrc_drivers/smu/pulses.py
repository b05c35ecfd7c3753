"""Which steps of a track are pulses, whose ends the instrument has to time by itself."""

from __future__ import annotations

import numpy as np

from labrc import Schedule
from labrc_drivers.smu.stretch import Floats, Mask

_STAIR = 0.75  # of a turning point's level, which the steps on either side of it reach in a sweep


class Pulses:
    """The steps of a track that are pulses.

    A peak is a level that is at least as far from the baseline as the ones before and after it.

    So the steps of a sweep are not peaks, and nor is a small read level between two writes. Nor is a read voltage that
    another terminal's pulses interrupt. Each attribute has an entry for each row.

    in_pulse:  it is in a peak, other than a hold.
    in_hold:   it is in a `long` peak that is read more than once.
    is_long:   all the peaks that it is in are `long`.
    is_bias:   they are also cut into steps, as under another terminal's sweep.
    goes_on:   one of its peaks lasts into the next row.
    passes_baseline: every output is at the baseline in this row or the next, or crosses it between them.
    """

    def __init__(self, track: Schedule, long: float) -> None:
        away = track.levels - track.baseline
        self.at_baseline: Mask = (away == 0).all(axis=1)
        self.passes_baseline: Mask = np.append((away[:-1] * away[1:] <= 0).all(axis=1), True)
        self.in_pulse, self.in_hold, self.goes_on = (np.zeros(len(track), bool) for _ in range(3))
        self.is_long, self.is_bias = np.ones(len(track), bool), np.ones(len(track), bool)
        for levels in _without_read_voltage([column for column in away.T if column.any()], track.measured):
            is_new = np.append(True, levels[1:] != levels[:-1])
            number = np.cumsum(is_new) - 1
            seconds = np.bincount(number, track.hold).astype(float)
            peak, lasts = _peaks(levels[is_new], seconds)[number], (seconds >= long)[number]
            held = peak & lasts & (np.bincount(number, track.measured) > 1)[number]
            self.in_pulse |= peak & ~held
            self.in_hold |= held
            self.is_long &= ~peak | lasts
            self.is_bias &= ~peak | (lasts & (np.bincount(number) > 1)[number])
            self.goes_on[:-1] |= peak[:-1] & ~is_new[1:]


def _without_read_voltage(moving: list[Floats], measured: Mask) -> list[Floats]:
    """The levels of the `moving` terminals, without those that only give a read voltage, unless all of them do.

    A read voltage is the one level that a terminal ever takes, and it is on for every reading.
    """

    def only_reads(levels: Floats) -> bool:
        return bool(measured.any() and levels[measured].all() and np.ptp(levels[levels != 0]) == 0)

    return [levels for levels in moving if not only_reads(levels)] or moving


def _peaks(levels: Floats, seconds: Floats) -> Mask:
    """Which of these levels are peaks, other than the turning points of a sweep. Each differs from the one before."""
    padded, lengths, size = np.pad(levels, 2), np.pad(seconds, 1), np.abs(levels)
    peak, turns = size > 0, np.ones(len(levels), bool)
    for near, far, length in ((padded[1:-3], padded[:-4], lengths[:-2]), (padded[3:-1], padded[4:], lengths[2:])):
        peak &= size >= np.abs(near)
        turns &= (near * levels >= _STAIR * size**2) & (np.abs(far) < np.abs(near)) & (length == seconds)
    return peak & ~turns
