"""The findings of many runs as one: a table of the runs, and the statistics from device to device."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.findings import Columns, Findings, Floats, stack_tables, table_of_rows
from labrc.analysis.statistics import distributions, median, spread
from labrc.common.text import format_count
from labrc.figures.naming import capitalised, spoken
from labrc.reporting.cell_reports import LABELS
from labrc.reporting.kinds import Kind
from labrc.reporting.report import VERDICT
from labrc.runfile.declarations import Line, Plot, Result

_MOST_OVERLAID = 24  # runs whose curves share a plot
_OF_EITHER_POLARITY = ("v_set", "v_reset")
_LOGARITHMIC = ("r_high", "on_off_ratio", "transconductance", "endurance", "retention_seconds", "tau_fast")


@dataclass
class Entry:
    """The findings of one run, or of one device's rows in it."""

    path: str
    label: str
    device: str
    findings: Findings


@dataclass
class Outcome:
    """All that the file of an analysis holds."""

    results: dict[str, Any]
    declared: list[Result]
    tables: dict[str, Mapping[str, Any]] = field(default_factory=dict)
    units: dict[str, Mapping[str, str]] = field(default_factory=dict)
    plots: list[Plot] = field(default_factory=list)

    @classmethod
    def of(cls, kind: Kind, findings: Findings) -> Outcome:
        tables = {name: columns for name, columns in findings.tables.items() if len(next(iter(columns.values())))}
        units = {name: table.units for name, table in kind.report.declared_tables().items()}
        plots = [plot for plot in kind.report.plots if set(plot.columns) <= tables.get(plot.table_name, {}).keys()]
        return cls(dict(findings.results), list(kind.report.results), dict(tables), dict(units), plots)


def compare(kind: Kind, entries: Sequence[Entry]) -> Outcome:
    """Combine the findings of several runs into one outcome that compares their devices.

    A device's figure is the median over its working runs, and each result is the median over the devices.
    """
    units = {result.name: result.unit for result in kind.report.results}
    rows = [{"run": each.label, "device": each.device, **each.findings.results} for each in entries]
    working = [row for row in rows if row["verdict"] in kind.working]
    figures = [name for name in kind.figures if any(np.isfinite(row.get(name, np.nan)) for row in working)]
    by_device: dict[str, list[dict[str, Any]]] = {row["device"]: [] for row in rows}
    for row in rows:
        by_device[row["device"]].append(row)
    devices = table_of_rows([_device_row(kind, own, figures, n) for n, own in enumerate(by_device.values(), 1)])
    good = np.isin(devices["verdict"], kind.working)
    verdicts = Counter(devices["verdict"].tolist())
    results: dict[str, Any] = {
        "verdict": Counter(devices["verdict"][good].tolist() or verdicts).most_common(1)[0][0],
        "reason": f"{good.sum():,} of {format_count(len(good), 'device')} count in the figures.",
        "devices": len(good),
        "working_devices": int(good.sum()),
        "verdicts": dict(verdicts),
    }
    declared = [*VERDICT, Result("devices"), Result("working_devices"), Result("verdicts", about="Devices with each")]
    if any("cycles" in row for row in rows):
        results["cycles"] = sum(row.get("cycles", 0) for row in rows)
        declared.append(Result("cycles", about="Of all runs together"))
    compared = {name: _with_one_sign(name, devices[name]) for name in figures}
    results |= {name: median(values) for name, values in compared.items()}
    if {"endurance", "endurance_at_least"} <= compared.keys():
        results |= _with_survivors(compared["endurance"], compared["endurance_at_least"], results["reason"])
    for name in (name for name in _OF_EITHER_POLARITY if name in figures):
        if {-1, 1} <= {np.sign(row.get(name, 0)) for row in working}:
            results["reason"] += f" {name} has both signs, so its magnitudes are compared, with the majority's sign."
    declared += [Result(name, units[name], "Median over the devices") for name in figures]
    for name in [name for name in units if name.endswith(("_method", "_criterion", "polarity")) and "_by_" not in name]:
        if texts := dict.fromkeys(row[name] for row in working if name in row):
            results[name] = " | ".join(texts)
            declared.append(Result(name))
    results["device_to_device"] = {name: spread(values) for name, values in compared.items()}
    results["runs"] = [{"path": each.path, **row} for each, row in zip(entries, rows, strict=True)]
    outcome = Outcome(results, declared, {"devices": devices}, {"devices": units, "runs": units})
    shown = ("run", "device", "verdict")
    outcome.tables["runs"] = table_of_rows(
        [{name: row[name] for name in shown} | {name: float(row.get(name, np.nan)) for name in figures} for row in rows]
    )
    _add_device_plots(outcome, devices, figures, units)
    _add_overlays(outcome, kind, entries)
    return outcome


