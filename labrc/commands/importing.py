"""`labrc import`: make run files from other programs' data files."""

from __future__ import annotations

from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from labrc.commands import options
from labrc.commands.start_up import loading_libraries
from labrc.errors import REFUSED, Refused

if TYPE_CHECKING:
    from labrc.files.importing.many import Outcome
    from labrc.runfile.run import Run

_SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "space": " ", "bar": "|"}
_MARKS = {"point": ".", "comma": ","}


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """After FILE, `--read A B` means `--read A --read B`."""
        if not args or args[0].startswith("-"):
            return super().parse_args(ctx, args)
        words: list[str] = []
        flag = ""
        for word in args:
            if word.startswith("-"):
                flag = word.partition("=")[0]
            elif flag in ("--drive", "--read") and words[-1] != flag:
                words.append(flag)
            words.append(word)
        return super().parse_args(ctx, words)


def _sign(signs: dict[str, str]) -> dict[str, Any]:
    """The keywords for an option that takes a character or its name, such as "," or "comma"."""
    return {
        "type": click.Choice([*signs, *signs.values()], case_sensitive=False),
        "metavar": "|".join(signs),
        "callback": lambda _context, _option, word: signs.get(word, word),
    }


@click.command(cls=_Command)
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@options.out_option
@click.option("--time", metavar="COLUMN", help="When each row was read: numbers, times of day, or ISO dates.")
@click.option("--period", type=float, metavar="SECONDS", help="The time between rows, if no column has it.")
@click.option("--drive", multiple=True, metavar="[NAME=]COLUMN...", help="Levels, and the terminal that had them.")
@click.option("--read", multiple=True, metavar="[NAME=]COLUMN...", help="Readings, and the terminal that gave them.")
@click.option("--hold", multiple=True, metavar="NAME=VOLTS", help="A fixed bias that has no column.")
@click.option("--shot", metavar="COLUMN", help="A new shot begins where this column changes.")
@click.option("--unit", multiple=True, metavar="COLUMN=UNIT", help="The unit of a column, if the file lacks it.")
@click.option("--sheet", multiple=True, metavar="NAME", help="A sheet of a workbook.  [default: each that has data]")
@click.option("--separator", **_sign(_SEPARATORS), help="What stands between cells.")
@click.option("--decimal", **_sign(_MARKS), help="The decimal mark.")
@click.option("--encoding", default="utf-8-sig", help="Such as cp1252.  [default: UTF-8 or UTF-16]")
@click.option("--header-line", type=click.IntRange(0), metavar="N", help="The line of column names; 0 if none.")
@click.option("--last-line", type=click.IntRange(1), metavar="N", help="Leave out all below this line.")
@click.option("--missing", multiple=True, metavar="WORD", help="What the file writes for no value, as OVERFLOW.")
@click.option("--text", multiple=True, metavar="COLUMN", help="Keep this column as text.")
@click.option("--sample", default="", help="The name of the sample, stored with the run.")
@click.option("--note", default="", help="A note, stored with the run.")
@options.meta_option
@options.plot_option
def command(
    paths: tuple[str, ...],
    out: str | None,
    plot: Path | None,
    sample: str,
    note: str,
    meta: tuple[str, ...],
    **flags: Any,
) -> None:
    """Make runs of other programs' files: CSV and other text, workbooks, .mat, .npz, .lvm and .tdms.

    Every column is kept in the table `imported`. With --read and --drive the rows also become shots, in SI units.
    A COLUMN is a name, a number from 1, or a pattern such as '*_V'.

    Each file, and each sheet of a workbook, becomes a run. A FILE may also be a folder or a pattern such as '*.csv'.
    For several runs, --out is a folder.
    """
    from concurrent.futures import ThreadPoolExecutor

    from labrc.common.input_files import InputFiles

    with loading_libraries(), ThreadPoolExecutor(1) as pool:
        # Read and checksum the file while the libraries load. If that fails, it fails again below, in its turn.
        pool.submit((input_files := InputFiles()).load, paths[0])
        from labrc.common.meta import checked_meta
        from labrc.common.text import format_count
        from labrc.files.importing.many import import_each
        from labrc.files.importing.roles import ColumnFlags
        from labrc.files.tables.form import TableFormat

    form = TableFormat(**{field.name: flags.pop(field.name) for field in fields(TableFormat)})
    labels = {"sample": sample, "note": note, "meta": checked_meta(meta)}
    done = refused = 0
    for outcome in import_each(paths, out, ColumnFlags(**flags), form, labels, input_files):
        if isinstance(outcome.run, Refused):
            if outcome.is_alone:
                raise outcome.run
            refused += 1
            click.echo(f"labrc: {outcome.run}", err=True)
            continue
        done += 1
        _report(outcome, outcome.run, plot)
        if outcome.is_alone:
            return
    click.echo(f"Imported {format_count(done, 'run')}" + (f", and refused {refused:,}." if refused else "."))
    if refused:
        raise click.exceptions.Exit(REFUSED)


def _report(outcome: Outcome, run: Run, plot: Path | None) -> None:
    if outcome.is_alone:
        from labrc.commands.reports import print_run

        print_run(run)
    else:
        click.echo(f"{outcome.name}: {run.results['rows']:,} rows in {run.path}")
    log = run.table("log")
    for remark in log["text"] if log.rows else ():
        click.echo(f"labrc: {remark}" if outcome.is_alone else f"  {remark}", err=True)
    if plot:
        options.save_picture(run, plot if outcome.is_alone else plot.with_stem(f"{plot.stem}_{run.path.stem}"))
