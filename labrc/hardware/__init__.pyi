from .emulation import EmulatedClock as EmulatedClock
from .emulation import Emulation as Emulation
from .guarding import detached as detached
from .ownership import Ownership as Ownership
from .reservation import Reservation as Reservation
