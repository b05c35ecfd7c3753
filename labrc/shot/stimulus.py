"""What a procedure asks of the bench: a table of steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.common.quantities import Amperes, Volts, is_pint_quantity, with_its_unit
from labrc.errors import Refused, unknown
from labrc.shot.conditions import Condition

MAX_STEPS = 1_000_000
Until = Condition | Iterable[Condition] | None


@dataclass(frozen=True)
class Sense:
    """How to read a terminal. None leaves a setting to the bench file; a range of 0 asks for auto-ranging."""

    range: float | None = None
    integration: float | None = None
    settle: float | None = None
    compliance: float | None = None

    def __post_init__(self) -> None:
        for name in ("range", "integration", "settle", "compliance"):
            if not is_pint_quantity(value := getattr(self, name)):
                continue
            unit = "s" if name in ("integration", "settle") else "V" if value.is_compatible_with("V") else "A"
            # A compliance keeps its unit, since only the limits know which one its terminal needs.
            kind = float if name != "compliance" else Volts if unit == "V" else Amperes
            object.__setattr__(self, name, kind(f"{float(_plain(value, unit)):.15g}"))

    def over(self, defaults: Sense) -> Sense:
        """These settings, with the value from `defaults` for each one that is None."""
        given = {f.name: getattr(self, f.name) for f in fields(self)}
        return replace(defaults, **{name: value for name, value in given.items() if value is not None})


def check_size(steps: float, *, parameter: str | None = None) -> None:
    """Refuse a shot that is too long. Call it before building arrays whose size the user chose."""
    if steps > MAX_STEPS:
        raise Refused(
            f"One shot holds at most {MAX_STEPS:,} steps, and this one needs {steps:.4g}. Ask for fewer points.",
            parameter=parameter,
        )


class Stimulus:
    """A table of steps. Its arrays are read-only copies, so what was checked is what is played.

    levels:   volts for each driven terminal, or amperes for one that forces a current. A terminal that is not
              named stays at the baseline, which is rest unless it is held.
    duration: seconds for which each step is held, after the edge that leads to it. 0 means as short as the bench
              allows: a step that is read then lasts for the settling and the integration time.
    read:     the terminals that are read.
    measured: which steps are read, at their end.
    split:    the steps after which an instrument may pause, at the baseline, if its memory is too small for all.
    sense:    settings for the terminals, in place of the bench file's.
    compliance: for some terminals, the compliance of each step. NaN leaves a step to `sense` and the bench file.
    until:    a condition, or several. The first reading that meets one ends the shot.

    A single number stands for every step.
    """

    def __init__(
        self,
        levels: Mapping[str, ArrayLike],
        duration: ArrayLike = 0.0,
        read: str | Iterable[str] = (),
        measured: ArrayLike = True,
        split: ArrayLike = False,
        sense: Mapping[str, Sense] | None = None,
        *,
        compliance: Mapping[str, ArrayLike] | None = None,
        until: Until = None,
    ) -> None:
        self.read = (read,) if isinstance(read, str) else tuple(dict.fromkeys(read))
        self.sense = dict(sense or {})
        self.units = units_of_compliances(self.sense)  # the units that values came with, for the limits to check
        self.until = as_conditions(until)
        given = [self._electrical(name, "level", column) for name, column in levels.items()]
        limits = {name: self._electrical(name, "compliance", column) for name, column in (compliance or {}).items()}
        columns = [_plain(duration, "s"), np.asarray(measured), np.asarray(split), *given, *limits.values()]
        lengths = {column.shape for column in columns if column.ndim}
        if len(lengths) > 1 or any(len(shape) > 1 for shape in lengths):
            raise Refused(f"The columns of a stimulus must be flat and equally long; got shapes {sorted(lengths)}.")
        (steps,) = lengths.pop() if lengths else (1,)
        if steps == 0:
            raise Refused("A stimulus needs at least one step.")
        check_size(steps)
        self.duration: NDArray[np.float64] = read_only_column("duration", columns[0], steps, float)
        self.measured: NDArray[np.bool_] = read_only_column("measured", columns[1] if self.read else False, steps, bool)
        self.split: NDArray[np.bool_] = read_only_column("split", columns[2], steps, bool)
        self.levels: dict[str, NDArray[np.float64]] = {
            name: read_only_column(name, column, steps, float) for name, column in zip(levels, given, strict=True)
        }
        self.compliance: dict[str, NDArray[np.float64]] = {
            name: read_only_column(f"compliance of {name}", column, steps, float) for name, column in limits.items()
        }
        if self.until and not self.measured.any():
            raise Refused("A condition is judged on readings, and this stimulus takes none. Give it `read`.")

    def __len__(self) -> int:
        return len(self.duration)

    def __getitem__(self, name: str) -> NDArray[np.float64]:
        if name not in self.levels:
            raise unknown("driven terminal", name, self.levels)
        return self.levels[name]

    def __add__(self, other: Stimulus) -> Stimulus:
        return concatenate([self, other])

    def __repr__(self) -> str:
        return f"<Stimulus of {len(self)} steps, driving {list(self.levels)}, reading {list(self.read)}>"

    @property
    def reading_count(self) -> int:
        """How many readings it gives of each terminal, if it is played to its end."""
        return int(np.count_nonzero(self.measured))

    def at_reads(self, name: str) -> NDArray[np.float64]:
        """The levels of a terminal at the steps that are read: one for each reading."""
        return self[name][self.measured]

    def _electrical(self, name: str, what: str, values: Any) -> NDArray:
        """A terminal's levels or compliances as an array. A unit that they came with is noted in `units`."""
        if isinstance(values, str):
            values, unit = typed_number(values, *(("V", "A") if what == "level" else ("A", "V")))
            self.note_units({(name, what): unit} if unit else {})
        items = values if isinstance(values, list | tuple) else [values]
        if (first := next(filter(is_pint_quantity, items), None)) is None:
            return _plain(values, "V" if what == "level" else "A")
        self.note_units({(name, what): (unit := "A" if first.is_compatible_with("A") else "V")})
        return _plain(values, unit)

    def note_units(self, units: Mapping[tuple[str, str], str]) -> None:
        """Add to `units`, and refuse a level or a compliance that has come in both volts and amperes."""
        for (name, what), unit in units.items():
            if self.units.setdefault((name, what), unit) != unit:
                raise Refused(f"The {what} of {name!r} is given in both V and A. Give it in one unit.")


