"""One instrument, which is a chassis with its modules or a card: its two timing engines, and its faults."""

from __future__ import annotations

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from nidaqmx.error_codes import DAQmxErrors as Code

from labrc.common import repeating_every
from labrc.errors import Refused
from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.daqmx.counter import Counter
from labrc_sim.emulators.daqmx.devices import Device, Names
from labrc_sim.emulators.daqmx.inputs import Inputs
from labrc_sim.emulators.daqmx.library import Library
from labrc_sim.emulators.daqmx.module import Failure, Task
from labrc_sim.emulators.daqmx.outputs import Outputs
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
    "no-overrange": "An input clips just short of its range.",
}
TICK_SECONDS = 0.005


class Chassis:
    def __init__(self, emulation: Emulation, name: str, library: Library) -> None:
        emulation.offer(*FAULTS)
        self.emulation, self.clock, self.library = emulation, emulation.clock, library
        self.name = name
        self.assumed = {key for key, statement in ASSUMPTIONS.items() if emulation.assumes(key, statement)}
        self.names = Names(emulation, name)
        self.wires = Wires(emulation, name, self.names)
        self.outputs, self.inputs = Outputs(self), Inputs(self)
        self.counter = Counter(self, max((own.timebase for own in self.names.profiles.values()), default=80e6))
        self._aborted: list[Task] = []
        self._waiting = threading.Condition(library.lock)
        circuit_of(emulation).players.append(self._hand_over)

    @contextmanager
    def running(self) -> Iterator[None]:
        """In real time a thread moves the outputs on, so that a kill cuts them short where the host does not know."""
        for name in self.library.devices:
            if name.casefold() in map(str.casefold, self.names.profiles):
                raise Refused(f"Two instruments of the bench file use {name}. Give all its channels to one of them.")
        self.library.devices |= {name: Device(self, name, profile) for name, profile in self.names.profiles.items()}
        for name in set(map(self.names.chassis_of, self.names.profiles)):
            self.library.devices.setdefault(name, self.counter)

        def tick() -> None:
            with self.library.lock:
                self.advance()

        with repeating_every(TICK_SECONDS, tick, "labrc-cdaq-emulator") if self.clock.realtime else nullcontext():
            yield

    def has(self, fault: str) -> bool:
        """Whether a lasting fault has set in."""
        return self.emulation.due(fault) <= self.clock.now()

    def advance(self) -> None:
        """Catch up with the clock, and let each fault strike at its own moment."""
        due, now = self.emulation.due, self.clock.now()
        if self.inputs.task:
            self.inputs.last_tick = min(self.inputs.last_tick, due("stall"))
            self.emulation.strikes("stall")
        self.outputs.advance(
            min(now, due("unplug"), due("dropout"), due("underflow") if self.outputs.task else math.inf)
        )
        if self.outputs.task and self.emulation.strikes("underflow"):
            self.outputs.failure = Failure(-200621, "Onboard device memory underflow.")
        if self.emulation.strikes("dropout"):
            own = self.outputs, self.inputs, self.counter
            self._aborted = [task for task in self.library.tasks.values() if task.module in own]
            self.outputs.task = self.inputs.task = None
            self.wires.stop_listening()
        self.wires.relieve()

    def _hand_over(self) -> None:
        self.advance()
        self.wires.hand_over()

    def attend(self, task: Task | None = None) -> None:
        self.advance()
        if self.has("missing"):
            raise Failure(Code.INVALID_DEVICE_ID, "Device identifier is invalid.")
        if self.has("unplug"):
            raise Failure(Code.DEV_CANNOT_BE_ACCESSED, "Device cannot be accessed.")
        if task in self._aborted:
            raise Failure(Code.RUNTIME_ABORTED_ROUTING, "The task has been aborted, or a device has been removed.")

    def wait_until(self, deadline: float) -> None:
        """Block in a call, while the hardware runs on."""
        while self.clock.realtime and (left := deadline - self.clock.now()) > 0:
            self._waiting.wait(left)
        self.clock.wait_until(deadline)
        self.advance()

    def spend(self, seconds: float) -> None:
        self.wait_until(self.clock.now() + seconds)
