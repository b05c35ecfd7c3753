"""A Keysight B2902A, or another of its family, as a bench's instrument."""

from __future__ import annotations

import math
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import suppress
from threading import Event
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

import labrc
from labrc import InstrumentError, Refused, Response, Schedule, Setup, Tripped
from labrc.instrument import Finding
from labrc_drivers.b2902a.lists import SourceList, aperture_of, to_lists
from labrc_drivers.b2902a.model import REACH, Model, channels_of_model, least_range
from labrc_drivers.b2902a.outputs import LINE_POINTS, Outputs, current_limit, current_range
from labrc_drivers.visa import Link, LinkLost, parse_identity

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900

# Bits of the status element. Healthy readings have others set.
_COMPLIANCE, _OVERFLOW, _FAULTS = 6, 8192, {8: "over-voltage", 16: "over-current", 32: "overheating"}
_POLL_SECONDS, _LAST_POLL_SECONDS = 0.4, 0.002
# From a log of a B2912A's USB traffic: a line of a list, and the other commands for each channel of a list.
_LINE_SECONDS, _CHANNEL_SECONDS = 0.021, 0.012
_INTERLOCK_VOLTS = 42.0


class B2902A:
    """Both channels play lists on the instrument's own timer. Each list ends at rest, even if the host has died."""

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
            if type(self.drive) is not int or self.drive not in (1, 2) or self.read not in (False, self.drive):
                raise ValueError("a B2900 drives and reads on one channel: give drive = 1 and read = 1, or 2 and 2")
            if self.slew != "step":
                raise ValueError('a B2900\'s lists have sharp edges: give slew = "step" if the sample can take them')
            if not self.compliance or self.compliance > Model.most_amperes:
                raise ValueError("give a compliance in amperes, at most 3.03, as in compliance = 100e-6")
            if max(map(abs, self.span)) > Model.most_volts:
                raise ValueError("a B2900 reaches 210 V: give the range in volts")
            if self.quantity != "current" or self.gain != 1 or self.width != 1 or self.meter:
                raise ValueError("a B2900 reads its own current: remove quantity, gain, width and meter")
            return self

    def __init__(self, setup: Setup) -> None:
        self.name, self.clock, self.record = setup.name, setup.clock, setup.record
        self.settings: B2902A.Settings = setup.settings
        self.link = Link("the B2900", setup, self._opener, self._identify)
        self.resources = (self.link.resource,)
        self._model = Model()
        self._outputs: Outputs | None = None
        self._is_set_up = self._may_be_away = False
        self._table: NDArray[np.float64] | None = None  # the readings of the last list, once they have been fetched
        self._keep_readings = False  # whether parking has to fetch them first
        self._lists: tuple[Schedule, list[SourceList]] | None = None

    def check(self, schedule: Schedule) -> float:
        own = self._own(schedule)
        _check_wiring(own)
        return sum(
            part.seconds + len(own) * (_CHANNEL_SECONDS + _LINE_SECONDS * math.ceil(len(part.levels) / LINE_POINTS))
            for part in self._lists_of(schedule)
        )

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        _check_wiring(terminals)
        self._outputs, self._is_set_up, self._keep_readings, self._lists = None, False, False, None
        self._may_be_away |= bool(terminals and self.record.read().get("in_use"))
        with self.link.talking() as smu:
            model = self.link.identity["model"]
            if max((int(terminal.drive) for terminal in terminals.values()), default=1) > channels_of_model(model):
                raise InstrumentError(f"The {model} has one channel, and the bench file uses channel 2. Correct it.")
            if terminals:
                self._model = smu.ask_model(model)
                self._model.check(terminals)
                self._outputs = Outputs(terminals, self._model, self.settings.low[:3].upper())
                self.record.try_write({"in_use": True})
                self._may_be_away = True
                self._bring_to_rest(smu, self._outputs)
        return self.link.identity | {"address": self.link.address}

    def play(self, schedule: Schedule, stop: Event) -> Generator[Response, None, None]:
        outputs, origin = self._outputs, self.clock.now()
        if outputs is None:
            raise InstrumentError(f"The B2900 {self.name!r} is not open, or has no terminal in this wiring.")
        notes: dict[str, Any] = {"gaps": [], "peak_current": dict.fromkeys(outputs.terminals, 0.0)}
        if self._may_start_apart(schedule):
            notes["channels_synchronised"] = False
        ended, step = origin, None
        for part in self._lists_of(schedule):
            with self.link.talking() as smu:
                outputs.load(smu, schedule, part)
                if stop.is_set():
                    return
                self._may_be_away, self._keep_readings, self._table = True, True, None
                smu.apply(f":INIT:ALL {outputs.listed}")
            started = max(self.clock.now(), ended)
            if step is not None:
                notes["gaps"].append({"after_step": step, "seconds": started - ended})
            ended, step = started + part.seconds, part.last_step
            table, failure = self._see_through(outputs, part, stop)
            yield self._readings(outputs, schedule, part, table, started - origin, notes)
            if failure:
                raise failure
            if stop.is_set():
                return
            self._check_readings(outputs, part, table)

    def park(self) -> None:
        """It returns only if the last list was seen to end, or the outputs have been measured at rest.

        After a failed `open` it raises too, unless labrc last left this instrument at rest, or has never used it.
        """
        if self._outputs:
            self._outputs.forget()
        if not self._may_be_away:
            return
        if not self._outputs:
            raise InstrumentError(f"The B2900 at {self.link.address} is not open, and has not been seen at rest.")
        was_connected = self.link.instrument is not None
        try:
            with self.link.talking() as smu:
                self._bring_to_rest(smu, self._outputs)
        except LinkLost:
            if not was_connected:
                raise
            with self.link.talking() as smu:  # the old connection may have died unnoticed, and a new one may work
                self._bring_to_rest(smu, self._outputs)

    def close(self) -> None:
        outputs, self._outputs = self._outputs, None
        try:
            if outputs and not self._may_be_away:
                self.record.try_write({})
                with self.link.talking() as smu:
                    outputs.switch_off(smu)
        finally:
            self.link.close()

    def diagnose(self, terminals: Mapping[str, labrc.Terminal]) -> Iterator[Finding]:
        with self.link.talking() as smu:
            hertz = smu.line_frequency
            high = [name for name, terminal in terminals.items() if max(map(abs, terminal.span)) > _INTERLOCK_VOLTS]
            locked = high if high and smu.interlock_open else []
        for name, terminal in terminals.items():
            limit, cycles = current_limit(terminal, terminal.sense), terminal.integration * hertz
            text = f"Channel {terminal.drive} took a compliance of {limit:g} A, and holds 0 V when it is off."
            yield Finding(name, "ok", text, {"channel": terminal.drive, "compliance": limit})
            if name in locked:
                yield Finding(name, "problem", f"The open interlock stops it at {_INTERLOCK_VOLTS:g} V. Close that.")
            if terminal.is_read and (cycles < 0.99 or abs(cycles - round(cycles)) > 0.01):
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

    def _bring_to_rest(self, smu: KeysightB2900, outputs: Outputs) -> None:
        if self._is_set_up:
            outputs.abort(smu)
            if self._keep_readings:
                self._keep_readings = False  # one try only, so that a fetch that fails cannot keep the outputs live
                self._table = smu.fetch(outputs.channels)
            outputs.see_rest(smu)
        else:
            outputs.take_over(smu)
        self._is_set_up, self._may_be_away = True, False

    def _own(self, schedule: Schedule) -> dict[str, labrc.Terminal]:
        return {name: terminal for name, terminal in schedule.terminals.items() if terminal.instrument == self.name}

    def _may_start_apart(self, schedule: Schedule) -> bool:
        """Keysight promises that two channels start together only on fixed measuring ranges."""
        moves = dict(zip(schedule.driven, (schedule.levels != schedule.rest).any(axis=0), strict=True))
        own = self._own(schedule)
        return sum(moves[name] for name in own) == 2 and any(schedule.sense[name].range == 0 for name in own)

    def _lists_of(self, schedule: Schedule) -> list[SourceList]:
        if not self._lists or self._lists[0] is not schedule:
            model, ranging = self._model, self.settings.ranging
            slow = any(
                current_range(model, terminal, schedule.sense[name])
                < least_range(model.current_ranges, current_limit(terminal, schedule.sense[name]))
                for name, terminal in self._own(schedule).items()
            )
            lists = to_lists(schedule, self.settings.spare + slow * ranging, model.shortest_timer)
            if self._may_start_apart(schedule) and (short := schedule.exact & (schedule.hold < ranging))[:-1].any():
                raise Refused(
                    f"On an automatic range a B2900's channels may start up to {ranging:g} s apart, so a step of "
                    f"{schedule.hold[short][0]:g} s on one may miss its place on the other. Fix the current range, or "
                    "lengthen the step."
                )
            self._lists = schedule, lists
        return self._lists[1]

    def _see_through(
        self, outputs: Outputs, part: SourceList, stop: Event
    ) -> tuple[NDArray[np.float64], Exception | None]:
        """The readings of a list that has started, however it ends, and what went wrong. Then the outputs rest."""
        failure: Exception | None = None
        try:
            with self.link.talking() as smu:
                if self._wait(smu, outputs, part, stop):
                    self._may_be_away = False
                    self._table = smu.fetch(outputs.channels)
                    smu.apply()
            if self._may_be_away:
                self.park()
            with self.link.talking() as smu:
                outputs.require_on(smu)
        except (InstrumentError, Tripped) as error:
            failure = error
            with suppress(InstrumentError):
                self.park()
                if self._table is None and self._keep_readings:  # the list had ended, so parking erased nothing
                    with self.link.talking() as smu:
                        self._table = smu.fetch(outputs.channels)
        if isinstance(failure, LinkLost):
            state = "Its list ends at rest by itself." if self._may_be_away else "The outputs are at rest."
            failure = LinkLost(f"{failure} {state} `labrc resume` carries the run on.")
        return np.empty((0, len(outputs.channels), 3)) if self._table is None else self._table, failure

    def _wait(self, smu: KeysightB2900, outputs: Outputs, part: SourceList, stop: Event) -> bool:
        """Poll, since a blocking query could not be broken off. False if it was stopped."""
        due = self.clock.now() + part.seconds
        watched = {name: False for name, t in outputs.terminals.items() if t.has_trip}
        while True:
            now = self.clock.now()
            if not self.clock.wait_until(min(now + _POLL_SECONDS, max(due, now + _LAST_POLL_SECONDS)), stop):
                return False
            if smu.is_idle(outputs.channels):
                return True
            if now > due + 1e-3 * part.seconds + part.count * self.settings.ranging + self.settings.timeout:
                raise InstrumentError("The B2900 is still busy long after its list should have ended. Restart it.")
            for name, was_limited in watched.items():
                watched[name] = smu.channels[outputs.numbers[name]].in_compliance
                if watched[name] and was_limited:  # once may be the charging current of an edge
                    raise _tripped(name, outputs.terminals[name])

    @staticmethod
    def _readings(
        outputs: Outputs,
        schedule: Schedule,
        part: SourceList,
        table: NDArray[np.float64],
        offset: float,
        notes: dict[str, Any],
    ) -> Response:
        kept, flagged = part.kept[part.kept < len(table)], _flags(table)
        raw, flags = {}, {}
        for column, (name, terminal) in enumerate(outputs.terminals.items()):
            sense = schedule.sense[name]
            rail = REACH * (current_range(outputs.model, terminal, sense) or current_limit(terminal, sense))
            current = np.nan_to_num(table[:, column, 0], nan=np.nan, posinf=rail, neginf=-rail)
            notes["peak_current"][name] = float(np.fmax.reduce(np.abs(current), initial=notes["peak_current"][name]))
            if name in schedule.read:
                raw[name], flags[name] = current[kept], flagged[kept, column]
        stamps = table[kept, 0, 1] - table[:1, 0, 1]
        return Response(offset + part.delay + aperture_of(schedule) + stamps, raw, flags, notes)

    @staticmethod
    def _check_readings(outputs: Outputs, part: SourceList, table: NDArray[np.float64]) -> None:
        for column, (name, terminal) in enumerate(outputs.terminals.items()):
            for bit, fault in _FAULTS.items():
                if (np.nan_to_num(table[:, column, 2]).astype(np.int64) & bit).any():
                    raise InstrumentError(f"The B2900 reported {fault} on {name!r}. Check the wiring and the sample.")
            if terminal.has_trip and _flags(table)[:, column].any():
                raise _tripped(name, terminal)
        if len(table) != part.count:
            raise InstrumentError(f"The B2900 took {len(table)} of {part.count} readings. Was its front panel used?")
        slip = np.abs(table[:, :, 1] - table[0, :, 1] - part.period * np.arange(part.count)[:, None]).max()
        if slip > part.period / 2:
            raise InstrumentError(
                f"The B2900's readings came up to {slip:.3g} s off their steps, so the shot is void. Lengthen the "
                "steps, or raise `spare` or `ranging` in the bench file."
            )


def _flags(table: NDArray[np.float64]) -> NDArray[np.bool_]:
    status = np.nan_to_num(table[:, :, 2]).astype(np.int64)
    return (status & (_COMPLIANCE | _OVERFLOW | sum(_FAULTS)) != 0) | ~np.isfinite(table[:, :, 0])


def _tripped(name: str, terminal: labrc.Terminal) -> Tripped:
    trip = f"trip_current of {terminal.trip_current:g} A" if terminal.trip_current else "trip_clipping"
    return Tripped(
        f"Terminal {name!r} was in compliance or out of range, which its {trip} forbids. Check the sample for a short, "
        "or lower the voltages."
    )


def _check_wiring(terminals: Mapping[str, labrc.Terminal]) -> None:
    if len({terminal.drive for terminal in terminals.values()}) < len(terminals):
        raise Refused(f"The terminals {', '.join(terminals)} share a channel of the B2900. Give each its own: 1 or 2.")
