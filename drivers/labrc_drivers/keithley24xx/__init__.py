"""Keithley's one-channel source-measure units, the 2400 and the 2450. The PC times their steps."""

from labrc_drivers.keithley24xx.driver import Keithley2400, Keithley2450

__all__ = ["Keithley2400", "Keithley2450"]
