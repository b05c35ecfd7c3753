"""A Keysight B2902A on a loopback socket, with the bench's simulated device behind its two channels.

It follows Keysight's manuals. Where they are silent it assumes what is harder on a driver; see `assumptions`. Also, a
rejected query sends no reply, and a trigger that comes during a reading is lost.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from labrc.hardware import Emulation
from labrc_sim.emulators.b2902a.data import DataCommands
from labrc_sim.emulators.b2902a.instrument import EmulatedB2902A
from labrc_sim.emulators.b2902a.settings import declare_settings
from labrc_sim.emulators.scpi.server import serve


def _declare_commands(smu: EmulatedB2902A) -> None:
    declare_settings(smu)
    DataCommands(smu)


@contextmanager
def emulate(emulation: Emulation, name: str, port: int = 0) -> Iterator[Mapping[str, Any]]:
    with serve(EmulatedB2902A(emulation, name, _declare_commands), emulation, port) as address:
        yield {"address": address, "backend": "@py"}
