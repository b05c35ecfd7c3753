"""A CompactDAQ chassis with its modules, or an M or X Series card, behind a stand-in for the NI-DAQmx library."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from labrc.hardware import Emulation


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    from labrc_sim.emulators.daqmx.chassis import Chassis
    from labrc_sim.emulators.daqmx.library import library_of

    emulation.reserve(name)
    with Chassis(emulation, name, library_of(emulation)).running():
        yield {}
