"""For each analysis: finding its arrays in a run, and calling it."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from labrc.analysis import (
    analyse_conduction,
    analyse_endurance,
    analyse_plasticity,
    analyse_ppf,
    analyse_retention,
    analyse_stdp,
    analyse_switching,
    analyse_transfer,
    low_bias_conductance,
)
from labrc.analysis.findings import Columns, Findings, Floats, stretches
from labrc.analysis.statistics import median
from labrc.errors import Refused
from labrc.reporting.electrical import (
    as_conductance,
    conductances,
    is_swept,
    pulse_directions,
    reads_between_pulses,
    stated_number,
    sweeps_side_by_side,
    unit_of,
    voltage_and_current,
)
from labrc.reporting.run_data import NoSuchData, RunData

Settings = Mapping[str, Any]
_LARGEST_CHANNEL = 0.1  # m
_MOST_SHOWN = 200_000  # readings of the loops that are kept for their plot


def switching(data: RunData, settings: Settings) -> Findings:
    """Find the I-V loops in a run and analyse them. The table `loops` gets as many of the cycles as a plot needs."""
    if side_by_side := sweeps_side_by_side(data):
        (voltage, current), limited, cycle = side_by_side, None, None
    else:
        voltage, current = voltage_and_current(data)
        limited, cycle = data.in_compliance(), data.labels("cycle")
    if data.find("r_low") and data.find("r_high") and not is_swept(voltage[:_MOST_SHOWN]):
        raise NoSuchData(f"{data.run.path} has the two states of each cycle, and no I-V loops.")
    findings = analyse_switching(voltage, current, cycle, limited, **settings)
    if per_cycle := findings.tables.get("per_cycle"):
        bounds, numbers = np.r_[0, per_cycle["first_reading"][1:], len(voltage)], per_cycle["cycle"]
    else:
        bounds, numbers = np.array([0, min(len(voltage), _MOST_SHOWN)]), np.array([1])
    room = max(2, min(len(numbers), _MOST_SHOWN * len(numbers) // bounds[-1]))
    kept = np.unique(np.linspace(0, len(numbers) - 1, room).round()).astype(int)
    rows = np.concatenate([np.arange(bounds[number], bounds[number + 1]) for number in kept])
    findings.tables["loops"] = {
        "cycle": np.repeat(numbers[kept], np.diff(bounds)[kept]),
        "voltage": voltage[rows],
        "current": current[rows],
        "in_compliance": np.zeros(len(rows), bool) if limited is None else limited[rows],
    }
    return findings


def endurance(data: RunData, settings: Settings) -> Findings:
    """Find both resistances of each cycle in a run, and analyse the cell's endurance."""
    settings = dict(settings)
    read_voltage = settings.pop("read_voltage", None)
    counters, others = data.unnamed_columns()
    low, high = data.find("r_low"), data.find("r_high")
    if not (low and high):
        pair = data.candidates("resistance") or [
            name for name in others if median(data.sheet.numbers(name, gaps=True)) > 10
        ]
        if len(pair) != 2:
            raise data.missing("r_low", "r_high")
        low, high = sorted(pair, key=lambda name: median(data.sheet.numbers(name, "ohm", gaps=True)))
    with np.errstate(divide="ignore"):
        r_low, r_high = (
            data.read(role, column, "ohm")
            if unit_of(data, column, "ohm") == "ohm"
            else 1 / as_conductance(data, role, column, "ohm", read_voltage, needs_voltage=True)
            for role, column in (("r_low", low), ("r_high", high))
        )
        # A high conductance is a low resistance, and `I_high` may be named after either.
        is_in_doubt = unit_of(data, low, "ohm") != "ohm" and "low" in low.casefold() and "r_low" not in data.chosen
        if is_in_doubt and median(r_low[:20] / r_high[:20]) > 1:
            r_low, r_high = r_high, r_low
            data.used |= {"r_low": data.used["r_high"], "r_high": data.used["r_low"]}
    numbered = data.find("cycle") or next(reversed(counters), None)
    cycle = data.read("cycle", numbered) if numbered else np.arange(1, len(r_low) + 1)
    findings = analyse_endurance(r_low, r_high, cycle, data.in_compliance(), **settings)
    findings.tables["states"] = {"cycle": cycle, "r_low": r_low, "r_high": r_high}
    return findings


