"""A Keysight B2902A, or another of its family, as a bench's instrument."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

import labrc
from labrc import Abilities, InstrumentError, Program, Progress, Refused, Schedule, Setup
from labrc.instrument import Finding
from labrc.shot import Levels
from labrc_drivers.b2902a.lists import to_program
from labrc_drivers.b2902a.model import Model, Wire, channels_of_model, extremes
from labrc_drivers.b2902a.outputs import Outputs
from labrc_drivers.b2902a.playback import Playback
from labrc_drivers.visa import Link, LinkLost, parse_identity

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

_INTERLOCK_VOLTS = 42.0


class B2902A:
    """Both channels play lists on the instrument's own timer. A list plays to its end even if the host has died."""

    # In a log of a B2912A's USB traffic, a start took 5 ms as a rule and 41 ms at worst.
    abilities = Abilities(own_clock=True, forces_current=True, start_seconds=0.05, diagnoses=True)

    class Settings(labrc.Settings):
        address: str = Field(min_length=1, description="The VISA address, over USB, GPIB or LAN.")
        backend: str = Field("", description='The VISA library; "@py" is pyvisa-py, which is also the fallback.')
        timeout: float = Field(3.0, ge=0.1, le=60, description="How long a reply may take, s.")
        spare: float = Field(0.0005, ge=1e-5, le=1, description="How long before its step's end a reading ends, s.")
        ranging: float = Field(
            0.05, ge=0, le=10, description="Added to that on an automatic range, or one under the compliance, s."
        )
        low: Literal["ground", "float"] = Field(
            "ground", description='Whether the low terminals are joined to ground inside the instrument, or "float".'
        )

    class Terminal(labrc.Terminal):
        @model_validator(mode="after")
        def _check_channel(self) -> Self:
            is_own_reading = self.read in (False, self.drive) or self.reader != self.instrument
            if type(self.drive) is not int or self.drive not in (1, 2) or not is_own_reading:
                raise ValueError("a B2900 drives and reads on one channel: give drive = 1 and read = 1, or 2 and 2")
            if self.slew != "step":
                raise ValueError('a B2900\'s lists have sharp edges: give slew = "step" if the sample can take them')
            if not self.compliance:
                raise ValueError("give a compliance in amperes, at most 3.03, as in compliance = 100e-6")
            (volts, volts_key), (amperes, amperes_key) = extremes(self)
            if volts > Model.most_volts:
                raise ValueError(f"a B2900 reaches 210 V: give the {volts_key} in volts")
            if amperes > Model.most_amperes:
                raise ValueError(f"a B2900 gives at most 3.03 A: give the {amperes_key} in amperes")
            if self.reader == self.instrument and (not self.reads_what_is_limited or self.gain != 1 or self.width != 1):
                raise ValueError("a B2900 reads the quantity that it does not force: remove quantity, gain and width")
            return self

    def __init__(self, setup: Setup) -> None:
        self.name, self.clock, self.record = setup.name, setup.clock, setup.record
        self.settings: B2902A.Settings = setup.settings
        self.link = Link("the B2900", setup, self._opener, self._identify)
        self.resources = (self.link.resource,)
        self._model = Model()
        self._outputs: Outputs | None = None
        self._playback: Playback | None = None
        self._is_set_up = False
        self._unreported: InstrumentError | None = None  # what `halt` has met, for `park` to raise
        self._was_left_away = False  # by this process or an earlier one. It counts while there are no `_outputs`

    def compile(self, track: Schedule) -> Program:
        self._check_wiring(track.terminals)
        ranging = self.settings.ranging
        wires = [Wire(name, track.terminals[name], self._model) for name in track.driven]
        is_slow = any(wire.reads_slowly(track.sense[wire.name]) for wire in wires)
        program = to_program(track, self.settings.spare + is_slow * ranging, self._model.shortest_timer)
        if _may_start_apart(track) and (short := track.exact & (track.hold < ranging)).any():
            raise Refused(
                f"On an automatic range a B2900's channels may start up to {ranging:g} s apart, so a step of "
                f"{track.hold[short][0]:g} s on one may miss its place on the other. Fix the measuring range, or "
                "lengthen the step."
            )
        return program

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._check_wiring(terminals)
        self._was_left_away = not self._is_at({}) or bool(terminals and self.record.read().get("in_use"))
        self._outputs, self._playback, self._is_set_up = None, None, False
        with self.link.talking() as smu:
            model = self.link.identity["model"]
            if max((int(terminal.drive) for terminal in terminals.values()), default=1) > channels_of_model(model):
                raise InstrumentError(f"The {model} has one channel, and the bench file uses channel 2. Correct it.")
            if terminals:
                self._model = smu.ask_model(model)
                self._model.check(terminals)
                self._outputs = Outputs(terminals, self._model, self.settings.low[:3].upper())
                self.record.try_write({"in_use": True})
                self._bring_to(smu, self._outputs, {})
        return self.link.identity | {"address": self.link.address}

    def arm(self, program: Program) -> None:
        if self._outputs is None:
            raise InstrumentError(f"The B2900 {self.name!r} is not open, or has no terminal in this wiring.")
        self._playback = Playback(program, self._outputs, self.link, self.clock, self.settings.ranging)
        if _may_start_apart(program.track):
            self._playback.notes["channels_synchronised"] = False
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
            raise LinkLost(f"{error} {state} `labrc resume` carries the run on.") from error

    def halt(self) -> None:
        """An abort alone would leave a pulse on while other instruments park, so it goes to the baseline at once."""
        if (playback := self._playback) and playback.is_playing:
            playback.is_playing = False
            try:
                self.park(playback.track.held)
            except LinkLost:
                pass  # `park` comes next, and tries again
            except InstrumentError as error:
                self._unreported = error

    def park(self, baseline: Levels) -> None:
        """It returns only if the last list was seen to end there, or the outputs have been measured there.

        After a failed `open` it raises too, unless labrc last left this instrument at rest, or has never used it.
        """
        if not (outputs := self._outputs):
            if self._was_left_away:
                raise InstrumentError(f"The B2900 at {self.link.address} is not open, and has not been seen at rest.")
            return
        outputs.forget()
        unreported, self._unreported = self._unreported, None
        if not self._is_at(baseline) or (outputs.lowered and self.link.instrument):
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
                    outputs.switch_off(smu)
        finally:
            self.link.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        with self.link.talking() as smu:
            hertz = smu.line_frequency
            high = [name for name, terminal in terminals.items() if extremes(terminal)[0][0] > _INTERLOCK_VOLTS]
            locked = high if high and smu.interlock_open else []
        for name, terminal in terminals.items():
            limit, unit, cycles = terminal.compliance, terminal.compliance_unit, terminal.integration * hertz
            text = f"Channel {terminal.drive} took a compliance of {limit:g} {unit}, and holds 0 V when it is off."
            yield Finding(name, "ok", text, {"channel": terminal.drive, "compliance": limit})
            if name in locked:
                yield Finding(name, "problem", f"The open interlock stops it at {_INTERLOCK_VOLTS:g} V. Close that.")
            if (
                terminal.is_read
                and terminal.reader == self.name
                and (cycles < 0.99 or abs(cycles - round(cycles)) > 0.01)
            ):
                text = f"It integrates for {cycles:.3g} mains cycles. Give integration = {1 / hertz:.4g} to reject hum."
                yield Finding(name, "note", text, {"line_frequency": hertz})

    def _opener(self) -> Callable[[str], KeysightB2900]:
        from labrc_drivers.b2902a.smu import KeysightB2900

        return lambda library: KeysightB2900(self.settings.address, backend=library, timeout=self.settings.timeout)

    def _identify(self, smu: KeysightB2900) -> dict[str, str]:
        found = parse_identity(answer := smu.identify())
        if not channels_of_model(found.get("model", "")):
            raise InstrumentError(f"{self.link.address} answers as {answer!r}, not as a B2900. Correct the address.")
        return found

    def _is_at(self, baseline: Levels) -> bool:
        outputs = self._outputs
        return outputs.levels == outputs.levels_at(baseline) if outputs else not self._was_left_away

    def _park(self, outputs: Outputs, baseline: Levels) -> None:
        was_connected = self.link.instrument is not None
        try:
            with self.link.talking() as smu:
                self._bring_to(smu, outputs, baseline)
        except LinkLost:
            if not was_connected:
                raise
            with self.link.talking() as smu:  # the old connection may have died unnoticed, and a new one may work
                self._bring_to(smu, outputs, baseline)

    def _bring_to(self, smu: KeysightB2900, outputs: Outputs, baseline: Levels) -> None:
        if not self._is_set_up:
            outputs.take_over(smu)
            self._is_set_up = True
        if not self._is_at(baseline):
            outputs.abort(smu, levels := outputs.levels_at(baseline))
            if self._playback:
                self._playback.keep_readings(smu)
            outputs.see_at(smu, levels)
        outputs.restore_limits(smu)

    def _check_wiring(self, terminals: Mapping[str, labrc.Terminal]) -> None:
        for name, terminal in terminals.items():
            if terminal.instrument != self.name:
                raise Refused(
                    f"A B2900 reads only what it drives, so it cannot be the meter of {name!r}. Name another."
                )
        if len({terminal.drive for terminal in terminals.values()}) < len(terminals):
            raise Refused(
                f"The terminals {', '.join(terminals)} share a channel of the B2900. Give each its own: 1 or 2."
            )


def _may_start_apart(track: Schedule) -> bool:
    """Keysight promises that two channels start together only on fixed measuring ranges."""
    ranging = (track.sense[name].range == 0 and not track.terminals[name].meter for name in track.driven)
    return len(track.moving) == 2 and any(ranging)
