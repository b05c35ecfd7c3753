"""`labrc show`: print what a run did and found."""

from __future__ import annotations

from pathlib import Path

import click

from labrc.commands import options


@click.command()
@click.argument("path", metavar="RUN.h5")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object.")
@options.plot_option
def command(path: str, as_json: bool, plot: Path | None) -> None:
    """Say what a run did and found, also while it is running."""
    from labrc.commands.reports import print_run
    from labrc.common.text import strict_json
    from labrc.runfile.run import Run

    run = Run(path, follow=False)
    if as_json:
        click.echo(strict_json(run.summary()))
    else:
        print_run(run, details=True)
    if plot:
        options.save_picture(run, plot)
