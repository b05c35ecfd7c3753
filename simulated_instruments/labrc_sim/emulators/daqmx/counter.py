"""The first counter of a card or a chassis, as a train of pulses that can clock the outputs and the inputs."""

from __future__ import annotations

from typing import TYPE_CHECKING

from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.daqmx import timed
from labrc_sim.emulators.daqmx.module import DUTY_CYCLE, FREQUENCY, Failure, Module, Task

if TYPE_CHECKING:
    from labrc_sim.emulators.daqmx.chassis import Chassis

PIN = 0x18E1


class Counter(Module):
    """It also stands for the chassis itself, as the device whose channel `_ctr0` it is."""

    lines = {"co": ["_ctr0"]}

    def __init__(self, chassis: Chassis, timebase: float) -> None:
        self._chassis, self._timebase = chassis, timebase

    def attend(self) -> None:
        self._chassis.attend()

    def reserve(self, task: Task) -> None:
        if self._chassis.has("busy-counter"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        ticks, duty = self._timebase / task.properties[FREQUENCY], task.properties[DUTY_CYCLE]
        high, low = (max(round(ticks * share), 2) for share in (duty, 1 - duty))
        task.properties |= {FREQUENCY: self._timebase / (high + low), DUTY_CYCLE: high / (high + low)}

    def CfgImplicitTiming(self, task: Task, _mode: int, _samples: int) -> None:
        """Only an endless train is emulated."""

    def start(self, task: Task) -> None:
        if task.properties.get(PIN) != "":
            self._chassis.emulation.trace.violation("A counter's pulses were put on a pin.")
        self._chassis.spend(timed.SWITCH_SECONDS)
        self._chassis.inputs.follow_counter(1 / task.properties[FREQUENCY], task.properties[DUTY_CYCLE])

    def stop(self, task: Task) -> None:
        self._chassis.spend(timed.SWITCH_SECONDS)
        inputs = self._chassis.inputs
        inputs.last_tick = min(inputs.last_tick, self._chassis.clock.now())
