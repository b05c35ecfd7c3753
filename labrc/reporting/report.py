"""What a procedure and `labrc analyse` share, so that both show the same results and plots."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from labrc.runfile.declarations import Plot, Result, Table

if TYPE_CHECKING:
    from labrc.analysis.findings import Findings

VERDICT = (Result("verdict"), Result("reason"))


class Report:
    """The tables, results and plots of one analysis. A procedure lists it before `labrc.Procedure` among its bases.

    The procedure records its readings in the report's first table, and at the end calls `publish`.
    """

    results: tuple[Result, ...] = ()
    plots: tuple[Plot, ...] = ()

    def publish(self: Any, findings: Findings) -> None:
        """Record the tables of an analysis and report its results. Call it once for each run."""
        tables = self.tables()
        for name, columns in findings.tables.items():
            if len(next(iter(columns.values()), ())):
                self.record(tables[name], **columns)
        self.report(**findings.results)

    @classmethod
    def declared_tables(cls) -> dict[str, Table]:
        members = [value for owner in reversed(cls.__mro__) for value in vars(owner).values()]
        return {member.name: member for member in members if isinstance(member, Table)}
