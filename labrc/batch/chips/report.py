"""What a chip has given: a verdict on each device, the yield, the spread of the results, and maps."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from labrc.batch.chips.layout import layout_of, place_order
from labrc.batch.outcomes import VERDICT_COLOURS, VERDICTS
from labrc.batch.sweeps.device_list import DeviceList
from labrc.batch.sweeps.gather import Gathered, as_column, is_measured, setting_label
from labrc.runfile.declarations import HeatMap, Line, Plot, Result

_GIVEN_UP = ("short", "open", "tripped", "error", "skipped")
MOST_MAPPED = 3  # how many results get a map and a distribution
_STATISTICS = ("median", "lower_quartile", "upper_quartile", "min", "max", "mean", "std")
Row = dict[str, Any]


def add_chip_report(gathered: Gathered, devices: DeviceList) -> None:
    """Add the tables `devices`, `spread` and `map` and the distributions, with the chip's own results and plots."""
    of_device: dict[str, list[Row]] = defaultdict(list)
    for point, row in zip(gathered.grid.points, gathered.rows, strict=True):
        of_device[row["device"]].append(row | gathered.folder.note(point) | verdict_of(gathered, row))
    rows = [_device_row(of_device[each.name], gathered.numeric) for each in devices.devices]
    own = {"contact": "", "cause": "", "file": ""}
    numeric = {name: gathered.units[name] for name in gathered.numeric if not gathered.settings}
    taken = {"device", "verdict", *own, *numeric}
    listed = {key: f"list.{key}" if key in taken else key for key in devices.units}
    for row, device in zip(rows, devices.devices, strict=True):
        row |= {listed[key]: value for key, value in device.facts.items()}
    units = {"device": "", **{listed[key]: unit for key, unit in devices.units.items()}, "verdict": ""} | numeric | own
    gathered.tables = {"devices": _table(rows, units), **gathered.tables}
    gathered.results = _yield_of(rows, str(gathered.passes))
    groups = _measured_by_setting(gathered)
    chosen = chosen_results(gathered)
    drawn = chosen[:MOST_MAPPED]
    _add_spread(gathered, groups, {*chosen, *(name for name in gathered.numeric if "." not in name)})
    maps = _add_maps(gathered, devices, rows, [] if gathered.settings else drawn)
    distributions = [_add_distribution(gathered, groups, name) for name in drawn]
    gathered.plots = [*maps, *filter(None, distributions), *(gathered.plots if gathered.settings else ())]
    names = {row["device"] for row in gathered.rows if row["status"] not in ("finished", *_GIVEN_UP)}
    gathered.unfinished = f"{len(names)} of {len(rows)} devices are still to be measured." if names else ""


def chosen_results(gathered: Gathered) -> list[str]:
    """The columns of the results to show for a chip.

    They are those named in --result and --pass. With none named, they are the first two that differ from device to
    device, or else that are not zero.
    """
    if named := list(dict.fromkeys([*gathered.shown, *gathered.passes.names])):
        return [column for family in gathered.families(named).values() for column in family]
    points = gathered.tables["points"][0]
    varying = [name for name in gathered.numeric if len(set(points[name][np.isfinite(points[name])])) > 1]
    not_zero = [name for name in gathered.numeric if np.nan_to_num(points[name]).any()]
    return (varying or not_zero or gathered.numeric)[:2]


def verdict_of(gathered: Gathered, row: Row) -> Row:
    """The verdict on one point, and its cause."""
    if "saturated" in row:
        return dict(row["saturated"])
    if row["status"] == "finished":
        unmet = gathered.unmet(row)
        setting = setting_label({name: row[name] for name in gathered.grid.axes if name != "device"})
        cause = f"{f'At {setting}: ' if setting else ''}{'; '.join(unmet)}." if unmet else ""
        return {"verdict": "fail" if unmet else "pass", "cause": cause}
    verdict = row["status"] if row["status"] in _GIVEN_UP else "error" if row["status"] == "failed" else "missing"
    return {"verdict": verdict, "cause": row["cause"]}


def _device_row(points: Sequence[Row], numeric: Sequence[str]) -> Row:
    """A device's row of the table `devices`, with the worst verdict of its points.

    With several seeds, a result is the device's mean over them.
    """
    worst = min(points, key=lambda row: list(VERDICTS).index(row["verdict"]))
    row = {key: worst.get(key, "") for key in ("device", "verdict", "contact", "cause", "file")}
    return row | {name: _mean(points, name) for name in numeric}


def _mean(points: Sequence[Row], name: str) -> float:
    values = [value for row in points if (value := row.get(name)) is not None and value == value]
    return sum(values) / len(values) if values else math.nan


def _table(rows: Sequence[Row], units: Mapping[str, str]) -> tuple[dict[str, Any], dict[str, str]]:
    return {name: as_column([row.get(name) for row in rows]) for name in units}, dict(units)


