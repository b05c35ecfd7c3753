"""A DAQ board as a member of the stepper, which switches the commutator and reads voltages."""

from __future__ import annotations

import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from functools import partial
from typing import Any, Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat

import labrc
from labrc import Abilities, InstrumentError, Refused, Sense, Setup
from labrc.instrument import Experiments, Finding, Observation, Resistor
from labrc.stepping import LONGEST_READING, Reading, channels_of
from labrc_drivers.daqmx import ask, check_installed, explained, nidaqmx_for

_LINES = r"port\d+/line(\d+):(\d+)"
_CLIPPED = 0.999  # of the board's own range, which its largest reading may fall just short of


class Board:
    """An NI DAQ board as a commutator and a voltmeter. A terminal's `read` is an analog input, such as "ai0".

    An address is one port write, and the idle code comes between any two others. The board is never reset, since that
    lets the lines float.
    """

    class Settings(labrc.Settings):
        device: str = Field(description="The board's name in NI MAX, such as Dev1.")
        lines: str = Field(
            "", pattern=f"^({_LINES})?$", description="The commutator's address lines, as in port0/line0:4."
        )
        idle: NonNegativeInt = Field(0, description="The code that selects nothing.")
        reference: float | None = Field(
            None, description="The level at which the switches hold an unselected device, V. Routed sources rest at it."
        )
        switch_settle: NonNegativeFloat = Field(0.002, le=0.2, description="Wait after each change of address, s.")
        input_mode: Literal["RSE", "NRSE", "DIFF"] = Field("RSE", description="How the analog inputs are referenced.")
        input_range: PositiveFloat = Field(
            1.0, description="The largest voltage at an analog input, V. A terminal's `full_scale` narrows its own."
        )
        rate: PositiveFloat = Field(20_000.0, description="Samples a second on each analog input.")
        latency: NonNegativeFloat = Field(0.001, description="What one call to the board is taken to cost, s.")

    Terminal = labrc.Terminal

    def __init__(self, setup: Setup) -> None:
        self.name, self.clock, self._confirm_identity = setup.name, setup.clock, setup.confirm_identity
        self.settings: Board.Settings = setup.settings
        self.resources, self.latency = (self.settings.device,), self.settings.latency
        self.abilities = Abilities(switches_routes=bool(self.settings.lines), diagnoses=True, experiments=True)
        self.switching_time = self.settings.switch_settle + self.latency
        match = re.fullmatch(_LINES, self.settings.lines)
        self._lowest, self._highest = (int(match[1]), int(match[2])) if match else (0, 0)
        self._terminals: Mapping[str, labrc.Terminal] = {}
        self._routes: list[int] = []  # of all the terminals behind the commutator
        self._inputs: list[str] = []
        self._rails: dict[str, float] = {}  # for each input, the volts from which a reading is flagged
        self._digital: Any = None
        self._analog: Any = None
        self._code: int | None = None  # on the lines, if known
        self._samples, self._wanted = 0, dict[str, int]()

    def check(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        """Refuse address lines, routes and inputs that this board cannot serve, and note the routes in use."""
        settings, codes = self.settings, 2 ** (self._highest - self._lowest + 1)
        if self.settings.lines and not (self._lowest <= self._highest < 32 and settings.idle < codes):
            raise Refused(f"In [instruments.{self.name}], give `lines` from low to high, and an `idle` that fits them.")
        readers: dict[tuple[str, int | None], str] = {}
        for name, terminal in terminals.items():
            drive, read = channels_of(self.name, terminal)
            if drive or (read and not re.fullmatch(r"ai\d+", read)):
                raise Refused(
                    f'Terminal {name!r}: {self.name!r} drives nothing, and reads inputs such as "ai0". For a card '
                    'that plays waveforms, give it driver = "daq".'
                )
            if self.settings.lines and (terminal.route == settings.idle or (terminal.route or 0) >= codes):
                raise Refused(
                    f"Terminal {name!r} has route {terminal.route}. Give a code from 0 to {codes - 1} that is not the "
                    f"idle one, {settings.idle}."
                )
            if terminal.is_driven and terminal.route is not None and settings.reference not in (None, terminal.rest):
                raise Refused(
                    f"Terminal {name!r} rests at {terminal.rest:g} V, and the switches hold an unselected device at "
                    f"{settings.reference:g} V, so selecting it would disturb it. Set rest = {settings.reference:g}."
                )
            if read and (other := readers.setdefault((read, terminal.route), name)) != name:
                raise Refused(f"Terminals {other!r} and {name!r} both read {read} of {self.name!r}. Correct one.")
        self._routes = sorted({t.route for t in terminals.values() if t.route is not None and settings.lines})
        inputs = {int(read[2:]): name for (read, _), name in readers.items()}
        for number, name in inputs.items():
            if settings.input_mode == "DIFF" and number & 8 and number - 8 in inputs:
                raise Refused(
                    f"Terminal {name!r} reads ai{number}, whose pin is the negative side of ai{number - 8} of terminal "
                    f'{inputs[number - 8]!r} with input_mode = "DIFF". Use ai0 to ai7 and ai16 to ai23.'
                )

    def reading_time(self, senses: Sequence[Sense]) -> float:
        if (seconds := max(map(self._sample_count, senses)) / self.settings.rate) > LONGEST_READING:
            raise Refused(f"{self.name!r} averages for at most {LONGEST_READING:g} s. Shorten the integration time.")
        return seconds + self.latency

    def check_installed(self) -> None:
        check_installed(self.name, self.settings.device)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        """Confirm the board's identity, and make the tasks for its address lines and its inputs."""
        from nidaqmx.constants import LineGrouping

        settings, self._terminals = self.settings, terminals
        self._inputs = list(dict.fromkeys(str(terminal.read) for terminal in terminals.values()))
        self._code, self._samples, nidaqmx = None, 0, nidaqmx_for(self.name)
        with self._explained():
            device = nidaqmx.system.Device(settings.device)
            identity = {"device": settings.device, "model": device.product_type, "serial": f"{device.serial_num:X}"}
            self._confirm_identity(identity)
            if self.settings.lines:
                self._digital = nidaqmx.Task()
                lines = f"{settings.device}/{settings.lines}"
                self._digital.do_channels.add_do_chan(lines, line_grouping=LineGrouping.CHAN_FOR_ALL_LINES)
            self._analog = nidaqmx.Task() if self._inputs else None
        if self._inputs:
            self._open_inputs()
        return identity

    def select(self, route: int | None) -> None:
        wanted = self.settings.idle if route is None else route
        for code in dict.fromkeys([self.settings.idle, wanted]) if wanted != self._code else ():
            if code != self._code:
                self._code = None
                with self._explained():
                    writers = nidaqmx_for(self.name).stream_writers
                    writer = writers.DigitalSingleChannelWriter(self._digital.out_stream, auto_start=True)
                    writer.write_one_sample_port_uint32(code << self._lowest)  # bits keep their place in the port
                self.clock.wait_until(self.clock.now() + self.settings.switch_settle)
                self._confirm_address(code)
                self._code = code

    def configure(self, name: str, sense: Sense) -> None:
        self._wanted[name] = self._sample_count(sense)

    def read(self, names: Sequence[str]) -> list[Reading]:
        """Sample all the inputs together, and give the mean for each of these terminals, and whether it clipped."""
        task, samples = self._analog, max(self._wanted[name] for name in names)
        volts = np.empty((len(self._inputs), samples))
        with self._explained():
            if samples != self._samples:
                self._set_timing(samples)
            task.start()
            try:
                reader = nidaqmx_for(self.name).stream_readers.AnalogMultiChannelReader(task.in_stream)
                reader.read_many_sample(volts, samples, timeout=2.0)
            finally:
                task.stop()
        readings: list[Reading] = []
        for name in names:
            terminal = self._terminals[name]
            own = volts[self._inputs.index(str(terminal.read)), -self._wanted[name] :]
            clipped = np.abs(own).max() >= self._rails[str(terminal.read)]
            readings.append((terminal.gain * float(own.mean()), bool(clipped)))
        return readings

    def close(self) -> None:
        tasks, self._digital, self._analog = (self._digital, self._analog), None, None
        with self._explained():
            for task in filter(None, tasks):
                task.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        """Check the address lines, by selecting each route in turn. One whose address is not right raises.

        That is safe, since every source is at rest.
        """
        if not self._routes:
            return
        for route in [*self._routes, None]:
            self.select(route)
        if self._read_address() is None:
            yield Finding(self.name, "note", "It cannot read its address lines, so a stuck one would go unnoticed.")
        else:
            yield Finding(self.name, "ok", "Its address lines read back the code of every route.")

    def experiments(self, resistor: Resistor) -> Experiments:
        """The acceptance test's experiments, which are made on the first input that it reads."""
        from labrc_drivers.daqmx.overrange import clips_at_its_range
        from labrc_drivers.daqmx_board.experiments import silent_inputs

        reads = [read for terminal in resistor.terminals.values() if (read := channels_of(self.name, terminal)[1])]
        if not reads:
            return dict.fromkeys(["silent-inputs", "no-overrange"], Observation(None, "It reads no terminal."))
        channel = f"{self.settings.device}/{reads[0]}"

        def explaining(experiment: Callable[[], Observation]) -> Observation:
            with self._explained():
                return experiment()

        return {
            "silent-inputs": partial(explaining, lambda: silent_inputs(self.name, channel)),
            "no-overrange": partial(explaining, lambda: clips_at_its_range(channel, self._analog.ai_channels[0])),
        }

    def _open_inputs(self) -> None:
        """Give each input its mode and its own range, and read those back."""
        from nidaqmx.constants import TerminalConfiguration

        settings, mode = self.settings, TerminalConfiguration[self.settings.input_mode]
        for line in self._inputs:
            users = {name: terminal for name, terminal in self._terminals.items() if str(terminal.read) == line}
            volts = min(settings.input_range, max((t.full_scale or math.inf) / abs(t.gain) for t in users.values()))
            with explained(what := f"{settings.device}/{line} (terminal {next(iter(users))!r})"):
                channel = self._analog.ai_channels.add_ai_voltage_chan(
                    f"{settings.device}/{line}", terminal_config=mode, min_val=-volts, max_val=volts
                )
                reach, found_mode = min(channel.ai_max, -channel.ai_min), channel.ai_term_cfg
            if reach < volts * (1 - 1e-6) or found_mode != mode:
                raise InstrumentError(
                    f"{what} has a range of ±{reach:g} V in mode {found_mode.name}, where ±{volts:g} V in {mode.name} "
                    "was asked for. Set `input_range` and `input_mode` to what this board has."
                )
            self._rails[line] = min(volts, _CLIPPED * reach)
        with self._explained():
            self._set_timing(self._sample_count(next(iter(self._terminals.values())).sense))

    def _set_timing(self, samples: int) -> None:
        from nidaqmx import DaqError
        from nidaqmx.constants import AcquisitionType, TaskMode

        timing, rate, self._samples = self._analog.timing, self.settings.rate, 0
        timing.cfg_samp_clk_timing(rate, sample_mode=AcquisitionType.FINITE, samps_per_chan=samples)
        # One converter serves the inputs in turn. The longer each has to settle, the less it shows of the one before.
        with suppress(DaqError):  # a board with a converter for each input has no such setting
            timing.ai_conv_rate = min(timing.ai_conv_rate, 1.1 * rate * len(self._inputs))
        self._analog.control(TaskMode.TASK_COMMIT)  # so that each start is quick
        if not math.isclose(found := timing.samp_clk_rate, rate, rel_tol=0.01):
            raise InstrumentError(
                f"{self.settings.device} would take {found:g} samples a second on each input, not {rate:g}. "
                f"Set rate = {found:g} in [instruments.{self.name}]."
            )
        self._samples = samples

    def _confirm_address(self, code: int) -> None:
        """Raise if the address lines read back another code than this one.

        A line that does not follow would connect another device than the one that is about to be written.
        """
        if (found := self._read_address()) not in (None, code):
            raise InstrumentError(
                f"The commutator was given code {code}, but {self.settings.device}/{self.settings.lines} read "
                f"back {found}. Look for a short on those lines."
            )

    def _read_address(self) -> int | None:
        """The code that is on the address lines, or None on a board that cannot read its outputs."""
        reader = nidaqmx_for(self.name).stream_readers.DigitalSingleChannelReader
        port = ask(lambda: reader(self._digital.in_stream).read_one_sample_port_uint32())
        return None if port is None else (port % 2 ** (self._highest + 1)) >> self._lowest

    def _sample_count(self, sense: Sense) -> int:
        return max(round((sense.integration or 0.0) * self.settings.rate), 2)  # a finite task takes two at least

    def _explained(self) -> AbstractContextManager[None]:
        return explained(f"{self.settings.device} (instrument {self.name!r})")
