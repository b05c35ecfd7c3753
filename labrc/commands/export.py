"""`labrc export`: write a table of a run as CSV."""

from __future__ import annotations

import click

from labrc.errors import Refused

SPREADSHEET_ROWS = 1_048_575  # in Excel and LibreOffice, below the header


@click.command()
@click.argument("path", metavar="RUN.h5")
@click.option(
    "--table",
    "name",
    metavar="NAME",
    help="Which table; `labrc show` lists them.  [default: the first with rows; of an import, its data]",
)
@click.option("--out", metavar="FILE.csv", help="The new file; none is replaced.  [default: standard output]")
@click.option("--decimal-comma", is_flag=True, help="Write 0,5;1,5 for a spreadsheet that is set to decimal commas.")
def command(path: str, name: str | None, out: str | None, decimal_comma: bool) -> None:
    """Write a table of a run as CSV, with units and every digit."""
    from labrc.common.text import format_count
    from labrc.files.tables.csv_writer import csv_blocks, write_csv
    from labrc.runfile.run import Run

    run = Run(path, follow=False)
    if not run.tables:
        raise Refused(f"{path} holds no table. `labrc show` says how the run ended.")
    if not name and "imported_from" in run.facts and "imported" in run.tables:
        name = "imported"
    name = name or next((each for each in run.tables if run.table(each).rows), run.tables[0])
    table = run.table(name)
    if out is None:
        for block in csv_blocks(table, decimal_comma=decimal_comma):
            click.echo(block, nl=False)
        return
    write_csv(out, table, decimal_comma=decimal_comma)
    click.echo(f"Wrote {format_count(table.rows, 'row')} of {name!r} to {out}", err=True)
    if table.rows > SPREADSHEET_ROWS:
        click.echo(f"A spreadsheet shows only the first {SPREADSHEET_ROWS:,} of them.", err=True)
