"""Which excursions set the cell and which reset it, and how they pair up into cycles."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from labrc.analysis.findings import Flags, Floats, Indices
from labrc.analysis.loops import Loops, Reads, read_branches
from labrc.analysis.statistics import median, robust_deviation

LEAST_WINDOW = 1.05  # a resistance that changes by less than this factor has not switched, however quiet it is
_SIGNIFICANT = 4.0  # standard errors
_LARGE = math.log(2)


@dataclass
class Cycles:
    """The cycles of a recording. `sets` and `resets` number each cycle's excursions, with -1 for a missing RESET."""

    out: Reads
    back: Reads
    is_fitted: bool  # whether the reads come from a line through noisy readings
    sets: Indices
    resets: Indices
    did_set: Flags
    did_reset: Flags
    is_unipolar: bool
    falls: Indices  # the excursions that at least halved the conductance, whether or not any has raised it


def find_cycles(loops: Loops, read_voltage: float) -> Cycles:
    """Decide which excursions try to set the cell and which to reset it, and pair them up into cycles.

    The cell sets at the polarity whose excursions leave it more conductive at the read voltage.
    """
    out, back, is_fitted = read_branches(loops, read_voltage)
    sign, usable = loops.excursions.sign, loops.has_out
    gain, error = _gains(loops, out, back)
    change = np.zeros(len(sign))
    for side in (sign > 0, sign < 0):
        change[side] = _changes(gain[side], error[side])
    rises = {side: np.count_nonzero((sign == side) & (change > 0)) for side in (1, -1)}
    falls = {side: np.count_nonzero((sign == side) & (change < 0)) for side in (1, -1)}
    polarity = max((1, -1), key=lambda side: _evidence(gain, change, sign * side))
    if not usable[sign == polarity].any():
        polarity = -polarity
    large = (sign == polarity) & (np.abs(gain) > _LARGE)
    is_unipolar = 2 * falls[polarity] >= rises[polarity] > 0 and (
        not usable[sign != polarity].any() or np.count_nonzero(large & (change < 0)) > falls[-polarity]
    )
    if is_unipolar:  # an excursion tries to set the cell if it finds it nearer to its high state than to its low one
        middle = math.sqrt(median(out.at_least[change > 0].clip(0)) * median(out.at_least[change < 0].clip(0)))
        is_set = usable & ((change > 0) | ((change == 0) & (out.at_least < middle)))
    else:
        is_set = usable & (sign == polarity)
    sets, resets = _pair(is_set, usable & ~is_set)
    did_set, did_reset = change[sets] > 0, (resets >= 0) & (change[resets] < 0)
    # Noise that is not white, such as hum or telegraph noise, now and then passes for a change, as often up as down.
    by_chance = not is_unipolar and (did_set.sum() <= max(falls[polarity], 0.02 * len(sets)))
    if by_chance or (is_unipolar and not _alternates(change[usable])):
        did_set &= gain[sets] > _LARGE + _SIGNIFICANT * error[sets]
    halved = np.flatnonzero((change < 0) & (gain < -_LARGE) & (back.at_least > -3 * back.error))
    return Cycles(out, back, is_fitted, sets, resets, did_set, did_reset, bool(is_unipolar), halved)


def _gains(loops: Loops, out: Reads, back: Reads) -> tuple[Floats, Floats]:
    """The logarithm of the conductance after each excursion over that before it, and its standard error.

    Where a sweep has no way back, the start of the next one tells what it left. That may be at the other polarity,
    where a diode conducts differently too, so the sweep's own tip has to show the same change.
    """
    following = np.r_[out.at_least[1:], np.nan], np.r_[out.error[1:], np.nan]
    after, after_error = (
        np.where(loops.has_back, *pair) for pair in zip((back.at_least, back.error), following, strict=True)
    )
    before, after = np.maximum(out.at_least, out.error), np.maximum(after, after_error)
    tiny = 1e-6 * np.fmax(before, after)  # for a meter that reads exactly 0
    gain = np.log(np.maximum(after, tiny) / np.maximum(before, tiny))
    # The error of the difference, on the scale of the logarithm, holds also where one state is lost in the noise.
    error = np.hypot(out.error, after_error) * np.abs(gain / (after - before))
    at_tip = loops.flow * loops.current[loops.excursions.out.tip] / loops.excursions.height
    belied = ~loops.has_back & np.where(gain > 0, at_tip < LEAST_WINDOW * before, at_tip > before)
    gain[belied | (np.fmax(before, after) < 3 * np.fmax(out.error, after_error))] = 0.0  # or both are only noise
    # At the end of a recording only the tip is left. Curvature can explain neither a jump nor the undoing of a SET.
    if not loops.has_back[-1] and ((at_tip[-1] < before[-1] / 2 and (gain > _LARGE).any()) or _ends_with_jump(loops)):
        gain[-1], error[-1] = np.log(np.abs(at_tip[-1]) / max(before[-1], 1e-6 * abs(at_tip[-1]))), 0.0
    return gain, error


def _ends_with_jump(loops: Loops) -> bool:
    """Whether the current of the last sweep at least doubles in one step, and grows far more slowly before it."""
    out = loops.excursions.out
    highest = np.maximum.accumulate(np.abs(loops.current[out.foot[-1] : out.tip[-1] + 1]))
    if len(highest) < 8 or (step := int(np.diff(highest).argmax())) < 4:
        return False
    return bool(highest[step + 1] / highest[step] > max(2, (highest[step] / highest[step - 2]) ** 1.5))


def _changes(gain: Floats, error: Floats) -> Floats:
    """1 for each excursion of one polarity that raised the conductance, -1 for one that lowered it, and else 0."""
    needed, typical, count = _SIGNIFICANT * error, median(gain), np.count_nonzero(np.isfinite(gain))
    change = np.sign(gain) * (np.abs(gain) > np.maximum(needed, math.log(LEAST_WINDOW)))
    # A change that is too small to be sure of in one cycle is sure if it comes again and again.
    if count >= 8 and abs(typical) > max(math.log(LEAST_WINDOW), 6 * robust_deviation(gain) / math.sqrt(count)):
        agrees = gain * np.sign(typical) > (0 if abs(typical) < 1.5 * median(needed) else needed)
        change = np.where(agrees & (np.abs(gain) > math.log(LEAST_WINDOW)), np.sign(typical), change)
    return np.nan_to_num(change)


def _evidence(gain: Floats, change: Floats, side: Floats) -> tuple[bool, float]:
    """How well it fits that the excursions with a positive `side` set the cell, and the others reset it."""
    return bool((change[side > 0] > 0).any()), float((side * gain)[change != 0].clip(-3, 3).sum())


def _alternates(change: Floats) -> bool:
    """Whether most excursions switch, each the other way than the one before."""
    return bool(np.mean(change[1:] * change[:-1] < 0) > 0.7)


def _pair(is_set: Flags, is_reset: Flags) -> tuple[Indices, Indices]:
    """Pair each SET with a RESET, and return the excursion numbers of both, with -1 for a missing RESET.

    A SET gets the RESET after it, or the one before it in a recording whose loops begin with their RESET.
    """
    sets, order = np.flatnonzero(is_set), np.flatnonzero(is_set | is_reset)
    if not len(sets):
        return sets, sets
    place = np.searchsorted(order, sets) + (-1 if is_reset[order[0]] and is_set[order[-1]] else 1)
    neighbour = order[place.clip(0, len(order) - 1)]
    return sets, np.where(is_reset[neighbour], neighbour, -1)
