"""The reference of labrc's public Python names, made from their signatures and docstrings. generate.py stores it."""

from __future__ import annotations

import inspect
import re
from collections.abc import Iterator
from functools import cached_property
from typing import Any

import labrc

# The heading for the names that come from each room of the core, in the order of the page.
SECTIONS = {
    "Open a bench": ("bench",),
    "Stimuli and responses": ("shot",),
    "Procedures, and running them": ("procedure", "batch", "replaying"),
    "Runs, and what a procedure declares of them": ("runfile",),
    "Figures and files": ("figures", "reporting", "files"),
    "Tuning a device": ("tuning",),
    "For drivers": ("instrument", "common"),
    "Errors": ("errors",),
}
_ENTRY = re.compile(r"^([a-z_]+(?:, [a-z_]+)*):\s+")


def python_names() -> Iterator[str]:
    yield "# Python names"
    yield "Each is reached as `labrc.NAME` after `import labrc`. The [glossary](../glossary.md) explains the words."
    sections = {room: title for title, rooms in SECTIONS.items() for room in rooms}
    names: dict[str, list[str]] = {title: [] for title in SECTIONS}
    for name in sorted(labrc.__all__, key=str.casefold):
        names[sections[getattr(labrc, name).__module__.split(".")[1]]].append(name)
    for title, own in names.items():
        yield f"## {title}"
        for name in own:
            yield from describe(name, getattr(labrc, name))


def describe(name: str, thing: Any) -> Iterator[str]:
    yield f"### {name}"
    # An error or a protocol is not called, and an inherited signature differs between versions of other packages.
    maker = getattr(thing.__init__, "__module__", "") if inspect.isclass(thing) else thing.__module__
    if (maker or "").startswith("labrc") and not (inspect.isclass(thing) and issubclass(thing, BaseException)):
        yield f"`labrc.{name}{parameters(thing)}`"
    yield as_markdown(thing.__doc__)
    if inspect.isclass(thing):
        yield "\n".join(members(thing))


def members(kind: type) -> Iterator[str]:
    """The methods and properties that have a docstring, apart from those that a public parent class lists."""
    parents = [each for each in kind.__mro__[1:] if each.__name__ not in labrc.__all__]
    found: dict[str, Any] = {}
    for owner in [each for each in (kind, *parents) if each.__module__.startswith("labrc")]:
        found = found | {name: member for name, member in vars(owner).items() if name not in found}
    for name, member in found.items():
        is_value = isinstance(member, property | cached_property)
        if (is_value or inspect.isfunction(member)) and member.__doc__ and not name.startswith("_"):
            call = "" if is_value else re.sub(r"\(self(, /)?(, )?", "(", parameters(member))
            yield f"- **`{name}{call}`**: {' '.join(member.__doc__.split())}"


def parameters(function: Any) -> str:
    """Its parameters with their defaults, and with no type annotations."""
    plain = [each.replace(annotation=each.empty) for each in inspect.signature(function).parameters.values()]
    shown = inspect.Signature([each for each in plain if each.name[0] != "_"])
    return re.sub(r"=<(?:[^<>]|<[^<>]*>)*>", "=...", str(shown))


def as_markdown(docstring: str) -> str:
    """A docstring's aligned lines, as in `levels:   volts ...`, become a list."""
    paragraphs = []
    for paragraph in inspect.cleandoc(docstring).split("\n\n"):
        if _ENTRY.match(paragraph):
            entries = [" ".join(entry.split()) for entry in re.split(r"\n(?=\S)", paragraph)]
            paragraph = "\n".join(_ENTRY.sub(r"- `\1`: ", entry) for entry in entries)
        paragraphs.append(paragraph)
    return "\n\n".join(paragraphs)
