"""An instrument's readings as a `Response`, also for a process that did not start the stretch that took them."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from labrc import Response
from labrc.shot import CLIPPED, IN_COMPLIANCE, MISTIMED
from labrc_drivers.smu.stretch import Floats, Mask
from labrc_drivers.smu.wire import Wire


@dataclass(frozen=True)
class Readings:
    """Some readings of one stretch. All but the stamps are (readings, wires).

    stamps:  seconds from the stretch's first reading.
    values:  of the quantity that each wire does not force. One beyond its range may be infinite.
    limited: the source was in compliance.
    fault:   what the instrument reported with them that has to end the run, as in "overheating on 'gate'".
    """

    stamps: Floats
    values: Floats
    clipped: Mask
    limited: Mask
    fault: str = ""


@dataclass(frozen=True)
class Key:
    """All that it takes to make sense of the readings of the stretch that is playing.

    label:    of the shot, which has had `number` readings before this stretch.
    zero:     the seconds from the shot's start to the end of this stretch's first reading.
    read:     the terminals that the shot reads.
    rails:    for each terminal, the end of its measuring range.
    kept:     which of the stretch's readings the shot asks for.
    mistimed: the stretch began too late to be in step with the other instruments.
    """

    label: str
    number: int
    zero: float
    read: Sequence[str]
    rails: Mapping[str, float]
    kept: NDArray[np.intp]
    mistimed: bool = False

    def to_json(self) -> dict[str, Any]:
        steps = np.diff(self.kept, prepend=0).astype("<i4").tobytes()
        kept = base64.b64encode(zlib.compress(steps)).decode()
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"kept": kept}

    @classmethod
    def from_json(cls, values: Mapping[str, Any]) -> Self:
        steps = np.frombuffer(zlib.decompress(base64.b64decode(values["kept"])), "<i4")
        return cls(**{**values, "kept": np.cumsum(steps, dtype=np.intp)})

    def all_of(self, wires: Sequence[Wire], readings: Readings) -> Response:
        """The readings of every terminal as a `Response`. A reading beyond its range is given the range's end."""
        raw, status = {}, {}
        for column, wire in enumerate(wires):
            values, rail = readings.values[:, column], self.rails[wire.name]
            clipped = readings.clipped[:, column] | ~(np.abs(values) < (wire.terminal.full_scale or np.inf))
            raw[wire.name] = np.nan_to_num(values, nan=np.nan, posinf=rail, neginf=-rail)
            status[wire.name] = (CLIPPED * clipped + IN_COMPLIANCE * readings.limited[:, column]).astype(np.uint8)
        return Response(self.zero + readings.stamps, raw, status)

    def kept_of(self, taken: Response, first: int = 0) -> Response:
        """The part of `taken` that the shot asks for. `first` is the number of its first reading in the stretch."""
        kept = taken.rows(self.kept[slice(*self.kept.searchsorted([first, first + len(taken)]))] - first)
        status = {name: kept.status[name] | np.uint8(MISTIMED * self.mistimed) for name in self.read}
        return Response(kept.time, {name: kept.raw[name] for name in self.read}, status)
