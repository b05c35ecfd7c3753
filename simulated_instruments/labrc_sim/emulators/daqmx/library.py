"""A stand-in for the NI-DAQmx C library, under the real `nidaqmx` package.

It keeps what all devices share: tasks, channel names, reservations, properties and errors. A `Hardware` adds
the rest. Methods in CamelCase are the C functions, less their prefix.
"""

from __future__ import annotations

import ctypes
import itertools
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from nidaqmx import _lib
from nidaqmx.constants import ChannelType, TaskMode, UsageTypeAI, UsageTypeAO
from nidaqmx.error_codes import DAQmxErrors as Code
from nidaqmx.utils import unflatten_channel_string

from labrc.hardware import Emulation
from labrc_sim.emulators.circuit import circuit_of
from labrc_sim.emulators.clibrary import CFunction, Failure
from labrc_sim.emulators.daqmx.hardware import DUTY_CYCLE, FREQUENCY, RESOLUTION, SCALING, Hardware, Task

# Property numbers, from NIDAQmx.h as the package spells them.
_SYSTEM = {0x1272: 24, 0x1923: 5, 0x2F22: 0}  # the driver's version
_DEVICE_NAMES, _TASK_NAME = 0x193B, 0x1276
_CHANNEL_NAMES, _CHANNEL_COUNTS = (0x1273, 0x1823), (0x2181, 0x217B, 0x217E)
_CHANNEL_TYPE, _AI_TYPE, _AO_TYPE = 0x187F, 0x695, 0x1108
_AI_MAX, _AI_MIN, _AI_MODE = 0x17DD, 0x17DE, 0x1097
_INPUT_MODES = 0x2342
_PHYSICAL_CHANNELS = {0x231E: "ai", 0x231F: "ao", 0x2322: "do"}
_TYPES = {
    "ai": ChannelType.ANALOG_INPUT,
    "ao": ChannelType.ANALOG_OUTPUT,
    "do": ChannelType.DIGITAL_OUTPUT,
    "co": ChannelType.COUNTER_OUTPUT,
}
_ABSENT = ("SetRuntimeEnvironment", "InternalGetLastCreatedChan")  # as in older drivers; the package copes


