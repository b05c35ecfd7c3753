"""Where each device is drawn on the map of its chip."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass
from typing import Any

from labrc.batch.sweeps.device_list import DeviceList

_NAMED_PLACES = (
    re.compile(r".*?R(?:ow)?[ _]?(?P<row>\d+)\W?_?C(?:ol)?[ _]?(?P<column>\d+)", re.I),
    re.compile(r"(?P<row>[A-Z]{1,2})[ _-]?(?P<column>\d+)", re.I),
)
_EMPTIEST = 0.25  # the least share of a grid that names must fill, to be taken for places in it


@dataclass(frozen=True)
class Layout:
    """The positions of a chip's devices on its map.

    places:    for each device that has one, its position across the chip and along it.
    rows_down: whether the second coordinate counts down from the top, as rows do.
    remark:    for the title of a map, if the places are not the user's own.
    """

    headings: tuple[str, str]
    places: dict[str, tuple[Any, Any]]
    rows_down: bool = True
    remark: str = ""

    def cells(self) -> dict[str, tuple[int, int]]:
        """The column and the row of each device in a grid with no empty line, counted from 0 at the top left."""
        across, along = ({place[part] for place in self.places.values()} for part in (0, 1))
        columns = {value: n for n, value in enumerate(sorted(across, key=place_order))}
        rows = {value: n for n, value in enumerate(sorted(along, key=place_order, reverse=not self.rows_down))}
        return {name: (columns[x], rows[y]) for name, (x, y) in self.places.items()}


def place_order(value: Any) -> tuple[Any, ...]:
    """The key by which rows or columns are sorted: numbers come before letters, and Z before AA."""
    return (1, len(value), value) if isinstance(value, str) else (0, value)


def layout_of(devices: DeviceList) -> Layout:
    """Work out where each device of a list lies on the chip.

    It goes by the columns `x` and `y` or `column` and `row`; else by places such as B3 or R2C3; else by the list's
    order.
    """
    if headings := devices.position_columns():
        placed = [each for each in devices.devices if all(heading in each.facts for heading in headings)]
        places = {each.name: (each.facts[headings[0]], each.facts[headings[1]]) for each in placed}
        if placed and len(set(places.values())) == len(placed):
            return Layout(headings, places, rows_down="row" in headings[1].casefold())
    positions = [key for key in devices.units if key.casefold() in ("position", "pos", "site", "die")]
    for texts in (
        *({each.name: str(each.facts.get(key, "")) for each in devices.devices} for key in positions),
        {each.name: each.name for each in devices.devices},
    ):
        if places := _places_in(texts):
            return Layout(("column", "row"), places)
    width = math.ceil(math.sqrt(len(devices.devices)))
    places = {each.name: (number % width + 1, number // width + 1) for number, each in enumerate(devices.devices)}
    return Layout(("column", "row"), places, remark=", in the order of the list")


def _places_in(texts: dict[str, str]) -> dict[str, tuple[Any, Any]]:
    for pattern in _NAMED_PLACES:
        matches = {name: match for name, text in texts.items() if (match := pattern.fullmatch(text))}
        places = {n: (int(m["column"]), int(m["row"]) if m["row"].isdigit() else m["row"]) for n, m in matches.items()}
        columns, rows = ({place[part] for place in places.values()} for part in (0, 1))
        is_grid = len(rows) > 1 and len(places) >= _EMPTIEST * len(rows) * len(columns)
        if is_grid and len(set(places.values())) == len(texts):
            return places
    return {}
