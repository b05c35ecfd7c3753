"""`labrc plot`: one run, or several on top of each other, as a figure for a paper."""

from __future__ import annotations

import glob
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from labrc.commands.start_up import loading_libraries


@click.command()
@click.argument("runs", nargs=-1, required=True, metavar="RUN.h5|FOLDER...")
@click.option("--out", required=True, metavar="FIGURE.pdf|svg|png", help="The file to write.")
@click.option("--by", metavar="NAME", help="Sort and label the runs by a parameter, result, fact or temperature.")
@click.option("--label", "labels", multiple=True, metavar="TEXT", help="Or your own label, once for each run.")
@click.option(
    "--panel",
    multiple=True,
    metavar="NUMBER|WORDS|all",
    help="A panel, by its number or words of its title.  [default: all of one run, the main one of several]",
)
@click.option("--x", metavar="COLUMN", help="A column of your choice for the horizontal axis.")
@click.option("--y", multiple=True, metavar="COLUMN", help="Likewise for the vertical axis. Repeat it for more.")
@click.option("--table", metavar="NAME", help="The table of those columns.  [default: the first that has them]")
@click.option("--logx/--linx", "log_x", default=None, help="A logarithmic or a linear horizontal axis.")
@click.option("--logy/--liny", "log_y", default=None, help="Likewise. A logarithmic axis shows magnitudes.")
@click.option("--title", metavar="TEXT", help='In place of the heading, or "" for none.')
@click.option(
    "--width",
    metavar="single|double|LENGTH",
    help="A journal's column of 86 mm, two of 178 mm, or as in 120mm or 3.4in.  [default: single for one panel]",
)
@click.option("--height", metavar="LENGTH", help="Likewise.  [default: to suit the panels]")
@click.option("--dpi", default=300, show_default=True, help="Of a PNG file, and of dense data in the others.")
def command(runs: Sequence[str], out: str, labels: Sequence[str], panel: Sequence[str], **options: Any) -> None:
    """Draw a run, or overlay several, as PDF, SVG or PNG. A folder stands for all the runs under it."""
    with loading_libraries():
        from labrc.figures.api import plot

    # On Windows, the shell leaves wildcards to the program.
    paths = [path for name in runs for path in (not Path(name).exists() and sorted(glob.glob(name))) or [name]]  # noqa: PTH207
    plot(paths, out, labels=labels or None, panel="all" if "all" in panel else panel or None, **options)
    click.echo(f"Figure saved as {out}", err=True)
