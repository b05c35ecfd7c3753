"""A Keithley 2600B on a loopback socket, with the bench's simulated device behind its two channels.

It follows Keithley's manuals. Where they are silent it assumes what is harder on a driver; see `assumptions`. It takes
a subset of TSP: `lua` says which statements, and `commands` which names. Anything else queues error -285.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.hardware import Emulation
from labrc_sim.emulators.keithley2600.commands import declare_commands
from labrc_sim.emulators.keithley2600.instrument import Emulated2600
from labrc_sim.emulators.scpi.server import serve


@contextmanager
def emulate(emulation: Emulation, name: str, port: int = 0) -> Iterator[Mapping[str, Any]]:
    with serve(Emulated2600(emulation, name, declare_commands), emulation, port) as address:
        yield {"address": address, "backend": "@py"}
