"""A stimulus that is played sample for sample."""

from __future__ import annotations

import math
import re
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from labrc.common.quantities import to_number
from labrc.errors import Refused
from labrc.shot.resampling import resampled
from labrc.shot.signals import IN_MEMORY, Signal
from labrc.shot.stimulus import Sense, Stimulus, Until, as_conditions, read_only_column, units_of_compliances
from labrc.shot.survey import CheckedSignal, Column, Survey, runs_away

MAX_SAMPLED_VALUES = 10_000_000_000  # in one shot: its samples, times the terminals that vary or are read
_SAME_RATE, _SLOWEST_RATE = 1e-9, 1e-6
_LOADED = 1 << 20  # a signal of up to so many samples is simply read into memory


def same_rate(one: float, other: float) -> bool:
    return math.isclose(one, other, rel_tol=_SAME_RATE)


def checked_rate(given: Any) -> float:
    """Samples per second, from a number, a text such as "10 kS/s" or a Pint quantity; or `Refused`."""
    in_hertz = re.sub(r"Sa?/s\s*$", "Hz", given) if isinstance(given, str) else given
    try:
        if not isinstance(given, bool) and _SLOWEST_RATE <= (rate := float(to_number(in_hertz, "Hz"))) < math.inf:
            return rate
    except (ValueError, TypeError):
        pass
    raise Refused(
        f"The rate cannot be {given!r}. Give samples per second, from {_SLOWEST_RATE:g} up.", parameter="rate"
    )


def check_sampled_size(samples: float, columns: int) -> None:
    if samples * max(columns, 1) > MAX_SAMPLED_VALUES:
        raise Refused(
            f"One sampled shot holds at most {MAX_SAMPLED_VALUES:,} values, and this one needs "
            f"{samples * max(columns, 1):.4g}. Shorten it, lower its rate, or play it as several shots."
        )


