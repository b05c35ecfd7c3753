"""What `labrc sweep` prints: its cost, its means, and for a chip the devices, a map, the spread and the yield."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from labrc.commands.reports import print_run
from labrc.common.text import format_count, format_duration, format_quantity, print_table

if TYPE_CHECKING:
    from labrc.batch.sweeping import Sweep
    from labrc.runfile.columns import Columns
    from labrc.runfile.run import Run

MOST_ROWS, MOST_MAP_COLUMNS, MOST_RESULT_COLUMNS = 60, 40, 4
_SIGNS = {"pass": ".", "fail": "F", "open": "O", "short": "S", "tripped": "T", "error": "E", "skipped": "-"}


def what_is_done(sweep: Sweep) -> str:
    grid = sweep.grid
    if sweep.series:
        state = "which has come. For another series, give another --out." if sweep.series.complete else ""
        done = f"{format_count(sweep.series.done, 'run')} done before"
        return f"{done}, up to {sweep.series.until}, {state}" if state else f"Until {sweep.series.until}, {done}."
    if grid.devices:
        count, left = len(grid.axes["device"]), len({point.varied["device"] for point in sweep.missing})
        return f"{format_count(count, 'device')}, {count - left:,} done before."
    return f"{format_count(len(grid.points), 'point')}, {len(grid.points) - len(sweep.missing):,} done before."


def print_dry_run(sweep: Sweep) -> None:
    """Print what the missing points of a sweep will cost: bench time, file sizes, contact checks and ramps."""
    (estimates, checks), job = sweep.estimates(), sweep.grid.job
    bound = "at most " if any(estimate.search for estimate in estimates) else ""
    each = " for each run" if sweep.series else ""
    size = format_quantity(float(sum(estimate.file_bytes for estimate in estimates)), "B", 2)
    rows = [
        ("points to run", f"as many as come before {sweep.series.until}" if sweep.series else f"{len(estimates):,}"),
        ("bench time", bound + format_duration(sum(estimate.seconds for estimate in estimates)) + each),
        ("file sizes", (bound or "about ") + size + each),
    ]
    if checks:
        rows.append(("contact checks", f"about {format_duration(checks)} more, and the time to move the probes"))
    ramps = [
        (point.label, f"{name} {estimate.remarks[name]}")
        for point, estimate in zip(sweep.missing, estimates, strict=True)
        for name in job.bench.environment
        if name in estimate.remarks
    ]
    kind = "simulated" if job.bench.rack.simulated else "HARDWARE"
    print_table(rows, f"sweep of {job.name} on {job.bench.name} ({kind}): dry run, nothing applied")
    if 0 < len(ramps) <= MOST_ROWS:
        print_table(ramps, "Ramps and waits, which the bench time includes")


def print_sweep(run: Run) -> None:
    if "devices" in run.tables:
        _print_chip(run)
    else:
        print_run(run)
    _print_means(run)


def _print_columns(table: Columns, names: Sequence[str], title: str, rows: Sequence[int] | slice = slice(None)) -> None:
    columns = [[name, *(_cell(value, table.units[name]) for value in table[name][rows].tolist())] for name in names]
    print_table(zip(*columns, strict=True), title)


def _print_means(run: Run) -> None:
    """Print the table of the means that the plots show, if it is short."""
    means = run.table("means")
    drawn = {column for plot in run.plots if plot.table_name == "means" for column in plot.needed_columns}
    shown = (*run.parameters["vary"], "runs", "meets_condition", *drawn)
    names = [name for name in means if (name in shown or name.endswith(".mean")) and name != "setting"]
    if drawn and means.rows <= MOST_ROWS:
        _print_columns(means, names, "Means")


def _print_chip(run: Run) -> None:
    devices, results = run.table("devices"), run.results
    kind = " (simulated)" if run.simulated else ""
    print_table([("file", str(run.path)), *([("cause", run.cause)] if run.cause else [])], run.headline)
    names = list(devices)
    drawn = [plot.columns[0] for plot in run.plots if plot.table_name.startswith("distribution.")]
    measured = sorted(names[names.index("verdict") + 1 : names.index("contact")], key=lambda name: name not in drawn)
    verdicts = devices["verdict"].tolist()
    rows = [row for row, verdict in enumerate(verdicts) if verdict != "missing"]
    title = f"Devices{kind}"
    if len(rows) > MOST_ROWS:
        rows = [row for row in rows if verdicts[row] != "pass"]
        title = f"Devices that have not passed{kind}" + f", the first {MOST_ROWS}" * (len(rows) > MOST_ROWS)
    if rows:
        _print_columns(
            devices, ["device", "verdict", *measured[:MOST_RESULT_COLUMNS], "cause"], title, rows[:MOST_ROWS]
        )
    _print_map(run)
    if "spread" in run.tables:
        _print_spread(run.table("spread"), drawn, f"Spread over the measured devices{kind}")
    lists = [(name, results[name]) for name in (*_SIGNS, "missing") if isinstance(results.get(name), list)]
    summary = [(name, f"{len(each):,}", format_quantity(each)[1:-1]) for name, each in lists if each]
    if results["tested"]:
        low, high = results["yield_interval"]
        counts = f"{results['passed']:,} of {results['tested']:,} tested"
        click.echo(f"Yield{kind}: {counts}, {results['yield']:.1%} (95% interval {low:.0%} to {high:.0%})")
    print_table(summary)


def _print_spread(spread: Columns, drawn: Sequence[str], title: str) -> None:
    """Print the spread of the results that are drawn and, as far as there is room, of the other whole results.

    A column such as `accuracy.3` is only a part of a result.
    """
    labels, figures = [name for name in ("result", "setting") if name in spread], ("median", "std", "min", "max")
    names = spread["result"].tolist()
    rows = [row for row, name in enumerate(names) if name in drawn]
    if "setting" not in spread:
        rows += [row for row, name in enumerate(names) if name not in drawn and "." not in name]
    lines = [
        [*(spread[name][row] for name in labels), f"{spread['devices'][row]:.0f}"]
        + [_cell(float(spread[name][row]), spread["unit"][row]) for name in figures]
        for row in rows[:MOST_ROWS]
    ]
    print_table([[*labels, "devices", *figures], *lines], title)


def _cell(value: object, unit: str) -> str:
    return "" if value != value else format_quantity(value, unit)


def _print_map(run: Run) -> None:
    table, plot = run.table("map"), run.plots[0]
    across, along = (table[name].tolist() for name in plot.columns[:2])
    columns, rows = sorted(set(across)), list(dict.fromkeys(along))[::-1]
    if len(columns) <= MOST_MAP_COLUMNS and len(rows) <= MOST_ROWS:
        verdicts = table["verdict"].tolist()
        signs = {
            place: _SIGNS.get(verdict, "?")
            for place, verdict in zip(zip(across, along, strict=True), verdicts, strict=True)
        }
        lines = [(format_quantity(row), " ".join(signs.get((column, row), " ") for column in columns)) for row in rows]
        legend = ", ".join(f"{_SIGNS.get(verdict, '?')} {verdict}" for verdict in dict.fromkeys(verdicts))
        print_table(lines, f"{getattr(plot, 'title', '')}, with {plot.columns[0]} to the right ({legend})")
