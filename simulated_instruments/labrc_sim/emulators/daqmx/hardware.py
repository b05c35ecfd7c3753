"""What the stand-in for the NI-DAQmx library hands to an emulated device, and what it asks of one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from nidaqmx.error_codes import DAQmxErrors as Code

from labrc_sim.emulators.clibrary import Failure

# Property numbers, from NIDAQmx.h as the package spells them.
PRODUCT_TYPE, SERIAL_NUMBER = 0x631, 0x632
FREQUENCY, DUTY_CYCLE = 0x1178, 0x1176  # of a counter's pulses
RESOLUTION, SCALING, CONVERT_RATE = 0x1765, 0x1930, 0x1848  # of an input: bits, volts for each code, and its turns

NO_OVERRANGE = "An input clips just short of its range."  # an assumption of every emulated device


@dataclass(eq=False)
class Task:
    """The channels and settings of one DAQmx task."""

    name: str
    kind: str = ""  # ai, ao, do or co
    hardware: Any = None  # the `Hardware` that runs it
    devices: list[Any] = field(default_factory=list)  # the device of each line
    channels: list[str] = field(default_factory=list)  # "Dev1/ai0"; digital lines that were added together are one
    lines: list[str] = field(default_factory=list)  # what they stand for on the device: "ai0", "port0/line3"
    limits: list[tuple[float, float]] = field(default_factory=list)
    modes: list[int] = field(default_factory=list)  # how each analog input is referenced
    properties: dict[Any, Any] = field(default_factory=dict)  # by number, or by device and number
    committed: bool = False
    running: bool = False


class Hardware:
    """A device, or a part of one that runs tasks, such as a timing engine or a counter.

    A C function that the library lacks, `DAQmxFoo(task, ...)`, goes to `Foo(task, ...)` here. That gets
    text as str, numbers and arrays as they are, and results as ctypes objects whose `value` it sets.
    """

    lines: dict[str, list[str]] = {}  # for each kind of task, as in {"ai": ["ai0", "ai1"], "do": ["port0/line0"]}
    properties: dict[int, Any] = {}  # of the device, by number

    def attend(self) -> None:
        """Catch up with the clock, or raise `Failure`. This comes before each call about this device."""

    def is_listed(self) -> bool:
        """Whether NI-DAQmx finds it under the name that the bench file gives."""
        return True

    def engine(self, kind: str, line: str) -> tuple[Hardware, str] | None:
        """What runs a task with this line, and its name for the line. None if the device has no such line."""
        return (self, line) if line in self.lines.get(kind, ()) else None

    def input_modes(self, line: str) -> int:
        """The terminal configurations that an input allows, as bits: 1 for RSE, 2 for NRSE, 4 for differential."""
        return 0b111

    def clashes(self, task: Task, other: Task) -> bool:
        """Whether two of its tasks cannot be reserved together."""
        return task.kind == other.kind and (task.kind == "ai" or bool(set(task.lines) & set(other.lines)))

    def input_range(self, volts: float) -> float:
        """The range that an input gets when it asks for this much."""
        return volts

    def largest_reading(self, volts: float) -> tuple[float, int]:
        """The volts at which the converter's codes end, and its bits, for an input that asks for this range."""
        return self.input_range(volts), 16

    def reserve(self, task: Task) -> None:
        """Verify the task and program the hardware for it."""

    def release(self, task: Task) -> None:
        """Free the hardware of a task that has been unreserved or cleared."""

    def start(self, task: Task) -> None: ...

    def stop(self, task: Task) -> int | None:
        """Stop a task. This may return the number of a warning."""
        return None

    def reset(self) -> None: ...

    def get(self, task: Task, number: int) -> Any:
        """A property of a task, its timing, its streams or its channels."""
        if number not in task.properties:
            raise Failure(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT, f"Property {number:#x} is not supported.")
        return task.properties[number]

    def set(self, task: Task, number: int, value: Any) -> None:
        task.properties[number] = value

    def get_of(self, task: Task, device: Any, number: int) -> Any:
        """A property of one device in a task, or of its channels."""
        return self.get(task, number)

    def set_of(self, task: Task, device: Any, number: int, value: Any) -> None:
        """Set a property of one device in a task, or of its channels. None restores its default."""
        self.set(task, number, value)