def _with_survivors(worn_out_at: Floats, survived: Floats, reason: str) -> dict[str, Any]:
    """The median endurance if some cells have worn out and others have not. The worn ones alone would understate it."""
    is_worn = np.isfinite(worn_out_at)
    counts = is_worn | np.isfinite(survived)
    middle = float(np.median(np.where(is_worn, worn_out_at, np.inf)[counts]))
    return {
        "endurance": middle if middle < np.inf else np.nan,
        "endurance_at_least": np.nan if middle < np.inf else median(np.where(is_worn, worn_out_at, survived)),
        "reason": f"{reason} {is_worn.sum():,} wore out. In the median endurance, the others count as lasting longer.",
    }


def _device_row(kind: Kind, rows: list[dict[str, Any]], figures: list[str], number: int) -> dict[str, Any]:
    working = [row for row in rows if row["verdict"] in kind.working]
    named = {"number": number, "device": rows[0]["device"], "verdict": (working or rows)[-1]["verdict"]}
    return named | {name: median(_with_one_sign(name, [row.get(name, np.nan) for row in working])) for name in figures}


def _with_one_sign(name: str, values: ArrayLike) -> Floats:
    """The values of a figure, all given one sign if it is a switching voltage, since opposite ones would cancel.

    They take the majority's sign; in a tie, the first one's.
    """
    numbers = np.asarray(values, float)
    signs = np.sign(numbers[np.abs(numbers) > 0])
    if name not in _OF_EITHER_POLARITY or not len(signs):
        return numbers
    return np.asarray(np.copysign(numbers, signs.sum() or signs[0]))


def _add_device_plots(outcome: Outcome, devices: Columns, figures: list[str], units: Mapping[str, str]) -> None:
    """Add plots of the figures for each device, and of their distribution over the devices.

    Figures share a plot if they share a unit or, having none, the first word of their names.
    """
    groups: dict[str, list[str]] = {}
    for name in figures:
        groups.setdefault(units[name] or name.partition("_")[0], []).append(name)
    for names in list(groups.values())[:3]:
        is_log, table = names[0] in _LOGARITHMIC, f"{names[0]}_over_devices"
        measure = {"V": "voltage", "ohm": "resistance", "s": "time"}.get(units[names[0]], "") if len(names) > 1 else ""
        outcome.plots.append(
            Line(
                "devices",
                "number",
                tuple(names),
                title="Each device",
                log_y=is_log,
                style="points",
                x_name="Device number",
                y_name=measure,
                labels=LABELS,
            )
        )
        if len(devices["number"]) > 2 and len(outcome.plots) < 4:
            outcome.tables[table] = distributions({name: devices[name] for name in names}, "magnitude")
            outcome.units[table] = {"magnitude": units[names[0]]}
            title = "Distribution from device to device"
            outcome.plots.append(
                Line(
                    table,
                    "magnitude",
                    "probability",
                    "quantity",
                    title,
                    is_log,
                    style="both",
                    x_name=f"|{capitalised(measure or spoken(names[0]))}|",
                    y_name="Cumulative probability",
                    by_name="",
                    labels=LABELS,
                )
            )


def _add_overlays(outcome: Outcome, kind: Kind, entries: Sequence[Entry]) -> None:
    """Add each table with the rows of all runs one below the other, and its plots with curves for each run."""
    declared = kind.report.declared_tables()
    for name in declared:
        parts = []
        for each in entries[:_MOST_OVERLAID] if name == kind.table else entries:
            if rows := len(next(iter((columns := each.findings.tables.get(name, {})).values()), ())):
                if name == "loops":  # one cycle from the middle stands for the run
                    kept = columns["cycle"] == columns["cycle"][rows // 2]
                    columns, rows = {key: values[kept] for key, values in columns.items()}, int(kept.sum())
                parts.append({"run": np.full(rows, each.label), **columns})
        if parts:
            shared = [column for column in parts[0] if all(column in part for part in parts)]
            outcome.tables[name] = stack_tables([{column: part[column] for column in shared} for part in parts])
            outcome.units[name] = declared[name].units
    for plot in kind.report.plots:
        table = outcome.tables.get(plot.table_name, {})
        if not isinstance(plot, Line) or not set(plot.columns) <= table.keys() or plot.fits or plot.style == "fit":
            continue
        plot = replace(plot, over=None, events={}, styles={}, by_name="")
        if plot.by in (None, "cycle", "direction"):
            overlay = replace(plot, by="run", arrows=False)
        else:
            curve = np.char.add(
                np.char.add(table["run"], ", "), [plot.labels.get(v, v) for v in table[plot.by].astype(str).tolist()]
            )
            outcome.tables[plot.table_name] = {**table, "curve": curve}
            overlay = replace(plot, by="curve")
        if len(entries) <= _MOST_OVERLAID or plot.table_name == kind.table:
            outcome.plots.append(overlay)
