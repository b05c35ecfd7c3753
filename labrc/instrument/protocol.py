"""What the core asks of a driver or a simulation, and what it gives them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
from numpy.typing import NDArray

from labrc.common.clock import Clock
from labrc.common.record import CrashSafeRecord
from labrc.common.settings import Settings
from labrc.instrument.findings import Finding
from labrc.shot.response import Response
from labrc.shot.schedule import Floats, Levels, Schedule
from labrc.shot.terminal import Terminal

WATCH_SECONDS = 0.5  # the time between readings of a terminal with a trip, so that a trip acts within a second
NO_READINGS = Response()


@dataclass(frozen=True)
class Setup:
    """All that an instrument is built from. Building one touches no hardware."""

    name: str  # of its table in the bench file
    settings: Any  # that table, as the driver's own `Settings`
    device: Mapping[str, Any]  # the [device] table with --sim applied, for simulations and emulators
    seed: int  # for simulated noise
    clock: Clock  # the bench's. A simulation moves it on itself, by waiting on it
    # A record that outlives the process. The driver keeps its best-known levels there, to park from after a crash.
    record: CrashSafeRecord = field(default_factory=CrashSafeRecord)
    # For `open` to call with the serial numbers, before it changes anything. After a lost link another instrument may
    # have taken the address, with someone else's sample on it, and this then raises `InstrumentError`.
    confirm_identity: Callable[[Mapping[str, Any]], None] = lambda identity: None
    # Every wiring of the bench file, for a driver whose terminals name the devices that it must lock.
    wirings: Mapping[str, Mapping[str, Terminal]] = field(default_factory=dict)
    surroundings: Any = None  # the simulated environment, if the bench is simulated or emulated and has one


@dataclass(frozen=True)
class Abilities:
    """What a driver says of its instrument, in its attribute `abilities`. One that has none gets the defaults.

    `simulated` and `forces_current` are read from the class. The others may depend on the instrument's settings.
    """

    own_clock: bool = False  # it plays a whole track, as an `Instrument`. Otherwise it is a `Member` of the stepper
    simulated: bool = False  # there is no hardware behind it, so it needs no lock and no guardian: a `Simulation`
    forces_current: bool = False  # it takes terminals with force = "current"
    samples: bool = False  # it plays and reads sample for sample: a `Sampler`
    start_seconds: float = 0.02  # by how much its start may differ from that of the others in a shot
    keeps_readings: bool = False  # after a crash it can hand over readings that nobody fetched: a `KeepsReadings`
    diagnoses: bool = False  # it has checks of its own for `labrc bench check`: a `SelfChecking`
    experiments: bool = False  # it tries its emulator's assumptions in an acceptance test: an `Experimenting`
    longest_sequence: int = 0  # steps that a member can play on its own timer, as a `Sequencer`
    least_compliance: Mapping[str, float] = field(default_factory=dict)  # a member's lowest, by unit: "A" or "V"
    switches_routes: bool = False  # this member is the bench's `Commutator`
    # A function that joins several instruments into one `Instrument`. All that name the same one are played together.
    joined_by: Callable[[Mapping[str, Any], Clock], Instrument] | None = None


def abilities_of(driver: Any) -> Abilities:
    abilities: Abilities = getattr(driver, "abilities", Abilities())
    return abilities


@dataclass
class Program:
    """What `compile` returns: a track, with the times that an instrument will really take to play it.

    A track is the part of a shot's schedule that belongs to one instrument.
    """

    track: Schedule
    edge: Floats  # the seconds that each row's edge will take
    hold: Floats  # and its hold. One that is `exact` is as asked, to a tick of the instrument's clock
    overhead: float = 0.0  # the further seconds that the shot costs, with the outputs at the baseline
    trip_seconds: float = 0.0  # how late it may notice a trip
    # The rows in which it cannot look at the `watched` terminals; True for all. Their compliance is then lowered.
    blind: NDArray[np.bool_] | bool = True
    overshoot_seconds: float = 0.0  # how long it may play on after the reading that meets a condition
    standstill_seconds: float = 0.0  # how long its outputs may then stand where they are, before they are parked
    returns_by_itself: bool = False  # even if the PC dies, each pulse ends on time and the outputs reach the baseline
    label: str = ""  # the player's name for this shot, for a driver that keeps readings; "" if it is not stored
    details: Any = None  # whatever else the driver has worked out, for its own `arm`
    remarks: Mapping[str, str] = field(default_factory=dict)  # what else a dry run should say of it, by subject


@dataclass
class Progress:
    """What `fetch` returns: the readings, and all else that has happened, since the last call."""

    # The next readings of `track.read`, in order, timed from the instrument's start; and its notes on the shot.
    readings: Response = NO_READINGS
    finished: bool = False  # the outputs are at the baseline, and every reading has been handed over
    fetch_again_at: float = 0.0  # on the bench's clock. Until then the player sleeps
    watched: Response = NO_READINGS  # further readings of the `watched` terminals, which are only judged for trips
    levels: Levels | None = None  # where the PC keeps the time: the levels that it has just set,
    arrived_at_row: int | None = None  # and the row whose plateau they begin


class Instrument(Protocol):
    """An instrument with its own clock. Its class also has the attributes of `Driver`.

    The player calls `compile`, `arm` and `start`, and then `fetch` until the shot has finished. To end a shot early it
    calls `halt`, then `park`, and then `fetch` once more for the readings that are left.
    """

    def compile(self, track: Schedule) -> Program:
        """Work out how the instrument would play this track, or raise `Refused`.

        It needs no connection and changes nothing. If the track already has the times of a program that this method
        made, the new program has the same times.
        """

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        """Connect to its own `terminals`, bring them to rest, and say what was found, as JSON values.

        It is called again, after `close`, when the wiring changes.
        """

    def arm(self, program: Program) -> None:
        """Do all that takes time, so that `start` is prompt. The outputs stay at `track.start`."""

    def start(self, leader: float | None) -> float:
        """Begin to play, and return when that was on the bench's clock. `leader` is when another instrument began."""

    def fetch(self) -> Progress:
        """Return the new readings and the state of the shot.

        It does not wait for the shot to go on, and returns within half a second.
        """

    def halt(self) -> None:
        """Stop playing, with no step in the outputs that their slew limits forbid. Harmless if nothing plays."""

    def park(self, baseline: Levels) -> None:
        """Bring every output from wherever it is to this baseline, within the slew limits; `{}` is rest.

        Harmless if they are there already. It raises unless it knows that they have arrived.
        """

    def close(self) -> None:
        """Disconnect, leaving the outputs as they are. Harmless after a failed `open`."""


