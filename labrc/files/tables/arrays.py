"""Converting between Arrow and numpy arrays.

Arrow's own conversions import pandas, which takes longer than reading a million rows.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def to_arrow(values: NDArray[Any]) -> pa.Array:
    """A numpy array of numbers or booleans as an Arrow array."""
    if values.dtype.kind == "b":
        return to_arrow(values.astype(np.uint8)).cast(pa.bool_())
    buffers = [None, pa.py_buffer(np.ascontiguousarray(values))]
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), buffers)


def to_cells(texts: Sequence[str]) -> pa.Array:
    """Texts as an Arrow array, with null for each empty one."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    buffers = [None, pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))]
    return null_unless(pa.Array.from_buffers(pa.string(), len(encoded), buffers), to_arrow(np.diff(offsets) > 0))


def null_unless(cells: pa.Array, kept: pa.Array) -> pa.Array:
    """The cells, with null wherever `kept` is false."""
    return pc.if_else(kept, cells, pa.nulls(len(cells), pa.string())) if kept.false_count else cells


def is_filled(cells: pa.Array | pa.ChunkedArray) -> NDArray[np.bool_]:
    """Whether each cell has a value, as a numpy array."""
    marks = pc.is_valid(cells).cast(pa.uint8())
    return np.from_dlpack(marks.combine_chunks() if isinstance(marks, pa.ChunkedArray) else marks) > 0


def parse_floats(cells: pa.Array) -> NDArray[np.float64]:
    """Cells as floats, with NaN where they are null. It raises `ArrowInvalid` for a cell that is no number."""
    numbers = cells.cast(pa.float64())
    values = np.frombuffer(numbers.buffers()[1], np.float64, len(numbers), 8 * numbers.offset)
    return np.where(is_filled(numbers), values, np.nan) if numbers.null_count else values
