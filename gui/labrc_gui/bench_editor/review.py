"""What is wrong with the text of a bench file, and at which key of which table. It opens no instrument."""

from __future__ import annotations

import re
import tomllib
from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from pydantic import ValidationError

from labrc.bench import BenchFile, Rack
from labrc.common import Settings, to_number
from labrc.errors import Refused, unknown
from labrc_gui.bench_editor.document import Place
from labrc_gui.bench_editor.schema import Key, Section, members, sections_of

WHOLE = ""  # in place of a key, for a problem that belongs to none


@dataclass
class Review:
    """What was found in the text of a bench file: its tables, and its problems by table and key.

    `sections` is empty if the text is not TOML, and `file` is None if the text is refused.
    """

    text: str
    sections: dict[Place, Section] = field(default_factory=dict)
    problems: dict[tuple[Place, str], str] = field(default_factory=dict)
    file: BenchFile | None = None

    def problems_at(self, place: Place) -> dict[str, str]:
        return {key: problem for (at, key), problem in self.problems.items() if at == place}


def review(text: str, path: Path) -> Review:
    """Find the problems in the text of a bench file.

    Each table is checked by itself, so that every bad key is found. `BenchFile` has the last word on whether the file
    is accepted.
    """
    found = Review(text)
    with suppress(tomllib.TOMLDecodeError):
        data = tomllib.loads(text)
        found.sections = sections_of(data)
        wired = "wirings" if members(data, "wirings") else "terminals"
        for section in found.sections.values():
            # A terminal is complete only in its last layer. The layers before it may leave keys to that one.
            complete = len(section.layers) == 1 or section.place[0] == wired
            for key, problem in _problems(section, complete=complete and section.place != ("defaults",)):
                found.problems.setdefault((section.source_of(key), key), problem)
    try:
        Rack(file := BenchFile(text, path.name, path=path))
    except Refused as refusal:
        found.problems = found.problems or {_blamed_place(str(refusal), found.sections): str(refusal)}
    else:
        # Only emulation would refuse a bad [device]. Its keys for the environment have been taken out of `file.device`.
        of_device = [(("device",), key) for key in file.device]
        found.problems = {where: problem for where, problem in found.problems.items() if where in of_device}
        found.file = file
    return found


def _problems(section: Section, *, complete: bool) -> Iterator[tuple[str, str]]:
    keys, values = section.keys(), section.values
    known = {name for kind in section.kinds for name in kind.model_fields}
    known |= {section.selector.name} if section.selector else set()
    bad = {}
    for name, value in values.items():
        if name in known:
            bad[name] = _own_problem(keys[name], value)
        elif section.kinds and (complete or name in section.own) and section.place != ("defaults",):
            bad[name] = f"{unknown('key', name, known)} Clear this field."
    bad = {name: problem for name, problem in bad.items() if problem}
    for kind in section.kinds if complete else ():
        table = {name: value for name, value in values.items() if name in kind.model_fields}
        # Rules about several keys are only tried once each key is sound, so the bad ones are taken out in turn.
        while new := {key: why for key, why in _refusals(kind, table, leave_out=bad) if key not in bad}:
            bad |= new
    yield from bad.items()


def _own_problem(key: Key, value: Any) -> str:
    if key.choices is not None and key.types == {str} and value not in key.choices:
        return str(unknown(key.name, str(value), key.choices))
    for each in value if isinstance(value, list) else [value]:
        if each == "" and tuple in key.types:
            return "Give both values, or neither."
        if isinstance(each, str) and float in key.types and not (str in key.types and each.isalpha()):
            try:
                to_number(each, key.unit)
            except ValueError as error:
                example = f"a number in {key.unit}, or text such as 5 m{key.unit}" if key.unit else "a number"
                return f"{_sentence(str(error))} Give {example}."
    return ""


def _refusals(kind: type[Settings], table: dict[str, Any], leave_out: Collection[str]) -> Iterator[tuple[str, str]]:
    try:
        kind.model_validate({name: value for name, value in table.items() if name not in leave_out})
    except ValidationError as error:
        for problem in error.errors():
            reason = problem["msg"].removeprefix("Value error, ")
            if problem["loc"]:
                yield str(problem["loc"][0]), "It is required." if problem["type"] == "missing" else _sentence(reason)
            elif not any(name in leave_out for name in _blamed_keys(reason, kind.model_fields, ())):
                yield from ((key, _sentence(reason)) for key in _blamed_keys(reason, kind.model_fields, table))
            elif missing := [key for key in _blamed_keys(reason, kind.model_fields, table) if key not in table]:
                yield from ((key, _sentence(reason)) for key in missing if key != WHOLE)


def _blamed_keys(reason: str, keys: Collection[str], given: Collection[str]) -> list[str]:
    """The keys to blame for a reason, or `WHOLE` if it names none.

    That is the key that it begins with, else those that it names and the table lacks, else all that it names.
    """
    words = re.findall(r"\w+", reason)
    named = [word for word in dict.fromkeys(words) if word in keys]
    if named and named[0] == words[0]:
        return named[:1]
    return [key for key in named if key not in given] or named or [WHOLE]


def _blamed_place(message: str, sections: dict[Place, Section]) -> tuple[Place, str]:
    for place, section in sections.items():
        ways = [f"[{'.'.join(place)}]"]
        ways += [f"{place[0].removesuffix('s')} {place[1]!r}"] if len(place) == 2 else []
        if place and any(way in message for way in ways):
            key = _blamed_keys(message.partition(": ")[2], section.values, section.values)[0]
            return section.source_of(key), key
    return (), WHOLE


def _sentence(reason: str) -> str:
    """A reason with a capital letter and a full stop. If it begins with a key, the key keeps its spelling."""
    return (reason if re.match(r"\w+ =|\w+_", reason) else reason[:1].upper() + reason[1:]).rstrip(".") + "."
