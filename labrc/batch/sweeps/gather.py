"""The results of a sweep's points as one run file, with a table of the points, one of their means, and plots."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.batch.sweeps.grid import SEEDS, SweepGrid
from labrc.batch.sweeps.workers import latest_run
from labrc.common.versions import versions
from labrc.errors import Refused, unknown
from labrc.procedure.parameters import value_as_text
from labrc.runfile.declarations import HeatMap, Line, Plot, Result
from labrc.runfile.run import Run, open_run
from labrc.runfile.values import printable_text
from labrc.runfile.writer import RunWriter

Columns = dict[str, NDArray[Any]]
MOST_PLOTS, MOST_ITEMS = 6, 100
OWN_COLUMNS = ("status", "cause", "file", "seed", "bench_seconds", "runs", "setting")


def gather(grid: SweepGrid, folder: Path, causes: Mapping[str, str], shown: Sequence[str], stopped: str = "") -> Run:
    """Write `sweep.h5`. `causes` says why points have just failed, and `shown` which results to plot."""
    rows, units = _rows(grid, folder, causes)
    outcomes = [name for name in units if name not in (*grid.axes, *OWN_COLUMNS)]
    points = {name: _column([row.get(name) for row in rows]) for name in units}
    numeric = [name for name in outcomes if points[name].dtype.kind == "f"]
    axes = [name for name in grid.axes if name not in SEEDS]
    means = _means(points, axes, numeric)
    finished = points["status"] == "finished"
    # A point that Ctrl-C or a power cut stopped has not failed.
    failed = ~finished & ((points["status"] == "failed") | np.array([point.name in causes for point in grid.points]))
    counts = {"finished": finished, "missing": ~(finished | failed), "failed": failed}
    results: dict[str, Any] = {"points": len(rows), **{name: int(each.sum()) for name, each in counts.items()}}
    declared = []
    if not axes:
        declared = [
            Result(name, units[name], "Mean over the finished points") for name in numeric if name not in results
        ]
        results |= {result.name: means[result.name][0] for result in declared}
    plots = _plots(grid, axes, _families(numeric, shown, grid))
    facts = {
        "procedure": "sweep",
        "parameters": {"procedure": grid.job.name, **grid.base.parameters, "vary": grid.axes},
        "bench": grid.job.bench.name,
        "simulated": grid.job.bench.rack.simulated,
        **{key: grid.base.settings[key] for key in ("seed", "sim", "sample", "note")},
        "declared_results": [
            asdict(result) for result in [*map(Result, ("points", "finished", "missing", "failed")), *declared]
        ],
        "results": results,
        "plots": [plot.to_json() for plot in plots],
        "versions": versions(),
    }
    path = folder / "sweep.h5"
    _set_aside(path)
    writer = RunWriter(path, facts)
    try:
        for name, columns in (("points", points), ("means", means)):
            table = writer.table(f"tables/{name}", {c: units.get(c.removesuffix(" error"), "") for c in columns})
            table.append(columns)
    except BaseException:
        writer.discard()
        raise
    unfinished = len(rows) - results["finished"]
    cause = stopped or (f"{unfinished} of {len(rows)} points are not finished." if unfinished else "")
    writer.close("aborted" if stopped else "failed" if unfinished else "finished", cause)
    return open_run(path)


def check_plotted_results(grid: SweepGrid, shown: Sequence[str]) -> None:
    """Refuse a name given with --result that the procedure does not declare."""
    declared = [result.name for result in grid.job.procedure.results]
    for name in shown if declared else ():
        if name.partition(".")[0] not in declared:
            raise unknown(f"result of {grid.job.name} named", name, declared)


def _set_aside(path: Path) -> None:
    """Move an earlier sweep.h5 and its picture into the folder `earlier`, since no run file is overwritten."""
    if path.exists():
        if open_run(path).procedure != "sweep":
            raise Refused(f"{path} is a run of another kind. Move it, and run the sweep again to gather its table.")
        names = (path.parent / "earlier" / f"sweep-{number}.h5" for number in itertools.count(1))
        (path.parent / "earlier").mkdir(exist_ok=True)
        kept = path.rename(next(name for name in names if not name.exists()))
        with suppress(OSError):  # there may be none, or a viewer may hold it
            path.with_suffix(".png").rename(kept.with_suffix(".png"))


def _rows(grid: SweepGrid, folder: Path, causes: Mapping[str, str]) -> tuple[list[dict[str, Any]], dict[str, str]]:
    """A row for each point, and the unit of each column. Only a finished run gives results."""
    units = {name: grid.job.procedure.parameter_units().get(name, "") for name in grid.axes}
    declared = {result.name: result.unit for result in grid.job.procedure.results}
    rows = []
    for point in grid.points:
        run = latest_run(folder / "points", point)
        row = {"seed": point.settings["seed"], **point.varied}
        row |= {"status": "failed" if point.name in causes else "missing", "cause": "", "file": ""}
        if run:
            row |= {"status": run.status, "cause": run.cause, "file": f"points/{run.path.name}"}
        if run and run.status == "finished":
            row["bench_seconds"] = run.bench_seconds
            for name in filter(run.results.__contains__, {**declared, **run.results}):
                for column, value in _flat(_column_name(name, grid), run.results[name]).items():
                    row[column], units[column] = value, declared.get(name, "")
        else:
            row["cause"] = causes.get(point.name, row["cause"])
        rows.append(row)
    return rows, units | {"status": "", "cause": "", "seed": "", "bench_seconds": "s", "file": ""}


def _column_name(result: str, grid: SweepGrid) -> str:
    return f"result.{result}" if result in (*grid.axes, *OWN_COLUMNS) else result


def _flat(name: str, value: Any) -> dict[str, Any]:
    """`accuracy: {"3": 1.0}` becomes the column `accuracy.3`. A long list stays in the point's own file."""
    if not isinstance(value, dict | list):
        return {printable_text(name): value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    flat = {column: leaf for key, item in items for column, leaf in _flat(f"{name}.{key}", item).items()}
    return flat if len(flat) <= MOST_ITEMS else {}


def _column(values: list[Any]) -> NDArray[Any]:
    """Numbers, with yes as 1 and a gap as NaN; else text."""
    if all(value is None or isinstance(value, int | float) for value in values):
        return np.array([np.nan if value is None else value for value in values], float)
    return np.array([printable_text(value_as_text(value)) for value in values])


def _means(points: Columns, axes: list[str], numeric: list[str]) -> Columns:
    """Each result's mean over the seeds and its standard error, for each combination of the other settings."""
    groups = defaultdict(list)
    for row in range(len(points["status"])):
        groups[tuple(points[name][row] for name in axes)].append(row)
    means = {name: np.array([key[place] for key in groups]) for place, name in enumerate(axes)}
    means["runs"] = np.array([np.sum(points["status"][rows] == "finished") for rows in groups.values()])
    for name in numeric:
        known = [values[np.isfinite(values)] for values in (points[name][rows] for rows in groups.values())]
        means[name] = np.array([each.mean() if len(each) else np.nan for each in known])
        if len(groups) < len(points["status"]):
            errors = [each.std(ddof=1) / np.sqrt(len(each)) if len(each) > 1 else np.nan for each in known]
            means[f"{name} error"] = np.array(errors)
    if len(axes) > 1:
        means["setting"] = np.array(
            [", ".join(f"{n}={_short(v)}" for n, v in zip(axes[1:], key[1:], strict=True)) for key in groups]
        )
    return means


def _short(value: Any) -> str:
    return f"{value:.12g}" if isinstance(value, float) else str(value)


def _families(numeric: list[str], shown: Sequence[str], grid: SweepGrid) -> dict[str, list[str]]:
    """The columns of each result to plot; by default, of the first that is a number."""
    names = [_column_name(name, grid) for name in shown] or [name.partition(".")[0] for name in numeric[:1]]
    families = {name: [c for c in numeric if c == name or c.startswith(f"{name}.")] for name in names}
    return {name: columns for name, columns in families.items() if columns}


def _plots(grid: SweepGrid, axes: list[str], families: dict[str, list[str]]) -> list[Plot]:
    """Curves for one setting, maps for two, and for more a curve against the first for each setting of the rest."""
    x = (axes or list(grid.axes))[0]
    values = _column(grid.axes[x])
    log_x = bool(values.dtype.kind == "f" and values.min() > 0 and values.max() >= 100 * values.min() and axes)
    of = f" of {grid.job.name}" + (", mean over seeds" if axes and len(axes) < len(grid.axes) else "")
    columns = [column for family in families.values() for column in family]
    plots: list[Plot]
    if len(axes) == 2:
        plots = [HeatMap("means", x, axes[1], column, title=column + of) for column in columns]
    elif len(axes) > 2:
        plots = [Line("means", x, column, "setting", column + of, log_x, style="both") for column in columns]
    else:
        plots = [
            Line("means", x, tuple(ys), title=name + of, log_x=log_x, style="both")
            if axes
            else Line("points", x, tuple(ys), title=name + of, style="points")
            for name, ys in families.items()
        ]
    return plots[:MOST_PLOTS] or [Line("points", x, "bench_seconds", title="Bench time" + of, style="points")]
