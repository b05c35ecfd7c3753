from .function import SHOT_READINGS as SHOT_READINGS
from .function import DeviceFunction as DeviceFunction
from .reference import DriftReference as DriftReference
from .shuffling import in_order as in_order
from .shuffling import shuffled as shuffled
