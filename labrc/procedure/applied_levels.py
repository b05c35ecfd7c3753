"""Protecting a delicate sample from a procedure's default levels, where those are larger than the ones typed."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from pymeasure.experiment import Parameter

from labrc.errors import LargerDefaults, unknown

_ROUNDING = 1e-6  # float32's 0.7 is as large as 0.7


@dataclass(frozen=True)
class Level:
    """What one parameter of a procedure applies to one terminal. See `Procedure.applied_levels`."""

    terminal: str
    parameter: str
    value: ArrayLike  # one level or several, also where the procedure chose it because the parameter is None
    played: bool = True  # False if other parameters leave out the part of the run that would apply it


def refuse_larger_defaults(
    levels: Iterable[Level], typed: Collection[str], declared: Mapping[str, Parameter], units: Mapping[str, str]
) -> None:
    """Refuse each default that is larger in magnitude than every level that was typed for its terminal.

    Whoever types small levels has a delicate sample, and may not know of the other levels that a procedure applies.
    """
    peaks: list[tuple[Level, float]] = []
    for level in levels:
        if level.parameter not in declared:
            raise unknown("parameter for applied_levels() named", level.parameter, declared)
        if values := np.ravel(level.value).tolist():
            peaks.append((level, max(values, key=abs)))
    largest: dict[str, float] = {}
    for level, peak in peaks:
        if level.parameter in typed:
            largest[level.terminal] = max(abs(peak), largest.get(level.terminal, 0.0))
    excesses: dict[str, tuple[str, float]] = {}
    for level, peak in peaks:
        if level.played and abs(peak) > largest.get(level.terminal, np.inf) * (1 + _ROUNDING):
            excesses.setdefault(level.parameter, (level.terminal, peak))
    if not excesses:
        return
    sentences = []
    for terminal in dict.fromkeys(terminal for terminal, _ in excesses.values()):
        defaults = []
        for name, (where, peak) in excesses.items():
            if where == terminal:
                unit = units[name] or "V"
                defaults.append(f"{peak:g} {unit} from --{name.replace('_', '-')} ({declared[name].name})")
        sentences.append(
            f"The largest level that you gave for terminal {terminal!r} is {largest[terminal]:g} {unit}, but by "
            f"default it would also get {', '.join(defaults)}."
        )
    remedy = f"Give {'these' if len(excesses) > 1 else 'that'} too, at a level that the sample can take."
    raise LargerDefaults(" ".join([*sentences, remedy]), dict.fromkeys(excesses))
