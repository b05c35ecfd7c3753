"""A source-measure unit with its own timers as a bench's instrument: everything but its own commands."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar, Generic, Self, TypeVar

from pydantic import Field, model_validator

import labrc
from labrc import InstrumentError, Program, Progress, Refused, Response, Schedule, Setup
from labrc.common import Clock
from labrc.instrument import Resistor
from labrc.shot import Levels
from labrc_drivers.smu.outputs import Outputs, T
from labrc_drivers.smu.planner import plan
from labrc_drivers.smu.playback import Playback
from labrc_drivers.smu.readings import Key
from labrc_drivers.smu.sampling import Sampling, plan_samples
from labrc_drivers.smu.sense_leads import check_testable, try_sense_leads
from labrc_drivers.smu.stretch import Timing
from labrc_drivers.smu.wire import Model
from labrc_drivers.visa import Link, LinkLost

C = TypeVar("C")


class SmuSettings(labrc.Settings):
    """The keys that every such instrument's table has."""

    address: str = Field(min_length=1, description="The VISA address, over USB, GPIB or LAN.")
    backend: str = Field("", description='The VISA library; "@py" is pyvisa-py, which is also the fallback.')
    timeout: float = Field(3.0, ge=0.1, le=60, description="How long a reply may take, s.")
    spare: float = Field(0.0005, ge=1e-5, le=1, description="How long before its step's end a reading ends, s.")
    ranging: float = Field(
        0.05, ge=0, le=10, description="Added to that on an automatic range, or one under the compliance, s."
    )


class SmuTerminal(labrc.Terminal):
    """The keys that every terminal of such an instrument has."""

    remote_sense: bool = Field(
        False, description="Sense the voltage through a second pair of leads, which are tested before the first shot."
    )

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if self.slew != "step":
            raise ValueError('its lists have sharp edges: give slew = "step" if the sample can take them')
        if not self.compliance:
            raise ValueError(f"give a compliance in {self.compliance_unit}, as in compliance = 100e-6")
        if self.reader == self.instrument and (not self.reads_what_is_limited or self.gain != 1 or self.width != 1):
            raise ValueError("it reads the quantity that it does not force: remove quantity, gain and width")
        if self.remote_sense:
            check_testable(self)
        return self


