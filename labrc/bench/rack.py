"""The instruments of a bench file, as one."""

from __future__ import annotations

import math
import sys
from collections.abc import Callable, Generator, Mapping
from contextlib import ExitStack, closing, contextmanager, nullcontext, suppress
from functools import cached_property, partial
from pathlib import Path
from threading import Event
from typing import TYPE_CHECKING, Any

from labrc.bench.bench_file import BenchFile
from labrc.common.clock import Clock
from labrc.common.record import Record
from labrc.errors import InstrumentError, LabrcError, Refused, explain
from labrc.hardware.ownership import Ownership, file_name, instruments_folder, own_instruments_folder
from labrc.hardware.serials import confirm_serials, serials_in
from labrc.instrument.protocol import Instrument, Setup, Simulation
from labrc.shot.limits import longest_times_away
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule, edge_seconds
from labrc.shot.terminal import Terminal

if TYPE_CHECKING:
    from labrc.hardware.deadline import Deadline
    from labrc.hardware.emulation import Emulation
    from labrc.hardware.takeover import Takeover

_RECONNECTING_SECONDS = 30.0  # that parking may spend on time-outs and new connections, beside its ramp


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
        self._takeover: Takeover | None = None
        self._taken: ExitStack | None = None
        self._reached = ExitStack()
        self._wiring = ""
        self._serials: dict[str, Mapping[str, str]] = {}  # that each instrument gave when it was first opened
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
        rack = cls(file, seed=bench["seed"], emulate=bench["emulate"])
        rack._serials = dict(note.get("serials", {}))
        return rack

    @property
    def folder(self) -> Path:
        """The path under which this rack's cabling and emulator state are kept."""
        names = sorted({name.casefold() for names in self.resources.values() for name in names})
        return (own_instruments_folder if self.emulate else instruments_folder)(self.emulate) / file_name(
            " ".join(names)
        )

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
        player = self._player(schedule)
        if not (deadline := self._deadline):
            return player.play(schedule, stop)
        away = longest_times_away(schedule, schedule.edge, schedule.hold)
        limits = {name: schedule.terminals[name].max_away or math.inf for name, seconds in away.items() if seconds}
        slack = min((limit - away[name] for name, limit in limits.items()), default=math.inf)
        deadline.begin(player.check(schedule), min(limits.values(), default=math.inf), slack)
        return _with_deadline(player.play(schedule, _SignOfLife(stop, deadline, self._parking_seconds)), deadline)

    def ownership(self) -> Ownership:
        return Ownership([name for own in self.resources.values() for name in own], emulated=self.emulate)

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
                from labrc.hardware.takeover import Takeover

                file = self.file
                bench = {"text": file.text, "source": file.source, "path": file.path and str(file.path)}
                facts = bench | {"sim": file.sim, "seed": int(self.seed), "emulate": self.emulate}
                takeover = Takeover(self.ownership())
                stack.enter_context(takeover.held(self.owner, facts, lambda n: Rack.from_note(n).rescue(n["wiring"])))
                stack.enter_context(self._reached).enter_context(self._reachable(resume=takeover.crashed))
                self._takeover = takeover
            self._taken = stack.pop_all()
        self._origin = self.clock.now()

    def release(self) -> None:
        """Give the instruments up, after the last `close`."""
        taken, self._taken, self._takeover = self._taken, None, None
        self._serials.clear()
        if taken:
            taken.close()

    def rescue(self, wiring: str) -> None:
        """Park instruments whose owner has died. The caller holds their locks."""
        with self._reachable(resume=True), ExitStack() as stack:
            stack.callback(self.close)
            stack.callback(self.park)
            if failures := self._open_each(wiring):
                raise InstrumentError(" ".join(failures))

    def open(self, wiring: str) -> dict[str, Mapping[str, Any]]:
        """Connect in this wiring, at rest. Gives what each instrument says of itself."""
        self._wiring = wiring
        if self._takeover:
            self._takeover.opening(wiring)
        elif not self.file.simulated:
            raise LabrcError("Hardware is opened only after `take`, which locks it and starts the emulators.")
        identities = {key: value for name in self._players for key, value in self._open(name, wiring).items()}
        self._serials.update({name: serials_in(identity) for name, identity in identities.items()})
        if self._takeover:
            self._takeover.opened(self._serials)
        self.cabled = wiring
        return identities

    def terminals_of(self, instrument: str, wiring: str) -> dict[str, Terminal]:
        return {key: t for key, t in self.file.wirings[wiring].items() if instrument in (t.instrument, t.meter)}

    def mount(self, number: int) -> None:
        for simulation in [self.emulation] if self.emulation else self._simulations:
            simulation.mount(number)

    def park(self) -> None:
        failures: list[str] = []
        deadline = self._deadline if self._opened else None
        with deadline.parking(self._parking_seconds) if deadline else nullcontext(False) as guardian_was_here:
            if guardian_was_here:
                failures = self._reconnect()
            goal = "reach rest. Check its outputs before touching the sample"
            failures += self._each(goal, lambda player: player.park())
        if self._opened:
            self._failure = " ".join(failures) or None
        if failures and self._takeover:
            failures.append("The guardian keeps trying after this program has ended.")
        _report(failures)

    def close(self) -> None:
        try:
            _report(self._each("close", lambda player: player.close()))
        finally:
            self._opened.clear()
            if self._takeover:
                with suppress(OSError):  # the next open then parks once more, which is harmless
                    self._takeover.closed(self._failure)

    @property
    def _deadline(self) -> Deadline | None:
        """An emulator's fast clock stands still with the program, so nothing can be overdue on it."""
        runs_on = not self.emulation or self.emulation.clock.realtime
        return self._takeover.deadline if self._takeover and runs_on else None

    @property
    def _parking_seconds(self) -> float:
        terminals = self.file.wirings[self._wiring]
        ramp = edge_seconds(terminals, {name: t.span[1] - t.span[0] for name, t in terminals.items()})
        return 3 * ramp + _RECONNECTING_SECONDS

    def _reconnect(self) -> list[str]:
        """The guardian has moved the outputs, so what the drivers and the emulators remember of them is wrong."""
        for record in self._records.values():
            record.move_to(None)
        if self.emulation:
            self.emulation.stop_writing()
        self._each("close", lambda player: player.close())
        self._opened.clear()
        self._reached.close()
        self._reached.enter_context(self._reachable(resume=True))
        return self._open_each(self._wiring)

    def _open_each(self, wiring: str) -> list[str]:
        """One instrument that cannot be reached must not keep the others away from rest. Gives the failures."""
        failures = []
        for name in self._players:
            try:
                for instrument, identity in self._open(name, wiring).items():
                    self._confirm_identity(instrument, identity)
            except Exception as error:
                failures.append(explain(error))
        return failures

    def _confirm_identity(self, instrument: str, identity: Mapping[str, Any]) -> None:
        confirm_serials(instrument, self._serials.get(instrument, {}), identity)

    def _build(self, replaced: Mapping[str, Mapping[str, Any]]) -> None:
        self.drivers: dict[str, Any] = {}
        for name, driver in self.file.drivers.items():
            settings = self.file.settings[name].model_copy(update=replaced.get(name))
            device = self.emulation.device if self.emulation else self.file.device
            record, confirm = self._records[name], partial(self._confirm_identity, name)
            self.drivers[name] = driver(Setup(name, settings, device, self.seed, self.clock, record, confirm))
        self._players: dict[str, Instrument] = {name: d for name, d in self.drivers.items() if hasattr(d, "play")}
        if members := {name: driver for name, driver in self.drivers.items() if name not in self._players}:
            from labrc.stepping.stepper import Stepper

            self._players[" + ".join(members)] = Stepper(members, self.clock)
        self._simulations: list[Simulation] = list(self.drivers.values()) if self.file.simulated else []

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


class _SignOfLife(Event):
    """The stop event as a driver sees it. A driver looks at it at least twice a second, unless it hangs."""

    def __init__(self, stop: Event, deadline: Deadline, parking_seconds: float) -> None:
        super().__init__()
        self._stop, self._deadline, self._parking_seconds = stop, deadline, parking_seconds

    def is_set(self) -> bool:
        self._deadline.sign_of_life()
        if stopped := self._stop.is_set():  # the driver may now ramp to rest without looking again
            self._deadline.begin(self._parking_seconds)
        return stopped


def _with_deadline(pieces: Generator[Response, None, None], deadline: Deadline) -> Generator[Response, None, None]:
    with closing(pieces):
        for piece in pieces:
            yield piece
            deadline.sign_of_life()
    deadline.end()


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
