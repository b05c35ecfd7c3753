"""The results of a sweep's points as one run file, with a table of the points, one of their means, and plots."""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.batch.sweeps.axes import SEEDS
from labrc.batch.sweeps.folder import SweepFolder
from labrc.batch.sweeps.grid import SweepGrid, SweepPoint
from labrc.batch.sweeps.logs import joined_logs
from labrc.batch.sweeps.set_points import quantities_of
from labrc.common.criteria import Criterion
from labrc.common.versions import versions
from labrc.errors import Refused, unknown
from labrc.procedure.parameters import value_as_text
from labrc.runfile.declarations import HeatMap, Line, Plot, Result
from labrc.runfile.paths import EARLIER_SUMMARIES
from labrc.runfile.run import Run, open_run
from labrc.runfile.values import printable_text
from labrc.runfile.writer import RunWriter
from labrc.shot.response import MISTIMED
from labrc.shot.terminal import Terminal

Columns = dict[str, NDArray[Any]]
MOST_PLOTS, MOST_ITEMS = 6, 100
OWN_COLUMNS = ("status", "cause", "file", "seed", "bench_seconds", "runs", "setting", "meets_condition")
_OF_THE_ENVIRONMENT = ("mean", "low", "high")


class Gathered:
    """What goes into `sweep.h5`. A chip's report adds to it before it is written.

    rows:       one for each point. Only a finished run gives results.
    numeric:    the columns of the results that are numbers.
    tables:     each as its columns and their units.
    unfinished: why the sweep does not count as finished; "" if it does.
    """

    def __init__(
        self,
        grid: SweepGrid,
        folder: SweepFolder,
        causes: Mapping[str, str],
        shown: Sequence[str],
        passes: Criterion,
        only: Sequence[SweepPoint] | None = None,
    ) -> None:
        """Read the run of each point from the folder.

        `causes` says why points have just failed, and `shown` which results to plot. With `only`, just those points are
        read.
        """
        gathered = grid.points if only is None else only
        self.grid, self.folder, self.shown, self.passes = grid, folder, shown, passes
        self.rows, self.units, outcomes = _rows(grid, gathered, folder, causes)
        finished = np.array([row["status"] == "finished" for row in self.rows], bool)
        if passes:
            self.units["meets_condition"] = ""
            for row in itertools.compress(self.rows, finished):
                row["meets_condition"] = not self.unmet(row)
        points = {name: as_column([row.get(name) for row in self.rows]) for name in self.units}
        self.numeric = [name for name in outcomes if points[name].dtype.kind == "f"]
        self.settings = [name for name in grid.axes if name not in SEEDS and not (grid.devices and name == "device")]
        measured = [name for name in points if name.endswith(".mean") and name not in outcomes]
        averaged = [*self.numeric, *measured, *["meets_condition"] * bool(passes)]
        means = _means(points, np.array([is_measured(row) for row in self.rows], bool), self.settings, averaged)
        self.tables = {
            name: (columns, {each: self.units.get(each.removesuffix(" error"), "") for each in columns})
            for name, columns in (("points", points), ("means", means))
        }
        # A point that Ctrl-C or a power cut stopped has not failed.
        just_failed = np.array([point.name in causes for point in gathered], bool)
        failed = ~finished & (np.array([row["status"] == "failed" for row in self.rows], bool) | just_failed)
        self.results: dict[Result, Any] = {Result("points"): len(self.rows)}
        for name, which in (("finished", finished), ("missing", ~(finished | failed)), ("failed", failed)):
            self.results[Result(name)] = int(which.sum())
        if passes and finished.any():
            share = float(np.nanmean(points["meets_condition"]))
            self.results[Result("yield", about=f"The share of the finished points with {passes}")] = share
        for name in [] if self.settings or not self.rows else self.numeric:
            if name not in (result.name for result in self.results):
                self.results[Result(name, self.units[name], "Mean over the finished points")] = means[name][0]
        left = len(self.rows) - int(finished.sum())
        self.unfinished = f"{left} of {len(self.rows)} points are not finished." if left else ""
        self.plots = _plots(grid, self.settings, self.families(shown)) if self.rows else []
        self.plots = [_with_error_bars(plot, means) for plot in self.plots]

    def unmet(self, row: Mapping[str, Any]) -> list[str]:
        """The parts of the condition that a finished point does not meet."""
        columns = {name: name if name in row else f"result.{name}" for name in self.passes.names}
        values = {name: row.get(column) for name, column in columns.items()}
        return self.passes.unmet(values, {name: self.units.get(column, "") for name, column in columns.items()})

    def families(self, names: Sequence[str]) -> dict[str, list[str]]:
        """The columns of each of these results; with none, of the first result that is a number."""
        names = [_column_name(name, self.grid) for name in names] or [n.partition(".")[0] for n in self.numeric[:1]]
        families = {name: [c for c in self.numeric if c == name or c.startswith(f"{name}.")] for name in names}
        return {name: columns for name, columns in families.items() if columns}

    def write(self, asked: Mapping[str, Any], stopped: str, *, with_logs: bool) -> Run:
        """Write `sweep.h5`. `asked` joins its parameters, and `stopped` is the cause if the operator has stopped it."""
        grid, base = self.grid, self.grid.base
        quantities, logs = joined_logs(grid, self.folder) if with_logs else ({}, {})
        facts = {
            "procedure": "sweep",
            "parameters": {"procedure": grid.job.name, **base.parameters, **base.for_job, "vary": grid.axes, **asked},
            "bench": grid.job.bench.name,
            "simulated": grid.job.bench.rack.simulated,
            "emulated": grid.job.bench.rack.emulate,
            **{key: base.settings[key] for key in ("seed", "sim", "sample", "note", "meta")},
            **({"environment": quantities} if quantities else {}),
            "declared_results": list(map(asdict, self.results)),
            "results": {result.name: value for result, value in self.results.items()},
            "plots": [plot.to_json() for plot in self.plots],
            "versions": versions(),
        }
        path = self.folder.path / "sweep.h5"
        _set_aside(path)
        writer = RunWriter(path, facts)
        try:
            for name, (columns, units) in {**{f"tables/{k}": v for k, v in self.tables.items()}, **logs}.items():
                writer.table(name, units).append(columns)
        except BaseException:
            writer.discard()
            raise
        writer.close("aborted" if stopped else "failed" if self.unfinished else "finished", stopped or self.unfinished)
        return open_run(path)


