"""The Keithley 2600B source-measure units, which are programmed in TSP."""

from labrc_drivers.keithley2600.driver import Keithley2600

__all__ = ["Keithley2600"]
