"""What a picture of some runs holds: its panels, and what the runs are called in it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from labrc.common.text import format_count
from labrc.errors import Refused, unknown
from labrc.figures.choosing import line_of, pick_panel, plots_of, shared_by, sources_for
from labrc.figures.colours import Palette
from labrc.figures.naming import Scale, capitalised, label_order, spoken, title_of, title_of_plot, told_apart
from labrc.figures.run_names import marked_if_simulated, names_of
from labrc.figures.sources import Source
from labrc.runfile.declarations import Line, Plot
from labrc.runfile.index import entry_of
from labrc.runfile.run import Run
from labrc.runfile.search import columns_of, value_of

_MOST_MAPS = 12  # side by side
_MOST_PANELS = 24
_EVERY_SAMPLE = 1 << 62  # so that no overview is made just to learn what a table has


Span = tuple[float, float]


@dataclass(frozen=True)
class Screen:
    """The tables of a panel, and how the window shows them.

    sources, over: the tables that it draws, and those on top, under the labels of their runs.
    x, y:          the range of an axis that has been zoomed.
    hidden:        the names of the curves that have been hidden.
    y_scale:       what the y axis shows, where the window says otherwise than the plot.
    by_unit:       as for `LineSeries`.
    palette:       the colours that the window has given out.
    most_vector:   points. With more, the data become an image in the file, and the axes and text stay as they are.
    """

    sources: Mapping[str, Source]
    over: Mapping[str, Source]
    x: Span | None = None
    y: Span | None = None
    hidden: frozenset[str] = frozenset()
    y_scale: Scale | None = None
    by_unit: bool = False
    palette: Palette | None = None
    most_vector: int = 25_000


@dataclass(frozen=True)
class Panel:
    plot: Plot
    runs: Mapping[str, Run]
    title: str
    screen: Screen | None = None


@dataclass
class Drawing:
    """All that one figure shows: its panels, its heading and what its legend calls the runs.

    labels:    for each run's key, what the legend calls it.
    in_order:  whether the runs are sorted by a number.
    name_runs: whether the legend names even a single run.
    equal:     whether the panels are one map of several runs, so that none is the main one.
    stacked:   whether the panels are of one size, and above each other.
    warning:   a sentence under the heading that keeps the picture from being taken for a result.
    """

    panels: list[Panel] = field(default_factory=list)
    heading: list[str] = field(default_factory=list)
    labels: dict[str, str] = field(default_factory=dict)
    legend_heading: str = ""
    in_order: bool = False
    name_runs: bool = False
    equal: bool = False
    stacked: bool = False
    warning: str = ""


def compose(
    runs: Sequence[Run],
    *,
    by: str | None = None,
    labels: Sequence[str] | None = None,
    panel: int | str | Sequence[int | str] | None = None,
    x: str | None = None,
    y: str | Sequence[str] = (),
    table: str | None = None,
    log_x: bool | None = None,
    log_y: bool | None = None,
    title: str | None = None,
) -> Drawing:
    """Choose the panels, heading and labels of a figure of these runs. The arguments are as for `labrc.plot`."""
    drawing = Drawing(name_runs=bool(by or labels))
    if labels is not None and len(labels) != len(runs):
        raise Refused(
            f"There are {format_count(len(labels), 'label')} for {format_count(len(runs), 'run')}. Give one for each."
        )
    if by and labels is None:
        runs, labels, drawing.in_order = _sorted_by(runs, by)
        drawing.legend_heading = capitalised(
            spoken(by.removeprefix("parameters.").removeprefix("results.").removeprefix("meta."))
        )
    mixed = len({run.simulated for run in runs}) > 1
    keyed = {str(number): run for number, run in enumerate(runs)}
    drawing.labels = dict(zip(keyed, marked_if_simulated(labels, runs) if labels else names_of(runs), strict=True))
    drawing.heading = heading_of(runs) if title is None else title.splitlines()
    if title and any(run.simulated for run in runs):
        drawing.heading[-1] += " (partly simulated)" if mixed else " (simulated)"
    drawing.warning = warning_of(runs)

    ys = [y] if isinstance(y, str) else list(y)
    plots = [line_of(runs[0], x, ys, table)] if x or ys or table else _chosen(runs, panel)
    if (log_x or log_y) and plots and not any(isinstance(plot, Line) for plot in plots):
        raise Refused(f"{title_of_plot(plots[0])!r} is a map, which has no log axis. Choose another panel.")
    for number, plot in enumerate(plots):
        if isinstance(plot, Line):
            if not number or panel not in (None, "all"):  # of a whole sheet, only the main panel is meant
                plot = replace(
                    plot, log_x=plot.log_x if log_x is None else log_x, log_y=plot.log_y if log_y is None else log_y
                )
            plot = shared_by(plot, runs)
        having = _having(plot, keyed)
        if isinstance(plot, Line) or len(runs) == 1:
            drawing.panels.append(
                Panel(plot, having or {"0": runs[0]}, getattr(plot, "title", "") * (title is None or len(plots) > 1))
            )
        elif len(having) > _MOST_MAPS:
            raise Refused(
                f"Maps cannot be overlaid, and {len(having)} are too many to put side by side. "
                f"Give at most {_MOST_MAPS} runs, or choose a panel with curves."
            )
        else:
            drawing.panels += [Panel(plot, {key: run}, drawing.labels[key]) for key, run in having.items()]
            drawing.equal = len(plots) == 1
    drawn = {key for each in drawing.panels for key in each.runs}
    if len(runs) > 1 and (left_out := [run for key, run in keyed.items() if key not in drawn]):
        for plot in plots:
            _refuse_other_units(plot, runs[0], left_out[0])
        raise Refused(
            f"{left_out[0].path} ({left_out[0].procedure}) has no table with the columns and units that are drawn of "
            f"{runs[0].path} ({runs[0].procedure}). Leave it out, or choose columns that all have with --x and --y."
        )
    return drawing


def _chosen(runs: Sequence[Run], panel: int | str | Sequence[int | str] | None) -> list[Plot]:
    """The plots to draw: those in `panel`, else all of one run, or of several the first that can be overlaid."""
    plots = plots_of(runs[0])
    if panel not in (None, "all"):
        return [pick_panel(plots, each) for each in ([panel] if isinstance(panel, int | str) else panel or ())]
    tables = [sources_for(plot, {"": runs[0]}, _EVERY_SAMPLE).get("") for plot in plots]
    plots = [plot for plot, table in zip(plots, tables, strict=True) if table and table.rows] or plots[:1]
    if len(runs) > 1:
        plots = [plot for plot in plots if isinstance(plot, Line)] or plots[:1]
    return plots[: 1 if len(runs) > 1 and panel is None else _MOST_PANELS]


def _having(plot: Plot, runs: Mapping[str, Run]) -> dict[str, Run]:
    """The runs that have the plot's columns, in the units of the first."""
    axes = (plot.x, *plot.ys) if isinstance(plot, Line) else plot.columns
    units = {key: [table.units[name] for name in axes] for key, table in sources_for(plot, runs, _EVERY_SAMPLE).items()}
    return {key: runs[key] for key, own in units.items() if own == next(iter(units.values()))}


