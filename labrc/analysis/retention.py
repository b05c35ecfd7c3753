"""How long a state lasts, and the Arrhenius extrapolation of that time to another temperature."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.analysis.contact import OPEN_OHMS, SHORT_OHMS
from labrc.analysis.findings import BOLTZMANN, Findings, Floats, Indices, as_columns, require_above, table_of_rows
from labrc.analysis.statistics import fit_line, median, noise_of, running_median
from labrc.common.text import format_quantity

_SAME_TEMPERATURE = 2.0  # kelvin
_MOST_POINTS = 2000  # of each trace in the table


def analyse_retention(
    time: ArrayLike,
    conductance: ArrayLike,
    state: ArrayLike | None = None,
    temperature: ArrayLike | None = None,
    read_voltage: ArrayLike | None = None,
    *,
    tolerance: float = 2.0,
    use_temperature: float = 358.15,
) -> Findings:
    """The time at which each state fails, or a lower bound; with failures at several temperatures, an extrapolation.

    `time` counts from the end of writing. There is one trace for each state and read voltage, and a new one wherever
    the time starts again or the temperature, in kelvin, jumps. A trace fails when its conductance has moved from
    where it began by the factor `tolerance`, either way, and stays there for three reads or to the end.

    The verdict is "failed", "no failure", "open", "short" or "not read".
    """
    require_above("tolerance", tolerance, 1)
    require_above("use_temperature", use_temperature)
    seconds, siemens, kelvin, volts = as_columns(
        time=time,
        conductance=conductance,
        temperature=math.nan if temperature is None else temperature,
        read_voltage=0.0 if read_voltage is None else read_voltage,
    )
    kelvin = np.where(np.isfinite(kelvin), kelvin, np.nan)
    lifetimes: list[dict[str, Any]] = []
    unread: list[str] = []
    curves, repeats, has_temperatures = [], Counter[str](), len(_distinct(kelvin)) > 1
    for name, rows in _traces(seconds, _names(state, volts), kelvin):
        ends_unread = not np.isfinite(siemens[rows[-3:]]).any()
        rows = rows[np.isfinite(siemens[rows])]
        if len(rows) < 2:
            continue
        row: dict[str, Any] = {"state": name, "temperature": median(kelvin[rows])} | _lifetime(
            seconds[rows], siemens[rows], tolerance
        )
        label = f"{name} ({row['temperature']:.0f} K)" if has_temperatures and row["temperature"] > 0 else name
        repeats[label] += 1
        lifetimes.append({"trace": f"{label} #{repeats[label]}" if repeats[label] > 1 else label, **row})
        if ends_unread and math.isnan(row["failure_seconds"]):
            unread.append(f"{lifetimes[-1]['trace']!r} after {format_quantity(row['watched_seconds'], 's')}")
        if len(rows) > _MOST_POINTS:
            rows = rows[np.unique(np.geomspace(1, len(rows), _MOST_POINTS).round().astype(int) - 1)]
        curves.append((np.full(len(rows), lifetimes[-1]["trace"]), rows))
    if not lifetimes:
        return Findings({"verdict": "not read", "reason": "No state has two readings outside compliance."})
    table = table_of_rows(lifetimes)
    results = _summary(table, tolerance)
    if unread:
        results["reason"] += f" The reads of {unread[0]} are in compliance or missing, so it may have failed then."
    labels, shown = map(np.concatenate, zip(*curves, strict=True))
    tables = {"lifetimes": table, "traces": {"trace": labels, "time": seconds[shown], "conductance": siemens[shown]}}
    fits = [_arrhenius(table, name, use_temperature) for name in dict.fromkeys(table["state"].tolist())]
    if fitted := [fit for fit in fits if fit]:
        weakest = min(fitted, key=lambda fit: np.nan_to_num(fit.results["extrapolated_seconds"], nan=math.inf))
        results |= weakest.results
        tables |= weakest.tables
    elif has_temperatures:
        results["reason"] += " An extrapolation needs failures of one state at two temperatures or more."
    return Findings(results, tables)


def _names(state: ArrayLike | None, volts: Floats) -> NDArray[Any]:
    names = np.broadcast_to(np.asarray("" if state is None else state).astype(str), len(volts))
    levels, which = np.unique(volts, return_inverse=True)
    if len(levels) > 1:
        at = np.array([f" at {format_quantity(level, 'V')}" for level in levels.tolist()])[which]
        return np.char.add(np.where(names == "", "read", names), at)
    return np.where(names == "", "state", names)


def _traces(seconds: Floats, names: NDArray[Any], kelvin: Floats) -> Iterator[tuple[str, Indices]]:
    for name in names[np.sort(np.unique(names, return_index=True)[1])].tolist():
        rows = np.flatnonzero((names == name) & np.isfinite(seconds))
        breaks = (np.diff(seconds[rows]) < 0) | (np.abs(np.diff(kelvin[rows])) > 2.5 * _SAME_TEMPERATURE)
        for trace in np.split(rows, np.flatnonzero(breaks) + 1):
            yield name, trace


def _lifetime(seconds: Floats, siemens: Floats, tolerance: float) -> dict[str, Any]:
    """The figures of one trace: its first and last conductance, time of failure, time watched and drift."""
    siemens = siemens * np.copysign(1, np.median(siemens[:5]))
    noise = noise_of(siemens[:30], 3) if len(siemens) >= 8 else 0.0
    early = float(np.median(siemens[:5]))
    initial = early if abs(siemens[0] - early) < 3 * noise else float(siemens[0])
    # A state whose current is lost in the noise can only be seen to fail by rising out of it.
    readable = initial > max(3 * noise, 1 / OPEN_OHMS)
    reference = initial if readable else max(3 * noise, 1 / OPEN_OHMS)
    moved = np.log(np.maximum(running_median(siemens), 1e-3 * reference) / reference) / math.log(tolerance)
    moved = np.abs(moved) if readable else moved.clip(0)
    beyond = np.r_[moved >= 1, True, True]
    beyond[-3] &= moved[-2] > 0.5 or abs(siemens[-1] - siemens[-2]) > 8 * noise  # no later reading confirms the last
    stays = beyond[1:-2] & beyond[2:-1] & beyond[3:]
    failure = math.nan
    if stays.any():
        pair = slice(before := int(stays.argmax()), before + 2)
        on_log_axis = seconds[before] > 0
        failure = float(np.interp(1, moved[pair], np.log(seconds[pair]) if on_log_axis else seconds[pair]))
        failure = math.exp(failure) if on_log_axis else failure
    usable = (seconds > 0) & (siemens > 0) & readable & ~(seconds > failure)
    return {
        "initial_conductance": initial if readable else math.nan,
        "final_conductance": float(siemens[-1]),
        "failure_seconds": failure,
        "watched_seconds": float(seconds[-1]),
        "drift_exponent": -fit_line(np.log(seconds[usable]), np.log(siemens[usable])).slope,
    }


def _summary(table: dict[str, NDArray[Any]], tolerance: float) -> dict[str, Any]:
    """The verdict and the overall results, from the table that has a row for each trace."""
    failures, initial, traces = table["failure_seconds"], table["initial_conductance"], table["trace"].tolist()
    failed = np.isfinite(failures)
    if failed.any():
        verdict, reason = "failed", f"The first to fail was {traces[int(np.nanargmin(failures))]!r}."
    elif np.isnan(initial).all():
        verdict, reason = "open", "No state passes a current that stands out of the noise. Check the probes."
    elif (initial > 1 / SHORT_OHMS).all():
        verdict, reason = "short", f"Every state is under {SHORT_OHMS:g} Ω. Check that the probes do not touch."
    else:
        verdict, reason = "no failure", "No state failed while it was watched, so the retention is only a lower bound."
    exponents = table["drift_exponent"]
    return {
        "verdict": verdict,
        "reason": reason,
        "retention_seconds": float(failures[failed].min()) if failed.any() else math.nan,
        "retention_at_least": float(table["watched_seconds"].min()) if verdict == "no failure" else math.nan,
        "failure_criterion": f"the conductance has moved by a factor of {tolerance:g} from its first readings",
        "failure_seconds": {name: float(at) for name, at in zip(traces, failures, strict=True) if np.isfinite(at)},
        "survived_seconds": dict(
            zip(table["trace"][~failed].tolist(), table["watched_seconds"][~failed].tolist(), strict=True)
        ),
        "drift_exponent": float(exponents[np.nan_to_num(np.abs(exponents)).argmax()]),
    }


def _distinct(kelvin: Floats) -> Floats:
    ordered = np.sort(kelvin[kelvin > 0])
    return ordered[np.diff(ordered, prepend=-np.inf) > _SAME_TEMPERATURE]


def _arrhenius(table: dict[str, NDArray[Any]], state: str, use_temperature: float) -> Findings | None:
    """Fit ln t = ln t0 + Ea / kT through one state's failures, and extrapolate to the use temperature.

    It returns None unless the state failed at two temperatures or more.
    """
    own = (table["state"] == state) & (table["temperature"] > 0)
    failed = own & (table["failure_seconds"] > 0)
    if (temperatures := len(_distinct(table["temperature"][failed]))) < 2:
        return None
    from scipy.special import stdtrit

    kelvin, seconds = table["temperature"][failed], table["failure_seconds"][failed]
    x, at_use = 1 / (BOLTZMANN * kelvin), 1 / (BOLTZMANN * use_temperature)
    line = fit_line(x, np.log(seconds))
    remark = f"ln t = ln t0 + Ea/kT through {len(x)} failures of {state!r} at {temperatures} temperatures"
    log_time = line.intercept + line.slope * at_use
    if not line.slope > 2 * np.nan_to_num(line.slope_error):
        log_time, remark = math.nan, f"{remark}; they do not clearly come sooner when it is hotter"
    elif temperatures < 3:
        remark += "; two temperatures cannot test the law, so measure at a third"
    predicted = line.intercept + line.slope / (BOLTZMANN * table["temperature"][own & ~failed])
    if outlived := np.count_nonzero(table["watched_seconds"][own & ~failed] > 1.5 * np.exp(predicted.clip(max=700))):
        remark += f"; {outlived} outlived the line without failing, so it is too pessimistic"
    margin = stdtrit(len(x) - 2, 0.975) * np.hypot(
        line.scatter / math.sqrt(len(x)), line.slope_error * (at_use - x.mean())
    )
    middle, low, high = np.exp(np.minimum(log_time + np.array([0, -margin, margin]), 700)).tolist()
    results = {
        "activation_energy": line.slope,
        "activation_energy_uncertainty": line.slope_error,
        "use_temperature": use_temperature,
        "extrapolated_seconds": middle,
        "extrapolated_years": middle / (365.25 * 86400),
        "extrapolated_range": [low, high],
        "extrapolation": remark,
    }
    order = np.argsort(-kelvin)
    ends = np.array([max(kelvin.max(), use_temperature), min(kelvin.min(), use_temperature)])[: 2 * (middle > 0)]
    shown, on_line = np.r_[ends, kelvin[order]], line.intercept + line.slope / (BOLTZMANN * ends)
    columns = {
        "origin": np.repeat(["fit", "measured"], [len(ends), len(order)]),
        "temperature": shown,
        "inverse_temperature": 1000 / shown,
        "failure_seconds": np.r_[np.exp(on_line.clip(max=700)), seconds[order]],
    }
    return Findings(results, {"arrhenius": columns})
