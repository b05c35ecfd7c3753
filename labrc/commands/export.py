"""`labrc export`: write a table of a run, or all of the run, for other programs."""

from __future__ import annotations

from pathlib import Path

import click

from labrc.commands.start_up import loading_libraries
from labrc.errors import Refused


@click.command()
@click.argument("path", metavar="RUN.h5")
@click.option(
    "--table",
    "name",
    metavar="NAME",
    help="Which table; `labrc show` lists them.  [default: the first with rows; of an import, its data]",
)
@click.option(
    "--all",
    "everything",
    is_flag=True,
    help="Every table, the facts, the bench file, the procedure's source and the figures.",
)
@click.option(
    "--out",
    metavar="FILE|FOLDER",
    help="A new .csv, .tsv, .xlsx or .mat file; with --all, a folder, .xlsx or .mat.  [default: standard output]",
)
@click.option("--decimal-comma", is_flag=True, help="Write 0,5;1,5 for a spreadsheet that is set to decimal commas.")
def command(path: str, name: str | None, everything: bool, out: str | None, decimal_comma: bool) -> None:
    """Write a table of a run, or all of it, as CSV, .xlsx or .mat, with units and every digit."""
    with loading_libraries():
        from labrc.common.text import format_count
        from labrc.files.exporting.contents import SHEET_ROWS
        from labrc.files.exporting.exporter import main_table, write_export
        from labrc.files.tables.csv_writer import csv_blocks
        from labrc.runfile.run import Run

    run = Run(path, follow=False)
    if out is None:
        if everything:
            raise Refused("--all needs --out: a new folder, an .xlsx file or a .mat file.")
        for block in csv_blocks(run.table(name or main_table(run)), decimal_comma=decimal_comma):
            click.echo(block, nl=False)
        return
    remarks = write_export(run, Path(out), name, everything=everything, decimal_comma=decimal_comma)
    rows = {each: run.table(each).rows for each in (run.tables if everything else [name or main_table(run)])}
    written = ", ".join(f"{format_count(count, 'row')} of {each!r}" for each, count in rows.items())
    click.echo(f"Wrote {written or 'the facts'} to {out}", err=True)
    if Path(out).suffix.casefold() not in (".xlsx", ".mat") and max(rows.values(), default=0) > SHEET_ROWS:
        remarks.append(f"A spreadsheet shows only the first {SHEET_ROWS:,} rows of a CSV file.")
    for remark in remarks:
        click.echo(remark, err=True)
