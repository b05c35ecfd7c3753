"""The list of a chip's devices: a row for each, with its name and any columns of the user's own."""

from __future__ import annotations

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from labrc.common.meta import MetaValue, checked_meta
from labrc.common.text import format_quantity
from labrc.common.typed_values import parse_sim_value
from labrc.errors import Refused, unknown

MOST_DEVICES, MAX_BYTES = 20_000, 5_000_000
_NAME_HEADINGS = ("device", "device name", "device id", "name", "id", "dut", "label")
_POSITION_HEADINGS = (("x", "y"), ("column", "row"), ("col", "row"))
_SETTING = re.compile(r"(sim|parameters?)\.(.+)", re.I)


@dataclass(frozen=True)
class ListedDevice:
    """One row of the list.

    facts:      the user's own columns. They are stored with its runs, and change nothing that is applied.
    parameters: its columns `parameters.NAME`, which set the procedure's parameters for this device.
    sim:        its columns `sim.NAME`, which count only on a simulated or emulated bench.
    """

    name: str
    facts: Mapping[str, MetaValue] = field(default_factory=dict)
    parameters: Mapping[str, Any] = field(default_factory=dict)
    sim: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class DeviceList:
    """The devices of a chip, in the order of their list.

    units: the unit of each of the user's own columns, as its heading gives it.
    stem:  the name of the list's file without its ending, if it came from a file.
    """

    devices: Sequence[ListedDevice]
    units: Mapping[str, str]
    stem: str = ""

    def meta_of(self, device: ListedDevice) -> dict[str, MetaValue]:
        """What the runs of a device store of its row. Numbers stay as they were written, so their unit goes along."""
        units = {f"{key}_unit": self.units[key] for key in device.facts if self.units[key]}
        return {"device": device.name, **units, **device.facts}

    def describe(self, device: ListedDevice) -> str:
        """Its name and its first facts, for the operator."""
        facts = [f"{key} = {format_quantity(value, self.units[key], 8)}" for key, value in device.facts.items()]
        return device.name + (f" ({', '.join(facts[:6])})" if facts else "")

    def position_columns(self) -> tuple[str, str] | None:
        """The columns that say where a device is across the chip and along it, if there are such."""
        return _position_columns(self.units)


def device_list(given: Any) -> DeviceList:
    """Read and check a list of devices: a file, a DataFrame, or a list of names or of dicts."""
    if isinstance(given, str | os.PathLike):
        return _read(Path(given))
    if hasattr(given, "to_dict"):
        given = (given.reset_index() if given.index.name else given).to_dict("records")
    if isinstance(given, Mapping) or not isinstance(given, Iterable):
        raise Refused("devices is a file, a DataFrame, or a list with a name or a dict for each device.")
    rows = [checked_meta(row if isinstance(row, Mapping) else {"device": row}) for row in given]
    headings = dict.fromkeys((key for row in rows for key in row), "")
    return _checked(rows, headings, [f"row {number}" for number in range(1, len(rows) + 1)], "The list of devices")


def device_names(text: str) -> list[str]:
    """The device names in a typed list with commas. `D1..D5` stands for five, and `A1..B3` for two rows of three."""
    names = []
    for word in filter(None, map(str.strip, re.split(r"[,;\t\n]", text))):
        names += _span_of_names(word) if ".." in word else [word]
        if len(names) > MOST_DEVICES:
            raise Refused(f"A chip has at most {MOST_DEVICES:,} devices. Name fewer.")
    return names


def _span_of_names(word: str) -> list[str]:
    ends = re.fullmatch(r"(.*?)(\d{1,5}) ?\.\. ?(.*?)(\d{1,5})", word)
    if ends and int(ends[2]) <= int(ends[4]):
        first, last = ends[1], ends[3] or ends[1]
        is_rows = first < last and re.fullmatch("[A-Z]{2}|[a-z]{2}", first + last) and len(first) == 1
        if first == last or is_rows:
            rows = map(chr, range(ord(first), ord(last) + 1)) if is_rows else [first]
            return [f"{row}{n:0{len(ends[2])}}" for row in rows for n in range(int(ends[2]), int(ends[4]) + 1)]
    raise Refused(f"{word!r} is no span of devices. Write one as D1..D5, or as A1..B3 for two rows of three.")


