"""The connection to a B2900. One that has failed is never used again, so a late reply cannot answer a new query."""

from __future__ import annotations

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from labrc import InstrumentError

if TYPE_CHECKING:
    from labrc_drivers.b2902a.smu import KeysightB2900


class LinkLost(InstrumentError):
    """The instrument did not answer, or not as it should."""


class Link:
    """`identity` has the maker, model, serial number and firmware of the instrument that was first found."""

    def __init__(self, address: str, backend: str, timeout: float) -> None:
        self.address, self.backend, self.timeout = address, backend, timeout
        self.identity: dict[str, str] = {}
        self._smu: KeysightB2900 | None = None

    @property
    def resource(self) -> str:
        """What to lock: the part of the address that is the same however it is spelt.

        Keysight's VISA lists USB ids in hexadecimal and pyvisa-py in decimal. Emulators share a host, but not a port.
        """
        if "<" in self.address:
            return self.address
        match self.address.strip().upper().split("::"):
            case [bus, "127.0.0.1" | "LOCALHOST", port, "SOCKET"] if bus.startswith("TCPIP"):
                return f"TCPIP0::127.0.0.1::{port}::SOCKET"
            case [bus, host, *_] if bus.startswith("TCPIP"):
                return host.lower()
            case [bus, _, _, serial, *_] if bus.startswith("USB"):
                return f"USB::{serial}"
            case [bus, number, *_] if bus.startswith("GPIB"):
                return f"GPIB{bus[4:] or 0}::{number}::INSTR"
        return self.address

    @contextmanager
    def talking(self) -> Iterator[KeysightB2900]:
        """The instrument, connected anew if need be. Every failure of the link becomes `LinkLost`."""
        import pyvisa

        try:
            yield self._smu or self._connect()
        except (pyvisa.Error, OSError, ValueError) as error:
            self.close()
            if getattr(error, "error_code", None) == pyvisa.constants.StatusCode.error_timeout:
                cause = f"gave no reply within {self.timeout:g} s: the reply is late, or the connection was dropped"
            else:
                cause = f"lost its connection ({error})" if self.identity else f"cannot be reached ({error})"
            raise LinkLost(f"The B2900 at {self.address} {cause}. Check its power, cable and address.") from error

    def close(self) -> None:
        smu, self._smu = self._smu, None
        if smu:
            with suppress(Exception):  # each VISA library fails in its own way to close a dead link
                smu.adapter.close()

    def _connect(self) -> KeysightB2900:
        from labrc_drivers.b2902a.smu import KeysightB2900

        try:
            self._smu = smu = KeysightB2900(self.address, backend=self.backend, timeout=self.timeout)
        except Exception as error:  # pyvisa-py raises a bare Exception when it cannot connect
            raise OSError(error) from error
        answer = smu.identify()
        found = dict(zip(("maker", "model", "serial", "firmware"), map(str.strip, answer.split(",")), strict=False))
        if not re.fullmatch(r"B29[01][12][A-Z]+", found.get("model", "")) or self.identity not in ({}, found):
            self.close()
            raise InstrumentError(f"{self.address} answers as {answer!r}, not as this B2900. Correct the address.")
        self.identity = found
        return smu
