"""What the bench gives back: readings, their times and their flags."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.common.text import format_count, html_table
from labrc.errors import Refused, unknown
from labrc.shot.signals import BLOCK, stretches

if TYPE_CHECKING:
    import pandas

# The bits of a reading's status. A mistimed one may belong to another step, because the PC was late.
CLIPPED, IN_COMPLIANCE, MISTIMED = 1, 2, 4
NEAR_LIMIT = 0.95  # a source that is in compliance reads at least this share of its limit
AT_LIMIT = 0.99  # a meter that cannot ask the source takes this share of the limit for compliance
_NO_TIMES: NDArray[np.float64] = np.empty(0)


def reading_status(
    values: NDArray[Any], *, rail: float = math.inf, compliance: Any = None, reported: ArrayLike = False
) -> NDArray[np.uint8]:
    """Whether each reading was clipped, in compliance, both or neither.

    rail:       the size at which the meter or its amplifier saturates.
    compliance: the limit that the source had, as one number or one for each reading; None if it has none.
    reported:   whether the instrument itself flagged the reading. That is compliance if the reading is at the limit.
    """
    size = np.abs(values) if values.ndim == 1 else np.abs(values).max(axis=1, initial=0.0)
    clipped = size >= rail
    if reported is False:
        return clipped.view(np.uint8)
    limit = math.nan if compliance is None else compliance
    limited = np.logical_and(reported, (size >= NEAR_LIMIT * limit) & (size <= limit / NEAR_LIMIT**2))
    clipped = np.where(limited, rail < NEAR_LIMIT * limit, clipped | np.asarray(reported))
    return (clipped * CLIPPED + limited * IN_COMPLIANCE).astype(np.uint8)


@dataclass(frozen=True, repr=False)
class Response:
    """The readings of a shot, or a piece of them, with one row for each step that was read.

    `response[name]` gives the readings of a terminal, with NaN where they are flagged.

    time:   seconds from the start of the shot to the end of each reading.
    raw:    amperes or volts for each terminal, flagged or not; two-dimensional for a vector terminal.
    status: for each terminal and row, the bits CLIPPED, IN_COMPLIANCE and MISTIMED.
    notes:  what else the instruments have to say about this shot (true rate, gaps, skew), as JSON values. It is stored.
    start:  bench seconds at the start of the shot. The bench fills it in.
    times:  where several instruments read in one shot, each terminal's own times. `time` is then the latest of them.
    rate:   of a sampled shot, its samples per second. It has a row for each sample, and `time` is when that was played.
            If it is long, it has a `Signal` in place of each array: slice those, or use `rows` or `blocks`.
    """

    time: NDArray[np.float64] = field(default_factory=lambda: _NO_TIMES)
    raw: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    status: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    start: float = 0.0
    times: Mapping[str, NDArray[np.float64]] = field(default_factory=dict)
    rate: float | None = None

    @cached_property
    def flags(self) -> Mapping[str, NDArray[np.bool_]]:
        """For each terminal and row, whether the reading was clipped, in compliance or mistimed."""
        return {name: status != 0 for name, status in self.status.items()}

    @property
    def clipped(self) -> Mapping[str, NDArray[np.bool_]]:
        """For each terminal and row, whether the meter was saturated, so that the true value is unknown."""
        return {name: status & CLIPPED != 0 for name, status in self.status.items()}

    @property
    def in_compliance(self) -> Mapping[str, NDArray[np.bool_]]:
        """For each terminal and row, whether the source was at its limit.

        Such a reading is true, but the device had less than was asked for.
        """
        return {name: status & IN_COMPLIANCE != 0 for name, status in self.status.items()}

    @property
    def ended(self) -> str:
        """How the shot ended: "complete", or "condition" if the stimulus's `until` ended it.

        A stored shot may also be "cut".
        """
        return "cut" if "cut_by" in self.notes else str(self.notes.get("ended", "complete"))

    @property
    def late_steps(self) -> list[int]:
        """The steps that the PC timed and that ran markedly long, counted from 0."""
        return list(self.notes.get("late_steps", ()))

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._without(name, CLIPPED | IN_COMPLIANCE | MISTIMED)

    def unclipped(self, name: str) -> NDArray[Any]:
        """The readings of a terminal with those in compliance kept, and NaN where they were clipped or mistimed."""
        return self._without(name, CLIPPED | MISTIMED)

    def matrix(self, names: Sequence[str] | None = None) -> NDArray[Any]:
        """Terminals side by side as (readings, channels), NaN where flagged. A vector terminal fills many columns."""
        return np.column_stack([self[name] for name in (self.raw if names is None else names)])

    def rows(self, chosen: slice | NDArray[Any]) -> Response:
        """A response with only the chosen rows, given as a slice, a mask or row numbers."""

        def part(columns: Mapping[str, NDArray[Any]]) -> dict[str, NDArray[Any]]:
            return {name: values[chosen] for name, values in columns.items()}

        raw, status, times = part(self.raw), part(self.status), part(self.times)
        return Response(self.time[chosen], raw, status, self.notes, self.start, times, self.rate)

    def blocks(self, size: int = 4 * BLOCK) -> Iterator[Response]:
        """All the readings in order, `size` at a time and in memory. The last block may be shorter."""
        if not size >= 1:
            raise Refused(f"A block cannot hold {size!r} readings. Give a size from 1 up.")
        return (self.rows(slice(first, stop)) for first, stop in stretches(0, len(self), int(size)))

    def to_pandas(self) -> pandas.DataFrame:
        """A DataFrame of the time and each terminal's raw readings and flag, as in the run file's table `readings`."""
        from labrc.common.frames import data_frame

        return data_frame(self.rows(slice(None))._columns())

    @staticmethod
    def join(pieces: Sequence[Response], names: Sequence[str], start: float = 0.0) -> Response:
        """The whole response from its pieces. A later note replaces an earlier one of the same name."""
        notes = {key: value for piece in pieces for key, value in piece.notes.items()}
        full = [piece for piece in pieces if len(piece.time)]
        if not full:
            nothing = np.empty(0)
            return Response(nothing, dict.fromkeys(names, nothing), dict.fromkeys(names, nothing > 0), notes, start)
        if len(full) == 1:
            return Response(full[0].time, full[0].raw, full[0].status, notes, start, full[0].times, full[0].rate)
        return Response(
            np.concatenate([piece.time for piece in full]),
            {name: np.concatenate([piece.raw[name] for piece in full]) for name in names},
            {name: np.concatenate([piece.status[name] for piece in full]) for name in names},
            notes,
            start,
            {name: np.concatenate([piece.times[name] for piece in full]) for name in full[0].times},
            full[0].rate,
        )

    def __repr__(self) -> str:
        return f"<{self._headline()}>"

    def _repr_html_(self) -> str:
        columns = self._columns()
        return html_table(self._headline(), list(columns), len(self), lambda name, rows: columns[name][rows])

    def _headline(self) -> str:
        flagged = sum(int((status != 0).sum()) for status in self.status.values() if status.any())
        text = f"Response of {format_count(len(self), 'reading')}" + (f" of {', '.join(self.raw)}" if self.raw else "")
        text += f" at {self.rate:g} a second" if self.rate else ""
        ending = {"condition": ", ended on its condition", "cut": ", cut short"}.get(self.ended, "")
        return text + (f", {flagged:,} flagged" if flagged else "") + ending

    def _columns(self) -> dict[str, NDArray[Any]]:
        return {"time": self.time, **self.raw, **{f"{name}_flag": flags for name, flags in self.flags.items()}}

    def _without(self, name: str, bits: int) -> NDArray[Any]:
        """The readings of a terminal, with NaN where their status has any of these bits."""
        if name not in self.raw:
            raise unknown("read terminal", name, self.raw)
        raw = self.raw[name]
        return np.where((self.status[name] & bits).reshape(-1, *[1] * (raw.ndim - 1)), np.nan, raw)
