from .findings import Finding as Finding
from .protocol import Abilities as Abilities
from .protocol import Driver as Driver
from .protocol import Instrument as Instrument
from .protocol import Setup as Setup
from .protocol import Simulation as Simulation
