"""Remembering how the cables are, and telling the operator which to move."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from labrc.bench.bench_file import BenchFile
from labrc.bench.control import NobodyThere
from labrc.bench.rack import Rack
from labrc.common.record import CrashSafeRecord
from labrc.errors import Refused, unknown
from labrc.shot.terminal import Terminal


def cabling(old: Mapping[str, Terminal] | None, new: Mapping[str, Terminal], name: str) -> str:
    """The request that tells the operator which cables to move for a new wiring.

    If the old wiring is unknown, it lists the cables to check.
    """
    instruments = {each.instrument for each in (*(old or {}).values(), *new.values())}

    def place(terminal: Terminal | None) -> str:
        if terminal is None:
            return "nothing"
        readback = getattr(terminal, "readback", None) if terminal.is_driven else None
        wires = (terminal.drive, readback or False, terminal.read)
        gain = f" (gain {terminal.gain:g})" if terminal.is_read and terminal.gain != 1 else ""
        route = "" if terminal.route is None else f" (route {terminal.route})"
        box = f"{terminal.instrument} " if len(instruments) > 1 else ""
        meter = f" (read by {terminal.reader})" if terminal.is_read and terminal.reader != terminal.instrument else ""
        return box + " and ".join({str(wire): None for wire in wires if wire is not False}) + meter + gain + route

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

    def ask_for(self, wiring: str, ask: Callable[[str], str]) -> None:
        """Have the operator put the cables in this wiring, unless they are known to be in it.

        Call it with all the instruments closed.
        """
        rack = self._rack
        # Cables that nobody has seen are checked on hardware only; an emulator just shows the moves.
        must_ask = not rack.simulated or (rack.emulate and self.wiring)
        if not (must_ask and len(rack.file.wirings) > 1 and self.wiring != wiring):
            return
        require_drivers(rack)
        was, self.wiring = self.wiring, None
        try:
            ask(cabling(rack.file.wirings.get(was or ""), rack.file.wirings[wiring], wiring))
        except NobodyThere:
            raise NobodyThere(
                f"Nobody is there to answer whether the cables are in the wiring {wiring!r}. Start the run from a "
                f"terminal or from the GUI. If they are, a script says so with --cabled {wiring}, or in Python with "
                f"labrc.state_cables(BENCH, {wiring!r})."
            ) from None

    @cached_property
    def _record(self) -> CrashSafeRecord:
        is_real = self._rack.has_hardware and not self._rack.emulate
        return CrashSafeRecord(self._rack.state_path.with_suffix(".cables") if is_real else None)

    def _cables_of(self, wiring: str) -> dict[str, list[Any]]:
        """The channels and the gain of each terminal in a wiring.

        Two bench files may give one name to different wirings, so these are compared, and not the names.
        """
        return {name: [t.drive, t.read, t.gain] for name, t in self._rack.file.wirings[wiring].items()}


def require_drivers(rack: Rack) -> None:
    """Raise `InstrumentError` if a maker's software is missing, so that nobody moves a cable for nothing.

    It calls each driver's optional `check_installed()`, which changes nothing on the instrument.
    """
    for driver in () if rack.simulated else rack.drivers.values():
        if check := getattr(driver, "check_installed", None):
            check()


def state_cables(bench: str | Path | BenchFile | None, wiring: str, *, emulate: bool = False) -> None:
    """Say that a bench's cables are in this wiring now, so that no run has to ask. It holds until they are moved.

    A run that needs another wiring still asks. For an emulated or simulated bench, only the name is checked.
    """
    if bench is None:
        raise Refused("--cabled says how the cables of a bench file are. Name that file with --bench.")
    if wiring not in (file := BenchFile.load(bench)).wirings:
        raise unknown("wiring", wiring, file.wirings)
    if not (emulate or file.simulated):
        Cables(Rack(file)).wiring = wiring
