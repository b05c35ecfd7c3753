"""What the two drivers on NI-DAQmx share: the way to the package `nidaqmx`, and its errors in plain words."""

from labrc_drivers.daqmx.errors import ask, explained
from labrc_drivers.daqmx.package import check_installed, nidaqmx_for

__all__ = ["ask", "check_installed", "explained", "nidaqmx_for"]
