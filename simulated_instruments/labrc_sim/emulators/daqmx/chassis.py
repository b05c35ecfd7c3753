"""One emulated instrument, which is a chassis with its modules or a card, put together from its parts."""

from __future__ import annotations

import math
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from labrc.common import repeating_every
from labrc.errors import Refused
from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.counter import Counter
from labrc_sim.emulators.daqmx.devices import Device
from labrc_sim.emulators.daqmx.inputs import Inputs
from labrc_sim.emulators.daqmx.library import Library
from labrc_sim.emulators.daqmx.outputs import Outputs

TICK_SECONDS = 0.005


class Chassis:
    """An emulated chassis or card.

    It has one timing engine for the inputs of all its modules, one for their outputs, and a counter.
    """

    def __init__(self, emulation: Emulation, name: str, library: Library) -> None:
        self._backplane = backplane = Backplane(emulation, name, library, self._advance)
        self._outputs = Outputs(backplane)
        self._inputs = Inputs(backplane, self._outputs)
        timebase = max((profile.timebase for profile in backplane.names.profiles.values()), default=80e6)
        self._counter = Counter(backplane, self._inputs, timebase)
        circuit_of(emulation).players.append(self._hand_over)

    @contextmanager
    def running(self) -> Iterator[None]:
        """Register the chassis's devices with the library, and keep the chassis running within this context.

        In real time a thread moves the outputs on, so that a kill cuts them short at a place that the host does not
        know.
        """
        backplane = self._backplane
        library, names = backplane.library, backplane.names
        for name in library.devices:
            if name.casefold() in map(str.casefold, names.profiles):
                raise Refused(f"Two instruments of the bench file use {name}. Give all its channels to one of them.")
        for name in names.profiles:
            library.devices[name] = Device(backplane, name, self._inputs, self._outputs, self._counter)
        for name in set(map(names.chassis_of, names.profiles)):
            library.devices.setdefault(name, self._counter)

        def tick() -> None:
            with library.lock:
                self._advance()

        with repeating_every(TICK_SECONDS, tick, "labrc-cdaq-emulator") if backplane.clock.realtime else nullcontext():
            yield

    def _advance(self) -> None:
        """Catch up with the clock, and let each fault strike at its own moment."""
        backplane, inputs, outputs = self._backplane, self._inputs, self._outputs
        due, strikes, now = backplane.emulation.due, backplane.emulation.strikes, backplane.clock.now()
        if inputs.task:
            backplane.last_tick = min(backplane.last_tick, due("stall"))
            strikes("stall")
        outputs.advance(min(now, due("unplug"), due("dropout"), due("underflow") if outputs.task else math.inf))
        if outputs.task and strikes("underflow"):
            outputs.failure = Failure(-200621, "Onboard device memory underflow.")
        if strikes("dropout"):
            own = outputs, inputs, self._counter
            backplane.aborted = [task for task in backplane.library.tasks.values() if task.hardware in own]
            outputs.task = inputs.task = None
            backplane.wires.stop_listening()
        backplane.wires.hand_over_if_many()

    def _hand_over(self) -> None:
        self._advance()
        self._backplane.wires.hand_over()
