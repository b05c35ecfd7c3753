"""Discovery by entry point: how the core finds the other packages, and how a lab adds its own."""

from __future__ import annotations

from functools import cache
from importlib import metadata, resources
from typing import Any

from labrc.errors import Refused, unknown

# The entry-point group `labrc.<key>`, and what one of its members is called in a message.
GROUPS = {
    "benches": "bench",
    "commands": "command",
    "devices": "device model",
    "emulators": "emulator",
    "environment": "driver",
    "instruments": "driver",
    "procedures": "procedure",
    "templates": "bench template",
}


@cache
def _installed() -> Any:
    return metadata.entry_points()


@cache
def entries(group: str) -> dict[str, metadata.EntryPoint]:
    """The members of a group by name, none of them imported."""
    return {entry.name: entry for entry in _installed().select(group=f"labrc.{group}")}


def load(group: str, name: str) -> Any:
    """Import one member of a group."""
    if name not in entries(group):
        raise unknown(GROUPS[group], name, entries(group))
    try:
        return entries(group)[name].load()
    except ImportError as error:
        raise Refused(f"The {GROUPS[group]} {name!r} cannot be loaded: {error}. Reinstall its package.") from error


def read_toml(group: str, name: str) -> str:
    """The text of a bench or template: the file NAME.toml in the package that its entry point names."""
    return resources.files(load(group, name)).joinpath(f"{name}.toml").read_text(encoding="utf-8")
