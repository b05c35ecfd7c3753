"""What the software-timed stepper asks of a driver that only sets and reads. Terminals are given by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import numpy as np

from labrc.shot.stimulus import Sense
from labrc.shot.terminal import Terminal

LONGEST_READING = 0.4  # s. It is short, since a request to stop is not noticed during a reading
# A or V at the device, and whether it was clipped or in compliance. An instrument that says itself which of the two
# it was gives `np.uint8` of the bits `labrc.shot.CLIPPED` and `IN_COMPLIANCE` in place of a bool.
Reading = tuple[float, bool | np.uint8]


class Member(Protocol):
    """A source, a meter, or both. Its class also has the attributes of `labrc.instrument.Driver`."""

    latency: float  # seconds that setting one level takes

    def check(self, terminals: Mapping[str, Terminal]) -> None:
        """Refuse a wiring that it cannot serve. Needs no connection."""

    def reading_time(self, senses: Sequence[Sense]) -> float:
        """Seconds for one `read` of terminals with these settings, or `Refused`. Needs no connection."""

    def open(self, terminals: Mapping[str, Any]) -> Mapping[str, Any]:
        """Connect, and say what was found. A source is left on, within its compliance, with no step if it slews."""

    def level(self, name: str) -> float:
        """The level at which `open` has left this terminal's source."""

    def configure(self, name: str, sense: Sense) -> None:
        """Set the compliance, range and integration time, without moving the output."""

    def set(self, name: str, level: float) -> None:
        """Set this terminal's level, and return once the output has it.

        The level is in volts, or in amperes if the terminal forces a current.
        """

    def read(self, names: Sequence[str]) -> list[Reading]: ...

    def close(self) -> None:
        """Disconnect, leaving the outputs as they are. Harmless after a failed `open`."""


class Sequencer(Member, Protocol):
    """A source that can play a list of levels on its own clock, and so gets back to rest with no help from the PC.

    Its `abilities` give its `longest_sequence`.
    """

    def shortest_step(self, sense: Sense | None) -> float:
        """The seconds of the shortest step in a sequence that is read with these settings. None means no reading."""

    def start(self, name: str, levels: Sequence[float], seconds: Sequence[float], read: bool) -> None: ...

    def fetch(self, name: str) -> list[Reading]:
        """The readings of the steps that have ended since the last call. It does not wait."""

    def finish(self, name: str) -> float:
        """Stop the sequence, hold the level that it has reached, and return that level."""


@runtime_checkable
class FourWireSource(Protocol):
    """A source that trusts its sense leads only once it has tested them. Any member with this method is one."""

    def use_sense_leads(self, on: bool) -> None:
        """Start or stop using the sense leads.

        It is called with True before each shot, and with False at rest, when the probes may be lifted next.
        """


class Commutator(Member, Protocol):
    """A switch that connects one route at a time. It is asked to switch only while every routed source is at rest.

    Its `abilities` say that it `switches_routes`.
    """

    switching_time: float

    def select(self, route: int | None) -> None:
        """Connect this route, or with None nothing, and wait until it has settled. Do nothing if it is so already."""


def level_when_off(terminal: Terminal) -> float:
    """The level at which to switch on a source that was off, and so at 0 V.

    One with sharp edges starts at rest. One that slews starts as near to 0 as its range allows, and is ramped to rest
    from there.
    """
    low, high = terminal.span
    return terminal.rest if terminal.slew == "step" else min(max(0.0, low), high)


def channels_of(member: str, terminal: Terminal) -> tuple[str | None, str | None]:
    """The channel of this member that drives a terminal and the one that reads it; None for what it does not do."""
    drives = terminal.is_driven and terminal.instrument == member
    reads = terminal.is_read and terminal.reader == member
    return str(terminal.drive) if drives else None, str(terminal.read) if reads else None