def units_of_compliances(sense: Mapping[str, Sense]) -> dict[tuple[str, str], str]:
    """The units that these compliances were given in, as entries for `Stimulus.units`."""
    limits = {name: each.compliance for name, each in sense.items()}
    return {(name, "compliance"): limit.unit for name, limit in limits.items() if isinstance(limit, Volts | Amperes)}


def typed_number(given: Any, *units: str) -> tuple[Any, str]:
    """One value of a stimulus, which may be a text such as "500 mV", and its unit if it has one."""
    try:
        return with_its_unit(given, *units)
    except (ValueError, TypeError):
        raise Refused(f"A stimulus needs a number in {' or '.join(units)} here, not {given!r}.") from None


def as_conditions(until: Until) -> tuple[Condition, ...]:
    if until is None:
        return ()
    conditions = tuple(until) if isinstance(until, Iterable) else (until,)
    if not all(isinstance(condition, Condition) for condition in conditions):
        raise Refused(f"`until` cannot be {until!r}. Give labrc.Above, labrc.Below or labrc.InCompliance.")
    return conditions


def _plain(values: Any, unit: str) -> NDArray:
    """The values as a plain array of numbers in `unit`, or `Refused`.

    Numpy alone would drop a Pint unit, and play 1 mV as 1 V; or drop a mask, and play what it hides.
    """
    if isinstance(values, str):
        values, _ = typed_number(values, unit)
    if isinstance(values, list | tuple) and any(map(is_pint_quantity, values)):
        values = [_plain(value, unit) for value in values]
    if is_pint_quantity(values):
        if not values.is_compatible_with(unit):
            raise Refused(f"A stimulus needs {unit} here, not {values.units}.")
        values = values.m_as(unit)
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise Refused("A stimulus cannot have masked values. Leave those steps out.")
    return np.asarray(values)


def read_only_column(name: str, values: ArrayLike, steps: int, dtype: type) -> NDArray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise Refused(f"The column {name!r} of a stimulus must hold real numbers, not {values.dtype}.")
    column: NDArray = np.empty(steps, dtype)
    column[:] = values
    column.flags.writeable = False
    return column


def concatenate(parts: Sequence[Stimulus], *, until: Until = None) -> Stimulus:
    """One stimulus that plays the parts in turn, with no rest between them. Each part keeps its own compliance.

    A condition ends the whole shot, so either all the parts have the same, or none has one and `until` gives it.
    """
    if not parts:
        raise Refused("A stimulus needs at least one step.")
    if any(hasattr(part, "rate") for part in parts):
        raise Refused("A sampled stimulus cannot be joined to another. Join their levels, or play them as two shots.")
    check_size(sum(map(len, parts)))
    first, sense = parts[0], dict[str, Sense]()
    for part in parts:
        if differing := set(part.levels) ^ set(first.levels):
            raise Refused(f"Parts of one stimulus must drive the same terminals; give {sorted(differing)} in each.")
        if part.until != first.until:
            raise Refused(
                "A condition ends the whole shot, so it cannot belong to one part. Play the parts separately, or join "
                "them with labrc.concatenate(parts, until=...)."
            )
        for name, setting in part.sense.items():
            reading, known = replace(setting, compliance=None), sense.get(name, Sense())
            if Sense() not in (reading, known) and reading != known:
                raise Refused(f"One shot has one range and integration time for {name!r}. Play the parts separately.")
            sense[name] = reading.over(known)
    compliance = {}
    for name in dict.fromkeys(name for part in parts for name in (*part.sense, *part.compliance)):
        own = [part.sense.get(name, Sense()).compliance for part in parts]
        if len(set(own)) == 1 and not any(name in part.compliance for part in parts):
            sense[name] = replace(sense[name], compliance=own[0])
            continue
        steps = np.concatenate([part.compliance.get(name, np.full(len(part), np.nan)) for part in parts])
        of_parts = np.repeat(np.array(own, float), list(map(len, parts)))
        compliance[name] = np.where(np.isnan(steps), of_parts, steps)
    whole = Stimulus(
        {name: np.concatenate([part.levels[name] for part in parts]) for name in first.levels},
        duration=np.concatenate([part.duration for part in parts]),
        read=[name for part in parts for name in part.read],
        measured=np.concatenate([part.measured for part in parts]),
        split=np.concatenate([part.split for part in parts]),
        sense=sense,
        compliance=compliance,
        until=(*first.until, *as_conditions(until)),
    )
    for part in parts:
        whole.note_units(part.units)
    return whole