class Library:
    """The functions of the NI-DAQmx library, under their C names."""

    def __init__(self) -> None:
        self.devices: dict[str, Hardware] = {}
        self.tasks: dict[int, Task] = {}
        self.lock = threading.RLock()
        self._handles = itertools.count(1)
        self._error = ""

    def __getattr__(self, name: str) -> CFunction:
        if not name.startswith("DAQmx") or name[5:] in _ABSENT:
            raise AttributeError(name)
        function = CFunction(partial(self._call, name[5:]))
        setattr(self, name, function)  # it must last, since the package keeps its argument types on it
        return function

    def _call(self, name: str, *raw: Any) -> int:
        arguments = [a.decode() if isinstance(a, bytes) else getattr(a, "_obj", a) for a in raw]
        try:
            with self.lock:
                if name == "CreateTask" or not isinstance(arguments[0], ctypes.c_void_p):
                    return int(getattr(self, name)(*arguments) or 0)
                if (task := self.tasks.get(arguments[0].value or 0)) is None:
                    raise Failure(Code.INVALID_TASK, "Task specified is invalid or does not exist.")
                if task.hardware and name != "ClearTask":
                    task.hardware.attend()
                return int(self._function(name, task)(task, *arguments[1:]) or 0)
        except Failure as failure:
            self._error = f"{failure}\n\nStatus Code: {failure.code}"
            return failure.code

    def _function(self, name: str, task: Task) -> Callable[..., int | None]:
        if match := re.fullmatch(r"(Get|Set)(Task|Timing|Trig|Read|Write|Buffer)Attribute", name):
            return self._get if match[1] == "Get" else self._set
        if function := getattr(self, name, None) or getattr(task.hardware, name, None):
            return function
        raise Failure(Code.ATTRIBUTE_NOT_SUPPORTED_IN_TASK_CONTEXT, f"DAQmx{name} is not supported by this task.")

    def GetExtendedErrorInfo(self, buffer: Any, size: int) -> None:
        buffer.value = self._error.encode()[: size - 1]

    def GetErrorString(self, code: int, buffer: Any, _size: int) -> None:
        buffer.value = f"Warning {code}.".encode()

    def GetSystemInfoAttribute(self, number: int, *out: Any) -> int:
        if number != _DEVICE_NAMES:
            return _answer(_SYSTEM[number], *out)
        return _answer(", ".join(name if own.is_listed() else f"{name}_2" for name, own in self.devices.items()), *out)

    def GetDeviceAttribute(self, name: str, number: int, *out: Any) -> int:
        hardware = self._device(name)
        if kind := _PHYSICAL_CHANNELS.get(number):
            return _answer(", ".join(f"{name}/{line}" for line in hardware.lines.get(kind, ())), *out)
        if number not in hardware.properties:
            raise Failure(Code.ATTR_NOT_SUPPORTED, f"Device does not support property {number:#x}.")
        return _answer(hardware.properties[number], *out)

    def GetPhysicalChanAttribute(self, channel: str, number: int, *out: Any) -> int:
        name, _, line = channel.partition("/")
        if number != _INPUT_MODES or line not in (hardware := self._device(name)).lines.get("ai", ()):
            raise Failure(Code.ATTR_NOT_SUPPORTED, f"{channel} does not support property {number:#x}.")
        return _answer(hardware.input_modes(line), *out)

    def ResetDevice(self, name: str) -> None:
        hardware = self._device(name)
        for task in [task for task in self.tasks.values() if hardware in task.devices]:
            self.TaskControl(task, TaskMode.TASK_ABORT.value)
        hardware.reset()

    def CreateTask(self, name: str, handle: Any) -> None:
        if any(task.name == name for task in self.tasks.values()):
            raise Failure(Code.DUPLICATE_TASK, "Task name specified conflicts with an existing task name.")
        handle.value = next(self._handles)
        self.tasks[handle.value] = Task(name or f"_unnamedTask<{handle.value}>")

    def ClearTask(self, task: Task) -> None:
        self.tasks = {handle: other for handle, other in self.tasks.items() if other is not task}
        self.TaskControl(task, TaskMode.TASK_UNRESERVE.value)

    def CreateAIVoltageChan(self, task: Task, names: str, _: str, mode: int, low: float, high: float, *__: Any) -> None:
        self._add(task, "ai", names, (low, high))
        task.modes += [mode] * (len(task.lines) - len(task.modes))

    def CreateAOVoltageChan(self, task: Task, names: str, _: str, low: float, high: float, *__: Any) -> None:
        self._add(task, "ao", names, (low, high))

    def CreateDOChan(self, task: Task, names: str, _: str, together: int) -> None:
        before = len(task.channels)
        self._add(task, "do", names, (0, 1))
        if together:
            task.channels[before:] = [task.channels[before] + "..."]

    def CreateCOPulseChanFreq(self, task: Task, name: str, *settings: Any) -> None:
        self._add(task, "co", name, (0, 1))
        task.properties |= {FREQUENCY: settings[-2], DUTY_CYCLE: settings[-1]}

    def TaskControl(self, task: Task, action: int) -> int | None:
        """Move a task to another state: reserve, commit, start, stop, abort or unreserve it. Verifying does nothing."""
        mode = TaskMode(action)
        if mode in (TaskMode.TASK_RESERVE, TaskMode.TASK_COMMIT):
            self._reserve(task)
            task.committed = True
        elif mode == TaskMode.TASK_START:
            self.StartTask(task)
        elif mode == TaskMode.TASK_STOP:
            return self.StopTask(task)
        elif mode != TaskMode.TASK_VERIFY:
            try:
                self.StopTask(task)
            finally:
                task.committed = False
                if task.hardware:
                    task.hardware.release(task)
        return None

    def StartTask(self, task: Task) -> None:
        if task.running:
            raise Failure(Code.CAN_NOT_PERFORM_OP_WHILE_TASK_RUNNING, "The task is running.")
        self._reserve(task)
        task.hardware.start(task)
        task.running = True

    def StopTask(self, task: Task) -> int | None:
        was_running, task.running = task.running, False
        return task.hardware.stop(task) if was_running else None

    def GetChanAttribute(self, task: Task, channel: str, number: int, *out: Any) -> int:
        if task.kind == "ai" and number in (_AI_MAX, _AI_MIN, _AI_MODE, RESOLUTION, SCALING):
            row = task.channels.index(channel)
            device, asked = task.devices[row], max(map(abs, task.limits[row]))
            volts, (top, bits) = device.input_range(asked), device.largest_reading(asked)
            of_input = {_AI_MAX: volts, _AI_MIN: -volts, _AI_MODE: task.modes[row]}
            return _answer((of_input | {RESOLUTION: bits, SCALING: (0.0, top / 2 ** (bits - 1))})[number], *out)
        known = {_CHANNEL_TYPE: _TYPES[task.kind], _AI_TYPE: UsageTypeAI.VOLTAGE, _AO_TYPE: UsageTypeAO.VOLTAGE}
        if number in known:
            return _answer(known[number].value, *out)
        return _answer(task.hardware.get_of(task, _devices_of(task, channel)[0], number), *out)

    def SetChanAttribute(self, task: Task, channels: str, number: int, value: Any) -> None:
        for device in _devices_of(task, channels):
            self._set(task, number, value, device)

    def GetTimingAttributeEx(self, task: Task, device: str, number: int, *out: Any) -> int:
        return _answer(task.hardware.get_of(task, self._device(device), number), *out)

    def SetTimingAttributeEx(self, task: Task, device: str, number: int, value: Any) -> None:
        self._set(task, number, value, self._device(device))

    def ResetTimingAttribute(self, task: Task, number: int) -> None:
        self._set(task, number, None, task.devices[0])

    def ResetTimingAttributeEx(self, task: Task, device: str, number: int) -> None:
        self._set(task, number, None, self._device(device))

    def _get(self, task: Task, number: int, *out: Any) -> int:
        if number == _TASK_NAME:
            return _answer(task.name, *out)
        if number in _CHANNEL_NAMES + _CHANNEL_COUNTS:
            return _answer(len(task.channels) if number in _CHANNEL_COUNTS else ", ".join(task.channels), *out)
        return _answer((task.hardware or Hardware()).get(task, number), *out)

    def _set(self, task: Task, number: int, value: Any, device: Hardware | None = None) -> None:
        if task.running:
            raise Failure(Code.CANNOT_SET_PROPERTY_WHEN_TASK_RUNNING, "The property cannot be set while the task runs.")
        if device:
            task.hardware.set_of(task, device, number, getattr(value, "value", value))
        else:
            (task.hardware or Hardware()).set(task, number, getattr(value, "value", value))

    def _device(self, name: str) -> Hardware:
        hardware = next((hardware for key, hardware in self.devices.items() if key.casefold() == name.casefold()), None)
        if hardware is None:
            raise Failure(Code.INVALID_DEVICE_ID, f"Device identifier is invalid.\nDevice Specified: {name}")
        hardware.attend()
        return hardware

    def _add(self, task: Task, kind: str, names: str, limits: tuple[float, float]) -> None:
        if task.kind not in ("", kind):
            raise Failure(Code.MULTI_CHAN_TYPES_IN_TASK, "A task cannot contain channels of different types.")
        for name in unflatten_channel_string(names):
            device, _, line = name.partition("/")
            if not (found := self._device(device).engine(kind, line.casefold())):
                raise Failure(Code.PHYSICAL_CHAN_DOES_NOT_EXIST, f"Physical channel {name} does not exist.")
            hardware, line = found
            if task.hardware not in (None, hardware):
                raise Failure(Code.MULTI_DEVS_IN_TASK, "A task cannot have channels of these devices together.")
            if line in task.lines:
                raise Failure(Code.CHAN_ALREADY_IN_TASK, f"Channel {name} is already in the task.")
            task.kind, task.hardware = kind, hardware
            task.channels.append(name)
            task.devices.append(self._device(device))
            task.lines.append(line)
            task.limits.append(limits)

    def _reserve(self, task: Task) -> None:
        if task.hardware is None:
            raise Failure(Code.CAN_NOT_PERFORM_OP_WHEN_NO_CHANS_IN_TASK, "There are no channels in the task.")
        if task.committed:
            return
        holders = [t for t in self.tasks.values() if t is not task and (t.committed or t.running)]
        if any(other.hardware is task.hardware and task.hardware.clashes(task, other) for other in holders):
            raise Failure(Code.PAL_RESOURCE_RESERVED, "The specified resource is reserved.")
        task.hardware.reserve(task)