class Sampled(Stimulus):
    """Levels at a fixed rate, with one reading for each sample. `labrc.sampled` makes one, and explains its arguments.

    levels:    for each terminal a read-only array, or a `Signal` if it is long and was not given as an array.
    constants: the terminals that were given one number. The others are `varying`.
    """

    levels: dict[str, Any]

    def __init__(
        self,
        levels: Mapping[str, Any],
        rate: Any,
        read: str | Iterable[str] = (),
        *,
        samples: int | None = None,
        sense: Mapping[str, Sense] | None = None,
        until: Until = None,
        resample: bool = False,
    ) -> None:
        self.rate, self.resample = checked_rate(rate), resample
        self.read = (read,) if isinstance(read, str) else tuple(dict.fromkeys(() if read is None else read))
        self.sense, self.until, self.compliance = dict(sense or {}), as_conditions(until), {}
        self.units = units_of_compliances(self.sense)
        given = {name: self._numbers(name, values) for name, values in levels.items()}
        self.varying = tuple(name for name, values in given.items() if values.ndim)
        self._length = _length({name: given[name].shape for name in self.varying}, samples)
        check_sampled_size(self._length, len(self.varying) + len(self.read))
        self.constants = {
            name: float(read_only_column(name, v, 1, float)[0]) for name, v in given.items() if not v.ndim
        }
        self.levels = {name: self._kept(name, values) for name, values in given.items()}
        self.duration, self.measured, self.split = map(self._filled, (1 / self.rate, bool(self.read), False))
        self._surveys: dict[str, Survey] = {}
        self._runs: dict[tuple[str, float], list[tuple[int, int]]] = {}
        self._resampled: dict[float, Sampled] = {}
        if self.until and not self.read:
            raise Refused("A condition is judged on readings, and this stimulus takes none. Give it `read`.")

    def __len__(self) -> int:
        return self._length

    def __repr__(self) -> str:
        return (
            f"<Stimulus of {len(self):,} samples at {self.rate:g} a second, driving {list(self.levels)}, reading "
            f"{list(self.read)}>"
        )

    @property
    def seconds(self) -> float:
        """How long its samples last, without the ramps at its ends."""
        return len(self) / self.rate

    @property
    def reading_count(self) -> int:
        return len(self) if self.read else 0

    def at_reads(self, name: str) -> Any:
        return self[name] if self.read else np.empty(0)

    def resampled(self, rate: float) -> Sampled:
        """The same waveform, lasting as long, at another rate. What that rate cannot carry is filtered out."""
        if same_rate(rate := checked_rate(rate), self.rate):
            return self
        if rate not in self._resampled:
            length = max(round(self.seconds * rate), 1)
            levels = {
                name: self.constants[name] if name in self.constants else resampled(values, rate / self.rate, length)
                for name, values in self.levels.items()
            }
            new = self._resampled[rate] = Sampled(
                levels, rate, self.read, samples=length, sense=self.sense, until=self.until, resample=self.resample
            )
            new.units = self.units
        return self._resampled[rate]

    def surveyed(self) -> Sampled:
        """Make the first pass over the levels of every varying terminal now, and return this stimulus."""
        for name in self.varying:
            self.survey(name)
        return self

    def survey(self, name: str) -> Survey:
        """What the first pass over a terminal's levels has found. That pass is made once."""
        if name not in self._surveys:
            if (level := self.constants.get(name)) is not None:
                self._surveys[name] = Survey(level, level, (level, 0), (level, 0))
            else:
                levels = self.levels[name]
                self._surveys[name] = levels.survey if isinstance(levels, CheckedSignal) else Survey.of(name, levels)
        return self._surveys[name]

    def runs_away(self, name: str, rest: float) -> list[tuple[int, int]]:
        """The first, the longest and the last unbroken run of a varying terminal's samples that are not at rest."""
        if (name, rest) not in self._runs:
            self._runs[name, rest] = runs_away(self.levels[name], rest)
        return self._runs[name, rest]

    def _numbers(self, name: str, values: Any) -> Any:
        if isinstance(values, Signal):
            return values
        if (isinstance(values, np.memmap) or hasattr(values, "read_direct")) and values.shape:  # or an HDF5 dataset
            return Signal.of(values)
        if callable(values) or isinstance(values, Iterator):
            raise Refused(
                f"The levels for terminal {name!r} are checked whole before they play, so they are needed twice. Give "
                "an array, or labrc.Signal(function, length) with a function(first, stop) that gives those samples."
            )
        try:
            return self._electrical(name, "level", values)
        except Refused:
            raise
        except ValueError:
            raise Refused(f"The levels for terminal {name!r} must be one number, or one for each sample.") from None

    def _kept(self, name: str, values: Any) -> Column:
        if not values.ndim:
            return self._filled(self.constants[name])
        if isinstance(values, Signal) and len(values) > _LOADED:
            return CheckedSignal(name, values)
        return read_only_column(name, values, len(self), float)

    def _filled(self, value: float) -> Any:
        return np.broadcast_to(value, len(self)) if len(self) <= IN_MEMORY else Signal.constant(value, len(self))


def _length(shapes: Mapping[str, tuple[int, ...]], samples: int | None) -> int:
    for name, shape in shapes.items():
        if len(shape) > 1:
            raise Refused(f"The levels for terminal {name!r} have the shape {shape}. Give one column of them.")
    lengths = {repr(name): shape[0] for name, shape in shapes.items()}
    lengths |= {} if samples is None else {"the shot": samples}
    if len(set(lengths.values())) > 1:
        found = ", ".join(f"{length:,} for {name}" for name, length in lengths.items())
        raise Refused(f"The columns of a sampled stimulus must be equally long; got {found}.")
    if not lengths:
        raise Refused("No level of this stimulus varies, so nothing says how long it lasts. Give `seconds`.")
    if (length := next(iter(lengths.values()))) < 1:
        raise Refused("A sampled stimulus needs at least one sample.")
    return length
