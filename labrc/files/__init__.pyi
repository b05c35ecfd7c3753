from .signals import is_wav as is_wav
from .signals import signal_channels as signal_channels
from .tables import Sheet as Sheet
from .tables import read_table as read_table
from .tables import write_csv as write_csv
from .tables.units import si_scale as si_scale
from .tables.units import split_heading as split_heading
