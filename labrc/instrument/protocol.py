"""What the core asks of a driver or a simulation."""

from __future__ import annotations

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field
from threading import Event
from typing import Any, ClassVar, Protocol

from labrc.common.clock import Clock
from labrc.common.record import Record
from labrc.common.settings import Settings
from labrc.shot.response import Response
from labrc.shot.schedule import Schedule
from labrc.shot.terminal import Terminal


@dataclass(frozen=True)
class Setup:
    """All that an instrument is built from. Building one touches no hardware."""

    name: str  # of its table in the bench file
    settings: Any  # that table, as the driver's own `Settings`
    device: Mapping[str, Any]  # the [device] table with --sim applied, for simulations and emulators
    seed: int  # for simulated noise
    clock: Clock  # for drivers that time their steps in software
    record: Record = field(default_factory=Record)  # outlives the process: best-known levels, for parking after a crash
    # For `open` to call with the serial numbers, before it changes anything. After a lost link another instrument may
    # have taken the address, with someone else's sample on it, and this then raises `InstrumentError`.
    confirm_identity: Callable[[Mapping[str, Any]], None] = lambda identity: None


@dataclass(frozen=True)
class Abilities:
    """What a driver says of its instrument, in its class attribute `abilities`. One that has none gets the defaults."""

    simulated: bool = False  # there is no hardware behind it, so it needs no lock and no guardian


def abilities_of(driver: Any) -> Abilities:
    abilities: Abilities = getattr(driver, "abilities", Abilities())
    return abilities


class Instrument(Protocol):
    """An instrument that plays a whole shot. Its class also has the attributes of `Driver`."""

    def check(self, schedule: Schedule) -> float:
        """The seconds that the shot will take, overheads included, or `Refused`. Needs no connection."""

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        """Connect to its own `terminals`, bring them to rest, and say what was found, as JSON values.

        It is called again, after `close`, when the wiring changes.
        """

    def play(self, schedule: Schedule, stop: Event) -> Generator[Response, None, None]:
        """Play from rest to rest, and yield the readings of `schedule.read` in order as they come.

        Within 0.5 s of `stop` being set it heads for rest, yields the readings that it still holds, and returns. The
        generator may also be closed at any yield. Either way `park` follows.
        """

    def park(self) -> None:
        """Bring every output to rest from wherever it is, within the slew limits. Harmless when already at rest."""

    def close(self) -> None:
        """Disconnect, leaving the outputs at rest. Harmless after a failed `open`."""


class Driver(Protocol):
    """The class that an entry point in `labrc.instruments` names.

    It builds an `Instrument`, or, if it has no `play`, a `labrc.stepping.members.Member` of the software-timed stepper.
    That may have `resources`, the physical things that it locks, and `diagnose`, for `labrc.bench.checkup`.
    """

    Settings: ClassVar[type[Settings]]  # validates its table in the bench file
    Terminal: ClassVar[type[Terminal]]  # validates the tables of its terminals

    def __init__(self, setup: Setup) -> None: ...


class Simulation(Protocol):
    """An instrument whose abilities say `simulated`. Host time never advances its clock."""

    @property
    def seconds(self) -> float:
        """Bench seconds so far."""

    def mount(self, number: int) -> None:
        """Swap in another device of the same kind."""
