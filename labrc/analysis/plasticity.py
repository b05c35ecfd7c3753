"""Potentiation and depression by trains of pulses: NeuroSim's nonlinearity, the asymmetry, and the states."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.findings import Columns, Findings, Floats, as_columns, require_choice, stack_tables, stretches
from labrc.analysis.statistics import fit_line, median, noise_of, spread

NORMALISATIONS = {
    "range": "each branch scaled from its minimum to its maximum",
    "fitted": "both end levels fitted",
}
_LEAST_READS = 4
_SHARPEST = 500.0  # the largest 1/A: a branch that is over within a five-hundredth of its pulses


def neurosim_curve(x: Floats, bend: Floats | float) -> Floats:
    """(1 - exp(-x / A)) / (1 - exp(-1 / A)), where `bend` is 1 / A and so passes smoothly through a straight line."""
    bend = np.where(np.abs(bend) < 1e-9, 1e-9, bend)
    return np.expm1(-bend * x) / np.expm1(-bend)


def nonlinearity_label(bend: float) -> float:
    """NeuroSim's label for 1 / A: the curve's greatest distance from the straight line, over 0.07 √2, with its sign."""
    if abs(bend) < 1e-4:
        return bend / 8 / (0.07 * math.sqrt(2))
    a, b = 1 / abs(bend), -1 / math.expm1(-abs(bend))
    return math.copysign(b - a - a * math.log(b / a), bend) / (0.07 * math.sqrt(2))


@dataclass
class _Branch:
    """One train's readings, after the reading that came before its first pulse if there is one."""

    direction: int
    pulse: Floats  # counted from the first reading
    values: Floats
    pulses: int

    def __post_init__(self) -> None:
        self.noise = noise_of(self.values, 4 if len(self.values) > 12 else 2)
        self.x = self.pulse / self.pulse[-1] if self.direction > 0 else 1 - self.pulse / self.pulse[-1]

    def fit(self, normalisation: str) -> tuple[float, Floats]:
        """Fit NeuroSim's curve by least squares, and return 1 / A and the fitted conductances.

        It searches ever finer grids of u, where 1 / A = sinh(u).
        """
        low, span = self.values.min(), np.ptp(self.values) or 1.0
        y, centre, reach = (self.values - low) / span, 0.0, math.asinh(_SHARPEST)
        for _ in range(7):
            grid = np.linspace(centre - reach, centre + reach, 17).clip(-math.asinh(_SHARPEST), math.asinh(_SHARPEST))
            curves = neurosim_curve(self.x, np.sinh(grid)[:, None])
            if normalisation == "fitted":
                curves -= curves.mean(axis=1, keepdims=True)
                curves = y.mean() + curves * (curves @ y / (curves**2).sum(axis=1))[:, None]
            best = ((curves - y) ** 2).sum(axis=1).argmin()
            centre, reach = grid[best], reach / 8
        return math.sinh(centre), low + span * curves[best]

    def change(self) -> float:
        """The fitted change of the conductance from the start of the train to its end.

        It is 0 if the change is within the noise, or under a thousandth of the level.
        """
        fitted = self.fit("fitted")[1]
        step, about = fitted[-1] - fitted[0], float(np.std(self.values - fitted, ddof=3))
        line = fit_line(self.pulse, self.values)
        is_clear = abs(line.slope) > 6 * line.slope_error or abs(step) > 8 * about
        return float(step) if is_clear and abs(step) > 1e-3 * np.abs(self.values).mean() else 0.0

    def states(self, read_noise: float) -> int:
        """How many successive levels lie twice the read noise apart, on the nearest curve that never turns back."""
        from scipy.optimize import isotonic_regression

        levels = isotonic_regression(self.direction * self.values).x
        gap, count, row = max(2 * read_noise, 1e-9 * np.ptp(levels)), 0, 0
        while row < len(levels):
            count, row = count + 1, int(np.searchsorted(levels, levels[row] + gap, "right"))
        return count


