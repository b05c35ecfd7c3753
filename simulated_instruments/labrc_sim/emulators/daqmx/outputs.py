"""The timing engine of the outputs, which hold their level whatever happens to the task."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from nidaqmx.constants import FillMode, RegenerationMode
from nidaqmx.error_codes import DAQmxErrors as Code
from numpy.typing import NDArray

from labrc_sim.emulators.clibrary import Failure
from labrc_sim.emulators.daqmx import engine
from labrc_sim.emulators.daqmx.backplane import Backplane
from labrc_sim.emulators.daqmx.engine import CLOCK_SOURCE, RATE, TRIGGER_SOURCE, TimingEngine, length_of
from labrc_sim.emulators.daqmx.hardware import Task

REGENERATION, BUFFER, GENERATED = 0x1453, 0x186D, 0x192B
WRITE_POSITION = 0x1458
NEVER_STARTED = 2**64 - 1  # the count of samples generated, before there has been one
COUNT_SECONDS = 0.01
DRIFT = 50e-6  # of its own clock against the input module's


class Outputs(TimingEngine):
    """The timing engine that plays the outputs' samples."""

    def __init__(self, backplane: Backplane) -> None:
        super().__init__(backplane)
        self.failure: Failure | None = None
        self._queues: dict[Task, NDArray[np.float64]] = {}
        self._written: dict[Task, int] = {}
        self._dropped = self._generated = 0  # samples that have left the queue, and the module
        self._origin, self._period = math.inf, 1.0

    def top_rate(self, task: Task) -> float:
        return float(min(device.profile.output_rate for device in task.devices))

    def coerce(self, task: Task, rate: float) -> float:
        return float(task.devices[0].profile.round_up(rate))

    def clashes(self, task: Task, other: Task) -> bool:
        """Whether two output tasks cannot be reserved together.

        A chassis runs one timed task, and a module cannot mix that with outputs on demand.
        """
        clocked = sum(RATE in each.properties for each in (task, other))
        return clocked == 2 or bool(clocked and set(task.devices) & set(other.devices)) or super().clashes(task, other)

    def reserve(self, task: Task) -> None:
        for key, signal in ((CLOCK_SOURCE, "SampleClock"), (TRIGGER_SOURCE, "StartTrigger")):
            known = "", engine.input_terminal(task.devices[0], signal), engine.counter_terminal(task.devices[0])
            if task.properties.get(key, "").casefold() not in map(str.casefold, known):
                raise Failure(Code.INVALID_ROUTING_SOURCE_TERMINAL_NAME_ROUTING, "Source terminal not found.")
        for device, (low, high) in zip(task.devices, task.limits, strict=True):
            if not (span := device.profile.output_span)[0] <= low < high <= span[1]:
                raise Failure(Code.INVALID_ATTRIBUTE_VALUE, f"Possible values: {span[0]:g} to {span[1]:g}.")
        if task.properties.get(CLOCK_SOURCE) and self.backplane.has("no-route"):
            raise Failure(Code.ROUTE_NOT_SUPPORTED_BY_HW_ROUTING, "The hardware does not support the route.")
        super().reserve(task)

    def release(self, task: Task) -> None:
        self._empty(task)
        if not self.task and "stale-count" not in self.backplane.assumed:
            self._generated = 0

    def start(self, task: Task) -> None:
        self.backplane.attend(task)
        if RATE not in task.properties:
            return
        if self.backplane.emulation.strikes("no-start"):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        if (queued := len(self._queues.get(task, ()))) < 2:
            code = Code.OUTPUT_BUF_SIZE_TOO_SMALL_TO_START_GEN if queued else Code.OUTPUT_BUFFER_EMPTY
            raise Failure(code, "Generation cannot be started before two samples are written.")
        self.backplane.spend(engine.SWITCH_SECONDS)
        self.task, self.failure, self._dropped, self._generated, self._origin = task, None, 0, 0, math.inf
        self._period = 1 / task.properties[RATE] / (1 + DRIFT)
        if not task.properties[CLOCK_SOURCE] and TRIGGER_SOURCE not in task.properties:
            self._origin = self.backplane.clock.now()

    def trigger(self, origin: float, period: float) -> None:
        """Start the task that waits for the inputs, which have just started. One started later waits for ever."""
        if self.task and self._origin == math.inf:
            self._origin = origin
            if self.task.properties[CLOCK_SOURCE]:
                self._period = period

    def stop(self, task: Task) -> int | None:
        if task is not self.task:
            return None
        self.backplane.spend(engine.SWITCH_SECONDS)
        self.task = None
        if not self._regenerates(task) and not (task.committed and "kept-queue" in self.backplane.assumed):
            self._empty(task)
        failure, self.failure = self.failure, None
        if failure:
            raise failure
        return 200010 if self._generated < length_of(task) < math.inf else None  # the warning: stopped before done

    def zero(self, lines: list[str]) -> None:
        if lines:
            self.backplane.wires.put(lines, np.array([self.backplane.clock.now()]), np.zeros((1, len(lines))), None)

    def advance(self, until: float) -> None:
        """Put out the samples that are due by this time. A task that runs out of samples fails."""
        if not (task := self.task) or self.failure or self._origin > until:
            return
        if task.properties[CLOCK_SOURCE]:
            until = min(until, self.backplane.last_tick)
        due = int(min((until - self._origin) / self._period + 1 + 1e-6, length_of(task)))
        queue = self._queues[task]
        if not self._regenerates(task) and due > self._dropped + len(queue):
            due = self._dropped + len(queue)
            self.failure = Failure(Code.GEN_STOPPED_TO_PREVENT_REGEN_OF_OLD_SAMPLES, "The generation has stopped.")
        if due > self._generated:
            numbers = np.arange(self._generated, due)
            levels = queue[(numbers - self._dropped) % len(queue)]
            self.backplane.wires.put(task.lines, self._origin + numbers * self._period, levels, self._period)
            self._generated = due
            if not self._regenerates(task):
                self._queues[task], self._dropped = queue[due - self._dropped :], due

    def get(self, task: Task, number: int) -> Any:
        self.backplane.attend(task)
        if number == GENERATED:
            if self.failure:
                raise self.failure
            clocked = self.task and (self.backplane.last_tick == math.inf or not task.properties[CLOCK_SOURCE])
            is_coarse = clocked and "coarse-count" in self.backplane.assumed
            block = math.ceil(COUNT_SECONDS / self._period) if is_coarse else 1
            return self._generated // block * block if self._generated else NEVER_STARTED
        if number == WRITE_POSITION:
            return self._written.get(task, 0)
        return super().get(task, number)

    def WriteAnalogF64(
        self, task: Task, count: int, auto_start: bool, timeout: float, layout: int, array: Any, written: Any, _: None
    ) -> None:
        """Check the samples against the task's range, and queue them. With no sample clock, put them out at once."""
        self.backplane.attend(task)
        by_channel = layout == FillMode.GROUP_BY_CHANNEL.value
        levels = array.reshape(-1, count).T if by_channel else array.reshape(count, -1)
        low, high = np.array(task.limits).T
        if not ((levels.min(axis=0) >= low) & (levels.max(axis=0) <= high)).all():
            raise Failure(Code.INVALID_AO_DATA_WRITE, "Attempted writing analog data that is too large or too small.")
        if RATE in task.properties:
            self._enqueue(task, levels, timeout)
            if auto_start and not task.running:
                self.backplane.library.StartTask(task)
        else:
            self._write_now(task, levels)
        written.value = count

    def IsTaskDone(self, task: Task, done: Any) -> None:
        if self.failure:
            raise self.failure
        done.value = task is not self.task or self._generated >= length_of(task)

    def WaitUntilTaskDone(self, task: Task, timeout: float) -> None:
        if task is self.task:
            end = self._origin + (length_of(task) - 1) * self._period
            self.backplane.wait_until(min(end, self.backplane.clock.now() + timeout))
            if self.failure or self._generated < length_of(task):
                raise self.failure or Failure(Code.WAIT_UNTIL_DONE_DOES_NOT_INDICATE_DONE, "The task is not done.")

    def _write_now(self, task: Task, levels: NDArray[np.float64]) -> None:
        was_running = task.running
        if not was_running:
            self.backplane.library.StartTask(task)
        for row in levels:
            self.backplane.spend(engine.WRITE_SECONDS)
            self.backplane.attend(task)
            self.backplane.wires.put(task.lines, np.array([self.backplane.clock.now()]), row[None], None)
        task.running = was_running

    def _enqueue(self, task: Task, levels: NDArray[np.float64], timeout: float) -> None:
        size = task.properties.setdefault(BUFFER, len(levels))
        if task is not self.task and self._regenerates(task):
            self._queues.pop(task, None)
        if (excess := len(self._queues.get(task, ())) + len(levels) - size) > 0 and task is not self.task:
            raise Failure(Code.NO_MORE_SPACE, "The samples do not fit in the buffer.")
        if task is self.task:
            if self._generated >= length_of(task):
                raise Failure(Code.SAMPLES_WILL_NEVER_BE_GENERATED, "Attempted to write beyond the final sample.")
            if excess > 0:
                self.backplane.spend(min(excess * self._period, timeout))
            if self.failure:
                raise self.failure
            if len(self._queues[task]) + len(levels) > size:
                raise Failure(Code.SAMPLES_CAN_NOT_YET_BE_WRITTEN, "The samples could not be written in time.")
        self._queues[task] = np.vstack([self._queues.get(task, levels[:0]), levels])
        self._written[task] = self._written.get(task, 0) + len(levels)

    def _empty(self, task: Task) -> None:
        self._queues.pop(task, None)
        self._written.pop(task, None)

    @staticmethod
    def _regenerates(task: Task) -> bool:
        return bool(task.properties.get(REGENERATION) != RegenerationMode.DONT_ALLOW_REGENERATION.value)
