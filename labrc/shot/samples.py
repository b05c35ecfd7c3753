"""The samples of a shot that has passed the limits, with the ramps at their two ends, as an instrument plays them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.shot.response import Response
from labrc.shot.sampled import Sampled
from labrc.shot.terminal import Terminal

Floats = NDArray[np.float64]


@dataclass(frozen=True)
class Samples:
    """The samples of a shot and the ramps at their two ends, as `Schedule.samples` holds them.

    Time is counted in ticks of one sample each. Tick 0 begins the ramp from the baseline, and sample i is tick `lead_in
    + i`.

    Reading i answers sample i with no shift in phase: it is centred on the middle of the time that the sample is held.
    """

    stimulus: Sampled
    driven: Mapping[str, Terminal]  # the columns that it renders
    baseline: Floats
    first: Floats  # the levels of the first sample
    last: Floats
    lead_in: int  # ticks of the ramp from the baseline
    lead_out: int  # and of the ramp back, whose last tick is at the baseline

    @property
    def rate(self) -> float:
        return self.stimulus.rate

    @property
    def count(self) -> int:
        return len(self.stimulus)

    @property
    def ticks(self) -> int:
        return self.lead_in + self.count + self.lead_out

    @property
    def varying(self) -> list[str]:
        """The terminals whose samples are not one constant."""
        return [name for name in self.stimulus.varying if name in self.driven]

    def render(self, first: int, stop: int) -> Floats:
        """The levels of these ticks, as (ticks, driven). Before tick 0 and after the last they are the baseline.

        A terminal with sharp edges stays at the baseline while the others ramp.
        """
        levels = np.empty((len(self.driven), stop - first)).T  # each column in one piece, as cards take them
        begin, end = self.lead_in, self.lead_in + self.count
        low, high = (min(max(tick, first), stop) for tick in (begin, end))
        if low > first:
            levels[: low - first] = self._ramp(self.first, np.arange(first, low) / max(self.lead_in, 1))
        if high < stop:
            levels[high - first :] = self._ramp(
                self.last, (self.ticks - 1 - np.arange(high, stop)) / max(self.lead_out, 1)
            )
        for column, (name, terminal) in enumerate(self.driven.items() if high > low else ()):
            played = levels[low - first : high - first, column]
            if name in self.stimulus.varying:
                np.clip(self.stimulus[name][low - begin : high - begin], *terminal.span, out=played)
            else:
                played[:] = self.first[column]
        return levels

    @staticmethod
    def readings(
        raw: Mapping[str, NDArray[Any]],
        status: Mapping[str, NDArray[Any]] | None = None,
        notes: Mapping[str, Any] | None = None,
    ) -> Response:
        """A driver's next readings as a `Response`, for its `Progress`.

        A terminal with no flagged reading needs no `status`. The player sets their times.
        """
        count, status = len(next(iter(raw.values()), ())), status or {}
        unflagged = np.zeros(count, np.uint8)
        return Response(np.zeros(count), raw, {name: status.get(name, unflagged) for name in raw}, notes or {})

    def only(self, columns: list[int]) -> Samples:
        """The same samples with only these columns, for the instrument that drives them."""
        names = list(self.driven)
        driven = {names[column]: self.driven[names[column]] for column in columns}
        return replace(
            self, driven=driven, baseline=self.baseline[columns], first=self.first[columns], last=self.last[columns]
        )

    def rows_away(self, name: str, lead_in: float, lead_out: float) -> tuple[NDArray[np.bool_], Floats, Floats]:
        """A few rows that stand for one terminal's samples when `max_away` is checked.

        They have the same first, longest and last time away from rest as the samples. It returns whether each row is
        away, its edge and its hold, if the two ramps take `lead_in` and `lead_out` seconds.
        """
        column, rest = list(self.driven).index(name), self.driven[name].rest
        if name in self.stimulus.varying:
            runs = self.stimulus.runs_away(name, rest)
        else:
            runs = [(0, self.count)] if self.first[column] != rest else []
        bounds = np.unique([0, self.count, *(bound for run in runs for bound in run)])
        away = np.append(np.isin(bounds[:-1], [first for first, _ in runs]), self.baseline[column] != rest)
        edge = np.zeros(len(away))
        edge[0], edge[-1] = lead_in, lead_out
        return away, edge, np.append(np.diff(bounds) / self.rate, 0.0)

    def _ramp(self, towards: Floats, shares: Floats) -> Floats:
        sharp = np.array([terminal.slew == "step" for terminal in self.driven.values()], bool)
        return self.baseline + np.where(sharp, 0.0, towards - self.baseline) * np.clip(shares, 0.0, 1.0)[:, None]
