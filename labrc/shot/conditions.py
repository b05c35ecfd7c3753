"""Conditions that end a shot early. They are data, so that they can be stored and replayed."""

from __future__ import annotations

import math
import numbers
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.common.quantities import with_its_unit
from labrc.errors import Refused
from labrc.shot.response import Response

_AT_THE_LIMIT = 0.01  # a source that is limited at a threshold reads within this share of it, on either side


@dataclass(frozen=True)
class Condition:
    """The base class of conditions: tests on the readings of `terminal` that end a shot once they are met."""

    terminal: str
    unit = ""  # the unit that the threshold was given in, if any, for the limits to check

    def met(self, readings: Response) -> NDArray[np.bool_]:
        """For each of these readings, whether it meets the condition."""
        raise NotImplementedError

    def to_json(self) -> dict[str, Any]:
        return {"kind": type(self).__name__, **asdict(self)}


@dataclass(frozen=True)
class _Threshold(Condition):
    threshold: float
    magnitude: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        try:
            threshold, unit = with_its_unit(self.threshold, "A", "V")
        except (ValueError, TypeError):
            threshold, unit = None, ""
        if not (isinstance(threshold, numbers.Real) and math.isfinite(threshold)):
            raise Refused(f"The threshold for {self.terminal!r} is {self.threshold!r}. Give a number, in A or V.")
        object.__setattr__(self, "threshold", float(threshold))
        object.__setattr__(self, "unit", unit)

    def _excess(self, readings: Response, sign: int) -> NDArray[np.bool_]:
        """For each reading, whether it is beyond the threshold: above it if `sign` is +1, and below it if -1."""
        name = self.terminal
        values = np.abs(readings.raw[name]) if self.magnitude else readings.raw[name]
        outwards = sign * values > 0
        slack = np.where(readings.in_compliance[name] & outwards, _AT_THE_LIMIT * abs(self.threshold), 0.0)
        # The true value of a clipped reading is further from zero than it shows, by an unknown amount. So it meets a
        # condition that looks away from zero, and never one that looks towards zero.
        return np.where(readings.clipped[name], outwards, sign * (values - self.threshold) > -slack)


@dataclass(frozen=True)
class Above(_Threshold):
    """A reading of `terminal` is above `threshold`, in A or V. The sign counts, unless `magnitude` is true."""

    def met(self, readings: Response) -> NDArray[np.bool_]:
        return self._excess(readings, +1)


@dataclass(frozen=True)
class Below(_Threshold):
    """A reading of `terminal` is below `threshold`, in A or V. The sign counts, unless `magnitude` is true."""

    def met(self, readings: Response) -> NDArray[np.bool_]:
        return self._excess(readings, -1)


@dataclass(frozen=True)
class InCompliance(Condition):
    """A reading of `terminal` finds its source at its compliance."""

    def met(self, readings: Response) -> NDArray[np.bool_]:
        return readings.in_compliance[self.terminal]


def condition_from_json(fields: Mapping[str, Any]) -> Condition:
    kinds = {kind.__name__: kind for kind in (Above, Below, InCompliance)}
    return kinds[fields["kind"]](**{key: value for key, value in fields.items() if key != "kind"})
