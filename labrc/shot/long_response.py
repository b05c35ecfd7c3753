"""The response to a sampled stimulus, which may be far larger than the memory."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from labrc.errors import unknown
from labrc.shot.response import Response
from labrc.shot.signals import IN_MEMORY, Signal


def sample_times(first: int, stop: int, rate: float, lead_in: float) -> Any:
    """The seconds from the start of the shot to these samples, after a ramp of `lead_in` seconds."""
    times = np.arange(first, stop, dtype=float)
    times /= rate
    times += lead_in
    return times


def stored_response(
    raw: Mapping[str, Any],
    status: Mapping[str, Any],
    rate: float,
    lead_in: float,
    notes: Mapping[str, Any],
    start: float,
) -> Response:
    """The response to a sampled shot, made from its stored columns. A short one is read into memory.

    `raw` has a `Signal` for each terminal, and `status` has one for each terminal with a flagged reading.
    """
    count = min(map(len, raw.values()), default=0)
    time: Any = Signal(lambda first, stop: sample_times(first, stop, rate, lead_in), count)
    status = {name: status[name] if name in status else Signal.constant(np.uint8(0), count) for name in raw}
    response = LongResponse(time, raw, status, notes, start, rate=rate)
    return response if sum(values.size for values in raw.values()) > IN_MEMORY else response.rows(slice(None))


class LongResponse(Response):
    """A response that is too long for the memory.

    Wherever a `Response` has an array, this has a `Signal`, which reads the run file when it is sliced.
    """

    def _without(self, name: str, bits: int) -> Any:
        if name not in self.raw:
            raise unknown("read terminal", name, self.raw)
        raw, status = self.raw[name], self.status[name]

        def read(first: int, stop: int) -> Any:
            return Response(raw={name: raw[first:stop]}, status={name: status[first:stop]})._without(name, bits)

        return Signal(read, len(raw), rate=self.rate, dtype=raw.dtype, row_shape=raw.shape[1:])
