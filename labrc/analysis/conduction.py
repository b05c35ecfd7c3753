"""The laws of activated and hopping conduction, G = G0 exp(-(T0 / T) ** p), and how well each fits."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.findings import BOLTZMANN, Findings, Floats, Indices, as_columns, require_above, stack_tables
from labrc.analysis.statistics import StraightLine, fit_line
from labrc.errors import Refused

LAWS = {"Arrhenius": 1.0, "Efros-Shklovskii": 1 / 2, "Mott 2D": 1 / 3, "Mott 3D": 1 / 4}
_MOST_POINTS = 40  # a cool-down's readings are averaged in this many steps, since its errors are slow ones
_SYSTEMATIC = 0.003  # r.m.s. in ln G. A thermometer's calibration or a drift bends the curve by at least this much
_CLEARLY_BETTER = 3.0  # a polynomial replaces a simpler curve if it leaves this many times less variance
_ROUGH, _ROUGHNESS_WINDOW = (
    0.05,
    15,
)  # the scatter of ln G above which readings may count as noise, and the fewest readings over which it is measured
_EXPONENTS = np.r_[-2000:0, 1:4001] / 1000  # the values of p that the fit with a free exponent tries


def low_bias_conductance(
    temperature: ArrayLike, voltage: ArrayLike, current: ArrayLike, *, read_voltage: float | None = None
) -> tuple[Floats, Floats]:
    """Temperatures and conductances from I-V curves, or from a constant bias during a cool-down.

    Each pass of a sweep through ±`read_voltage` gives the slope of I against V at 0 V, which an offset does not change.
    By default that is the fifth of the sweep nearest to 0 V, with three levels at least. A slope that is lost in the
    noise is NaN. At a constant bias each reading gives I / V.
    """
    require_above("read_voltage", None if read_voltage is None else abs(read_voltage))
    kelvin, volts, amperes = as_columns(temperature=temperature, voltage=voltage, current=current)
    good = (kelvin > 0) & np.isfinite(kelvin) & np.isfinite(volts) & np.isfinite(amperes)
    kelvin, volts, amperes, size = kelvin[good], volts[good], amperes[good], np.abs(volts[good])
    if not size.any():
        return np.empty(0), np.empty(0)
    biased = size > 0.01 * size.max()
    if np.ptp(volts[biased]) < 0.05 * size.max():
        return kelvin[biased], amperes[biased] / volts[biased]
    levels = np.sort(np.abs(np.unique(np.round(volts / size.max(), 3)))) * size.max()
    reach = abs(read_voltage) if read_voltage else max(size.min() + 0.2 * np.ptp(size), levels[:3][-1])
    if len(rows := np.flatnonzero(size <= reach + 1e-3 * size.max())) < 2:
        message = f"The sweep has no two readings within ±{reach:g} V. Give a larger read voltage."
        raise Refused(message, parameter="read_voltage")
    log_kelvin = np.log(kelvin[rows])
    breaks = (np.diff(rows) > 1) | (np.abs(np.diff(log_kelvin)) > 0.005)
    if len(rows) == len(volts) and np.ptp(log_kelvin) > 0.02:  # the sweeps never leave the low bias
        breaks |= np.diff(log_kelvin // 0.01) != 0
    points = []
    for own in np.split(rows, np.flatnonzero(breaks) + 1):
        x, y = volts[own], amperes[own]
        if (y >= 0).all() and x.min() < 0 < x.max() and np.ptp(y) > 0 and abs(x[y.argmin()]) <= np.abs(x).min():
            y = y * np.sign(x)  # the file holds |I|
        if np.ptp(x) > 0.1 * reach:
            points.append((kelvin[own].mean(), _slope_at_zero(x, y)))
    found = np.array(points).reshape(-1, 2)
    return found[:, 0], found[:, 1]


def _slope_at_zero(volts: Floats, amperes: Floats) -> float:
    """The slope dI/dV at 0 V, or NaN if it is lost in the noise.

    It comes from a straight line, or from a polynomial where the curve clearly bends.
    """
    line, levels = fit_line(volts, amperes), len(np.unique(volts))
    slope, error = line.slope, line.slope_error
    if len(volts) < 5:  # too few to tell noise from a bend
        steps = np.diff(amperes[np.argsort(volts)]) * np.sign(slope)
        return slope if (steps > 0).all() or abs(slope) >= 3 * error else math.nan
    scale = np.abs(volts).max()
    variance = float(np.sum((amperes - line.intercept - slope * volts) ** 2)) / (len(volts) - 2)
    for degree in (2, 3, 5) if np.abs(volts).min() <= 0.2 * scale else ():
        if levels < 2 * degree + 1:
            break
        inverse = np.linalg.pinv(powers := np.vander(volts / scale, degree + 1, increasing=True))
        left = float(np.sum((amperes - powers @ (inverse @ amperes)) ** 2)) / (len(volts) - degree - 1)
        if left < variance / _CLEARLY_BETTER:
            slope, variance = float(inverse[1] @ amperes) / scale, left
            error = math.sqrt(left * inverse[1] @ inverse[1]) / scale
    return math.nan if abs(slope) < 3 * error else slope


def _lost_in_noise(kelvin: Floats, siemens: Floats) -> Any:
    """Mark the readings at the cold end of a cool-down that are lost in the noise.

    They scatter by a large share of their size, while those at the warm end do not. Leaving out only the readings that
    happen to be negative would keep a false floor.
    """
    order = np.flatnonzero(np.isfinite(kelvin) & np.isfinite(siemens) & (siemens != 0))
    if len(order) < 2 * _ROUGHNESS_WINDOW:
        return np.zeros(len(kelvin), bool)
    order = order[np.argsort(kelvin[order])]
    bends = np.abs(np.diff(np.log(np.abs(siemens[order])), 2))
    windows = np.array_split(bends, min(len(bends) // _ROUGHNESS_WINDOW, 5 * _MOST_POINTS))
    roughness = np.array([np.median(each) for each in windows]) / 1.65  # as the standard deviation of ln G
    rough = np.flatnonzero(roughness > max(_ROUGH, 4 * np.median(roughness[-max(len(windows) // 4, 1) :])))
    if not len(rough) or rough[0] > 1:
        return np.zeros(len(kelvin), bool)
    last = np.split(rough, np.flatnonzero(np.diff(rough) > 3) + 1)[0][-1]
    return kelvin <= kelvin[order[sum(map(len, windows[: last + 1]))]]


def analyse_conduction(temperature: ArrayLike, conductance: ArrayLike) -> Findings:
    """Fit ln G against T ** -p for each law and for a free exponent, and say which laws the data allow.

    A law is ruled out if an F test at 1 % prefers another exponent, or a smooth curve, and if it misses that curve
    by more than 0.3 % r.m.s. The verdict is the one law that is left, or "cannot tell", "none fits" or "not activated".
    """
    kelvin, siemens = as_columns(temperature=temperature, conductance=conductance)
    siemens = siemens * np.copysign(1, np.nansum(np.sign(siemens)))  # the current of the far electrode is negative
    good = (kelvin > 0) & np.isfinite(kelvin) & (siemens > 0) & np.isfinite(siemens) & ~_lost_in_noise(kelvin, siemens)
    log_kelvin, y = _averaged(np.log(kelvin[good]), np.log(siemens[good]))
    if len(y) < 3:
        raise Refused(
            f"A conduction law needs three temperatures or more, and there is a conductance at {len(y)}"
            + (f"; {np.count_nonzero(~good):,} others are lost in the noise or missing. " if not good.all() else ". ")
            + "Give more runs, or one that was measured while the temperature changed"
            + (", or a larger read voltage." if not good.all() else ".")
        )
    kelvin = np.exp(log_kelvin)
    lines = {name: fit_line(kelvin**-p, y) for name, p in LAWS.items()}
    residuals = {name: y - line.intercept - line.slope * kelvin ** -LAWS[name] for name, line in lines.items()}
    squares = {name: float(each @ each) for name, each in residuals.items()}
    best = min(squares, key=squares.__getitem__)
    results: dict[str, Any] = {"temperatures": len(y), "temperature_range": [float(kelvin[0]), float(kelvin[-1])]}
    table = {"temperature": kelvin, "inverse_temperature": 1000 / kelvin, "conductance": np.exp(y)}
    if not -lines[best].slope > 3 * lines[best].slope_error or np.ptp(y) < 3 * _SYSTEMATIC:
        reason = "The conductance does not clearly rise with the temperature, as each of these laws needs."
        return Findings(
            {"verdict": "not activated", "reason": reason, "exponent": math.nan, **results}, {"points": table}
        )
    exponent, allowed_range, allowed = _test_laws(log_kelvin, y, squares)
    verdict, reason = _verdict(allowed, best, kelvin, math.sqrt(squares[best] / len(y)))
    if left_out := np.count_nonzero(~good):
        reason += f" {left_out:,} of {len(good):,} conductances are left out, as missing or lost in the noise."
    results = {
        "verdict": verdict,
        "reason": reason,
        "distinguishable": len(allowed) == 1,
        "allowed_laws": allowed,
        "best_law": best,
        "exponent": exponent,
        "exponent_range": allowed_range,
        "residuals": {name: math.sqrt(square / len(y)) for name, square in squares.items()},
        "t0": {name: _t0(line, LAWS[name]) for name, line in lines.items()},
        "g0": {name: math.exp(min(line.intercept, 700)) for name, line in lines.items()},
        "activation_energy": -BOLTZMANN * lines["Arrhenius"].slope,
        **results,
    }
    fits = [
        {"law": np.full(len(y), name), **table, "fit": np.exp(y - residual), "residual": residual}
        for name, residual in residuals.items()
    ]
    shown = {"measured": np.exp(y)} | {name: fit["fit"] for name, fit in zip(LAWS, fits, strict=True)}
    curves = [{"curve": np.full(len(y), name), **table, "conductance": each} for name, each in shown.items()]
    middles = np.exp((log_kelvin[1:] + log_kelvin[:-1]) / 2)
    slopes = {"temperature": middles, "reduced_activation_energy": np.diff(y) / np.diff(log_kelvin)}
    return Findings(
        results, {"points": table, "curves": stack_tables(curves), "laws": stack_tables(fits), "local_slopes": slopes}
    )


def _t0(line: StraightLine, exponent: float) -> float:
    return float((-line.slope) ** (1 / exponent)) if line.slope < 0 else math.nan


def _averaged(log_kelvin: Floats, y: Floats) -> tuple[Floats, Floats]:
    """The means of ln T and of `y` at each temperature, from cold to warm.

    A temperature within 0.2 % of the one before counts as the same. A cool-down is averaged in equal steps of ln T.
    """
    order = np.argsort(log_kelvin)
    log_kelvin, y = log_kelvin[order], y[order]
    if not len(y):
        return log_kelvin, y
    group: Indices = np.cumsum(np.diff(log_kelvin, prepend=log_kelvin[0]) > 0.002)
    widths = np.bincount(group, np.diff(log_kelvin, prepend=log_kelvin[0]) * (np.diff(group, prepend=0) == 0))
    if group[-1] >= 2 * _MOST_POINTS or widths.max() > 0.02:  # a cool-down
        step = np.ptp(log_kelvin) / _MOST_POINTS * (1 + 1e-9)
        group = np.unique((log_kelvin - log_kelvin[0]) // step, return_inverse=True)[1]
    count = np.bincount(group)
    return np.bincount(group, log_kelvin) / count, np.bincount(group, y) / count


def _test_laws(log_kelvin: Floats, y: Floats, squares: dict[str, float]) -> tuple[float, list[float], list[str]]:
    """The free exponent, the range of it that the data allow, and the laws that they allow."""
    from scipy.special import fdtri

    count, u, centred = len(y), log_kelvin - log_kelvin.mean(), y - y.mean()
    x = np.exp(-_EXPONENTS[:, None] * u)
    x -= x.mean(axis=1, keepdims=True)
    free = ((centred - x * (x @ centred / (x * x).sum(axis=1))[:, None]) ** 2).sum(axis=1)
    least, slack = min(free.min(), *squares.values()), count * _SYSTEMATIC**2
    exponent = float(_EXPONENTS[free.argmin()]) if 0 < free.argmin() < len(free) - 1 else math.nan
    if count == 3:  # the free fit passes through three points, whatever their noise
        return exponent, [math.nan, math.nan], list(LAWS)
    limit = least + max(least / (count - 3) * fdtri(1, count - 3, 0.99), slack)
    inside = np.flatnonzero(free <= limit)
    ends = [float(_EXPONENTS[row]) if 0 < row < len(free) - 1 else math.nan for row in inside[[0, -1]]]
    if count >= 6:  # where no exponent fits, the misfit would pass for noise, and then allow every law
        degree = min(count - 3, 4)
        smooth = float(np.sum((y - np.polynomial.Polynomial.fit(u, y, degree)(u)) ** 2))
        freedom = count - degree - 1
        limit = min(limit, smooth + max(smooth / freedom * (degree - 1) * fdtri(degree - 1, freedom, 0.99), slack))
    return exponent, ends, [name for name, square in squares.items() if square <= limit]


def _verdict(allowed: list[str], best: str, kelvin: Floats, misfit: float) -> tuple[str, str]:
    span = f"{kelvin[0]:.4g} to {kelvin[-1]:.4g} K"
    if len(allowed) == 1:
        return best, f"From {span} the other laws are ruled out. This one misses by {100 * misfit:.2g} % r.m.s."
    if not allowed:
        return "none fits", f"From {span} every law misses by more than the scatter. The nearest is {best}."
    names = f"{', '.join(allowed[:-1])} and {allowed[-1]}"
    return "cannot tell", (
        f"The range from {span} cannot tell {names} apart. Widen it, above all at the cold end, "
        "or measure at more temperatures."
    )
