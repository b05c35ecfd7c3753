"""The figures of a transistor's transfer curve. Either polarity will do."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from labrc.analysis.findings import Findings, Floats, Indices, as_columns, require_above, stretches
from labrc.analysis.statistics import median, noise_of, running_median
from labrc.errors import Refused

_SIGNIFICANT = 10.0  # standard deviations of the noise
_LEAST_READINGS = 5
_FIGURES = ("threshold", "transconductance", "on_off_ratio", "hysteresis", "subthreshold_swing")


@dataclass
class _Sweep:
    """One direction of the gate's sweep. The current is a magnitude, with stray points and the two ends removed."""

    gate: Floats
    current: Floats
    leakage: Floats

    def steepest(self, values: Floats) -> tuple[float, float, float]:
        """The slope of the steepest tangent to these values, and the gate voltage and the value where it touches.

        It is fitted through three readings, and then through more, up to a tenth of them, for as long as noise
        can explain what the slope loses by that.
        """
        count, most = 3, min(max(3, len(values) // 10), 101)
        noise = np.nan_to_num(noise_of(values[values > values.min() + 0.3 * np.ptp(values)], 4))
        tangent, least = (0.0, 0.0, 0.0), -math.inf
        while True:
            stride = min(1 + len(values) // 5000, count // 2)  # windows that nearly coincide add only time
            volts, ys = (sliding_window_view(column, count)[::stride] for column in (self.gate, values))
            centred = volts - volts.mean(axis=1, keepdims=True)
            squares = np.maximum((centred**2).sum(axis=1), 1e-18)
            slopes = (centred * ys).sum(axis=1) / squares
            if abs(slopes[place := np.argmax(np.abs(slopes))]) < least:
                return tangent
            tangent = float(slopes[place]), float(volts[place].mean()), float(ys[place].mean())
            error = noise / math.sqrt(squares[place])
            if count == most or error < 0.003 * abs(tangent[0]):
                return tangent
            # Where the noise is large, a stray reading is likelier than a sharp peak.
            least = abs(tangent[0]) - 4 * error if error < 0.02 * abs(tangent[0]) else -math.inf
            count = min(2 * count - 1, most)

    def crossing(self, level: float) -> float:
        """The gate voltage at which the current passes `level`; the middle one of several places."""
        volts, amperes = self.gate, self.current
        before = np.flatnonzero((amperes[:-1] < level) != (amperes[1:] < level))
        share = (level - amperes[before]) / (amperes[before + 1] - amperes[before])
        return median(volts[before] + share * (volts[before + 1] - volts[before]))

    def rise(self) -> _Sweep:
        """The part from the off side to the largest current, in that order. An ionic device may peak in mid-sweep."""
        top, rows = int(self.current.argmax()), np.arange(len(self.current))
        rows = rows[: top + 1] if self.current.argmin() <= top else rows[top:][::-1]
        return _Sweep(self.gate[rows], self.current[rows], self.leakage[rows])

    def swing(self) -> float:
        """The least subthreshold swing in V per decade, from lines through three readings or more that span a decade.

        Call it on the result of `rise`. The curve counts only from where it has risen above the gate leakage, the noise
        and the off-current. Below those, a current that passes through zero looks arbitrarily steep.
        """
        volts, amperes, leakage = self.gate, self.current, self.leakage
        off = amperes[: max(len(amperes) // 8, int(amperes.argmin()) + 1)]
        level, noise = np.median(off), noise_of(off, 3)
        # With hysteresis, a sweep may end while the current still falls. Its last part is then no off-current.
        spaced = amperes[:: max(len(off) // 5, 1)][:5]
        if len(spaced) == 5 and not amperes.argmin() and (spaced[1:] > 1.2 * spaced[:-1]).all():
            level, noise = amperes[0], noise_of(off[:12], 3) if len(off) >= 12 else 0.0
        floor = np.fmax(leakage, np.fmax(2 * level, _SIGNIFICANT * noise))
        first = np.flatnonzero(np.r_[True, amperes <= floor])[-1]
        x, y = volts[first:] - volts[-1], np.log10(amperes[first:])
        start = np.arange(len(y))
        stop = np.maximum(np.searchsorted(np.maximum.accumulate(y), y + 1), start + 2) + 1
        start, stop = start[stop <= len(y)], stop[stop <= len(y)]
        sx, sy, xx, xy = (
            np.subtract(*np.r_[0, np.cumsum(each)][np.array([stop, start])]) for each in (x, y, x * x, x * y)
        )
        with np.errstate(all="ignore"):
            swings = np.abs((xx - sx * sx / (stop - start)) / (xy - sx * sy / (stop - start)))
        return float(np.fmin.reduce(swings, initial=math.nan))


def analyse_transfer(
    gate: ArrayLike,
    current: ArrayLike,
    leakage: ArrayLike | None = None,
    *,
    drain_voltage: float | None = None,
    channel_width: float | None = None,
    channel_length: float | None = None,
    gate_capacitance: float | None = None,
    channel_thickness: float | None = None,
) -> Findings:
    """Threshold, transconductance, on/off ratio, hysteresis, subthreshold swing and mobility of one transfer curve.

    The sweep goes one way, or there and back; of several, the first counts. `leakage` is the gate current. The
    mobility needs the drain voltage, the channel's width and length in m, and the gate capacitance in F/m². With the
    channel's thickness in place of that capacitance, the result is the µC* of an electrochemical transistor.

    The verdict is "transistor", "no gate effect" or "no sweep".
    """
    geometry = channel_width, channel_length, gate_capacitance, channel_thickness
    check_geometry(*geometry)
    if channel_width and not drain_voltage:
        raise Refused("The mobility needs the drain voltage. Give it too.", parameter="drain_voltage")
    volts, amperes, leak = as_columns(gate=gate, current=current, leakage=0.0 if leakage is None else leakage)
    good = np.isfinite(volts) & np.isfinite(amperes)
    volts, size, leak = volts[good], np.abs(amperes[good]), np.abs(leak[good])
    sweeps = [
        _Sweep(volts[rows][1:-1], running_median(size[rows])[1:-1], leak[rows][1:-1]) for rows in _directions(volts)
    ]
    results: dict[str, Any] = dict.fromkeys(_FIGURES, math.nan)
    if not sweeps:
        reason = f"The gate's sweep has fewer than {_LEAST_READINGS} readings outside compliance."
        return Findings({"verdict": "no sweep", "reason": reason, **results})
    there, smooth = sweeps[0], np.concatenate([sweep.current for sweep in sweeps])
    off, remark = _off_current(smooth, np.concatenate([sweep.leakage for sweep in sweeps]), amperes[good])
    results["on_off_ratio"] = float(smooth.max() / off) if off else math.nan
    if np.ptp(there.current) <= max(_SIGNIFICANT * noise_of(size), 1e-9 * smooth.max()):
        reason = "The current does not change with the gate voltage by more than its noise."
        return Findings({"verdict": "no gate effect", "reason": reason, **results})
    for sweep, suffix in zip(sweeps, ("", "_back"), strict=False):
        slope, at, value = sweep.steepest(sweep.current)
        results |= {
            f"threshold{suffix}": at - (value - float(smooth.min())) / slope if slope else math.nan,
            f"transconductance{suffix}": abs(slope),
            f"steepest_gate{suffix}": at,
            f"half_current_gate{suffix}": sweep.rise().crossing(sweep.current.max() / 2),
            f"subthreshold_swing{suffix}": sweep.rise().swing(),
        }
    if len(sweeps) > 1:
        back = sweeps[1]
        level = (max(there.current.min(), back.current.min()) + min(there.current.max(), back.current.max())) / 2
        results["hysteresis"] = there.crossing(level) - back.crossing(level)
    if channel_width and channel_length and drain_voltage:
        results |= _mobility(there, results, abs(drain_voltage), channel_length / channel_width, *geometry[2:])
    reason = (
        f"The current rises with a {'positive' if there.steepest(there.current)[0] > 0 else 'negative'} gate voltage."
    )
    if math.isnan(results["subthreshold_swing"]):
        reason += " The way out has no decade of current above the leakage and the noise, and so no swing."
    return Findings({"verdict": "transistor", "reason": reason + remark, **results})


def _off_current(smooth: Floats, leakage: Floats, signed: Floats) -> tuple[float, str]:
    """The least current that can be told from the gate leakage and an offset, and a remark if either hides it.

    The leakage adds to the channel's current and may cancel it, so a passage through zero is no off-state.
    """
    size, least = np.abs(signed), float(smooth.min())
    floors = {"": least}
    if (buried := (smooth < leakage) & (smooth < least + 0.1 * np.ptp(smooth))).sum() >= 2:
        floors["the gate leakage"] = median(leakage[buried])
    if len(backwards := size[signed * signed[size.argmax()] < 0]) >= 3:
        floors["an offset or the noise"] = median(backwards)
    elif len(backwards) and smooth.max() > 1000 * backwards.max():  # else it is a stray reading
        floors["an offset or the noise"] = median(np.sort(size)[: max(len(size) // 10, 3)])
    cause = max(floors, key=floors.__getitem__)
    remark = f" The off-current is hidden by {cause} of {floors[cause]:.2g} A, so on_off_ratio is a lower bound."
    return floors[cause], remark if cause else ""


def check_geometry(
    channel_width: float | None,
    channel_length: float | None,
    gate_capacitance: float | None,
    channel_thickness: float | None,
) -> None:
    """Refuse a geometry that is given only in part, since the mobility would then be left out in silence."""
    sizes = {"channel_width": channel_width, "channel_length": channel_length}
    gates = {"gate_capacitance": gate_capacitance, "channel_thickness": channel_thickness}
    for name, value in (sizes | gates).items():
        require_above(name, value)
    missing = [name for name, value in sizes.items() if not value] + ["gate_capacitance"] * (not any(gates.values()))
    if 0 < len(missing) < 3:
        raise Refused(f"The mobility needs {' and '.join(missing)} too.", parameter=missing[0])


def _mobility(
    sweep: _Sweep,
    figures: dict[str, Any],
    drain: float,
    squares: float,
    capacitance: float | None,
    thickness: float | None,
) -> dict[str, Any]:
    """The results about the mobility, in the linear or the saturation regime, whichever the sweep reaches.

    `squares` is the channel's length over its width.
    """
    # Each formula gives the mobility times the gate capacitance of a unit area.
    products = {
        "linear": squares * figures["transconductance"] / drain,
        "saturation": 2 * squares * sweep.steepest(np.sqrt(sweep.current))[0] ** 2,
    }
    # A square law leaves saturation where the gate is half the drain voltage beyond the foot of its own tangent.
    is_linear = abs(sweep.gate[sweep.current.argmax()] - figures["threshold"]) > 0.6 * drain
    regime = "linear" if is_linear else "saturation"
    formula = "L gm / (W Ci |Vd|)" if is_linear else "2 L (d√|Id| / dVg)² / (W Ci)"
    results: dict[str, Any] = {"mobility_method": f"{regime} regime: {formula}, at the steepest point of the way out"}
    if capacitance:
        results["mobility"] = products[regime] / capacitance
        results["mobility_cm2"] = 1e4 * results["mobility"]
        results["mobility_by_method"] = {name: product / capacitance for name, product in products.items()}
    if thickness:
        results["mobility_capacitance"] = products[regime] / thickness
    return results


def _directions(volts: Floats) -> list[Indices]:
    """The rows of the first sweep over the gate's whole range, and of the way back if there is one."""
    if len(volts) < _LEAST_READINGS or not (span := np.ptp(volts)):
        return []
    # The turns are the extremes of each visit to one end of the range, so a measured voltage may be noisy.
    zone = (volts > volts.max() - 0.2 * span).astype(int) - (volts < volts.min() + 0.2 * span)
    outer = np.flatnonzero(zone)
    visits = [outer[start:stop] for start, stop in zip(*stretches(zone[outer]), strict=True)][:3]
    extremes = [rows[(heights := zone[rows] * volts[rows]) == heights.max()] for rows in visits]
    there = np.arange(extremes[0][-1], extremes[1][0] + 1)
    back = np.arange(extremes[1][-1], extremes[2][0] + 1 if len(extremes) > 2 else len(volts))
    if len(extremes) == 2:  # a loop that begins in the middle ends there too
        back = np.r_[back, np.arange(extremes[0][0] + 1 if extremes[0][0] else 0)]
    return [rows for rows in (there, back) if min(len(rows), len(there)) >= _LEAST_READINGS]
