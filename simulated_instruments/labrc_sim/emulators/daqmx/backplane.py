"""What the parts of one emulated chassis or card have in common: time, cables, faults and assumptions."""

from __future__ import annotations

import math
import threading
from collections.abc import Callable

from nidaqmx.error_codes import DAQmxErrors as Code

from labrc.hardware import Emulation
from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx.hardware import NO_OVERRANGE, Task
from labrc_sim.emulators.daqmx.library import Library
from labrc_sim.emulators.daqmx.names import Names
from labrc_sim.emulators.daqmx.wires import Wires

FAULTS = {
    "underflow": "the outputs run out of samples, and freeze",
    "overflow": "readings are overwritten before they are fetched",
    "stall": "the sample clock stops, until it is started again",
    "dropout": "the chassis is lost for a moment, which aborts its tasks",
    "unplug": "the chassis is lost for as long as the program runs",
    "reserved": "another program holds the modules",
    "missing": "the modules have other names",
    "no-route": "the outputs cannot use the inputs' sample clock",
    "no-delay": "the input module does not report its filter delay",
    "loose-wire": "the first read-back wire is off",
    "loose-loopback": "the loop-back wire is off",
    "no-start": "the output task refuses to start, once",
    "no-input-start": "the input task refuses to start, once",
    "busy-counter": "another program holds the counter",
    "max-simulated": "the devices are simulated in NI MAX, and read a sine whatever the outputs do",
}
ASSUMPTIONS = {
    "kept-queue": "A stopped output task keeps its unplayed samples until it is unreserved.",
    "stale-count": "The count of samples generated shows the previous shot's until the task starts again.",
    "coarse-count": "While the sample clock runs, the count of samples generated advances only every 10 ms.",
    "late-samples": "While the sample clock runs, the inputs' samples become available only every 10 ms.",
    "delay-needs-units": "The input module reports its filter delay only after the units have been chosen.",
    "long-filter": "An input module that does not report its filter delay has one of 40 samples.",
    "no-terminal-names": "An M Series card does not tell the names of its sample clock and its start trigger.",
    "fixed-scan-delay": "A multiplexed C Series module converts its first input at the tick, and cannot wait.",
    "no-overrange": NO_OVERRANGE,
}


class Backplane:
    """The state that all the parts of a chassis or a card share.

    `advance` brings all the parts up to the present.

    assumed:   the assumptions that have not been ruled out.
    last_tick: when the inputs' sample clock stopped, or will.
    aborted:   the tasks that were lost with the chassis.
    """

    def __init__(self, emulation: Emulation, name: str, library: Library, advance: Callable[[], None]) -> None:
        emulation.offer(*FAULTS)
        self.emulation, self.clock, self.library, self._advance = emulation, emulation.clock, library, advance
        self.assumed = {key for key, statement in ASSUMPTIONS.items() if emulation.assumes(key, statement)}
        self.names = Names(emulation, name)
        self.wires = Wires(emulation, name, self.names)
        self.last_tick = -math.inf
        self.aborted: list[Task] = []
        self._waiting = threading.Condition(library.lock)

    def has(self, fault: str) -> bool:
        """Whether a lasting fault has set in."""
        return self.emulation.due(fault) <= self.clock.now()

    def attend(self, task: Task | None = None) -> None:
        """Catch up with the clock, and fail if the chassis or this task is lost. This comes before each call."""
        self._advance()
        if self.has("missing"):
            raise Failure(Code.INVALID_DEVICE_ID, "Device identifier is invalid.")
        if self.has("unplug"):
            raise Failure(Code.DEV_CANNOT_BE_ACCESSED, "Device cannot be accessed.")
        if task in self.aborted:
            raise Failure(Code.RUNTIME_ABORTED_ROUTING, "The task has been aborted, or a device has been removed.")

    def wait_until(self, deadline: float) -> None:
        """Block in a call, while the hardware runs on."""
        while self.clock.realtime and (left := deadline - self.clock.now()) > 0:
            self._waiting.wait(left)
        self.clock.wait_until(deadline)
        self._advance()

    def spend(self, seconds: float) -> None:
        self.wait_until(self.clock.now() + seconds)
