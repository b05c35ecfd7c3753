"""Adding, renaming and removing the parts of a bench. A new part starts from the template that has one like it."""

from __future__ import annotations

import itertools
import tomllib
from collections.abc import Collection
from typing import Any

from labrc import registry
from labrc.errors import Refused
from labrc_gui.bench_editor.document import Place, lines_of, renamed, table_at, with_table, with_value, without
from labrc_gui.bench_editor.schema import SIMULATED, driver_of, is_placeholder, members, terminal_instruments, uses_of
from labrc_gui.bench_editor.templates import templates

Change = tuple[str, Place]  # the new text, and the table to show


def add_instrument(text: str, driver: str) -> Change:
    """Add an instrument with this driver.

    An instrument that serves only the environment comes with its quantities, since it is refused without any.
    """
    template, model = _example_of(driver)
    data, example = tomllib.loads(text), tomllib.loads(template)
    place = ("instruments", _free(model or driver, table_at(data, ("instruments",))))
    lines = lines_of(template, ("instruments", model)) if model else f'driver = "{driver}"\n'
    text = with_table(_naming_instruments(text), place, lines)
    for key, value in table_at(tomllib.loads(text), place).items():
        if is_placeholder(value) and place[1] != model:  # two with one placeholder would count as one instrument
            text = with_value(text, place, key, f"<{key} of {place[1]}>")
    for used, _ in uses_of(example, model):
        if used[0] == "environment":
            quantity = ("environment", _free(used[1], _signal_names(data)))
            text = with_value(with_table(text, quantity, lines_of(template, used)), quantity, "instrument", place[1])
    return text, place


def add_thermostat(text: str) -> Change:
    return add_instrument(text, "lakeshore")


def add_terminal(text: str) -> Change:
    """Add a terminal. It has no channel and no limits yet: those are for the operator to give."""
    data = tomllib.loads(text)
    if not (instruments := terminal_instruments(data)):
        raise Refused("Add an instrument first, for the terminal to be wired to.")
    place = ("terminals", _free("terminal", _signal_names(data)))
    text = with_table(text, place)
    if len(instruments) > 1 and "instrument" not in table_at(data, ("defaults",)):
        text = with_value(text, place, "instrument", instruments[-1])
    return text, place


def add_quantity(text: str) -> Change:
    data = tomllib.loads(text)
    if not (instruments := list(table_at(data, ("instruments",)))):
        raise Refused("Add an instrument first, to measure the quantity.")
    place = ("environment", _free("T", _signal_names(data)))
    text = with_value(with_table(text, place), place, "instrument", instruments[-1])
    if driver_of(data, instruments[-1]) == SIMULATED:
        text = with_value(text, place, "read", True)
    return with_value(text, place, "unit", "K"), place


def add_wiring(text: str) -> Change:
    """Add a wiring.

    The first one also keeps the present cabling as `default`, which a file with wirings would otherwise lose.
    """
    if not table_at(tomllib.loads(text), ("wirings",)):
        text = with_table(text, ("wirings", "default"))
    place = ("wirings", _free("wiring", table_at(tomllib.loads(text), ("wirings",))))
    return with_table(text, place), place


def rename(text: str, place: Place, name: str) -> Change:
    """Rename the table at `place`, and update whatever refers to it."""
    data, (group, old) = tomllib.loads(text), place
    if not name:
        raise Refused("Give it a name.")
    if name in (_signal_names(data) if group in ("terminals", "environment") else table_at(data, (group,))):
        raise Refused(f"The name {name!r} is taken. Choose another.")
    text = renamed(text, place, name)
    for user, key in uses_of(data, old) if group == "instruments" else ():
        text = with_value(text, user, key, name)
    if group == "terminals":
        for wiring in members(data, "wirings"):
            text = renamed(text, (*wiring, old), name) if old in table_at(data, wiring) else text
        if "electrode" not in table_at(data, place) and old in _contacts_of_model(data):
            text = with_value(text, (group, name), "electrode", old)  # or the emulated device would lose its contact
    return text, (group, name)


def remove(text: str, place: Place) -> Change:
    """Remove the table at `place`.

    An instrument takes its quantities with it. Its terminals stay, and are marked until they have another instrument.
    """
    data, (group, name) = tomllib.loads(text), place
    if group == "instruments":
        text = _naming_instruments(text)
        for user, _ in uses_of(tomllib.loads(text), name):
            text = without(text, user[:1], user[1]) if user[0] == "environment" else text
    for wiring in members(data, "wirings") if group == "terminals" else ():
        text = without(text, wiring, name)
    return without(text, (group,), name), ()


def _example_of(driver: str) -> tuple[str, str]:
    """The text of a template that uses a driver, and what it calls that instrument."""
    for text in templates().values():
        data = tomllib.loads(text)
        for _, name in members(data, "instruments"):
            if driver_of(data, name) == driver:
                return text, name
    return "", ""


def _naming_instruments(text: str) -> str:
    """Write the key `instrument` into the tables that leave it out because there is only one to choose.

    Once there is another instrument, it no longer goes without saying.
    """
    data = tomllib.loads(text)
    wired = terminal_instruments(data) if "instrument" not in table_at(data, ("defaults",)) else []
    for group, instruments in (("terminals", wired), ("environment", list(table_at(data, ("instruments",))))):
        for place in members(data, group) if len(instruments) == 1 else ():
            if "instrument" not in table_at(data, place):
                text = with_value(text, place, "instrument", instruments[0])
    return text


def _contacts_of_model(data: dict[str, Any]) -> set[str]:
    """The terminals of the templates and installed benches that hold the same device model."""
    texts = [*templates().values(), *(registry.read_toml("benches", name) for name in registry.entries("benches"))]
    model = table_at(data, ("device",)).get("model")
    alike = [each for each in map(tomllib.loads, texts) if table_at(each, ("device",)).get("model") == model]
    return {name for each in alike for name in table_at(each, ("terminals",))}


def _signal_names(data: dict[str, Any]) -> set[str]:
    return {*table_at(data, ("terminals",)), *table_at(data, ("environment",))}


def _free(name: str, taken: Collection[str]) -> str:
    names = itertools.chain([name], (f"{name}{number}" for number in itertools.count(2)))
    return next(each for each in names if each not in taken)
