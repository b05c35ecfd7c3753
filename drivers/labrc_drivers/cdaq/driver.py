"""The CompactDAQ as an instrument. It never resets a module, since that is an unramped step to 0 V."""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc import Abilities, InstrumentError, Program, Progress, Refused, Schedule, Setup
from labrc.instrument import Finding, ramp
from labrc.shot import Levels
from labrc_drivers.cdaq import settings
from labrc_drivers.cdaq.last_levels import LastLevels
from labrc_drivers.cdaq.playback import Playback, fetch_interval
from labrc_drivers.cdaq.waveform import LATE_SECONDS, Timing, Waveform
from labrc_drivers.daqmx_errors import explained

if TYPE_CHECKING:
    from labrc_drivers.cdaq.tasks import Channels, Stream

PARK_STEP = 0.005  # V and s: the coarsest stairs of a slow ramp that the PC times
LARGEST_PARK_STEP = 0.05  # V, however fast the slew limit
STAIR_WRITE_SECONDS = 0.002  # that setting one stair is taken to cost


class CompactDAQ:
    """An analog output and an analog input module in one CompactDAQ chassis, on one sample clock."""

    Settings = settings.Settings
    Terminal = settings.Terminal
    abilities = Abilities(own_clock=True, diagnoses=True)

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.settings: settings.Settings = setup.settings
        # Other instruments cannot be nearer to it than its own ticks are to each other.
        self.abilities = replace(self.abilities, start_seconds=max(Abilities.start_seconds, 2 / self.settings.rate))
        self.resources = (self.settings.outputs, self.settings.inputs)
        self._timing = Timing(self.settings.rate, delay=1.5)  # an estimate, until the module has been asked
        self._channels: Channels | None = None
        self._stream: Stream | None = None
        self._playback: Playback | None = None
        self._measured_lag: float | None = None

    def compile(self, track: Schedule) -> Program:
        settings.users_of(self._setup.name, self.settings, track.terminals)
        wave = Waveform(track, self._timing)
        late = fetch_interval(track) + LATE_SECONDS + self._timing.noticed_after / self._timing.rate
        return Program(
            track,
            track.edge,
            wave.hold,
            self.settings.overhead,
            trip_seconds=late,
            blind=wave.blind,
            overshoot_seconds=late,
            standstill_seconds=self._standstill_seconds(track) if track.until else 0.0,
            details=wave,
        )

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        from labrc_drivers.cdaq.checks import identify
        from labrc_drivers.cdaq.tasks import Channels

        with explained(self.settings.outputs):
            identity = identify(self.settings)
        if identity["outputs"]["serial"] is not None:
            self._setup.confirm_identity({"outputs": identity["outputs"]})
        self._last, self._measured_lag = LastLevels(self._setup), None
        self._channels = channels = Channels(self._setup.name, self.settings, terminals)
        self._ramp(channels, channels.rests)
        return self._connected(channels, channels.rests).facts | identify(self.settings)

    def arm(self, program: Program) -> None:
        if not (channels := self._channels):
            raise Refused("The cDAQ is not open.")
        track, self._playback = program.track, None
        start = dict(zip(track.driven, track.start.tolist(), strict=True))
        self.park(start)  # the first sample must be no step, whatever has happened since the last shot
        stream = self._connected(channels, channels.levels_at(start))
        if not stream.lag_is_known:  # not in `open`, which a rescue needs to succeed
            from labrc_drivers.cdaq.checks import unknown_lag

            raise Refused(unknown_lag(self._setup.name, self.settings))
        wave = program.details if program.details.timing == stream.timing else Waveform(track, stream.timing)
        self._playback = Playback(wave, channels, stream, self._last, self._setup.clock)
        self._playback.arm()

    def start(self, leader: float | None) -> float:
        assert self._playback, "it has been armed"
        return self._playback.start()

    def fetch(self) -> Progress:
        return self._playback.fetch() if self._playback else Progress(finished=True)

    def halt(self) -> None:
        if self._playback and self._playback.playing:
            self._stream = None  # halting closes it
            self._playback.halt()

    def park(self, baseline: Levels) -> None:
        if not (channels := self._channels):
            return
        self.halt()
        if self._last.away(levels := channels.levels_at(baseline)):
            self._disconnect()
            self._ramp(channels, levels)

    def close(self) -> None:
        self._channels = self._playback = None
        self._disconnect()

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterable[Finding]:
        from labrc_drivers.cdaq.checks import diagnose

        channels = self._channels
        assert channels
        return diagnose(self._setup.name, channels, self._connected(channels, channels.rests), self._setup.clock)

    def _connected(self, channels: Channels, levels: Mapping[str, float]) -> Stream:
        """`levels` is where the outputs are. They stay there if the lag has to be measured."""
        from labrc_drivers.cdaq.tasks import Stream

        if not self._stream:
            self._stream = Stream(channels, self._setup.clock, levels, self._measured_lag)
            self._timing, self._measured_lag = self._stream.timing, self._stream.measured_lag
        return self._stream

    def _disconnect(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _largest_stair(self, terminal: Any) -> float:
        """In parking: no larger than the steps of a shot's own edges, unless the PC could not keep up with those."""
        rate = terminal.rate
        step = min(max(rate / self._timing.rate, min(rate * PARK_STEP, PARK_STEP)), LARGEST_PARK_STEP)
        return step if rate < math.inf else math.inf

    def _standstill_seconds(self, track: Schedule) -> float:
        """A halt freezes the outputs while the tasks for the read-back and the ramp are made. Stairs cost time too."""
        reach = np.abs(track.levels - track.baseline).max(axis=0)
        stairs = reach / [self._largest_stair(track.terminals[name]) for name in track.driven]
        return 3 * self.settings.overhead + STAIR_WRITE_SECONDS * math.ceil(stairs.max(initial=0.0))

    def _ramp(self, channels: Channels, targets: Mapping[str, float]) -> None:
        """Bring the outputs to these levels from wherever they are found, without the sample clock."""
        if not channels.outputs:
            return
        measured: dict[str, float] = {}
        if wires := [terminal.readback for terminal in channels.driven.values() if terminal.readback]:
            with suppress(InstrumentError):  # the outputs may work even so
                measured = channels.measure(wires)
        end = [targets[output] for output in channels.outputs]
        start, terminals, count = end.copy(), list(channels.driven.values()), len(channels.driven)
        must_park = self._last.away(channels.rests) or targets != channels.rests
        for column, (name, terminal) in enumerate(channels.driven.items()):
            if terminal.slew != "step":
                start[column] = self._last.best(name, terminal, measured.get(terminal.readback), must_park=must_park)
        with channels.on_demand(start) as write:
            before = start

            def set_levels(levels: list[float]) -> None:
                nonlocal before
                levels = [*levels, *end[count:]]  # the loop-back wire is no terminal
                self._last.note(channels.outputs, np.array([before, levels]))
                write(np.array(before := levels))

            stairs = list(map(self._largest_stair, terminals))
            ramp(terminals, start[:count], end[:count], self._setup.clock, set_levels, largest_stairs=stairs)
        self._last.note(channels.outputs, np.array([end]))
