"""How a driver finds out what its instrument really does, where the maker's manual leaves that open."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from labrc.shot.terminal import Terminal


@dataclass(frozen=True)
class Resistor:
    """The resistor that stands in for the sample in an acceptance test.

    source:    the terminal that drives it.
    meter:     the terminal that reads it. If that is the source too, its other end is at the instrument's low side.
    level:     the level furthest from rest that may be applied to `source`, in V, or in A if it forces a current.
               Every level from rest to there is within the bench's limits, and gives a reading that is not flagged.
    terminals: all those of the wiring. The others have nothing connected, and must stay at rest.
    """

    ohms: float
    source: str
    meter: str
    level: float
    terminals: Mapping[str, Terminal]

    @property
    def rest(self) -> float:
        return self.terminals[self.source].rest

    @property
    def slope(self) -> float:
        """By how much the meter's reading should change for each volt or ampere at the source."""
        if self.terminals[self.source].force == "current":
            return self.ohms
        return 1 / self.ohms if self.terminals[self.meter].quantity == "current" else 1.0

    def part_way(self, share: Any) -> Any:
        """The level that lies this share of the way from rest to `level`."""
        return self.rest + (self.level - self.rest) * share


class Observation(NamedTuple):
    """How one of an emulator's named assumptions has turned out on an instrument.

    holds:    True if the instrument does what the emulator assumes, False if not, and None if that cannot be told.
    evidence: one sentence on what was done and seen, or on why it cannot be told.
    """

    holds: bool | None
    evidence: str

    @property
    def outcome(self) -> str:
        """`holds` in words."""
        return {True: "holds", False: "ruled out", None: "unknown"}[self.holds]


Experiments = Mapping[str, Callable[[], Observation] | Observation]


class Experimenting(Protocol):
    """A driver that can test its emulator's assumptions on the real instrument, in an acceptance test."""

    def experiments(self, resistor: Resistor) -> Experiments:
        """For the name of each assumption of its emulator, a function that tries it, or why it cannot be tried.

        This call needs no connection. Each function is called with the instrument newly opened and at rest. It may
        change any setting, since the instrument is parked and closed afterwards. It applies nothing but levels from
        rest to `resistor.level` to the resistor's source, within its slew limit and compliance, and leaves it at rest.
        A level of the opposite sign may be applied too, if the terminal's range holds it.
        """
