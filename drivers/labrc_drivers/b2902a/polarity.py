"""A compliance for each polarity with no gap between the two, on a B2900 whose firmware has one of each."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from labrc import InstrumentError, Schedule, Terminal
from labrc_drivers.smu import Wire, confirm

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

Sides = tuple[float, float]  # the compliances of positive and of negative currents
_LEAST_TRIED = 1e-7  # A


def suits(terminals: list[Terminal]) -> bool:
    """Whether this wiring can use a compliance for each polarity.

    Only on a lone voltage source that rests at 0 has the current the sign of the level.
    """
    return len(terminals) == 1 and terminals[0].force == "voltage" and terminals[0].rest == 0


def by_polarity(track: Schedule, wire: Wire) -> tuple[Schedule, Sides] | None:
    """Express a track's changing compliance as one compliance for each polarity.

    It gives the track under the larger of the two, and the two themselves. It gives None unless that leads to the same
    limits and ranges.
    """
    if wire.name not in track.compliance or track.guard or track.watched or track.held or track.start.any():
        return None
    levels, limits, sense = track[wire.name], track.compliance[wire.name], track.sense[wire.name]
    above, below = (np.unique(limits[side]).tolist() for side in (levels > 0, levels < 0))
    if len(above) != 1 or len(below) != 1 or limits.min() < min(*above, *below):
        return None
    larger = max(*above, *below)
    ranges = {wire.sense_range(sense, limit) for limit in (*above, *below)}
    if not (sense.range or len(ranges) == 1) or wire.sense_range(sense, larger) != wire.range_holding(larger):
        return None
    plain = replace(track, compliance={}, sense={**track.sense, wire.name: replace(sense, compliance=larger)})
    return plain, (above[0], below[0])


def set_sides(smu: KeysightB2900, wire: Wire, sides: Sides) -> None:
    """Set the compliance of each polarity, and read them back. Both must be at the smaller one already."""
    root = f":SENS{wire.channel}:CURR:PROT"
    smu.apply(f"{root}:POS {sides[0]!r}", f"{root}:NEG {sides[1]!r}")
    _confirm_sides(smu, wire, sides)


def has_sides(smu: KeysightB2900, wire: Wire) -> bool:
    """Find out whether the instrument has a usable compliance for each polarity.

    It has to take the two, read on the range of the larger, and let one setting replace both.

    The output is at 0 V, and no compliance is above the bench's. It may be left with a lower one.
    """
    root, large = f":SENS{wire.channel}:CURR", wire.compliance
    if (small := large / 100) < _LEAST_TRIED or not smu.ask_if_known(f"{root}:PROT:POS?"):
        smu.apply("*CLS")
        return False
    try:
        for sides in ((large, small), (small, large)):
            smu.apply(f"{root}:PROT {small!r}")
            _confirm_sides(smu, wire, (small, small))
            set_sides(smu, wire, sides)
            smu.apply(f"{root}:RANG {wire.range_holding(large):g}")
            confirm("B2900", "range", smu.channels[wire.channel].sense_range("CURR"), wire.range_holding(large))
    except InstrumentError:
        smu.apply(f"{root}:PROT:POS {large!r}", f"{root}:PROT:NEG {large!r}")
        return False
    return True


def _confirm_sides(smu: KeysightB2900, wire: Wire, sides: Sides) -> None:
    for side, limit in zip(("POS", "NEG"), sides, strict=True):
        found = abs(float(smu.ask(f":SENS{wire.channel}:CURR:PROT:{side}?")))
        confirm("B2900", f"compliance ({side}) of {wire.name!r}", found, limit, 1e-3)
