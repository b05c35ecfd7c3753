"""The readings of I-V loops, with their compliance, and the conductance that each branch shows at a low voltage."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from labrc.analysis.branches import SAMPLE_ROWS, Branches, find_excursions
from labrc.analysis.findings import Flags, Floats, Indices, stretches
from labrc.analysis.statistics import median

_FLAT = 0.03  # a current that stays within this share of its value while the voltage falls is in compliance
_QUIET = 0.005  # with less relative noise than this, two readings give a conductance better than a fitted line does


class Loops:
    """The finite readings of a recording of I-V loops, and the excursions that they form.

    rows:       the place of each reading among those that were given, or None if all were kept.
    flow:       for each excursion, the sign that makes its current positive. A file may hold |I|, or the current of
                the other electrode.
    compliance: for each excursion, the current at which it was limited at its tip, or NaN.
    """

    def __init__(self, voltage: Floats, current: Floats, in_compliance: Flags | None) -> None:
        self.rows: Indices | None = None
        if not np.isfinite(voltage.sum() + current.sum()):
            current, in_compliance = _fill_overflows(voltage, current, in_compliance)
            self.rows = np.flatnonzero(np.isfinite(voltage) & np.isfinite(current))
            voltage, current, in_compliance = voltage[self.rows], current[self.rows], in_compliance[self.rows]
        self.voltage, self.current, self.in_compliance = voltage, current, in_compliance
        self.excursions = found = find_excursions(voltage)
        self.has_out, self.has_back = found.begins_low(voltage, found.out), found.begins_low(voltage, found.back)
        self.flow = np.ones(len(found))
        for side in (found.sign > 0, found.sign < 0):
            self.flow[side] = np.copysign(1, current[found.out.tip[side]].sum())
        self.compliance = self._find_compliance()

    def magnitudes(self, excursions: Indices, rows: Indices) -> tuple[Floats, Floats]:
        """Voltage and current in a block of rows, as if each of these excursions were positive."""
        return np.abs(self.voltage.take(rows)), self.current.take(rows) * self.flow[excursions, None]

    def noise(self, low: float, high: float, quantile: float) -> tuple[float, float]:
        """The noise of a reading between these voltages, over its size and in amperes.

        A low `quantile` judges by the quieter readings, and a high one by the noisier.
        """
        # Fourth differences cancel any cubic curve, but need five readings between two switchings.
        out = self.excursions.out
        order = 4 if median(out.tip[:100] - out.foot[:100]) > 10 else 2
        voltage, current, inner = self.voltage[:SAMPLE_ROWS], self.current[:SAMPLE_ROWS], slice(order // 2, -order // 2)
        volts, amperes = np.abs(voltage[inner]), np.abs(current[inner])
        among = (volts >= low) & (volts <= high) & (amperes > 0)
        among &= np.abs(np.diff(voltage, order)) < volts  # a jump of the voltage is no noise
        if not among.any():
            return 0.0, 0.0
        white = 1.35 * quantile * math.sqrt(math.comb(2 * order, order))  # that quantile for unit noise, within 15 %
        rough = np.abs(np.diff(current, order)[among]) / white
        return float(np.quantile(rough / amperes[among], quantile)), float(np.quantile(rough, quantile))

    def _find_compliance(self) -> Floats:
        found = self.excursions
        level, flat = self.flow * self.current[found.out.tip], np.zeros(len(found), bool)
        for branches, wanted in ((found.back, self.has_back), (found.out, ~self.has_back)):
            numbers = np.flatnonzero(wanted)
            near = branches[numbers].up_to(self.voltage, 0.85 * found.height[numbers])
            before = np.where(near.tip == near.foot, near.tip, near.tip - near.step)
            for chosen, rows in Branches(before, branches.tip[numbers], near.sign, near.step).blocks():
                amperes = self.magnitudes(numbers[chosen], rows)[1]
                highest, lowest = amperes.max(axis=1), amperes.min(axis=1)
                flat[numbers[chosen]] = highest - lowest < _FLAT * highest
        if self.in_compliance is not None and self.in_compliance.any():
            flat = self.in_compliance[found.out.tip]
        return np.where(flat & (level > 0), level, np.nan)


def _fill_overflows(voltage: Floats, current: Floats, in_compliance: Flags | None) -> tuple[Floats, Flags]:
    """Fill in the currents that are missing around a turning point, and return the currents and compliance flags.

    Such readings were too large to be read. They get the largest current that was read, and count as in compliance.
    """
    missing = ~np.isfinite(current)
    limited = np.zeros(len(current), bool) if in_compliance is None else in_compliance.copy()
    if missing.all():
        return current, limited
    size, (starts, stops) = np.pad(np.abs(voltage), 1), stretches(missing)
    peaks = np.fmax.reduceat(size[1:-1], starts) > np.fmax(size[starts], size[stops + 1])
    limited |= np.repeat(missing[starts] & peaks & (stops - starts > 2), stops - starts)
    return np.where(missing & limited, np.copysign(np.abs(current[~missing]).max(), voltage), current), limited


@dataclass
class Reads:
    """What the outgoing or the returning branch of each excursion shows at the read voltage. NaN if it is missing.

    conductance: I / V. It is NaN too if the whole branch is in compliance.
    at_least:    the same, but in that case the lower bound.
    error:       the standard error of the conductance.
    sums:        n, ΣV, ΣI, ΣV² and ΣVI of the readings up to the read voltage, with their signs, for a slope.
    """

    conductance: Floats
    at_least: Floats
    error: Floats
    sums: Floats


def read_branches(loops: Loops, read_voltage: float) -> tuple[Reads, Reads, bool]:
    """The reads on the way out and back, and whether they come from a fitted line and not from interpolation."""
    found = loops.excursions
    both = [
        _measure(loops, branches, np.flatnonzero(recorded), read_voltage)
        for branches, recorded in ((found.out, loops.has_out), (found.back, loops.has_back))
    ]
    if median(np.r_[both[0]["count"], both[1]["count"]]) >= 4:
        noise, floor = loops.noise(0.5 * read_voltage, 1.5 * read_voltage, 0.75)[0], 0.0
        fitted = noise > _QUIET
    else:  # in so coarse a sweep, the switching itself would pass for noise at most readings
        noise, floor = loops.noise(0, 0.6 * median(found.height), 0.25)
        noise, fitted = min(noise, 0.1), False
    reads = []
    for each in both:
        conductance = np.where(np.isnan(each["fitted" if fitted else "interpolated"]), each["chord"], np.nan)
        conductance = np.fmax(conductance, each["fitted" if fitted else "interpolated"])
        at_least = np.where(np.isnan(conductance), each["first"], conductance)
        error = np.maximum(noise * np.abs(at_least), floor / read_voltage)
        for side in (found.sign > 0, found.sign < 0) if fitted else ():
            own, usual = each["error"][side], median(each["error"][side])
            error[side] = np.where(np.isnan(own), error[side], np.hypot(own, usual) / np.sqrt(2))
        reads.append(Reads(conductance, at_least, error, each["sums"]))
    return reads[0], reads[1], fitted


def _measure(loops: Loops, branches: Branches, numbers: Indices, read: float) -> dict[str, Floats]:
    """Estimate the conductance of the branches `numbers` at the voltage `read`, in several ways.

    "interpolated" uses the readings on either side of it. "fitted" uses a line through the "count" readings within 50 %
    of it, and has the standard error "error". "chord" is a line through the origin, and "first" is I / V at the foot.
    "sums" is as in `Reads`.
    """
    names = ("count", "fitted", "error", "interpolated", "chord", "first")
    found = {name: np.full(len(branches), np.nan) for name in names} | {"sums": np.zeros((5, len(branches)))}
    low, high = 0.5 * read * (1 - 1e-9), 1.5 * read * (1 + 1e-9)
    for chosen, rows in branches[numbers].up_to(loops.voltage, high).blocks():
        which, line = numbers[chosen], np.arange(len(chosen))
        x, y = loops.magnitudes(which, rows)
        free = ~(y >= (1 - _FLAT) * loops.compliance[which, None])
        if loops.in_compliance is not None:
            free &= ~loops.in_compliance.take(rows)
        found["first"][which] = y[:, 0] / x[:, 0]

        above = np.maximum((x >= read).argmax(axis=1), 1)
        x0, x1, y0, y1 = x[line, above - 1], x[line, above], y[line, above - 1], y[line, above]
        between = (x0 <= read) & (read <= x1) & (x0 < x1) & free[line, above] & free[line, above - 1]
        found["interpolated"][which] = np.where(between, (y0 + (y1 - y0) * (read - x0) / (x1 - x0)) / read, np.nan)

        free[:, 1:] &= (rows[:, 1:] != rows[:, :-1]) & (x[:, 1:] <= high)
        _, _, _, xx, xy = _sums(free, x, y)
        found["chord"][which] = xy / xx
        sums = _sums(free & (x <= read * (1 + 1e-9)), x, y)
        sums[1:3] *= branches.sign[which]
        found["sums"][:, which] = sums

        band = free & (x >= low)
        n, sx, sy, xx, xy = _sums(band, x, y)
        mean_x, mean_y, spread_x = sx / n, sy / n, xx - sx * sx / n
        slope = (xy - sx * mean_y) / spread_x
        residual = np.einsum("ij,ij->i", band * y, y) - sy * mean_y - slope**2 * spread_x
        good = (n >= 3) & (np.abs(mean_x - read) < 0.25 * read) & (spread_x > 1e-6 * read**2)
        found["count"][which] = n
        found["fitted"][which] = np.where(good, (mean_y + slope * (read - mean_x)) / read, np.nan)
        found["error"][which] = np.where(good, np.sqrt(np.abs(residual) / (n - 2) / n) / read, np.nan)
    return found


def _sums(among: Flags, x: Floats, y: Floats) -> Floats:
    weights, ones = among.astype(float), np.ones(x.shape[1])
    kept = weights * x
    products = [np.einsum("ij,ij->i", *pair) for pair in ((weights, y), (kept, x), (kept, y))]
    return np.array([weights @ ones, kept @ ones, *products])


def slope_resistance(sums: Floats) -> Floats:
    """One over the slope of I against V, from the `sums` of `Reads`. An offset of the current does not change it."""
    n, x, y, xx, xy = sums
    resistance: Floats = (n * xx - x * x) / (n * xy - x * y)
    return np.where((n >= 2) & (resistance > 0), resistance, np.nan)
