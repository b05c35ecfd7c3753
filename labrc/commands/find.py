"""`labrc find`: list the runs under a folder that match."""

from __future__ import annotations

import json
import sys
from collections.abc import Sequence
from typing import Any

import click

from labrc.common.text import format_count, format_quantity

_LONGEST_CELL = 40


@click.command()
@click.argument("folder", default=".")
@click.option("--sample", metavar="NAME", help="The sample. * and ? are wildcards, and case does not matter.")
@click.option("--procedure", metavar="NAME", help="The procedure, likewise.")
@click.option("--bench", metavar="NAME", help="The bench, likewise.")
@click.option("--status", metavar="STATUS", help="running, finished, aborted, failed or interrupted.")
@click.option("--since", metavar="WHEN", help="A date such as 2027-01-31, today, or how long ago: 12h, 7d, 2w.")
@click.option("--until", metavar="WHEN", help="Likewise. A date includes the whole of its day.")
@click.option(
    "--where",
    multiple=True,
    metavar="'NAME<VALUE'",
    help="A comparison of a parameter, a result, a temperature or one of your own facts.",
)
@click.option("--text", default="", metavar="WORDS", help="Words in the path, the names, the note or your own facts.")
@click.option("--show", multiple=True, metavar="NAME,NAME", help="Further columns, named as for --where.")
@click.option("--paths", "only_paths", is_flag=True, help="Print only the paths, one on each line.")
@click.option("--json", "as_json", is_flag=True, help="Print a JSON list, with an object for each run.")
def command(folder: str, show: Sequence[str], only_paths: bool, as_json: bool, **wanted: Any) -> None:
    """Find runs in a folder and all the folders under it. The oldest comes first."""
    from labrc.runfile.index import list_runs
    from labrc.runfile.search import Search, warnings_of

    (search := Search(**wanted)).check()
    listing = list_runs(folder, _show_progress if sys.stderr.isatty() else None)
    runs = search.among(listing.runs)
    if as_json:
        click.echo("[" + ",\n ".join(map(json.dumps, runs)) + "]")
    elif only_paths:
        click.echo("".join(f"{run['path']}\n" for run in runs), nl=False)
    elif runs:
        names = [name.strip() for text in show for name in text.split(",") if name.strip()]
        click.echo(_table(runs, list(dict.fromkeys([*search.criterion.names, *names]))))
    for warning in warnings_of(listing):
        click.echo(f"labrc: {warning}", err=True)
    if not (as_json or only_paths):
        click.echo(f"{len(runs):,} of {format_count(len(listing.runs), 'run')}", err=True)


def _show_progress(done: int, total: int) -> None:
    if total > 200 and (done % 50 == 0 or done == total):
        click.echo(f"\rReading new files: {done:,} of {total:,}", err=True, nl=done == total)


def _table(runs: list[dict[str, Any]], names: list[str]) -> str:
    """The runs as a table of text. It is aligned here, since rich would take seconds for thousands of rows."""
    from labrc.runfile.search import value_of

    def cell(value: Any, unit: str = "") -> str:
        text = "" if value is None else " ".join(format_quantity(value, unit).split())
        return text if len(text) <= _LONGEST_CELL else text[: _LONGEST_CELL - 1] + "…"

    quantities = {name: None for run in runs for name in run["environment"]}
    columns = {"started": [run["started"][:16].replace("T", " ") for run in runs]}
    columns |= {key: [run[key] for run in runs] for key in ("procedure", "sample", "device", "status")}
    columns["bench"] = [run["bench"] + " (simulated)" * run["simulated"] for run in runs]
    for name in [name for name in {**quantities, **dict.fromkeys(names)} if name not in columns]:
        columns[name] = [cell(*value_of(run, name)) for run in runs]
    columns["path"] = [run["path"] for run in runs]
    filled = [[name, *cells] for name, cells in columns.items() if any(cells) or name in names]
    layout = "  ".join([*(f"{{:{max(map(len, cells))}}}" for cells in filled[:-1]), "{}"])
    return "\n".join(layout.format(*row) for row in zip(*filled, strict=True))