def analyse_plasticity(
    conductance: ArrayLike, direction: ArrayLike | None = None, *, normalisation: str = "range"
) -> Findings:
    """The nonlinearity of potentiation and of depression, their asymmetry, and the number of separable states.

    There is one conductance for each read. `direction` is positive after a potentiating pulse, negative after a
    depressing one, and 0 for a read with no pulse before it. Without it, the turns are found from the conductance.
    Each train is fitted by itself, and the results are medians over the repeats.

    `normalisation` is "range", which scales each train from its minimum to its maximum as NeuroSim does, or "fitted",
    which fits both end levels and is less moved by noise. The verdict is "plastic", "one way" or "no plasticity".
    """
    require_choice("normalisation", normalisation, NORMALISATIONS)
    values, given = as_columns(conductance=conductance, direction=0.0 if direction is None else direction)
    values = np.where(np.isfinite(values), values, np.nan)
    signs = _find_directions(values) if direction is None else np.sign(np.nan_to_num(given))
    branches = _branches(values, signs)
    changes = [branch.change() for branch in branches]
    remark = ""
    if sum(branch.direction * change for branch, change in zip(branches, changes, strict=True)) < 0:
        branches, remark = _branches(values, -signs), " The pulses given as potentiating lower the conductance."
    moving = [branch for branch, change in zip(branches, changes, strict=True) if branch.direction * change > 0]
    ways = {"up": [b for b in moving if b.direction > 0], "down": [b for b in moving if b.direction < 0]}
    ways = {way: own if 4 * len(own) >= len(branches) else [] for way, own in ways.items()}
    results: dict[str, Any] = dict.fromkeys(("nonlinearity_up", "nonlinearity_down", "asymmetry"), math.nan)
    if not (moving := [branch for branch in moving if ways["up" if branch.direction > 0 else "down"]]):
        reason = "The conductance does not change by more than its noise."
        reason = reason if branches else f"No train has {_LEAST_READS} readings outside compliance."
        return Findings({"verdict": "no plasticity", "reason": reason, **results, "states": 1})
    resting = np.diff(values)[(signs[1:] == 0) & (signs[:-1] == 0)]
    resting = resting[np.isfinite(resting)]
    noise = math.sqrt(np.mean(resting**2) / 2) if len(resting) >= 4 else median([b.noise for b in moving])
    # Noise grows with the conductance, so the reads at rest may have far less of it than those along a train.
    noises = {way: max(noise, median([branch.noise for branch in own])) for way, own in ways.items() if own}
    tables = []
    for way, own in ways.items():
        if own:
            figures, table = _figures_of_one_way(own, normalisation, noises[way])
            results |= {name.format(way): value for name, value in figures.items()}
            tables.append(
                {"branch": np.full(len(table["pulse"]), "potentiation" if way == "up" else "depression"), **table}
            )
    lowest, highest = (median([extreme(branch.values) for branch in moving]) for extreme in (np.min, np.max))
    both = all(ways.values())
    results |= {
        "asymmetry": abs(results["nonlinearity_up"] - results["nonlinearity_down"]),
        "states": min(results[f"states_{way}"] for way in ways if ways[way]),
        "dynamic_range": highest / lowest if lowest > 0 else math.nan,
        "g_min": lowest,
        "g_max": highest,
        "read_noise": max(noises.values()),
        "repeats": max(map(len, ways.values())),
        "nonlinearity_method": f"NeuroSim's label from a least-squares fit, {NORMALISATIONS[normalisation]}",
    }
    reason = (
        "Pulses move the conductance both ways."
        if both
        else f"The conductance only goes {'up' if ways['up'] else 'down'}."
    )
    verdict = {"verdict": "plastic" if both else "one way", "reason": reason + remark}
    return Findings(verdict | results, {"branches": stack_tables(tables)})


