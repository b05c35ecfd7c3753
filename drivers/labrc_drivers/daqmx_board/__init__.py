"""A multifunction DAQ board on `nidaqmx`: the commutator's address lines, and voltages read on demand."""

from labrc_drivers.daqmx_board.driver import Board

__all__ = ["Board"]
