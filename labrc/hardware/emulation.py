"""What stands behind a hardware bench file under --emulate.

An entry point in `labrc.emulators`, named like its driver, is a context manager `emulate(emulation, name)`. It puts a
stand-in behind the instrument `name`, and yields the keys of that instrument's settings to replace, such as its
address. It must leave the driver no way to reach a real instrument, or else raise `Refused`.

Emulators run in the process that drives them. Their memory and their trace are on disk, so whoever parks after a crash
finds the outputs where they were left.
"""

from __future__ import annotations

import math
import re
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Protocol, Self, TypeVar

from pydantic import Field, NonNegativeFloat

from labrc import registry
from labrc.common.clock import VirtualClock
from labrc.common.record import CrashSafeRecord
from labrc.common.settings import Settings
from labrc.errors import InstrumentError, Refused, unknown
from labrc.hardware.ownership import file_name, own_instruments_folder, shared_lock
from labrc.hardware.trace import Trace, TraceWriter, where_left
from labrc.shot.terminal import Terminal

T = TypeVar("T")
_FAULT = re.compile(r"([a-z][a-z0-9_-]*)(?:@(\d+\.?\d*))?")


class EmulationSettings(Settings):
    """The keys of [device] and --sim that are about the emulators, not the device."""

    realtime: bool = Field(False, description="Run on wall time, in place of as fast as possible.")
    inject: str = Field("", description="Faults of the instruments, as in `unplug@2.5,...`, in bench seconds.")
    noise_density: NonNegativeFloat = Field(
        0.0, description="White noise at each input of a DAQ that reads a terminal, one-sided, in V/√Hz at that input."
    )
    rule_out: str = Field(
        "",
        description="Where a maker's manual leaves a behaviour open, the emulator takes the less convenient reading. "
        "Name such assumptions, with commas between them, to give the emulator the other reading, or say `all`.",
    )


class BenchFile(Protocol):
    """What the emulators use of a bench file."""

    source: str
    path: Path | None
    device: dict[str, Any]
    driver_names: dict[str, str]
    environment: Any
    settings: dict[str, Settings]
    wirings: dict[str, dict[str, Terminal]]


