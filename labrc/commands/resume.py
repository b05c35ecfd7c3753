"""`labrc resume`: carry on a run that was cut short."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from labrc.commands import options
from labrc.commands.cables import cabled_option, take_cabled
from labrc.commands.start_up import loading_libraries


@click.command()
@click.argument("path", metavar="RUN.h5")
@options.out_option
@click.option("--bench", metavar="FILE", help="The run's bench file. Required if it is hardware.")
@options.procedure_option
@click.option("--insist", is_flag=True, help="Go on even if the device has changed since the break.")
@click.option("--changed-procedure", is_flag=True, help="Allow edited code, if it asks for the recorded shots.")
@click.option("--emulate", is_flag=True, help="Refuse unless the run was emulated. An emulated run always stays so.")
@cabled_option
@options.plot_option
@options.remote_option
def command(path: str, out: str | None, plot: Path | None, remote: bool, cabled: str | None, **settings: Any) -> None:
    """Carry on a run that was cut short, in a new file, without measuring again what it has."""
    with loading_libraries():
        from labrc.commands.console import carry_out
        from labrc.replaying.jobs import ResumeJob

    job = ResumeJob(path, **settings)
    take_cabled(cabled, job.bench.rack.file, job.bench.rack.emulate)
    carry_out(job, out, plot=plot, remote=remote)
