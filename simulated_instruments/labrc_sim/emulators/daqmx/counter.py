"""The first counter of a card or a chassis, as a train of pulses that can clock the outputs and the inputs."""

from __future__ import annotations

from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx import engine
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.hardware import DUTY_CYCLE, FREQUENCY, Hardware, Task
from labrc_sim.emulators.daqmx.inputs import Inputs

PIN = 0x18E1


class Counter(Hardware):
    """An emulated counter.

    It also stands for the chassis itself, as the device whose channel `_ctr0` it is.
    """

    lines = {"co": ["_ctr0"]}

    def __init__(self, backplane: Backplane, inputs: Inputs, timebase: float) -> None:
        self._backplane, self._inputs, self._timebase = backplane, inputs, timebase

    def attend(self) -> None:
        self._backplane.attend()

    def reserve(self, task: Task) -> None:
        if self._backplane.has("busy-counter"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        ticks, duty = self._timebase / task.properties[FREQUENCY], task.properties[DUTY_CYCLE]
        high, low = (max(round(ticks * share), 2) for share in (duty, 1 - duty))
        task.properties |= {FREQUENCY: self._timebase / (high + low), DUTY_CYCLE: high / (high + low)}

    def CfgImplicitTiming(self, task: Task, _mode: int, _samples: int) -> None:
        """Accept any timing and ignore it, since only an endless train of pulses is emulated."""

    def start(self, task: Task) -> None:
        if task.properties.get(PIN) != "":
            self._backplane.emulation.trace.violation("A counter's pulses were put on a pin.")
        self._backplane.spend(engine.SWITCH_SECONDS)
        self._inputs.follow_counter(1 / task.properties[FREQUENCY], task.properties[DUTY_CYCLE])

    def stop(self, task: Task) -> None:
        self._backplane.spend(engine.SWITCH_SECONDS)
        self._backplane.last_tick = min(self._backplane.last_tick, self._backplane.clock.now())
