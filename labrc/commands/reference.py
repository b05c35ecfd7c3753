"""A procedure's page of the reference, in Markdown. The manual and the window's help both show it."""

from __future__ import annotations

import inspect
from collections.abc import Iterable, Sequence

from labrc.commands.options import parameter_help
from labrc.runfile.declarations import Table


def markdown_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """A table in Markdown, or "" if there are no rows."""
    lines = ["| " + " | ".join(cell.replace("|", "\\|") for cell in row) + " |" for row in (header, *rows)]
    return "\n".join([lines[0], "|---" * len(header) + "|", *lines[1:]]) if len(lines) > 1 else ""


def procedure_page(name: str, procedure: type) -> str:
    """A procedure's page in Markdown: what it does, its parameters, its results and its tables.

    An ordinary PyMeasure procedure has only the first two.
    """
    bench, results = getattr(procedure, "default_bench", None), getattr(procedure, "results", ())
    tables = [
        (f"`{table.name or key}`", ", ".join(f"{c} ({unit})" if unit else c for c, unit in table.units.items()))
        for key, table in inspect.getmembers(procedure, lambda member: isinstance(member, Table))
    ]
    parts = [
        f"## {name}",
        inspect.cleandoc(procedure.__doc__ or ""),
        f"Simulated bench: `{bench}`." if bench else "",
        markdown_table(("Flag", "Meaning"), ((f"`{flag}`", about) for flag, about in parameter_help(procedure))),
        markdown_table(("Result", "Unit", "Meaning"), ((f"`{r.name}`", r.unit, r.about) for r in results)),
        markdown_table(("Table", "Columns"), tables),
    ]
    return "\n\n".join(filter(None, parts))
