"""A 2400 or 2450 as a PyMeasure instrument whose settings are all read back.

PyMeasure's own classes for the two do not serve here. Its 2400 changes a setting before it has asked who is there, and
reads in a way that undoes the compliance. Its 2450 clamps values in silence, and gives a reading without its status.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any

import pyvisa
from pymeasure.instruments import Instrument, SCPIMixin

from labrc import InstrumentError
from labrc_drivers.visa import clear_if_possible

Value = bool | float | str
_STALE_LINES = 10  # replies to earlier questions that may still come
_BUSY_MILLISECONDS = 1000  # an instrument that is silent for so long is taken to be sweeping


class Connection(SCPIMixin, Instrument):
    """The link to a 2400 or 2450.

    `name` is what messages call it, and `options` are those of PyMeasure's VISA adapter.
    """

    def __init__(self, address: str, name: str, **options: Any) -> None:
        super().__init__(address, name, **options)

    def identify(self, may_interrupt: bool) -> str:
        """The reply to *IDN?. A sweeping 2400 gives none until it is stopped, which `may_interrupt` allows."""
        link = self.adapter.connection
        patience = link.timeout
        try:
            link.timeout = min(patience, _BUSY_MILLISECONDS) if may_interrupt else patience
            return self._identity("*IDN?", "")
        except pyvisa.VisaIOError as error:
            if not may_interrupt or error.error_code != pyvisa.constants.StatusCode.error_timeout:
                raise
        finally:
            link.timeout = patience
        clear_if_possible(self)
        self.write(":ABOR")
        return self._identity("*IDN?;*OPC?", ";1")  # the first question may still be answered, so this one differs

    def send(self, *commands: str) -> None:
        """Send commands, and raise if the instrument reports an error."""
        for command in commands:
            self.write(command)
        self.require_no_error(self.ask(":SYST:ERR?"), "; ".join(commands))

    def put(self, settings: Mapping[str, Value]) -> None:
        """Send a few settings in order, and only then read them all back, since one may undo another.

        The questions have a message of their own, because an error may void the rest of the one that it is in.
        """
        self.write(commands := ";".join(command_for(header, value) for header, value in settings.items()))
        reply = self.ask(";".join([*(f"{header}?" for header in settings), ":SYST:ERR?"]))
        *answers, error = reply.split(";", len(settings))  # the text of a 2450's error has semicolons too
        self.require_no_error(error, commands)
        for (header, value), answer in zip(settings.items(), answers, strict=True):
            self.confirm(header, value, answer)

    def put_each(self, settings: Mapping[str, Value]) -> None:
        """As `put`, but each in a message of its own: slower, and for any number of them."""
        for header, value in settings.items():
            self.send(command_for(header, value))
        for header, value in settings.items():
            self.confirm(header, value, self.ask(f"{header}?"))

    def has(self, settings: Mapping[str, Value]) -> bool:
        return all(means(self.ask(f"{header}?"), value) for header, value in settings.items())

    def number(self, header: str) -> float:
        return float(self.ask(f"{header}?"))

    def confirm(self, header: str, value: Value, answer: str) -> None:
        if not means(answer, value):
            raise InstrumentError(
                f"{self.name} answers {answer.strip()} after {command_for(header, value)}. Check its display, and the "
                "bench file against its model."
            )

    def require_no_error(self, error: str, after: str) -> None:
        if int(error.partition(",")[0]):
            self.write("*CLS")
            raise InstrumentError(
                f"{self.name} reported {error.strip()} after {after}. Check its display, and the bench file against "
                "its model."
            )

    def _identity(self, question: str, ending: str) -> str:
        self.write(question)
        for _ in range(_STALE_LINES):
            answer: str = self.read().strip()
            if answer[:1].isalpha() and answer.count(",") >= 3 and answer.endswith(ending):
                return answer.removesuffix(ending)
        raise ValueError("it never answered *IDN?")


class Range(float):
    """A range, which a 2400 reports as 105 % of its name."""


class Rounded(float):
    """A number that the instrument keeps only to two decimals."""


def command_for(header: str, value: Value) -> str:
    return f"{header} {value if isinstance(value, str) else format(float(value), '.9g')}"


def means(answer: str, value: Value) -> bool:
    """Whether the reply to a query says that a setting has this value."""
    if isinstance(value, str):
        return _bare(answer) == _bare(value)
    found = float(answer)
    if isinstance(value, Range):
        return math.isclose(found, value, rel_tol=0.07)
    return math.isclose(found, value, rel_tol=1e-3, abs_tol=0.00501 if isinstance(value, Rounded) else 1e-13)


def _bare(word: str) -> str:
    return word.strip().strip("\"'").upper().removesuffix(":DC")
