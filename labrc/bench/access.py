"""Getting at a rack's instruments: taking them over, opening, parking and closing them, and the guardian's deadline."""

from __future__ import annotations

import logging
import math
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from threading import Event
from typing import TYPE_CHECKING, Any

from labrc.bench.environment.watch import EnvironmentWatch
from labrc.bench.rack import Rack
from labrc.errors import InstrumentError, Refused, explain
from labrc.hardware.serials import serials_in
from labrc.instrument.protocol import Instrument, abilities_of
from labrc.shot.schedule import Levels, edge_seconds

if TYPE_CHECKING:
    from labrc.bench.tracks import CompiledShot
    from labrc.hardware.deadline import Deadline
    from labrc.hardware.takeover import Takeover
    from labrc.shot.time_away import TimeAway

log = logging.getLogger(__name__)
_RECONNECTING_SECONDS = 30.0  # how long parking may spend on time-outs and new connections, beside its ramp
_SIGN_OF_LIFE_SECONDS = 0.25


class Access:
    """Takes over, opens, parks and closes the instruments of a rack, and keeps the guardian's deadline up to date.

    origin: the time on the rack's clock that is bench second 0.
    """

    def __init__(self, rack: Rack) -> None:
        self.rack, self.origin = rack, 0.0
        self.environment = EnvironmentWatch(rack)
        self._wiring = ""
        self._opened: list[str] = []
        self.failure: str | None = None  # why the outputs may not be at rest
        self._takeover: Takeover | None = None
        self._deadline: Deadline | None = None
        self._reached = ExitStack()

    @contextmanager
    def taken(self, owner: str) -> Iterator[None]:
        """Be the only user of the instruments, which are parked first if their last user died.

        `owner` says who this is, for whoever finds them taken.
        """
        rack = self.rack
        if not rack.has_hardware:
            yield
            return
        from labrc.hardware.takeover import Takeover  # only where it is needed, since start-up time counts

        if not rack.emulate:
            self._refuse_placeholder_addresses()
        with ExitStack() as stack:
            with _state_writable():
                takeover = Takeover(rack.ownership())
                stack.enter_context(takeover.held(owner, rack.for_note(), rescue))
                stack.enter_context(self._reached).enter_context(self._reachable(resume=takeover.crashed))
            # An emulator's fast clock stands still with the program, so nothing can be overdue on it.
            self._takeover, self._deadline = takeover, takeover.deadline if rack.clock.realtime else None
            self.origin = rack.clock.now()
            rack.identity_listeners.append(takeover.claim)
            try:
                yield
            finally:
                self._takeover = self._deadline = None
                rack.identity_listeners.remove(takeover.claim)
                rack.serials.clear()

    def open(self, wiring: str) -> dict[str, Mapping[str, Any]]:
        """Connect in this wiring, at rest. Gives what each driver says of its instrument."""
        self._wiring = wiring
        if self._takeover:
            self._takeover.opening(wiring, set_points=bool(self.environment.with_a_rest))
        identities = {key: value for name in self.rack.instruments for key, value in self._open(name).items()}
        if self._takeover:
            self.rack.serials.update({name: serials_in(identity) for name, identity in identities.items()})
            self._takeover.opened(self.rack.serials)
        return identities

    def park(self, baseline: Levels) -> None:
        """Halt every instrument, and then bring each to this baseline. One that fails does not stop the others."""
        if not self._opened:
            return
        failures: list[str] = []
        with self._deadline.parking(self._parking_seconds()) if self._deadline else nullcontext() as guardian_was_here:
            if guardian_was_here:
                failures = self._reconnect()
            self._each("halt", lambda instrument: instrument.halt())  # if a failed halt matters, parking fails too
            goal = "reach rest. Check its outputs before touching the sample"
            failures += self._each(goal, lambda instrument: instrument.park({} if guardian_was_here else baseline))
        self.failure = " ".join(failures) or None
        if failures and self._takeover:
            failures.append("The guardian keeps trying after this program has ended.")
        elif guardian_was_here and baseline:
            failures.append("This program stood still, and its guardian has brought the outputs to rest.")
        _report(failures)

    def close(self) -> None:
        """Park, and disconnect."""
        try:
            self.park({})
        finally:
            try:
                _report(self._each("close", lambda instrument: instrument.close()))
            finally:
                self._opened.clear()
                if self._takeover:
                    with suppress(OSError):  # the next open then parks once more, which is harmless
                        self._takeover.closed(self.failure)

    def mount(self, number: int) -> None:
        """Swap the simulated device, if there is one."""
        rack = self.rack
        simulations: list[Any] = list(rack.instruments.values()) if rack.file.simulated else []
        for simulation in [rack.emulation] if rack.emulation else simulations:
            simulation.mount(number)

    def outputs_will_move(self, shot: CompiledShot, time_away: TimeAway) -> None:
        """Tell the guardian when this shot should be over."""
        if deadline := self._deadline:
            deadline.sign_of_life()
            limits = {name: time_away.limits[name] for name in shot.longest_away}
            soonest = min([*limits.values(), time_away.seconds_left(self.rack.clock.now())])
            slack = min((limit - shot.longest_away[name] for name, limit in limits.items()), default=math.inf)
            deadline.begin(shot.seconds, soonest, slack)

    def outputs_are_steady(self, seconds_left: float) -> None:
        """Tell the guardian that a shot is over, and how long `max_away` allows what is still held to stay so."""
        if deadline := self._deadline:
            deadline.end()
            if seconds_left < math.inf:
                deadline.begin(math.inf, seconds_left, 0.0)

    def wait_until(self, time: float, stop: Event) -> None:
        """Sleep on the bench's clock until then, or until `stop` is set.

        It raises `Overdue` after a hang, and `Tripped` if the environment does not let the run go on.
        """
        clock, deadline, environment = self.rack.clock, self._deadline, self.environment
        if not (deadline or environment.gauges):
            clock.wait_until(time, stop)
            return
        while clock.wait_until(
            min(time, clock.now() + _SIGN_OF_LIFE_SECONDS if clock.realtime else environment.due), stop
        ):
            if deadline:
                deadline.sign_of_life()
            environment.attend()
            if clock.now() >= time:
                return

    def rescue(self, wiring: str | None) -> None:
        """Park instruments whose owner has died or hangs, and leave them again.

        With no wiring the owner had closed the outputs, and hands may be on the sample. They are then not even opened,
        and only the environment goes to rest.
        """
        with self._reachable(resume=True), ExitStack() as stack:
            stack.callback(self.environment.rescue)
            if not wiring:
                return
            self._wiring = wiring
            stack.callback(self._store_left_readings)
            stack.callback(self.close)
            if failures := self._open_each():
                raise InstrumentError(" ".join(failures))

    def _store_left_readings(self) -> None:
        """Add to their run file the readings that the instruments still held when their owner died.

        It is called once the outputs are at rest. A failure is only logged, so that it makes nobody doubt that they
        are.
        """
        for name, driver in self.rack.drivers.items():
            try:
                if left := abilities_of(driver).keeps_readings and driver.left_readings():
                    from labrc.runfile.late_readings import add_late_readings

                    if left[0] and (added := add_late_readings(*left)):
                        log.warning("Added to its run the %d readings that %r still held.", added, name)
            except Exception as error:
                log.warning("The readings that %r still held could not be added to the run: %s", name, explain(error))

    def _refuse_placeholder_addresses(self) -> None:
        for name, addresses in self.rack.resources.items():
            for address in filter(lambda address: "<" in address, addresses):
                raise Refused(
                    f"[instruments.{name}] still has the placeholder {address!r}. Put the instrument's own address "
                    "there, or add --emulate to rehearse without it."
                )

    @contextmanager
    def _reachable(self, *, resume: bool) -> Iterator[None]:
        """Give the drivers their records and, if the rack is emulated, the way to their emulators."""
        from labrc.hardware.ownership import file_name, instruments_folder

        rack = self.rack
        with ExitStack() as stack:
            folder = instruments_folder(rack.emulate)
            if rack.emulation:
                folder = stack.enter_context(rack.emulation.running(rack.state_path, resume=resume)).folder
            for name, record in rack.records.items():
                record.move_to(folder / f"{file_name(rack.resources[name][0])}.levels")
            if rack.emulation:
                rack.build(rack.emulation.replaced)
            yield

    def _open(self, name: str) -> Mapping[str, Any]:
        rack = self.rack
        if rack.emulation:
            rack.emulation.terminals = rack.file.wirings[self._wiring]
        self._opened.append(name)
        identity = rack.instruments[name].open(rack.terminals_of(name, self._wiring))
        identities = identity if name in rack.joined else {name: identity}
        for driver, found in identities.items():  # for a driver that has not asked by itself
            rack.confirm_identity(driver, found)
        return identities

    def _open_each(self) -> list[str]:
        """Open every instrument that can be reached, and return a message for each that cannot.

        One instrument that cannot be reached must not keep the others away from rest.
        """
        failures = []
        for name in self.rack.instruments:
            try:
                self._open(name)
            except Exception as error:
                failures.append(explain(error))
        return failures

    def _reconnect(self) -> list[str]:
        """Close and reopen the instruments after the guardian has driven them, and return the failures.

        The guardian has moved the outputs, so what the drivers and the emulators remember of them is wrong.
        """
        for record in self.rack.records.values():
            record.move_to(None)
        if self.rack.emulation:
            self.rack.emulation.stop_writing()
        self._each("close", lambda instrument: instrument.close())
        self._opened.clear()
        self._reached.close()
        self._reached.enter_context(self._reachable(resume=True))
        return self._open_each()

    def _parking_seconds(self) -> float:
        terminals = self.rack.file.wirings[self._wiring]
        ramp = edge_seconds(terminals, {name: t.span[1] - t.span[0] for name, t in terminals.items()})
        return 3 * ramp * len(self._opened) + _RECONNECTING_SECONDS

    def _least_max_away(self, instrument: str) -> float:
        """The shortest `max_away` of an instrument's terminals. Instruments park in turn, the most urgent first."""
        terminals = self.rack.terminals_of(instrument, self._wiring).values()
        return min((terminal.max_away or math.inf for terminal in terminals), default=math.inf)

    def _each(self, goal: str, action: Callable[[Instrument], None]) -> list[str]:
        failures = []
        for name in sorted(self._opened, key=self._least_max_away):
            try:
                action(self.rack.instruments[name])
            except Exception as error:
                failures.append(f"Instrument {name!r} failed to {goal}: {explain(error)}")
        return failures


def rescue(note: Mapping[str, Any]) -> None:
    """Park the instruments of the process that left this note."""
    Access(Rack.from_note(note)).rescue(note["wiring"])


@contextmanager
def _state_writable() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"labrc cannot keep its locks and its record of the outputs: {error}. Free some space there, or set "
            "LABRC_HOME to a folder that you can write to."
        ) from error


def _report(failures: list[str]) -> None:
    """Raise these failures as one `InstrumentError`, together with the text of any error that is being handled.

    A failure that this error already mentions is left out. If none remains, nothing is raised.
    """
    earlier = explain(error_in_hand) if (error_in_hand := sys.exception()) else ""
    if news := [failure for failure in failures if failure not in earlier]:
        raise InstrumentError(" ".join([earlier, *news]).strip())
