"""The stepper's members: opening them, setting their outputs, and parking them all together."""

from __future__ import annotations

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

from labrc.common.clock import Clock
from labrc.errors import InstrumentError, Refused, explain
from labrc.instrument.protocol import abilities_of
from labrc.instrument.ramps import ramp
from labrc.shot.routes import held_route
from labrc.shot.schedule import Levels
from labrc.shot.stimulus import Sense
from labrc.shot.terminal import Terminal
from labrc.stepping.members import Commutator, FourWireSource, Member, Reading

Line = tuple[str, str]  # a member and its channel. The terminals behind a commutator share one


class Outputs:
    """Opens, sets and parks the stepper's members, and keeps track of the level of every source.

    The commutator switches only while every routed source is at rest.

    skew: for each member, the longest that it has been set after the first member in one step.
    """

    def __init__(self, members: Mapping[str, Any], clock: Clock) -> None:
        self.members: Mapping[str, Member] = members
        self.clock = clock
        switches = [name for name, member in members.items() if abilities_of(member).switches_routes]
        if len(switches) > 1:
            raise Refused(f"A bench has one commutator, and {' and '.join(switches)} both have `lines`. Keep one.")
        self._switch = switches[0] if switches else None
        self.commutator: Commutator | None = members[switches[0]] if switches else None
        self._four_wire = [member for member in members.values() if isinstance(member, FourWireSource)]
        self.skew: dict[str, float] = {}
        self._terminals: Mapping[str, Terminal] = {}
        self._sources: dict[Line, str] = {}  # the terminal that slews most slowly stands for its line
        self._levels: dict[Line, float] = {}
        self._opened: list[str] = []
        self._lowered: set[str] = set()  # the terminals whose compliance is not the bench file's
        self._sequenced: str | None = None  # the terminal whose sequence is playing

    def check_wiring(self, terminals: Mapping[str, Terminal]) -> None:
        """Refuse a wiring that the members cannot serve, such as two terminals on one channel without routes."""
        sharing: dict[Line, dict[int | None, str]] = {}
        for name, terminal in terminals.items():
            if terminal.width != 1 and terminal.reader in self.members:
                raise Refused(f"Terminal {name!r} has a width, but its meter gives one value. Remove the key.")
            if terminal.route is not None and not self.commutator:
                raise Refused(f"Terminal {name!r} has a route, but no instrument has commutator `lines`. Add them.")
            if self._drives(terminal):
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

    def open(self, terminals: Mapping[str, Terminal]) -> Mapping[str, Any]:
        self.check_wiring(terminals)
        self._terminals, self._levels, self._lowered = terminals, {}, set()
        slowest_last = sorted(terminals, key=lambda name: -terminals[name].rate)
        self._sources = {_line(terminals[name]): name for name in slowest_last if self._drives(terminals[name])}
        identities, failures = {}, dict[str, Exception]()
        for name in self.members:  # one that cannot be reached must not keep the others from rest
            with _noted(failures, name):
                identities[name] = self._connect(name)
        self.park({})
        for error in failures.values():
            raise error
        return identities

    def close(self) -> None:
        failures: dict[str, Exception] = {}
        self._opened, self._levels, self._sequenced = [], {}, None
        for name, member in self.members.items():
            with _noted(failures, name):
                member.close()
        for error in failures.values():
            raise error

    def configure(self, name: str, sense: Sense) -> None:
        self._lowered.add(name)
        for member in self.members_of(self._terminals[name]):
            self.members[member].configure(name, sense)
        if sense.compliance == self._terminals[name].compliance:
            self._lowered.remove(name)

    def use_sense_leads(self, on: bool) -> None:
        for member in self._four_wire:
            member.use_sense_leads(on)

    def set(self, names: Sequence[str], levels: Sequence[float]) -> None:
        """Set these terminals' levels. Those that go to rest are set first, so that two pulses never overlap."""
        terminals, first = self._terminals, None
        for name, level in sorted(zip(names, levels, strict=True), key=lambda pair: pair[1] != terminals[pair[0]].rest):
            member, _ = line = _line(terminals[name])
            if self._levels[line] != level:
                self._distrust(line)
                self.members[member].set(name, level)
                self._levels[line] = level
                first = self.clock.now() if first is None else first
                self.skew[member] = max(self.skew.get(member, 0.0), self.clock.now() - first)

    def start_sequence(self, name: str, levels: Sequence[float], seconds: Sequence[float], read: bool) -> None:
        self._sequenced = name
        self._distrust(_line(self._terminals[name]))
        self._source(name).start(name, levels, seconds, read)

    def fetch_sequence(self, name: str) -> list[Reading]:
        readings: list[Reading] = self._source(name).fetch(name)
        return readings

    def finish_sequence(self) -> None:
        if name := self._sequenced:
            self._sequenced, line = None, _line(self._terminals[name])
            self._levels[line] = self._source(name).finish(name)

    def park(self, baseline: Levels) -> None:
        """Ramp every source to this baseline, restore compliances, and disconnect all routes unless one is held.

        A member that fails is reconnected and tried once more. If it still fails, the others are parked all the same,
        and `InstrumentError` is then raised.
        """
        failures = self._ramp_to(baseline)
        for name in list(failures):  # a new connection often gets through where the old one has broken
            with _noted(failures, name):
                self.members[name].close()
                self._connect(name)
                del failures[name]
                failures |= self._ramp_to(baseline, skipped=list(failures))
        held = {name: self._terminals[name] for name in baseline if name in self._terminals and not failures}
        for name, terminal in self._terminals.items() if not failures else ():
            # The shot may have lowered the compliance of a source that stays connected.
            if name in held or (name in self._lowered and terminal.route is None):
                with _noted(failures, terminal.instrument):
                    self.configure(name, terminal.sense)
        # Also after a failure: a source that is stuck away from rest must at least be cut off from the device.
        route = held_route(self._terminals, {name: baseline[name] for name in held})
        if self.commutator and self._switch in self._opened and route is None:
            with suppress(InstrumentError):  # it gets a second try, like the sources
                self.commutator.select(None)
            with _noted(failures, "the commutator"):
                self.commutator.select(None)
        if failures:
            raise InstrumentError(" ".join(explain(error) for error in failures.values()))

    def members_of(self, terminal: Terminal) -> list[str]:
        """The members that drive or read a terminal. An instrument with its own clock may do the other."""
        used = [terminal.instrument] * terminal.is_driven + [terminal.reader] * terminal.is_read
        return [name for name in dict.fromkeys(used) if name in self.members]

    def _ramp_to(self, baseline: Levels, skipped: Collection[str] = ()) -> dict[str, Exception]:
        """Ramp all the sources together, going on without any member that fails. Returns the failures by member."""
        failures: dict[str, Exception] = {}
        if self._sequenced:
            with _noted(failures, self._terminals[self._sequenced].instrument):
                self.finish_sequence()
        held = {_line(terminal): name for name, terminal in self._terminals.items() if name in baseline}
        names = [held.get(line, name) for line, name in self._sources.items() if line in self._levels]
        terminals = [self._terminals[name] for name in names]

        def set_each(levels: list[float]) -> None:
            for name, terminal, level in zip(names, terminals, levels, strict=True):
                if terminal.instrument not in {*failures, *skipped}:
                    with _noted(failures, terminal.instrument):
                        self.set([name], [level])

        targets = [baseline.get(name, terminal.rest) for name, terminal in zip(names, terminals, strict=True)]
        ramp(terminals, [self._levels[_line(terminal)] for terminal in terminals], targets, self.clock, set_each)
        return failures

    def _distrust(self, line: Line) -> None:
        """Mark a line's level as uncertain, before a call that could fail and still reach the instrument.

        The remembered level is changed in its last bit, so that parking sets this line in any case.
        """
        self._levels[line] = math.nextafter(self._levels[line], math.inf)

    def _connect(self, name: str) -> Mapping[str, Any]:
        member = self.members[name]
        identity = member.open(self._own(name, self._terminals))
        self._levels |= {line: member.level(terminal) for line, terminal in self._sources.items() if line[0] == name}
        self._opened.append(name)
        return identity

    def _own(self, member: str, terminals: Mapping[str, Terminal]) -> dict[str, Terminal]:
        return {name: terminal for name, terminal in terminals.items() if member in self.members_of(terminal)}

    def _source(self, name: str) -> Any:
        return self.members[self._terminals[name].instrument]

    def _drives(self, terminal: Terminal) -> bool:
        return terminal.is_driven and terminal.instrument in self.members


def _line(terminal: Terminal) -> Line:
    return terminal.instrument, str(terminal.drive)


@contextmanager
def _noted(failures: dict[str, Exception], member: str) -> Iterator[None]:
    """Catch any error in the block, and keep it in `failures` under the member's name."""
    try:
        yield
    except Exception as error:
        failures[member] = error
