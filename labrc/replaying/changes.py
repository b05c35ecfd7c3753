"""How the outcome of a run differs from another's, in words. A tolerance is a share of the values."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from labrc.runfile.run import CORE_TABLES, Run


def changes(old: Run, new: Run, tolerance: float = 1e-6) -> list[str]:
    return [*changed_results(old.results, new.results, tolerance), *changed_tables(old, new, tolerance)]


def changed_results(old: Any, new: Any, tolerance: float, name: str = "") -> Iterator[str]:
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
    for name in [name for name in old.tables if name in new.tables and name not in CORE_TABLES]:
        before, after = old.table(name), new.table(name)
        if whole and before.rows != after.rows:
            yield f"table {name!r} had {before.rows} rows and now has {after.rows}"
            continue
        rows = min(before.rows, after.rows)
        for column in [column for column in before if column in after] if rows else ():
            if not _alike(before.read(column, 0, rows), after.read(column, 0, rows), tolerance):
                yield f"column {column!r} of table {name!r} has other values"
                break


def _alike(old: np.ndarray, new: np.ndarray, tolerance: float) -> bool:
    if old.shape != new.shape or "O" in (old.dtype.kind, new.dtype.kind):
        return np.array_equal(old, new)
    size = np.abs(old[np.isfinite(old)]).max(initial=0)
    return bool(np.allclose(old, new, rtol=0, atol=tolerance * float(size), equal_nan=True))
