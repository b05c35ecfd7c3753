"""`labrc analyse`: the figures of merit of stored runs."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.commands import options
from labrc.commands.start_up import loading_libraries
from labrc.errors import Refused

if TYPE_CHECKING:
    from labrc.runfile.run import Run

ANALYSIS_SETTINGS = {
    "read-voltage": (
        "VOLTS",
        "Where resistances are read, or the end of a sweep's low bias.  [default: from the data]",
    ),
    "set-method": ("NAME", "switching: crossing, steepest, knee or snapback.  [default: the one that suits the cell]"),
    "reset-method": ("NAME", "switching: maximum, steepest, drop or widest.  [default: likewise]"),
    "resistance-method": ("NAME", "switching: chord, which is V/I, or slope.  [default: chord]"),
    "min-window": ("RATIO", "endurance: a cycle with a smaller r_high over r_low has failed.  [default: 2]"),
    "in-a-row": ("N", "endurance: so many failed reads make a lasting failure.  [default: 5]"),
    "tolerance": ("FACTOR", "retention: a state has failed when its conductance has moved by this.  [default: 2]"),
    "use-temperature": ("KELVIN", "retention: where to extrapolate to, as in 358 or 85C.  [default: 85C]"),
    "temperature": ("KELVIN,...", "retention, conduction: one for each run.  [default: as the run says]"),
    "normalisation": ("NAME", "plasticity: range, from minimum to maximum, or fitted.  [default: range]"),
    "drain-voltage": ("VOLTS", "transfer: which curve, or its drain voltage if the file lacks it."),
    "channel-width": ("METRES", "transfer: for the mobility, as in 100um."),
    "channel-length": ("METRES", "transfer: for the mobility."),
    "gate-capacitance": ("F/M²", "transfer: for the mobility, as in 0.01 or 1uF/cm²."),
    "channel-thickness": ("METRES", "transfer: for µC* of an electrochemical transistor."),
}
_METHOD_OF = {
    **dict.fromkeys(("r_high", "r_low"), "resistance_method"),
    **dict.fromkeys(("nonlinearity_up", "nonlinearity_down"), "nonlinearity_method"),
}
_SPREAD = {"median": "median", "lower_quartile": "quartile", "upper_quartile": "quartile", "sd": "s.d."}


def _with_settings(function: Callable[..., None]) -> Callable[..., None]:
    for flag, (metavar, about) in reversed(ANALYSIS_SETTINGS.items()):
        function = click.option(f"--{flag}", metavar=metavar, help=about)(function)
    return function


@click.command()
@click.argument("analysis", metavar="ANALYSIS")
@click.argument("paths", metavar="RUN.h5|FOLDER...", nargs=-1, required=True)
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object of the results.")
@options.plot_option
@click.option("--out", metavar="FILE.h5", help="Keep the results, tables and plots as a new run file.")
@click.option("--by", metavar="NAME", help="What tells devices apart: a column, a fact, a parameter, sample or run.")
@click.option("--column", multiple=True, metavar="KIND=NAME", help="Which column holds what, as in voltage=U1.")
@_with_settings
def command(
    analysis: str, paths: Sequence[str], as_json: bool, plot: Path | None, column: Sequence[str], **settings: Any
) -> None:
    """Give the figures of merit of any runs, also imported ones, with the statistics from device to device.

    ANALYSIS is switching, endurance, retention, plasticity, ppf, stdp, transfer or conduction. A run of the
    procedure with that name is analysed with its own parameters, unless a flag gives another.
    """
    with loading_libraries():
        from labrc.common.text import strict_json
        from labrc.reporting.analysing import analyse

    for pair in column:
        if "=" not in pair:
            raise Refused(f"--column takes KIND=NAME, as in --column voltage=U1, not {pair!r}.")
    columns = {role.strip().replace("-", "_"): name for role, _, name in (pair.partition("=") for pair in column)}
    run = analyse(analysis, *paths, columns=columns, **settings)
    if as_json:
        about = {"analysis": run.parameters["analysis"], "simulated": run.simulated, "methods": _methods(run)}
        click.echo(strict_json(run.results | about))
    else:
        _print(run)
    if settings["out"]:
        click.echo(f"Saved as {run.path}", err=True)
    if plot:
        options.save_picture(run, plot)


def _methods(run: Run) -> dict[str, str]:
    """How each figure was found."""
    results, methods = run.results, {}
    for result in run.declared_results:
        value = results.get(result.name, math.nan)
        if result.about and not (isinstance(value, float) and math.isnan(value)):
            named = results.get(_METHOD_OF.get(result.name, f"{result.name}_method"))
            methods[result.name] = f"{named}. {result.about}" if named else result.about
    return methods


def _print(run: Run) -> None:
    from labrc.common.text import format_count, format_quantity, print_table

    results, paths = run.results, run.parameters["runs"]
    declared = [result for result in run.declared_results if result.name in results]
    units = {result.name: result.unit for result in declared}
    title = f"{run.parameters['analysis']} of {paths[0] if len(paths) == 1 else format_count(len(paths), 'run')}"
    rows = [(each.name, format_quantity(results[each.name], each.unit), each.about) for each in declared]
    print_table(rows, title + " (simulated)" * run.simulated)
    if spreads := results.get("device_to_device"):
        lines = [
            (
                name,
                str(figures["count"]),
                *(format_quantity(figures[key], units[name]) for key in _SPREAD),
                *(format_quantity(figures[key], digits=3) for key in ("cv", "sd_ln")),
            )
            for name, figures in spreads.items()
        ]
        print_table([("", "devices", *_SPREAD.values(), "cv", "s.d. of ln"), *lines], "From device to device")
    if "runs" in run.own_tables:
        table = run.table("runs")
        names = [name for name in table if name != "device" or (table["device"] != table["run"]).any()]
        cells = ([format_quantity(value, table.units[name]) for value in table[name].tolist()] for name in names)
        print_table([names, *zip(*cells, strict=True)], "Each run")