def check_names(grid: SweepGrid, shown: Sequence[str], passes: Criterion) -> None:
    """Refuse a name in --result or --pass that the procedure does not declare, and a limit in the wrong unit."""
    declared = {result.name: result.unit for result in grid.job.procedure.results}
    if not declared:
        return
    for name in shown:
        if name.partition(".")[0] not in declared:
            raise unknown(f"result of {grid.job.name} named", name, declared)
    parts = {name: declared[whole] for name in passes.names if (whole := name.partition(".")[0]) in declared}
    passes.check(declared | parts | _environment_units(grid), f"result of {grid.job.name} named")


def _set_aside(path: Path) -> None:
    """Move an earlier sweep.h5 and its picture into a folder of their own, since no run file is overwritten."""
    if path.exists():
        if open_run(path).procedure != "sweep":
            raise Refused(f"{path} is a run of another kind. Move it, and run the sweep again to gather its table.")
        (folder := path.parent / EARLIER_SUMMARIES).mkdir(exist_ok=True)
        names = (folder / f"sweep-{number}.h5" for number in itertools.count(1))
        kept = path.rename(next(name for name in names if not name.exists()))
        with suppress(OSError):  # there may be none, or a viewer may hold it
            path.with_suffix(".png").rename(kept.with_suffix(".png"))


def _environment_units(grid: SweepGrid) -> dict[str, str]:
    quantities = quantities_of(grid.job.bench.rack.file)
    return {f"{name}.{part}": each.unit for name, each in quantities.items() for part in _OF_THE_ENVIRONMENT}


def _rows(
    grid: SweepGrid, points: Sequence[SweepPoint], folder: SweepFolder, causes: Mapping[str, str]
) -> tuple[list[dict[str, Any]], dict[str, str], list[str]]:
    """A row for each point, the unit of each column, and which columns are results."""
    known = grid.job.procedure.parameter_units() | grid.set_points
    units = {name: known.get(name, "") for name in grid.axes} | _environment_units(grid)
    declared = {result.name: result.unit for result in grid.job.procedure.results}
    rows, outcomes = [], dict[str, str]()
    for point in points:
        run = folder.latest_run(point)
        row = {"seed": point.settings["seed"], **point.varied}
        row |= {"status": "failed" if point.name in causes else "missing", "cause": "", "file": ""}
        if run:
            row |= {"status": run.status, "cause": run.cause, "file": f"points/{run.path.name}"}
        if run and run.status == "finished":
            row["bench_seconds"] = run.bench_seconds
            row |= _saturation(run, grid.job.bench.terminals) if point.device else {}
            for name, log in run.environment.items():
                row |= {f"{name}.{part}": v for part, v in zip(_OF_THE_ENVIRONMENT, (log.mean, *log.span), strict=True)}
            for name in filter(run.results.__contains__, {**declared, **run.results}):
                for column, value in _flat(_column_name(name, grid), run.results[name]).items():
                    row[column], outcomes[column] = value, declared.get(name, "")
        elif (note := folder.note(point)).get("left"):
            row |= {"status": note["left"], "cause": note["cause"]}
        else:
            row["cause"] = causes.get(point.name, row["cause"])
        rows.append(row)
    own = {"status": "", "cause": "", "seed": "", "bench_seconds": "s", "file": ""}
    return rows, units | outcomes | own, list(outcomes)


