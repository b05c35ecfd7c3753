"""`labrc list`: print the installed procedures and benches."""

from __future__ import annotations

import tomllib
from collections.abc import Callable

import click

from labrc import registry
from labrc.commands.start_up import loading_libraries
from labrc.errors import explain


@click.command()
def command() -> None:
    """List the procedures and the benches."""
    with loading_libraries():
        from labrc.common.text import print_table
        from labrc.procedure.catalogue import procedure_summary

    def lines(group: str, describe: Callable[[str], str]) -> list[tuple[str, str]]:
        rows = []
        for name in sorted(registry.entries(group)):
            try:
                rows.append((name, describe(name)))
            except Exception as error:  # one lab's broken package must not hide the rest
                rows.append((name, f"(broken) {explain(error)}"))
        return rows

    print_table(lines("procedures", lambda name: procedure_summary(registry.load("procedures", name))), "Procedures")
    benches = lines("benches", lambda name: tomllib.loads(registry.read_toml("benches", name)).get("about", ""))
    print_table(benches, "Benches")
