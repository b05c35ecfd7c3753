"""The one way by which drivers reach `nidaqmx`, so that an acceptance test hears all of their calls."""

from __future__ import annotations

from typing import Any

from labrc_drivers.daqmx.errors import explained
from labrc_drivers.overheard_calls import overheard_package


def nidaqmx_for(instrument: str) -> Any:
    """The package, from which to make this instrument's tasks, devices, readers and writers."""
    import nidaqmx.stream_readers
    import nidaqmx.stream_writers
    import nidaqmx.system

    return overheard_package(instrument, nidaqmx)


def check_installed(instrument: str, device: str) -> None:
    """Raise `InstrumentError` unless NI-DAQmx is installed and knows this device. It changes nothing."""
    with explained(f"{device} (instrument {instrument!r})"):
        _ = nidaqmx_for(instrument).system.Device(device).product_type
