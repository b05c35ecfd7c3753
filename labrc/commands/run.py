"""`labrc run`: run a procedure, or only check it with --dry-run."""

from __future__ import annotations

import inspect
from pathlib import Path
from typing import Any

import click

from labrc.commands import options
from labrc.commands.cables import cabled_option, take_cabled
from labrc.commands.start_up import loading_libraries
from labrc.errors import Refused


@click.command(context_settings=options.WITH_PARAMETERS, add_help_option=False)
@click.argument("words", nargs=-1, metavar="PROCEDURE|FILE.py [--PARAMETER VALUE]...", type=click.UNPROCESSED)
@options.bench_option
@options.out_option
@click.option("--seed", type=int, help="Seeds the procedure and the simulated noise.  [default: a new one]")
@options.sim_option
@click.option("--wiring", metavar="NAME", help="A wiring of the bench file.  [default: the first that suits]")
@cabled_option
@click.option("--sample", default="", help="The sample's name.")
@click.option("--note", default="", help="A note to store with the run.")
@options.meta_option
@click.option("--dry-run", is_flag=True, help="Check everything and print the cost, opening no instrument.")
@options.emulate_option
@options.plot_option
@click.option(
    "--pace",
    "slow_motion",
    type=click.FloatRange(0, min_open=True),
    help="Slow a simulation to so many bench s a second.",
)
@options.remote_option
@click.option("--help", "-h", "wants_help", is_flag=True, help="Show this, with the parameters of PROCEDURE.")
@click.pass_context
def command(
    context: click.Context,
    words: tuple[str, ...],
    out: str | None,
    plot: Path | None,
    slow_motion: float | None,
    remote: bool,
    cabled: str | None,
    dry_run: bool,
    wants_help: bool,
    **settings: Any,
) -> None:
    """Run a procedure. With no --bench it runs on its simulated one."""
    if not words or words[0].startswith("-"):
        if not wants_help:
            raise Refused("Name a procedure first, as in `labrc run iv-sweep`. `labrc list` shows them.")
        return click.echo(context.get_help())
    with loading_libraries():
        from labrc.procedure.catalogue import find_procedure
        from labrc.procedure.job import Job

    procedure = find_procedure(words[0])
    if wants_help:
        return _print_help(context, procedure)
    if plot and out and plot.resolve() == Path(out).resolve():
        raise Refused("--plot and --out name the same file. Give each its own.")
    take_cabled(cabled, settings["bench"], dry_run or settings["emulate"])
    job = Job(procedure, options.parse_parameters(context, procedure, words[1:]), **settings)
    if dry_run:
        return _dry_run(job, out)
    from labrc.commands.console import carry_out

    carry_out(job, out, plot=plot, remote=remote, slow_motion=slow_motion)
    return None


def _print_help(context: click.Context, procedure: type) -> None:
    formatter = context.make_formatter()
    formatter.write_text(inspect.cleandoc(procedure.__doc__ or ""))
    with formatter.section("Parameters"):
        formatter.write_dl(options.parameter_help(procedure, options.own_flags(context.command)) or [("none", "")])
    click.echo(f"{context.get_help()}\n\n{formatter.getvalue()}", nl=False)


def _dry_run(job: Any, out: str | None) -> None:
    from labrc.commands.reports import print_estimate
    from labrc.common.input_files import NotDownloaded
    from labrc.runfile.paths import new_run_path

    new_run_path(out, job.name)
    try:
        job.prepare(download=False)
    except NotDownloaded as note:
        click.echo(f"labrc: {note}", err=True)
    if job.pymeasure_hosted:
        click.echo(
            f"{job.name}: the parameters are valid. It has no bench, so labrc knows no limits or duration for it."
        )
        return
    wiring = f", wiring {job.bench.wiring}" if len(job.bench.wirings) > 1 else ""
    wiring += f", device {job.bench.device}" if job.bench.device else ""
    kind = "simulated" if job.bench.rack.simulated else "HARDWARE"
    print_estimate(f"{job.name} on {job.bench.name} ({kind}{wiring}): dry run, nothing applied", job.estimate)
