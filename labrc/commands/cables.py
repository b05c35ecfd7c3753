"""The flag with which a script states how the cables are."""

from __future__ import annotations

from typing import TYPE_CHECKING

import click

if TYPE_CHECKING:
    from labrc.bench.bench_file import BenchFile

cabled_option = click.option(
    "--cabled", metavar="WIRING", help="State that the cables are in this wiring now, so that nobody is asked."
)


def take_cabled(wiring: str | None, bench: str | BenchFile | None, rehearsal: bool) -> None:
    """Act on --cabled. A rehearsal or a dry run checks the name, and leaves the record of the real cables alone."""
    if wiring is not None:
        from labrc.bench.cabling import state_cables

        state_cables(bench, wiring, emulate=rehearsal)
