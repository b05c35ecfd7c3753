"""An NI CompactDAQ chassis with one analog output and one analog input module, such as the NI-9264 and the NI-9202."""

from labrc_drivers.cdaq.driver import CompactDAQ

__all__ = ["CompactDAQ"]
