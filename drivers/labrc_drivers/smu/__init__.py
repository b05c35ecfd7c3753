"""What source-measure units with their own timers share, so that each driver holds only its own commands.

A driver subclasses `Timing` (what fits into one start of the instrument), `Outputs` (the commands) and
`SourceMeasureUnit` (the verbs that the bench calls).
"""

from labrc_drivers.smu.driver import SmuSettings, SmuTerminal, SourceMeasureUnit
from labrc_drivers.smu.outputs import Outputs, confirm
from labrc_drivers.smu.readings import Readings
from labrc_drivers.smu.sampling import Sampling
from labrc_drivers.smu.stretch import Stretch, Timing, microseconds
from labrc_drivers.smu.wire import Model, Quantity, Wire, extremes

__all__ = [
    "Model",
    "Outputs",
    "Quantity",
    "Readings",
    "Sampling",
    "SmuSettings",
    "SmuTerminal",
    "SourceMeasureUnit",
    "Stretch",
    "Timing",
    "Wire",
    "confirm",
    "extremes",
    "microseconds",
]
