"""What a procedure asks of the bench: a table of steps."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused, unknown

MAX_STEPS = 1_000_000


@dataclass(frozen=True)
class Sense:
    """How to read a terminal. None leaves a setting to the bench file; a range of 0 asks for auto-ranging."""

    range: float | None = None
    integration: float | None = None
    settle: float | None = None
    compliance: float | None = None

    def __post_init__(self) -> None:
        for name, unit in (("range", "A"), ("integration", "s"), ("settle", "s"), ("compliance", "A")):
            if hasattr(value := getattr(self, name), "m_as"):  # a Pint quantity
                in_volts = name == "range" and value.is_compatible_with("V")
                object.__setattr__(self, name, float(f"{float(_plain(value, 'V' if in_volts else unit)):.15g}"))

    def over(self, defaults: Sense) -> Sense:
        """These settings, with `defaults` in their gaps."""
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

    levels:   volts for each driven terminal. A terminal that is not named stays at rest.
    duration: seconds for which each step is held, after the edge that leads to it. 0 means as short as the bench
              allows: a step that is read then lasts for the settling and the integration time.
    read:     the terminals that are read.
    measured: which steps are read, at their end.
    split:    the steps after which an instrument may pause, at rest, if the stimulus is too long for its memory.
    sense:    settings for the terminals, in place of the bench file's.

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
    ) -> None:
        self.read = (read,) if isinstance(read, str) else tuple(dict.fromkeys(read))
        self.sense = dict(sense or {})
        volts = [_plain(column, "V") for column in levels.values()]
        columns = [_plain(duration, "s"), np.asarray(measured), np.asarray(split), *volts]
        lengths = {column.shape for column in columns if column.ndim}
        if len(lengths) > 1 or any(len(shape) > 1 for shape in lengths):
            raise Refused(f"The columns of a stimulus must be flat and equally long; got shapes {sorted(lengths)}.")
        (steps,) = lengths.pop() if lengths else (1,)
        if steps == 0:
            raise Refused("A stimulus needs at least one step.")
        check_size(steps)
        self.duration: NDArray[np.float64] = _column("duration", columns[0], steps, float)
        self.measured: NDArray[np.bool_] = _column("measured", columns[1] if self.read else False, steps, bool)
        self.split: NDArray[np.bool_] = _column("split", columns[2], steps, bool)
        self.levels: dict[str, NDArray[np.float64]] = {
            name: _column(name, column, steps, float) for name, column in zip(levels, columns[3:], strict=True)
        }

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

    def at_reads(self, name: str) -> NDArray[np.float64]:
        """The levels of a terminal at the steps that are read: one for each reading."""
        return self[name][self.measured]


def _plain(values: Any, unit: str) -> NDArray:
    """Numpy alone would drop a Pint unit, and play 1 mV as 1 V; or a mask, and play what it hides."""
    if isinstance(values, list | tuple) and any(hasattr(value, "m_as") for value in values):
        values = [_plain(value, unit) for value in values]
    if hasattr(values, "m_as"):
        if not values.is_compatible_with(unit):
            raise Refused(f"A stimulus needs {unit} here, not {values.units}.")
        values = values.m_as(unit)
    if hasattr(values, "mask") and np.ma.is_masked(values):
        raise Refused("A stimulus cannot have masked values. Leave those steps out.")
    return np.asarray(values)


def _column(name: str, values: ArrayLike, steps: int, dtype: type) -> NDArray:
    values = np.asarray(values)
    if values.dtype.kind not in "biuf":
        raise Refused(f"The column {name!r} of a stimulus must hold real numbers, not {values.dtype}.")
    column: NDArray = np.empty(steps, dtype)
    column[:] = values
    column.flags.writeable = False
    return column


def concatenate(parts: Sequence[Stimulus]) -> Stimulus:
    """One stimulus that plays the parts in turn, with no rest between them."""
    if not parts:
        raise Refused("A stimulus needs at least one step.")
    check_size(sum(map(len, parts)))
    sense: dict[str, Sense] = {}
    for part in parts:
        if differing := set(part.levels) ^ set(parts[0].levels):
            raise Refused(f"Parts of one stimulus must drive the same terminals; give {sorted(differing)} in each.")
        for name, setting in part.sense.items():
            if sense.setdefault(name, setting) != setting:
                raise Refused(f"One shot has one range and integration time for {name!r}. Play the parts separately.")
    return Stimulus(
        {name: np.concatenate([part.levels[name] for part in parts]) for name in parts[0].levels},
        duration=np.concatenate([part.duration for part in parts]),
        read=[name for part in parts for name in part.read],
        measured=np.concatenate([part.measured for part in parts]),
        split=np.concatenate([part.split for part in parts]),
        sense=sense,
    )
