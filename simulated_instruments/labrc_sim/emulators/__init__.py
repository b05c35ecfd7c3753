"""Emulated instruments, on which real drivers and vendor packages run unchanged; see `labrc.hardware.emulation`."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from labrc.hardware import Emulation
    from labrc_sim.specimen import Specimen


def specimen_of(emulation: Emulation) -> Specimen:
    """The one device behind all the emulators of a bench."""
    return emulation.shared(_specimen)


def has_bare_resistor(emulation: Emulation, instrument: str) -> bool:
    """Whether this instrument's sense leads are open from the start.

    The resistor of an acceptance test has them only if the bench file asks for four wires. Any other device has them.
    """
    own = [t for wiring in emulation.file.wirings.values() for t in wiring.values() if t.instrument == instrument]
    return emulation.device.get("model") == "resistor" and not any(getattr(t, "remote_sense", False) for t in own)


def _specimen(emulation: Emulation) -> Specimen:
    from labrc_sim.specimen import Specimen

    specimen = emulation.specimen = Specimen(emulation.device, emulation.seed, emulation.surroundings)
    specimen.seconds = emulation.clock.now()
    emulation.on_mount(specimen.mount)
    return specimen