def is_measured(row: Mapping[str, Any]) -> bool:
    """Whether a point's results count in the statistics: it finished, and its device was neither open nor shorted."""
    return row["status"] == "finished" and "saturated" not in row


def _saturation(run: Run, terminals: Mapping[str, Terminal]) -> dict[str, dict[str, str]]:
    """The entry `saturated` of a row, with a verdict and its cause, if the device's own run shows a bad contact.

    It does if nearly all of a terminal's readings were clipped or in compliance. A source of current saturates on an
    open device, and any other terminal on a short.
    """
    readings = run.table("readings")
    for flag in [name for name in readings if name.endswith("_flag")] if readings.rows >= 4 else ():
        name = flag.removesuffix("_flag")
        only_mistimed = readings[f"{name}.status"] == MISTIMED if f"{name}.status" in readings else np.False_
        if (count := int(((readings[flag] > 0) & ~only_mistimed).sum())) >= 0.75 * readings.rows:
            is_open = name in terminals and terminals[name].is_driven and terminals[name].force == "current"
            cause = f"{count:,} of {readings.rows:,} readings of {name} were clipped or in compliance."
            return {"saturated": {"verdict": "open" if is_open else "short", "cause": cause}}
    return {}


def _column_name(result: str, grid: SweepGrid) -> str:
    return f"result.{result}" if result in (*grid.axes, *OWN_COLUMNS) else result


def _flat(name: str, value: Any) -> dict[str, Any]:
    """A result as columns: `accuracy: {"3": 1.0}` becomes `accuracy.3`. A long list stays in the point's own file."""
    if not isinstance(value, dict | list):
        return {printable_text(name): value}
    items = value.items() if isinstance(value, dict) else enumerate(value)
    flat = {column: leaf for key, item in items for column, leaf in _flat(f"{name}.{key}", item).items()}
    return flat if len(flat) <= MOST_ITEMS else {}


def as_column(values: list[Any]) -> NDArray[Any]:
    """The values as an array of numbers, with True as 1 and None as NaN; or of texts, if any is not a number."""
    if all(value is None or isinstance(value, int | float) for value in values):
        return np.array([np.nan if value is None else value for value in values], float)
    return np.array([printable_text(value_as_text(value)) for value in values])


def _means(points: Columns, counted: NDArray[np.bool_], axes: list[str], numeric: list[str]) -> Columns:
    """Each result's mean over the seeds and its standard error, for each combination of the other settings.

    Only the `counted` points enter, and of those only the finite values. Where that leaves some out, the result also
    gets a column with the number that remain.
    """
    groups: dict[tuple[Any, ...], list[int]] = defaultdict(list)
    for row in range(len(counted)):
        groups[tuple(points[name][row] for name in axes)] += [row] if counted[row] else []
    means = {name: np.array([key[place] for key in groups]) for place, name in enumerate(axes)}
    means["runs"] = np.array([len(rows) for rows in groups.values()])
    for name in numeric:
        known = [values[np.isfinite(values)] for values in (points[name][rows] for rows in groups.values())]
        means[name] = np.array([each.mean() if len(each) else np.nan for each in known])
        if len(groups) < len(counted):
            errors = [each.std(ddof=1) / np.sqrt(len(each)) if len(each) > 1 else np.nan for each in known]
            means[f"{name} error"] = np.array(errors)
        if ((counts := np.array([len(each) for each in known])) != means["runs"]).any():
            means[f"{name} count"] = counts
    if len(axes) > 1:
        means["setting"] = np.array([setting_label(dict(zip(axes[1:], key[1:], strict=True))) for key in groups])
    return means


def setting_label(values: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={f'{v:.12g}' if isinstance(v, float) else v}" for name, v in values.items())


def _with_error_bars(plot: Plot, means: Columns) -> Plot:
    if not isinstance(plot, Line) or plot.table != "means":
        return plot
    errors = tuple(f"{y} error" if f"{y} error" in means else "" for y in plot.ys)
    return replace(plot, errors=errors, errors_mean="standard error", by_name="")


def _plots(grid: SweepGrid, axes: list[str], families: dict[str, list[str]]) -> list[Plot]:
    """The plots of a sweep's results.

    They are curves if one setting is varied, and maps if two are. With more, there is a curve against the first for
    each combination of the rest.
    """
    x = (axes or list(grid.axes))[0]
    values = as_column(grid.axes[x])
    log_x = bool(values.dtype.kind == "f" and values.min() > 0 and values.max() >= 100 * values.min() and axes)
    if x == "repeat" and grid.follows:
        x, log_x = f"{grid.follows}.mean", False
    of = f" of {grid.job.name}" + (
        f", mean over {'devices' if grid.devices else 'seeds'}" if axes and len(axes) < len(grid.axes) else ""
    )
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
