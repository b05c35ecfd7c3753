"""A chassis or a card as an instrument. It never resets a device, since that is an unramped step to 0 V."""

from __future__ import annotations

import logging
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from labrc import Abilities, InstrumentError, Program, Progress, Refused, Schedule, Setup
from labrc.instrument import Experiments, Finding, Resistor, ramp
from labrc.shot import Levels
from labrc_drivers.daq import rates, settings
from labrc_drivers.daq.cards import from_device
from labrc_drivers.daq.channels import Channels, Devices, Scan, by_device
from labrc_drivers.daq.last_levels import LastLevels
from labrc_drivers.daq.playback import Playback, fetch_interval
from labrc_drivers.daq.sampled_playback import SampledPlayback
from labrc_drivers.daq.step_playback import StepPlayback
from labrc_drivers.daq.waveform import LATE_SECONDS, Timing, Waveform
from labrc_drivers.daqmx import check_installed, explained

if TYPE_CHECKING:
    from labrc_drivers.daq.stream import Stream

PARK_STEP = 0.005  # V and s: the coarsest stairs of a slow ramp that the PC times
LARGEST_PARK_STEP = 0.05  # V, however fast the slew limit
STAIR_WRITE_SECONDS = 0.002  # that setting one stair is taken to cost
FASTEST_RATE = 1e7  # samples a second, beyond any of these devices

log = logging.getLogger("labrc.daq")


