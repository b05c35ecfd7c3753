"""The one circuit behind all the emulated instruments of a bench.

Each source tells it what it does from when on, and each meter asks it for readings. It alone takes the simulated device
through time, so the device sees all instruments at once and feels each compliance and each current source.
"""

from labrc_sim.emulators.circuit.circuit import Circuit, circuit_of
from labrc_sim.emulators.circuit.meters import Apertures, EverySample, Reading, Sampler
from labrc_sim.emulators.circuit.output import Line, Output

__all__ = ["Apertures", "Circuit", "EverySample", "Line", "Output", "Reading", "Sampler", "circuit_of"]
