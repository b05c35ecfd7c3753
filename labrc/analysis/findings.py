"""What an analysis gives back, and the checks of what it is given."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.errors import Refused, unknown

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Columns = dict[str, NDArray[Any]]

BOLTZMANN = 8.617333262e-5  # eV/K


@dataclass
class Findings:
    """The figures of merit, and the tables behind their plots. A figure that the data do not show is NaN."""

    results: dict[str, Any]
    tables: dict[str, Columns] = field(default_factory=dict)


def as_columns(**arrays: ArrayLike) -> list[Floats]:
    """The arrays as flat columns of numbers. They must be equally long; a single number stands for every row."""
    columns = {}
    for name, values in arrays.items():
        try:
            columns[name] = np.asarray(values, np.float64)
        except (TypeError, ValueError) as error:
            raise Refused(f"{name} must be numbers, with NaN for a missing one.") from error
    sizes = {name: values.size for name, values in columns.items() if values.ndim}
    if len(set(sizes.values())) > 1:
        lengths = ", ".join(f"{name} has {size:,}" for name, size in sizes.items())
        raise Refused(f"Give one value of each for every reading: {lengths}.")
    rows = max(sizes.values(), default=1)
    return [values.ravel() if values.ndim else np.broadcast_to(values, rows) for values in columns.values()]


def require_above(name: str, value: float | None, least: float = 0.0) -> None:
    """Refuse a setting that is given, but is not a finite number above `least`."""
    if value is not None and not least < value < math.inf:
        raise Refused(f"{name} must be a number above {least:g}, not {value:g}.", parameter=name)


def require_choice(name: str, value: str, choices: Collection[str]) -> None:
    if value not in choices:
        raise unknown(name.replace("_", " "), value, choices, parameter=name)


def stack_tables(tables: Sequence[Columns]) -> Columns:
    """Tables with the same columns, one below the other."""
    return {name: np.concatenate([table[name] for table in tables]) for name in (tables[0] if tables else ())}


def table_of_rows(rows: Sequence[dict[str, Any]]) -> Columns:
    return {name: np.array([row[name] for row in rows]) for name in (rows[0] if rows else ())}


def stretches(labels: NDArray[Any]) -> tuple[Indices, Indices]:
    """The first row of each stretch of equal labels, and the row after its last."""
    changes = np.flatnonzero(labels[1:] != labels[:-1]) + 1
    return (np.r_[0, changes], np.r_[changes, len(labels)]) if len(labels) else (changes, changes)
