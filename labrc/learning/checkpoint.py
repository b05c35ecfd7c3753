"""Reading a file of `torch.save` as dicts and NumPy arrays, without PyTorch and without running code from it.

Such a file is a pickle, which may call any function that it names. Here each name that a state dict needs stands for a
function of this module that only builds data, and any other name ends the reading.
"""

from __future__ import annotations

import io
import math
import pickle
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.learning.pickle_check import check_pickle
from labrc.learning.surrogate import MAX_BYTES, open_archive

ZIP_MAGIC = b"PK\x03\x04"
OLD_TORCH_MAGIC = (
    b"\x80\x02\x8a\nl\xfc\x9cF\xf9 j\xa8P\x19."  # the pickled number that opens the form before PyTorch 1.6
)

_STORAGES = {"Float": "<f4", "Double": "<f8", "Half": "<f2", "Long": "<i8", "Int": "<i4", "Byte": "u1", "Bool": "?"}


class _Dict(dict[Any, Any]):
    """An OrderedDict, without the attributes that PyTorch hangs on it."""

    def __setstate__(self, _state: Any) -> None: ...


class _Dtype:
    """Stands in for a pickled NumPy dtype, and keeps only its code and byte order.

    NumPy's own types trust their pickled state, so they are not given it.
    """

    def __init__(self, code: str, *_: Any) -> None:
        self.code = code
        self.order: Any = "="

    def __setstate__(self, state: Any) -> None:
        self.order = state[1]

    def numbers(self, raw: Any) -> NDArray[Any] | None:
        kind = np.dtype(self.code)
        return np.frombuffer(raw, kind.newbyteorder(self.order)) if kind.kind in "biuf" else None


class _Array:
    """Stands in for a pickled NumPy array. Only numbers are kept; `np.asarray` gives them."""

    def __init__(self, *_: Any) -> None:
        self.values: Any = None

    def __setstate__(self, state: Any) -> None:
        _, shape, dtype, fortran, raw = state
        if (flat := dtype.numbers(raw)) is not None:
            self.values = flat.reshape(shape, order="F" if fortran else "C")

    def __array__(self, dtype: Any = None, copy: Any = None) -> NDArray[Any]:
        return np.array(self.values, dtype)


def _scalar(dtype: _Dtype, raw: bytes) -> Any:
    values = dtype.numbers(raw)
    return None if values is None else values.item()


def _tensor(storage: NDArray[Any], offset: int, shape: Any, strides: Any, *_: Any) -> NDArray[Any]:
    if math.prod(map(int, shape)) > storage.size:
        raise ValueError("a tensor is larger than its storage")
    size = storage.itemsize
    return np.ndarray(shape, storage.dtype, storage, int(offset) * size, [int(stride) * size for stride in strides])


def _first(value: Any = None, *_: Any) -> Any:
    return value


_NAMES: dict[str, Any] = {
    "collections.OrderedDict": _Dict,
    "_codecs.encode": lambda text, _encoding: text.encode("latin1"),
    "__builtin__.bytes": lambda: b"",
    "numpy.dtype": _Dtype,
    "numpy.ndarray": _Array,
    "numpy.core.multiarray._reconstruct": _Array,
    "numpy.core.multiarray.scalar": _scalar,
    "torch.Size": _first,
    "torch.device": _first,
    "torch._utils._rebuild_parameter": _first,
    "torch._utils._rebuild_tensor_v2": _tensor,
    **{f"torch.{name}Storage": code for name, code in _STORAGES.items()},
}


class _Reader(pickle.Unpickler):
    """An unpickler that builds only data, and refuses every name that is not in `_NAMES`.

    Tensors are views of `storages`, which are filled once the pickle has been read.
    """

    def __init__(self, file: io.BytesIO) -> None:
        check_pickle(file)
        super().__init__(file, encoding="latin1")
        self.storages: dict[str, NDArray[Any]] = {}
        self._room = MAX_BYTES

    def find_class(self, module: str, name: str) -> Any:
        if (known := f"{module.replace('numpy._core', 'numpy.core')}.{name}") not in _NAMES:
            raise Refused(f"It asks to run {known}, and labrc runs no code from a file.")
        return _NAMES[known]

    def persistent_load(self, pid: Any) -> NDArray[Any]:
        kind, code, key, _device, count = pid[:5]
        if kind != "storage" or code not in _STORAGES.values():
            raise Refused("It holds a whole Python object, and labrc runs no code from a file.")
        if key not in self.storages:
            self._room -= int(count) * np.dtype(code).itemsize
            if self._room < 0:
                raise Refused(f"Its tensors take more than {MAX_BYTES / 1e6:g} MB.")
            self.storages[key] = np.zeros(int(count), code)
        return self.storages[key]

    def fill(self, key: str, raw: bytes) -> None:
        storage = self.storages.pop(key)
        storage[:] = np.frombuffer(raw, storage.dtype, storage.size)


def read_checkpoint(data: bytes) -> Any:
    """Read the bytes of a `torch.save` file, and return what was saved in it.

    It raises `Refused` with a reason, to which the caller adds the file's name and a remedy.
    """
    if not data.startswith((ZIP_MAGIC, OLD_TORCH_MAGIC)):
        raise Refused("It was not written by torch.save.")
    try:
        return _read_zip(data) if data.startswith(ZIP_MAGIC) else _read_old(io.BytesIO(data))
    except Refused:
        raise
    except Exception as error:  # a broken pickle can raise anything
        raise Refused(f"It is damaged or cut short ({type(error).__name__}: {error}).") from error


def _read_zip(data: bytes) -> Any:
    with open_archive(data) as archive:
        roots = [name.removesuffix("data.pkl") for name in archive.namelist() if name.endswith("/data.pkl")]
        if not roots:
            raise Refused("It is a zip file, but not one that torch.save wrote.")
        reader = _Reader(io.BytesIO(archive.read(f"{roots[0]}data.pkl")))
        saved = reader.load()
        for key in list(reader.storages):
            reader.fill(key, archive.read(f"{roots[0]}data/{key}"))
    return saved


def _read_old(file: io.BytesIO) -> Any:
    for _header in ("magic number", "version", "system"):
        _Reader(file).load()
    reader = _Reader(file)
    saved = reader.load()
    for key in _Reader(file).load():
        file.seek(8, io.SEEK_CUR)  # the count, which the pickle gave already
        reader.fill(key, file.read(reader.storages[key].nbytes))
    if reader.storages:
        raise ValueError("a tensor has no data")
    return saved