def _refuse_other_units(plot: Plot, first: Run, other: Run) -> None:
    """Name the units that keep two runs out of one plot, if it is their units that do."""
    tables = list(sources_for(plot, {"first": first, "other": other}, _EVERY_SAMPLE).values())
    names = [name for name in plot.needed_columns if len({table.units[name] for table in tables}) > 1]
    if names:
        wanted, given = (
            " and ".join(
                f"{name} in {unit}" if (unit := run.table(plot.table_name).units[name]) else f"{name} with no unit"
                for name in names
            )
            for run in (first, other)
        )
        raise Refused(
            f"{other.path} has {given}, but {first.path} has {wanted}, so they cannot share an axis. "
            "Leave it out, or if a file's unit is wrong or missing, import it again with --unit COLUMN=UNIT."
        )


def _sorted_by(runs: Sequence[Run], name: str) -> tuple[list[Run], list[str], bool]:
    """The runs in the order of what this name stands for, their labels, and whether those are numbers."""
    entries = [{"path": str(run.path), **entry_of(run)} for run in runs]
    for spelling in (name, name.replace("-", "_")):
        found = [value_of(entry, spelling) for entry in entries]
        if any(value not in (None, "") for value, _ in found):
            break
    else:
        known = {column: None for entry in entries for column, value, _ in columns_of(entry) if value not in (None, "")}
        raise unknown("parameter, result or fact in these runs called", name, known)

    order = sorted(range(len(runs)), key=lambda number: label_order(found[number][0]))
    values = [value for value, _ in found]
    if any(spelling in entry["environment"] for entry in entries):  # runs at one set point differ in the last digits
        values = [value if value is None else float(f"{value:.4g}") for value in values]
    texts = {unit: told_apart(values, unit) for unit in {unit for _, unit in found}}
    labels = ["not given" if values[n] in (None, "") else texts[found[n][1]][n] for n in order]
    return [runs[number] for number in order], labels, label_order(values[order[0]])[0] == 0


def warning_of(runs: Sequence[Run]) -> str:
    """The verdict of a task that did not beat its control, or of several runs how many did not."""
    beaten = [run for run in runs if run.results.get("beats_control") is False]
    if len(runs) > 1 and beaten:
        return f"{len(beaten)} of these {len(runs)} runs did not beat the control."
    return beaten[0].verdict if beaten else ""


def heading_of(runs: Sequence[Run]) -> list[str]:
    if len(titles := list(dict.fromkeys(map(title_of, runs)))) == 1:
        return titles
    simulated, unfinished = sum(run.simulated for run in runs), sum(run.status != "finished" for run in runs)
    remarks = ["simulated" if simulated == len(runs) else f"{simulated} simulated"] * bool(simulated)
    remarks += [f"{unfinished} not finished"] * bool(unfinished)
    procedures = ", ".join(dict.fromkeys(run.procedure for run in runs))
    return [f"{procedures}, {len(runs)} runs" + f" ({', '.join(remarks)})" * bool(remarks)]