class SourceMeasureUnit(ABC, Generic[T]):
    """The base of the drivers for source-measure units that have their own timers.

    It plays a shot as stretches on the instrument's timers. A stretch plays to its end even if the PC has died.

    label: what messages call the family, after "a" or "the".
    model: its limits. Those that the class gives apply until the instrument has been asked for its own.
    """

    label: ClassVar[str]
    model: Model

    def __init__(self, setup: Setup) -> None:
        self.name, self.clock, self.record, self.settings = setup.name, setup.clock, setup.record, setup.settings
        self.link: Link[T] = Link(f"the {self.label}", setup, self._opener, self._identify)
        self.resources = (self.link.resource,)
        self._outputs: Outputs[T] | None = None
        self._playback: Playback[T] | None = None
        self._is_set_up = self._has_key = False
        self._sensing: set[str] = set()  # the terminals whose sense leads have been tested, and are in use
        self._left_readings: tuple[str, int, Response] | None = None
        self._unreported: InstrumentError | None = None  # what `halt` has met, for `park` to raise
        # Whether this process or an earlier one may have left it away from rest. It counts while `_outputs` is None.
        self._was_left_away = False

    @abstractmethod
    def _opener(self) -> Callable[[str], T]:
        """Give a function that connects to the instrument, from the VISA library's name. See `Link`."""

    @abstractmethod
    def _identify(self, smu: T) -> Mapping[str, str]:
        """Ask a new connection for its identity, and raise for an instrument of another family. See `Link`."""

    @abstractmethod
    def _timing(self, track: Schedule) -> Timing:
        """The times that the instrument needs for this track. It may also refuse the track."""

    @abstractmethod
    def _outputs_for(self, smu: T, terminals: Mapping[str, labrc.Terminal]) -> Outputs[T]:
        """Make the `Outputs` of these terminals.

        It asks for the `model`, and raises if that lacks a channel. It changes nothing in the instrument.
        """

    @abstractmethod
    def _sampling(self) -> Sampling: ...

    def _plan(self, track: Schedule) -> Program:
        return plan(track, self._timing(track))

    def _notes(self, track: Schedule) -> dict[str, Any]:
        """What else should be stored with this shot."""
        return {}

    def check_installed(self) -> None:
        self.link.check_installed()

    def compile(self, track: Schedule) -> Program:
        self._check_wiring(track.terminals)
        return plan_samples(track, self._sampling(), self._timing) if track.samples else self._plan(track)

    def nearest_rate(self, rate: float, terminals: Mapping[str, labrc.Terminal], read: Sequence[str]) -> float:
        return self._sampling().nearest_rate(rate)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        """Connect, fetch any readings that a crashed run has left, bring the outputs to rest, and give the identity."""
        self._check_wiring(terminals)
        record = self.record.read() if terminals else {}
        self._was_left_away = not self._is_at({}) or bool(record.get("in_use"))
        self._outputs, self._playback, self._is_set_up = None, None, False
        with self.link.talking() as smu:
            if terminals:
                outputs = self._outputs_for(smu, terminals)
                self.model.check(terminals)
                self._outputs = outputs
        if self._outputs:
            self.record.try_write({"in_use": True})
            self._has_key = False
            if "key" in record:
                self._rescue(self._outputs, record["key"])
            with self.link.talking() as smu:
                self._bring_to(smu, self._outputs, {})
        return self.link.identity | {"address": self.link.address}

    def left_readings(self) -> tuple[str, int, Response] | None:
        return self._left_readings

    def arm(self, program: Program) -> None:
        """Load the first stretch of a shot, after testing any sense leads that are not in use yet."""
        if (outputs := self._outputs) is None:
            raise InstrumentError(f"The {self.label} {self.name!r} is not open, or has no terminal in this wiring.")
        if program.track.samples:
            program = replace(program.details, label=program.label)
        self._playback = None
        self._remember(None)
        for wire in outputs.wires:
            if getattr(wire.terminal, "remote_sense", False) and wire.name not in self._sensing:
                levels, outputs.levels = outputs.levels, None
                with self.link.talking() as smu:
                    try_sense_leads(wire.name, wire.terminal, partial(outputs.spot, smu, wire))
                    outputs.use_four_wires(smu, wire, True)
                outputs.levels = levels
                self._sensing.add(wire.name)
        self._playback = Playback(program, outputs, self.link, self.clock, self.settings.ranging, self._remember)
        self._playback.notes |= self._notes(program.track)
        self._playback.arm()

    def start(self, leader: float | None) -> float:
        assert self._playback, "it has been armed"
        return self._playback.start()

    def fetch(self) -> Progress:
        if not (playback := self._playback):
            return Progress(finished=True)
        try:
            return playback.fetch()
        except LinkLost as error:
            playback.is_playing = False
            if playback.track.guard:  # connecting anew takes time, and the other instruments must be halted first
                raise
            with suppress(InstrumentError):
                self.park({})
            state = "The outputs are at rest." if self._is_at({}) else playback.unattended_end()
            raise LinkLost(f"{error} {state} If a run was cut short, `labrc resume` carries it on.") from error

    def halt(self) -> None:
        """End a shot that is playing, and go to the baseline at once.

        An abort alone would leave a pulse on while other instruments park.
        """
        if (playback := self._playback) and playback.is_playing:
            playback.is_playing = False
            try:
                self.park(playback.track.held)
            except LinkLost:
                pass  # `park` comes next, and tries again
            except InstrumentError as error:
                self._unreported = error

    def park(self, baseline: Levels) -> None:
        """Bring the outputs to this baseline.

        It returns only if the last stretch was seen to end there, or the outputs have been measured there.

        After a failed `open` it raises too, unless labrc last left this instrument at rest, or has never used it.
        """
        if not (outputs := self._outputs):
            if self._was_left_away:
                raise InstrumentError(
                    f"The {self.label} at {self.link.address} is not open, and has not been seen at rest."
                )
            return
        outputs.forget()
        unreported, self._unreported = self._unreported, None
        needs_restoring = outputs.lowered or (self._sensing and not baseline)
        if not self._is_at(baseline) or (needs_restoring and self.link.instrument):
            self._park(outputs, {} if unreported else baseline)
        if unreported:
            raise unreported

    def close(self) -> None:
        self._was_left_away = not self._is_at({})
        outputs, self._outputs, self._playback = self._outputs, None, None
        try:
            if outputs and not self._was_left_away:
                self.record.try_write({})
                with self.link.talking() as smu:
                    outputs.follow(smu, outputs.levels_at({}))
                    self._stop_sensing(smu, outputs)
                    outputs.switch_off(smu)
        finally:
            self.link.close()

    @contextmanager
    def _lend_channel(self, channel: Callable[[T, Any, Resistor, Clock], C], resistor: Resistor) -> Iterator[C]:
        """Lend the resistor's channel to an experiment, and park it afterwards.

        The experiment may change any setting, so the instrument is then taken over anew.
        """
        assert self._outputs, "it is open, and has the resistor"
        self._outputs.levels, self._is_set_up = None, False
        try:
            with self.link.talking() as smu:
                yield channel(smu, self._outputs, resistor, self.clock)
        finally:
            self.park({})

    def _remember(self, key: Key | None) -> None:
        """Store the key to the readings in the instrument, for use after a crash. None erases the stored key."""
        if key or self._has_key:
            self.record.try_write({"in_use": True} | ({"key": key.to_json()} if key else {}))
        self._has_key = bool(key)

    def _rescue(self, outputs: Outputs[T], stored: Mapping[str, Any]) -> None:
        """Fetch the readings that the last user left in the instrument, by their `stored` key.

        It tries only once, and a failure must not keep the outputs from rest.
        """
        with suppress(InstrumentError), self.link.talking() as smu:
            key = Key.from_json(stored)
            if key.rails.keys() == {wire.name for wire in outputs.wires}:
                outputs.abort(smu, outputs.levels_at({}))
                self._left_readings = (
                    key.label,
                    key.number,
                    key.kept_of(key.all_of(outputs.wires, outputs.readings(smu, 0))),
                )

    def _is_at(self, baseline: Levels) -> bool:
        outputs = self._outputs
        return outputs.levels == outputs.levels_at(baseline) if outputs else not self._was_left_away

    def _park(self, outputs: Outputs[T], baseline: Levels) -> None:
        was_connected = self.link.instrument is not None
        try:
            with self.link.talking() as smu:
                self._bring_to(smu, outputs, baseline)
        except LinkLost:
            if not was_connected:
                raise
            with self.link.talking() as smu:  # the old connection may have died unnoticed, and a new one may work
                self._bring_to(smu, outputs, baseline)

    def _bring_to(self, smu: T, outputs: Outputs[T], baseline: Levels) -> None:
        if not self._is_set_up:
            self._sensing.clear()
            outputs.take_over(smu)
            self._is_set_up = True
        if not self._is_at(baseline):
            outputs.abort(smu, levels := outputs.levels_at(baseline))
            if self._playback:
                self._playback.keep_readings(smu)
            self._remember(None)  # what follows may put other readings in their place
            outputs.confirm_levels(smu, levels)
        if not baseline:
            self._stop_sensing(smu, outputs)
        outputs.restore_limits(smu)

    def _stop_sensing(self, smu: T, outputs: Outputs[T]) -> None:
        """Go back to two wires, since the outputs are parked and the probes may be lifted next."""
        for wire in outputs.wires:
            if wire.name in self._sensing:
                outputs.use_four_wires(smu, wire, False)
                self._sensing.remove(wire.name)

    def _check_wiring(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        for name, terminal in terminals.items():
            if terminal.instrument != self.name:
                raise Refused(
                    f"A {self.label} reads only what it drives, so it cannot be the meter of {name!r}. Name another."
                )
        if len({terminal.drive for terminal in terminals.values()}) < len(terminals):
            raise Refused(
                f"The terminals {', '.join(terminals)} share a channel of the {self.label}. Give each its own."
            )
