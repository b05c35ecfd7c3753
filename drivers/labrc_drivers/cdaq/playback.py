"""One shot on the sample clock: keeping the outputs' queue full, and turning the inputs' samples into readings."""

from __future__ import annotations

import math
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labrc import InstrumentError, Progress, Response, Schedule
from labrc.common import Clock
from labrc.shot import reading_status
from labrc_drivers.cdaq.last_levels import TOLERANCE, LastLevels
from labrc_drivers.cdaq.settings import FULL_SCALE, input_of
from labrc_drivers.cdaq.waveform import Averager, Peaks, Waveform
from labrc_drivers.daqmx_errors import explained

if TYPE_CHECKING:
    from labrc_drivers.cdaq.tasks import Channels, Stream

CHUNK_SECONDS = 0.05  # between two fetches
CONDITION_SECONDS = 0.01  # or in a shot that may end on a condition
POLL_SECONDS = 0.0005  # and between those that wait for the last samples
STALLED_SECONDS = 2.0  # with no new sample
TAIL_SECONDS = 1.0  # of the baseline follow a shot, so that the outputs do not run dry while its end is fetched
NOTED_SECONDS = 0.15  # a killed program's queue is lost, so its outputs stop within this of the last count
SATURATED = 0.99  # of full scale, since an amplifier flattens before its rail
AT_LIMIT = 0.99  # of the compliance of another instrument's source, which cannot tell the cDAQ that it is limiting


def fetch_interval(track: Schedule) -> float:
    return CONDITION_SECONDS if track.until else CHUNK_SECONDS


