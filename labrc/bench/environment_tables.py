"""The [environment] tables of a bench file, and the instruments that serve only them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from labrc import registry
from labrc.common.settings import Settings
from labrc.errors import Refused, unknown
from labrc.instrument.environment import EnvironmentInstrument, Quantity
from labrc.shot.terminal import RESERVED_NAMES, is_terminal_name

SIMULATION = "simulated"  # the entry point of the model, which is no instrument's driver
Tables = Mapping[str, Mapping[str, Any]]


class EnvironmentTables:
    """The quantities of the environment in a bench file, and the instruments that serve only them.

    quantities: each [environment.NAME] table, checked, by its name.
    drivers:    for each instrument that has no terminal and serves the environment, its driver's name. A quantity on
                any other instrument is a spare input of that one.
    """

    def __init__(
        self,
        source: str = "",
        tables: Tables | None = None,
        instruments: Tables | None = None,
        wired: Collection[str] = (),
    ) -> None:
        """Check the tables of the bench file `source`. `wired` names the instruments that terminals use."""
        tables, instruments = tables or {}, instruments or {}
        self.drivers: dict[str, str] = {}
        self.kinds: dict[str, type[EnvironmentInstrument]] = {}
        self.settings: dict[str, Settings] = {}
        self.quantities: dict[str, Quantity] = {}
        named = {str(table.get("instrument")) for table in tables.values()}
        for name, table in instruments.items():
            driver = str(table.get("driver"))
            if driver == SIMULATION or driver not in registry.entries("environment"):
                continue
            if driver in registry.entries("instruments") and (name in wired or name not in named):
                continue
            if name not in named:
                raise Refused(
                    f"In {source}: no [environment.NAME] table uses instrument {name!r}. Add one, or remove it."
                )
            self.drivers[name], self.kinds[name] = driver, registry.load("environment", driver)
            keys = {key: value for key, value in table.items() if key != "driver"}
            self.settings[name] = self.kinds[name].Settings.parse(keys, f"[instruments.{name}] of {source}")
        for name, table in tables.items():
            where = f"[environment.{name}] of {source}"
            if not is_terminal_name(name):
                raise Refused(f"Rename {where}: use letters, digits and _, and none of {', '.join(RESERVED_NAMES)}.")
            keys = ({"instrument": next(iter(instruments))} if len(instruments) == 1 else {}) | dict(table)
            if (instrument := str(keys.get("instrument"))) not in instruments and "instrument" in keys:
                raise Refused(f"In {where}: {unknown('instrument', instrument, instruments)}")
            kind = self.kinds[instrument].Quantity if instrument in self.kinds else Quantity
            self.quantities[name] = kind.parse(keys, where)

    def of(self, instrument: str) -> dict[str, Quantity]:
        return {name: quantity for name, quantity in self.quantities.items() if quantity.instrument == instrument}

    @property
    def emulated(self) -> dict[str, str]:
        """Those of `drivers` that have an emulator.

        The emulator of a driver that can also serve terminals does not count.
        """
        own = registry.entries("emulators").keys() - registry.entries("instruments").keys()
        return {name: driver for name, driver in self.drivers.items() if driver in own}


def with_simulation_settings(tables: Tables, device: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """The tables, with the keys such as `T` and `T.lag` moved into them from the simulated device's settings."""
    changed = {name: dict(table) for name, table in tables.items()}
    for key in list(device):
        name, _, setting = key.partition(".")
        if name in changed and isinstance(before := changed[name].get("simulated", {}), Mapping):
            changed[name]["simulated"] = {**before, setting or "start": device.pop(key)}
    return changed
