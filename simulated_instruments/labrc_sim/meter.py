"""What a simulated meter makes of a device's output."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc import Schedule
from labrc.shot import reading_status


def at_the_meter(track: Schedule, name: str, values: NDArray[Any], limit: Any, limited: Any) -> tuple[Any, Any]:
    """The readings within the meter's rails, and their status."""
    terminal, sense = track.terminals[name], track.sense[name]
    rail = min(terminal.full_scale or math.inf, sense.range or math.inf)
    if limit is None and terminal.unit == terminal.compliance_unit:  # a meter that has a compliance and no source
        rail = min(rail, sense.compliance or math.inf)
    in_compliance = limited if limit is not None and np.count_nonzero(limited) else False
    if rail == math.inf and in_compliance is False:
        return values, np.zeros(len(values), np.uint8)
    status = reading_status(values, rail=rail, compliance=limit, reported=in_compliance)
    return np.clip(values, -rail, rail) if np.count_nonzero(status) else values, status
