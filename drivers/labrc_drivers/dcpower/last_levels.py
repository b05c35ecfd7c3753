"""Where an NI source-measure unit's outputs were left, for a module that cannot be asked.

A new session has to apply a level before it runs. Unless that is the level that the output has, the output jumps.
"""

from __future__ import annotations

from collections.abc import Sequence

from labrc import Setup, Terminal
from labrc_drivers.restart import boot_time, level_after_restart, same_boot


class LastLevels:
    """The record of each channel's level, which outlives the process."""

    def __init__(self, setup: Setup) -> None:
        self._setup, self._boot = setup, boot_time()
        self._channels = setup.record.read().get("channels", {})

    def note(self, number: str, level: float, force: str, *, closed: bool = False) -> None:
        self._channels[number] = {"level": level, "force": force, "boot": self._boot, "closed": closed}
        self._setup.record.try_write({"channels": self._channels})

    def recorded(self, number: str, force: str) -> float:
        """The level that was last recorded for this channel.

        A channel that was never used is at 0, as after power-on. So is one that last forced the other quantity.
        """
        last = self._channels.get(number)
        return float(last["level"]) if last and last.get("force", "voltage") == force else 0.0

    def best(self, number: str, terminals: Sequence[Terminal]) -> float:
        """The level to ramp from. If that is unknown it refuses, unless the channel was left unparked."""
        level, last = self.recorded(number, terminals[0].force), self._channels.get(number)
        if not last or same_boot(last["boot"], self._boot):
            return level
        parked = last["closed"] and level == terminals[0].rest
        if parked and all(terminal.route is not None for terminal in terminals):
            return level  # the idle commutator keeps any jump from the device
        return level_after_restart(
            self._setup,
            f"{self._setup.settings.resource}/{number}",
            level,
            must_park=not parked,
            unit=terminals[0].level_unit,
        )
