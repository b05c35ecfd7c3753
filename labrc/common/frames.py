"""Turning columns into a pandas table. It is a module of its own because pandas is slow to load."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pandas
from numpy.typing import NDArray


def data_frame(columns: Mapping[str, NDArray[Any]], units: Mapping[str, str] | None = None) -> pandas.DataFrame:
    """Columns as a pandas DataFrame.

    A column of vectors becomes the columns `name[0]`, `name[1]` and so on. The units are in `attrs["units"]`.
    """
    flat: dict[str, NDArray[Any]] = {}
    for name, values in columns.items():
        flat |= {name: values} if values.ndim == 1 else {f"{name}[{i}]": part for i, part in enumerate(values.T)}
    frame = pandas.DataFrame(flat)
    frame.attrs["units"] = dict(units or {})
    return frame
