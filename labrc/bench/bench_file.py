"""A bench file, read and checked. Nothing here touches an instrument."""

from __future__ import annotations

import json
import re
import tomllib
from collections.abc import Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from pydantic import Field

from labrc import registry
from labrc.bench.devices import device_names
from labrc.bench.environment_tables import EnvironmentTables, with_simulation_settings
from labrc.common.settings import Settings
from labrc.errors import Refused, unknown
from labrc.instrument.protocol import Driver, abilities_of
from labrc.runfile.values import to_json
from labrc.shot.terminal import RESERVED_NAMES, Terminal, is_terminal_name

MAX_BYTES = 1_000_000
_SPARE_INPUT_VOLTS = 10.0
_TOML_TRAPS = {
    r"=\s*[-+]?\d+,\d": "Write a decimal point, not a comma.",
    r"[“”‘’]": "Use straight quotes.",
    r"\b(True|False|TRUE|FALSE)\b": "Write true and false in small letters.",
    r'"[^"]*\\': "Write a path with / in place of the backslashes.",
    r"=\s*\[?[-+]?[\d.]+\s*[a-df-zA-Zµ]": 'Give a bare number in SI units, or use quotes, as in "10 uA".',
}

Tables = dict[str, dict[str, Any]]


class _Outline(Settings):
    name: str | None = None
    about: str = ""
    device: dict[str, Any] = {}
    instruments: Tables = Field(min_length=1)
    defaults: dict[str, Any] = {}
    terminals: Tables = {}
    wirings: dict[str, Tables] = {}
    environment: Tables = {}


