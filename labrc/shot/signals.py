"""Columns of samples that need not fit in memory: they are read, or worked out, a slice at a time."""

from __future__ import annotations

import math
import mmap
import operator
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin
from numpy.typing import ArrayLike, DTypeLike, NDArray

from labrc.errors import Refused

BLOCK = 1 << 16  # samples that are handled at a time
IN_MEMORY = 1 << 22  # up to so many values are kept as plain arrays


def stretches(first: int, stop: int, size: int = BLOCK) -> Iterator[tuple[int, int]]:
    """Cut the rows from `first` up to `stop` into blocks of at most `size`, and give each as (first, stop)."""
    return ((start, min(start + size, stop)) for start in range(first, stop, size))


class Signal(NDArrayOperatorsMixin):
    """A column of `length` samples that is read or computed a slice at a time, and so need not fit in memory.

    `function(first, stop)` gives the samples from `first` up to `stop`, and must always give the same ones.

    A slice, as in `signal[1000:2000]`, is a plain array. Arithmetic with numbers and other signals, as in
    `0.5 * signal + 0.1`, gives another signal and computes nothing yet. `min`, `max`, `sum`, `mean`, `any` and `all` go
    block by block. For anything else it stands in for an array by loading all of itself.

    rate: its samples per second, if it has a rate of its own, as a sound file has.
    """

    def __init__(
        self,
        function: Callable[[int, int], ArrayLike],
        length: int,
        *,
        rate: float | None = None,
        dtype: DTypeLike = np.float64,
        row_shape: tuple[int, ...] = (),
    ) -> None:
        if not (callable(function) and length >= 0 and math.isfinite(length) and length == int(length)):
            raise Refused("A Signal needs a function(first, stop) that gives its samples, and their whole number.")
        self._function, self.rate, self.dtype = function, rate, np.dtype(dtype)
        self.shape = (int(length), *row_shape)

    @staticmethod
    def of(values: Any) -> Signal:
        """A signal that reads slices of anything that has them, such as a memory map or an HDF5 dataset."""

        def read(first: int, stop: int) -> NDArray[Any]:
            block = np.array(values[first:stop])
            _release_pages(values)
            return block

        return Signal(read, len(values), dtype=values.dtype, row_shape=values.shape[1:])

    @staticmethod
    def constant(value: Any, length: int) -> Signal:
        return _Constant(value, length)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return self.shape[0]

    def __bool__(self) -> bool:
        raise ValueError("A Signal is neither true nor false. Use its any() or all().")

    def __repr__(self) -> str:
        return f"<Signal of {len(self):,} samples; take a slice of it>"

    def __getitem__(self, rows: Any) -> Any:
        if isinstance(rows, tuple) and rows and isinstance(rows[0], slice):
            return self[rows[0]][(slice(None), *rows[1:])]
        if isinstance(rows, int | np.integer):
            row = range(len(self))[rows]
            return self._read(row, row + 1)[0]
        if not isinstance(rows, slice):
            return np.asarray(self)[rows]
        chosen = range(len(self))[rows]
        if chosen.step == 1 and 0 < len(chosen) <= 16 * BLOCK:
            return self._read(chosen.start, chosen.stop)
        values = np.empty((len(chosen), *self.shape[1:]), self.dtype)
        step, direction = abs(chosen.step), 1 if chosen.step > 0 else -1
        for first, stop in stretches(0, len(chosen), max(16 * BLOCK // step, 1)):
            part = chosen[::direction][first:stop]
            values[::direction][first:stop] = self._read(part[0], part[-1] + 1)[::step]
        return values

    def blocks(self, size: int = 4 * BLOCK) -> Iterator[NDArray[Any]]:
        """All of it in order, as arrays of `size` samples. The last may be shorter."""
        return (self[first:stop] for first, stop in stretches(0, len(self), size))

    def __iter__(self) -> Iterator[Any]:
        return (value for block in self.blocks() for value in block)

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[:], dtype)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        alike = all(each.shape == self.shape if isinstance(each, Signal) else np.isscalar(each) for each in inputs)
        if any(isinstance(each, Signal) for each in options.get("out", ())):  # as in `signal *= 2`
            del options["out"]
        if method != "__call__" or options or not alike or ufunc.nout != 1 or ufunc.signature:
            return getattr(ufunc, method)(
                *(each[:] if isinstance(each, Signal) else each for each in inputs), **options
            )

        def read(first: int, stop: int) -> Any:
            return ufunc(*(each[first:stop] if isinstance(each, Signal) else each for each in inputs))

        rates = {each.rate for each in inputs if isinstance(each, Signal)} - {None}
        if len(rates) > 1:
            raise Refused("These signals have different rates, so their samples do not belong together.")
        return Signal(read, len(self), rate=next(iter(rates), None), dtype=read(0, 0).dtype, row_shape=self.shape[1:])

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not hasattr(np.ndarray, name):
            raise AttributeError(name)
        return getattr(self[:], name)

    def min(self, *arguments: Any, **options: Any) -> Any:
        return self._reduced("min", arguments, options)

    def max(self, *arguments: Any, **options: Any) -> Any:
        return self._reduced("max", arguments, options)

    def sum(self, *arguments: Any, **options: Any) -> Any:
        return self._reduced("sum", arguments, options)

    def any(self, *arguments: Any, **options: Any) -> Any:
        return self._reduced("any", arguments, options)

    def all(self, *arguments: Any, **options: Any) -> Any:
        return self._reduced("all", arguments, options)

    def mean(self, *arguments: Any, **options: Any) -> Any:
        if _given(arguments, options):
            return self[:].mean(*arguments, **options)
        return np.sum([block.sum(dtype=float) for block in self.blocks()]) / self.size

    def _reduced(self, how: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        if _given(arguments, options):
            return getattr(self[:], how)(*arguments, **options)
        return self._over_all(how)

    def _over_all(self, how: str) -> Any:
        reduce = operator.methodcaller(how)
        return reduce(np.array([reduce(block) for block in self.blocks()]))

    def _read(self, first: int, stop: int) -> NDArray[Any]:
        values = np.asarray(self._function(first, stop))
        if values.shape != (wanted := (stop - first, *self.shape[1:])) or values.dtype.kind not in "biuf":
            raise Refused(
                f"The function of a Signal gave {values.dtype} of shape {values.shape} for samples {first:,} to "
                f"{stop:,}. It must give real numbers, of shape {wanted}."
            )
        return values.astype(self.dtype, copy=False)


class _Constant(Signal):
    def __init__(self, value: Any, length: int) -> None:
        self._value = np.asarray(value)[()]
        super().__init__(lambda first, stop: np.full(stop - first, value), length, dtype=self._value.dtype)

    def _over_all(self, how: str) -> Any:
        return self._value.sum() * len(self) if how == "sum" else getattr(self._value, how)()


def _given(arguments: tuple[Any, ...], options: dict[str, Any]) -> bool:
    return any(each is not None for each in (*arguments, *options.values()))


def _release_pages(values: Any) -> None:
    """Release the pages of a memory map that have been read, which would otherwise count as this program's memory."""
    mapped, advice = getattr(values, "_mmap", None), getattr(mmap, "MADV_DONTNEED", None)
    if mapped is not None and advice is not None and values.mode != "c":
        mapped.madvise(advice)
