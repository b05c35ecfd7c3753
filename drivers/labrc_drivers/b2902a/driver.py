"""A Keysight B2902A, or another of its family, as a bench's instrument."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, Self

from pydantic import Field, model_validator

import labrc
from labrc import Abilities, InstrumentError, Program, Refused, Schedule
from labrc.instrument import Experiments, Finding, Resistor
from labrc_drivers.b2902a.lists import APERTURES, B2900Timing, timing_of
from labrc_drivers.b2902a.model import B2900Model, channels_of_model, model_with
from labrc_drivers.b2902a.outputs import B2900Outputs
from labrc_drivers.b2902a.polarity import by_polarity, suits
from labrc_drivers.b2902a.sources import MOST_POINTS, MOST_TRIGGERS
from labrc_drivers.smu import Sampling, SmuSettings, SmuTerminal, SourceMeasureUnit, Timing, Wire, extremes
from labrc_drivers.smu.findings import terminal_findings
from labrc_drivers.smu.planner import added_seconds, plan
from labrc_drivers.smu.remarks import GAPS, WAITING, remarks_on
from labrc_drivers.visa import parse_identity

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

_INTERLOCK_VOLTS = 42.0


class B2902A(SourceMeasureUnit["KeysightB2900"]):
    """The driver of the Keysight B2900 source-measure units.

    Keysight does not say whether it answers for its readings while a list plays, so `open` finds that out.

    Until then it plans for one that does not. That plan works on either kind and is never the quicker one, and the
    levels, compliances and conditions are the same in both, so a run keeps what its dry run has said.
    """

    label = "B2900"
    model: B2900Model = model_with()
    # In a log of a B2912A's USB traffic, a start took 5 ms as a rule and 41 ms at worst.
    abilities = Abilities(
        own_clock=True,
        forces_current=True,
        start_seconds=0.05,
        keeps_readings=True,
        samples=True,
        diagnoses=True,
        experiments=True,
    )
    _found_to_stream: bool | None = None
    _limits_each_polarity = False

    class Settings(SmuSettings):
        low: Literal["ground", "float"] = Field(
            "ground", description='Whether the low terminals are joined to ground inside the instrument, or "float".'
        )
        answers_mid_list: bool | None = Field(
            None,
            description="Whether it gives its readings while a list plays. By default that is tried out at rest, and a "
            "dry run assumes that it does not.",
        )

    class Terminal(SmuTerminal):
        @model_validator(mode="after")
        def _check_channel(self) -> Self:
            is_own_reading = self.read in (False, self.drive) or self.reader != self.instrument
            if type(self.drive) is not int or self.drive not in (1, 2) or not is_own_reading:
                raise ValueError("a B2900 drives and reads on one channel: give drive = 1 and read = 1, or 2 and 2")
            (volts, volts_key), (amperes, amperes_key) = extremes(self)
            if volts > B2902A.model.most_volts:
                raise ValueError(f"a B2900 reaches 210 V: give the {volts_key} in volts")
            if amperes > B2902A.model.most_amperes:
                raise ValueError(f"a B2900 gives at most 3.03 A: give the {amperes_key} in amperes")
            return self

    def compile(self, track: Schedule) -> Program:
        program = super().compile(track)
        if self._streams is None and _may_stream(track):
            caveat = ", unless it turns out to answer mid-list"
            subjects = (WAITING,) if track.samples else (WAITING, GAPS)
            program.remarks = {key: text + caveat * (key in subjects) for key, text in program.remarks.items()}
        return program

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        """Open it, and try out whether it answers mid-list and has a compliance for each polarity.

        After a crash nothing is tried out, since other instruments may be waiting to be parked.
        """
        identity, outputs, stated = super().open(terminals), self._outputs, self.settings.answers_mid_list
        is_wanted = self._found_to_stream is None and stated is not False and not self._was_left_away
        if isinstance(outputs, B2900Outputs) and is_wanted:
            with self.link.talking() as smu:
                self._found_to_stream = outputs.answers_mid_list(smu, self.clock)
        self._limits_each_polarity = False
        if isinstance(outputs, B2900Outputs) and not self._was_left_away:
            with self.link.talking() as smu:
                self._limits_each_polarity = outputs.limits_each_polarity(smu)
        if stated and self._found_to_stream is False:
            raise InstrumentError(
                f"The B2900 {self.name!r} did not give its readings while it was busy. Remove answers_mid_list."
            )
        return identity

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        with self.link.talking() as smu:
            hertz = smu.line_frequency
            high = [name for name, terminal in terminals.items() if extremes(terminal)[0][0] > _INTERLOCK_VOLTS]
            locked = high if high and smu.interlock_open else []
        if self.settings.answers_mid_list is None and (found := self._found_to_stream) is not None:
            text = "It holds its readings back until a list ends, so long shots are cut into short lists."
            if found:
                text = "It answers mid-list. Give answers_mid_list = true, so that dry runs count on that too."
            yield Finding(self.name, "note" if found else "ok", text, {"answers_mid_list": found})
        for name, terminal in terminals.items():
            yield from terminal_findings(name, terminal, hertz)
            if name in locked:
                yield Finding(name, "problem", f"The open interlock stops it at {_INTERLOCK_VOLTS:g} V. Close that.")

    def experiments(self, resistor: Resistor) -> Experiments:
        from labrc_drivers.b2902a.experiments import EXPERIMENTS, B2900Channel
        from labrc_drivers.smu.experiments import experiments_on_resistor

        return experiments_on_resistor(
            EXPERIMENTS, self.name, resistor, partial(self._lend_channel, B2900Channel, resistor)
        )

    @property
    def _streams(self) -> bool | None:
        stated: bool | None = self.settings.answers_mid_list
        return self._found_to_stream if stated is None else stated

    def _opener(self) -> Callable[[str], KeysightB2900]:
        from labrc_drivers.b2902a.smu import KeysightB2900

        return lambda library: KeysightB2900(self.settings.address, backend=library, timeout=self.settings.timeout)

    def _identify(self, smu: KeysightB2900) -> dict[str, str]:
        found = parse_identity(answer := smu.identify())
        if not channels_of_model(found.get("model", "")):
            raise InstrumentError(f"{self.link.address} answers as {answer!r}, not as a B2900. Correct the address.")
        return found

    def _timing(self, track: Schedule) -> B2900Timing:
        ranging = self.settings.ranging
        if _may_start_apart(track) and (short := track.exact & (track.hold < ranging)).any():
            raise Refused(
                f"On an automatic range a B2900's channels may start up to {ranging:g} s apart, so a step of "
                f"{track.hold[short][0]:g} s on one may miss its place on the other. Fix the range, or lengthen the "
                "step."
            )
        wires = [Wire(name, track.terminals[name], self.model) for name in track.driven]
        is_slow = any(wire.reads_slowly(track.sense[wire.name]) for wire in wires)
        timing = timing_of(track, self.settings.spare + is_slow * ranging, self.model.shortest_timer)
        return replace(timing, ranging=is_slow * ranging, streams=bool(self._streams) and _may_stream(track))

    def _plan(self, track: Schedule) -> Program:
        if self._limits_each_polarity and suits(list(track.terminals.values())):
            (name,) = track.driven
            if found := by_polarity(track, Wire(name, track.terminals[name], self.model)):
                with suppress(Refused):
                    return self._plan_lists(found[0], replace(self._timing(found[0]), sides=found[1]))
        return self._plan_lists(track, self._timing(track))

    def _plan_lists(self, track: Schedule, timing: Timing) -> Program:
        """Plan long lists if it streams, unless the short ones that a dry run plans are safer or quicker."""
        if not timing.streams:
            return plan(track, timing)
        long = None
        with suppress(Refused):
            if len((long := plan(track, timing)).details.entries) == 1:
                return long
        short = plan(track, replace(timing, streams=False))
        if long and (long.returns_by_itself, -added_seconds(long)) >= (short.returns_by_itself, -added_seconds(short)):
            return long
        short.details = replace(short.details, timing=replace(short.details.timing, streams=True))
        short.remarks = remarks_on(track, short.details)
        return short

    def _sampling(self) -> Sampling:
        shortest = self.model.shortest_timer
        return Sampling(shortest, shortest - APERTURES[0], MOST_POINTS, MOST_TRIGGERS)

    def _outputs_for(self, smu: KeysightB2900, terminals: Mapping[str, labrc.Terminal]) -> B2900Outputs:
        name = self.link.identity["model"]
        if max(int(terminal.drive) for terminal in terminals.values()) > channels_of_model(name):
            raise InstrumentError(f"The {name} has one channel, and the bench file uses channel 2. Correct it.")
        self.model = smu.ask_model(name)
        return B2900Outputs((Wire(*entry, self.model) for entry in terminals.items()), self.settings.low[:3].upper())

    def _notes(self, track: Schedule) -> dict[str, Any]:
        return {"channels_synchronised": False} if _may_start_apart(track) else {}


def _may_stream(track: Schedule) -> bool:
    """Whether this track's readings may be fetched while a list plays.

    A condition on steps is judged between lists, since an abort would draw out the pulse that it falls into.
    """
    return not track.until or bool(track.samples)


def _may_start_apart(track: Schedule) -> bool:
    """Whether the two channels may start at different times in this track.

    Keysight promises that two channels start together only on fixed measuring ranges.
    """
    ranging = (track.sense[name].range == 0 and not track.terminals[name].meter for name in track.driven)
    return len(track.moving) == 2 and any(ranging)
