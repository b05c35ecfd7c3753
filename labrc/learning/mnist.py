"""The MNIST digits of LeCun, Cortes and Burges, cut as by Gaurav et al. (2022) to 24 x 24 black or white pixels."""

from __future__ import annotations

import gzip
import io
import math
import struct
import zlib
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from labrc.common.input_files import DataFile
from labrc.errors import Refused

Bytes = NDArray[np.uint8]
MNIST_SIDE, BORDER, THRESHOLD = 24, 2, 127
_MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
_SHA256 = {
    "train-images-idx3-ubyte.gz": "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
    "train-labels-idx1-ubyte.gz": "3552534a0a558bbed6aed32b30c495cca23d567ec52cac8be1a0730e8010255c",
    "t10k-images-idx3-ubyte.gz": "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
    "t10k-labels-idx1-ubyte.gz": "f7ae60f92e00ec6debd23a6088c31dbd2371eca3ffa0defaefb259924204aec6",
}
FILES = {name: DataFile("mnist", name, _MIRROR + name, sha256) for name, sha256 in _SHA256.items()}


def read_mnist(part: str, load: Callable[[DataFile], bytes], count: int) -> tuple[Bytes, Bytes]:
    """At most `count` images of "train" or "t10k", as (images, 24, 24) bits, and their labels."""
    names = f"{part}-images-idx3-ubyte.gz", f"{part}-labels-idx1-ubyte.gz"
    images, image_count = _read_idx(load(FILES[names[0]]), names[0], (MNIST_SIDE + 2 * BORDER,) * 2, count)
    labels, label_count = _read_idx(load(FILES[names[1]]), names[1], (), count)
    if image_count != label_count or labels.max() > 9:
        raise Refused(f"{names[1]} does not hold one digit for each image of {names[0]}. Fetch both again.")
    return (images[:, BORDER:-BORDER, BORDER:-BORDER] > THRESHOLD).view(np.uint8), labels


def _read_idx(packed: bytes, name: str, shape: tuple[int, ...], count: int) -> tuple[Bytes, int]:
    """The first `count` items, and how many the file has. Only those are unpacked."""
    try:
        with gzip.open(io.BytesIO(packed)) as file:
            magic, total, *sides = struct.unpack(f">{2 + len(shape)}I", file.read(8 + 4 * len(shape)))
            if magic != 0x801 + len(shape) or tuple(sides) != shape or not total:
                raise ValueError("its header is another's")
            count = min(count, total)
            items = np.frombuffer(file.read(count * math.prod(shape)), np.uint8).reshape(count, *shape)
            if count == total:
                file.read(1)  # reaching the end makes gzip test its checksum
            return items, total
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise Refused(
            f"{name} is not the gzipped MNIST file of that name ({error}). Give --data the folder that holds the four "
            f".gz files as they come from {_MIRROR}."
        ) from error