class BenchFile:
    """The instruments, terminals and wirings of a bench.

    A terminal's keys come from [defaults], then [terminals.NAME], then its entry in the wiring.

    drivers:      the driver class of each instrument that terminals use. Those that serve only the environment are in
                  `environment`.
    spare_inputs: for each quantity of the environment that one of the `drivers` reads, the terminal that stands for
                  its input. It is in every wiring, and no procedure is offered it.
    """

    def __init__(self, text: str, source: str, *, path: Path | None = None, sim: Mapping[str, Any] | None = None):
        self.text, self.source, self.path = text, source, path
        self.sim: dict[str, Any] = json.loads(to_json(sim or {}))  # plain values, as a run file or a guardian gets them
        try:
            outline = _Outline.parse(tomllib.loads(text), source)
        except tomllib.TOMLDecodeError as error:
            raise Refused(f"{source} is not valid TOML: {error}. {_advice(text, error)}") from error
        self.name = outline.name or Path(source).stem
        self.about = outline.about
        self.device = outline.device | self.sim
        if path and isinstance(outline.device.get("file"), str) and "file" not in self.sim:
            self.device["file"] = str(path.parent / outline.device["file"])
        self.driver_names: dict[str, str] = {}
        self.drivers: dict[str, type[Driver]] = {}
        self.settings: dict[str, Settings] = {}
        if not (outline.terminals or outline.environment):
            raise Refused(f"In {source}: the key 'terminals' is required. Add it.")
        tables = with_simulation_settings(outline.environment, self.device)
        self.environment = EnvironmentTables(source, tables, outline.instruments, _wired_instruments(outline))
        self.settings |= self.environment.settings
        for name, table in outline.instruments.items():
            if name not in self.environment.drivers:
                self._add_instrument(name, dict(table))
        self._refuse_simulated_beside_real()
        self.wirings: dict[str, dict[str, Terminal]] = {
            name: self._wire(outline, name, changes) for name, changes in (outline.wirings or {"default": {}}).items()
        }
        self._note_contacts(list(outline.terminals))
        self.spare_inputs: dict[str, str] = {}
        for name in self.environment.quantities:
            self._add_quantity(name, outline)

    @classmethod
    def load(cls, bench: str | Path | BenchFile, sim: Mapping[str, Any] | None = None) -> BenchFile:
        """An installed bench by its name, or a file by its path. `sim` overrides keys of [device]."""
        if isinstance(bench, BenchFile):
            return cls(bench.text, bench.source, path=bench.path, sim=bench.sim | dict(sim)) if sim else bench
        # A name wins over a file that happens to share it, so that `sim-dnpu` can never reach hardware.
        if isinstance(bench, str) and bench in registry.entries("benches"):
            return cls(registry.read_toml("benches", bench), bench, sim=sim)
        path = Path(bench)
        if not path.is_file():
            if Path(f"{bench}.toml").is_file():
                raise Refused(f"There is no bench or bench file {str(bench)!r}. Did you mean '{bench}.toml'?")
            nearby = map(str, path.parent.glob("*.toml*"))
            raise unknown("bench or bench file", str(bench), [*registry.entries("benches"), *nearby])
        return cls(cls.read_text(path), str(path), path=path.resolve(), sim=sim)

    @staticmethod
    def read_text(path: Path) -> str:
        """The text of a bench file, unchecked, in whichever encoding Notepad has saved it: UTF-8, UTF-16 or ANSI."""
        if path.stat().st_size > MAX_BYTES:
            raise Refused(f"{path} is over {MAX_BYTES:,} bytes, too large for a bench file. Is it the right file?")
        data = path.read_bytes()
        try:
            text = data.decode(json.detect_encoding(data))
        except UnicodeDecodeError:
            text = data.decode("cp1252", "replace")
        return text.replace("\r\n", "\n")

    @classmethod
    def without_instruments(cls, name: str = "", wirings: dict[str, dict[str, Terminal]] | None = None) -> BenchFile:
        """A bench file that has no instruments.

        It is for a procedure that brings its own instruments, and for a recording whose drivers are not installed.
        """
        file = cls.__new__(cls)
        file.name = file.source = name
        file.text, file.about, file.path, file.wirings = "", "", None, wirings or {"default": {}}
        file.sim, file.device, file.drivers, file.driver_names, file.settings = {}, {}, {}, {}, {}
        file.environment, file.spare_inputs = EnvironmentTables(), {}
        return file

    @property
    def devices(self) -> list[str]:
        """The names of its devices, as its terminals give them with the key `device`."""
        return device_names(self.wirings)

    @cached_property
    def offered_wirings(self) -> dict[str, dict[str, Terminal]]:
        """The wirings without the spare inputs of the environment."""
        hidden = self.spare_inputs.values()
        return {key: {n: t for n, t in own.items() if n not in hidden} for key, own in self.wirings.items()}

    @cached_property
    def simulated(self) -> bool:
        """Whether its instruments are simulations."""
        return bool(self.drivers) and all(abilities_of(driver).simulated for driver in self.drivers.values())

    def _note_contacts(self, names: list[str]) -> None:
        """Tell the simulated device which terminal leads where, if the file names devices or electrodes."""
        contacts, spellings = {}, dict[str, str]()
        for device in device_names(self.wirings):
            if (first := spellings.setdefault(device.casefold(), device)) != device:
                raise Refused(
                    f"In {self.source}: the devices {first!r} and {device!r} differ only in letter case. Spell one "
                    "device the same way on all its terminals, and give two devices clearly different names."
                )
        for name in names:
            uses = [terminals[name] for terminals in self.wirings.values() if name in terminals]
            if len(places := {(terminal.device, terminal.electrode) for terminal in uses}) > 1:
                raise Refused(
                    f"In {self.source}: terminal {name!r} has another `device` or `electrode` in one of the wirings. "
                    "Give these keys under [terminals], and each device terminals of its own."
                )
            if uses:
                contacts[name] = [*places.pop(), any(t.is_driven for t in uses), any(t.is_read for t in uses)]
        if self.device.pop("contacts", None) is not None:
            raise Refused(f"In [device] of {self.source}: there is no key 'contacts'. Give a terminal its `electrode`.")
        if "model" in self.device and any(device or electrode for device, electrode, *_ in contacts.values()):
            self.device["contacts"] = contacts

    def _refuse_simulated_beside_real(self) -> None:
        simulated = [name for name, driver in self.drivers.items() if abilities_of(driver).simulated]
        real = next((name for name in [*self.drivers, *self.environment.drivers] if name not in simulated), None)
        if simulated and real:
            raise Refused(
                f"In {self.source}: instrument {simulated[0]!r} is simulated and {real!r} is real, so a run would mix "
                f"a model's numbers with measured ones. Remove {simulated[0]!r}; --emulate rehearses a whole bench."
            )

    def _add_instrument(self, name: str, table: dict[str, Any]) -> None:
        where = f"[instruments.{name}] of {self.source}"
        if not isinstance(driver := table.pop("driver", None), str):
            raise Refused(f"In {where}: the key 'driver' is required: {', '.join(registry.entries('instruments'))}.")
        self.driver_names[name] = driver
        self.drivers[name] = registry.load("instruments", driver)
        if not all(isinstance(getattr(self.drivers[name], kind, None), type) for kind in ("Settings", "Terminal")):
            raise Refused(
                f"The driver {driver!r} needs the class attributes Settings and Terminal, such as labrc.Settings and "
                "labrc.Terminal. Add them."
            )
        self.settings[name] = self.drivers[name].Settings.parse(table, where)

    def _add_quantity(self, name: str, outline: _Outline) -> None:
        quantity, where = self.environment.quantities[name], f"[environment.{name}] of {self.source}"
        if name in outline.terminals or f"{name}_input" in outline.terminals:
            raise Refused(f"Rename {where}: a terminal has its name.")
        if self.simulated or quantity.instrument not in self.drivers:
            return
        if quantity.has_set_point:
            raise Refused(
                f"In {where}: {quantity.instrument!r} plays the shots, so it can lend the environment an input, but "
                "no set point. Remove `set`, or give the quantity an instrument of its own."
            )
        keys = {"full_scale": _SPARE_INPUT_VOLTS, **quantity.input, "quantity": "voltage"}
        keys |= {"instrument": quantity.instrument, "read": quantity.read}
        self.spare_inputs[name] = f"{name}_input"
        for terminals in self.wirings.values():
            terminals[f"{name}_input"] = self.drivers[quantity.instrument].Terminal.parse(
                keys, f"the key `input`, as in input = {{ KEY = VALUE }}, of {where}"
            )

    def _wire(self, outline: _Outline, wiring: str, changes: Tables) -> dict[str, Terminal]:
        for name in changes.keys() - outline.terminals.keys():
            raise Refused(f"In [wirings.{wiring}] of {self.source}: {unknown('terminal', name, outline.terminals)}")
        only = {"instrument": next(iter(self.drivers))} if len(self.drivers) == 1 else {}
        terminals = {}
        for name, table in outline.terminals.items():
            where = f"terminal {name!r}{f' in wiring {wiring!r}' if outline.wirings else ''} of {self.source}"
            if not is_terminal_name(name):
                reserved = ", ".join(RESERVED_NAMES)
                raise Refused(f"Rename {where}: use letters, digits and _, and none of {reserved}, *_flag.")
            keys = only | outline.defaults | table | changes.get(name, {})
            for key in ("instrument", "meter"):
                if key in keys and str(keys[key]) not in self.drivers:
                    raise Refused(f"In {where}: {unknown('instrument', str(keys[key]), self.drivers)}")
            kind = self.drivers[str(keys["instrument"])].Terminal if "instrument" in keys else Terminal
            terminal = kind.parse(keys, where)
            source = self.drivers[terminal.instrument]
            if terminal.is_driven and terminal.force == "current" and not abilities_of(source).forces_current:
                driver = self.driver_names[terminal.instrument]
                raise Refused(f"In {where}: the driver {driver!r} cannot force a current. Remove `force`.")
            if terminal.is_driven or terminal.is_read:
                terminals[name] = terminal
        if outline.terminals and not terminals:
            raise Refused(f"In {self.source}: no terminal of wiring {wiring!r} has a `drive` or `read` channel.")
        return terminals


def _wired_instruments(outline: _Outline) -> set[str]:
    """The names of the instruments that terminals use. A bench's only instrument counts even if none names it."""
    changes = [table for wiring in outline.wirings.values() for table in wiring.values()]
    tables = [outline.defaults, *outline.terminals.values(), *changes]
    named = {str(table[key]) for table in tables for key in ("instrument", "meter") if key in table}
    return named | (set(outline.instruments) if len(outline.instruments) == 1 and outline.terminals else set())


def _advice(text: str, error: tomllib.TOMLDecodeError) -> str:
    number = re.search(r"at line (\d+)", str(error))
    line = text.split("\n")[int(number[1]) - 1].strip()[:120] if number else ""
    remedy = next((advice for trap, advice in _TOML_TRAPS.items() if re.search(trap, line)), "Correct it.")
    return f"The line is {line!r}. {remedy}" if line else remedy
