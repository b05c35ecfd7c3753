"""Numbers and tables as text for people. Only here do units get prefixes.

Pint could choose the prefixes, but loading it takes 0.25 s, which is longer than the whole of `labrc show`.
"""

from __future__ import annotations

import html
import json
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

_PREFIXES = dict(zip(range(-15, 12, 3), ("f", "p", "n", "µ", "m", "", "k", "M", "G"), strict=True))
_PREFIXED_UNITS = ("A", "V", "A/s", "V/s", "S", "s", "Hz", "W", "B", "ohm", "Ω")
_MOST_ITEMS = 12
_ROWS_SHOWN = 5  # at each end of a long table


def format_count(number: int, noun: str) -> str:
    """A number with its noun, as in "1 shot" or "2,000 shots"."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def format_duration(seconds: float) -> str:
    """A time in the unit that suits it, as in "20 ms" or "3.5 h"."""
    for unit, size in (("days", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:.1f} {unit}"
    return format_quantity(seconds, "s", digits=3)


def format_quantity(value: Any, unit: str = "", digits: int = 4) -> str:
    """A number with its unit and an SI prefix, as in "12.5 nA". Lists, dicts and text also come on one line."""
    if isinstance(value, dict | list | tuple):
        labelled = value.items() if isinstance(value, dict) else [(None, item) for item in value]
        items = [("" if key is None else f"{key}: ") + format_quantity(item, unit, digits) for key, item in labelled]
        text = ", ".join(items[:_MOST_ITEMS]) + (f", ... ({len(items)} in all)" if len(items) > _MOST_ITEMS else "")
        return text if isinstance(value, dict) else f"[{text}]"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if not isinstance(value, int | float):
        return "none" if value is None else str(value)
    if unit == "s" and 1e4 <= value < math.inf:
        return format_duration(value)
    if unit in _PREFIXED_UNITS and value and math.isfinite(value) and not (unit == "s" and value >= 1):
        rounded = float(f"{value:.{digits}g}")
        power = min(max(3 * math.floor(math.log10(abs(rounded)) / 3), -15), 9)
        return f"{rounded / 10**power:.{max(digits, 3)}g} {_PREFIXES[power]}{unit}"
    return (f"{value:,}" if isinstance(value, int) else f"{value:.{digits}g}") + (f" {unit}" if unit else "")


def strict_json(value: Any) -> str:
    """The value as JSON that any parser takes: NaN and the infinities become null."""
    return json.dumps(json.loads(json.dumps(value), parse_constant=lambda _: None), indent=2)


def print_table(rows: Iterable[Sequence[str]], title: str = "") -> None:
    """Print rows of text in aligned columns. Brackets in the text are printed as they are, and not read as markup."""
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 200
    table = Table.grid(padding=(0, 2), pad_edge=True)
    rows = list(rows)
    for column in range(max(map(len, rows), default=0)):
        is_last = column == max(map(len, rows)) - 1
        table.add_column(overflow="fold", style="bold" if column == 0 else "", max_width=None if is_last else 44)
    for row in rows:
        table.add_row(*row)
    if title:
        console.print(title, soft_wrap=True)
    with console.capture() as capture:
        console.print(table)
    for line in capture.get().splitlines():
        print(line.rstrip())


def html_table(caption: str, names: Sequence[str], length: int, read: Callable[[str, slice], Any]) -> str:
    """The first and last rows of a table, for a notebook. `read(name, rows)` gives some rows of a column."""
    parts = [slice(0, length)] if length <= 2 * _ROWS_SHOWN else [slice(0, _ROWS_SHOWN), slice(-_ROWS_SHOWN, None)]
    rows: list[Sequence[str]] = []
    for part in parts:
        rows += [["…"] * len(names)] if rows else []
        rows += zip(
            *([format_quantity(value, digits=6) for value in read(name, part).tolist()] for name in names), strict=True
        )
    return html_rows(caption, rows, names)


def html_rows(caption: str, rows: Iterable[Sequence[str]], header: Sequence[str] = ()) -> str:
    """Rows of text as an HTML table for a notebook. The text is escaped, so none of it is read as HTML."""

    def line(tag: str, cells: Sequence[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line("td", row) for row in rows)
    return f"<p><b>{html.escape(caption)}</b></p><table>{line('th', header) if header else ''}{body}</table>"
