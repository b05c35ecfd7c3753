"""Preparing samples for `waveform`: reading a WAV file, finding a table's rate, and resampling."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc import Bench, Refused, Sampled, Signal

_LOADED_BYTES = 2_000_000  # a sound up to this size is kept in the run file. A larger one is read as it is played
_JITTER = 0.05  # of a row's time, by which the times of an even table may be off, as when they were rounded
_MOST_POWER_REMOVED = 0.5


def sound_channel(path: str, channel: int | None, load: Callable[[str], bytes]) -> Signal:
    """One channel of a WAV file, with a full scale of 1. `channel` counts from 1; `load` is `Procedure.load`."""
    from labrc.files import signal_channels

    try:
        is_large = Path(path).is_file() and Path(path).stat().st_size > _LOADED_BYTES
        channels = signal_channels(path, None if is_large else load(path))
    except Refused as refusal:
        raise Refused(str(refusal), parameter="table") from None
    if (channel is None and len(channels) > 1) or (channel or 1) > len(channels):
        found = f"{len(channels)} channels" if len(channels) > 1 else "one channel"
        raise Refused(f"{path} has {found}. Choose the one to play, counted from 1.", parameter="channel")
    sound = channels[(channel or 1) - 1]
    if (peak := float(abs(sound).max())) > 1:
        raise Refused(
            f"{path} peaks at {peak:.8g} times its full scale, so it would play beyond the amplitude. Normalise it to "
            "a peak of 1, and save it again.",
            parameter="table",
        )
    return sound


def at_rate(bench: Bench, own: Sampled, rate: float | None) -> Sampled:
    """The stimulus at the rate at which the bench will play it. A `rate` that the bench lacks is refused."""
    played = bench.as_played(own.resampled(rate) if rate else own)
    assert isinstance(played, Sampled)
    if rate and not math.isclose(played.rate, rate, rel_tol=1e-9):
        raise Refused(
            f"{bench.name} cannot play {rate:.12g} samples a second here. The nearest rate that it has is "
            f"{played.rate:.12g}. Give that as the rate.",
            parameter="rate",
        )
    return played


def resampling_remarks(own: Sampled, played: Sampled) -> list[str]:
    """Sentences that tell the user what resampling did to the levels.

    Raises `Refused` if it removed most of a terminal's signal.
    """
    if played is own:
        return []
    remarks = [f"It is resampled from {own.rate:.10g} to {played.rate:.10g} samples a second."]
    for name in own.varying if played.rate < own.rate else ():
        if own[name].min() == own[name].max():
            continue
        removed = max(1 - _variance(played[name]) / _variance(own[name]), 0.0)
        loss = f"removes {100 * removed:.1f} % of the signal's power on {name!r}"
        if removed > _MOST_POWER_REMOVED:
            raise Refused(
                f"Resampling from {own.rate:.10g} to {played.rate:.10g} samples a second {loss}, since that rate "
                f"carries little above {0.4 * played.rate:.4g} Hz. Play it at a higher rate, or slow the signal down.",
                parameter="table",
            )
        remarks.append(f"That {loss}.")
    return remarks


def _variance(levels: Any) -> float:
    """The variance of an array, or of a `Signal` without loading all of it."""
    return float(((levels - levels.mean()) ** 2).mean())


def even_rate(seconds: NDArray[np.float64], nearest_rate: Callable[[float], float]) -> float | None:
    """The sample rate of rows with these durations, or None if they are not evenly spaced.

    If the times were rounded, several rates fit. It takes the instrument's if that fits, and else the roundest.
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
