"""Which plots a run has, and the tables that they draw."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace

from labrc.common.si_units import si_scale
from labrc.errors import Refused, unknown
from labrc.figures.naming import MEASURES, title_of_plot
from labrc.figures.samples import SampleOverview
from labrc.figures.sources import Renamed, Source, in_common_units, is_text
from labrc.runfile.declarations import Line, Plot
from labrc.runfile.run import Run

_MOST_GUESSED = 6


def plots_of(run: Run, *, overlaid: bool = False) -> list[Plot]:
    """The plots of what a run measured, the main one first, and then one for each quantity of its environment.

    Runs that are `overlaid` are named for their environment, so they get its plots only if they measured nothing else.
    """
    measured = [_with_results(plot, run) for plot in _measured_plots(run)]
    # A main result that comes only at the end leaves its place to the first plot until then.
    measured.sort(
        key=lambda plot: not (plot.main and plot.table_name in run.tables and run.table(plot.table_name).rows)
    )
    # A few readings of the environment make no picture.
    logs = {name: log for name, log in run.environment.items() if (log.rows >= 3 and not overlaid) or not measured}
    names = {name: f"Temperature {name}" if log.unit == "K" else name for name, log in logs.items()}
    traces = [Line(log.name, "time", "value", y_name=names[name]) for name, log in logs.items()]
    # While a run waits for its first set point, that is all there is to watch.
    is_waiting = run.status == "running" and run.facts.get("waiting_for") and not run.readings
    return [*traces, *measured] if is_waiting else [*measured, *traces]


def _measured_plots(run: Run) -> list[Plot]:
    """The plots that a run declares. With none, its own tables against their first column, or else its readings."""
    if run.plots:
        return run.plots
    guessed: list[Plot] = []
    for name in run.own_tables:
        table = run.table(name)
        numeric = [column for column in table if not is_text(table.read(column, 0, 1))]
        if len(numeric) > 1 and (table.rows or not _has_samples(run)):
            guessed += lines_by_unit(name, numeric[0], {column: table.units.get(column, "") for column in numeric[1:]})
    return guessed[:_MOST_GUESSED] or list(reading_plots(run))


def _with_results(plot: Plot, run: Run) -> Plot:
    """The plot, with each threshold or event that names a result set to its value, or left out until there is one."""
    if not isinstance(plot, Line) or not (plot.thresholds or plot.events) or plot.table_name not in run.tables:
        return plot
    columns, results = run.table(plot.table_name).units, run.results

    def resolved(lines: Mapping[str, float | str]) -> dict[str, float | str]:
        found: dict[str, float | str] = {}
        for label, at in lines.items():
            value = results.get(at) if isinstance(at, str) else at
            if at in columns:
                found[label] = at
            elif isinstance(value, int | float) and math.isfinite(value):
                found[label] = value
        return found

    return replace(plot, thresholds=resolved(plot.thresholds), events=resolved(plot.events))


def shared_by(plot: Plot, runs: Sequence[Run]) -> Plot:
    """A plot of the first run, without the names, thresholds and events that the others do not share."""
    if len(runs) < 2 or not isinstance(plot, Line):
        return plot
    alike = [
        other
        for run in runs[1:]
        for other in plots_of(run)
        if isinstance(other, Line) and (other.table_name, other.x, other.ys) == (plot.table_name, plot.x, plot.ys)
    ]

    def common(name: str) -> dict[str, float | str]:
        mine = getattr(plot, name).items()
        return {label: at for label, at in mine if all(getattr(other, name).get(label) == at for other in alike)}

    def agreed(name: str) -> str:
        return str(getattr(plot, name)) if all(getattr(o, name) in (getattr(plot, name), "") for o in alike) else ""

    grouped = next((each for each in (plot, *alike) if each.by), plot)
    return replace(
        plot,
        by=grouped.by,
        by_name=grouped.by_name,
        title=agreed("title"),
        x_name=agreed("x_name"),
        y_name=agreed("y_name"),
        thresholds=common("thresholds"),
        events=common("events"),
    )


def pick_panel(plots: Sequence[Plot], wanted: int | str) -> Plot:
    """Find the wanted plot by its number, counted from 1, by the name of its table or by words of its title."""
    if str(wanted).isdecimal():
        found = list(plots[int(wanted) - 1 : int(wanted)]) if int(wanted) else []
    else:
        found = [plot for plot in plots if plot.table_name == wanted]
        found += [plot for plot in plots if str(wanted).casefold() in title_of_plot(plot).casefold()]
    if not found:
        listed = "; ".join(f"{number}: {title_of_plot(plot)}" for number, plot in enumerate(plots, 1))
        raise Refused(f"There is no panel {wanted!r}. Give a number or words of a title. The panels are {listed}.")
    return found[0]


def line_of(run: Run, x: str | None, ys: Sequence[str], table: str | None = None) -> Line:
    """A plot of the user's choice of columns, from the first table that has them all. `x` defaults to the usual one."""
    lines = [plot for plot in plots_of(run) if isinstance(plot, Line)]
    tables = [table] if table else list(dict.fromkeys([*(line.table_name for line in lines), *run.tables]))
    columns = {name: list(run.table(name)) for name in tables if table or name in run.tables}
    wanted = [*filter(None, [x]), *ys]
    fitting = [name for name in columns if set(wanted) <= set(columns[name]) and columns[name]]
    if not fitting:
        known = dict.fromkeys(column for each in columns.values() for column in each)
        if missing := [column for column in wanted if column not in known]:
            raise unknown("column", missing[0], known)
        raise Refused(f"No table of {run.path} has all of {', '.join(wanted)}. `labrc show` lists the tables.")
    name = max(fitting, key=lambda name: run.table(name).rows > 0)
    usual = next((line for line in lines if line.table_name == name), None)
    x = x or (usual.x if usual else "time" if "time" in columns[name] else columns[name][0])
    ys = tuple(ys or (usual.ys if usual else [column for column in columns[name] if column != x][:1] or [x]))
    if usual is None:
        return Line(name, x, ys)
    return Line(
        name,
        x,
        ys,
        usual.by if usual.by not in (x, *ys) else None,
        style=usual.style,
        marks=tuple(usual.marks_by_column.get(y, "") for y in ys),
        marks_mean=usual.marks_mean,
        gaps=usual.gaps,
        labels=usual.labels,
        styles=usual.styles,
        by_name=usual.by_name,
        x_name=usual.x_name if x == usual.x else "",
        y_name=usual.y_name if ys == usual.ys else "",
    )


