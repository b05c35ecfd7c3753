"""The usual shapes of stimulus."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.errors import Refused
from labrc.shot.stimulus import Sense, Stimulus, Until, check_size, typed_number


def plateaus(
    levels: Mapping[str, ArrayLike],
    dwell: ArrayLike = 0.0,
    read: str | Iterable[str] = (),
    *,
    split: ArrayLike = False,
    sense: Mapping[str, Sense] | None = None,
    compliance: Mapping[str, ArrayLike] | None = None,
    until: Until = None,
) -> Stimulus:
    """Hold each row of levels for `dwell` seconds and read at its end. A dwell of 0 reads as soon as it has settled."""
    return Stimulus(levels, dwell, read, split=split, sense=sense, compliance=compliance, until=until)


def sweep(
    terminal: str,
    start: float,
    stop: float,
    points: int,
    *,
    cycles: int = 0,
    hold: Mapping[str, float] | None = None,
    dwell: float = 0.0,
    read: str | Iterable[str] = (),
    sense: Mapping[str, Sense] | None = None,
    compliance: Mapping[str, ArrayLike] | None = None,
    until: Until = None,
) -> Stimulus:
    """A staircase from `start` to `stop`: one way, or there and back `cycles` times. Other terminals `hold` still."""
    check_size(2 * (points - 1) * cycles + 1 if cycles else points)
    (start, stop), unit = _in_one_unit(start, stop)
    levels = np.linspace(start, stop, points)
    if cycles:
        levels = np.append(np.tile(np.concatenate([levels[:-1], levels[:0:-1]]), cycles), start)
    return _in_unit(
        unit,
        terminal,
        plateaus({**(hold or {}), terminal: levels}, dwell, read, sense=sense, compliance=compliance, until=until),
    )


def loops(
    terminal: str,
    first: float,
    second: float,
    points: int,
    *,
    cycles: int = 1,
    rest: float = 0.0,
    hold: Mapping[str, float] | None = None,
    dwell: float = 0.0,
    read: str | Iterable[str] = (),
    sense: Mapping[str, Sense] | None = None,
    compliance: Mapping[str, ArrayLike] | None = None,
    until: Until = None,
) -> Stimulus:
    """A staircase from `rest` to `first`, through `rest` to `second` and back to `rest`, `cycles` times.

    As in `sweep`, there are `points` from one limit to the other, so a cycle has 2 (points - 1) steps. They are shared
    between the two sides so that their heights are nearly equal. A limit that equals `rest` leaves that side out.
    """
    (first, second, rest), unit = _in_one_unit(first, second, rest)
    reaches = abs(first - rest), abs(second - rest)
    if not ((first - rest) * (second - rest) <= 0 < sum(reaches) < np.inf):
        raise Refused(f"A loop cannot turn at {first:g} and {second:g}. Give a limit on each side of rest, {rest:g}.")
    if cycles < 1 or points <= np.count_nonzero(reaches):
        raise Refused(
            f"A loop needs a cycle, and a point at rest and at each limit; got {cycles} and {points} points.",
            parameter="points",
        )
    check_size(2 * (points - 1) * cycles + 1)
    steps = round((points - 1) * reaches[0] / sum(reaches))
    if all(reaches):  # however small a side is, it is reached
        steps = min(max(steps, 1), points - 2)
    sides = np.linspace(rest, first, steps + 1), np.linspace(rest, second, points - steps)
    cycle = np.concatenate([part for side in sides for part in (side[:-1], side[:0:-1])])
    levels = np.append(np.tile(cycle, cycles), rest)
    return _in_unit(
        unit,
        terminal,
        plateaus({**(hold or {}), terminal: levels}, dwell, read, sense=sense, compliance=compliance, until=until),
    )


def pulse_stream(
    pulses: Mapping[str, ArrayLike],
    between: Mapping[str, float],
    *,
    width: ArrayLike,
    gap: ArrayLike,
    read: str | Iterable[str] = (),
    measured: ArrayLike = True,
    split: ArrayLike = False,
    sense: Mapping[str, Sense] | None = None,
    compliance: Mapping[str, ArrayLike] | None = None,
    until: Until = None,
) -> Stimulus:
    """Pulses of `width` seconds, each followed by `gap` seconds at the levels `between`, and read at the gap's end.

    Both mappings name the same terminals. `measured`, `split` and `compliance` have one entry for each pulse.
    """
    on = Stimulus(pulses, width, read, measured, split, compliance=compliance)
    off = Stimulus(between, np.broadcast_to(gap, len(on)))

    def alternate(first: ArrayLike, second: ArrayLike) -> np.ndarray:
        return np.column_stack(np.broadcast_arrays(first, second)).ravel()

    stream = Stimulus(
        {name: alternate(on[name], off[name]) for name in {**pulses, **between}},
        alternate(on.duration, off.duration),
        read,
        measured=alternate(False, on.measured),
        split=alternate(False, on.split),
        sense=sense,
        compliance={name: np.repeat(limits, 2) for name, limits in on.compliance.items()},
        until=until,
    )
    for part in (on, off):
        stream.note_units(part.units)
    return stream


def _in_one_unit(*levels: Any) -> tuple[list[float], str]:
    """The limits of a staircase as numbers, and the unit that any of them was given in."""
    numbers, units = zip(*(typed_number(level, "V", "A") for level in levels), strict=True)
    if len(given := set(units) - {""}) > 1:
        raise Refused("A staircase cannot go from volts to amperes. Give its limits in one unit.")
    return list(numbers), "".join(given)


def _in_unit(unit: str, terminal: str, stimulus: Stimulus) -> Stimulus:
    """Note on the stimulus the unit of this terminal's levels, so that the limits can refuse a wrong one."""
    stimulus.note_units({(terminal, "level"): unit} if unit else {})
    return stimulus
