"""The columns of a run by what they mean, whichever procedure or other program wrote them."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.analysis.findings import Floats, Indices
from labrc.common.quantities import NUMBER
from labrc.errors import Refused
from labrc.files.tables.channels import compliance_column, is_marked
from labrc.files.tables.form import TableSource
from labrc.files.tables.sheet import OVERFLOW, Sheet
from labrc.files.tables.units import si_scale, unit_by_name
from labrc.reporting.shot_table import shot_table
from labrc.runfile.run import Run


class NoSuchData(Refused):
    """The run does not hold what this analysis needs. It may suit another."""


@dataclass(frozen=True)
class Role:
    """How to recognise the column that holds one quantity, such as the voltage.

    A column has the role if its name matches `pattern`, in any letter case, and its unit does not contradict `unit`.
    With `by_unit`, the unit alone is enough.
    """

    unit: str
    pattern: str
    by_unit: bool = False


_END = r"(?![a-z])"
ROLES = {
    "voltage": Role(
        "V", rf"volt|bias|^[uv](?:[a-z]{{0,2}}|meas|app|force|top|(?:re)?set|smu\d*){_END}|^[ab]v$|smu.*v$", True
    ),
    "current": Role("A", rf"curr|^i(?:[a-z]{{0,2}}|meas|top|abs|read|(?:re)?set){_END}|^[ab]i$|smu.*i$|^abs.?i", True),
    "time": Role("s", rf"time|elapsed|^t{_END}", True),
    "cycle": Role("", r"cycle|loop|^n$|iteration"),
    "in_compliance": Role("", r"^in.?compliance$"),
    "gate": Role("V", rf"gate|^[uv][_ ]?[bt]?gs?{_END}"),
    "drain": Role("V", rf"drain|^[uv][_ ]?(?:ds?|sd){_END}"),
    "drain_current": Role("A", rf"drain|^current$|^i[_ ]?(?:ds?|sd){_END}"),
    "leakage": Role("A", rf"gate|leak|^i[_ ]?gs?{_END}"),
    "conductance": Role("S", r"conduct|^g(?:[_ ].*|on|off|\d*)$|weight", True),
    "resistance": Role("ohm", rf"resist|ohm|[lh]rs{_END}|^r(?:[_ ].*|on|off|low|high|set|reset|[if]|\d*)$", True),
    "r_low": Role("", rf"lrs|(?:^[rgi]?|[_ ])(?:low|on|set){_END}"),
    "r_high": Role("", rf"hrs|(?:^[rgi]?|[_ ])(?:high|off|reset){_END}"),
    "up": Role("", rf"potent|ltp|(?<![a-z])up{_END}"),
    "down": Role("", rf"depress|ltd|(?<![a-z])down{_END}"),
    "direction": Role("", r"^direction$|^phase$|^branch$|^polarity$"),
    "state": Role("", r"^state$|^level$"),
    "read_voltage": Role("V", r"read"),
    "temperature": Role("K", rf"temp|kelvin|^(?-i:T){_END}", True),
    "interval": Role("s", rf"interval|delta|^[dΔ]t{_END}|^isi{_END}|gap"),
    "first": Role("A", rf"first|^a_?1{_END}"),
    "second": Role("A", rf"second|^a_?2{_END}"),
    "ratio": Role("", r"ratio(?!n)|ppf"),
    "delay": Role("s", rf"delay|delta.?t|^[dΔ]t{_END}"),
    "change": Role("", rf"change|delta.?[wg]|^[dΔ][wg]{_END}"),
    "device": Role("", r"^(?:device|cell|dut|sample)(?:[_ ]?(?:id|name|number|no))?$"),
}
_NOT_A_READING = re.compile(r"err|std|sigma|uncert|compl|limit|range|^idx$", re.I)
_CELSIUS = re.compile(r"(?:°|º|deg\.?\s?)?C|celsius|℃", re.I)
_NAMED_CELSIUS = re.compile(r"(?:[_ ./°-]|deg\.?|(?<=temp))C$|celsius", re.I)  # as in Temp_C, which states no unit
_NAMED_KELVIN = re.compile(r"^(?:T|(?i:temp\w*?))[_ /](m?K)$")  # as in T_K
ZERO_CELSIUS = 273.15


def to_kelvin(given: Any, name: str = "temperature") -> float:
    """Convert a number of kelvin, or a text such as `80 K`, `85C` or `85 °C`, to kelvin."""
    match = re.fullmatch(rf"({NUMBER})\s*(K|{_CELSIUS.pattern})?", str(given).strip(), re.I)
    kelvin = float(match[1]) + ZERO_CELSIUS * bool(_CELSIUS.fullmatch(match[2] or "")) if match else np.nan
    if not 0 < kelvin < np.inf:
        raise Refused(f"{name} cannot be {given!r}. Give kelvin above 0, or write it as in 85C.", parameter=name)
    return kelvin


def _kelvin_scale(name: str, unit: str) -> tuple[float, float] | None:
    """The factor and the offset that turn a column into kelvin, if its heading gives a unit of temperature."""
    if not unit and (named := _NAMED_KELVIN.match(name)):
        unit = named[1]
    return (1.0, ZERO_CELSIUS) if _CELSIUS.fullmatch(unit) else {"K": (1.0, 0.0), "mK": (1e-3, 0.0)}.get(unit)


@dataclass
class RunData:
    """One table of a run, or the rows of it that belong to one device.

    chosen:   the columns that the user has named, by role.
    known:    those that the run itself names.
    is_own:   whether it is the table that the procedure of this analysis records.
    used:     the columns that have been read, by role.
    """

    run: Run
    sheet: Sheet
    chosen: Mapping[str, str]
    known: Mapping[str, str] = field(default_factory=dict)
    is_own: bool = False
    rows: Indices | slice = field(default_factory=lambda: slice(None))
    part: str = ""
    used: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, run: Run, table: str, chosen: Mapping[str, str]) -> RunData:
        """Choose the table of a run that is to be analysed.

        It is the one named `table` if the run has it; else what was imported, its shots, or its first table.
        """
        source = TableSource(str(run.path))
        if table not in run.own_tables and "imported" not in run.own_tables and (shots := shot_table(run)):
            return cls(run, Sheet(source, shots.columns, shots.units), chosen, shots.roles)
        filled = [
            name for name in (table, "imported", *run.own_tables) if name in run.own_tables and run.table(name).rows
        ]
        if not filled or (table in run.own_tables and filled[0] != table):
            raise NoSuchData(f"{run.path} holds no readings. `labrc show` says how the run ended.")
        stored = run.table(filled[0])
        sheet = Sheet(source, _ReadOnce(stored), {name: stored.units.get(name, "") for name in stored})
        known = {name: name for name in stored} if filled[0] == table else _roles_given_at_import(run, sheet)
        return cls(run, sheet, chosen, known, filled[0] == table)

    def split(self, column: str) -> list[RunData]:
        """Split the rows into one `RunData` for each value of the column, in the order of their first rows."""
        values = self.sheet.columns[column]
        _, first, which = np.unique(
            values.astype(str) if values.dtype == object else values, return_index=True, return_inverse=True
        )
        groups = np.split(np.argsort(which, kind="stable"), np.cumsum(np.bincount(which))[:-1])
        return [
            replace(self, rows=groups[number], part=str(values[first[number]]).removesuffix(".0"), used={})
            for number in np.argsort(first)
        ]

    def candidates(self, role: str) -> list[str]:
        """The columns that may have this role, the likeliest first."""
        if role in self.chosen:
            name = self.chosen[role]
            return [self.sheet.find(name) or self.sheet.name_of(int(name) - 1 if name.isdecimal() else name)]
        if role in self.known:
            return [self.known[role]]
        if self.is_own or "time" in self.known:  # its procedure or its terminals have named all that there is
            return []
        if role == "time" and (imported := (self.run.facts.get("column_roles") or {}).get("time")) in self.sheet.units:
            return [imported]
        wanted, named, by_unit = ROLES[role], [], []
        for name, given in self.sheet.units.items():
            unit = "K" if _kelvin_scale(name, given) else (si_scale(given, wanted.unit) or (given,))[0]
            if not unit and role in ("gate", "drain", "drain_current", "leakage", "read_voltage"):
                unit = unit_by_name(name) or {"V": "V", "I": "A"}.get(name[-1], "")  # as in GateV and GateI
            if (wanted.unit and unit not in ("", wanted.unit)) or (
                _NOT_A_READING.search(name) and role != "in_compliance"
            ):
                continue
            if role in ("r_low", "r_high") and (unit or unit_by_name(name)) in ("V", "s"):  # as V_set is
                continue
            if re.search(wanted.pattern, name, re.I):
                named.append(name)
            elif wanted.by_unit and unit == wanted.unit:
                by_unit.append(name)
        # A stated unit counts for more than a name, and a capital T is more often a temperature than a time.
        named.sort(key=lambda name: (bool(wanted.unit) and not self.sheet.units[name], role == "time" and name == "T"))
        return named + by_unit

    def find(self, *roles: str) -> str | None:
        return next((name for role in roles for name in self.candidates(role)), None)

    def read(self, role: str, column: str | None = None, unit: str | None = None) -> Floats:
        """The numbers of the column with this role, in SI units. An overflow is NaN."""
        column = column or self.find(role)
        if column is None:
            raise self.missing(role)
        self.used[role] = column
        unit, given = ROLES[role].unit if unit is None else unit, self.sheet.units[column]
        if unit == "K":
            if not (scale := _kelvin_scale(column, given)) and given:
                raise self.sheet.wrong_unit(column, given, ("K",))
            factor, zero = scale or (1.0, ZERO_CELSIUS * bool(_NAMED_CELSIUS.search(column)))
            return self.sheet.numbers(column, gaps=True)[self.rows] * factor + zero
        if role == "time" and self.sheet.columns[column].dtype.kind == "O":  # such as times of day
            from labrc.files.importing.shots import seconds_in  # it loads every reader of files

            return seconds_in(self.sheet, column)[self.rows]
        values = self.sheet.numbers(column, unit, gaps=True)[self.rows]
        if not self.is_own and max(np.fmax.reduce(values), -np.fmin.reduce(values)) > OVERFLOW:
            values = np.where(np.abs(values) > OVERFLOW, np.nan, values)
        return values / 100 if given == "%" else values

    def optional(self, role: str) -> Floats | None:
        return self.read(role) if self.find(role) else None

    def labels(self, role: str) -> NDArray[Any] | None:
        """A column as it is stored, whether of numbers or of text."""
        if (column := self.find(role)) is None:
            return None
        self.used[role] = column
        return self.sheet.columns[column][self.rows]

    def in_compliance(self) -> NDArray[np.bool_] | None:
        """For each row, whether its source was in compliance; None if the table does not say."""
        reading = self.used.get("drain_current") or self.used.get("current") or ""
        if (column := self.find("in_compliance") or compliance_column(self.sheet, reading)) is None:
            return None
        self.used["in_compliance"] = column
        return is_marked(self.sheet.columns[column][self.rows])

    def unnamed_columns(self) -> tuple[list[str], list[str]]:
        """Sort the columns that have no heading into those that count upwards evenly, and the others that vary."""
        counters, others = list[str](), list[str]()
        for name in self.sheet.names:
            if re.fullmatch(r"column \d+", name) and self.sheet.columns[name].dtype.kind in "iuf":
                values = self.sheet.columns[name][self.rows]
                steps = np.diff(values[np.isfinite(values)])
                if steps.any():
                    is_counter = (steps >= 0).all() and np.ptp(steps[steps > 0]) <= 0.05 * steps.max()
                    (counters if is_counter else others).append(name)
        return counters, others

    def stated(self, pattern: str) -> tuple[str, str] | None:
        """The name and the value of one of the user's facts, or of a line such as `V_DS = -0.6` in an imported file."""
        facts = [(name, str(value)) for name, value in self.run.meta.items()]
        if "header" in self.run.own_tables and self.run.table("header").rows:
            lines = (
                re.fullmatch(r"[#%\s]*([^=:]+?)\s*[=:][\s,;]*(.+?)[\s,;]*", line)
                for line in self.run.table("header")["text"]
            )
            facts += [(line[1], line[2]) for line in lines if line]
        return next((fact for fact in facts if re.fullmatch(pattern, fact[0], re.I)), None)

    def kelvin(self, given: float | None) -> Floats | float | None:
        """The temperature of each row, or of all: as given, from a column, from the environment, or as stated."""
        if given is not None:
            return given
        logs = {
            name: log for name, log in self.run.environment.items() if log.unit == "K" or _CELSIUS.fullmatch(log.unit)
        }
        name = self.chosen.get("temperature", "")
        stated = self.stated(re.escape(name) or r"(?:(?-i:T)|temp|temperature)(?:[_ /(\[]+(?:K|°?C|degC)[)\]]?)?")
        if name not in logs and not (name and stated) and self.find("temperature"):
            return self.read("temperature")
        if logs and (name in logs or not name):
            log = logs[name := name or ("T" if "T" in logs else next(iter(logs)))]
            self.used["temperature"] = f"environment {name}"
            kelvin = log.at(self.read("time")) if "time" in self.known and not self.is_own else log.mean
            return kelvin + ZERO_CELSIUS * (log.unit != "K")
        if stated:
            self.used["temperature"] = f"the fact {stated[0]}"
            in_celsius = re.search(r"[_ /(\[°g]C[)\]]?$", stated[0]) and re.fullmatch(NUMBER, stated[1])
            return to_kelvin(stated[1] + "C" * bool(in_celsius))
        simulated = (self.run.facts.get("sim") or {}).get("temperature")
        return None if simulated is None else to_kelvin(simulated)

    def missing(self, *roles: str) -> NoSuchData:
        what = " and ".join(role.replace("_", " ") for role in roles)
        flags = " ".join(f"--column {role}=NAME" for role in roles)
        return NoSuchData(
            f"In {self.run.path}, labrc cannot tell which column has the {what}. If one has, name it with {flags}. "
            f"The columns are: {', '.join(self.sheet.names[:30])}."
        )


