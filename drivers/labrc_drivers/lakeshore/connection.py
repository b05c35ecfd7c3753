"""The messages to a Lake Shore, each after the silence that it needs."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from labrc import InstrumentError, Refused, Setup
from labrc_drivers.visa import Link, connection_options, parse_identity

INPUTS = {"335": "AB", "336": "ABCD"}
SLOWEST, FASTEST = 0.1, 100.0  # ramps in K/min, which come in steps of the slowest. A rate of 0 would be a step
ZERO_OF_UNIT = {1: 0.0, 2: 273.15}  # a set point is in the unit that its sensor is shown in: kelvin or Celsius
_QUIET_SECONDS = 0.05  # between a reply and the next message
_REJECTED = 0b110100  # the bits of *ESR? for a command, execution or query error


class Loop(NamedTuple):
    """An output, the input on which it regulates, and the zero of its set point's unit in kelvin."""

    number: int
    sensor: str
    zero: float


class Connection:
    """The link to a Lake Shore.

    It connects when it is first used. `check_model` is then given "335" or "336", and may refuse that.
    """

    def __init__(self, setup: Setup, check_model: Callable[[str], None]) -> None:
        self._settings, self.clock, self._check_model = setup.settings, setup.clock, check_model
        self.label = f"the Lake Shore {setup.name!r}"
        self.link: Link[Any] = Link(self.label, setup, self._opener, self._identify)
        self._quiet_until = -math.inf
        self._turn = threading.Lock()  # a bench check talks to it beside the thread that reads it

    def model(self) -> str:
        with self._turn, self.link.talking():
            return self.link.identity["model"].removeprefix("MODEL")

    def ask(self, *parts: str, answers: int | None = None, at_once: bool = False) -> list[str]:
        """Send these in one message. `answers` is how many of them are queries, by default all."""
        with self._turn, self.link.talking() as controller:
            found = self._exchange(controller, ";".join(parts), at_once).split(";")
            if len(found) != (answers or len(parts)):
                raise ValueError(f"it answered {';'.join(found)!r} to {';'.join(parts)!r}")
        return found

    def tell(self, *commands: str) -> None:
        if int(self.ask(*commands, "*ESR?", answers=1)[0]) & _REJECTED:
            raise InstrumentError(f"{self.label} rejected {';'.join(commands)!r}. Check its set-up.")

    def unit_of(self, sensor: str) -> int:
        """The unit that an input prefers: 1 for kelvin, 2 for Celsius and 3 for the sensor's own."""
        return int(self.ask(f"INTYPE? {sensor}")[0].split(",")[4])

    def _exchange(self, controller: Any, message: str, at_once: bool = False) -> str:
        if not at_once:
            self.clock.wait_until(self._quiet_until)
        try:
            return str(controller.ask(message)).strip()
        finally:
            self._quiet_until = self.clock.now() + _QUIET_SECONDS

    def _opener(self) -> Callable[[str], Any]:
        from pymeasure.instruments.lakeshore import LakeShore3xx
        from pyvisa.constants import Parity

        address, timeout = self._settings.address, self._settings.timeout
        serial = {"baud_rate": self._settings.baud_rate, "data_bits": 7, "parity": Parity.odd}
        return lambda library: LakeShore3xx(address, asrl=serial, **connection_options(address, library, timeout))

    def _identify(self, controller: Any) -> Mapping[str, str]:
        answer = self._exchange(controller, "*IDN?;*ESR?")  # which also clears the errors of whoever came before
        if not answer[:1].isalpha():  # it came too late for an earlier question
            answer = controller.read().strip()
        identity = parse_identity(answer.rpartition(";")[0])
        if (model := identity.get("model", "").removeprefix("MODEL")) not in INPUTS:
            raise Refused(f"{self._settings.address} answers {answer!r}, and is no Lake Shore 335 or 336. Correct it.")
        self._check_model(model)
        return identity