def _devices_of(task: Task, channels: str) -> list[Any]:
    """The devices of these channels of a task, or of all its channels if none is named."""
    names = {name.partition("/")[0].casefold() for name in unflatten_channel_string(channels)} if channels else None
    pairs = zip(task.channels, task.devices, strict=False)
    return list(dict.fromkeys(own for name, own in pairs if not names or name.partition("/")[0].casefold() in names))


def _answer(value: Any, out: Any, size: int = 0) -> int:
    """Return a value through `out`, as the C library does.

    Text and arrays take two calls: the first, with no room, gives the size.
    """
    if isinstance(value, str):
        if size == 0:
            return len(value.encode()) + 1
        out.value = value.encode()
    elif isinstance(value, tuple):
        if size == 0:
            return len(value)
        (ctypes.c_double * len(value)).from_address(out.value)[:] = list(value)
    else:
        out.value = value
    return 0


def library_of(emulation: Emulation) -> Library:
    """The one library of a bench. `nidaqmx` reaches nothing else until the emulation ends."""
    return emulation.shared(_install)


def _install(emulation: Emulation) -> Library:
    library = Library()
    library.lock = circuit_of(emulation).lock  # one lock, since the circuit and a chassis each call the other
    return emulation.stack.enter_context(installed(library))


@contextmanager
def installed(library: Library) -> Iterator[Library]:
    """Put this library under `nidaqmx` within the context.

    The package has no public hook, and its modules hold this one object by name, so it is changed in place.
    """
    importer, functions = _lib.lib_importer, _lib.DaqFunctionImporter(library)
    before = dict(vars(importer))
    vars(importer).update(_windll=functions, _cdll=functions, _encoding="utf-8")
    try:
        yield library
    finally:
        vars(importer).update(before)
