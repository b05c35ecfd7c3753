"""Which channel leads to which terminal, through a commutator if there is one, and the trace of what each is set to."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping

import numpy as np

from labrc.hardware import Emulation
from labrc.shot import Terminal
from labrc_sim.emulators.circuit.output import Line, Output

RESOLUTION = 5e-5  # V
_CURRENT_RESOLUTION = 2.5e-5  # as a share of a terminal's largest current


class Cables:
    """The connections between the instruments' channels and the device's terminals.

    A terminal with a route is joined to its channels while that route is selected, and is otherwise at rest.

    code:           the commutator's address. Lines that were never driven are pulled down to 0.
    single_channel: the instruments whose `drive` and `read` name functions of their one channel, which is "".
    full_names:     for an instrument whose channels can be written in several ways, what gives the one that it uses.
    attached:       the instruments whose terminals the circuit traces, with the resolution of their voltages.
    """

    def __init__(self, emulation: Emulation) -> None:
        self._emulation, self._memory = emulation, emulation.memory("commutator")
        self.code: int = self._memory.read().get("code", 0)
        self.single_channel: set[str] = set()
        self.full_names: dict[str, Callable[[object], str]] = {}
        self.attached: dict[str, float] = {}
        self._known: tuple[object, ...] = ()
        self._drivers: dict[str, Line] = {}
        self._joined: dict[Line, str] = {}
        self._steady_limits: dict[str, float | None] = {}  # the compliance in the trace, unless it is still to change

    @property
    def terminals(self) -> Mapping[str, Terminal]:
        return self._emulation.terminals

    @property
    def drivers(self) -> dict[str, Line]:
        """The source of each driven terminal, whether or not it is connected."""
        self._refresh()
        return self._drivers

    def terminal_on(self, line: Line) -> str | None:
        """The connected terminal that this channel reads, or else the one that it drives."""
        self._refresh()
        return self._joined.get(line)

    def connected(self, name: str) -> bool:
        return self.terminals[name].route in (None, self.code)

    def switch(self, code: int, now: float) -> list[str]:
        """Set the commutator's address. Gives the driven terminals that this connects or cuts off."""
        moved = [name for name in self.drivers if self.terminals[name].route in (code, self.code)]
        self.code = code
        self._memory.try_write({"code": code})
        self._emulation.trace.write(now, {"address": code})
        return moved

    def resolution(self, name: str) -> float:
        """Levels that are closer than this are the same to this terminal's source."""
        terminal = self.terminals[name]
        if terminal.force == "current":
            return _CURRENT_RESOLUTION * max(map(abs, terminal.span))
        return self.attached.get(terminal.instrument, RESOLUTION)

    def trace(self, name: str, plan: Output, *, found: bool = False) -> None:
        """Record the levels and the compliance that a terminal has from the start of this plan on."""
        terminal, trace, times, levels = self.terminals[name], self._emulation.trace, plan.times, plan.levels
        limits = np.where(plan.on & np.isfinite(plan.compliance), plan.compliance, np.zeros(len(times)))
        if not self.connected(name):
            times, levels, limits = times[:1], np.array([terminal.rest]), np.zeros(1)
        elif plan.forces_current != (terminal.force == "current"):
            if plan.on and not found and levels.any():
                wrong = "current" if plan.forces_current else "voltage"
                trace.violation(f"{name} was forced to a {wrong}, and its limits are for a {terminal.force}.")
            times, levels, limits = times[:1], np.zeros(1), np.zeros(1)
        elif plan.on and plan.off_at < math.inf:
            live = times < plan.off_at
            times, levels, limits = (
                np.append(times[live], plan.off_at),
                *(np.append(v[live], 0) for v in (levels, limits)),
            )
        trace.write(times, {name: levels}, resolution=self.resolution(name), found=found)
        steady = float(limits[0]) if len(limits) == 1 or (limits == limits[0]).all() else None
        if steady is None or steady != self._steady_limits.get(name):
            self._steady_limits[name] = steady
            trace.write_compliance(times, {name: limits}, found=found)

    def _refresh(self) -> None:
        if self._known != (known := (self.terminals, self.code, len(self.single_channel), len(self.full_names))):
            self._known, terminals = known, self.terminals.items()
            self._drivers = {name: self._line(t.instrument, t.drive) for name, t in terminals if t.is_driven}
            readers = {name: self._line(t.reader, t.read) for name, t in terminals if t.is_read}
            pairs = [*readers.items(), *self._drivers.items()]
            self._joined = {line: name for name, line in reversed(pairs) if self.connected(name)}

    def _line(self, instrument: str, channel: object) -> Line:
        return instrument, "" if instrument in self.single_channel else self.full_names.get(instrument, str)(channel)
