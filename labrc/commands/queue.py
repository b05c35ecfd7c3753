"""`labrc queue`: carry out a saved queue of runs with no window."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import click

from labrc.commands.cables import cabled_option
from labrc.commands.options import meta_option
from labrc.commands.start_up import loading_libraries


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check every run and print the cost, opening no instrument.")
@click.option(
    "--start", type=click.IntRange(1), metavar="N", help="Begin at the Nth step.  [default: where it stopped]"
)
@cabled_option
@meta_option
def command(path: Path, **flags: Any) -> None:
    """Carry out a saved queue with no window.

    Every run is checked before the first one starts. After a failure on hardware, nothing more is applied until the
    operator says so. A queue that was stopped or killed goes on with the step that it had not finished.
    """
    with loading_libraries():
        from labrc.commands.unattended_queue import run_queue

    run_queue(path, **flags)
