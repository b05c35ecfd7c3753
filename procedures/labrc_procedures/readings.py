"""Table columns and plots for whichever terminals are read, for the procedures that run on any bench."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

from numpy.typing import NDArray

from labrc import Bench, Line, Refused, Response, Table
from labrc.errors import unknown
from labrc.figures import reading_name


class ReadingColumns:
    """A column of readings for each terminal, and a column `in_compliance` for each that has a compliance.

    A single terminal gets plain names, such as `current` and `in_compliance`. Several get `e2_current` and so on.

    taken:        names that the table already uses.
    always_named: whether even a single terminal's columns bear its name.
    vectors:      whether a terminal may read vectors.
    """

    def __init__(
        self,
        bench: Bench,
        names: Sequence[str],
        *,
        taken: Collection[str] = (),
        always_named: bool = False,
        vectors: bool = False,
    ) -> None:
        for name in names:
            if name not in bench.terminals:
                raise unknown("terminal", name, bench.terminals, parameter="read")
            if bench.terminals[name].width > 1 and not vectors:
                raise Refused(f"Terminal {name!r} is a vector, which this procedure cannot plot.", parameter="read")
        self.terminals = {name: bench.terminals[name] for name in names}
        forces_current = any(terminal.force == "current" for terminal in bench.terminals.values())
        words = {"A": "current", "V": "voltage" if forces_current else "output"}

        def column(name: str, word: str) -> str:
            return word if len(names) == 1 and not always_named and word not in taken else f"{name}_{word}"

        self.values = {name: column(name, words[terminal.unit]) for name, terminal in self.terminals.items()}
        limited = [name for name, terminal in self.terminals.items() if terminal.is_driven and terminal.compliance]
        self.marks = {name: column(name, "in_compliance") for name in limited}

    @property
    def units(self) -> dict[str, str]:
        """The unit of each column, for a `Table`."""
        readings = {column: self.terminals[name].unit for name, column in self.values.items()}
        return readings | dict.fromkeys(self.marks.values(), "")

    def lines(self, table: Table, x: str, by: str | None = None, title: str = "", **more: Any) -> list[Line]:
        """A plot of the currents and one of the voltages, where there are any. `more` is passed to each `Line`."""
        groups = [[name for name, terminal in self.terminals.items() if terminal.unit == unit] for unit in ("A", "V")]
        return [
            Line(
                table,
                x,
                tuple(map(self.values.__getitem__, names)),
                by,
                title,
                marks=tuple(self.marks.get(name, "") for name in names),
                y_name=reading_name(names, self.terminals[names[0]].unit),
                labels={self.values[name]: name for name in names} if len(names) > 1 else {},
                **more,
            )
            for names in groups
            if names
        ]

    def of(self, response: Response) -> dict[str, NDArray[Any]]:
        """The columns of this response. A reading in compliance is kept and marked, and a clipped one is NaN."""
        marks = {column: response.in_compliance[name] for name, column in self.marks.items()}
        return {column: response.unclipped(name) for name, column in self.values.items()} | marks

    def flagged(self, response: Response) -> int:
        """How many of these readings were clipped or in compliance."""
        return sum(int(response.flags[name].sum()) for name in self.terminals)