def _read(path: Path) -> DeviceList:
    from labrc.files.tables.labelled import read_labelled_rows  # only now, since Arrow is slow to import

    if not path.is_file():
        raise unknown("list of devices", str(path), map(str, path.parent.glob("*.csv")))
    if path.stat().st_size > MAX_BYTES:
        raise Refused(f"{path} is over {MAX_BYTES:,} bytes, too large for a list of devices. Is it the right file?")
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}. Close it in other programs.") from error
    table = read_labelled_rows(data, str(path), "devices", lambda headings: bool(_name_column(headings)))
    named_by = _named_by(table.units)

    def value(heading: str, text: str) -> Any:
        if heading == named_by:
            return text
        found = table.value(text)
        if not (setting := _SETTING.fullmatch(heading)) or found is None:
            return found
        if setting[1].casefold() == "sim" and not table.units[heading]:
            return parse_sim_value(found) if isinstance(found, str) else found
        return f"{found} {table.units[heading]}".strip()

    rows = [{heading: value(heading, text) for heading, text in row.items()} for row in table.rows]
    return replace(_checked(rows, table.units, [f"line {line}" for line in table.lines], str(path)), stem=path.stem)


def _key(heading: str) -> str:
    return re.sub(r"[\s_-]+", " ", heading).strip().casefold()


def _name_column(headings: Iterable[str]) -> str | None:
    known = {_key(heading): heading for heading in headings}
    return next((known[name] for name in _NAME_HEADINGS if name in known), None)


def _named_by(headings: Iterable[str]) -> str | None:
    """The heading of the column that holds the devices' names, or None.

    With no heading that says so, the first column holds the names, unless it is a part of the position.
    """
    own = [heading for heading in headings if not _SETTING.fullmatch(heading)]
    return _name_column(own) or next((first for first in own[:1] if first not in (_position_columns(own) or ())), None)


def _position_columns(headings: Iterable[str]) -> tuple[str, str] | None:
    """The headings of the two columns that give a device's position, or None.

    They are `x` and `y` or `column` and `row`, also as in `x_um` or `die x`. The shortest headings win.
    """
    words = {heading: _key(heading).split() for heading in sorted(headings, key=len)}
    for pair in _POSITION_HEADINGS:
        across, along = (next((heading for heading in words if word in words[heading]), None) for word in pair)
        if across and along and across != along:
            return across, along
    return None


def _is_filled(value: MetaValue) -> bool:
    return value is not None and value != "" and value == value


def _checked(rows: list[dict[str, MetaValue]], units: Mapping[str, str], places: list[str], source: str) -> DeviceList:
    if not 0 < len(rows) <= MOST_DEVICES:
        raise Refused(f"{source} has {len(rows):,} devices. Give at least one, and at most {MOST_DEVICES:,}.")
    own = [heading for heading in units if not _SETTING.fullmatch(heading)]
    if not own:
        raise Refused(f"{source} does not name its devices. Add a column called device.")
    position, named_by = _position_columns(own) or (), _named_by(own)
    devices, first_place = [], dict[str, str]()
    for row, place in zip(rows, places, strict=True):
        filled = {key: value for key, value in row.items() if _is_filled(value)}
        parts = [named_by] if named_by else list(position)
        if missing := [key for key in parts if key not in filled]:
            raise Refused(f"{source}, {place}: the device has no {missing[0]!r}. Fill it in, or delete the row.")
        name = " ".join((str(filled[named_by]) if named_by else " ".join(f"{k}{filled[k]}" for k in parts)).split())
        if first_place.setdefault(name, place) != place:
            remedy = "Give each its own name" + ("." if _name_column(own) else ", in a column called device.")
            raise Refused(f"{source}, {place}: device {name!r} is also in {first_place[name]}. {remedy}")
        settings: dict[bool, dict[str, Any]] = {True: {}, False: {}}
        for key, value in filled.items():
            if setting := _SETTING.fullmatch(key):
                settings[setting[1].casefold() == "sim"][_key(setting[2]).replace(" ", "_")] = value
        facts = checked_meta({key: filled[key] for key in own if key in filled and key != named_by})
        devices.append(ListedDevice(name, facts, parameters=settings[False], sim=settings[True]))
    return DeviceList(devices, {key: units[key] for key in own if key != named_by})
