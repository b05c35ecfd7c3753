"""Telling the operator which cables to move."""

from __future__ import annotations

from collections.abc import Mapping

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