class Playback:
    """playing: whether the outputs have samples of this shot queued or under way."""

    def __init__(self, wave: Waveform, channels: Channels, stream: Stream, last: LastLevels, clock: Clock) -> None:
        self._wave, self._channels, self._stream, self._last, self._clock = wave, channels, stream, last, clock
        self._rate, self._shift = wave.timing.rate, wave.timing.shift
        track, self._chunk = wave.schedule, math.ceil(CHUNK_SECONDS * self._rate)
        self._end = wave.samples + (wave.timing.noticed_after if track.watched else self._shift)  # of the inputs
        self._queue_end = self._end + math.ceil((TAIL_SECONDS + CHUNK_SECONDS) * self._rate)
        self._columns = [track.driven.index(name) for name in channels.driven]
        self._rows = {channel: row for row, channel in enumerate(channels.inputs)}
        self._row_of = {name: self._rows[input_of(track.terminals[name])] for name in (*track.read, *track.watched)}
        self._averager, self._peaks = self._new_averager(), Peaks(len(track.watched))
        self._played = 0  # samples that are known to have left the outputs
        self._began = self._heard = 0.0  # when the first sample was taken, and when the latest arrived
        self.playing = self._halted = False
        self._void = False  # readings have been dropped, so later ones would be stored as those of the wrong steps

    def arm(self) -> None:
        self.playing = True
        with explained(self._channels.modules):
            self._note(0, math.ceil(NOTED_SECONDS * self._rate) + self._chunk)
            self._stream.write(self._render(0, min(self._stream.ahead, self._queue_end)))
            self._stream.arm()

    def start(self) -> float:
        with explained(self._channels.modules):
            self._stream.start()
        self._began = self._heard = self._clock.now()
        return self._began

    def fetch(self) -> Progress:
        if self._halted:
            return Progress(self._readings(), finished=True, watched=self._watched())
        with explained(self._channels.modules):
            if not self.playing:
                self._stream.clear()  # only now, so that a failure here loses no reading
                return Progress(finished=True)
            self._receive()
            if self._clock.now() - self._heard > STALLED_SECONDS:
                raise InstrumentError(
                    f"Cannot use {self._channels.modules}: its sample clock stopped and the shot is void, so run the "
                    "self-test in NI MAX."
                )
            self._follow_outputs()
            if self._averager.received >= self._end and self._played >= self._wave.samples:
                self._stream.finish()  # before the last piece is stored, which may take a while
                self.playing = False
                self._note(self._queue_end, self._queue_end)
        now, end = self._clock.now(), self._began + self._end / self._rate
        again = min(now + fetch_interval(self._wave.schedule), max(end, now + POLL_SECONDS)) if self.playing else now
        return Progress(self._readings(), fetch_again_at=again, watched=self._watched())

    def halt(self) -> None:
        """Freeze the outputs where they are, and close the stream."""
        self.playing, self._halted = False, True
        try:
            with suppress(InstrumentError), explained(self._channels.modules):
                self._receive()  # a stopped task gives no samples
        finally:
            self._played, most = self._stream.halt(self._played)
            self._note(self._played, most)

    def _receive(self) -> None:
        if (volts := self._stream.read_available()).size:
            self._heard = self._clock.now()
            self._averager.add(volts)
            if watched := self._wave.schedule.watched:
                self._peaks.add(volts[[self._row_of[name] for name in watched]])

    def _follow_outputs(self) -> None:
        """Only now is it known that the outputs really played what the samples so far answer."""
        stream = self._stream
        self._played = stream.generated() or self._played
        if self._averager.received - self._shift > self._played * (1 + stream.timing.drift) + 4 * self._chunk:
            raise InstrumentError(
                f"{self._channels.settings.outputs} stopped while the inputs ran on and the shot is void, so run "
                "`labrc bench check`."
            )
        self._note(self._played, self._played + math.ceil(NOTED_SECONDS * self._rate) + self._chunk)
        if stream.written < (upto := min(self._played + stream.ahead, self._queue_end)):
            stream.write(self._render(stream.written, upto))

    def _render(self, first: int, last: int) -> NDArray[np.float64]:
        """In the order of the output task's rows. The loop-back wire stays at 0 V."""
        levels = np.zeros((last - first, len(self._channels.outputs)))
        levels[:, : len(self._columns)] = self._wave.render(first, last)[:, self._columns]
        return levels

    def _note(self, fewest: int, most: int) -> None:
        """Record that between so many samples have been played."""
        self._last.note(self._channels.outputs, self._render(fewest - 1, most))

    def _new_averager(self) -> Averager:
        wave = self._wave
        windows = np.full(len(self._rows), min(wave.windows.values(), default=1))
        rails = np.full(len(self._rows), FULL_SCALE)
        for name, window in wave.windows.items():
            terminal, row = wave.schedule.terminals[name], self._row_of[name]
            windows[row], rails[row] = window, _rail(terminal, wave.schedule.sense[name].range) / abs(terminal.gain)
        return Averager(wave.closes, windows, rails)

    def _watched(self) -> Response:
        """For each terminal with a trip, the most that it has carried since the last fetch, at any time in the shot."""
        track, raw, status = self._wave.schedule, {}, {}
        for name, volts in zip(track.watched, self._peaks.take(), strict=True):
            terminal = track.terminals[name]
            raw[name] = np.array([volts * abs(terminal.gain)])
            status[name] = _status(terminal, raw[name], raw[name] >= _rail(terminal), track.sense[name].compliance)
        return Response(np.array([self._averager.received / self._rate]), raw, status) if raw else Response()

    def _readings(self) -> Response:
        """Those that are complete, and whose steps are known to have been played."""
        wave, schedule = self._wave, self._wave.schedule
        whole = self._played >= wave.samples
        rows, volts, railed = self._averager.take(self._end if whole else self._played + self._shift)
        if rows.start == rows.stop or self._void:
            return Response()
        levels = schedule.levels[wave.read_rows[rows]]
        for column, (name, terminal) in zip(self._columns, self._channels.driven.items(), strict=True):
            if terminal.readback:
                self._verify(name, terminal, levels[:, column], volts[self._rows[terminal.readback]])
        raw, status = {}, {}
        for name in schedule.read:
            terminal, row = schedule.terminals[name], self._row_of[name]
            limits = schedule.compliance.get(name)
            limit = schedule.sense[name].compliance if limits is None else limits[wave.read_rows[rows]]
            raw[name] = volts[row] * terminal.gain
            status[name] = _status(terminal, raw[name], railed[row], limit)
        return Response((wave.closes[rows] - self._shift) / self._rate, raw, status, {"rate": self._rate})

    def _verify(self, name: str, terminal: Any, asked: NDArray[np.float64], seen: NDArray[np.float64]) -> None:
        wrong = np.abs(seen - asked) > TOLERANCE + 0.01 * np.abs(asked)
        if wrong.any():
            self._void = True
            self._last.judge(terminal.drive, terminal.readback, follows=False)
            raise InstrumentError(
                f"Terminal {name!r} was set to {asked[wrong][0]:.3g} V on {terminal.drive} but {terminal.readback} "
                f"reads back {seen[wrong][0]:.3g} V, so check that wire and look for a short, or remove `readback` "
                "from the bench file if there is no such wire."
            )
        if np.abs(asked - terminal.rest).max() > 3 * TOLERANCE:
            self._last.judge(terminal.drive, terminal.readback, follows=True)


def _rail(terminal: Any, sense_range: float | None = None) -> float:
    """The reading from which a sample counts as clipped."""
    return float(min(SATURATED * min(terminal.full_scale, sense_range or math.inf), FULL_SCALE * abs(terminal.gain)))


def _status(terminal: Any, values: NDArray[np.float64], railed: NDArray[np.bool_], limit: Any) -> NDArray[np.uint8]:
    """`limit` is the compliance that the terminal has from a source-measure unit, if it has one."""
    status = reading_status(values, reported=railed)
    if limit is not None and terminal.reads_what_is_limited:
        status |= reading_status(values, compliance=limit, reported=np.abs(values) >= AT_LIMIT * limit)
    return status
