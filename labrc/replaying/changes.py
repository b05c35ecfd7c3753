"""How the outcome of a run differs from another's, in words. A tolerance is a share of the values."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from labrc.hardware.serials import entries_in, is_serial
from labrc.runfile.run import Columns, Run

_BLOCK_BYTES = 8 << 20


def changes(old: Run, new: Run, tolerance: float = 1e-6) -> list[str]:
    """A phrase for each way in which the results and tables of `new` differ from those of `old`.

    A result, table or column that the procedure has gained since is no change.
    """
    gained = {result.name for result in new.declared_results} - {result.name for result in old.declared_results}
    results = {name: value for name, value in new.results.items() if name in old.results or name not in gained}
    return [*changed_results(old.results, results, tolerance), *_lost(old, new), *changed_tables(old, new, tolerance)]


def _lost(old: Run, new: Run) -> Iterator[str]:
    """A phrase for each table with rows, and each of its columns, that `old` has and `new` lacks."""
    for name in (name for name in old.own_tables if old.table(name).rows):
        if name in new.own_tables:
            columns = set(new.table(name))
            yield from (f"column {each!r} of table {name!r} is gone" for each in old.table(name) if each not in columns)
        else:
            yield f"table {name!r} is gone"


def changed_results(old: Any, new: Any, tolerance: float, name: str = "") -> Iterator[str]:
    """A phrase for each result that differs, at any depth of lists and dicts."""
    if isinstance(old, dict) and isinstance(new, dict):
        for key in {**old, **new}:
            yield from changed_results(old.get(key), new.get(key), tolerance, f"{name}.{key}" if name else key)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        for index, pair in enumerate(zip(old, new, strict=True)):
            yield from changed_results(pair[0], pair[1], tolerance, f"{name}[{index}]")
    elif isinstance(old, float) and isinstance(new, float):
        if not (math.isclose(old, new, rel_tol=tolerance) or (math.isnan(old) and math.isnan(new))):
            yield f"{name} was {old!r} and is now {new!r}"
    elif old != new:
        yield f"{name} was {old!r} and is now {new!r}"


def changed_tables(old: Run, new: Run, tolerance: float, *, whole: bool = True) -> Iterator[str]:
    """The first changed column of each of the procedure's tables. Unless `whole`, only rows that both have count."""
    for name in [name for name in old.own_tables if name in new.own_tables]:
        before, after = old.table(name), new.table(name)
        if whole and before.rows != after.rows:
            yield f"table {name!r} had {before.rows} rows and now has {after.rows}"
            continue
        rows = min(before.rows, after.rows)
        for column in [column for column in before if column in after] if rows else ():
            if not _alike(before, after, column, rows, tolerance):
                yield f"column {column!r} of table {name!r} has other values"
                break


def _alike(before: Columns, after: Columns, column: str, rows: int, tolerance: float) -> bool:
    """Whether the first rows differ by no more than a share of the largest old value. They are read in blocks."""
    step = max(1, _BLOCK_BYTES // max(8, before.read(column, 0, 1).nbytes))
    size = largest_change = 0.0
    for start in range(0, rows, step):
        old, new = (table.read(column, start, min(start + step, rows)) for table in (before, after))
        if old.shape != new.shape or "O" in (old.dtype.kind, new.dtype.kind):
            if not np.array_equal(old, new):
                return False
            continue
        old, new = (values.astype(np.result_type(values, float), copy=False) for values in (old, new))
        finite = np.isfinite(old) & np.isfinite(new)
        if not np.array_equal(old[~finite], new[~finite], equal_nan=True):
            return False
        size = max(size, np.abs(old[finite]).max(initial=0))
        largest_change = max(largest_change, np.abs(new[finite] - old[finite]).max(initial=0))
    return bool(largest_change <= tolerance * size)


def changed_instruments(then: Mapping[str, Any], now: Mapping[str, Any]) -> Iterator[str]:
    """Each model or serial number that the instruments gave then, at any depth of their identities, and do not now."""
    for name, identity in then.items():
        found = dict(entries_in(now.get(name, {})))
        for label, was in entries_in(identity):
            telling = was not in (None, "") and (is_serial(label) or label.endswith("model"))
            if telling and str(was) != str(found.get(label)):
                yield f"Instrument {name!r} had the {label} {was!r} in this run, and now has {found.get(label)!r}."
