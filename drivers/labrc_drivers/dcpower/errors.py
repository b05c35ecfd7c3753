"""The errors of NI-DCPower that users meet, each as one sentence with its remedy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from labrc import InstrumentError

_MEANINGS = {
    (-1074097793, -1074118656): "NI-DCPower knows no such module, so put its name from NI MAX in the bench file",
    (-1074135008,): "the module has no such channel, so correct `drive` and `read` in the bench file",
}


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a failure of NI-DCPower into an `InstrumentError` about `what`, as in "PXI1Slot2/0 (instrument 'smu')"."""
    from nidcpower import errors

    try:
        yield
    except errors.DriverError as error:
        vendor = " ".join(error.description.split()).rstrip(".")
        meaning = next((text for codes, text in _MEANINGS.items() if error.code in codes), vendor)
        raise InstrumentError(f"Cannot use {what}: {meaning} (NI-DCPower error {error.code}).") from error
    except errors.Error as error:
        raise InstrumentError(
            f"Cannot use {what}: NI-DCPower is missing or too old, so install version 20.6 or later from ni.com, or "
            "add --emulate to rehearse without it."
        ) from error
