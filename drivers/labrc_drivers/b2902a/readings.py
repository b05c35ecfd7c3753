"""The table that a B2900 gives for one list, as readings with their flags, and the checks that it is whole."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from labrc import InstrumentError, Response, Schedule
from labrc.shot import CLIPPED, IN_COMPLIANCE
from labrc_drivers.b2902a.joins import Floats
from labrc_drivers.b2902a.lists import SourceList, aperture_of
from labrc_drivers.b2902a.model import REACH, Wire

_COLUMNS, _TIME, _STATUS = {"VOLT": 0, "CURR": 1}, 2, 3
# Bits of the status element. Healthy readings have others set.
_COMPLIANCE, _OVERFLOW, _FAULTS = 6, 8192, {8: "over-voltage", 16: "over-current", 32: "overheating"}


def all_readings(wires: Sequence[Wire], track: Schedule, part: SourceList, table: Floats, began: float) -> Response:
    """Of both channels and every trigger, for a list that `began` so long after its shot.

    The instrument says itself which of the two flags applies. A reading beyond its range is given the range's end.
    """
    raw, status = {}, {}
    for column, wire in enumerate(wires):
        values, bits = table[:, column, _COLUMNS[wire.sensed]], _bits(table, column)
        limit = part.limits[track.driven.index(wire.name)]
        rail = REACH * (wire.sense_range(track.sense[wire.name], limit) or limit)
        clipped = (bits & (_OVERFLOW | sum(_FAULTS)) != 0) | ~np.isfinite(values)
        clipped |= np.abs(values) >= (wire.terminal.full_scale or np.inf)
        raw[wire.name] = np.nan_to_num(values, nan=np.nan, posinf=rail, neginf=-rail)
        status[wire.name] = (CLIPPED * clipped + IN_COMPLIANCE * (bits & _COMPLIANCE != 0)).astype(np.uint8)
    stamps = table[:, 0, _TIME] - table[:1, 0, _TIME]
    return Response(began + part.delay + aperture_of(track) + stamps, raw, status)


def check_readings(wires: Sequence[Wire], part: SourceList, table: Floats) -> None:
    for column, wire in enumerate(wires):
        for bit, fault in _FAULTS.items():
            if (_bits(table, column) & bit).any():
                raise InstrumentError(f"The B2900 reported {fault} on {wire.name!r}. Check the wiring and the sample.")
    if len(table) != part.count:
        raise InstrumentError(f"The B2900 took {len(table)} of {part.count} readings. Was its front panel used?")
    slip = np.abs(table[:, :, _TIME] - table[0, :, _TIME] - part.period * np.arange(part.count)[:, None]).max()
    if slip > part.period / 2:
        raise InstrumentError(
            f"The B2900's readings came up to {slip:.3g} s off their steps, so the shot is void. Lengthen the "
            "steps, or raise `spare` or `ranging` in the bench file."
        )


def _bits(table: Floats, column: int) -> NDArray[np.int64]:
    return np.nan_to_num(table[:, column, _STATUS]).astype(np.int64)
