"""Which tables a bench file has and which keys each takes, from the same classes that check the file."""

from __future__ import annotations

import math
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Literal, get_args, get_origin

from pydantic import Field
from pydantic.fields import FieldInfo

from labrc import registry
from labrc.common import Settings
from labrc.errors import Refused
from labrc.hardware import EmulationSettings
from labrc.instrument import Quantity
from labrc.shot import Terminal
from labrc_gui.bench_editor.document import Place, as_toml, table_at

SIMULATED = "simulated"
_WORDS = {"yes": True, "true": True, "no": False, "false": False}


class _Top(Settings):
    about: str = Field("", description="One line on what this bench is for.")
    name: str | None = Field(None, description="What runs call this bench. By default the name of its file.")


@dataclass(frozen=True)
class Key:
    """One key of a table. `types` has what its value may be, and `choices` is None unless they can be listed."""

    name: str
    about: str
    types: frozenset[type]
    unit: str = ""
    choices: tuple[Any, ...] | None = None
    required: bool = False
    default: Any = None

    def value_of(self, text: str) -> Any:
        """What typed text stands for. Text that means nothing stays text, so that the review can say what is wrong."""
        text = text.strip()
        if bool in self.types and text.casefold() in _WORDS:
            return _WORDS[text.casefold()]
        if dict in self.types:
            with suppress(tomllib.TOMLDecodeError):
                return tomllib.loads(f"table = {text if text.startswith('{') else f'{{{text}}}'}")["table"]
        for kind in (int, float) if float in self.types else (int,) if int in self.types else ():
            with suppress(ValueError):
                if math.isfinite(number := kind(text)) and abs(number) < 2**63:
                    return number
        return text


