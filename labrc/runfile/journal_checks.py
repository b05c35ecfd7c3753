"""The contents of a journal's records, checked. Each function raises ValueError for what labrc never writes."""

from __future__ import annotations

import json
from typing import Any

import numpy as np

from labrc.runfile.blocks import Block


def checked_closing(text: bytes, length_key: str) -> dict[str, Any]:
    """The closing record, which may give the journal's length under `length_key`."""
    record = json.loads(text)
    if not (isinstance(record, dict) and isinstance(record.get(length_key, 0), int)):
        raise ValueError("this is no closing record")
    return record


def checked_layout(columns: list[Any]) -> np.dtype[Any]:
    """The type of a row, from the name, type and shape of each column."""
    layout = np.dtype([(name, dtype, tuple(shape)) for name, dtype, shape in columns])
    if not all(layout[name].base.kind in "biufcU" for name in layout.names or ()):
        raise ValueError("a column holds neither numbers nor text")
    return layout


def checked_block(body: memoryview, end: int) -> Block:
    """A block of samples, from the body of a record that ends at this position."""
    block = Block.from_record(body, end)
    counts = (block.first, block.count, block.planned, block.checksum, block.position, *block.row_shape)
    if not all(isinstance(count, int) and 0 <= count < 2**62 for count in counts):
        raise ValueError("a block has no place or size")
    if not isinstance(block.column, str) or np.dtype(block.dtype).kind not in "biufc":
        raise ValueError("a block holds no column of numbers")
    if not isinstance(block.in_run_file, bool):
        raise ValueError("a block does not say which file it is in")
    if block.count * block.row_bytes > 1 << 32:
        raise ValueError("a block is larger than any that is written")
    return block
