"""NI-DAQmx hardware on one sample clock: the C Series modules of a CompactDAQ chassis, or an M or X Series card."""

from labrc_drivers.daq.driver import DAQ

__all__ = ["DAQ"]
