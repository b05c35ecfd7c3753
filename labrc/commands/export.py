"""labrc export"""

from __future__ import annotations

from pathlib import Path

import click

from labrc.errors import Refused

SPREADSHEET_ROWS = 1_048_575  # in Excel and LibreOffice, below the header


@click.command()
@click.argument("path", metavar="RUN.h5")
@click.option("--table", "name", metavar="NAME", help="Which table; `labrc show` lists them.  [default: the first]")
@click.option("--out", metavar="FILE.csv", help="The file to write.  [default: standard output]")
@click.option("--decimal-comma", is_flag=True, help="Write 0,5;1,5 for a spreadsheet that is set to decimal commas.")
def command(path: str, name: str | None, out: str | None, decimal_comma: bool) -> None:
    """Write a table of a run as CSV, with units and every digit."""
    from labrc.display import count
    from labrc.inputs import Inputs
    from labrc.runfile.run import open_run
    from labrc.tables.csv_writer import csv_blocks, write_csv

    run = open_run(path)
    if not run.tables:
        raise Refused(f"{path} holds no table. `labrc show` says how the run ended.")
    name = name or run.tables[0]
    table = run.table(name)
    if out is None:
        for block in csv_blocks(table, decimal_comma=decimal_comma):
            click.echo(block, nl=False)
        return
    source = run.facts.get("imported_from")
    same_size = source and Path(out).is_file() and Path(out).stat().st_size == source["size"]
    if source and same_size and Inputs().load(out).sha256 == source["sha256"]:
        raise Refused(f"{out} is the measurement that this run was imported from. Choose another name.")
    write_csv(out, table, decimal_comma=decimal_comma)
    click.echo(f"Wrote {count(table.rows, 'row')} of {name!r} to {out}", err=True)
    if table.rows > SPREADSHEET_ROWS:
        click.echo(f"A spreadsheet shows only the first {SPREADSHEET_ROWS:,} of them.", err=True)
