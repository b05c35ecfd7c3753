"""The 2600B as a PyMeasure instrument that speaks TSP.

PyMeasure's own class for it rounds every number to six decimals and has no trigger model, so it is not used. Only
numbers and this package's own words are ever sent, because the instrument runs each message as a program.
"""

from __future__ import annotations

import math
import re
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pymeasure.instruments import Instrument

from labrc import InstrumentError
from labrc_drivers.visa import clear_if_possible, connection_options

LONGEST_MESSAGE = 1000  # characters. Keithley does not say how long one may be
_STALE_LINES = 10_000  # a late binary reply holds many line feeds
_ERRORS_SHOWN = 3


class Keithley2600B(Instrument):
    """The link to a 2600B.

    `timeout` is in seconds.
    """

    def __init__(self, adapter: Any, name: str = "Keithley 2600B", backend: str = "", timeout: float = 3.0) -> None:
        super().__init__(adapter, name, includeSCPI=False, **connection_options(adapter, backend, timeout))

    def identify(self) -> str:
        """The reply to *IDN?, which any instrument answers and which changes nothing.

        Replies to earlier queries are passed over.
        """
        clear_if_possible(self)
        self.write("*IDN?")
        return self._skip_to(rb"([A-Za-z][ -+\--~]*(?:,[ -+\--~]*){3})\s*")

    def line_frequency(self) -> float:
        """The frequency of the mains, in Hz.

        Asking changes nothing, and the last user's prompts and number format do not matter.
        """
        mark = secrets.token_hex(4)
        self.write(f'print("{mark}", localnode.linefreq)')
        return float(self._skip_to(rb".*%s\s+(\S+)\s*" % mark.encode()))

    def silence(self) -> None:
        """End the prompts that the last user may have asked for, and pass over all that is still on its way."""
        mark = secrets.token_hex(4)
        self.write(f'localnode.prompts = 0 localnode.showerrors = 0 errorqueue.clear() print("{mark}")')
        self._skip_to(rb".*(%s)\s*" % mark.encode())

    def get(self, *names: str) -> list[float]:
        """The values of these expressions. `true` is 1 and `false` is 0."""
        fields = self.ask(f"print({', '.join(names)})").split()
        if len(fields) != len(names):
            raise ValueError(f"it answered {' '.join(fields)!r} when it was asked for {names[0]}")
        return [float({"true": "1", "false": "0"}.get(field, field)) for field in fields]

    def apply(self, *statements: str, expecting: Mapping[str, float] | None = None) -> None:
        """Run statements, and raise unless the error queue is then empty and the expressions have the expected values.

        The question goes in a message of its own, so that it is answered even if an error ends the statements.
        """
        for group in _packed(statements):
            self.write(" ".join(group))
        wanted = {"errorqueue.count": 0, **(expecting or {})}
        found = [value for group in _packed(wanted) for value in self.get(*group)]
        if found[0]:
            sent = "; ".join(each if len(each) < 60 else f"{each[:56]} ..." for each in statements[:8])
            raise InstrumentError(
                f"The 2600B reported {self.take_errors()} after: {sent}. Check the bench file against its model."
            )
        for (name, value), got in zip(wanted.items(), found, strict=True):
            if not math.isclose(got, value, rel_tol=1e-5, abs_tol=1e-15):  # it keeps some settings in single precision
                raise InstrumentError(
                    f"The 2600B made {name} {got:g}, not {value:g}. Choose a value that its model has."
                )

    def apply_at_once(self, *statements: str) -> None:
        """Run a few statements whose moment matters, and raise on an error. It takes one message and its answer."""
        if float(self.ask(" ".join([*statements, "print(errorqueue.count)"]))):
            raise InstrumentError(f"The 2600B reported {self.take_errors()} after: {'; '.join(statements)}.")

    def take_errors(self) -> str:
        entries = [self.ask("print(errorqueue.next())").split("\t") for _ in range(_ERRORS_SHOWN)]
        self.write("errorqueue.clear()")
        return ", ".join(f"{float(code):.0f} ({text})" for code, text, *_ in entries if float(code))

    def read_buffers(self, first: int, last: int, columns: Sequence[str]) -> NDArray[np.float64]:
        """The readings from index `first` up to `last`, counted from 0, as (readings, columns).

        The reply does not say how long it is, so its bytes are counted.
        """
        if last <= first:
            return np.empty((0, len(columns)))
        self.write(f"printbuffer({first + 1}, {last}, {', '.join(columns)})")
        reply = self.read_bytes(2 + 8 * (last - first) * len(columns) + 1)
        if (reply[:2], reply[-1:]) != (b"#0", b"\n"):
            raise ValueError("its readings were not a binary block")
        return np.frombuffer(reply[2:-1], "<f8").reshape(-1, len(columns)).astype(float)

    def _skip_to(self, pattern: bytes) -> str:
        for _ in range(_STALE_LINES):
            if reply := re.fullmatch(pattern, self.adapter.connection.read_raw(), re.DOTALL):
                return reply[1].decode("latin-1")
        raise ValueError("it sends nothing but replies to earlier questions")


def _packed(texts: Iterable[str]) -> Iterator[list[str]]:
    """Divide these texts into groups that each fit into one message."""
    group, room = list[str](), 0
    for text in texts:
        if (room := room - len(text) - 2) < 0:
            if group:
                yield group
            group, room = [], LONGEST_MESSAGE - len(text) - len("print()")
        group.append(text)
    if group:
        yield group
