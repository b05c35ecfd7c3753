"""`labrc queue`: carry out a saved queue of runs with no window."""

from __future__ import annotations

from pathlib import Path

import click


@click.command()
@click.argument("path", metavar="FILE", type=click.Path(path_type=Path))
@click.option("--dry-run", is_flag=True, help="Check every run and print the cost, opening no instrument.")
@click.option("--start", type=click.IntRange(1), default=1, metavar="N", help="Skip the runs and waits before the Nth.")
def command(path: Path, dry_run: bool, start: int) -> None:
    """Carry out a saved queue with no window.

    Every run is checked before the first one starts. After a failure on hardware, nothing more is applied until the
    operator says so.
    """
    from labrc.commands.unattended_queue import run_queue

    run_queue(path, dry_run=dry_run, start=start)
