"""Where the readings of a long sampled shot go on a bench that has no run file."""

from __future__ import annotations

import os
import tempfile
import weakref
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from labrc.runfile.blocks import read_from
from labrc.shot.response import Response
from labrc.shot.signals import Signal


class Spill:
    """Keeps the readings of a long shot in temporary files, which are deleted when the response is no longer used."""

    def __init__(self) -> None:
        self._raw: dict[str, _Column] = {}
        self._status: dict[str, _Column] = {}

    def readings(self, piece: Response) -> None:
        for columns, given in ((self._raw, piece.raw), (self._status, piece.status)) if len(piece) else ():
            for name, values in given.items():
                if name not in columns:
                    columns[name] = _Column(values)
                columns[name].append(values)

    def last_samples(self) -> tuple[dict[str, Signal], dict[str, Signal]]:
        raw, status = ({name: each.signal() for name, each in part.items()} for part in (self._raw, self._status))
        return raw, status


class _Column:
    def __init__(self, like: NDArray[Any]) -> None:
        self._file: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115
        self._dtype, self._row_shape, self._row_bytes, self._rows = like.dtype, like.shape[1:], like[:1].nbytes, 0
        weakref.finalize(self, self._file.close)

    def append(self, values: NDArray[Any]) -> None:
        self._file.seek(0, os.SEEK_END)
        self._file.write(np.ascontiguousarray(values, self._dtype).data)
        self._rows += len(values)

    def signal(self) -> Signal:
        return Signal(self._read, self._rows, dtype=self._dtype, row_shape=self._row_shape)

    def _read(self, first: int, stop: int) -> NDArray[Any]:
        data = read_from(self._file, first * self._row_bytes, (stop - first) * self._row_bytes)
        return data.view(self._dtype).reshape(-1, *self._row_shape)
