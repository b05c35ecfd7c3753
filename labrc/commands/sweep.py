"""`labrc sweep`: run a procedure over a grid of settings or the devices of a chip, and gather one table."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.commands import options
from labrc.commands.cables import cabled_option, take_cabled
from labrc.commands.start_up import loading_libraries
from labrc.errors import ABORTED, FAILED, Refused

if TYPE_CHECKING:
    from labrc.batch.sweeping import Sweep
    from labrc.batch.sweeps.grid import SweepPoint
    from labrc.runfile.run import Run

MOST_CAUSES = 10
_OF_A_RUN = ("bench", "seed", "sim", "wiring", "sample", "note", "meta", "emulate")


@click.command(context_settings=options.WITH_PARAMETERS)
@click.argument("words", nargs=-1, metavar="PROCEDURE|FILE.py [--PARAMETER VALUE]...", type=click.UNPROCESSED)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help="A parameter, a set point such as T, `seed` or `sim.NAME`, with its values: A,B,C, or 1..200, or 0.4..1.2:5 "
    "for five.",
)
@click.option("--devices", metavar="CHIP.csv", help="A chip's devices, one in each row, to measure in turn.")
@click.option(
    "--pass", "passes", multiple=True, metavar="CONDITION", help='What a good result is, as in "on_off_ratio>1e3".'
)
@click.option("--prober", metavar="FILE.py", help="Its function move(device) sets the probes, in the operator's place.")
@click.option(
    "--no-contact-check", "check_contact", flag_value=False, default=True, help="Measure each device unchecked."
)
@click.option(
    "--again", multiple=True, metavar="NAMES", help="Devices to measure anew: names, or verdicts such as open."
)
@click.option("--ask", "always_ask", is_flag=True, help="Ask for the probes on a simulated or emulated bench too.")
@click.option("--revisit", is_flag=True, help="Go round all the devices at each set point, to ramp less often.")
@click.option("--until", multiple=True, metavar="CONDITION", help='Repeat the measurement until, say, "T<78".')
@click.option(
    "--every", default="", metavar="STEP", help="With --until: at steps such as T=5 or 60s.  [default: at once]"
)
@options.bench_option
@click.option("--out", metavar="FOLDER", help="For the points and sweep.h5.  [default: sweep-PROCEDURE[-CHIP]]")
@click.option("--seed", type=int, help="One seed for every point.  [default: its own, fixed by its settings]")
@options.sim_option
@click.option("--wiring", metavar="NAME", help="A wiring of the bench file.  [default: the first that suits]")
@cabled_option
@click.option("--sample", default="", help="The sample's name.")
@click.option("--note", default="", help="A note to store with each run.")
@options.meta_option
@click.option("--result", "shown", multiple=True, metavar="NAME", help="A result to plot.  [default: the first]")
@click.option("--jobs", type=click.IntRange(1, 1024), help="Simulations at once.  [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Simulate on this Dask cluster.")
@click.option("--dry-run", is_flag=True, help="Check every missing point and print the cost, opening no instrument.")
@options.emulate_option
@options.plot_option
@click.pass_context
def command(
    context: click.Context, words: tuple[str, ...], dry_run: bool, plot: Path | None, cabled: str | None, **flags: Any
) -> None:
    """Run a procedure over settings, temperatures or the devices of a chip, and gather one table with plots.

    Each point is a run file in FOLDER/points. The table is FOLDER/sweep.h5, for `labrc show` and `labrc export`, and
    its picture is FOLDER/sweep.png. Running the sweep again does only what is missing. Hardware takes one point at a
    time, and stops at the first that fails. On a chip, it asks for the probes to be moved and checks each contact.
    """
    if not words or words[0].startswith("-"):
        raise Refused("Name a procedure and what to vary, as in `labrc sweep parity --vary amplitude=0.4,0.8`.")
    with loading_libraries():
        from labrc.batch.sweeping import Sweep, SweepOptions
        from labrc.batch.sweeps.grid import SweepPoint
        from labrc.commands import sweep_reports
        from labrc.procedure.catalogue import find_procedure

    procedure = find_procedure(words[0])
    parameters = options.parse_parameters(context, procedure, words[1:]) | _meant_for(procedure, flags)
    settings = {key: flags.pop(key) for key in _OF_A_RUN}
    take_cabled(cabled, settings["bench"], dry_run or settings["emulate"])
    sweep = Sweep(SweepPoint(words[0], parameters, settings), SweepOptions(**flags))
    if dry_run:
        with sweep.opened(dry_run=True):
            click.echo(sweep_reports.what_is_done(sweep), err=True)
            return sweep_reports.print_dry_run(sweep)
    run = carry_out_sweep(sweep, plot)
    if run.status != "finished":
        without = ", without --again," if flags["again"] else ""
        click.echo(f"labrc: run the same command again{without} to do what is missing.", err=True)
        context.exit(ABORTED if run.status == "aborted" else FAILED)
    return None


def carry_out_sweep(sweep: Sweep, plot: Path | None = None) -> Run:
    """Do what is missing at this terminal, print the report, and draw it. It returns `sweep.h5`."""
    from labrc.commands import sweep_reports

    with sweep.opened():
        click.echo(sweep_reports.what_is_done(sweep), err=True)
        run = _with_progress(sweep)
    sweep_reports.print_sweep(run)
    if run.status != "aborted":
        _draw(run, plot or sweep.folder.path / "sweep.png")
    return run


def _meant_for(procedure: type, flags: dict[str, Any]) -> dict[str, str]:
    """Take out of `flags`, and return, those that are meant for a parameter of the procedure with the same name.

    A flag stays if its value can only be meant for the sweep.
    """
    from labrc.procedure.parameters import parameters_of

    own = {}
    for name in flags.keys() & parameters_of(procedure).keys() & {"devices", "until", "every", "again", "meta"}:
        text = flags[name][-1] if flags[name] and isinstance(flags[name], tuple) else flags[name]
        for_the_sweep = {"devices": text and Path(text).is_file(), "until": set("<>") & set(text or "")}
        if text and not for_the_sweep.get(name, name == "every" and "=" in text):
            own[name], flags[name] = text, {"devices": None, "every": ""}.get(name, ())
    return own


def _with_progress(sweep: Sweep) -> Run:
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from labrc.bench.control import Control
    from labrc.commands.console import StatusColumn, ask_below

    console = Console(stderr=True, markup=False, highlight=False)
    columns = (
        *Progress.get_default_columns()[1:],
        MofNCompleteColumn(),
        StatusColumn(lambda: sweep.status()),
    )
    bar = Progress(
        *columns, console=console, redirect_stdout=False, disable=not (sweep.missing and console.is_terminal)
    )
    task = bar.add_task("", total=None if sweep.series else len(sweep.missing))
    say = partial(console.print, soft_wrap=True)

    def on_point(point: SweepPoint, cause: str) -> None:
        bar.advance(task)
        if cause and len(sweep.causes) <= MOST_CAUSES and not point.device:
            say(f"labrc: at {point.label}: {cause}")

    with bar:
        return sweep.carry_out(Control(partial(ask_below, bar)), on_point, say)


def _draw(run: Run, path: Path) -> None:
    from labrc.runfile.paths import check_export_path

    try:
        options.save_picture(run, check_export_path(path))
    except Refused as refusal:  # the table is safe, and that is what the exit status is about
        click.echo(f"labrc: no picture. {refusal}", err=True)
