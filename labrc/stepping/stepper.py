"""One instrument made of drivers that only set and read, timed by the bench's clock."""

from __future__ import annotations

import math
from collections.abc import Generator, Iterator, Mapping
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any

import numpy as np

from labrc.common.clock import Clock
from labrc.errors import InstrumentError, Refused, explain
from labrc.shot.limits import check_time_away
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule
from labrc.shot.terminal import Terminal
from labrc.stepping.members import Commutator, Member, Reading, Sequencer
from labrc.stepping.segments import GUARD, Ramps, Segment, Step, Timing, segments_of

Line = tuple[str, str]  # a member and its channel. The terminals behind a commutator share one
Pieces = Generator[Response, None, None]

_POLL, _PATIENCE = 0.001, 2.0  # s, in waiting for a step of a sequence to end


class Stepper:
    """Steps end at deadlines, so the time that a call takes does not add up over a shot.

    Where one source alone moves and it has sequences, it is given the whole segment, down to the return to rest. The
    commutator switches only while every routed source rests, and is idle between shots.
    """

    def __init__(self, members: Mapping[str, Any], clock: Clock) -> None:
        self.members: Mapping[str, Member] = members
        self.clock = clock
        switches = [name for name, member in members.items() if getattr(member, "switches", False)]
        if len(switches) > 1:
            raise Refused(f"A bench has one commutator, and {' and '.join(switches)} both have `lines`. Keep one.")
        self._switch = switches[0] if switches else None
        self._commutator: Commutator | None = members[switches[0]] if switches else None
        self._checked: Mapping[str, Terminal] | None = None
        self._terminals: Mapping[str, Terminal] = {}
        self._sources: dict[Line, str] = {}  # the terminal that slews most slowly stands for its line
        self._levels: dict[Line, float] = {}
        self._opened: list[str] = []
        self._sequenced: str | None = None  # the terminal whose sequence is playing
        self._origin = 0.0

    def check(self, schedule: Schedule) -> float:
        if schedule.terminals is not self._checked:
            self._check_wiring(schedule.terminals)
            self._checked = schedule.terminals
        switching = 2 * self._commutator.switching_time if self._commutator else 0.0
        edge, hold = np.zeros((2, len(schedule)))
        for segment in segments_of(schedule, self.members):
            edges, holds = segment.seconds()
            rows = slice(segment.first, segment.first + len(holds))
            # The segment before ends with a return to rest, which belongs to the edge of this one's first row.
            edge[segment.first] += hold[segment.first] + switching * (segment.route is not None)
            edge[rows] += edges
            hold[rows] = holds
        check_time_away(schedule, edge, hold)
        return float(edge.sum() + hold.sum())

    def open(self, terminals: Mapping[str, Terminal]) -> Mapping[str, Any]:
        self._check_wiring(terminals)
        self._terminals, self._levels = terminals, {}
        slowest_last = sorted(terminals, key=lambda name: -terminals[name].rate)
        self._sources = {_line(terminals[name]): name for name in slowest_last if self._drives(terminals[name])}
        identities, failures = {}, dict[str, Exception]()
        for name in self.members:  # one that cannot be reached must not keep the others from rest
            with _noted(failures, name):
                identities[name] = self._connect(name)
        self.park()
        for error in failures.values():
            raise error
        return identities

    def play(self, schedule: Schedule, stop: Event) -> Pieces:
        self._origin, timing = self.clock.now(), Timing()
        for segment in segments_of(schedule, self.members):
            if stop.is_set():
                break
            for name in dict.fromkeys([*segment.driven, *segment.read]):
                for member in self._members_of(self._terminals[name]):
                    self.members[member].configure(name, schedule.sense[name])
            if self._commutator:
                self._commutator.select(segment.route)
            timing.clocks.add("instrument" if segment.sequenced else "PC")
            yield from (self._follow if segment.sequenced else self._step)(segment, stop, timing)
        self.park()
        yield Response(notes=timing.notes())

    def park(self) -> None:
        failures = self._to_rest()
        for name in list(failures):  # a new connection often gets through where the old one has broken
            with _noted(failures, name):
                self.members[name].close()
                self._connect(name)
                del failures[name]
                failures |= self._to_rest(skipped=set(failures))
        # Also after a failure: a source that is stuck away from rest must at least be cut off from the device.
        if self._commutator and self._switch in self._opened:
            with suppress(InstrumentError):  # it gets a second try, like the sources
                self._commutator.select(None)
            with _noted(failures, "the commutator"):
                self._commutator.select(None)
        if failures:
            raise InstrumentError(" ".join(explain(error) for error in failures.values()))

    def close(self) -> None:
        failures: dict[str, Exception] = {}
        self._opened, self._levels, self._sequenced = [], {}, None
        for name, member in self.members.items():
            with _noted(failures, name):
                member.close()
        for error in failures.values():
            raise error

    def _step(self, segment: Segment, stop: Event, timing: Timing) -> Pieces:
        """Time a segment on the PC."""
        clock, terminals = self.clock, segment.schedule.terminals
        watched = any(terminals[name].has_trip for name in segment.read)
        last, began, end = Step((), 0.0), 0.0, 0.0
        waiting: list[Response] = []  # a reading is stored after the next edge, so that the disk cannot delay that
        for step in segment.steps():
            asked = clock.now()
            try:
                self._set(segment.driven, step.levels)
            except Exception:
                yield from waiting
                raise
            now = clock.now()
            timing.add(last, now - began)
            # Lost time is made up, but by no more than a tenth of a step.
            due = max(end + step.seconds, asked + 0.9 * step.seconds) if last.exact else asked + step.seconds
            last, began, end = step, now, due if step.exact else now + (0.0 if step.measured else step.seconds)
            yield from waiting
            waiting = []
            if step.measured and clock.wait_until(max(end - segment.reading_time, now + segment.settle), stop):
                waiting = [self._piece(segment, self._read(segment), clock.now())]
                if watched or not step.exact:
                    yield waiting.pop()
            if not clock.wait_until(end, stop):
                timing.add(step, clock.now() - began, whole=False)
                yield from waiting
                return

    def _follow(self, segment: Segment, stop: Event, timing: Timing) -> Pieces:
        """Give a segment to its source as a sequence, and keep pace with it for the other meters."""
        clock, name, steps = self.clock, str(segment.sequenced), list(segment.steps())
        source: Sequencer = self._member(name)
        self._sequenced = name
        self._distrust(_line(self._terminals[name]))
        source.start(name, [step.levels[0] for step in steps], [step.seconds for step in steps], segment.reads_itself)
        end, points = clock.now(), list[Reading]()
        for number, step in enumerate(steps):
            began, end, readings = end, end + step.seconds, {}
            if step.measured and segment.meters:
                clock.wait_until(max(end - segment.reading_time - GUARD, began + segment.settle), stop)
                if not stop.is_set():
                    readings = self._read(segment)
                if stop.is_set() or clock.now() > end:  # too late: it may belong to the next step
                    late = [key for keys in segment.meters.values() for key in keys]
                    readings = {key: (readings.get(key, (math.nan,))[0], True) for key in late}
            clock.wait_until(end, stop)
            while len(points) <= number:
                points += source.fetch(name)
                if len(points) > number:
                    break
                if stop.is_set():
                    timing.add(step, clock.now() - began, whole=False)
                    return
                if clock.now() > began + 1.01 * step.seconds + _PATIENCE:
                    raise InstrumentError(f"The sequence on {name!r} has stalled. Run the module's self-test.")
                end = clock.now() + _POLL  # the instrument's steps are a little longer than asked
                clock.wait_until(end)
            timing.add(step, end - began)
            if step.measured:
                yield self._piece(segment, readings | ({name: points[number]} if segment.reads_itself else {}), end)
        self._finish()

    def _finish(self) -> None:
        if name := self._sequenced:
            self._sequenced, line = None, _line(self._terminals[name])
            self._levels[line] = self._member(name).finish(name)

    def _to_rest(self, skipped: set[str] | None = None) -> dict[str, Exception]:
        """Ramp all the sources together. Gives the failures by member, having gone on without those."""
        failures: dict[str, Exception] = {}
        if self._sequenced:
            with _noted(failures, self._terminals[self._sequenced].instrument):
                self._finish()
        names = [name for line, name in self._sources.items() if line in self._levels]
        terminals = [self._terminals[name] for name in names]
        rest = [terminal.rest for terminal in terminals]
        ramps = Ramps(terminals, np.array([[self._levels[_line(terminal)] for terminal in terminals], rest]))
        for step in (*ramps.stairs(0), Step(rest, 0.0)):
            for name, terminal, volts in zip(names, terminals, step.levels, strict=True):
                if terminal.instrument not in {*failures, *(skipped or ())}:
                    with _noted(failures, terminal.instrument):
                        self._set([name], [volts])
            self.clock.wait_until(self.clock.now() + step.seconds)
        return failures

    def _set(self, names: list[str], levels: Any) -> None:
        """Those that go to rest are set first, so that two pulses never overlap."""
        terminals = self._terminals
        for name, volts in sorted(zip(names, levels, strict=True), key=lambda pair: pair[1] != terminals[pair[0]].rest):
            line = _line(terminals[name])
            if self._levels[line] != volts:
                self._distrust(line)
                self._member(name).set(name, volts)
                self._levels[line] = volts

    def _distrust(self, line: Line) -> None:
        """A call that fails may still have arrived. With its level a hair off, parking sets this line in any case."""
        self._levels[line] = math.nextafter(self._levels[line], math.inf)

    def _read(self, segment: Segment) -> dict[str, Reading]:
        readings: dict[str, Reading] = {}
        for member, names in segment.meters.items():
            readings.update(zip(names, self.members[member].read(names), strict=True))
        return readings

    def _piece(self, segment: Segment, readings: Mapping[str, Reading], time: float) -> Response:
        """A terminal on another route reads NaN."""
        raw, flags = {}, {}
        for name in segment.schedule.read:
            value, flag = readings.get(name, (math.nan, False))
            raw[name] = np.array([value])
            flags[name] = np.array([flag or abs(value) >= (self._terminals[name].full_scale or math.inf)])
        return Response(np.array([time - self._origin]), raw, flags)

    def _connect(self, name: str) -> Mapping[str, Any]:
        member = self.members[name]
        identity = member.open(self._own(name, self._terminals))
        self._levels |= {line: member.level(terminal) for line, terminal in self._sources.items() if line[0] == name}
        self._opened.append(name)
        return identity

    def _check_wiring(self, terminals: Mapping[str, Terminal]) -> None:
        sharing: dict[Line, dict[int | None, str]] = {}
        for name, terminal in terminals.items():
            if not (members := {terminal.instrument, terminal.reader}) & self.members.keys():
                continue
            if members - self.members.keys():
                raise Refused(f"Terminal {name!r} joins an instrument that has its own clock to one that has none.")
            if terminal.width != 1:
                raise Refused(f"Terminal {name!r} has a width, but its meter gives one value. Remove the key.")
            if terminal.route is not None and not self._commutator:
                raise Refused(f"Terminal {name!r} has a route, but no instrument has commutator `lines`. Add them.")
            if terminal.is_driven:
                routes = sharing.setdefault(_line(terminal), {})
                for route, other in routes.items():
                    if terminal.route in (None, route) or route is None or terminals[other].rest != terminal.rest:
                        raise Refused(
                            f"Terminals {other!r} and {name!r} share channel {terminal.drive} of "
                            f"{terminal.instrument!r}. Give each its own channel, or its own route and the same rest."
                        )
                routes[terminal.route] = name
        for name, member in self.members.items():
            member.check(terminals if name == self._switch else self._own(name, terminals))

    def _own(self, member: str, terminals: Mapping[str, Terminal]) -> dict[str, Terminal]:
        return {name: terminal for name, terminal in terminals.items() if member in self._members_of(terminal)}

    def _member(self, name: str) -> Any:
        return self.members[self._terminals[name].instrument]

    def _drives(self, terminal: Terminal) -> bool:
        return terminal.is_driven and terminal.instrument in self.members

    @staticmethod
    def _members_of(terminal: Terminal) -> list[str]:
        source = [terminal.instrument] if terminal.is_driven else []
        return list(dict.fromkeys(source + ([terminal.reader] if terminal.is_read else [])))


def _line(terminal: Terminal) -> Line:
    return terminal.instrument, str(terminal.drive)


@contextmanager
def _noted(failures: dict[str, Exception], member: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        failures[member] = error
