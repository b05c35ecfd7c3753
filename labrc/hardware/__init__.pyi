from .emulation import Emulation as Emulation
from .emulation import EmulationSettings as EmulationSettings
from .guarding import start_detached as start_detached
from .ownership import Ownership as Ownership
from .ownership import file_name as file_name
from .reservation import Reservation as Reservation
from .trace import TraceWriter as TraceWriter
