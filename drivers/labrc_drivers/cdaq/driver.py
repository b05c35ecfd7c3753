"""The CompactDAQ as an instrument. It never resets a module, since that is an unramped step to 0 V."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterable, Mapping
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from labrc import InstrumentError, Refused, Response, Schedule, Setup
from labrc.instrument import Finding
from labrc_drivers.cdaq import settings
from labrc_drivers.cdaq.waveform import Averager, Timing, Waveform
from labrc_drivers.cdaq.whereabouts import TOLERANCE, Whereabouts
from labrc_drivers.daqmx_errors import explained

if TYPE_CHECKING:
    from labrc_drivers.cdaq.tasks import Channels, Stream

CHUNK_SECONDS = 0.05  # read at a time; a stop is heard between reads
TAIL_SECONDS = 1.0  # of rest follow a shot, so that the outputs do not run dry while its end is fetched
NOTED_SECONDS = 0.15  # a killed program's queue is lost, so its outputs stop within this of the last count
SATURATED = 0.99  # of full scale, since an amplifier flattens before its rail
PARK_STEP = 0.005  # V and s: the coarsest stairs of a slow ramp that the PC times
LARGEST_PARK_STEP = 0.05  # V, however fast the slew limit


class CompactDAQ:
    """An analog output and an analog input module in one CompactDAQ chassis, on one sample clock."""

    Settings = settings.Settings
    Terminal = settings.Terminal

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.settings: settings.Settings = setup.settings
        self.resources = (self.settings.outputs, self.settings.inputs)
        self._timing = Timing(self.settings.rate, delay=1.5)  # an estimate, until the module has been asked
        self._channels: Channels | None = None
        self._stream: Stream | None = None
        self._playing: Waveform | None = None
        self._played = 0

    def check(self, schedule: Schedule) -> float:
        own = {name: t for name, t in schedule.terminals.items() if t.instrument == self._setup.name}
        settings.users_of(self.settings, own)
        return Waveform(schedule, self._timing).samples / self._timing.rate + self.settings.overhead

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        from labrc_drivers.cdaq.checks import identify
        from labrc_drivers.cdaq.tasks import Channels

        with explained(self.settings.outputs):
            identity = identify(self.settings)
        if identity["outputs"]["serial"] is not None:
            self._setup.confirm_identity({"outputs": identity["outputs"]})
        self._where = Whereabouts(self._setup)
        self._channels = channels = Channels(self.settings, terminals)
        self._ramp_to_rest(channels)
        return self._connected(channels).facts | identify(self.settings)

    def play(self, schedule: Schedule, stop: Event) -> Generator[Response, None, None]:
        if not (channels := self._channels):
            raise Refused("The cDAQ is not open.")
        stream = self._connected(channels)
        if not stream.lag_is_known:  # not in `open`, which a rescue needs to succeed
            from labrc_drivers.cdaq.checks import unknown_lag

            raise Refused(unknown_lag(self._setup.name, self.settings))
        wave, rate, shift = Waveform(schedule, stream.timing), stream.timing.rate, stream.timing.shift
        averager, end = self._averager(wave, channels), wave.samples + shift
        chunk, last = math.ceil(CHUNK_SECONDS * rate), end + math.ceil((TAIL_SECONDS + CHUNK_SECONDS) * rate)
        self._playing, self._played = wave, 0
        with explained(channels.modules):
            self._note(wave, 0, math.ceil(NOTED_SECONDS * rate) + chunk)
            stream.write(self._render(wave, 0, min(stream.ahead, last)))
            stream.start()
            while averager.received < end or self._played < wave.samples:
                if stop.is_set():
                    return
                averager.add(stream.read(max(min(chunk, end - averager.received), 1)))
                # Only now is it known that the outputs really played what these samples answer.
                self._played = stream.generated() or self._played
                if averager.received - shift > self._played * (1 + stream.timing.drift) + 4 * chunk:
                    raise InstrumentError(
                        f"{self.settings.outputs} stopped while the inputs ran on and the shot is void, so run "
                        "`labrc bench check`."
                    )
                self._note(wave, self._played, self._played + math.ceil(NOTED_SECONDS * rate) + chunk)
                if stream.written < (upto := min(self._played + stream.ahead, last)):
                    stream.write(self._render(wave, stream.written, upto))
                sure = wave.samples * 2 if self._played >= wave.samples else self._played
                piece = self._readings(wave, channels, *averager.take(sure + shift))
                if averager.received >= end and self._played >= wave.samples:
                    stream.finish()  # before the last piece is stored, which may take a while
                    self._playing = None
                    self._note(wave, last, last)
                if len(piece):
                    yield piece
            stream.clear()  # only now, so that a failure here loses no reading

    def park(self) -> None:
        if not (channels := self._channels):
            return
        if self._playing and self._stream:
            wave, stream, self._playing, self._stream = self._playing, self._stream, None, None
            self._note(wave, *stream.halt(self._played))
        if self._where.away(channels.rests):
            self._disconnect()
            self._ramp_to_rest(channels)

    def close(self) -> None:
        self._disconnect()
        self._channels = None

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterable[Finding]:
        from labrc_drivers.cdaq.checks import diagnose

        assert self._channels
        return diagnose(self._setup.name, self._channels, self._connected(self._channels), self._setup.clock)

    def _connected(self, channels: Channels) -> Stream:
        from labrc_drivers.cdaq.tasks import Stream

        if not self._stream:
            self._stream = Stream(channels, self._setup.clock)
            self._timing = self._stream.timing
        return self._stream

    def _disconnect(self) -> None:
        stream, self._stream, self._playing = self._stream, None, None
        if stream:
            stream.close()

    def _render(self, wave: Waveform, first: int, last: int) -> NDArray[np.float64]:
        """In the order of the output task's rows. The loop-back wire stays at 0 V."""
        assert self._channels
        levels = np.zeros((last - first, len(self._channels.outputs)))
        columns = [wave.schedule.driven.index(name) for name in self._channels.driven]
        levels[:, : len(columns)] = wave.render(first, last)[:, columns]
        return levels

    def _note(self, wave: Waveform, fewest: int, most: int) -> None:
        """Record that between so many samples have been played."""
        assert self._channels
        levels = self._render(wave, max(fewest - 1, 0), max(most, 1))
        if fewest == 0:
            levels = np.vstack([levels if most else levels[:0], list(self._channels.rests.values())])
        self._where.note(self._channels.outputs, levels)

    def _averager(self, wave: Waveform, channels: Channels) -> Averager:
        windows = dict.fromkeys(channels.inputs, min(wave.windows.values(), default=1))
        rails = dict.fromkeys(channels.inputs, settings.FULL_SCALE)
        for name, window in wave.windows.items():
            terminal = wave.schedule.terminals[name]
            scale = min(terminal.full_scale or math.inf, wave.schedule.sense[name].range or math.inf)
            windows[str(terminal.read)] = window
            rails[str(terminal.read)] = min(SATURATED * scale / abs(terminal.gain), settings.FULL_SCALE)
        return Averager(wave.closes, np.array(list(windows.values())), np.array(list(rails.values())))

    def _readings(self, wave: Waveform, channels: Channels, rows: slice, volts: Any, railed: Any) -> Response:
        schedule, row_of = wave.schedule, {channel: row for row, channel in enumerate(channels.inputs)}
        if rows.start == rows.stop:
            return Response()
        levels = schedule.levels[wave.read_rows[rows]]
        for name, terminal in channels.driven.items():
            if terminal.readback:
                self._verify(name, terminal, levels[:, schedule.driven.index(name)], volts[row_of[terminal.readback]])
        read = {name: (row_of[str(t.read)], t.gain) for name in schedule.read for t in [schedule.terminals[name]]}
        return Response(
            wave.closes[rows] / wave.timing.rate,
            {name: volts[row] * gain for name, (row, gain) in read.items()},
            {name: railed[row] for name, (row, _) in read.items()},
            {"rate": wave.timing.rate},
        )

    def _verify(self, name: str, terminal: Any, asked: NDArray[np.float64], seen: NDArray[np.float64]) -> None:
        wrong = np.abs(seen - asked) > TOLERANCE + 0.01 * np.abs(asked)
        if wrong.any():
            self._where.judge(terminal.drive, terminal.readback, follows=False)
            raise InstrumentError(
                f"Terminal {name!r} was set to {asked[wrong][0]:.3g} V on {terminal.drive} but {terminal.readback} "
                f"reads back {seen[wrong][0]:.3g} V, so check that wire and look for a short, or remove `readback` "
                "from the bench file if there is no such wire."
            )
        if np.abs(asked - terminal.rest).max() > 3 * TOLERANCE:
            self._where.judge(terminal.drive, terminal.readback, follows=True)

    def _ramp_to_rest(self, channels: Channels) -> None:
        if not channels.outputs:
            return
        measured: dict[str, float] = {}
        if wires := [terminal.readback for terminal in channels.driven.values() if terminal.readback]:
            with suppress(InstrumentError):  # the outputs may work even so
                measured = channels.measure(wires)
        rest = np.array(list(channels.rests.values()))
        start, seconds, steps = rest.copy(), 0.0, 1
        must_park = self._where.away(channels.rests)
        for column, (name, terminal) in enumerate(channels.driven.items()):
            if terminal.slew != "step":
                start[column] = self._where.best(name, terminal, measured.get(terminal.readback), must_park=must_park)
                volts, rate = abs(start[column] - terminal.rest), terminal.rate
                # No larger than the steps of a shot's own edges, unless the PC could not keep up with those.
                step = min(max(rate / self._timing.rate, min(rate * PARK_STEP, PARK_STEP)), LARGEST_PARK_STEP)
                seconds, steps = max(seconds, volts / rate), max(steps, math.ceil(volts / step))
        with channels.on_demand(start) as write:
            before = start
            for left in range(steps, -1, -1):
                levels = rest + (start - rest) * (left / steps)
                self._where.note(channels.outputs, np.array([before, levels]))
                self._setup.clock.wait_until(self._setup.clock.now() + seconds / steps)
                write(before := levels)
        self._where.note(channels.outputs, rest[None])
