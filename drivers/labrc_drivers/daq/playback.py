"""One shot on the sample clock: keeping the outputs' queue full, knowing where they are, and watching the trips."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labrc import InstrumentError, Progress, Response, Schedule
from labrc.common import Clock
from labrc.shot import AT_LIMIT, reading_status
from labrc_drivers.daq.channels import Channels, internal_channel
from labrc_drivers.daq.last_levels import TOLERANCE, LastLevels
from labrc_drivers.daq.queued import Queued
from labrc_drivers.daq.waveform import Peaks
from labrc_drivers.daqmx import explained

if TYPE_CHECKING:
    from labrc_drivers.daq.stream import Stream

CHUNK_SECONDS = 0.05  # between two fetches
CONDITION_SECONDS = 0.01  # between two fetches in a shot that may end on a condition
SAMPLED_SECONDS = 0.04  # between two fetches in a sampled shot, so that a live plot has news over 20 times a second
POLL_SECONDS = 0.0005  # between the fetches that wait for a shot's last samples
DRAIN_SECONDS = 0.02  # that moving outputs may play on after a halt, while a backlog of samples is saved
STALLED_SECONDS = 2.0  # with no new sample for so long, the sample clock is taken to have stopped
TAIL_SECONDS = 1.0  # of the baseline follow a shot, so that the outputs do not run dry while its end is fetched
NOTED_SECONDS = 0.15  # a killed program's queue is lost, so its outputs stop within this of the last count
KEPT_SAMPLES = 1000  # of the outputs before those of the next readings, for checking the read-backs

Floats = NDArray[np.float64]


def fetch_interval(track: Schedule) -> float:
    if track.until:
        return CONDITION_SECONDS
    return SAMPLED_SECONDS if track.samples else CHUNK_SECONDS


class Playback:
    """What shots of steps and of samples share. A subclass turns the inputs' samples into readings.

    playing: whether the outputs have samples of this shot queued or under way.
    """

    # A subclass sets these.
    _levels: Callable[[int, int], Floats]  # of any stretch of ticks, as (ticks, driven)
    _samples: int  # that the outputs play
    _shift: int  # the samples that the inputs run on for, to have seen the last of those

    def __init__(self, track: Schedule, channels: Channels, stream: Stream, last: LastLevels, clock: Clock) -> None:
        self._track, self._channels, self._stream, self._last, self._clock = track, channels, stream, last, clock
        self._rate, self._outputs = stream.timing.rate, stream.scan.outputs
        self._chunk = math.ceil(CHUNK_SECONDS * self._rate)
        self._end = self._samples + max(stream.timing.noticed_after if track.watched else 0, self._shift)
        self._queue_end = self._end + math.ceil((TAIL_SECONDS + CHUNK_SECONDS) * self._rate) + 2
        # The terminal of each of the first rows of the output task, and its column in the track.
        self._columns = {name: track.driven.index(name) for name in channels.driven_by(self._outputs)}
        self._rows = {channel: row for row, channel in enumerate(stream.scan.inputs)}
        self._row_of = {name: self._rows[channels.input_of[name]] for name in (*track.read, *track.watched)}
        wires = {name: channels.readback_of.get(name) for name in self._columns}
        self._readback_rows = {
            name: self._rows[wire]
            for name, wire in wires.items()
            if wire in self._rows and not channels.devices.card(wire).simulated  # which shows a sine on every input
        }
        self._queued = Queued(self._in_rows(track.start[None])[0])
        self._peaks = Peaks(len(track.watched))
        self._received = 0  # samples of the inputs
        self._played = 0  # samples that are known to have left the outputs
        self._began = self._heard = 0.0  # when the first sample was taken, and when the latest arrived
        self.playing = self._halted = False
        self._void = False  # readings have been dropped, so later ones would be stored as those of the wrong steps

    def arm(self) -> None:
        self.playing = True
        with explained(self._channels.modules):
            levels = self._render(min(self._stream.ahead, self._queue_end))
            self._note(0, math.ceil(NOTED_SECONDS * self._rate) + self._chunk)
            self._stream.write(levels)
            self._stream.arm()

    def start(self) -> float:
        with explained(self._channels.modules):
            self._stream.start()
        self._began = self._heard = self._clock.now()
        return self._began

    def fetch(self) -> Progress:
        """Take in the samples that have arrived, top the outputs' queue up, and hand over the complete readings."""
        if self._halted:
            return Progress(self._readings(), finished=True, watched=self._watched())
        with explained(self._channels.modules):
            if not self.playing:
                self._stream.clear()  # only now, so that a failure here loses no reading
                return Progress(finished=True)
            self._queued.forget(min(self._played, self._received - self._shift) - KEPT_SAMPLES)
            self._receive()
            if self._clock.now() - self._heard > STALLED_SECONDS + 2 / self._rate:
                raise InstrumentError(
                    f"Cannot use {self._channels.modules}: its sample clock stopped and the shot is void, so run the "
                    "self-test in NI MAX."
                )
            self._follow_outputs()
            if self._received >= self._end and self._played >= self._samples:
                self._stream.finish()  # before the last piece is stored, which may take a while
                self.playing = False
                self._note(self._queue_end, self._queue_end)
        now, end = self._clock.now(), self._began + self._end / self._rate
        again = min(now + fetch_interval(self._track), max(end, now + POLL_SECONDS))
        again = again if self.playing and not self._stream.behind else now
        return Progress(self._readings(), fetch_again_at=again, watched=self._watched())

    def halt(self) -> None:
        """Freeze the outputs where they are, and close the stream."""
        self.playing, self._halted = False, True
        deadline = self._clock.now() + (DRAIN_SECONDS if self._outputs else 1.0)
        try:
            with suppress(InstrumentError), explained(self._channels.modules):
                self._receive()  # a stopped task gives no samples
                while self._stream.behind and self._clock.now() < deadline:
                    self._receive()
        finally:
            self._played, most = self._stream.halt(self._played)
            self._note(self._played, most)

    def _add(self, volts: Floats) -> None:
        """Take in the next samples, as (inputs, samples)."""
        raise NotImplementedError

    def _readings(self) -> Response:
        """The new readings that are complete, and whose levels are known to have been played."""
        raise NotImplementedError

    def _receive(self) -> None:
        if (volts := self._stream.read_available()).size:
            self._heard = self._clock.now()
            self._add(volts)
            self._received += volts.shape[1]
            if watched := self._track.watched:
                self._peaks.add(volts[[self._row_of[name] for name in watched]])

    def _follow_outputs(self) -> None:
        """Ask how far the outputs have played, record their levels, and top their queue up.

        Only now is it known that the outputs really played what the samples so far answer.
        """
        stream = self._stream
        self._played = stream.generated() or self._played
        if self._outputs and self._received - self._shift > self._played * (1 + stream.timing.drift) + 4 * self._chunk:
            raise InstrumentError(
                f"{stream.output_devices} stopped while the inputs ran on and the shot is void, so run "
                "`labrc bench check`."
            )
        self._note(self._played, self._played + math.ceil(NOTED_SECONDS * self._rate) + self._chunk)
        # With no outputs there is no queue to run dry, however late this is.
        upto = min(self._played + stream.ahead, self._queue_end) if self._outputs else self._queue_end
        if stream.written < upto:
            stream.write(self._render(upto))

    def _render(self, upto: int) -> Floats:
        """The next samples for the queue. The loop-back wire stays at 0 V."""
        first = self._queued.end
        self._queued.add(
            rows := self._in_rows(self._levels(first, upto) if self._columns else np.empty((upto - first, 0)))
        )
        return rows

    def _in_rows(self, levels: Floats) -> Floats:
        """Rearrange levels from the track's columns into the order of the output task's rows."""
        rows = np.zeros((len(self._outputs), len(levels)))
        for row, column in enumerate(self._columns.values()):
            rows[row] = levels[:, column]
        return rows.T

    def _note(self, fewest: int, most: int) -> None:
        """Record where the outputs may be, given that between `fewest` and `most` samples have been played."""
        if self._outputs:
            self._last.note(self._outputs, self._queued.levels(fewest - 1, most))

    def _watched(self) -> Response:
        """For each terminal with a trip, the most that it has carried since the last fetch, at any time in the shot."""
        track, raw, status = self._track, {}, {}
        for name, volts in zip(track.watched, self._peaks.take(), strict=True):
            terminal = track.terminals[name]
            raw[name] = np.array([volts * abs(terminal.gain)])
            railed = raw[name] >= self._channels.rail(name)
            status[name] = status_of(terminal, raw[name], railed, track.sense[name].compliance)
        return Response(np.array([self._received / self._rate]), raw, status) if raw else Response()

    def _verify(self, name: str, lowest: Floats, highest: Floats, seen: Floats) -> None:
        """Fail the shot unless each value of this terminal's read-back lies between the levels that it was set to."""
        channels, asked = self._channels, np.clip(seen, lowest, highest)
        terminal, output, wire = channels.driven[name], channels.output_of[name], channels.readback_of[name]
        wrong = np.abs(seen - asked) > TOLERANCE + 0.01 * np.abs(asked)
        if wrong.any():
            self._void = True
            self._last.judge(output, wire, follows=False)
            remedy = "look for a short, or a load that draws more than the output can give"
            if wire != internal_channel(output):
                remedy = (
                    "check that wire and look for a short, or remove `readback` from the bench file if there is no "
                    "such wire"
                )
            raise InstrumentError(
                f"Terminal {name!r} was set to {asked[wrong][0]:.3g} V on {output} but {wire} reads back "
                f"{seen[wrong][0]:.3g} V, so {remedy}."
            )
        if np.maximum(lowest - terminal.rest, terminal.rest - highest).max() > 3 * TOLERANCE:
            self._last.judge(output, wire, follows=True)


def status_of(terminal: Any, values: NDArray[Any], railed: NDArray[np.bool_], limit: Any) -> NDArray[np.uint8]:
    """The flags of these readings, of which those that are `railed` count as clipped.

    `limit` is the compliance that the terminal has from a source-measure unit, if it has one.
    """
    status = reading_status(values, reported=railed)
    if limit is not None and terminal.reads_what_is_limited:
        status |= reading_status(values, compliance=limit, reported=np.abs(values) >= AT_LIMIT * limit)
    return status
