"""Reading columns of samples: from a finished file, or from the places that the journal gives for their blocks."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile.block_index import BlockIndex
from labrc.runfile.blocks import MissingBlock
from labrc.runfile.hdf5 import Hdf5Reader
from labrc.runfile.sample_datasets import SAMPLES_GROUP, STATUS
from labrc.shot.signals import Signal


class StoredSamples:
    """Reads a run's columns of samples as signals. It holds no file open. `path()` gives where the run is now."""

    def __init__(self, path: Callable[[], Path], run_id: str, source: Hdf5Reader | BlockIndex) -> None:
        self._path, self._run_id = path, run_id
        self._file = source if isinstance(source, Hdf5Reader) else None
        self._blocks = None if isinstance(source, Hdf5Reader) else source

    def signals(self, lengths: Mapping[str, int]) -> dict[str, Signal]:
        """A signal of the first `lengths[name]` rows of each column, leaving out those that the run does not have."""
        if self._blocks is not None:
            found = {name: self._blocks[name].like for name in lengths if name in self._blocks}
            kinds = {name: (block.dtype, tuple(block.row_shape)) for name, block in found.items()}
        else:
            with self._finished_file().opened() as file:
                datasets = {name: file.get(f"{SAMPLES_GROUP}/{name}") for name in lengths}
                kinds = {name: (each.dtype, each.shape[1:]) for name, each in datasets.items() if each is not None}
        return {
            name: Signal(partial(self._read, name, *kind), lengths[name], dtype=kind[0], row_shape=kind[1])
            for name, kind in kinds.items()
        }

    def readings(self, shot: int, names: list[str], count: int) -> tuple[dict[str, Signal], dict[str, Signal]]:
        """A shot's readings of these terminals, and the status of those that have a flag."""
        found = self.signals({f"{shot}/{name}{ending}": count for name in names for ending in ("", STATUS)})
        raw, status = (
            {name: found[key] for name in names if (key := f"{shot}/{name}{ending}") in found}
            for ending in ("", STATUS)
        )
        return raw, status

    def _read(self, column: str, dtype: Any, row_shape: tuple[int, ...], first: int, stop: int) -> NDArray[Any]:
        values: NDArray[Any]
        if self._blocks is not None and self._file is None:
            with suppress(MissingBlock):  # the journal goes when the run ends, and a rebuilt file has other places
                values = np.zeros((stop - first, *row_shape), dtype)
                self._blocks[column].read_into(values, first, self._path())
                return values
        with self._finished_file().opened() as file:
            if file.attrs["id"] != self._run_id:
                raise self._gone()
            values = file[SAMPLES_GROUP][column][first:stop]
        if len(values) < stop - first and not column.endswith(STATUS):
            raise self._gone()
        return values if len(values) == stop - first else np.pad(values, (0, stop - first - len(values)))

    def _finished_file(self) -> Hdf5Reader:
        if self._file is None:
            with suppress(Refused):
                file = Hdf5Reader(self._path())
                self._file = file if file.facts.get("status") != "running" else None
        if self._file is None:
            raise self._gone()
        return self._file

    def _gone(self) -> Refused:
        return Refused(f"{self._path()} holds these samples, and it has been moved, changed or removed. Put it back.")