class Emulation:
    """What the emulators of one bench share. Making one starts nothing.

    device:    the table of the simulated device.
    terminals: the wiring that the cables are in.
    replaced:  for each instrument, the settings that lead to its emulator.
    stack:     is closed when the emulation ends.
    assumptions: what the emulators take to be true of their instruments without confirmation, by name.
    surroundings: the model of the environment, if the bench has one.
    specimen:  the simulated device, once an emulator has asked for it.
    levels_left: after a crash, the last level in the trace of each channel.
    """

    trace: TraceWriter
    surroundings: Any = None
    specimen: Any = None

    def __init__(self, file: BenchFile, seed: int = 0) -> None:
        own = {key: value for key, value in file.device.items() if key in EmulationSettings.model_fields}
        self.settings = EmulationSettings.parse(own, "the emulators' settings ([device] or --sim)")
        self.device = {key: value for key, value in file.device.items() if key not in own}
        self.file, self.seed = file, seed
        self.clock = VirtualClock(self.settings.realtime)
        self.terminals: Mapping[str, Terminal] = next(iter(file.wirings.values()))
        self.replaced: dict[str, Mapping[str, Any]] = {}
        self.stack = ExitStack()
        self._shared: dict[Callable[..., Any], Any] = {}
        self._swaps: list[Callable[[int], object]] = []
        self.assumptions: dict[str, str] = {}
        self._ruled_out = {name.strip() for name in self.settings.rule_out.split(",")} - {""}
        self._offered: set[str] = set()
        self._memories: list[CrashSafeRecord] = []
        self._due: dict[str, float] = {}
        self._asked = [_parse_fault(text) for text in self.settings.inject.split(",") if text.strip()]

    def check(self) -> None:
        """Refuse what cannot be emulated, as a dry run should."""
        for name, driver in self.file.driver_names.items():
            if driver not in registry.entries("emulators"):
                raise Refused(f"Instrument {name!r} has no emulator (driver {driver!r}). Drop --emulate to use it.")
        if "model" in self.device:
            kind = registry.load("devices", str(self.device["model"]))
            kind.Settings.parse(self.device, "the simulated device's settings ([device] or --sim)")

    @contextmanager
    def running(self, folder: Path, names: Iterable[str] | None = None, *, resume: bool = False) -> Iterator[Self]:
        """Start the emulators of these instruments, by default all. `resume` finds them as they were left."""
        self.folder = folder / "emulators"
        if not resume:
            shutil.rmtree(self.folder, ignore_errors=True)
        self.folder.mkdir(parents=True, exist_ok=True)
        _latest_use(self.file).try_write({"folder": str(self.folder)})
        seconds, self.levels_left = where_left(self.folder)
        self.clock.set(seconds if resume else 0.0)
        self._shared, self._due, self._memories, self._swaps = {}, {}, [], []
        with self.stack:
            self.trace = TraceWriter(self.folder, self.clock)
            self.stack.callback(self.trace.close)
            for fault, seconds in self._asked:
                self._due[fault] = self.clock.now() + seconds
            drivers = self.file.driver_names | self.file.environment.emulated
            for name in drivers if names is None else names:
                emulate = registry.load("emulators", drivers[name])
                self.replaced[name] = self.stack.enter_context(emulate(self, name))
            if names is None:
                for fault, _ in self._asked:
                    self._known(fault)
                for name in self._ruled_out - {"all", *self.assumptions}:
                    raise unknown("assumption of these emulators called", name, self.assumptions)
            yield self

    def shared(self, factory: Callable[[Emulation], T]) -> T:
        """`factory(emulation)`, made once for the whole bench."""
        if factory not in self._shared:
            self._shared[factory] = factory(self)
        made: T = self._shared[factory]
        return made

    def on_mount(self, swap: Callable[[int], object]) -> None:
        """Have `swap` called with the number of each device that is mounted. Whoever asked last is called first."""
        self._swaps.insert(0, swap)

    def mount(self, number: int) -> None:
        for swap in self._swaps:
            swap(number)

    def memory(self, name: str) -> CrashSafeRecord:
        """A record on disk in which an emulator keeps its instrument's registers, so that they outlive the process."""
        self._memories.append(CrashSafeRecord(self.folder / f"memory-{file_name(name)}"))
        return self._memories[-1]

    def reserve(self, name: str) -> None:
        """Lock an instrument that only one process at a time can reach, even if that process hangs."""
        lock = shared_lock(self.folder / f"{file_name(name)}.lock")
        try:
            self.stack.enter_context(lock.acquire(timeout=0))
        except TimeoutError:
            raise InstrumentError(f"Instrument {name!r} is reserved by another program. End that program.") from None

    def stop_writing(self) -> None:
        """Stop writing the trace and the registers, since another process has taken over the instruments."""
        self.trace.close()
        for memory in self._memories:
            memory.move_to(None)

    def assumes(self, name: str, statement: str) -> bool:
        """Declare a behaviour that nobody has confirmed on the real instrument, and say whether to show it.

        `statement` is the less convenient reading, in one sentence. It holds unless `rule_out` names it. An emulator
        calls this as it starts, so that a misspelt name is refused.
        """
        self.assumptions[name] = statement
        return not self._ruled_out & {name, "all"}

    def offer(self, *faults: str) -> None:
        """Name the faults that an emulator can be made to have."""
        self._offered.update(faults)

    def inject(self, fault: str, after: float = 0.0) -> None:
        """Make a fault strike once, `after` so many bench seconds from now."""
        self._due[self._known(fault)] = self.clock.now() + after

    def due(self, fault: str) -> float:
        """The bench time of a fault that has not struck yet, or infinity."""
        return self._due.get(fault, math.inf)

    def strikes(self, fault: str) -> bool:
        """Whether a fault strikes now. It is true only once, at the first call after the fault has become due."""
        return self.due(fault) <= self.clock.now() and self._due.pop(fault, None) is not None

    def _known(self, fault: str) -> str:
        if fault not in self._offered:
            raise unknown("fault of these instruments called", fault, sorted(self._offered))
        return fault


def read_trace(bench: str | Path | BenchFile) -> Trace:
    """The trace of the latest emulated use of this bench file, by any process."""
    latest = _latest_use(bench).read()
    return Trace(Path(latest.get("folder", own_instruments_folder(True) / "never-used")))


def _latest_use(bench: str | Path | BenchFile) -> CrashSafeRecord:
    """Where a bench file's emulators last ran. A file is known by its path, and any other bench by its name."""
    if isinstance(bench, str | Path):
        known_as = Path(bench).resolve() if Path(bench).is_file() else bench
    else:
        known_as = bench.path or bench.source
    return CrashSafeRecord(own_instruments_folder(True) / f"{file_name(str(known_as))}.latest")


def _parse_fault(text: str) -> tuple[str, float]:
    if not (match := _FAULT.fullmatch(text.strip())):
        raise Refused(f"Cannot inject {text!r}. Give a fault and its bench second, as in --sim inject=unplug@2.5.")
    return match[1], float(match[2] or 0)
