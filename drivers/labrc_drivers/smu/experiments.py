"""What the experiments of all source-measure units share, in an acceptance test with a resistor on one channel."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Generic, TypeVar

from labrc import LabrcError
from labrc.common import Clock, format_quantity
from labrc.instrument import Experiments, Observation, Resistor
from labrc_drivers.smu.wire import Wire

T = TypeVar("T")
C = TypeVar("C")
_SETTLING_SECONDS = 0.05  # on top of the terminal's `settle`
_TOLERANCE = 0.15  # of the way from rest to the resistor's level. The resistor itself may be 6 % off
_OPEN_SENSE_VOLTS = 0.2  # a source range that every model can hold, and beyond which a runaway is not let go


class CannotTell(LabrcError):
    """This bench cannot decide an experiment. The message says why, and what would."""


class ResistorChannel(ABC, Generic[T]):
    """The channel that has the resistor, on the connected instrument `smu`. It is on, and at rest.

    low, high: two levels that a reading can tell from each other and from rest.
    """

    def __init__(self, smu: T, wire: Wire, resistor: Resistor, clock: Clock) -> None:
        self.smu, self.wire, self.resistor, self.clock = smu, wire, resistor, clock
        self.rest, self.low, self.high = (float(f"{resistor.part_way(share):.4g}") for share in (0.0, 0.4, 0.8))

    @abstractmethod
    def reading(self) -> float:
        """The quantity that the channel does not force, measured without setting a level."""

    @abstractmethod
    def read_with_four_wires(self, level: float, limit: float, source_range: float) -> float:
        """Take a `reading` with four wires, at this level, compliance and source range.

        Those are set with the output off, which is then switched on. It ends off, and with two wires.
        """

    def wait(self, seconds: float) -> None:
        self.clock.wait_until(self.clock.now() + seconds)

    def settled_reading(self) -> float:
        self.wait(self.wire.terminal.settle + _SETTLING_SECONDS)
        return self.reading()

    def present_level(self) -> float:
        """Where the output really is, by Ohm's law."""
        return self.settled_reading() / self.resistor.slope

    def is_near(self, found: float, level: float) -> bool:
        return abs(found - level) <= _TOLERANCE * abs(self.resistor.level - self.rest)

    def judge(self, done: str, found: float, *, holds_at: float, ruled_out_at: float) -> Observation:
        """Decide by the level at which the output was `found`. `done` begins the sentence of evidence."""
        evidence = f"{done}, the output was at {self.level_in_words(found)}"
        if not (self.is_near(found, holds_at) or self.is_near(found, ruled_out_at)):
            return Observation(None, f"{evidence}, which neither reading of the manual explains.")
        return Observation(self.is_near(found, holds_at), f"{evidence}.")

    def level_in_words(self, level: float) -> str:
        return format_quantity(level, self.wire.terminal.level_unit, 3)

    def reading_in_words(self, reading: float) -> str:
        return format_quantity(reading, self.wire.terminal.compliance_unit, 3)

    def require_rest_at_zero(self) -> None:
        if self.rest != 0:
            raise CannotTell("It takes the output to 0, which is not its rest level. Repeat the test with rest = 0.")

    def require_sharp_edges(self) -> None:
        if self.wire.terminal.slew != "step":
            raise CannotTell('It makes the output jump, which `slew` forbids. Repeat the test with slew = "step".')


def open_sense_runs_away(channel: ResistorChannel[Any]) -> Observation:
    """Find out whether a source runs away when it is told to use sense leads that are open.

    The resistor has only two wires, so the sense leads are open. A low compliance keeps a runaway small.
    """
    resistor, wire = channel.resistor, channel.wire
    if getattr(wire.terminal, "remote_sense", False):
        raise CannotTell("Its sense leads are in use. Take them off, and repeat the test without remote_sense.")
    channel.require_rest_at_zero()
    channel.require_sharp_edges()
    if wire.forced == "VOLT":
        level = math.copysign(min(abs(resistor.level), _OPEN_SENSE_VOLTS) / 4, resistor.level)
        limit = float(f"{3 * abs(level) * resistor.slope:.3g}")
        source_range = wire.model.range_holding("VOLT", 2 * abs(level))
    else:
        level, limit, source_range = channel.low, wire.compliance, wire.source_range
    reading, expected = channel.read_with_four_wires(level, limit, source_range), level * resistor.slope
    evidence = (
        f"At {channel.level_in_words(level)} with four wires and no sense leads it read "
        f"{channel.reading_in_words(reading)}, where the resistor gives {channel.reading_in_words(expected)}."
    )
    if abs(reading / expected) > 2 if wire.forced == "VOLT" else abs(reading / expected) < 0.5:
        return Observation(True, evidence)
    return Observation(False if reading / expected > 0.5 else None, evidence)


def experiments_on_resistor(
    table: Mapping[str, Callable[[C], Observation] | Observation],
    instrument: str,
    resistor: Resistor,
    lend_channel: Callable[[], AbstractContextManager[C]],
) -> Experiments:
    """Turn a driver's table of experiments into what its method `experiments` returns.

    `lend_channel` gives the resistor's channel for a `with` block, and then parks it.
    """

    def run(experiment: Callable[[C], Observation]) -> Observation:
        try:
            with lend_channel() as channel:
                return experiment(channel)
        except CannotTell as reason:
            return Observation(None, str(reason))

    source = resistor.terminals[resistor.source]
    if (source.instrument, source.reader, resistor.meter) != (instrument, instrument, resistor.source):
        reason = f"{instrument} does not both drive and read the resistor. Name a terminal of its own with --between."
        return dict.fromkeys(table, Observation(None, reason))
    return {name: each if isinstance(each, Observation) else partial(run, each) for name, each in table.items()}
