"""Levels from a file that is read a slice at a time, and the call that makes a sampled stimulus of any levels."""

from __future__ import annotations

import math
import os
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from labrc.common.quantities import to_number
from labrc.errors import Refused
from labrc.files.wav import WAV_STARTS, wav_channels
from labrc.runfile.blocks import reader_of
from labrc.shot.resampling import resampled
from labrc.shot.sampled import Sampled, checked_rate, same_rate
from labrc.shot.signals import Signal
from labrc.shot.stimulus import Sense, Until

_SUFFIXES = (".wav", ".wave", ".npy")


def sampled(
    levels: Mapping[str, Any],
    rate: Any = None,
    read: str | Iterable[str] = (),
    *,
    seconds: Any = None,
    samples: int | None = None,
    sense: Mapping[str, Sense] | None = None,
    until: Until = None,
    resample: bool = False,
) -> Sampled:
    """A stimulus that is played sample for sample, and gives one reading for each sample.

    Its range and its slew are checked whole before any of it plays. Nothing is inserted but the ramps at its two ends.

    levels:   for each terminal, in volts or amperes: one number, an array, the path of a WAV or .npy file, a memory
              map, an HDF5 dataset or a `Signal`. The last four need not fit in memory.
    rate:     samples per second. By default it is that of the WAV file.
    read:     the terminals that are read.
    seconds:  how long it lasts, if no level varies. Or give the number of `samples`.
    sense:    ranges and compliances, in place of the bench file's.
    until:    a condition, or several. The first reading that meets one ends the shot.
    resample: whether the levels may be resampled, from a file's rate to `rate` and from that to the nearest that the
              instrument has. Otherwise a rate that does not fit is refused.
    """
    if not isinstance(levels, Mapping):
        raise Refused('Give the levels by terminal, as in labrc.sampled({"e0": levels}, rate=10e3, read="e3").')
    given = {name: read_signal(values) if _is_path(values) else values for name, values in levels.items()}
    own_rates = {name: values.rate for name, values in given.items() if isinstance(values, Signal) and values.rate}
    if rate is None and not own_rates:
        raise Refused("A sampled stimulus needs its `rate`, in samples per second.", parameter="rate")
    rate = checked_rate(next(iter(own_rates.values())) if rate is None else rate)
    for name, own in own_rates.items():
        if not same_rate(own, rate):
            if not resample:
                raise Refused(
                    f"The levels for terminal {name!r} have {own:.12g} samples a second, and the rate is {rate:.12g}. "
                    "Use their own rate, or ask for them to be resampled (resample=True).",
                    parameter="rate",
                )
            given[name] = resampled(given[name], rate / own, max(round(len(given[name]) * rate / own), 1))
    count = _count(seconds, samples, rate)
    return Sampled(given, rate, read, samples=count, sense=sense, until=until, resample=resample).surveyed()


def read_signal(path: str | os.PathLike[str], channel: int | None = None) -> Signal:
    """A column of a WAV or .npy file, which is read only when it is sliced. `channel` counts from 0.

    A WAV file's full scale is 1, and the signal has its rate. Scale it as an array, as in `0.5 * signal + 0.1`.
    """
    channels = signal_channels(path)
    if channel is None and len(channels) == 1:
        return channels[0]
    if not (isinstance(channel, int | np.integer) and 0 <= channel < len(channels)):
        found = f"{len(channels):,} channels" if len(channels) > 1 else "one channel"
        raise Refused(f"{path} has {found}. Choose one, counted from 0, as in labrc.read_signal(path, channel=0).")
    return channels[channel]


def is_wav(path: str | os.PathLike[str]) -> bool:
    """Whether a file has the name of a WAV file."""
    return Path(path).suffix.casefold() in _SUFFIXES[:2]


def signal_channels(path: str | os.PathLike[str], data: bytes | None = None) -> list[Signal]:
    """All the columns of a WAV or .npy file. `data` is the content of a WAV file that has been read already."""
    if data is not None:
        return wav_channels(str(path), lambda at, size: np.frombuffer(data, np.uint8)[at : at + size], len(data))
    file = Path(path).absolute()
    if not file.is_file():
        raise Refused(f"There is no file {str(path)!r}. Check its name and folder.")
    try:
        start = reader_of(file)(0, 6).tobytes()
    except OSError as error:
        raise Refused(f"Cannot read {path}: {error.strerror}. Close any program that has it open.") from error
    if start.startswith(WAV_STARTS):
        return wav_channels(str(path), reader_of(file), file.stat().st_size)
    if start == np.lib.format.MAGIC_PREFIX:
        return _npy_channels(file)
    raise Refused(f"{path} is neither a WAV nor a .npy file. Convert it, or load it yourself and give the array.")


def _npy_channels(path: Path) -> list[Signal]:
    def opened() -> Any:
        """Map the file anew for each slice, so that it is not held open and what was read does not stay in memory."""
        try:
            return np.load(path, mmap_mode="r", allow_pickle=False)
        except Exception as error:  # numpy's parser of the header raises many kinds
            raise Refused(f"{path} cannot be read as an array of numbers ({error}). Save it again.") from None

    shape, dtype = opened().shape, opened().dtype
    if len(shape) not in (1, 2) or dtype.kind not in "biuf" or 0 in shape or shape[1:] > (1024,):
        raise Refused(f"{path} holds {dtype} of shape {shape}. Save real numbers, with a row for each sample.")

    def channel(*column: int) -> Signal:
        return Signal(lambda first, stop: np.array(opened()[(slice(first, stop), *column)], float), shape[0])

    return [channel(column) for column in range(shape[1])] if shape[1:] else [channel()]


def _is_path(values: Any) -> bool:
    """Whether these levels are the path of a file. A text need not be one: it may be one level, such as "300 mV"."""
    is_name = isinstance(values, str) and (values.casefold().endswith(_SUFFIXES) or os.path.isfile(values))  # noqa: PTH113
    return is_name or isinstance(values, os.PathLike)


def _count(seconds: Any, samples: Any, rate: float) -> int | None:
    if seconds is None and samples is None:
        return None
    if seconds is not None and samples is not None:
        raise Refused("Give the length of a sampled stimulus once: as `seconds` or as `samples`.")
    try:
        count = float(samples) if seconds is None else to_number(seconds, "s") * rate
    except (ValueError, TypeError):
        count = math.nan
    if not 0.5 < count < math.inf or (seconds is None and count != round(count)):
        asked = f"{samples!r} samples" if seconds is None else f"{seconds!r} s at {rate:g} samples a second"
        raise Refused(f"A sampled stimulus cannot last for {asked}. It needs a whole number of samples, from 1 up.")
    return round(count)
