"""Several separate devices of one model behind the terminals of a bench, presented as a single device."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused, unknown
from labrc_sim.device import Device
from labrc_sim.sources import Array, Columns, Solution, Sources

Mask = NDArray[np.bool_]


class Contact(NamedTuple):
    """What the bench file says of one terminal. It is driven or read if any wiring does that."""

    device: str | None
    electrode: str | None
    is_driven: bool
    is_read: bool


class Wired(NamedTuple):
    """One device, and the terminal at each of its electrodes that has one."""

    device: Device
    terminals: dict[str, str]

    def levels(self, levels: Columns, rows: int) -> Columns:
        """The level of every input of the model, from the levels of the terminals."""
        unwired = np.full(rows, self.device.unwired)
        return {name: levels.get(self.terminals.get(name, ""), unwired) for name in self.device.inputs}

    def at_electrodes(self, columns: Mapping[str, Any]) -> dict[str, Any]:
        return {electrode: columns[name] for electrode, name in self.terminals.items() if name in columns}

    def at_terminals(self, columns: Columns) -> Columns:
        return {name: columns[electrode] for electrode, name in self.terminals.items() if electrode in columns}


class SeveralDevices(Device):
    """The devices of a bench, combined into one.

    Its inputs and outputs are the bench's terminals. No current passes from one of its devices to another.

    `build(name)` makes the device of that name, and `build("")` the first.
    """

    def __init__(self, contacts: Mapping[str, Sequence[Any]], build: Callable[[str], Device]) -> None:
        self.parts = parts = _wire({name: Contact(*contact) for name, contact in contacts.items()}, build)
        first = parts[0].device
        self.settings, self.rng = first.settings, first.rng
        vars(self).update({key: getattr(first, key) for key in ("has_memory", "takes_limits", "floor", "unwired")})
        vars(self)["batch"] = max(first.batch // len(parts), 1)
        self.inputs, self.outputs = self._terminals("inputs"), self._terminals("outputs")
        self.carries_current = frozenset(self._terminals("carries_current"))
        self._reader = {name: part for part in parts for name in part.terminals.values()}

    def respond(self, levels: Columns, seconds: Array, measured: Mask) -> Columns:
        return _added(
            part.at_terminals(part.device.respond(part.levels(levels, len(seconds)), seconds, measured))
            for part in self.parts
        )

    def respond_to_sources(self, sources: Sources, seconds: Array, measured: Mask) -> Solution:
        values, volts = [], dict[str, Any]()
        for part in self.parts:
            forced = list(part.at_electrodes(dict.fromkeys(sources.current_sources)))
            own = Sources(part.levels(sources.levels, len(seconds)), part.at_electrodes(sources.compliance), forced)
            solved = part.device.respond_to_sources(own, seconds, measured)
            values.append(part.at_terminals(solved.values))
            volts |= part.at_terminals(solved.volts)
        return Solution(_added(values), volts)

    def observe(self, values: Columns, time: Array) -> Columns:
        seen: dict[str, Any] = {}
        for part in self.parts:
            if own := part.at_electrodes({name: v for name, v in values.items() if self._reader[name] is part}):
                seen |= part.at_terminals(part.device.observe(own, time))
        return seen

    def faulty(self, fault: str, levels: Columns, healthy: Columns) -> Columns:
        rows, faulty = len(next(iter(levels.values()))), []
        for part in self.parts:
            own = dict.fromkeys(part.device.outputs, np.zeros(rows)) | part.at_electrodes(healthy)
            faulty.append(part.at_terminals(part.device.faulty(fault, part.levels(levels, rows), own)))
        return _added(faulty)

    def _terminals(self, kind: str) -> tuple[str, ...]:
        """The terminals at those electrodes that the models list under this name."""
        pairs = [(part.device, *pair) for part in self.parts for pair in part.terminals.items()]
        return tuple(dict.fromkeys(name for device, electrode, name in pairs if electrode in getattr(device, kind)))


def _added(parts: Iterable[Columns]) -> Columns:
    """Add the devices' outputs terminal by terminal, since a common terminal carries the currents of all of them."""
    total: dict[str, Any] = {}
    for columns in parts:
        for name, values in columns.items():
            total[name] = total[name] + values if name in total else values
    return total


def _wire(contacts: Mapping[str, Contact], build: Callable[[str], Device]) -> list[Wired]:
    """Build the devices that the terminals name, and connect each terminal to an electrode.

    The common terminals go to every device if all have those electrodes free, and else to a device of their own.
    """
    groups: dict[str | None, dict[str, Contact]] = {}
    for name, contact in contacts.items():
        groups.setdefault(contact.device, {})[name] = contact
    common = groups.pop(None, {})
    devices = [build(str(name) if place else "") for place, name in enumerate(groups)] or [build("")]
    shared = _by_name(devices[0], common)
    if groups and len(shared) == len(common):
        named = [_by_name(devices[0], own) for own in groups.values()]
        room = len({*devices[0].inputs, *devices[0].outputs}) - len(shared)
        fits = all(len(own) <= room for own in groups.values()) and not any(shared.keys() & each for each in named)
        if fits or not common:
            return [Wired(d, _electrodes(d, common | own)) for d, own in zip(devices, groups.values(), strict=True)]
    if groups:
        devices.append(build("(no name)"))
    return [Wired(d, _electrodes(d, own)) for d, own in zip(devices, [*groups.values(), common], strict=True)]


def _by_name(device: Device, contacts: Mapping[str, Contact]) -> dict[str, str]:
    """The electrodes that terminals name: with their key `electrode`, or as `e3`, `b_e3` and `gate2` do."""
    known, found = list(dict.fromkeys([*device.inputs, *device.outputs])), dict[str, str]()
    for name, contact in contacts.items():
        if contact.electrode is None:
            continue
        if contact.electrode not in known:
            raise unknown(f"such electrode on the simulated {device.settings.model} as", contact.electrode, known)
        if (other := found.setdefault(contact.electrode, name)) != name:
            raise Refused(f"Terminals {other!r} and {name!r} both have electrode = {contact.electrode!r}. Change one.")
    for name, contact in contacts.items():
        words = [name, *reversed(name.split("_")), re.sub(r"_?\d+$", "", name), re.sub(r"^\w+?_", "", name)]
        if contact.electrode is None and (fits := [word for word in words if word in known and word not in found]):
            found[fits[0]] = name
    return found


def _electrodes(device: Device, contacts: Mapping[str, Contact]) -> dict[str, str]:
    """The terminal at each electrode. One that names none takes the first free electrode that suits it."""
    found = _by_name(device, contacts)
    for name in [name for name in contacts if name not in found.values()]:
        contact = contacts[name]
        suits = [each for each in (device.inputs if contact.is_driven else device.outputs) if each not in found]
        suits = [each for each in suits if each in device.outputs or not contact.is_read]
        if not suits:
            raise Refused(
                f"The simulated {device.settings.model} has no electrode left for terminal {name!r}. It takes "
                f"{', '.join(device.inputs)} and gives {', '.join(device.outputs)}. Check that terminal's `device`, "
                "or say which one it is with the key `electrode`."
            )
        found[suits[0]] = name
    return found
