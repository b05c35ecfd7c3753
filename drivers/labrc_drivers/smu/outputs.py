"""The commands that a driver has to give for its channels."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any, Generic, TypeVar

from labrc import InstrumentError, Schedule
from labrc.shot import Levels
from labrc_drivers.smu.readings import Readings
from labrc_drivers.smu.stretch import Stretch
from labrc_drivers.smu.wire import Wire

T = TypeVar("T")


class Outputs(ABC, Generic[T]):
    """The channels that terminals are wired to. Each method takes the connected instrument first.

    levels:  where every output is known to be; None while a stretch plays, and after a failure.
    lowered: the terminals whose compliance may be under the bench's.
    """

    def __init__(self, wires: Iterable[Wire]) -> None:
        self.wires = sorted(wires, key=lambda wire: wire.channel)
        self.levels: Levels | None = None
        self.lowered: set[str] = set()

    def levels_at(self, baseline: Levels) -> dict[str, float]:
        return {wire.name: float(baseline.get(wire.name, wire.terminal.rest)) for wire in self.wires}

    @abstractmethod
    def take_over(self, smu: T) -> None:
        """Set the outputs up, so that they are on, use two wires, and have been measured at rest.

        It works from whatever state the last user left, even in the middle of a list.
        """

    @abstractmethod
    def abort(self, smu: T, levels: Levels) -> None:
        """Stop playing and ask for these levels. The readings so far can still be fetched.

        After a crash it comes before `take_over`.
        """

    @abstractmethod
    def confirm_levels(self, smu: T, levels: Levels) -> None:
        """After `abort`: make sure that the outputs are there, and set `levels`. It may erase the readings."""

    @abstractmethod
    def restore_limits(self, smu: T) -> None:
        """Give the terminals the bench's compliance back, where a shot has lowered it."""

    @abstractmethod
    def switch_off(self, smu: T) -> None:
        """Switch off those outputs that still hold their rest level when they are off."""

    @abstractmethod
    def load(self, smu: T, track: Schedule, stretch: Stretch) -> None:
        """Send the settings and lists that play this stretch. The outputs stay where they are."""

    @abstractmethod
    def start(self, smu: T) -> None:
        """Start the stretch that is loaded.

        That has to be one command and its answer, since the stretch is taken to begin midway between the two.
        """

    @abstractmethod
    def is_playing(self, smu: T) -> bool: ...

    @abstractmethod
    def readings(self, smu: T, first: int) -> Readings:
        """Fetch the readings of the last stretch, from the number `first` on.

        Unless the instrument streams, it has stopped by the time that this is called.
        """

    @abstractmethod
    def check(self, smu: T) -> None:
        """After a stretch: raise if the instrument reports an error, or an output has gone off."""

    def restart(self, smu: T, track: Schedule, stretch: Stretch, first: int) -> Readings:
        """Stop a stretch that waits for its `backstop`, give its readings from `first` on, and start this one.

        All that goes in one message, so that a PC that dies cannot leave the instrument stopped in between.
        """
        raise NotImplementedError

    def seconds_playing(self, smu: T) -> float:
        """The seconds since `restart` started the stretch, by the instrument's clock."""
        raise NotImplementedError

    def follow(self, smu: T, levels: Levels) -> None:
        """Make the instrument's level settings agree with these levels, at which a stretch has left the outputs."""

    def forget(self) -> None:
        """Forget which settings have been sent, since after a failure nothing is known of what the instrument holds."""

    def in_compliance(self, smu: T, wire: Wire) -> bool:
        """Whether this source is in compliance at present.

        An instrument whose `Timing` has no `reads_trips` is watched in this way.
        """
        raise NotImplementedError

    def spot(self, smu: T, wire: Wire, level: float, limit: float, four_wire: bool) -> tuple[float, float]:
        """The volts and amperes at this level and compliance. It goes back to 0, and to two wires."""
        raise NotImplementedError

    def use_four_wires(self, smu: T, wire: Wire, on: bool) -> None:
        """Switch the sense leads in or out. It is called with the output at 0."""
        raise NotImplementedError


def confirm(label: str, what: str, found: Any, wanted: Any, tolerance: float = 1e-7, margin: float = 1e-15) -> None:
    """Raise unless a setting reads back as it was sent."""
    are_numbers = isinstance(found, float) and not isinstance(wanted, str)
    if not (math.isclose(found, float(wanted), rel_tol=tolerance, abs_tol=margin) if are_numbers else found == wanted):
        raise InstrumentError(f"The {label} made the {what} {found}, not {wanted}. Choose a value that its model has.")
