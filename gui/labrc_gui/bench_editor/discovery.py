"""Looking for connected instruments, which happens only when the operator asks for it."""

from __future__ import annotations

from contextlib import suppress

from labrc.errors import Refused, explain

_USB_MAKERS = {0x0957: "Keysight", 0x2A8D: "Keysight", 0x05E6: "Keithley", 0x1FB9: "Lake Shore", 0x3923: "NI"}


def visa_addresses(backend: str) -> dict[str, str]:
    """The addresses that the VISA library lists, each with its maker if the address tells.

    No instrument is opened or sent anything, since it may be in the middle of someone's measurement.
    """
    import pyvisa

    failures = []
    for library in [backend] if backend else ["", "@py"]:
        try:
            # The manager is not closed, because PyVISA shares it with whatever else this process has open.
            return {address: _maker(address) for address in pyvisa.ResourceManager(library).list_resources()}
        except (OSError, ValueError, pyvisa.Error) as error:
            failures.append(explain(error))
    raise Refused(f"VISA cannot list the instruments ({failures[0]}). Install the maker's VISA, or type the address.")


def ni_devices(_backend: str = "") -> dict[str, str]:
    """The names that NI MAX gives its cards and modules, each with its model."""
    try:
        from nidaqmx.system import System

        return {device.name: device.product_type for device in System.local().devices}
    except Exception as error:  # nidaqmx has no one class for a missing driver
        raise Refused(f"NI-DAQmx cannot list its devices ({explain(error)}). Install it, or type the name.") from error


# For each key of an instrument that says where it is, the way to look for it.
FINDERS = {"address": visa_addresses, **dict.fromkeys(("device", "outputs", "inputs", "resource"), ni_devices)}


def _maker(address: str) -> str:
    with suppress(ValueError, IndexError):
        return _USB_MAKERS.get(int(address.split("::")[1], 0), "") if address.upper().startswith("USB") else ""
    return ""
