"""`labrc correct`: mend what runs say of their sample, without changing their files."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import click


@click.command()
@click.argument("paths", nargs=-1, required=True, metavar="RUN.h5...")
@click.option("--sample", help="The right name of the sample.")
@click.option("--note", help="A note in place of the present one.")
@click.option("--add-note", help="A line to add to the note.")
@click.option("--meta", multiple=True, metavar="KEY=VALUE", help="One of your own facts. `KEY=` alone removes it.")
def command(paths: Sequence[str], meta: Sequence[str], **labels: Any) -> None:
    """Correct the sample's name, the note or your own facts.

    The measured file stays as it is. The correction goes into RUN.h5.corrections, which has to be kept beside it.
    """
    from labrc.common.meta import checked_meta
    from labrc.common.text import format_count
    from labrc.runfile.correcting import correct

    facts = {key: None if value == "" else value for key, value in checked_meta(meta).items()}
    click.echo(f"Corrected {format_count(len(correct(paths, meta=facts, **labels)), 'run')}.", err=True)
