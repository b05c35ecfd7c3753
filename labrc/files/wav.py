"""WAV files, read a slice at a time. Python's `wave` takes no floats, and SciPy loads a 24-bit file whole."""

from __future__ import annotations

import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.runfile.blocks import ReadAt
from labrc.shot.signals import Signal

WAV_STARTS = (b"RIFF", b"RIFX", b"RF64")
_INTEGERS, _FLOATS, _EXTENSIBLE = 1, 3, 0xFFFE
_UNKNOWN_SIZE = 0xFFFFFFFF  # in a file that was written to a pipe, or is over 4 GB
_MOST_CHUNKS = 1000


def wav_channels(name: str, read_at: ReadAt, size: int) -> list[Signal]:
    """The channels of a WAV file of `size` bytes, as signals with a full scale of 1.

    A file that is damaged, compressed or empty is refused.
    """

    def refusal(cause: str) -> Refused:
        return Refused(f"{name} {cause}. Save it again as an uncompressed WAV file.")

    header = read_at(0, 12).tobytes()
    order = ">" if header.startswith(b"RIFX") else "<"
    chunks = _chunks(read_at, order) if header.startswith(WAV_STARTS) and header[8:] == b"WAVE" else {}
    if b"data" not in chunks or chunks.get(b"fmt ", (0, 0))[1] < 16:
        raise refusal("is damaged, or is no WAV file")
    form = read_at(chunks[b"fmt "][0], min(chunks[b"fmt "][1], 26)).tobytes().ljust(26, b"\0")
    kind, channels, rate, _, frame, bits = struct.unpack_from(f"{order}HHIIHH", form)
    kind = struct.unpack_from(f"{order}H", form, 24)[0] if kind == _EXTENSIBLE else kind
    if kind not in (_INTEGERS, _FLOATS):
        raise refusal("is compressed")
    width = frame // max(channels, 1)
    widths = (4, 8) if kind == _FLOATS else (1, 2, 3, 4, 8)
    if not rate or frame != width * channels or width not in widths or not 0 < bits <= 8 * width:
        raise refusal("has a damaged header")
    start, length = chunks[b"data"]
    if length == _UNKNOWN_SIZE:
        stated = int.from_bytes(read_at(chunks[b"ds64"][0] + 8, 8).tobytes(), "little") if b"ds64" in chunks else 0
        length = stated or size - start
    if start + length > size:
        raise Refused(f"{name} is cut short: it has {size - start:,} of its {length:,} bytes of sound. Copy it again.")
    if length < frame:
        raise Refused(f"{name} holds no samples. Choose another file.")

    def channel(number: int) -> Signal:
        def read(first: int, stop: int) -> NDArray[np.float64]:
            data = read_at(start + first * frame, (stop - first) * frame)
            if len(data) < (stop - first) * frame:
                raise Refused(f"{name} was removed or cut short while it was in use. Put it back.")
            return _levels(np.ascontiguousarray(data.reshape(-1, channels, width)[:, number]), kind, order)

        return Signal(read, length // frame, rate=float(rate))

    return [channel(number) for number in range(channels)]


def _chunks(read_at: ReadAt, order: str) -> dict[bytes, tuple[int, int]]:
    """Where the content of each chunk starts, and its length."""
    chunks, position = dict[bytes, tuple[int, int]](), 12
    for _ in range(_MOST_CHUNKS):
        if len(head := read_at(position, 8).tobytes()) < 8:
            break
        kind, length = struct.unpack(f"{order}4sI", head)
        chunks.setdefault(kind, (position + 8, length))
        position += 8 + length + length % 2
    return chunks


def _levels(data: NDArray[np.uint8], kind: int, order: str) -> Any:
    """Decode samples into levels with a full scale of 1. `data` has the bytes of one sample in each row."""
    if data.shape[1] == 1:
        return (data[:, 0] - 128.0) / 128
    if data.shape[1] == 3:
        data = np.pad(data, ((0, 0), (1, 0) if order == "<" else (0, 1)))
    numbers = data.view(f"{order}{'f' if kind == _FLOATS else 'i'}{data.shape[1]}")[:, 0]
    return numbers.astype(float) if kind == _FLOATS else numbers / 2.0 ** (8 * data.shape[1] - 1)
