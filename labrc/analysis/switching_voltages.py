"""The voltage at which an outgoing branch sets or resets, by each of the usual definitions."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from labrc.analysis.branches import SAMPLE_ROWS
from labrc.analysis.findings import Floats, Indices
from labrc.analysis.loops import Loops
from labrc.analysis.statistics import median, noise_of

SET_RULES = {
    "crossing": "compliance crossing: the first reading at half the compliance or more",
    "steepest": "steepest rise: the reading before the largest rise of the current",
    "knee": "knee: the reading farthest below the chord from the start to 90 % of the compliance, or to the turn",
    "snapback": "snapback: the largest voltage, from which the cell's own falls as its current rises",
}
RESET_RULES = {
    "maximum": "current maximum: the reading with the largest current",
    "steepest": "steepest fall: the reading before the largest fall of the current",
    "drop": "10 % drop: the first reading beyond 1.5 read voltages that is under 90 % of the largest current so far",
    "widest": "widest point of the loop: the reading whose current lies farthest above that of the way back",
}
_AT_THE_TURN = 0.95  # of the turning voltage. A figure beyond this reflects the end of the sweep, not the cell
_CLEAR = 7.0  # standard deviations of the noise, for a step that noise alone would not make


@dataclass
class Voltages:
    """The magnitudes that each method gives for each branch, and the method that suits these branches."""

    by_method: dict[str, Floats]
    suitable: str


def set_voltages(loops: Loops, numbers: Indices) -> Voltages:
    """The SET voltage by each of `SET_RULES`, for the outgoing branches of the excursions `numbers`."""
    found = {name: np.full(len(numbers), np.nan) for name in SET_RULES}
    out = loops.excursions.out[numbers]
    jump, step = np.zeros(len(numbers)), _uneven_step(loops)
    own = loops.compliance[numbers]
    compliance = np.where(np.isnan(own), median(own), own)
    for chosen, rows in out.blocks():
        x, y = loops.magnitudes(numbers[chosen], rows)
        line, limit = np.arange(len(chosen)), compliance[chosen]
        crossing = (y >= 0.5 * limit[:, None]).argmax(axis=1)
        found["crossing"][chosen] = np.where(y[line, crossing] >= 0.5 * limit, x[line, crossing], np.nan)
        steepest = _rises(x, y, step).argmax(axis=1)
        found["steepest"][chosen], jump[chosen] = x[line, steepest], y[line, steepest + 1] - y[line, steepest]
        end = (y >= 0.9 * limit[:, None]).argmax(axis=1)
        end[end == 0] = x.shape[1] - 1
        below = np.where(np.arange(x.shape[1]) <= end[:, None], -_above_chord(x, y, end), -np.inf)
        found["knee"][chosen] = x[line, below.argmax(axis=1)]
    # A current source, or a file with the measured voltage, shows SET as a fall of the voltage.
    tips, height = out.tip, loops.excursions.height[numbers]
    after = np.minimum(tips + 1, len(loops.voltage) - 1)
    grows = np.abs(loops.current[after]) > np.abs(loops.current[tips])
    snaps = grows & (np.abs(loops.voltage[after]) < np.minimum(0.85 * height, height - 2 * _usual_step(loops)))
    found["snapback"] = np.where(snaps, height, np.nan)
    if snaps.mean() > 0.5:
        return Voltages(found, "snapback")
    crossing_at, steepest_at, knee_at = (median(found[name]) for name in ("crossing", "steepest", "knee"))
    # With a small window the high state itself passes half the compliance, before anything has switched.
    if np.mean(np.isfinite(own)) > 0.5 and crossing_at >= knee_at:
        return Voltages(found, "crossing")
    usual_rise = np.abs(loops.current[tips]) / (tips - out.foot + 1)
    is_clear = median(jump - usual_rise) > _CLEAR * _noise(loops, numbers)
    inside = steepest_at + _usual_step(loops) < _AT_THE_TURN * median(height)
    is_jump = steepest_at <= knee_at + _usual_step(loops) / 2
    return Voltages(found, "steepest" if is_clear and (inside or is_jump) else "knee")


def reset_voltages(loops: Loops, numbers: Indices, read_voltage: float) -> Voltages:
    """The RESET voltage by each of `RESET_RULES`, for the outgoing branches of the excursions `numbers`."""
    found = {name: np.full(len(numbers), np.nan) for name in RESET_RULES}
    fall, step = np.zeros(len(numbers)), _uneven_step(loops)
    for chosen, rows in loops.excursions.out[numbers].blocks():
        x, y = loops.magnitudes(numbers[chosen], rows)
        line = np.arange(len(chosen))
        # Along a stretch in compliance the largest current is a matter of noise, so there the last reading counts.
        tilted = y if loops.in_compliance is None else np.where(loops.in_compliance.take(rows), 1e6 * x, y)
        found["maximum"][chosen] = x[line, tilted.argmax(axis=1)]
        steepest = _rises(x, y, step).argmin(axis=1)
        fall[chosen] = y[line, steepest] - y[line, steepest + 1]
        found["steepest"][chosen] = np.where(fall[chosen] > 0, x[line, steepest], np.nan)
        dropped = (y < 0.9 * np.maximum.accumulate(y, axis=1)) & (x > 1.5 * read_voltage)
        first = dropped.argmax(axis=1)
        found["drop"][chosen] = np.where(dropped[line, first], x[line, first], np.nan)
        found["widest"][chosen] = x[line, _above_way_back(loops, numbers[chosen], rows, x, y).argmax(axis=1)]
    inside = {name: median(volts / loops.excursions.height[numbers]) < _AT_THE_TURN for name, volts in found.items()}
    is_clear = inside["steepest"] and median(fall) > _CLEAR * _noise(loops, numbers)
    return Voltages(found, "maximum" if inside["maximum"] else "steepest" if is_clear else "widest")


def _above_way_back(loops: Loops, numbers: Indices, rows: Indices, x: Floats, y: Floats) -> Floats:
    """How far the current of each outgoing reading lies above that of the way back.

    The way back is taken to be the mirror image in time of the way out. Where there is none, the chord stands in.
    """
    back = loops.excursions.back[numbers]
    if not loops.has_back[numbers].all():
        return _above_chord(x, y, np.full(len(x), -1))
    pace = (back.foot - back.tip) / np.maximum(back.tip - rows[:, 0], 1)
    mirrored = (back.foot[:, None] + 0.5 - pace[:, None] * (rows - rows[:, :1])).astype(np.intp)
    return y - loops.current.take(mirrored) * loops.flow[numbers, None]


def _above_chord(x: Floats, y: Floats, end: Indices) -> Floats:
    """How far each reading lies above a line that is parallel to the chord from the first reading to `end`."""
    line = np.arange(len(x))
    slope = (y[line, end] - y[:, 0]) / np.maximum(x[line, end] - x[:, 0], 1e-12)
    return y - slope[:, None] * x


def _rises(x: Floats, y: Floats, uneven_step: float) -> Floats:
    """The change of the current at each step; per volt, if the steps are uneven."""
    return np.diff(y) / np.maximum(np.diff(x), uneven_step / 4) if uneven_step else np.diff(y)


def _steps(loops: Loops) -> Floats:
    steps = np.abs(np.diff(loops.voltage[:SAMPLE_ROWS]))
    return steps[steps > 0]


def _usual_step(loops: Loops) -> float:
    return median(_steps(loops))


def _uneven_step(loops: Loops) -> float:
    """The usual step if the steps differ by design, and 0 if they are even or differ only by a voltmeter's noise."""
    steps = _steps(loops)
    small, usual, large = np.quantile(steps, [0.05, 0.5, 0.95])
    return float(usual) if large > 1.5 * small and median(np.abs(np.diff(steps))) < 0.1 * usual else 0.0


def _noise(loops: Loops, numbers: Indices) -> float:
    """The noise of the current on the upper halves of some of these branches."""
    out = loops.excursions.out[numbers[:20]]
    halves = zip((out.foot + out.tip) // 2, out.tip, strict=True)
    noise = median([noise_of(loops.current[start : tip + 1]) for start, tip in halves if tip - start > 7])
    return 0.0 if np.isnan(noise) else noise