class Driver(Protocol):
    """The class that an entry point in `labrc.instruments` names.

    It builds an `Instrument` or a `labrc.stepping.members.Member`, as its `abilities` say. That may have `resources`,
    the names of the physical things that it locks.
    """

    Settings: ClassVar[type[Settings]]  # validates its table in the bench file
    Terminal: ClassVar[type[Terminal]]  # validates the tables of its terminals

    def __init__(self, setup: Setup) -> None: ...


class Simulation(Instrument, Protocol):
    """An instrument with no hardware behind it. The time that the PC takes never advances its clock."""

    def mount(self, number: int) -> None:
        """Swap in another device of the same kind."""


class Sampler(Instrument, Protocol):
    """An instrument that also takes a track with `samples`, at a rate that it has.

    It plays `track.samples.render`, and hands over one reading of `track.read` for each sample, in order and in new
    arrays, corrected for the lag of its inputs. The player sets their times, counting from its program's first edge.
    """

    def nearest_rate(self, rate: float, terminals: Mapping[str, Any], read: Sequence[str]) -> float:
        """The nearest rate at which it can play and read these of its `terminals`. It needs no connection."""


class KeepsReadings(Protocol):
    """An instrument that can hand over, after a crash, the readings that nobody had fetched."""

    def left_readings(self) -> tuple[str, int, Response] | None:
        """The readings that `open` found in the instrument, of a shot that was not followed to its end; or None.

        It gives that program's `label`, the number within the shot of the first of these readings, and the readings as
        `fetch` would have given them. Some may have been fetched before. All this is known from `setup.record`.
        """


class SelfChecking(Protocol):
    """An instrument that has checks of its own for `labrc bench check`."""

    def diagnose(self, terminals: Mapping[str, Any]) -> Iterable[Finding]:
        """What `labrc bench check` should report of this instrument, which is open and at rest."""