def reading_plots(run: Run) -> list[Line]:
    lines = reading_lines(run.table("readings").units if "readings" in run.tables else {})
    if _has_samples(run):
        lines = lines * bool(lines and run.table("readings").rows) + reading_lines(
            run.table("samples").units, "samples"
        )
    return lines


def _has_samples(run: Run) -> bool:
    return {"samples", "blocks"} <= set(run.tables) - set(run.own_tables)


def reading_lines(units: Mapping[str, str], table: str = "readings") -> list[Line]:
    """The plots against time of a table of readings. A terminal's column is known by the column of flags beside it."""
    lines = lines_by_unit(table, "time", {name: unit for name, unit in units.items() if f"{name}_flag" in units})
    return [replace(line, y_name=reading_name(line.ys, units[line.ys[0]])) for line in lines]


def reading_name(terminals: Sequence[str], unit: str) -> str:
    """The name of an axis for these terminals' readings: "drain current" for one, and "current" for several."""
    measure = MEASURES.get(unit, "reading")
    return f"{terminals[0]} {measure}" if len(terminals) == 1 and terminals[0] != measure else measure


def lines_by_unit(table: str, x: str, units: Mapping[str, str]) -> list[Line]:
    """Plots of the columns in `units` against `x`, one for each unit.

    A column with no unit gets a plot of its own, since nothing says that its scale agrees with another's.
    """
    groups: dict[tuple[str, str], list[str]] = {}
    for name, unit in units.items():
        groups.setdefault((unit, "" if unit else name), []).append(name)
    return [Line(table, x, tuple(names)) for names in groups.values()]


def sources_for(plot: Plot | None, runs: Mapping[str, Run], most_samples: int = 0) -> dict[str, Source]:
    """The table of each run that has what the plot needs. Beyond `most_samples`, samples come as an overview."""
    found: dict[str, Source] = {}
    for label, run in runs.items():
        if plot is None or plot.table_name not in run.tables:
            continue
        table: Source = run.table(plot.table_name)
        is_trace = plot.table_name == "samples" and isinstance(plot, Line) and plot.x == "time"
        if is_trace and _has_samples(run) and table.rows >= most_samples:
            overview = SampleOverview(run)
            table = overview if all(map(overview.has, plot.columns)) else table
        if all(column in table.units for column in plot.needed_columns):
            found[label] = table
    if isinstance(plot, Line) and 0 < len(found) < len(runs):
        first = next(iter(found))
        for label, run in runs.items():
            is_import = "import" in (run.procedure, runs[first].procedure)
            if label not in found and is_import and (curve := _like_curve(run, plot, found[first])):
                found[label] = curve
        found = {label: found[label] for label in runs if label in found}
    return in_common_units(found, plot.columns, always=plot.table_name == "imported") if plot else found


def _like_curve(run: Run, plot: Line, wanted: Source) -> Source | None:
    """The run's main curve under the plot's column names, if it has the same quantities on both axes.

    Another program names its columns as it likes, so an imported I-V curve is known only by its units.
    """
    own = next(iter(plots_of(run)), None)
    if not (isinstance(own, Line) and len(own.ys) == len(plot.ys) == 1 and own.table_name in run.tables):
        return None
    table, names = run.table(own.table_name), dict(zip(plot.needed_columns, own.needed_columns, strict=True))
    for name, own_name in names.items():
        scales = si_scale(wanted.units[name]), si_scale(table.units.get(own_name, ""))
        if not (wanted.units[name] and scales[0] and scales[1] and scales[0][0] == scales[1][0]):
            return None
    return None if own.by else Renamed(table, names)  # several curves would be joined into one
