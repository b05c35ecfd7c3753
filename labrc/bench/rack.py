"""The drivers of a bench file, built, and grouped into the instruments that play. Nothing here touches hardware."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc import registry
from labrc.bench.bench_file import BenchFile
from labrc.common.clock import Clock, VirtualClock
from labrc.common.record import CrashSafeRecord
from labrc.errors import Refused
from labrc.hardware.serials import confirm_serials
from labrc.instrument.environment import EnvironmentInstrument, Quantity, Surroundings
from labrc.instrument.protocol import Instrument, Setup, abilities_of
from labrc.shot.terminal import Terminal

if TYPE_CHECKING:
    from labrc.hardware.emulation import Emulation
    from labrc.hardware.ownership import Ownership

_MEMBER_METHODS = ("check", "reading_time", "open", "configure", "close")


class Rack:
    """The drivers of a bench file, built and grouped into the instruments that play shots.

    drivers:     the driver objects, by their names in the bench file.
    instruments: what plays a track: a driver with its own clock, or several drivers that are joined into one.
    members:     for each of the instruments, the names of its drivers.
    records:     for each driver, the levels that it wants to outlive the process.
    serials:     for each driver, the serial numbers that it must find. They are filled in when it is first opened.
    environment_drivers: the drivers of the instruments that serve only the environment.
    environment_at:      where some of its quantities are known to stand, for a dry run and for a model to start from.
    """

    def __init__(
        self,
        file: BenchFile,
        *,
        seed: int = 0,
        emulate: bool = False,
        environment_at: Mapping[str, float] | None = None,
    ) -> None:
        if file.sim and not (file.simulated or emulate):
            raise Refused(f"--sim sets up a simulated device, and {file.name} is hardware. Drop it, or add --emulate.")
        self.file, self.seed, self.emulate = file, seed, emulate and not file.simulated
        self.emulation: Emulation | None = None
        if self.emulate:
            from labrc.hardware import emulation  # only where it is needed, since start-up time counts

            self.emulation = emulation.Emulation(file, seed)
            self.emulation.check()
        self.clock = self.emulation.clock if self.emulation else VirtualClock() if file.simulated else Clock()
        self.records = {name: CrashSafeRecord() for name in file.drivers}
        self.serials: dict[str, Mapping[str, str]] = {}
        self.identity_listeners: list[Callable[[Mapping[str, Any]], None]] = []  # told before anything is changed
        self._terminals: dict[tuple[str, str], dict[str, Terminal]] = {}
        self.environment_at = {name: value for name, value in (environment_at or {}).items() if math.isfinite(value)}
        self.surroundings: Surroundings | None = None
        if self.simulated and (quantities := file.environment.quantities):
            self.surroundings = registry.load("environment", "simulated")(
                quantities, file.spare_inputs, self.clock, seed
            )
            self.surroundings.begin(self.environment_at)
        if self.emulation:
            self.emulation.surroundings = self.surroundings
        self.build()
        for driver in self.environment_drivers.values() if self.emulate else ():
            getattr(driver, "check_rehearsal", lambda: None)()
        self.resources: dict[str, tuple[str, ...]] = {
            name: tuple(getattr(driver, "resources", ())) or (file.driver_names[name],)
            for name, driver in self.drivers.items()
        } | {name: driver.resources for name, driver in self.environment_drivers.items()}

    @classmethod
    def from_note(cls, note: Mapping[str, Any]) -> Rack:
        """The rack of the process that left this note."""
        bench = note["bench"]
        file = BenchFile(bench["text"], bench["source"], path=bench["path"] and Path(bench["path"]), sim=bench["sim"])
        file.device.pop("inject", None)  # those faults were the other process's to meet
        rack = cls(file, seed=bench["seed"], emulate=bench["emulate"])
        rack.serials.update(note.get("serials", {}))
        return rack

    def for_note(self) -> dict[str, Any]:
        """What another process needs to build the same rack."""
        file = self.file
        bench = {"text": file.text, "source": file.source, "path": file.path and str(file.path), "sim": file.sim}
        return bench | {"seed": int(self.seed), "emulate": self.emulate}

    @property
    def simulated(self) -> bool:
        """Whether no real device is behind it: its instruments are simulated or emulated."""
        return self.file.simulated or self.emulate

    @property
    def reachable_environment_drivers(self) -> dict[str, Any]:
        """Those of the `environment_drivers` for which no model stands in."""
        drivers, emulated = self.environment_drivers.items(), self.file.environment.emulated
        return {name: driver for name, driver in drivers if not self.surroundings or name in emulated}

    @property
    def has_hardware(self) -> bool:
        """Whether its drivers are those of real instruments, even if emulators stand behind them."""
        return bool(self.drivers or self.environment_drivers) and not self.file.simulated

    @property
    def state_path(self) -> Path:
        """The path under which this rack's cabling and emulator state are kept."""
        from labrc.hardware.ownership import file_name, instruments_folder, own_instruments_folder

        names = sorted({name.casefold() for names in self.resources.values() for name in names})
        folder = own_instruments_folder(True) if self.emulate else instruments_folder(False)
        return folder / file_name(" ".join(names))

    def environment_record(self) -> CrashSafeRecord:
        """What the last run on these instruments found of the environment."""
        return CrashSafeRecord(self.state_path / "environment")

    def environment_now(self) -> dict[str, float]:
        """The best-known value of each quantity, without asking an instrument. An unknown one is left out."""
        known = self.environment_record().read().get("values", {}) if self.has_hardware else {}
        for name, quantity in self.file.environment.quantities.items() if self.surroundings else ():
            if self.surroundings and (name not in known or quantity.simulated.start is not None):
                known[name] = self.surroundings.value(name)
        return {**known, **self.environment_at}

    def begin_surroundings(self) -> None:
        """Make the rack's state folder and, under emulation, start the model of the environment anew.

        The emulators have just started their clock, and their set points are as the last run left them.
        """
        if self.has_hardware:
            self.state_path.mkdir(parents=True, exist_ok=True)
        if self.surroundings and self.emulation:
            memory = CrashSafeRecord(self.state_path / "surroundings")
            self.surroundings.begin(self.environment_at, memory, self.emulation.trace)

    def lift_probes(self, lifted: bool) -> None:
        """Take a simulated or emulated device off all its terminals, or put it back, to rehearse landing a probe."""
        owners = [self.emulation] if self.emulation else self.instruments.values() if self.file.simulated else []
        if not (specimens := [specimen for owner in owners if (specimen := getattr(owner, "specimen", None))]):
            raise Refused(f"No simulated device is behind {self.file.name}, so its probes can only be moved by hand.")
        for specimen in specimens:
            specimen.lift_probes(lifted)

    def ownership(self) -> Ownership:
        """The locks and notes of its instruments."""
        from labrc.hardware.ownership import Ownership

        return Ownership([name for own in self.resources.values() for name in own], emulated=self.emulate)

    def terminals_of(self, instrument: str, wiring: str) -> dict[str, Terminal]:
        """The terminals that one of the instruments, or one of the drivers, drives or reads in this wiring."""
        if (instrument, wiring) not in self._terminals:
            drivers = set(self.members.get(instrument, [instrument]))
            terminals = self.file.wirings[wiring].items()
            self._terminals[instrument, wiring] = {key: t for key, t in terminals if drivers & {t.instrument, t.reader}}
        return self._terminals[instrument, wiring]

    def build(self, replaced: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        """Build the drivers anew. `replaced` has the settings that lead some of them to their emulators."""
        self.drivers: dict[str, Any] = {}
        groups: dict[Any, dict[str, Any]] = {}
        device = self.emulation.device if self.emulation else self.file.device
        for name, kind in self.file.drivers.items():
            settings = self.file.settings[name].model_copy(update=(replaced or {}).get(name))
            confirm = partial(self.confirm_identity, name)
            driver = kind(
                Setup(
                    name,
                    settings,
                    device,
                    self.seed,
                    self.clock,
                    self.records[name],
                    confirm,
                    self.file.wirings,
                    self.surroundings,
                )
            )
            self.drivers[name], abilities = driver, abilities_of(driver)
            if not abilities.own_clock:
                _check_member(self.file.driver_names[name], driver)
            groups.setdefault((abilities.joined_by or name) if abilities.own_clock else _stepper, {})[name] = driver
        self.environment_drivers: dict[str, EnvironmentInstrument] = {}
        for name, own_kind in self.file.environment.kinds.items():
            settings = self.file.settings[name].model_copy(update=(replaced or {}).get(name))
            setup = Setup(name, settings, device, self.seed, self.clock)
            self.environment_drivers[name] = own_kind(setup, self.file.environment.of(name))
        self.instruments: dict[str, Instrument] = {}
        self.members: dict[str, list[str]] = {}
        self.joined: set[str] = set()  # the instruments whose `open` gives an identity for each of their drivers
        for join, drivers in groups.items():
            self.members[name := " + ".join(drivers)] = list(drivers)
            self.instruments[name] = drivers[name] if join == name else join(drivers, self.clock)
            self.joined |= set() if join == name else {name}
        self.instrument_of = {driver: name for name, drivers in self.members.items() for driver in drivers}

    def confirm_identity(self, driver: str, identity: Mapping[str, Any]) -> None:
        confirm_serials(driver, self.serials.get(driver, {}), identity)
        for listener in self.identity_listeners:
            listener(identity)

    def facts(self) -> dict[str, Any]:
        """What a run file stores about this rack."""
        file, shared = self.file, set(Terminal.model_fields)
        return {
            "bench": file.name,
            "bench_path": file.path,
            "bench_file": file.text,
            "sim": file.sim,
            "simulated": self.simulated,
            "emulated": self.emulate,
            "environment": {
                name: q.model_dump(include=set(Quantity.model_fields))
                for name, q in file.environment.quantities.items()
            },
            "environment_at": self.environment_at,
            "wirings": {
                wiring: {name: terminal.model_dump(include=shared) for name, terminal in terminals.items()}
                for wiring, terminals in file.wirings.items()
            },
        }


def _stepper(members: Mapping[str, Any], clock: Clock) -> Instrument:
    from labrc.stepping.stepper import Stepper

    return Stepper(members, clock)


def _check_member(name: str, driver: Any) -> None:
    if missing := [method for method in _MEMBER_METHODS if not callable(getattr(driver, method, None))]:
        raise Refused(
            f"The driver {name!r} lacks {', '.join(missing)}, which one that sets and reads needs. One with its own "
            "clock says `abilities = labrc.Abilities(own_clock=True)` and follows labrc.instrument.Instrument."
        )