def retention_readings(data: RunData, settings: Settings) -> Columns:
    """Read from a run the arrays that `analyse_retention` takes.

    Each column of conductances, resistances or currents is a state.
    """
    if not data.is_own and (pulses := data.find("direction")) and "time" in data.known:
        written = np.flatnonzero(data.sheet.columns[pulses])  # of shots, the time counts from the last pulse
        data.rows = slice(written[-1] if len(written) else None, None)
    time = _since_writing(data)
    states, named = conductances(data, settings.get("read_voltage")), data.labels("state")
    times = [time] * len(states)
    if len(clocks := data.candidates("time")) == len(states) > 1:  # each state has its own times
        times = [_since_writing(data, name) for name in clocks]
        data.used["time"] = ", ".join(clocks)
    kelvin = data.kelvin(settings.get("temperature"))
    if kelvin is not None and data.used.get("temperature", "").startswith("environment"):
        kelvin = median(kelvin)
    names = [np.full(len(time), name if len(states) > 1 else "") for name in states]
    if named is not None:
        names = [np.char.strip(np.char.add(np.char.add(each, " "), named.astype(str))) for each in names]
    return {
        "time": np.concatenate(times),
        "conductance": np.concatenate(list(states.values())),
        "state": np.concatenate(names),
        "temperature": np.tile(np.broadcast_to(np.nan if kelvin is None else kelvin, len(time)), len(states)),
        "read_voltage": data.read("read_voltage") if data.is_own else np.zeros(len(time) * len(states)),
    }


def _since_writing(data: RunData, column: str | None = None) -> Floats:
    """A column of times. A date, a time of day or the bench's clock counts from one interval before its first row."""
    time = data.read("time", column)
    is_of_day = time[0] == 0 and data.sheet.columns[data.used["time"]].dtype.kind == "O"
    if time[0] > 1e8 or is_of_day or (not data.is_own and "time" in data.known):
        return time - time[0] + (time[1] - time[0] if len(time) > 1 else 0)
    return time


def retention(readings: Columns, settings: Settings) -> Findings:
    own = {name: settings[name] for name in ("tolerance", "use_temperature") if name in settings}
    return analyse_retention(**{**readings, **own})


def plasticity(data: RunData, settings: Settings) -> Findings:
    """Find the conductances and the directions of the pulses in a run, and analyse potentiation and depression."""
    settings = dict(settings)
    read_voltage = settings.pop("read_voltage", None)
    pair, others = [data.find("up"), data.find("down")], data.unnamed_columns()[1]
    direction: Floats | None
    if all(pair) or (len(others) == 2 and not data.chosen):
        up, down = (
            as_conductance(data, role, column or "", "S", read_voltage)
            for role, column in zip(("up", "down"), pair if all(pair) else others, strict=True)
        )
        up, down = (train[: np.flatnonzero(np.isfinite(train)).max(initial=0) + 1] for train in (up, down))  # unpadded
        conductance, direction = np.r_[up, np.nan, down], np.r_[np.ones(len(up)), 0, -np.ones(len(down))]
    elif not data.is_own and (stream := reads_between_pulses(data)):
        conductance, direction = stream
    else:
        conductance, direction = next(iter(conductances(data, read_voltage).values())), pulse_directions(data)
    findings = analyse_plasticity(conductance, direction, **settings)
    findings.tables["plasticity"] = {
        "pulse": np.arange(len(conductance)),
        "conductance": conductance,
        "in_compliance": np.zeros(len(conductance), bool),
    }
    return findings


def ppf(data: RunData, _settings: Settings) -> Findings:
    interval, remark = data.read("interval"), ""
    if data.find("first") and data.find("second"):
        first, second = data.read("first"), data.read("second")
    else:
        first, second = np.ones(len(interval)), data.read("ratio")
        column = data.used["ratio"]
        if (unit := data.sheet.units[column]) == "%" or re.search(r"%|percent|pct", f"{column} {unit}", re.I):
            second, remark = _ratio_from_percent(interval, second if unit == "%" else second / 100)
    findings = analyse_ppf(interval, first, second)
    findings.results["reason"] += remark
    findings.tables["pairs"] = {"interval": interval, "ratio": second / np.where(first, first, np.nan)}
    return findings