class _ReadOnce(dict[str, NDArray[Any]]):
    """The columns of a stored table, each read from the file when it is first asked for."""

    def __init__(self, table: Mapping[str, NDArray[Any]]) -> None:
        super().__init__(dict.fromkeys(table, np.empty(0)))
        self._table, self._unread = table, set(table)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name in self._unread:
            self._unread.remove(name)
            self[name] = self._table[name]
        return super().__getitem__(name)


def _roles_given_at_import(run: Run, sheet: Sheet) -> dict[str, str]:
    """The columns by role that the user named with --drive and --read at import, where a role has only one."""
    asked = {key: tuple(run.parameters.get(key, ())) for key in ("drive", "read")}
    if run.procedure != "import" or not asked["read"]:
        return {}
    from labrc.files.importing.roles import ColumnFlags, ColumnRoles, assign_roles  # it loads every reader of files

    if stored := run.facts.get("column_roles"):
        roles = ColumnRoles(**stored)
    else:
        roles = assign_roles(sheet, ColumnFlags(run.parameters.get("time"), drive=asked["drive"], read=asked["read"]))
    currents = [column for name, column in roles.read.items() if roles.units[name] != "V"]
    found = {"voltage": list(roles.drive.values()), "current": currents}
    known = {role: columns[0] for role, columns in found.items() if len(columns) == 1}
    if "gate" in roles.drive and "drain" in roles.read:
        known |= {"gate": roles.drive["gate"], "drain_current": roles.read["drain"]}
    return known
