"""A long series of readings against time. A resumed run continues it, and does not start it again."""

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
    Result("gap_seconds", "s", "Their total length. Fits include this time, though the device had no bias in it"),
)

# Takes some readings, their rows in the whole series, and the seconds of the gap before each reading (0 for none).
Recorder = Callable[[Response, slice, NDArray[np.float64]], None]


class _SkipCutShot(Exception):
    """Raised by `recover` to skip the shot that was cut, so that only its missing steps are played."""


def count_readings(duration: float, interval: float, other_steps: int = 0, steps_each: int = 1) -> int:
    """How many readings a series has. If they do not fit in one shot, it raises a refusal that says what would."""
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
        """Play the stimulus to its end, and return all the readings, with times that include any breaks."""
        steps, self._playing = np.flatnonzero(self._stimulus.measured), True
        while self._rows < len(steps):
            remaining = _from_step(self._stimulus, steps[self._rows - 1] + 1) if self._rows else self._stimulus
            try:
                self.parts.append(self._on_series_time(self._bench.play(remaining, lambda piece, _: self._take(piece))))
            except _SkipCutShot:
                continue
        self._playing = False
        return Response.join(self.parts, list(self.parts[0].raw), self._origin)

    def is_under_way(self, seam: Seam) -> bool:
        """Whether the break came after this series' first reading, and before its end. If not, it can start afresh."""
        has_readings = self._rows or (seam.cut and len(seam.cut.response))
        return bool(self._playing and has_readings) and seam.gap is not None

    def carry_on_after(self, seam: Seam) -> None:
        """Keep the readings of the cut shot, and raise, so that `recover` ends and that shot is not played again."""
        if seam.cut and len(seam.cut.response):
            self._take(seam.cut.response)
            self.parts.append(self._on_series_time(seam.cut.response))
        self._breaks += seam.gap or 0.0
        self._after_break = True
        raise _SkipCutShot

    def _take(self, piece: Response) -> None:
        """Record new readings, with the gap before the first of them if there was a break."""
        if not self._rows:
            self._origin = piece.start
        piece, gap = self._on_series_time(piece), np.zeros(len(piece))
        if self._after_break:
            gap[0], self._after_break = piece.time[0] - self._latest, False
            self.gaps.append(float(gap[0]))
        rows = slice(self._rows, self._rows + len(piece))
        self._rows, self._latest = rows.stop, float(piece.time[-1])
        self._record(piece, rows, gap)

    def _on_series_time(self, response: Response) -> Response:
        """The same readings, with times that count from the start of the series."""
        later = response.start - self._origin + self._breaks
        return replace(response, time=response.time + later, start=self._origin, times={})


def gap_results(gaps: list[float]) -> dict[str, float]:
    """The results that describe the gaps, for `report`. A run with no gap has none."""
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
