from .contract import Contract as Contract
from .recordings import assert_replays as assert_replays
