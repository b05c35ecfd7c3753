"""What the timing engines of the inputs and the outputs share: sample timing, and the time that calls take."""

from __future__ import annotations

from typing import Any

from nidaqmx.constants import AcquisitionType
from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.hardware import Hardware, Task

# Assumed, since no source gives them: programming a task, starting or stopping it, and one on-demand write.
RESERVE_SECONDS, SWITCH_SECONDS, WRITE_SECONDS = 0.02, 0.002, 0.001

EDGE = 0x1301
RATE, MODE, SAMPLES, CLOCK_SOURCE, TRIGGER_SOURCE = 0x1344, 0x1300, 0x1310, 0x1852, 0x1407


class TimingEngine(Hardware):
    """The part of a chassis or a card that clocks samples.

    It runs one hardware-timed task at a time, which is `task`.
    """

    def __init__(self, backplane: Backplane) -> None:
        self.backplane = backplane
        self.task: Task | None = None

    def attend(self) -> None:
        self.backplane.attend()

    def top_rate(self, task: Task) -> float:
        raise NotImplementedError

    def coerce(self, task: Task, rate: float) -> float:
        raise NotImplementedError

    def reserve(self, task: Task) -> None:
        if self.backplane.has("reserved"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        if len({device.clock_owner.casefold() for device in task.devices}) > 1:
            raise Failure(Code.MULTI_DEVS_IN_TASK, "A task cannot have channels of these devices together.")
        if TRIGGER_SOURCE in task.properties and RATE not in task.properties:
            raise Failure(Code.TRIG_WHEN_ON_DEMAND_SAMP_TIMING, "A trigger needs a sample clock.")
        self.backplane.spend(RESERVE_SECONDS)

    def CfgSampClkTiming(self, task: Task, source: str, rate: float, edge: int, mode: int, samples: int) -> None:
        top = self.top_rate(task)
        if not 0 < rate <= top * (1 + 1e-9) or (not source and self.coerce(task, rate) > top * (1 + 1e-9)):
            raise Failure(Code.INVALID_ATTRIBUTE_VALUE, f"Requested rate is not supported. Maximum: {top:g}.")
        self._configure(task, {RATE: rate if source else self.coerce(task, rate), CLOCK_SOURCE: source})
        self._configure(task, {EDGE: edge, MODE: mode, SAMPLES: samples})

    def CfgDigEdgeStartTrig(self, task: Task, source: str, _edge: int) -> None:
        self._configure(task, {TRIGGER_SOURCE: source})

    def _configure(self, task: Task, properties: dict[int, object]) -> None:
        if task.running:
            raise Failure(Code.CANNOT_SET_PROPERTY_WHEN_TASK_RUNNING, "Timing cannot be set while the task runs.")
        task.properties |= properties
        task.committed = False


def input_terminal(device: Any, signal: str) -> str:
    """The name under which a signal of the inputs' timing engine, such as its sample clock, can be routed.

    A chassis picks one of three timing engines on reserving, so a driver cannot guess these names.
    """
    return f"/{device.clock_owner}/{'te0' if device.profile.is_module else 'ai'}/{signal}"


def counter_terminal(device: Any) -> str:
    return f"/{device.clock_owner}/Ctr0InternalOutput"


def length_of(task: Task) -> float:
    """The number of samples after which a task is done. It is infinite for a continuous task."""
    return task.properties[SAMPLES] if task.properties[MODE] == AcquisitionType.FINITE.value else float("inf")
