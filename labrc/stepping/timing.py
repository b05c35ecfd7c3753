"""How long the steps whose length was asked for really took."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from labrc.shot.schedule import Schedule
from labrc.stepping.segments import Step

LATE_SHARE, LATE_SECONDS = 0.1, 0.02  # a step ran markedly long if it is over by both
KEPT = 1000  # the most durations that the notes of a shot list


def ran_long(asked: float, excess: float) -> bool:
    """Whether a step that lasted `excess` seconds longer than `asked` belongs among a shot's `late_steps`."""
    return bool(excess > max(LATE_SHARE * asked, LATE_SECONDS))


class TrueTimes:
    """Measures how long each step of a chosen length really lasted, for the notes of the shot."""

    def __init__(self, track: Schedule) -> None:
        self._track = track
        self.clocks: set[str] = set()
        self._durations: list[float] = []
        self._late: dict[int, float] = {}
        self._worst = 0.0
        self._plateau: tuple[int, float] | None = None  # the row that is being held, and since when
        self._levels: Sequence[float] = ()

    def began(self, step: Step, now: float, *, rows: int) -> bool:
        """Note that the outputs now have this step's levels.

        It returns True if that begins the plateau of one of the first `rows` rows.
        """
        if step.plateau and self._plateau and self._plateau[0] == step.row:
            return False
        if self._plateau and not step.plateau and step.ends is None and step.levels == self._levels:
            # The first stair of an edge is at the old level, so whatever delays it lengthens the plateau.
            self._plateau = self._plateau[0], self._plateau[1] + step.seconds
            return False
        self.ended(now)
        self._levels = step.levels
        self._plateau = (step.row, now) if step.plateau and step.row < rows else None
        return self._plateau is not None

    def ended(self, now: float, *, whole: bool = True) -> None:
        plateau, self._plateau = self._plateau, None
        if not plateau or not self._track.exact[row := plateau[0]]:
            return
        seconds, asked = now - plateau[1], float(self._track.hold[row])
        self._worst = max(self._worst, math.fabs(seconds - asked) * whole)
        if len(self._durations) < KEPT:
            self._durations.append(round(seconds, 6))
        if ran_long(asked, seconds - asked):
            self._late[row] = round(seconds, 6)

    def notes(self) -> dict[str, Any]:
        notes = {"timed_by": sorted(self.clocks), "durations": self._durations, "worst_error": round(self._worst, 6)}
        late = {"late_steps": list(self._late), "late_durations": list(self._late.values())}
        return notes | late if self._late else notes