def _figures_of_one_way(branches: list[_Branch], normalisation: str, noise: float) -> tuple[dict[str, Any], Columns]:
    """The figures of the trains that go one way, and a table of the train with the median nonlinearity and its fit.

    The names of the figures have {} where the caller puts "up" or "down".
    """
    fits = {name: [branch.fit(name) for branch in branches] for name in NORMALISATIONS}
    labels = {name: [nonlinearity_label(bend) for bend, _ in each] for name, each in fits.items()}
    bend = median([bend for bend, _ in fits[normalisation]])
    figures = {
        "nonlinearity_{}": median(labels[normalisation]),
        "nonlinearity_{}_sd": spread(labels[normalisation])["sd"],
        "nonlinearity_{}_by_method": {name: median(each) for name, each in labels.items()},
        "a_{}": 1 / bend if bend else math.inf,
        "pulses_{}": int(median([branch.pulses for branch in branches])),
        "states_{}": int(median([branch.states(noise) for branch in branches])),
    }
    middle = int(np.argsort(labels[normalisation])[len(branches) // 2])
    shown = branches[middle]
    return figures, {
        "pulse": shown.pulse,
        "position": shown.x,
        "conductance": shown.values,
        "fit": fits[normalisation][middle][1],
    }


def _branches(values: Floats, signs: Floats) -> list[_Branch]:
    branches = []
    for start, stop in zip(*stretches(signs), strict=True):
        own = values[max(start - 1, 0) : stop]
        if signs[start] and len(rows := np.flatnonzero(np.isfinite(own))) >= _LEAST_READS:
            branches.append(_Branch(int(signs[start]), (rows - rows[0]).astype(float), own[rows], int(stop - start)))
    return branches


def _find_directions(values: Floats) -> Floats:
    """Guess from the conductances whether the pulse before each read was potentiating (1) or depressing (-1).

    The trains turn once in each visit of the conductance to the top third or to the bottom third of its range.
    """
    rows, signs = np.flatnonzero(np.isfinite(values)), np.zeros(len(values))
    series = values[rows]
    if len(series) < _LEAST_READS:
        return signs
    noise, (low, high) = noise_of(series), np.quantile(series, [0.002, 0.998])
    margin = max((high - low) / 6, 3 * noise)
    zone = np.sign(series - (low + high) / 2) * (np.abs(series - (low + high) / 2) > margin)
    outer = np.flatnonzero(zone)
    visits = [(outer[start], outer[stop - 1] + 1) for start, stop in zip(*stretches(zone[outer]), strict=True)]
    if len(visits) < 2:
        return np.ones(len(values))
    turns = [
        0,
        *(start + int((zone[start] * series[start:stop]).argmax()) for start, stop in visits[1:-1]),
        len(series) - 1,
    ]
    for number, (start, stop) in enumerate(visits[1:-1], 1):  # on a plateau, noise decides where the extreme lies
        near = start + np.flatnonzero(np.abs(series[start:stop] - series[turns[number]]) <= 6 * noise)
        before, after = turns[number - 1], turns[number + 1]
        candidates = near[(near >= before + _LEAST_READS) & (near <= after - _LEAST_READS)].tolist()
        while len(candidates) > 1:
            tried = sorted({*range(0, len(candidates), -(-len(candidates) // 8)), len(candidates) - 1})
            misfits = [
                _misfit(series[before : candidates[k] + 1]) + _misfit(series[candidates[k] : after + 1]) for k in tried
            ]
            best, reach = tried[int(np.argmin(misfits))], tried[1] - 1
            candidates = candidates[max(best - reach, 0) : best + reach + 1]
        turns[number] = candidates[0] if candidates else turns[number]
    for (start, stop), visit in zip(pairwise(turns), visits, strict=False):
        signs[rows[start] + 1 : rows[stop] + 1] = -zone[visit[0]]
    return signs


def _misfit(values: Floats) -> float:
    fitted = _Branch(1, np.arange(len(values), dtype=float), values, len(values)).fit("fitted")[1]
    return float(np.sum((values - fitted) ** 2))
