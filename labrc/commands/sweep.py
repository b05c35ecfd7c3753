"""`labrc sweep`: run a procedure over a grid of settings, and gather the results in one table."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.commands import options
from labrc.errors import ABORTED, FAILED, Refused, explain

if TYPE_CHECKING:
    from labrc.batch.sweeps.grid import SweepGrid, SweepPoint
    from labrc.bench.control import Control
    from labrc.runfile.run import Run

MOST_CAUSES, MOST_ROWS = 10, 60


@click.command(context_settings=options.WITH_PARAMETERS)
@click.argument("words", nargs=-1, metavar="PROCEDURE|FILE.py [--PARAMETER VALUE]...", type=click.UNPROCESSED)
@click.option(
    "--vary",
    multiple=True,
    metavar="NAME=VALUES",
    help="A parameter, `seed` or `sim.NAME`, with its values: A,B,C, or 1..200, or 0.4..1.2:5 for five.",
)
@options.bench_option
@click.option("--out", metavar="FOLDER", help="For the points and sweep.h5.  [default: sweep-PROCEDURE]")
@click.option("--seed", type=int, help="One seed for every point.  [default: its own, fixed by its settings]")
@options.sim_option
@click.option("--wiring", metavar="NAME", help="A wiring of the bench file.  [default: the first that suits]")
@click.option("--sample", default="", help="The sample's name.")
@click.option("--note", default="", help="A note to store with each run.")
@click.option("--result", "shown", multiple=True, metavar="NAME", help="A result to plot.  [default: the first]")
@click.option("--jobs", type=click.IntRange(1, 1024), help="Simulations at once.  [default: one for each core]")
@click.option("--scheduler", metavar="ADDRESS", help="Simulate on this Dask cluster.")
@click.option("--dry-run", is_flag=True, help="Check every missing point and print the cost, opening no instrument.")
@options.emulate_option
@options.plot_option
@click.pass_context
def command(
    context: click.Context,
    words: tuple[str, ...],
    vary: tuple[str, ...],
    out: str | None,
    shown: tuple[str, ...],
    jobs: int | None,
    scheduler: str | None,
    dry_run: bool,
    plot: Path | None,
    **settings: Any,
) -> None:
    """Run a procedure over a grid of settings and seeds, and gather one table with a plot.

    Each point is a run file in FOLDER/points. The table is FOLDER/sweep.h5, for `labrc show` and `labrc export`, and
    its picture is FOLDER/sweep.png. Running the sweep again does only what is missing. Hardware takes one point at a
    time, and stops at the first that fails.
    """
    if not words or words[0].startswith("-") or not vary:
        raise Refused("Name a procedure and what to vary, as in `labrc sweep parity --vary amplitude=0.4,0.8`.")
    from labrc.batch.sweeps.gather import check_plotted_results, gather
    from labrc.batch.sweeps.grid import SweepGrid, SweepPoint
    from labrc.batch.sweeps.workers import latest_run
    from labrc.bench.control import Control
    from labrc.commands.reports import print_run
    from labrc.common.text import format_count
    from labrc.procedure.catalogue import find_procedure

    parameters = options.parse_parameters(context, find_procedure(words[0]), words[1:])
    grid = SweepGrid(SweepPoint(words[0], parameters, settings), vary)
    check_plotted_results(grid, shown)
    if not grid.simulated and (scheduler or (jobs or 1) > 1):
        raise Refused("Instruments, real or emulated, take one point at a time. Drop --scheduler and --jobs.")
    folder = Path(out or f"sweep-{grid.job.name}").absolute()
    with _locked_folder(folder, dry_run):
        grid.adopt_names(folder / "points")
        runs = (latest_run(folder / "points", point) for point in grid.points)
        missing = [p for p, run in zip(grid.points, runs, strict=True) if not (run and run.status == "finished")]
        click.echo(
            f"{format_count(len(grid.points), 'point')}, {len(grid.points) - len(missing):,} done before.", err=True
        )
        if dry_run:
            return _dry_run(grid, missing)
        if missing:
            grid.job.prepare()  # so that a data set is fetched once, and not by every worker
        causes: dict[str, str] = {}
        control, stopped = Control(), ""
        with control.on_signals():
            try:
                if missing:
                    _carry_out(grid, missing, folder / "points", control, jobs, scheduler, causes)
            except KeyboardInterrupt as error:
                stopped = explain(error)
            run = gather(grid, folder, causes, shown, stopped)
    print_run(run)
    _print_means(run)
    if not stopped:
        _draw(run, plot or folder / "sweep.png")
    if run.status != "finished":
        click.echo("labrc: run the same command again to do what is missing.", err=True)
        context.exit(ABORTED if stopped else FAILED)
    return None


@contextmanager
def _locked_folder(folder: Path, dry_run: bool) -> Iterator[None]:
    from filelock import FileLock, Timeout

    if folder.exists() and not folder.is_dir():
        raise Refused(f"{folder} is a file, and a sweep needs a folder. Give another --out.")
    if dry_run:
        yield
        return
    try:
        (folder / "points").mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / "points" / ".lock", timeout=0).acquire()
    except Timeout:
        raise Refused(f"Another sweep is working in {folder}. Wait for it, or give another --out.") from None
    except OSError as error:
        raise Refused(f"Cannot write in {folder}: {error.strerror}. Give another --out.") from error
    with lock:
        yield


def _carry_out(
    grid: SweepGrid,
    points: list[SweepPoint],
    folder: Path,
    control: Control,
    jobs: int | None,
    scheduler: str | None,
    causes: dict[str, str],
) -> None:
    from joblib import cpu_count
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from labrc.batch.sweeps import workers
    from labrc.bench.control import AT_ONCE, NEVER
    from labrc.commands.console import ask_below

    jobs = min(jobs or cpu_count(), len(points))
    elsewhere = grid.simulated and bool(scheduler or jobs > 1)
    if not elsewhere:
        outcomes = (workers.in_turn if grid.simulated else workers.on_hardware)(points, folder, control)
    elif scheduler:
        outcomes = workers.on_cluster(points, folder, scheduler)
    else:
        outcomes = workers.on_cores(points, folder, jobs)
    console = Console(stderr=True, markup=False, highlight=False)
    bar = Progress(*Progress.get_default_columns()[1:], MofNCompleteColumn(), console=console, redirect_stdout=False)

    control.asker = partial(ask_below, bar)
    # A run in this process decides for itself when a signal may break in.
    with bar, closing(outcomes), control.interruptible(AT_ONCE if elsewhere else NEVER):
        task = bar.add_task("", total=len(points))
        for point, cause in outcomes:
            bar.advance(task)
            if cause:
                causes[point.name] = cause
                if len(causes) <= MOST_CAUSES:
                    console.print(f"labrc: at {point.label}: {cause}", soft_wrap=True)


def _dry_run(grid: SweepGrid, points: list[SweepPoint]) -> None:
    from labrc.common.text import format_duration, format_quantity, print_table

    estimates = []
    for point in points:
        try:
            estimates.append(point.job().estimate)
        except Refused as refusal:
            raise Refused(f"At {point.label}: {refusal}") from refusal
    bound = "at most " if any(estimate.search for estimate in estimates) else ""
    rows = [
        ("points to run", f"{len(points):,}"),
        ("bench time", bound + format_duration(sum(estimate.seconds for estimate in estimates))),
        (
            "file sizes",
            (bound or "about ") + format_quantity(float(sum(each.file_bytes for each in estimates)), "B", 2),
        ),
    ]
    kind = "simulated" if grid.job.bench.rack.simulated else "HARDWARE"
    print_table(rows, f"sweep of {grid.job.name} on {grid.job.bench.name} ({kind}): dry run, nothing applied")


def _print_means(run: Run) -> None:
    """What the plots show, if it is short."""
    from labrc.common.text import format_quantity, print_table

    means = run.table("means")
    drawn = {column for plot in run.plots if plot.table_name == "means" for column in plot.columns}
    names = [name for name in means if name in (*run.parameters["vary"], "runs", *drawn) and name != "setting"]
    if drawn and means.rows <= MOST_ROWS:
        columns = [
            [name, *(format_quantity(value, means.units[name]) for value in means[name].tolist())] for name in names
        ]
        print_table(zip(*columns, strict=True), "Means")


def _draw(run: Run, path: Path) -> None:
    from labrc.runfile.paths import check_export_path

    try:
        options.save_picture(run, check_export_path(path))
    except Refused as refusal:  # the table is safe, and that is what the exit status is about
        click.echo(f"labrc: no picture. {refusal}", err=True)
