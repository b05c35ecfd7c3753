"""The user's own samples: a channel of a WAV file, or the rate of a table whose rows are evenly spaced."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Signal

_LOADED_BYTES = 2_000_000  # a sound up to this size is kept in the run file. A larger one is read as it is played
_JITTER = 0.05  # of a row's time, by which the times of an even table may be off, as when they were rounded


def sound_channel(path: str, channel: int | None, load: Callable[[str], bytes]) -> Signal:
    """With a full scale of 1. `channel` counts from 1, and `load` is the procedure's."""
    from labrc.files import signal_channels

    try:
        is_large = Path(path).is_file() and Path(path).stat().st_size > _LOADED_BYTES
        channels = signal_channels(path, None if is_large else load(path))
    except Refused as refusal:
        raise Refused(str(refusal), parameter="table") from None
    if (channel is None and len(channels) > 1) or (channel or 1) > len(channels):
        found = f"{len(channels)} channels" if len(channels) > 1 else "one channel"
        raise Refused(f"{path} has {found}. Choose the one to play, counted from 1.", parameter="channel")
    return channels[(channel or 1) - 1]


def even_rate(seconds: NDArray[np.float64], nearest_rate: Callable[[float], float]) -> float | None:
    """The rate of rows that last so long; None if they are not evenly spaced.

    Rounded times leave it a little open. It is then the roundest that fits them, or the instrument's if that fits too.
    """
    times = np.append(0.0, np.cumsum(seconds[:-1] if len(seconds) > 1 else seconds))
    rate = float((len(times) - 1) / times[-1])
    jitter = float(np.abs(times * rate - np.arange(len(times))).max())
    if max(jitter, abs(seconds[-1] * rate - 1) / 2) > _JITTER:
        return None
    doubt = 2 * jitter / (len(times) - 1) + 1e-9
    rates = [float(f"{rate:.{digits}g}") for digits in range(1, 13)]
    roundest = next(each for each in rates if abs(each / rate - 1) <= doubt)
    with suppress(Refused):  # the bench cannot sample
        if abs((nearest := nearest_rate(roundest)) / rate - 1) <= doubt:
            return nearest
    return roundest