class DAQ:
    """The analog outputs and inputs of one chassis or one card, on one sample clock."""

    Settings = settings.Settings
    Terminal = settings.Terminal
    abilities = Abilities(own_clock=True, diagnoses=True, samples=True, experiments=True)

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self.settings: settings.Settings = setup.settings
        # Other instruments cannot be nearer to it than its own ticks are to each other.
        self.abilities = replace(self.abilities, start_seconds=max(Abilities.start_seconds, 2 / self.settings.rate))
        self._devices = Devices(setup)
        self.resources = tuple(self._devices.cards)
        self._timing: Timing | None = None  # of shots of steps, once the devices have been asked
        self._channels: Channels | None = None  # while it is open
        self._stream: Stream | None = None
        self._playback: Playback | None = None
        self._measured_lags: dict[float, float | None] = {}  # by rate
        self._needs_loopback = False  # whether only the loop-back wire can tell the lag at a new rate
        self._nearest_rates: dict[tuple[float, Scan], float] = {}  # that the devices have told
        self._readback_failures: list[InstrumentError] = []  # met when the outputs' levels were last read

    def compile(self, track: Schedule) -> Program:
        """Work out how long the track's steps take on the sample clock, and how late a trip may be noticed."""
        channels = self._channels_of(track.terminals)
        timing = self._step_timing(channels)
        wave = None if track.samples else Waveform(track, timing)
        rate = track.samples.rate if track.samples else timing.rate
        late = fetch_interval(track) + LATE_SECONDS + timing.noticed_after / rate
        return Program(
            track,
            track.edge,
            wave.hold if wave else track.hold,
            self.settings.overhead,
            trip_seconds=late,
            blind=wave.blind if wave else False,
            overshoot_seconds=late,
            standstill_seconds=self._standstill_seconds(track) if track.until else 0.0,
            details=wave,
        )

    def nearest_rate(self, rate: float, terminals: Mapping[str, Any], read: Sequence[str]) -> float:
        """The nearest sample rate at which these terminals can be read.

        It comes from the data sheets until the instrument is open, and then from the devices.
        """
        channels = self._channels_of(terminals)
        scan = channels.scan_for_samples(math.inf, read, (), loopback=False)
        fastest, _ = channels.fastest_rate(scan.inputs, channels.outputs)
        if rate > FASTEST_RATE and fastest == math.inf:  # nothing is known of the devices but the file's rate
            return self.settings.rate
        if channels is not self._channels:
            found = rates.nearest(rate, fastest, rates.from_data_sheets(list(map(self._devices.card, scan.inputs))))
        elif (found := self._nearest_rates.get((rate, scan))) is None:
            from labrc_drivers.daq.tasks import rates_of

            with rates_of(channels, scan.inputs) as round_up:
                found = rates.nearest(rate, fastest, round_up)
        if found is None:
            raise Refused(
                f"{channels.modules} have no sample rate at which they can read {', '.join(read)} together. Read fewer "
                "terminals in one shot."
            )
        if channels is self._channels:
            self._nearest_rates[rate, scan] = found
        return found

    def check_installed(self) -> None:
        for device in self.resources:
            check_installed(self._setup.name, device)

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        """Ask the devices what they are, ramp the outputs to rest, and make the tasks. Gives what was found."""
        from labrc_drivers.daq.checks import identify

        devices = self._devices
        with explained(" and ".join(devices.cards)):
            # One that does not answer fails when it is used. Until then, the others can be parked.
            devices.cards |= {name: card for name in devices.cards if (card := from_device(devices.instrument, name))}
            identity = identify(devices)
        self._setup.confirm_identity(identity)
        if identity["simulated"]:
            log.warning("%r is simulated in NI MAX: its readings are a test pattern.", self._setup.name)
        channels = Channels(devices, terminals)
        self._last = LastLevels(self._setup, by_device(channels.outputs))
        self._channels, self._measured_lags, self._nearest_rates = channels, {}, {}
        self._ramp(channels, channels.rests)
        facts = self._connected(channels, channels.scan_for_steps(), channels.rests).facts
        self._needs_loopback = facts["filter_delay"] is None and self.settings.lag is None
        return facts | identity

    def arm(self, program: Program) -> None:
        """Bring the outputs to the shot's start, make the tasks that it needs, and queue its first samples."""
        if not (channels := self._channels):
            raise Refused(f"Instrument {self._setup.name!r} is not open.")
        track, self._playback = program.track, None
        start = dict(zip(track.driven, track.start.tolist(), strict=True))
        self.park(start)  # the first sample must be no step, whatever has happened since the last shot
        if samples := track.samples:
            rate = self.nearest_rate(samples.rate, track.terminals, track.read)  # the same, to its last digit
            scan = channels.scan_for_samples(rate, track.read, track.moving, loopback=self._needs_loopback)
        else:
            scan = channels.scan_for_steps()
        stream = self._connected(channels, scan, channels.levels_at(start))
        if stream.unknown_lag:  # not in `open`, which a rescue needs to succeed
            from labrc_drivers.daq.checks import unknown_lag

            raise Refused(unknown_lag(self._setup.name, stream))
        if samples:
            self._playback = SampledPlayback(track, channels, stream, self._last, self._setup.clock)
        else:
            wave = program.details if program.details.timing == stream.timing else Waveform(track, stream.timing)
            self._playback = StepPlayback(wave, channels, stream, self._last, self._setup.clock)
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

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterator[Finding]:
        from labrc_drivers.daq import checks

        name, channels = self._setup.name, self._channels
        assert channels
        yield from checks.readback_at_opening(name, self._readback_failures)
        stream = self._connected(channels, channels.scan_for_steps(), channels.rests)
        yield from checks.diagnose(name, channels, stream, self._setup.clock)
        if channels.input_of and channels.output_of:
            read, driven = list(channels.input_of)[:1], list(channels.output_of)[:1]
            scan = channels.scan_for_samples(stream.timing.rate, read, driven, loopback=self._needs_loopback)
            yield from checks.counter(name, self._connected(channels, scan, channels.rests))

    def experiments(self, resistor: Resistor) -> Experiments:
        from labrc_drivers.daq.experiments import StreamExperiments

        channels = self._channels or Channels(self._devices, resistor.terminals)
        return StreamExperiments(channels, resistor, self._setup.clock, self._disconnect).all()

    def _channels_of(self, terminals: Mapping[str, Any]) -> Channels:
        open_ones = self._channels
        return open_ones if open_ones and open_ones.terminals == terminals else Channels(self._devices, terminals)

    def _step_timing(self, channels: Channels) -> Timing:
        """The timing of shots of steps. It is an estimate from the data sheets, until the devices have been asked."""
        if self._timing and channels is self._channels:
            return self._timing
        scan = channels.scan_for_steps()
        cards = list(map(self._devices.card, scan.inputs))
        rate = rates.from_data_sheets(cards)(scan.rate * (1 - rates.ROUNDING)) or scan.rate
        return self._timing or Timing(max(rate, scan.rate), max(card.delay for card in cards))

    def _connected(self, channels: Channels, scan: Scan, levels: Mapping[str, float]) -> Stream:
        """The stream for this scan, which is made anew unless the present one has the same scan.

        `levels` is where the outputs are. They stay there if the lag has to be measured.
        """
        from labrc_drivers.daq.stream import Stream

        if not (self._stream and self._stream.scan == scan):
            self._disconnect()
            self._stream = Stream(channels, scan, self._setup.clock, levels, self._measured_lags.get(scan.rate))
            self._measured_lags[scan.rate] = self._stream.measured_lag
            self._timing = self._timing if scan.sampled else self._stream.timing
        return self._stream

    def _disconnect(self) -> None:
        stream, self._stream = self._stream, None
        if stream:
            stream.close()

    def _largest_stair(self, terminal: Any) -> float:
        """The largest stair, in volts, of a ramp that parks this terminal.

        It is no larger than the steps of a shot's own edges, unless the PC could not keep up with those.
        """
        rate = terminal.rate
        step = min(
            max(rate / (self._timing or self.settings).rate, min(rate * PARK_STEP, PARK_STEP)), LARGEST_PARK_STEP
        )
        return step if rate < math.inf else math.inf

    def _standstill_seconds(self, track: Schedule) -> float:
        """How long the outputs may stand still when a condition ends this track.

        A halt freezes the outputs while the tasks for the read-back and the ramp are made. Stairs cost time too.
        """
        reach = np.abs(track.levels - track.baseline).max(axis=0)
        stairs = reach / [self._largest_stair(track.terminals[name]) for name in track.driven]
        return 3 * self.settings.overhead + STAIR_WRITE_SECONDS * math.ceil(stairs.max(initial=0.0))

    def _ramp(self, channels: Channels, targets: Mapping[str, float]) -> None:
        """Bring the outputs to these levels from wherever they are found, without the sample clock."""
        from labrc_drivers.daq.tasks import on_demand, read_outputs

        if not channels.outputs:
            return
        seen, self._readback_failures = read_outputs(channels)
        end = [targets[output] for output in channels.outputs]
        start, terminals, count = end.copy(), list(channels.driven.values()), len(channels.driven)
        must_park = self._last.away(channels.rests) or targets != channels.rests
        for column, (name, terminal) in enumerate(channels.driven.items()):
            if terminal.slew != "step":
                output = channels.output_of[name]
                start[column] = self._last.best(name, terminal, output, seen.get(name), must_park=must_park)
        with on_demand(channels, start) as write:
            before = start

            def set_levels(levels: list[float]) -> None:
                nonlocal before
                levels = [*levels, *end[count:]]  # the loop-back wire is no terminal
                self._last.note(channels.outputs, np.array([before, levels]))
                write(np.array(before := levels))

            stairs = list(map(self._largest_stair, terminals))
            ramp(terminals, start[:count], end[:count], self._setup.clock, set_levels, largest_stairs=stairs)
        self._last.note(channels.outputs, np.array([end]))
