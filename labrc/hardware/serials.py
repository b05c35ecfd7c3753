"""Telling whether the instrument that answers is the one that was there before."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labrc.errors import InstrumentError


def serials_in(identity: Mapping[str, Any], prefix: str = "") -> dict[str, str]:
    """Every serial number in what an instrument says of itself, such as those of a chassis's modules."""
    found: dict[str, str] = {}
    for key, value in identity.items():
        if isinstance(value, Mapping):
            found |= serials_in(value, f"{prefix}{key} ")
        elif "serial" in key:
            found[f"{prefix}{key}"] = str(value)
    return found


def confirm_serials(instrument: str, expected: Mapping[str, str], identity: Mapping[str, Any]) -> None:
    """Raise `InstrumentError` if a serial number in `identity` is not the expected one."""
    for key, serial in serials_in(identity).items():
        if serial != expected.get(key, serial):
            raise InstrumentError(
                f"Instrument {instrument!r} had the {key} {expected[key]}, and the one that answers now has {serial}. "
                "Connect the first one again, or check its outputs by hand."
            )
