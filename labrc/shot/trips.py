"""The limits `trip_current` and `trip_clipping`, which end a run on what comes back from the device."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from labrc.errors import Refused, Tripped
from labrc.shot.response import NEAR_LIMIT, Response
from labrc.shot.schedule import Schedule


def find_trip(schedule: Schedule, readings: Response) -> Tripped | None:
    """The error to raise if these readings exceed a terminal's trip, or else None."""
    for name in schedule.watched:
        if name not in readings.raw or not len(readings):
            continue
        terminal, sizes = schedule.terminals[name], np.abs(readings.raw[name])
        peak, limited = np.fmax.reduce(sizes, axis=None), readings.in_compliance[name]
        if not terminal.trip_clipping and limited.any():
            # A compliance that the run has set below every limit of the bench file is no fault of the sample.
            lowest = min(terminal.trip_current or np.inf, terminal.compliance or np.inf)
            limited = limited & (sizes.reshape(len(sizes), -1).max(axis=1) >= NEAR_LIMIT * lowest)
        if terminal.trip_current and peak > terminal.trip_current and not limited.any():
            cause = f"carried {peak:.3g} A, over its trip_current of {terminal.trip_current:g} A"
        elif limited.any() or readings.clipped[name].any():
            # The current that the sample would have drawn is unknown, so it may be over the trip.
            trip = f"trip_current of {terminal.trip_current:g} A" if terminal.trip_current else "trip_clipping"
            cause = f"was clipped or in compliance at {peak:.3g} {terminal.unit}, which its {trip} forbids"
        else:
            continue
        return Tripped(f"Terminal {name!r} {cause}. Check the sample for a short, or lower the voltages.")
    return None


def limited_to_trips(schedule: Schedule, names: Iterable[str]) -> Schedule:
    """The same shot with no compliance of these terminals above their `trip_current`, or `Refused`.

    It is for terminals that cannot be read during some steps, so that a trip would go unnoticed there.
    """
    sense, compliance = dict(schedule.sense), dict(schedule.compliance)
    for name in names:
        terminal = schedule.terminals[name]
        if not (trip := terminal.trip_current):
            continue
        if not (terminal.is_driven and terminal.compliance):
            raise Refused(
                f"Terminal {name!r} has a trip_current, but this shot has steps in which its meter cannot read it, and "
                "it has no compliance that could limit the current. Lengthen those steps until they can be read."
            )
        sense[name] = replace(sense[name], compliance=min(sense[name].compliance or trip, trip))
        if name in compliance:
            compliance[name] = np.minimum(compliance[name], trip)
    return replace(schedule, sense=sense, compliance=compliance)
