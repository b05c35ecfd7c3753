"""Changes to the text of a TOML file that keep its comments and its order. Each function returns the new text."""

from __future__ import annotations

import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import tomlkit
from tomlkit.container import Container
from tomlkit.items import AbstractTable, Comment, InlineTable, Item, Key, SingleKey, Table, Trivia, Whitespace

from labrc.errors import Refused

Place = tuple[str, ...]  # the way to a table, such as ("terminals", "gate"). The top of the file is ()
_Entry = tuple[Key | None, Item]


def table_at(data: Mapping[str, Any], place: Place) -> dict[str, Any]:
    """A table of the parsed file, or an empty one if the file has none there."""
    table: Any = data
    for name in place:
        table = table.get(name) if isinstance(table, Mapping) else None
    return dict(table) if isinstance(table, Mapping) else {}


def as_toml(value: Any) -> str:
    """A value as it would stand after the equals sign."""
    if isinstance(value, Mapping):
        pairs = ", ".join(f"{SingleKey(key).as_string()} = {as_toml(each)}" for key, each in value.items())
        return f"{{ {pairs} }}" if pairs else "{}"
    if isinstance(value, list | tuple):
        return f"[{', '.join(map(as_toml, value))}]"
    return tomlkit.item(value).as_string()


def with_value(text: str, place: Place, key: str, value: Any) -> str:
    """Set a key, and make its table if there is none."""
    document = tomlkit.parse(text)
    holders = list(_tables(document, place))
    own = [table for table in holders if key in table or not (isinstance(table, Table) and table.is_super_table())]
    if not own:
        return with_table(text, place, f"{SingleKey(key).as_string()} = {as_toml(value)}\n")
    table = next((each for each in own if key in each), own[0])
    if isinstance(table, InlineTable) and key not in table:  # written anew, since tomlkit would space it unevenly
        return with_value(text, place[:-1], place[-1], table.unwrap() | {key: value})
    if isinstance(table.get(key), Table):  # a table with a header of its own, whose lines have comments of their own
        return _with_lines(text, (*place, key), value)
    ends_in_keys = isinstance(table, Table) and not any(isinstance(item, Table) for _, item in table.value.body)
    introduction = _detach_introduction(table) if isinstance(table, Table) and ends_in_keys else []
    table[key] = tomlkit.value(as_toml(value))
    _contents(table).body.extend(introduction)
    return _checked(document.as_string())


def without(text: str, place: Place, key: str) -> str:
    """Remove a key or a table. A key with a comment beside it becomes a comment itself, so that the words stay."""
    document = tomlkit.parse(text)
    for table in _tables(document, place):
        if isinstance(table, InlineTable) and key in table:
            rest = {name: value for name, value in table.unwrap().items() if name != key}
            return with_value(text, place[:-1], place[-1], rest)
        body = _contents(table).body
        for index, (name, item) in reversed(list(enumerate(body))):
            if name is not None and name.key == key:
                body[index : index + 1] = _what_stays(name, item)
    return _checked(document.as_string())


def with_table(text: str, place: Place, lines: str = "") -> str:
    """Add a table with these lines at the end of the file."""
    header = ".".join(SingleKey(name).as_string() for name in place)
    try:
        return _checked(f"{text.rstrip()}\n\n[{header}]\n{lines}".lstrip())
    except Refused:  # its parent is written in braces, and so cannot be continued further down
        return with_value(text, place[:-1], place[-1], tomllib.loads(lines))


def renamed(text: str, place: Place, name: str) -> str:
    """Give a table another name, and leave it where it stands."""
    document = tomlkit.parse(text)
    for parent in _tables(document, place[:-1]):
        body = _contents(parent).body
        for index, (key, item) in enumerate(body):
            if key is not None and key.key == place[-1]:
                body[index] = (SingleKey(name), item)
                if isinstance(item, Table):
                    item.invalidate_display_name()
    return _checked(document.as_string(), meant=_moved(tomllib.loads(text), place, name))


def lines_of(text: str, place: Place) -> str:
    """The lines of a table with their comments, without its header."""
    table = next(_tables(tomlkit.parse(text), place))
    if not isinstance(table, Table) or any(isinstance(item, Table) for _, item in table.value.body):
        return "".join(f"{key} = {as_toml(value)}\n" for key, value in table.unwrap().items())
    _detach_introduction(table)
    return table.value.as_string()


def _with_lines(text: str, place: Place, value: Any) -> str:
    if not isinstance(value, Mapping):
        return with_value(without(text, place[:-1], place[-1]), place[:-1], place[-1], value)
    before = table_at(tomllib.loads(text), place)
    for key in before.keys() - value.keys():
        text = without(text, place, key)
    for key, each in value.items():
        text = text if key in before and as_toml(before[key]) == as_toml(each) else with_value(text, place, key, each)
    return text


def _contents(table: Container | AbstractTable) -> Container:
    return table if isinstance(table, Container) else table.value


def _tables(table: Container | AbstractTable, place: Place) -> Iterator[Container | AbstractTable]:
    """The pieces in which the table at `place` is written.

    For example, `[instruments]` has several if other tables stand between its instruments.
    """
    if not place:
        yield table
        return
    for key, item in _contents(table).body:
        if key is not None and key.key == place[0] and isinstance(item, AbstractTable):
            yield from _tables(item, place[1:])


def _detach_introduction(table: Table) -> list[_Entry]:
    """Take off what follows the first empty line after a table's last key, since that is about the next table."""
    body = table.value.body
    last_key = max((index for index, (key, _) in enumerate(body) if key is not None), default=-1)
    if last_key >= 0 and isinstance(inner := body[last_key][1], Table):
        return _detach_introduction(inner)
    start = next((at for at in range(last_key + 1, len(body)) if isinstance(body[at][1], Whitespace)), len(body))
    introduction, body[start:] = body[start:], []
    return introduction


def _what_stays(key: Key, item: Item) -> list[_Entry]:
    if isinstance(item, Table):
        return _detach_introduction(item)[1:]
    if not item.trivia.comment:
        return []
    line = f"# {key.key} = {as_toml(item.unwrap())}{item.trivia.comment_ws}{item.trivia.comment}"
    return [(None, Comment(Trivia(comment=line, trail="\n")))]


def _moved(data: dict[str, Any], place: Place, name: str) -> dict[str, Any]:
    if len(place) > 1:
        return data | {place[0]: _moved(data[place[0]], place[1:], name)}
    return {name if key == place[0] else key: value for key, value in data.items()}


def _checked(text: str, meant: Mapping[str, Any] | None = None) -> str:
    with suppress(tomllib.TOMLDecodeError):
        if tomllib.loads(text) == meant or meant is None:
            return text
    raise Refused("The forms cannot make this change in a file that is laid out like this. Make it under “As text”.")
