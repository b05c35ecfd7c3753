"""Voltages, currents and conductances from the columns of a run, however they were written down."""

from __future__ import annotations

import re

import numpy as np

from labrc.analysis.findings import Floats
from labrc.analysis.statistics import median
from labrc.common.quantities import NUMBER, to_number
from labrc.errors import Refused
from labrc.files.tables.units import si_scale, unit_by_name
from labrc.reporting.run_data import NoSuchData, RunData


def voltage_and_current(data: RunData) -> tuple[Floats, Floats]:
    """Find the voltage and the current among a run's columns, and read both.

    Of several voltages, it takes the one that is swept farthest. Without headings, the current is the column with the
    smaller numbers.
    """

    def reach(name: str) -> float:
        values = data.sheet.numbers(name, gaps=True)[data.rows][:100_000]
        return float(np.nan_to_num(np.fmax.reduce(values) - np.fmin.reduce(values)))

    voltages, currents = data.candidates("voltage"), data.candidates("current")
    if not voltages and not currents:
        counters, others = data.unnamed_columns()
        if len(pair := sorted(others if len(others) == 2 else counters + others, key=reach)) == 2 and (
            reach(pair[0]) < 0.1 * min(reach(pair[1]), 5) and reach(pair[1]) < 2000
        ):
            currents, voltages = pair[:1], pair[1:]
    if not voltages or not currents:
        raise data.missing(*(role for role, found in (("voltage", voltages), ("current", currents)) if not found))
    if len(voltages) > 1:
        spans = [np.fmax.reduce(np.abs(data.read("voltage", name))) * bool(reach(name)) for name in voltages]
        voltages = [name for name, span in zip(voltages, spans, strict=True) if not span < 0.9 * max(spans)]
        if np.count_nonzero(np.greater(spans, 0.3 * max(spans))) > 3:  # as on a device with many electrodes
            raise data.missing("voltage")
    if len(currents) > 1 and (fellow := re.sub("^[VvUu]|[Vv]$", "I", voltages[0]).casefold()):  # V2 goes with I2
        currents.sort(key=lambda name: name.casefold() != fellow)
    return data.read("voltage", voltages[0]), data.read("current", currents[0])