def _yield_of(rows: Sequence[Row], condition: str) -> dict[Result, Any]:
    named = {verdict: [row["device"] for row in rows if row["verdict"] == verdict] for verdict in VERDICTS}
    passed, tested = len(named["pass"]), len(rows) - len(named["missing"]) - len(named["skipped"])
    results: dict[Result, Any] = {
        Result("devices", about="In the list"): len(rows),
        Result("tested", about="With a verdict: measured, or found open or shorted"): tested,
        Result("passed", about=f"Measured to the end{f', with {condition}' if condition else ''}"): passed,
    }
    if tested:
        results[Result("yield", about="Those passed, as a share of those tested")] = passed / tested
        about = "Where the yield of the process lies, with 95 % confidence (Wilson)"
        results[Result("yield_interval", about=about)] = _wilson_interval(passed, tested)
    listed = [verdict for verdict in VERDICTS if verdict in ("open", "short") or (named[verdict] and verdict != "pass")]
    return results | {Result(verdict, about=VERDICTS[verdict]): named[verdict] for verdict in listed}


def _wilson_interval(passed: int, tested: int) -> list[float]:
    z = 1.959964
    centre, half = passed + z**2 / 2, z * math.sqrt(passed * (tested - passed) / tested + z**2 / 4)
    return [max((centre - half) / (tested + z**2), 0.0), min((centre + half) / (tested + z**2), 1.0)]


def _measured_by_setting(gathered: Gathered) -> dict[str, list[list[Row]]]:
    """For each setting, the finished points of each device. Those that do not meet the condition count too."""
    groups: dict[str, dict[str, list[Row]]] = defaultdict(lambda: defaultdict(list))
    for row in gathered.rows:
        if is_measured(row):
            groups[setting_label({name: row[name] for name in gathered.settings})][row["device"]].append(row)
    return {setting: list(devices.values()) for setting, devices in groups.items()}


def _sorted_values(devices: Sequence[Sequence[Row]], name: str) -> np.ndarray:
    values = np.array([_mean(points, name) for points in devices])
    return np.sort(values[np.isfinite(values)])


def _add_spread(gathered: Gathered, groups: Mapping[str, list[list[Row]]], main: Collection[str]) -> None:
    """Add the table `spread`, with the statistics of each result from device to device.

    Every result has its row in the table, and the `main` ones are among the run's results too.
    """
    rows = []
    for name in gathered.numeric:
        for setting, devices in groups.items():
            if not len(values := _sorted_values(devices, name)):
                continue
            spread = values.std(ddof=1) if len(values) > 1 else math.nan
            figures = [*np.percentile(values, [50, 25, 75, 0, 100]), values.mean(), spread]
            row = dict(zip(_STATISTICS, map(float, figures), strict=True))
            rows.append(
                {"result": name, "unit": gathered.units[name], "setting": setting, "devices": len(values)} | row
            )
            if name in main and not setting:
                label = f"result.{name}" if name in (*VERDICTS, *(each.name for each in gathered.results)) else name
                result = Result(label, gathered.units[name], f"Over {len(values)} measured devices")
                gathered.results[result] = {key: row[key] for key in ("median", "std", "min", "max")}
    if rows:
        columns = ["result", "unit", *["setting"] * bool(gathered.settings), "devices", *_STATISTICS]
        gathered.tables["spread"] = _table(rows, dict.fromkeys(columns, ""))


def _add_distribution(gathered: Gathered, groups: Mapping[str, list[list[Row]]], name: str) -> Plot | None:
    """Add a table of a result's cumulative distribution over the devices, and return its plot.

    It gives the share of the devices at or below each value, which needs no choice of bins.
    """
    rows = []
    for setting, devices in groups.items():
        values = _sorted_values(devices, name).tolist()
        rows += [{name: v, "share_of_devices": n / len(values), "setting": setting} for n, v in enumerate(values, 1)]
    if not rows:
        return None
    by, table = "setting" if gathered.settings else None, f"distribution.{name}".replace("/", "_")
    units = {name: gathered.units[name], "share_of_devices": "", **({by: ""} if by else {})}
    gathered.tables[table] = _table(rows, units)
    every = [row[name] for row in rows]
    log_x = 0 < 30 * min(every) <= max(every)
    return Line(
        table,
        name,
        "share_of_devices",
        by,
        f"Distribution of {name}",
        log_x,
        style="both",
        y_name="Cumulative share of the devices",
    )


def _add_maps(gathered: Gathered, devices: DeviceList, rows: Sequence[Row], drawn: Sequence[str]) -> list[Plot]:
    """Add the table `map`, and return maps of the verdicts and of the results in `drawn`.

    The table has the top row of the chip last, since a plot stacks named rows upwards as it meets them.
    """
    layout = layout_of(devices)
    across, along = (f"list.{name}" if name in drawn else name for name in layout.headings)
    placed = [
        row | dict(zip((across, along), layout.places[row["device"]], strict=True))
        for row in rows
        if row["device"] in layout.places
    ]
    placed.sort(key=lambda row: place_order(row[across]))
    placed.sort(key=lambda row: place_order(row[along]), reverse=layout.rows_down)
    for row in placed if layout.rows_down else ():
        row[along] = str(row[along])
    units = {"device": "", across: devices.units.get(across, ""), along: devices.units.get(along, ""), "verdict": ""}
    gathered.tables["map"] = _table(placed, units | {name: gathered.units[name] for name in drawn})
    return [
        Line(
            "map",
            across,
            along,
            "verdict",
            f"Map of the chip{layout.remark}",
            style="points",
            colours=VERDICT_COLOURS,
            point_names="device",
        ),
        *(HeatMap("map", across, along, name, f"Map of {name}{layout.remark}") for name in drawn),
    ]
