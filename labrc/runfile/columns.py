"""A table of a run file, as users see it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from numpy.typing import NDArray

from labrc.common.text import format_count, html_table
from labrc.errors import unknown
from labrc.runfile.contents import MemoryTable
from labrc.runfile.hdf5 import StoredTable
from labrc.runfile.indexed import IndexedTable
from labrc.runfile.sample_table import SampleTable

if TYPE_CHECKING:
    import pandas

    _Table = Mapping[str, NDArray[Any]]
else:

    class _Table(Mapping, dict):
        """A read-only mapping that is also a `dict`, since only then does `pandas.DataFrame(table)` find its columns.

        The underlying dict is empty, so whatever would use or change it is turned off.
        """

        __setitem__ = __delitem__ = __or__ = __ror__ = __ior__ = None
        clear = copy = pop = popitem = setdefault = update = None

        def __reduce__(self):
            return dict, (list(self.items()),)


class DerivedTable(Protocol):
    """A table whose columns are worked out from stored ones."""

    rows: int
    units: dict[str, str]
    names: list[str]

    def read(self, name: str, rows: slice = ...) -> NDArray[Any]: ...


class Columns(_Table):
    """A table of a run, as a mapping from column names to arrays. A column is read when it is asked for."""

    def __init__(
        self, table: MemoryTable | StoredTable | IndexedTable | SampleTable | DerivedTable, name: str = ""
    ) -> None:
        self._table, self.name = table, name

    @property
    def rows(self) -> int:
        return self._table.rows

    @property
    def units(self) -> Mapping[str, str]:
        return self._table.units

    def read(self, name: str, start: int | None = None, stop: int | None = None) -> NDArray[Any]:
        """Some rows of a column."""
        if name not in self:
            raise KeyError(str(unknown("column", name, self)))
        return self._table.read(name, slice(start, stop))

    def to_pandas(self) -> pandas.DataFrame:
        """The table as a pandas DataFrame.

        A column of vectors becomes the columns `name[0]`, `name[1]` and so on. The units are in `attrs["units"]`.
        """
        from labrc.common.frames import data_frame

        return data_frame(self, self.units)

    def __repr__(self) -> str:
        return f"<Table {self.name!r} of {format_count(self.rows, 'row')}: {', '.join(self._headings())}>"

    def _repr_html_(self) -> str:
        names = self._headings()
        caption = f"{self.name}: {format_count(self.rows, 'row')}"
        return html_table(caption, list(names), self.rows, lambda heading, rows: self._table.read(names[heading], rows))

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        """Show only the summary in IPython, which would otherwise read every column to print it as a dict."""
        printer.text(repr(self))

    def _headings(self) -> dict[str, str]:
        return {f"{name} ({unit})" if (unit := self.units.get(name)) else name: name for name in self}

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self.read(name)

    def __contains__(self, name: object) -> bool:
        return name in self._table.names

    def __iter__(self) -> Iterator[str]:
        return iter(self._table.names)

    def __len__(self) -> int:
        return len(self._table.names)
