"""The errors of NI-DAQmx that users meet, each as one sentence with its remedy."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from labrc import InstrumentError

_UNKNOWN_DEVICE = -200220
_MEANINGS = {
    (-200170,): "it has no such channel, so correct the channel in the bench file",
    (-200489,): "the channel is used twice, so give each terminal its own in the bench file",
    (-50103, -200022): "another program has reserved it, so close that program or the test panel of NI MAX",
    (-201003, -88705, -88709, -88708): (
        "it no longer answers, so check its power and cable and run `labrc bench check`, which first parks the outputs"
    ),
    (-200290, -200621, -200018): (
        "the PC did not supply samples in time and the shot is void, so close other programs or lower `rate`"
    ),
    (-200279, -200361): (
        "the PC did not fetch readings in time and the shot is void, so close other programs or lower `rate`"
    ),
    (-200284, -200292, -200560): "its sample clock stopped and the shot is void, so run the self-test in NI MAX",
}


@contextmanager
def explained(what: str) -> Iterator[None]:
    """Turn a failure of DAQmx into an `InstrumentError` about `what`, as in "cDAQ1Mod1/ao3 (terminal 'e3')"."""
    from nidaqmx import errors

    try:
        yield
    except (errors.DaqNotFoundError, errors.DaqNotSupportedError) as error:
        raise InstrumentError(
            f"Cannot use {what}: NI-DAQmx is not installed, so install it (`python -m nidaqmx installdriver`, on "
            "Windows or Linux) or add --emulate to rehearse without it."
        ) from error
    except errors.DaqError as error:
        raise InstrumentError(f"Cannot use {what}: {_meaning(error)} (DAQmx error {error.error_code}).") from error


def ask(question: Callable[[], Any]) -> Any:
    """The answer, or None if DAQmx refuses: not every device has every property."""
    from nidaqmx import DaqError

    with suppress(DaqError):
        return question()
    return None


def _meaning(error: Exception) -> str:
    code = getattr(error, "error_code", 0)
    if code == _UNKNOWN_DEVICE:
        return f"NI-DAQmx knows no such device, so put its name from NI MAX in the bench file; it finds {_devices()}"
    vendor = " ".join(str(error).partition("Status Code")[0].split()).rstrip(".")
    return next((meaning for codes, meaning in _MEANINGS.items() if code in codes), vendor)


def _devices() -> str:
    from nidaqmx import errors, system

    with suppress(errors.Error):
        return ", ".join(system.System.local().devices.device_names) or "none"
    return "none"
