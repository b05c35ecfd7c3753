"""Choosing terminals and biases for the procedures that run on any bench."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from labrc import Bench, Refused, WrongWiring
from labrc.errors import unknown


def in_any_wiring(bench: Bench) -> list[str]:
    """The names of all the bench's terminals, cabled now or not."""
    return list(dict.fromkeys(name for terminals in bench.wirings.values() for name in terminals))


def prefer(bench: Bench, name: str) -> bool:
    """Whether the bench has this terminal. If only another wiring has it, that wiring is asked for."""
    if name not in bench.terminals and name in in_any_wiring(bench):
        raise WrongWiring(f"The terminal {name!r} is not in the wiring {bench.wiring!r}. Choose one that has it.")
    return name in bench.terminals


def to_drive(bench: Bench, given: str) -> str:
    """The terminal that the user named, else the bench's first source."""
    if not (given or bench.driven):
        raise WrongWiring("This wiring drives no terminal. Give one a `drive` channel in the bench file.")
    return given or bench.driven[0]


def to_read(bench: Bench, given: Sequence[str], driven: str) -> list[str]:
    """The terminals that the user named, else every pure output, else the driven terminal and any other meter."""
    route = bench.terminals[driven].route if driven in bench.terminals else None
    own_first = sorted(bench.readable, key=lambda name: name != driven)
    if not given and route is not None:  # what the commutator reaches while it is connected
        return [name for name in own_first if bench.terminals[name].route in (route, None)]
    names = list(dict.fromkeys(given)) or [name for name in bench.readable if name not in bench.driven]
    names = names or own_first[:2]
    if not names:
        raise WrongWiring("This wiring reads no terminal. Give one a `read` channel in the bench file.")
    return names


def reading_columns(bench: Bench, names: Sequence[str]) -> dict[str, str]:
    """The table column of each terminal that is read: `current` if there is one, else `e2_current` and so on."""
    for name in names:
        if name not in bench.terminals:
            raise unknown("terminal", name, bench.terminals, parameter="read")
        if bench.terminals[name].width > 1:
            raise Refused(f"Terminal {name!r} is a vector, which this procedure cannot plot.", parameter="read")
    kinds = {name: "current" if bench.terminals[name].unit == "A" else "output" for name in names}
    return {name: kind if len(names) == 1 else f"{name}_{kind}" for name, kind in kinds.items()}


def by_unit(bench: Bench, columns: Mapping[str, str]) -> list[tuple[str, ...]]:
    """Those columns in groups that can share an axis."""
    groups = [tuple(c for name, c in columns.items() if bench.terminals[name].unit == unit) for unit in ("A", "V")]
    return [group for group in groups if group]
