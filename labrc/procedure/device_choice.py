"""Which device of a bench a run works on, and the short names of that device's terminals."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pymeasure.experiment import Parameter

from labrc.bench.bench_file import BenchFile
from labrc.errors import Refused
from labrc.procedure.parameters import LevelsParameter, NamesParameter, parameters_of


def device_flag(procedure: type) -> str:
    """The flag that chooses the device. A procedure with a parameter `device` keeps --device for that."""
    return "--bench-device" if "device" in parameters_of(procedure) else "--device"


def without_device(procedure: type, given: Mapping[str, Any], device: Any = None) -> tuple[dict[str, Any], str | None]:
    """Separate the procedure's own parameters from `device` or `bench_device`, which choose a device of the bench."""
    own, declared = dict(given), parameters_of(procedure)
    named = [device, *(own.pop(name, None) for name in ("device", "bench_device") if name not in declared)]
    if len(chosen := list(dict.fromkeys(str(name) for name in named if name not in (None, "")))) > 1:
        raise Refused(
            f"A run works on one device, and {' and '.join(chosen)} are named. Choose one.", parameter="device"
        )
    return own, chosen[0] if chosen else None


def implied_device(procedure: Any, file: BenchFile) -> str | None:
    """The device that a run works on if none was chosen. It raises `Refused` if the user has to choose.

    It is the bench's only device, or else the one that owns the terminal named by the procedure's parameter `device`.
    It is None if the bench names no devices, or if the procedure works on several.
    """
    names = file.devices
    if procedure.several_devices or not names:
        return None
    if len(names) == 1:
        return names[0]
    if "device" in parameters_of(type(procedure)):
        for terminals in file.wirings.values():
            if (terminal := terminals.get(str(procedure.device))) and terminal.device:
                return terminal.device
    flag = device_flag(type(procedure))
    raise Refused(
        f"The bench {file.name} has {len(names)} devices ({', '.join(names)}), and a run works on one while the others "
        f"rest. Choose it, as in {flag} {names[0]}.",
        parameter="device",
    )


class ShortNames:
    """Translates the short names of one device's terminals into their full names in the bench file.

    On device `b`, `e3` stands for the terminal `b_e3` or `e3_b`, so that one command serves every device.
    """

    def __init__(self, file: BenchFile, device: str | None) -> None:
        terminals = {name: terminal for wiring in file.wirings.values() for name, terminal in wiring.items()}
        own = [name for name, terminal in terminals.items() if device and terminal.device == device]
        short = {name.removeprefix(f"{device}_").removesuffix(f"_{device}"): name for name in own}
        self._of_others = {name for name, t in terminals.items() if device and t.device not in (device, None)}
        self._full = {name: full for name, full in short.items() if name not in terminals}

    def full(self, name: str) -> str:
        return self._full.get(name, name)

    def levels(self, levels: Mapping[str, float]) -> dict[str, float]:
        if len(full := {self.full(name): level for name, level in levels.items()}) < len(levels):
            raise Refused(f"Two of {', '.join(levels)} are the same terminal. Give it one level.")
        return full

    def held_elsewhere(self, hold: Any) -> dict[str, float]:
        """The levels in a procedure's own `hold` that are for the terminals of other devices.

        The bench holds those itself, and the procedure does not see them.
        """
        return {name: hold[name] for name in hold if name in self._of_others} if isinstance(hold, Mapping) else {}

    def expand(self, procedure: Any, values: Mapping[str, Any]) -> None:
        """Give the procedure full names in its lists of names and levels, and in parameters named `...terminal`."""
        for name, parameter in parameters_of(type(procedure)).items() if self._full or self._of_others else ():
            if (value := values[name]) is None:
                continue
            if isinstance(parameter, NamesParameter):
                setattr(procedure, name, [self.full(each) for each in value])
            elif isinstance(parameter, LevelsParameter):
                elsewhere = self.held_elsewhere(value) if name == "hold" else {}
                setattr(procedure, name, self.levels({key: value[key] for key in value if key not in elsewhere}))
            elif type(parameter) is Parameter and name.endswith("terminal"):
                setattr(procedure, name, self.full(value))
