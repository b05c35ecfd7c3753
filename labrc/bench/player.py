"""Playing a compiled shot: start the instruments, fetch, judge trips and conditions, and park on an early end."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

from labrc.bench.access import Access
from labrc.bench.control import DURING_SHOT, Control
from labrc.bench.pairing import Pairing
from labrc.bench.tracks import CompiledShot
from labrc.errors import Aborted, InstrumentError, Tripped
from labrc.instrument.protocol import Progress, abilities_of
from labrc.shot.long_response import sample_times
from labrc.shot.response import Response
from labrc.shot.time_away import TimeAway
from labrc.shot.trips import find_trip


class Listener(Protocol):
    """What receives the readings of a shot while it plays, in order to store them."""

    @property
    def label(self) -> str:
        """A text by which another process can find this shot in its run file."""

    def started(self, seconds: float) -> None:
        """Note that the instruments began at this bench time."""

    def take(self, piece: Response) -> None:
        """Receive the next readings, or notes."""


class Player:
    """Plays one shot. Afterwards the outputs are at its baseline, or at rest if `play` has raised."""

    def __init__(
        self,
        shot: CompiledShot,
        access: Access,
        time_away: TimeAway,
        control: Control,
        listener: Listener | None,
        sift: Callable[[Response, float], Response] | None = None,
    ) -> None:
        """Prepare to play a shot.

        `sift(piece, began)` takes out of each piece any readings that were added to the shot for the environment.
        """
        self._sift = sift
        self._shot, self._schedule, self._access, self._time_away = shot, shot.schedule, access, time_away
        self._control, self._listener, self._clock = control, listener, access.rack.clock
        self._instruments = {name: access.rack.instruments[name] for name in shot.programs}
        self._due: dict[str, float] = {}  # when to fetch next from each instrument that is still playing
        self._pairing: Pairing | None = None
        self._unstored: list[Response] = []
        self._began, self._received, self._samples = self._clock.now(), 0, 0

    def play(self) -> None:
        """Start the instruments, and follow the shot to its end or to a condition. After any error it parks."""
        schedule, shot = self._schedule, self._shot
        try:
            with self._control.interruptible(DURING_SHOT):
                self._start()
                met = self._follow()
            if met:
                self._access.park(schedule.held)
                self._unstored.append(Response(notes={"ended": "condition"}))
                self._store_what_is_left()
            elif self._received != (expected := schedule.reading_count):
                raise InstrumentError(
                    f"The instrument gave {self._received} of {expected} readings, so the shot is void."
                )
            self._raise_if_stopped()
            self._time_away.played(schedule, shot.edge, shot.hold, self._began, whole=not met)
            self._access.outputs_are_steady(self._time_away.seconds_left(self._clock.now()))
        except BaseException as error:
            if isinstance(error, Tripped):  # it ends the run, even if the procedure catches it
                self._control.fail(error)
            self._time_away.at_rest()
            try:
                self._access.park({})
            finally:
                self._store_what_is_left(Exception)  # no further error may hide the first
            raise

    def _start(self) -> None:
        shot = self._shot
        self._access.outputs_will_move(shot, self._time_away)
        for name, program in shot.programs.items():
            if self._listener and self._access.rack.has_hardware:
                program.label = self._listener.label
            self._instruments[name].arm(program)
        self._raise_if_stopped()
        starts: dict[str, float] = {}
        for name, instrument in self._instruments.items():
            self._due[name] = -math.inf
            starts[name] = instrument.start(next(iter(starts.values()), None))
        self._began = min(starts.values(), default=self._began)
        if self._listener:
            self._listener.started(self._began - self._access.origin)
        if len(starts) > 1 and not self._schedule.samples:
            delays = {name: start - self._began for name, start in starts.items()}
            self._pairing = Pairing(shot, delays, next(filter(self._is_set_by_pc, starts), None))
            if (skew := max(starts.values()) - self._began) > self._schedule.guard and self._schedule.measured.any():
                raise InstrumentError(
                    f"The instruments started {skew:.3g} s apart, and their readings allow for "
                    f"{self._schedule.guard:g} s, so the shot is void. Close other programs on this PC, and try again."
                )

    def _is_set_by_pc(self, name: str) -> bool:
        rack = self._access.rack
        own_clock = abilities_of(rack.drivers[rack.members[name][0]]).own_clock
        return not own_clock and bool(self._shot.programs[name].track.moving)

    def _follow(self) -> bool:
        """Fetch until every instrument has finished. True if a condition is met first."""
        due = self._due
        while due:
            name = min(due, key=due.__getitem__)
            self._access.wait_until(due[name], self._control.stopped)
            self._raise_if_stopped()
            progress = self._instruments[name].fetch()
            due[name] = progress.fetch_again_at
            if progress.finished:
                del due[name]
            # The instruments are told of a trip or a condition first, since storing may take a while.
            piece = self._judged(name, progress)
            if len(piece) and any(condition.met(piece).any() for condition in self._schedule.until):
                return True
            self._store()
        return False

    def _judged(self, name: str, progress: Progress) -> Response:
        """The readings that are now ready to be stored. It raises `Tripped` for a broken limit."""
        piece = progress.readings
        if (samples := self._schedule.samples) and len(piece):
            first, self._samples = self._samples, self._samples + len(piece)
            time = sample_times(first, self._samples, samples.rate, float(self._shot.edge[0]))
            piece = Response(time, piece.raw, piece.status, piece.notes, rate=samples.rate)
        if pairing := self._pairing:
            if progress.arrived_at_row is not None:
                pairing.arrived(name, progress.arrived_at_row, self._clock.now() - self._began)
            pairing.add(name, piece)
            piece = pairing.take()
        if len(piece) or piece.notes:
            self._unstored.append(piece)
        if self._schedule.watched:
            for readings in (progress.readings, progress.watched):
                if trip := find_trip(self._schedule, readings):
                    if readings is progress.watched:  # it has no step of its own to be stored with
                        seen = {terminal: values.tolist() for terminal, values in readings.raw.items()}
                        seconds = self._clock.now() - self._began
                        self._unstored.append(Response(notes={"trip_reading": {"time": seconds, "values": seen}}))
                    raise trip
        if progress.levels and self._time_away.limits:
            self._time_away.see(progress.levels, self._clock.now())
        return piece

    def _store(self) -> None:
        while self._unstored:
            piece = self._unstored.pop(0)
            self._received += len(piece)
            if self._sift:
                piece = self._sift(piece, self._began)
            if self._listener:
                self._listener.take(piece)

    def _store_what_is_left(self, *ignored: type[Exception]) -> None:
        """Fetch and store the readings that the instruments still hold after parking."""
        while self._due:
            name, _ = self._due.popitem()
            with suppress(*ignored):
                self._judged(name, self._instruments[name].fetch())
        if self._pairing:
            self._unstored.append(self._pairing.take(everything=True))
        while self._unstored:
            with suppress(*ignored):
                self._store()

    def _raise_if_stopped(self) -> None:
        if self._control.cause:
            raise Aborted(self._control.cause)
