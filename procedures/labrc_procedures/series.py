"""A long series of readings against time, which a resumed run carries on from where it was cut."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from labrc import Bench, Refused, Response, Result, Stimulus
from labrc.bench import Seam
from labrc.shot import MAX_STEPS

GAP_RESULTS = (
    Result("gaps", about="Breaks between readings, after each of which the run was resumed"),
    Result(
        "gap_seconds", "s", "Their length in all. Fits include it, but the device had no bias then, which may skew them"
    ),
)

# It is given some readings, their rows in the whole series, and the seconds of the gap before each: 0 for none.
Recorder = Callable[[Response, slice, NDArray[np.float64]], None]


class _Broken(Exception):
    """The shot that was asked for is not played, because a part of it has been measured already."""


def count_readings(duration: float, interval: float, other_steps: int = 0, steps_each: int = 1) -> int:
    """How many readings a series has, or a refusal that says what would fit in one shot."""
    if (count := duration / interval) >= (most := (MAX_STEPS - other_steps) // steps_each) + 0.5:
        raise Refused(
            f"{duration:g} s at an interval of {interval:g} s is {count:,.0f} readings, and one shot holds at most "
            f"{MAX_STEPS:,} steps. Shorten duration to {most * interval:.10g} s, or lengthen interval.",
            parameter="duration",
        )
    return round(count)


class Series:
    """One stimulus, which is played as one shot unless the run is cut short and resumed.

    Then the readings of the cut shot are kept, and only the steps after them are played. Times are counted from the
    start of the first shot, and include the breaks. The procedure's `recover` has to call `carry_on_after`.

    parts: the responses of those shots.
    gaps:  the seconds from the last reading before each break to the first one after it.
    """

    def __init__(self, bench: Bench, stimulus: Stimulus, record: Recorder) -> None:
        self._bench, self._stimulus, self._record = bench, stimulus, record
        self.parts: list[Response] = []
        self.gaps: list[float] = []
        self._playing = self._after_break = False
        self._rows = 0
        self._origin = self._latest = 0.0
        self._breaks = 0.0  # seconds, which the bench's clock leaves out

    def play(self) -> Response:
        """All the readings, with their true times."""
        steps, self._playing = np.flatnonzero(self._stimulus.measured), True
        while self._rows < len(steps):
            rest = _from_step(self._stimulus, steps[self._rows - 1] + 1) if self._rows else self._stimulus
            try:
                self.parts.append(self._timed(self._bench.play(rest, lambda piece, _: self._take(piece))))
            except _Broken:
                continue
        self._playing = False
        return Response.join(self.parts, list(self.parts[0].raw), self._origin)

    def is_under_way(self, seam: Seam) -> bool:
        """Whether the break came after this series' first reading, and before its end. If not, it can start afresh."""
        has_readings = self._rows or (seam.cut and len(seam.cut.response))
        return bool(self._playing and has_readings) and seam.gap is not None

    def carry_on_after(self, seam: Seam) -> None:
        """Take in the readings of the cut shot, and leave `recover` without playing that shot again."""
        if seam.cut and len(seam.cut.response):
            self._take(seam.cut.response)
            self.parts.append(self._timed(seam.cut.response))
        self._breaks += seam.gap or 0.0
        self._after_break = True
        raise _Broken

    def _take(self, piece: Response) -> None:
        if not self._rows:
            self._origin = piece.start
        piece, gap = self._timed(piece), np.zeros(len(piece))
        if self._after_break:
            gap[0], self._after_break = piece.time[0] - self._latest, False
            self.gaps.append(float(gap[0]))
        rows = slice(self._rows, self._rows + len(piece))
        self._rows, self._latest = rows.stop, float(piece.time[-1])
        self._record(piece, rows, gap)

    def _timed(self, response: Response) -> Response:
        later = response.start - self._origin + self._breaks
        return replace(response, time=response.time + later, start=self._origin, times={})


def gap_results(gaps: list[float]) -> dict[str, float]:
    """For `report`. A run with no gap has no such results."""
    return {"gaps": len(gaps), "gap_seconds": sum(gaps)} if gaps else {}


def _from_step(whole: Stimulus, first: int) -> Stimulus:
    return Stimulus(
        {name: levels[first:] for name, levels in whole.levels.items()},
        whole.duration[first:],
        whole.read,
        whole.measured[first:],
        whole.split[first:],
        whole.sense,
        compliance={name: limits[first:] for name, limits in whole.compliance.items()},
    )
