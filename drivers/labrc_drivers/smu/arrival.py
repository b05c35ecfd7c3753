"""Measuring where the outputs are after an abort, since a level that was only set may not have been taken."""

from __future__ import annotations

from collections.abc import Callable, Collection

from labrc import InstrumentError
from labrc.shot import Levels
from labrc_drivers.smu.wire import Wire

# A measured level has arrived within so many V or A, plus this share of its range.
_MARGIN, _SHARE = {"VOLT": 1e-3, "CURR": 1e-9}, 1e-3
_TRIES = 10  # measurements, for the output to settle


def find_astray(
    wires: Collection[Wire], live: Collection[Wire], levels: Levels, measure: Callable[[Wire], tuple[float, float]]
) -> list[tuple[Wire, float]]:
    """The wires that are not at their levels, and where they are. Those that are not `live` are off, and at 0.

    `measure` gives what a wire forces, and the other quantity if it is in compliance, or else 0.
    """
    astray = [(wire, 0.0) for wire in wires if wire not in live and levels[wire.name]]
    for wire in live:
        for _ in range(_TRIES):
            forced, limited = measure(wire)
            offset = forced - levels[wire.name]
            # A charged sample, or one that needs more than the compliance, can hold the level off while it is sought.
            if abs(offset) <= _MARGIN[wire.forced] + _SHARE * wire.source_range or offset * limited < 0:
                break
        else:
            astray.append((wire, forced))
    return astray


def astray_error(label: str, astray: Collection[tuple[Wire, float]], *, from_rest: bool) -> InstrumentError:
    """The error that names the outputs which `find_astray` found away from their levels."""
    where = " and ".join(f"{wire.name!r} at {level:.4g} {wire.terminal.level_unit}" for wire, level in astray)
    return InstrumentError(
        f"The {label} found {where}, not {'at rest' if from_rest else 'at its baseline'}, so that output is now off. "
        "Check the instrument's display, and whether something else drives the sample."
    )
