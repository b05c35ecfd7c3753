"""A shot on its way into the run file. Its readings are stored before anyone else sees them."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from labrc.bench.spill import Spill
from labrc.errors import Refused, explain
from labrc.runfile.recorder import Recorder
from labrc.shot.long_response import LongResponse, stored_response
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule
from labrc.shot.signals import IN_MEMORY
from labrc.shot.stimulus import Stimulus

Watcher = Callable[[Response, slice], None]


class StoredShot:
    """Stores one shot in the run file as its readings arrive, and joins them into its response.

    Making one stores the stimulus. `watcher` is shown each piece of the readings, with the rows that it fills.
    """

    def __init__(
        self,
        recorder: Recorder,
        stimulus: Stimulus,
        schedule: Schedule,
        wiring: str,
        start: float,
        watcher: Watcher | None = None,
    ) -> None:
        self._recorder, self._read, self._start, self._watcher = recorder, schedule.read, start, watcher
        self._pieces: list[Response] = []
        self._rows, self._lead_in = 0, 0.0
        self._rate = schedule.samples.rate if schedule.samples else None
        width = sum(schedule.terminals[name].width for name in schedule.read)
        self._is_long = bool(self._rate) and schedule.reading_count * width > IN_MEMORY  # its readings are not kept
        self._spill = Spill() if self._is_long and not recorder.stores else None
        recorder.begin_shot(stimulus, schedule, wiring, start)

    @property
    def label(self) -> str:
        return self._recorder.shot_label

    def started(self, seconds: float) -> None:
        self._start = seconds
        self._recorder.shot_started(seconds)

    def take(self, piece: Response) -> None:
        if isinstance(piece, LongResponse):  # from a recording
            for block in piece.blocks():
                self.take(block)
            return
        (self._spill or self._recorder).readings(piece)
        if not self._is_long:
            self._pieces.append(piece)
        elif piece.notes:
            self._pieces = [Response.join([*self._pieces, Response(notes=piece.notes)], ())]
        if self._is_long and len(piece) and not self._rows:
            self._lead_in = float(piece.time[0])
        first, self._rows = self._rows, self._rows + len(piece)
        if self._watcher and len(piece):
            watcher, self._watcher = self._watcher, None  # one that raises is not called again
            watcher(replace(piece, start=self._start), slice(first, self._rows))
            self._watcher = watcher

    def end(self, seconds: float, *, complete: bool = True, cut_by: BaseException | None = None) -> Response:
        if cut_by:
            self._pieces.append(Response(notes=cause_of_cut(cut_by)))
        response = Response.join(self._pieces, self._read, self._start)
        self._recorder.end_shot(seconds, complete and not cut_by, response.notes)
        if self._rate and self._is_long and self._rows and not cut_by:
            raw, status = (self._spill or self._recorder).last_samples()
            return stored_response(raw, status, self._rate, self._lead_in, response.notes, self._start)
        return replace(response, rate=self._rate) if self._rate else response


def cause_of_cut(error: BaseException) -> dict[str, object]:
    """What is stored of an error, so that a replay can raise it again for a procedure that caught it."""
    return {"cut_by": explain(error)} | ({"refused": True} if isinstance(error, Refused) else {})
