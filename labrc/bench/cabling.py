"""Remembering how the cables are, and telling the operator which to move."""

from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any

from labrc.bench.rack import Rack
from labrc.common.record import CrashSafeRecord
from labrc.shot.terminal import Terminal


def cabling(old: Mapping[str, Terminal] | None, new: Mapping[str, Terminal], name: str) -> str:
    """Which cables to move to get from one wiring to another, or, if the old one is unknown, which to check."""

    def place(terminal: Terminal | None) -> str:
        if terminal is None:
            return "nothing"
        readback = getattr(terminal, "readback", None) if terminal.is_driven else None
        wires = (terminal.drive, readback or False, terminal.read)
        gain = f" (gain {terminal.gain:g})" if terminal.is_read and terminal.gain != 1 else ""
        route = "" if terminal.route is None else f" (route {terminal.route})"
        box = f"{terminal.instrument} " if len({each.instrument for each in new.values()}) > 1 else ""
        return box + " and ".join({str(wire): None for wire in wires if wire is not False}) + gain + route

    if old is None:
        lines = [f"  {key}: {place(terminal)}" for key, terminal in new.items()]
        return "\n".join([f"Check that the cables are in the wiring {name!r}:", *lines])
    moves = {key: (place(old.get(key)), place(new.get(key))) for key in {**old, **new}}
    lines = [f"  {key}: from {before} to {after}" for key, (before, after) in moves.items() if before != after]
    return "\n".join([f"The outputs are at rest. Move these cables for the wiring {name!r}:", *lines])


class Cables:
    """The wiring that a rack's cables are known to be in. On hardware it is remembered between runs."""

    def __init__(self, rack: Rack) -> None:
        self._rack = rack

    @property
    def wiring(self) -> str | None:
        last = self._record.read()
        fitting = [name for name in self._rack.file.wirings if self._cables_of(name) == last.get("cables")]
        return last["wiring"] if last.get("wiring") in fitting else next(iter(fitting), None)

    @wiring.setter
    def wiring(self, wiring: str | None) -> None:
        self._record.read()  # another process may have written since
        self._record.write({"wiring": wiring, "cables": self._cables_of(wiring)} if wiring else {})

    @cached_property
    def _record(self) -> CrashSafeRecord:
        is_real = self._rack.has_hardware and not self._rack.emulate
        return CrashSafeRecord(self._rack.state_path.with_suffix(".cables") if is_real else None)

    def _cables_of(self, wiring: str) -> dict[str, list[Any]]:
        """Two bench files may give one name to different wirings, so it is the cables that are compared."""
        return {name: [t.drive, t.read, t.gain] for name, t in self._rack.file.wirings[wiring].items()}