def _ratio_from_percent(interval: Floats, share: Floats) -> tuple[Floats, str]:
    """Turn percentages, given as shares of 1, into the ratio A2/A1, with a remark on how they were understood.

    A percentage is either A2/A1, which tends to 100 % at long intervals, or the increase, which tends to 0 %.
    """
    good = np.isfinite(interval) & np.isfinite(share)
    ordered = share[good][np.argsort(interval[good])]
    count = max(len(ordered) // 5, 1)
    early, late = median(ordered[:count]), median(ordered[-count:])
    is_increase = early < 0 or late < 0.1 or (late < 0.9 and early > 1.1 * late)
    taken, other = ("(A2 - A1)/A1", "A2/A1") if is_increase else ("A2/A1", "(A2 - A1)/A1")
    remark = f" The percentages are taken as {taken}, since they end at {100 * late:.0f} %."
    if abs(late + is_increase - 1) > 0.25:
        remark += f" They could also be {other}; if so, give the column as a plain ratio A2/A1."
    return share + is_increase, remark


def stdp(data: RunData, _settings: Settings) -> Findings:
    timings = {"delay": data.read("delay"), "change": data.read("change")}
    findings = analyse_stdp(**timings)
    findings.tables["timings"] = timings
    return findings


def transfer(data: RunData, settings: Settings) -> Findings:
    """Find a transfer curve in a run, and analyse it.

    Of curves at several drain voltages it takes the first, or the one at `drain_voltage`.
    """
    settings = dict(settings)
    gate, leakage, drain = data.read("gate"), data.optional("leakage"), data.optional("drain")
    unclaimed = [name for name in data.candidates("current") if name != data.find("leakage")]
    current = data.read("drain_current", data.find("drain_current") or next(iter(unclaimed), None))
    rows = slice(None)
    if drain is not None and np.isnan(drain).all():
        drain = None
    if drain is not None:
        curves = [curve for curve in _rows_at_one_level(drain) if np.ptp(gate[curve])]
        if not curves:
            raise NoSuchData(f"In {data.run.path}, the gate is never swept at a fixed drain voltage.")
        wanted = settings.get("drain_voltage", drain[curves[0]][0])
        rows = min(curves, key=lambda each: abs(drain[each][0] - wanted))
        settings["drain_voltage"] = median(drain[rows])
        if abs(settings["drain_voltage"] - wanted) > 0.05 * abs(wanted):
            message = f"{data.run.path} has no curve at {wanted:g} V. The nearest is at {median(drain[rows]):g} V."
            raise Refused(message, parameter="drain_voltage")
    elif "drain_voltage" not in settings and (volts := stated_number(data, r"v_?ds?|drain.?voltage", "V")):
        settings["drain_voltage"] = volts
    if settings.keys() & {"gate_capacitance", "channel_thickness"}:
        for name in ("width", "length"):
            # A bare `Width = 400` is in some smaller unit than metres, and nothing says which.
            if (size := stated_number(data, f"(?:channel.?)?{name}", "m")) and size < _LARGEST_CHANNEL:
                settings.setdefault(f"channel_{name}", size)
    limited = np.zeros(len(gate), bool) if (flags := data.in_compliance()) is None else flags
    readings = gate[rows], np.where(limited, np.nan, current)[rows], None if leakage is None else leakage[rows]
    findings = analyse_transfer(*readings, **settings)
    findings.tables["transfer"] = {
        "drain": np.full(len(gate), settings.get("drain_voltage", 0.0)) if drain is None else drain.round(3),
        "gate": gate,
        "current": current,
        "magnitude": np.abs(current),
        "in_compliance": limited,
    } | ({} if leakage is None else {"leakage": leakage, "leakage_in_compliance": np.zeros(len(gate), bool)})
    return findings


def _rows_at_one_level(levels: Floats) -> list[slice]:
    """The stretches in which a column stays at one level. An empty cell between two of them belongs to neither."""
    known = np.flatnonzero(np.isfinite(levels))
    jumps = np.abs(np.diff(levels[known], prepend=levels[known[0]])) > 0.02 * np.abs(levels[known]).max()
    starts, stops = stretches(np.cumsum(jumps))
    return list(map(slice, known[starts], [*(known[stops[:-1] - 1] + 1), len(levels)]))


def conduction_readings(data: RunData, settings: Settings) -> Columns:
    """Read from a run the temperatures and conductances that `analyse_conduction` takes."""
    kelvin = data.kelvin(settings.get("temperature"))
    if kelvin is None:
        raise NoSuchData(
            f"{data.run.path} does not say at which temperature it was measured. Give --temperature with one for "
            "each run, as in 80,120,160, or name its column with --column temperature=NAME."
        )
    has_both = (data.find("voltage") and data.find("current")) or len(data.unnamed_columns()[1]) > 1
    if data.chosen.keys() & {"conductance", "resistance"} or not (has_both or data.chosen.keys() & {"voltage"}):
        conductance = next(iter(conductances(data, settings.get("read_voltage")).values()))
        return {"temperature": np.broadcast_to(kelvin, len(conductance)), "conductance": conductance}
    voltage, current = voltage_and_current(data)
    if (limited := data.in_compliance()) is not None:
        current = np.where(limited, np.nan, current)
    found = low_bias_conductance(kelvin, voltage, current, read_voltage=settings.get("read_voltage"))
    return dict(zip(("temperature", "conductance"), found, strict=True))


def conduction(readings: Columns, _settings: Settings) -> Findings:
    return analyse_conduction(**readings)
