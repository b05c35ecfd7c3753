"""What every SCPI instrument has: a table of commands, settings, an error queue and the common commands."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from labrc.common import VirtualClock
from labrc_sim.emulators.scpi.grammar import Kind, Number, ScpiError, Unit, compile_header, only, parse

Handler = Callable[[int, list[str]], Any]  # takes the header's channel number and the arguments
QUEUE_DEPTH = 30
_EVENT_BITS = {1: 32, 2: 16, 4: 4}  # of *ESR?, by the hundreds of an error's number. Any other sets 8


@dataclass(frozen=True)
class _Command:
    header: re.Pattern[str]
    write: Handler | None
    query: Handler | None
    seconds: float


class ScpiInstrument:
    """The base of the emulated instruments that speak SCPI.

    A subclass declares its commands and settings in `__init__`, and overrides the hooks that it needs.

    values: the settings by key, for each channel. Those whose header has no `#` are channel 1's.
    undisturbed: is held from `catch_up` to `changed`, except while waiting. One that plays by itself puts the circuit's
        lock here, so that no other instrument moves the circuit past the moment at which a command acts.
    """

    identity: ClassVar[str]
    channels: int = 1
    query_seconds: ClassVar[float] = 0.002
    write_seconds: ClassVar[float] = 0.001
    reset_seconds: ClassVar[float] = 0.15
    no_error: ClassVar[str] = '+0,"No error"'

    def __init__(self, clock: VirtualClock) -> None:
        self.clock = clock
        self.values: dict[int, dict[str, Any]] = {channel: {} for channel in range(1, self.channels + 1)}
        self.errors: list[ScpiError] = []
        self.closed = False
        self._defaults: dict[str, Any] = {}
        self._commands: list[_Command] = []
        self._found: dict[tuple[str, bool], tuple[Handler, int, float]] = {}
        self._events, self._awaited = 0, False
        self._turn = threading.Condition()
        self.undisturbed = threading.RLock()
        self._add_common_commands()

    def catch_up(self) -> None:
        """Hook: let what has happened up to `clock.now()` happen. It comes before each command."""

    def changed(self) -> None:
        """Hook: act on a change. It comes after each command that is not a query."""

    def busy_until(self) -> float:
        """Hook: the bench time at which all operations will be complete; infinite if a trigger is awaited."""
        return -math.inf

    def reset(self) -> None:
        """Hook: *RST. It leaves the error queue alone."""
        for values in self.values.values():
            values.update(self._defaults)

    def clear_status(self) -> None:
        """Hook: *CLS."""
        self.errors, self._events, self._awaited = [], 0, False

    def number_text(self, value: float) -> str:
        """Hook: how a query gives a real number."""
        return f"{value:+.6E}"

    def register_text(self, value: int) -> str:
        """Hook: how a query gives a status register."""
        return str(value)

    def command(
        self, pattern: str, write: Handler | None = None, query: Handler | None = None, seconds: float | None = None
    ) -> None:
        """Declare a command, by its header and the functions that carry it out and answer its query.

        `query` returns bytes, text, a number or a list of them. `seconds` is how long `write` takes.
        """
        seconds = self.write_seconds if seconds is None else seconds
        self._commands.append(_Command(compile_header(pattern), write, query, seconds))

    def setting(
        self,
        pattern: str,
        key: str,
        kind: Kind,
        before: Callable[[int, Any], object] | None = None,
        seconds: float | None = None,
    ) -> None:
        """Declare a value that can be set and queried.

        `before(channel, value)` may refuse a new value, or change the settings that are tied to it.
        """

        def write(channel: int, arguments: list[str]) -> None:
            value = kind.parse(only(arguments))
            if before:
                before(channel, value)
            self.values[channel][key] = value

        def query(channel: int, arguments: list[str]) -> Any:
            if arguments and not only(arguments).upper().startswith(("MIN", "MAX", "DEF")):
                raise ScpiError(-108)
            return kind.parse(arguments[0]) if arguments else self.values[channel][key]

        self._defaults[key] = kind.default
        for values in self.values.values():
            values[key] = kind.default
        self.command(pattern, write, query, seconds)

    def handle(self, message: str) -> bytes | None:
        """Carry out one line. Gives the answers to its queries, with no terminator. A rejected query has none."""
        answers = []
        with self._turn:
            try:
                for unit in parse(message):
                    try:
                        if (answer := self._carry_out(unit)) is not None:
                            answers.append(answer)
                    except ScpiError as error:
                        if -200 < error.code <= -100:  # after a command error, the rest of the line is lost
                            raise
                        self.note_error(error)
            except ScpiError as error:
                self.note_error(error)
        return b";".join(answers) if answers else None

    def note_error(self, error: ScpiError) -> None:
        self._events |= _EVENT_BITS.get(-error.code // 100, 8)
        if len(self.errors) < QUEUE_DEPTH:
            self.errors.append(error)
        else:
            self.errors[-1] = ScpiError(-350)

    def wait(self, until: Callable[[], float]) -> None:
        """Block this connection until that bench time. Another connection may abort meanwhile, and so move it."""
        self.undisturbed.release()
        try:
            while (end := until()) > self.clock.now() and not self.closed:
                if self.clock.realtime or end == math.inf:
                    self._turn.wait(0.002)
                else:
                    self.clock.wait_until(end)
        finally:
            self.undisturbed.acquire()
        self.catch_up()

    def close(self) -> None:
        """Free whatever is waiting."""
        self.closed = True

    def _carry_out(self, unit: Unit) -> bytes | None:
        handler, channel, seconds = self._find(unit)
        self.clock.sleep(seconds)
        with self.undisturbed:
            self.catch_up()
            if self._awaited and self.busy_until() <= self.clock.now():
                self._events, self._awaited = self._events | 1, False
            answer = handler(channel, unit.arguments)
            if not unit.is_query:
                self.changed()
                return None
        return answer if isinstance(answer, bytes) else self._text(answer).encode()

    def _find(self, unit: Unit) -> tuple[Handler, int, float]:
        if (key := (unit.header, unit.is_query)) not in self._found:
            for command in self._commands:
                handler = command.query if unit.is_query else command.write
                if handler and (match := command.header.fullmatch(unit.header)):
                    if (channel := int(match.groupdict().get("suffix") or 1)) not in self.values:
                        raise ScpiError(-114)
                    self._found[key] = handler, channel, self.query_seconds if unit.is_query else command.seconds
                    break
            else:
                raise ScpiError(-113)
        return self._found[key]

    def _text(self, value: Any) -> str:
        if isinstance(value, list | tuple):
            return ",".join(map(self._text, value))
        return self.number_text(value) if isinstance(value, float) else str(+value if type(value) is bool else value)

    def _add_common_commands(self) -> None:
        masks = {"*ESE": 0, "*SRE": 0}  # which *RST leaves alone

        def take_events(*_: object) -> int:
            events, self._events = self._events, 0
            return events

        def take_errors(count: int) -> str:
            taken, self.errors = self.errors[:count], self.errors[count:]
            return ",".join(f'{error.code:+},"{error}"' for error in taken) or self.no_error

        def status_byte(*_: object) -> int:
            byte = 4 * bool(self.errors) + 32 * bool(self._events & masks["*ESE"])
            return byte + 64 * bool(byte & masks["*SRE"])

        def complete(*_: object) -> int:
            self.wait(self.busy_until)
            return 1

        def add_mask(name: str) -> None:
            byte = Number(0, 0, 255)
            self.command(
                name, lambda _, given: masks.update({name: int(byte.parse(only(given)))}), lambda *_: masks[name]
            )

        self.command("*IDN", query=lambda *_: self.identity)
        self.command("*RST", lambda *_: self.reset(), seconds=self.reset_seconds)
        self.command("*CLS", lambda *_: self.clear_status())
        self.command("*ESR", query=lambda *_: self.register_text(take_events()))
        self.command("*STB", query=lambda *_: self.register_text(status_byte()))
        self.command("*TST", query=lambda *_: 0)
        self.command("*OPC", lambda *_: setattr(self, "_awaited", True), complete)
        self.command("*WAI", complete)
        for name in masks:
            add_mask(name)
        self.command(":SYSTem:ERRor[:NEXT]", query=lambda *_: take_errors(1))
        self.command(":SYSTem:ERRor:ALL", query=lambda *_: take_errors(QUEUE_DEPTH))
        self.command(":SYSTem:ERRor:COUNt", query=lambda *_: len(self.errors))
        self.command(":SYSTem:VERSion", query=lambda *_: "1999.0")
