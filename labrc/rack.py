"""The instruments of a bench file, as one."""

from __future__ import annotations

import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from labrc.benchfile import BenchFile
from labrc.clock import Clock
from labrc.errors import InstrumentError, LabrcError, Refused, explain
from labrc.hardware.ownership import Ownership, file_name, instruments_folder
from labrc.hardware.record import Record
from labrc.instrument import Instrument, Setup, Simulation
from labrc.response import Response
from labrc.schedule import Schedule
from labrc.terminal import Terminal

if TYPE_CHECKING:
    from labrc.hardware.custody import Custody
    from labrc.hardware.emulation import Emulation


class Rack:
    """Builds the instruments, hands each shot to the one that it involves, and parks them all.

    Building it touches no hardware. `owner` says who is using it, for whoever finds it taken. Drivers with no `play`
    are joined into one software-timed stepper.
    """

    def __init__(self, file: BenchFile, *, seed: int = 0, emulate: bool = False) -> None:
        if file.sim and not (file.simulated or emulate):
            raise Refused(f"--sim sets up a simulated device, and {file.name} is hardware. Drop it, or add --emulate.")
        self.file, self.seed, self.emulate = file, seed, emulate and not file.simulated
        self.owner = ""
        self.emulation: Emulation | None = None
        if self.emulate:
            from labrc.hardware import emulation

            self.emulation = emulation.Emulation(file, seed)
            self.emulation.check()
        self.clock = self.emulation.clock if self.emulation else Clock()
        self._origin = self.clock.now()
        self._opened: list[str] = []
        self._failure: str | None = None  # why the outputs may not be at rest
        self._custody: Custody | None = None
        self._taken: ExitStack | None = None
        self._records = {name: Record() for name in file.drivers}
        stepped = [name for name, driver in file.drivers.items() if not hasattr(driver, "play")]
        self.player_of = {name: " + ".join(stepped) if name in stepped else name for name in file.drivers}
        self._build({})
        self.resources: dict[str, tuple[str, ...]] = {
            name: tuple(getattr(driver, "resources", ())) or (file.driver_names[name],)
            for name, driver in self.drivers.items()
        }

    @classmethod
    def from_note(cls, note: Mapping[str, Any]) -> Rack:
        """The rack of the process that left this note."""
        bench = note["bench"]
        file = BenchFile(bench["text"], bench["source"], path=bench["path"] and Path(bench["path"]), sim=bench["sim"])
        file.device.pop("inject", None)  # those faults were the other process's to meet
        return cls(file, seed=bench["seed"], emulate=bench["emulate"])

    @property
    def folder(self) -> Path:
        """For what is known of these instruments together."""
        names = sorted({name.casefold() for names in self.resources.values() for name in names})
        return instruments_folder(self.emulate) / file_name(" ".join(names))

    @property
    def cabled(self) -> str | None:
        """The wiring that the cables are known to be in. On hardware it is remembered between runs."""
        last = self._cables.read()
        fitting = [name for name in self.file.wirings if self._cables_of(name) == last.get("cables")]
        return last["wiring"] if last.get("wiring") in fitting else next(iter(fitting), None)

    @cabled.setter
    def cabled(self, wiring: str | None) -> None:
        self._cables.read()  # another process may have written since
        self._cables.write({"wiring": wiring, "cables": self._cables_of(wiring)} if wiring else {})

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

    def ownership(self) -> Ownership:
        return Ownership(instruments_folder(self.emulate), [name for own in self.resources.values() for name in own])

    def take(self) -> None:
        """Become the only user of the instruments, before the first `open`. It parks them if their last user died."""
        for name, addresses in () if self.simulated else self.resources.items():
            for address in filter(lambda address: "<" in address, addresses):
                raise Refused(
                    f"[instruments.{name}] still has the placeholder {address!r}. Put the instrument's own address "
                    "there, or add --emulate to rehearse without it."
                )
        with ExitStack() as stack, _state_writable():
            if not self.file.simulated:
                from labrc.hardware.custody import Custody

                file = self.file
                bench = {"text": file.text, "source": file.source, "path": file.path and str(file.path)}
                facts = bench | {"sim": file.sim, "seed": int(self.seed), "emulate": self.emulate}
                custody = Custody(self.ownership())
                stack.enter_context(custody.held(self.owner, facts, lambda n: Rack.from_note(n).rescue(n["wiring"])))
                stack.enter_context(self._reachable(resume=custody.crashed))
                self._custody = custody
            self._taken = stack.pop_all()
        self._origin = self.clock.now()

    def release(self) -> None:
        """Give the instruments up, after the last `close`."""
        taken, self._taken, self._custody = self._taken, None, None
        if taken:
            taken.close()

    def rescue(self, wiring: str) -> None:
        """Park instruments whose owner has died. The caller holds their locks."""
        with self._reachable(resume=True), ExitStack() as stack:
            stack.callback(self.close)
            stack.callback(self.park)
            failures = []
            for name in self._players:  # one that cannot be reached must not keep the others away from rest
                try:
                    self._open(name, wiring)
                except Exception as error:
                    failures.append(explain(error))
            if failures:
                raise InstrumentError(" ".join(failures))

    def open(self, wiring: str) -> dict[str, Mapping[str, Any]]:
        """Connect in this wiring, at rest. Gives what each instrument says of itself."""
        if self._custody:
            self._custody.opening(wiring)
        elif not self.file.simulated:
            raise LabrcError("Hardware is opened only after `take`, which locks it and starts the emulators.")
        identities = {key: value for name in self._players for key, value in self._open(name, wiring).items()}
        if self._custody:
            self._custody.opened()
        self.cabled = wiring
        return identities

    def terminals_of(self, instrument: str, wiring: str) -> dict[str, Terminal]:
        return {key: t for key, t in self.file.wirings[wiring].items() if instrument in (t.instrument, t.meter)}

    def mount(self, number: int) -> None:
        for simulation in [self.emulation] if self.emulation else self._simulations:
            simulation.mount(number)

    def park(self) -> None:
        failures = self._each("reach rest. Check its outputs before touching the sample", lambda player: player.park())
        if self._opened:
            self._failure = " ".join(failures) or None
        _report(failures)

    def close(self) -> None:
        try:
            _report(self._each("close", lambda player: player.close()))
        finally:
            self._opened.clear()
            if self._custody:
                with suppress(OSError):  # the next open then parks once more, which is harmless
                    self._custody.closed(self._failure)

    def _build(self, replaced: Mapping[str, Mapping[str, Any]]) -> None:
        self.drivers: dict[str, Any] = {}
        for name, driver in self.file.drivers.items():
            settings = self.file.settings[name].model_copy(update=replaced.get(name))
            device = self.emulation.device if self.emulation else self.file.device
            self.drivers[name] = driver(Setup(name, settings, device, self.seed, self.clock, self._records[name]))
        self._players: dict[str, Instrument] = {name: d for name, d in self.drivers.items() if hasattr(d, "play")}
        if members := {name: driver for name, driver in self.drivers.items() if name not in self._players}:
            from labrc.stepping.stepper import Stepper

            self._players[" + ".join(members)] = Stepper(members, self.clock)
        self._simulations = [player for player in self._players.values() if isinstance(player, Simulation)]

    @contextmanager
    def _reachable(self, *, resume: bool) -> Generator[None, None, None]:
        """Give the drivers their records and, if it is emulated, the way to their emulators."""
        with ExitStack() as stack:
            folder = instruments_folder(self.emulate)
            if self.emulation:
                folder = stack.enter_context(self.emulation.running(self.folder, resume=resume)).folder
            for name, record in self._records.items():
                record.move_to(folder / f"{file_name(self.resources[name][0])}.levels")
            if self.emulation:
                self._build(self.emulation.replaced)
            yield

    def _open(self, player: str, wiring: str) -> Mapping[str, Any]:
        if self.emulation:
            self.emulation.terminals = self.file.wirings[wiring]
        self._opened.append(player)
        own = {key: t for key, t in self.file.wirings[wiring].items() if player in self._players_of(t)}
        identity = self._players[player].open(own)
        return {player: identity} if self._players[player] is self.drivers.get(player) else identity

    @cached_property
    def _cables(self) -> Record:
        if self.simulated:
            return Record()
        return Record(self.folder.with_suffix(".cables"))

    def _cables_of(self, wiring: str) -> dict[str, list[Any]]:
        """Two bench files may give one name to different wirings, so it is the cables that are compared."""
        return {name: [t.drive, t.read, t.gain] for name, t in self.file.wirings[wiring].items()}

    def _each(self, goal: str, action: Callable[[Instrument], None]) -> list[str]:
        """One instrument failing does not stop the others."""
        failures = []
        for name in self._opened:
            try:
                action(self._players[name])
            except Exception as error:
                failures.append(f"Instrument {name!r} failed to {goal}: {explain(error)}")
        return failures

    def _players_of(self, terminal: Terminal) -> set[str]:
        return {self.player_of[terminal.instrument], self.player_of[terminal.reader]}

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


@contextmanager
def _state_writable() -> Generator[None, None, None]:
    try:
        yield
    except OSError as error:
        raise Refused(
            f"labrc cannot keep its locks and its record of the outputs: {error}. Free some space there, or set "
            "LABRC_HOME to a folder that you can write to."
        ) from error


def _report(failures: list[str]) -> None:
    """Raise those that the error in hand does not tell of already, together with it."""
    earlier = explain(error_in_hand) if (error_in_hand := sys.exception()) else ""
    if news := [failure for failure in failures if failure not in earlier]:
        raise InstrumentError(" ".join([earlier, *news]).strip())