def sweeps_side_by_side(data: RunData) -> tuple[Floats, Floats] | None:
    """The voltage and current of a sheet that has a column for each cycle, or for SET and for RESET; else None.

    The sweeps are joined, one after the other.
    """
    voltages, currents = data.candidates("voltage"), data.candidates("current")
    stems = {re.sub(r"\d+|(?:re)?set", "", name.casefold()).strip() for name in currents}
    by_name = all(re.search("set", name, re.I) for name in currents)
    if len(stems) > 1 or len(currents) < (2 if by_name else 3) or len(voltages) not in (1, len(currents)):
        return None
    volts = [data.read("voltage", name) for name in voltages]
    if not all(is_swept(each) for each in volts):  # the terminals of one device, of which only one is swept
        return None
    amperes = [data.read("current", name) for name in currents]
    data.used |= {"voltage": " ".join(voltages), "current": " ".join(currents)}
    return np.concatenate(volts * (len(currents) // len(volts))), np.concatenate(amperes)


def unit_of(data: RunData, column: str, otherwise: str) -> str:
    """The SI unit of a column of conductances, resistances or currents, from its heading."""
    if given := si_scale(data.sheet.units[column]):
        return given[0]
    if unit_by_name(column) == "A":
        return "A"
    by_name = {"conductance": "S", "resistance": "ohm"}
    return next((unit for role, unit in by_name.items() if column in data.candidates(role)), otherwise)


def as_conductance(
    data: RunData, role: str, column: str, otherwise: str, read_voltage: float | None, needs_voltage: bool = False
) -> Floats:
    """Read a column of conductances, resistances or currents as siemens, with NaN for a reading in compliance.

    A column whose heading suggests no unit is taken to be in the unit `otherwise`.
    """
    values = data.read(role, column, unit := unit_of(data, column, otherwise))
    if unit == "A":
        volts = _read_voltage(data) if read_voltage is None else read_voltage
        if volts is None and needs_voltage:
            raise Refused(f"{data.run.path} has currents, so resistances need the read voltage. Give it too.")
        if volts is None:  # which changes no ratio and no time
            data.used[role], volts = f"{column}, as if read at 1 V", 1.0
        values = values / np.where(volts, volts, np.nan)
        values = -values if median(values) < 0 else values
    elif unit == "ohm":
        values = 1 / np.where(values, values, np.nan)
    limited = data.in_compliance()
    return values if limited is None else np.where(limited, np.nan, values)


def _read_voltage(data: RunData) -> Floats | float | None:
    """The voltage at which each current was read, if the run says. It is NaN in the rows that are no reads."""
    if column := data.find("read_voltage", "drain", "voltage"):
        volts = data.read("voltage", column)
        size = np.abs(volts)
        if np.mean(is_read := np.abs(size - median(size)) <= 0.1 * median(size)) > 0.9 and median(size):
            return np.where(is_read, volts, np.nan)
        if is_swept(volts) and not re.search("puls|writ|ampl|prog", column, re.I):
            raise NoSuchData(
                f"In {data.run.path} the voltage is swept, so its currents are no reads of a state. For I-V loops, "
                "try `labrc analyse switching`. If all were read at one voltage, give that with --read-voltage."
            )
        if "time" in data.known:  # the levels of shots are those of their reads
            return volts
        del data.used["voltage"]
    return stated_number(data, r"v_?(?:ds?|read)|read.?voltage", "V")


def conductances(data: RunData, read_voltage: float | None) -> dict[str, Floats]:
    """Read a run's conductances in siemens, by the names of their columns.

    They come from its columns of conductances, or else of resistances, or else of currents.
    """
    roles = {"conductance": "S", "resistance": "ohm", "drain_current": "A", "current": "A"}
    for role in sorted(roles, key=lambda role: role not in data.chosen):
        if columns := data.candidates(role):
            found = {name: as_conductance(data, role, name, roles[role], read_voltage) for name in columns}
            data.used[role] = ", ".join(columns) if len(columns) > 1 else data.used[role]
            return found
    if len(others := data.unnamed_columns()[1]) == 1:
        return {others[0]: data.read("conductance", others[0])}
    raise data.missing("conductance")


def pulse_directions(data: RunData) -> Floats | None:
    """For each row, a number whose sign is the direction of its pulse; None if the run does not say.

    It comes from a column of signs, of words such as `potentiation`, or of pulse voltages of both signs.
    """
    labels = data.labels("direction")
    if labels is not None and labels.dtype == object:
        signs = {r"p|up|set|ltp|\+|inc|write": 1, r"d|reset|ltd|-|neg|erase": -1, r"$|read|rest|none|init|0": 0}
        words = {word: next((s for p, s in signs.items() if re.match(p, word, re.I)), None) for word in set(labels)}
        if strange := sorted(word for word, sign in words.items() if sign is None):
            raise Refused(
                f"In {data.run.path}, labrc cannot tell the direction {strange[0]!r} in column "
                f"{data.used['direction']!r}. Write up, down or read there."
            )
        labels = np.array([words[word] for word in labels])
    if labels is not None and labels.any():
        return labels.astype(float)
    for column in data.candidates("voltage"):
        volts = data.sheet.numbers(column, gaps=True)
        if data.is_own or np.fmin.reduce(volts) < 0 < np.fmax.reduce(volts):
            return data.read("direction", column)
    return None


def reads_between_pulses(data: RunData) -> tuple[Floats, Floats] | None:
    """Conductances and directions from rows that alternate between a pulse and a smaller read voltage."""
    is_gated = data.find("drain_current") and data.find("gate")
    if is_gated or not (data.find("voltage") and data.find("current")):
        return None
    voltage, current = voltage_and_current(data)
    size = np.abs(np.nan_to_num(voltage))
    if not size.any():
        return None
    read = size[size > 0.01 * size.max()].min()
    is_read, pulses = np.abs(size - 1.1 * read) < 0.2 * read, np.flatnonzero(size > 1.5 * read)
    reads = np.flatnonzero(is_read & ~np.r_[is_read[1:], False])  # the last row of each read
    if len(reads) < 5 or len(pulses) < 4 or is_swept(voltage):
        return None
    latest = np.searchsorted(pulses, reads) - 1
    return np.abs(current[reads] / voltage[reads]), np.where(np.diff(latest, prepend=-1), voltage[pulses[latest]], 0.0)


def stated_number(data: RunData, name: str, unit: str) -> float | None:
    """The number in a fact such as `Width/um = 4000` or `width=4mm`, converted to `unit`; None if there is none.

    `name` is a regular expression for the name of the fact.
    """
    if not (fact := data.stated(rf"(?:{name})(?:[\s_/(\[]+\w{{1,2}}[)\]]?)?")):
        return None
    own_unit = re.sub(rf"^(?:{name})|\W|_", "", fact[0], flags=re.I) if re.fullmatch(NUMBER, fact[1]) else ""
    try:
        return to_number(f"{fact[1]} {own_unit}".strip(), unit)
    except ValueError:
        return None


def is_swept(voltage: Floats) -> bool:
    """Whether a voltage is swept: most steps go the same way as the one before, whereas pulses and reads alternate."""
    steps = np.diff(voltage)
    steps = steps[np.abs(steps) > 0]
    return len(steps) > 8 and bool(np.mean(steps[1:] * steps[:-1] > 0) > 0.75)