def text_of(value: Any) -> str:
    """A value as it is shown in a form."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    return "" if value is None else value if isinstance(value, str) else as_toml(value)


def is_placeholder(value: Any) -> bool:
    """Whether a value is what a template has in place of an address, such as `<VISA address>`."""
    return isinstance(value, str) and value.startswith("<") and value.endswith(">")


@dataclass
class Section:
    """One table of the file, as a form shows it.

    kinds:   the classes that check it. There are none while its driver or model is unknown.
    layers:  the tables that it takes its keys from, each one overriding those before it. The last is its own.
    implied: what it takes from nowhere, such as the instrument on a bench that has only one.
    """

    layers: dict[Place, dict[str, Any]]
    kinds: list[type[Settings]]
    choices: dict[str, list[str]] = field(default_factory=dict)
    implied: dict[str, Any] = field(default_factory=dict)
    selector: Key | None = None  # the key that chooses the class, such as `driver`

    @property
    def place(self) -> Place:
        return list(self.layers)[-1]

    @property
    def own(self) -> dict[str, Any]:
        return self.layers[self.place]

    @property
    def inherited(self) -> dict[str, Any]:
        return self.implied | {key: value for table in list(self.layers.values())[:-1] for key, value in table.items()}

    @property
    def values(self) -> dict[str, Any]:
        return self.inherited | self.own

    @property
    def units(self) -> dict[str, str]:
        return {key: unit for kind in self.kinds for key, unit in kind.units_of_keys(self.values).items()}

    def source_of(self, key: str) -> Place:
        """The table that gives a key its value, or its own if none does."""
        return next((place for place, table in reversed(self.layers.items()) if key in table), self.place)

    def keys(self) -> dict[str, Key]:
        """The keys that the table may have, and then any others that it does have, so that those can be cleared."""
        keys, units = {}, self.units
        for kind in self.kinds:
            for name, info in kind.model_fields.items():
                keys[name] = _key(name, info, units.get(name, ""), self.choices.get(name))
        if self.selector:
            keys = {self.selector.name: self.selector} | keys | {self.selector.name: self.selector}
        anything = frozenset({bool, int, float, str, dict})
        return keys | {name: Key(name, "", anything) for name in self.own if name not in keys}


def sections_of(data: Mapping[str, Any]) -> dict[Place, Section]:
    """Every table that a form can show. It imports the drivers, which is slow the first time."""
    top = {key: value for key, value in data.items() if not isinstance(value, Mapping)}
    sections = [Section({(): top}, [_Top]), *_instruments(data), *_terminals(data), *_quantities(data), _device(data)]
    return {section.place: section for section in sections}


def driver_names() -> list[str]:
    return sorted({*registry.entries("instruments"), *registry.entries("environment")})


def terminal_instruments(data: Mapping[str, Any]) -> list[str]:
    """The instruments that a terminal can be wired to."""
    names = table_at(data, ("instruments",))
    return [name for name in names if _group_of(data, name) == "instruments"]


def driver_of(data: Mapping[str, Any], instrument: Any) -> str:
    return str(table_at(data, ("instruments", str(instrument))).get("driver", ""))


def _group_of(data: Mapping[str, Any], instrument: str) -> str:
    """The registry group in which to look up an instrument's driver: "instruments" or "environment".

    A driver that is in both groups counts as "environment" if only the environment uses the instrument.
    """
    driver = driver_of(data, instrument)
    if driver == SIMULATED or driver not in registry.entries("environment"):
        return "instruments"
    if driver not in registry.entries("instruments"):
        return "environment"
    users = {place[0] for place, _ in uses_of(data, instrument)}
    alone = len(table_at(data, ("instruments",))) == 1 and table_at(data, ("terminals",))
    return "environment" if users == {"environment"} and not alone else "instruments"


def uses_of(data: Mapping[str, Any], instrument: str) -> list[tuple[Place, str]]:
    """The tables and keys that name an instrument."""
    places: list[Place] = [("defaults",), *members(data, "terminals"), *members(data, "environment")]
    places += [place for wiring in members(data, "wirings") for place in members(data, *wiring)]
    return [(at, key) for at in places for key in ("instrument", "meter") if table_at(data, at).get(key) == instrument]


def members(data: Mapping[str, Any], *group: str) -> list[Place]:
    return [(*group, name) for name in table_at(data, group)]


def _class_of(data: Mapping[str, Any], instrument: Any, attribute: str) -> type[Settings] | None:
    with suppress(Refused):
        driver = registry.load(_group_of(data, str(instrument)), driver_of(data, instrument))
        return getattr(driver, attribute, None)
    return None


def _instruments(data: Mapping[str, Any]) -> Iterator[Section]:
    for place in members(data, "instruments"):
        kind = _class_of(data, place[1], "Settings")
        selector = Key("driver", "The kind of instrument.", frozenset({str}), "", tuple(driver_names()), required=True)
        yield Section({place: table_at(data, place)}, [kind] if kind else [], selector=selector)


def _terminals(data: Mapping[str, Any]) -> Iterator[Section]:
    instruments = terminal_instruments(data)
    implied = {"instrument": instruments[0]} if len(instruments) == 1 else {}
    defaults: list[Place] = [("defaults",)]
    stacks = [defaults, *([*defaults, place] for place in members(data, "terminals"))]
    for wiring in members(data, "wirings"):
        stacks += [[*defaults, place, (*wiring, place[1])] for place in members(data, "terminals")]
    for places in stacks:
        layers = {place: table_at(data, place) for place in places}
        section = Section(layers, [], dict.fromkeys(("instrument", "meter"), instruments), implied)
        section.kinds = [_class_of(data, section.values.get("instrument"), "Terminal") or Terminal]
        yield section


def _quantities(data: Mapping[str, Any]) -> Iterator[Section]:
    instruments = list(table_at(data, ("instruments",)))
    implied = {"instrument": instruments[0]} if len(instruments) == 1 else {}
    for place in members(data, "environment"):
        section = Section({place: table_at(data, place)}, [], {"instrument": instruments}, implied)
        section.kinds = [_class_of(data, section.values.get("instrument"), "Quantity") or Quantity]
        yield section


def _device(data: Mapping[str, Any]) -> Section:
    table, kinds = table_at(data, ("device",)), list[type[Settings]]()
    with suppress(Refused):
        kinds.append(registry.load("devices", str(table.get("model"))).Settings)
    about = "What stands in for the sample under emulation. Hardware ignores this whole table."
    selector = Key("model", about, frozenset({str}), "", tuple(sorted(registry.entries("devices"))))
    return Section({("device",): table}, [*kinds, EmulationSettings], selector=selector)


def _key(name: str, info: FieldInfo, unit: str, choices: list[str] | None) -> Key:
    leaves = list(_leaves(info.annotation))
    types = frozenset(each if isinstance(each, type) else type(each) for each in leaves)
    if types == {bool}:
        leaves = [True, False]
    listed = choices if choices is not None else None if any(isinstance(each, type) for each in leaves) else leaves
    default = None if info.is_required() or info.default_factory else info.default
    about = re.sub(r"`", "", info.description or "")
    return Key(name, about, types, unit, None if listed is None else tuple(listed), info.is_required(), default)


def _leaves(annotation: Any) -> Iterator[Any]:
    """The plain types and the literal values that an annotation allows."""
    origin = get_origin(annotation) or annotation
    if origin is Literal:
        yield from get_args(annotation)
    elif origin is dict or (isinstance(origin, type) and issubclass(origin, Settings)):
        yield dict
    elif get_args(annotation):
        yield from [tuple] * (origin is tuple)
        for argument in get_args(annotation):
            yield from _leaves(argument)
    elif isinstance(annotation, type) and annotation is not type(None):
        yield annotation
