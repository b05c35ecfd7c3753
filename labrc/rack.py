"""The instruments of a bench file, as one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Mapping
from threading import Event
from typing import Any

from labrc.benchfile import BenchFile
from labrc.clock import Clock
from labrc.errors import InstrumentError, Refused, explain
from labrc.instrument import Instrument, Setup, Simulation
from labrc.response import Response
from labrc.schedule import Schedule
from labrc.terminal import Terminal


class Rack:
    """Builds the instruments, hands each shot to the one that it involves, and parks them all.

    Building it touches no hardware. `owner` says who is using it, for whoever finds it taken.
    """

    def __init__(self, file: BenchFile, *, seed: int = 0, emulate: bool = False) -> None:
        if file.sim and not (file.simulated or emulate):
            raise Refused(f"--sim sets up a simulated device, and {file.name} is hardware. Drop it, or add --emulate.")
        self.file, self.emulate = file, emulate and not file.simulated
        self.owner = ""
        self.clock = Clock()
        self.cabled: str | None = None  # the wiring that the cables are known to be in
        self._origin = self.clock.now()
        self._opened: list[str] = []
        built: dict[str, Any] = {
            name: driver(Setup(name, file.settings[name], file.device, seed, self.clock))
            for name, driver in file.drivers.items()
        }
        self._players: dict[str, Instrument] = built
        self._simulations = [player for player in self._players.values() if isinstance(player, Simulation)]

    @property
    def simulated(self) -> bool:
        """Whether no real device is behind it."""
        return self.file.simulated or self.emulate

    @property
    def seconds(self) -> float:
        """The bench's clock."""
        if self.file.simulated:
            return sum(simulation.seconds for simulation in self._simulations)
        return self.clock.now() - self._origin

    def check(self, schedule: Schedule) -> float:
        return self._player(schedule).check(schedule)

    def play(self, schedule: Schedule, stop: Event) -> Generator[Response, None, None]:
        return self._player(schedule).play(schedule, stop)

    def take(self) -> None:
        """Become the only user of the instruments, before the first `open`."""
        self._origin = self.clock.now()

    def release(self) -> None:
        """Give the instruments up, after the last `close`."""

    def open(self, wiring: str) -> dict[str, Mapping[str, Any]]:
        """Connect in this wiring, at rest. Gives what each instrument says of itself."""
        identities = {}
        for name, player in self._players.items():
            self._opened.append(name)
            own = {key: t for key, t in self.file.wirings[wiring].items() if name in self._players_of(t)}
            identities[name] = player.open(own)
        self.cabled = wiring
        return identities

    def mount(self, number: int) -> None:
        for simulation in self._simulations:
            simulation.mount(number)

    def park(self) -> None:
        self._each("reach rest. Check its outputs before touching the sample", lambda player: player.park())

    def close(self) -> None:
        try:
            self._each("close", lambda player: player.close())
        finally:
            self._opened.clear()

    def _each(self, goal: str, action: Callable[[Instrument], None]) -> None:
        """One instrument failing does not stop the others."""
        failures = []
        for name in self._opened:
            try:
                action(self._players[name])
            except Exception as error:
                failures.append(f"Instrument {name!r} failed to {goal}: {explain(error)}")
        earlier = explain(error_in_hand) if (error_in_hand := sys.exception()) else ""
        if news := [failure for failure in failures if failure not in earlier]:
            raise InstrumentError(" ".join([earlier, *news]).strip())

    def _players_of(self, terminal: Terminal) -> set[str]:
        return {terminal.instrument, terminal.meter or terminal.instrument}

    def _player(self, schedule: Schedule) -> Instrument:
        if len(self._players) == 1:
            return next(iter(self._players.values()))
        moved = (schedule.levels != schedule.rest).any(axis=0)
        used = [*(name for name, moves in zip(schedule.driven, moved, strict=True) if moves), *schedule.read]
        names = {player for name in used for player in self._players_of(schedule.terminals[name])}
        if len(names) > 1:
            raise Refused(
                f"This shot needs the instruments {sorted(names)} at once, and each runs on its own clock. "
                f"Wire the terminals {', '.join(dict.fromkeys(used))} to one of them."
            )
        return self._players[names.pop() if names else next(iter(self._players))]
