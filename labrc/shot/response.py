"""What the bench gives back: readings, their times and their flags."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import unknown


@dataclass(frozen=True)
class Response:
    """The readings of a shot, or a piece of them, with one row for each step that was read.

    time:  seconds from the start of the shot to the end of each reading.
    raw:   amperes or volts for each terminal; two-dimensional for a vector terminal.
    flags: for each terminal and row, whether the reading was clipped or in compliance.
    notes: what else the instrument has to say about this shot (true rate, gaps), as JSON values. It is stored.
    start: bench seconds at the start of the shot. The bench fills it in.
    """

    time: NDArray[np.float64] = field(default_factory=lambda: np.empty(0))
    raw: Mapping[str, NDArray[Any]] = field(default_factory=dict)
    flags: Mapping[str, NDArray[np.bool_]] = field(default_factory=dict)
    notes: Mapping[str, Any] = field(default_factory=dict)
    start: float = 0.0

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, name: str) -> NDArray[Any]:
        """The readings of a terminal, NaN where flagged."""
        if name not in self.raw:
            raise unknown("read terminal", name, self.raw)
        raw = self.raw[name]
        return np.where(self.flags[name].reshape(-1, *[1] * (raw.ndim - 1)), np.nan, raw)

    def matrix(self, names: Sequence[str] | None = None) -> NDArray[Any]:
        """Terminals side by side as (readings, channels), NaN where flagged. A vector terminal fills many columns."""
        return np.column_stack([self[name] for name in (self.raw if names is None else names)])

    @staticmethod
    def join(pieces: Sequence[Response], names: Sequence[str], start: float = 0.0) -> Response:
        """The whole response from its pieces. A later note replaces an earlier one of the same name."""
        notes = {key: value for piece in pieces for key, value in piece.notes.items()}
        full = [piece for piece in pieces if len(piece)]
        if not full:
            empty = np.empty(0)
            return Response(empty, dict.fromkeys(names, empty), dict.fromkeys(names, empty > 0), notes, start)
        if len(full) == 1:
            return Response(full[0].time, full[0].raw, full[0].flags, notes, start)
        return Response(
            np.concatenate([piece.time for piece in full]),
            {name: np.concatenate([piece.raw[name] for piece in full]) for name in names},
            {name: np.concatenate([piece.flags[name] for piece in full]) for name in names},
            notes,
            start,
        )
