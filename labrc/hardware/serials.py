"""Telling whether the instrument that answers is the one that was there before."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from typing import Any

from labrc.errors import InstrumentError


def entries_in(identity: Any, *keys: str) -> Iterator[tuple[str, Any]]:
    """Each single value in what an instrument says of itself, at any depth, labelled with the keys that lead to it."""
    if isinstance(identity, Mapping | list | tuple):
        for key, part in identity.items() if isinstance(identity, Mapping) else enumerate(identity):
            yield from entries_in(part, *keys, str(key))
    else:
        yield " ".join(keys), identity


def is_serial(label: str) -> bool:
    """Whether an entry is a serial number. A serial port is only an address, and may change."""
    return re.search(r"serial(?!.?port)", label, re.IGNORECASE) is not None


def serials_in(identity: Mapping[str, Any]) -> dict[str, str]:
    """Every serial number in what an instrument says of itself, such as those of a chassis's modules."""
    return {label: str(value) for label, value in entries_in(identity) if is_serial(label)}


def confirm_serials(instrument: str, expected: Mapping[str, str], identity: Mapping[str, Any]) -> None:
    """Raise `InstrumentError` if a serial number in `identity` is not the expected one."""
    for key, serial in serials_in(identity).items():
        if serial != expected.get(key, serial):
            raise InstrumentError(
                f"Instrument {instrument!r} had the {key} {expected[key]}, and the one that answers now has {serial}. "
                "Connect the first one again, or check its outputs by hand."
            )
