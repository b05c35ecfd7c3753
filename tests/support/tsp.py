"""An emulated Keithley 2600B with a resistor on each channel's terminal, or a transistor."""

from contextlib import contextmanager
from pathlib import Path

from labrc.bench.bench_file import BenchFile
from labrc.hardware.emulation import Emulation
from labrc_sim.emulators.keithley2600 import emulate
from support.smus import RESISTOR, b2902a, on_b2902a, text_of


@contextmanager
def served(*, resume=False, **sim):
    """The emulation, and the address of its 2600B: a resistor on channel A, and a gate on channel B.

    The bench file is only there for its cables.
    """
    terminals = {"drain": on_b2902a(channel=1), "gate": on_b2902a(channel=2)}
    file = BenchFile(text_of({"smu": b2902a()}, terminals, RESISTOR), "2600B", sim=sim)
    for name, channel in (("drain", "a"), ("gate", "b")):
        wiring = file.wirings["default"]
        wiring[name] = wiring[name].model_copy(update={"drive": channel, "read": channel})
    with Emulation(file).running(Path("served"), [], resume=resume) as emulation, emulate(emulation, "smu") as settings:
        yield emulation, settings["address"]
