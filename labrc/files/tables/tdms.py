"""LabVIEW's binary TDMS files, through npTDMS. Every channel becomes a column, scaled as the file says."""

from __future__ import annotations

import io
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from nptdms import TdmsChannel, TdmsFile
from nptdms.log import log_manager
from numpy.typing import NDArray

from labrc.errors import Refused
from labrc.files.tables.form import TableSource
from labrc.files.tables.sheet import Sheet, distinct_names, padded


def read_tdms(data: bytes, source: TableSource) -> Sheet:
    """Read a TDMS file, with a column for each channel and a time column where a channel is a waveform."""
    try:
        with _warnings() as remarks:
            outline = [len(channel) for channel in _channels(TdmsFile.read_metadata(io.BytesIO(data)))]
            source.check_size(rows := max(outline, default=0), len(outline))
            file = TdmsFile.read(io.BytesIO(data))
            channels = _channels(file)
            values = [_values(channel) for channel in channels]
    except Refused:
        raise
    except Exception as error:  # npTDMS has no error of its own, and a damaged file raises nearly any
        raise source.refusal(
            f"this TDMS file cannot be read ({error}). Copy it again from where it was written."
        ) from error
    if not rows:
        raise source.refusal("it has no channel with data. Check that LabVIEW wrote any.")
    several = len({channel.group_name for channel in channels}) > 1
    labels = [f"{channel.group_name}/{channel.name}" if several else channel.name for channel in channels]
    axes: dict[tuple[float, float], tuple[str, NDArray[Any], str]] = {}
    for label, channel in zip(labels, channels, strict=True):
        timing = channel.properties.get("wf_start_offset", 0.0), channel.properties.get("wf_increment")
        if len(channel) and all(isinstance(value, int | float) for value in timing) and timing not in axes:
            unit = str(channel.properties.get("wf_xunit_string") or "s")
            name = ("time" if unit == "s" else "x") + (f" of {label}" if axes else "")
            axes[timing] = name, timing[0] + timing[1] * np.arange(rows), unit
    own = zip(labels, values, map(_unit, channels), strict=True)
    names, arrays, units = zip(*axes.values(), *own, strict=True)
    # Where a channel and an axis have the same name, the channel keeps it.
    names = tuple(distinct_names(names[len(axes) :] + names[: len(axes)]))
    names = names[len(labels) :] + names[: len(labels)]
    if len(set(map(len, values))) > 1:
        remarks.append(
            f"The channels differ in length, and the shorter ones are filled up to {rows:,} with empty cells."
        )
    owners = [("file", file), *((group.name, group) for group in file.groups()), *zip(labels, channels, strict=True)]
    return Sheet(
        source,
        {name: padded(array, rows) for name, array in zip(names, arrays, strict=True)},
        dict(zip(names, units, strict=True)),
        kind="LabVIEW TDMS",
        notes=[f"{label}: {key} = {value}" for label, owner in owners for key, value in owner.properties.items()],
        remarks=list(dict.fromkeys(remarks)),
    )


def _channels(file: TdmsFile) -> list[TdmsChannel]:
    return [channel for group in file.groups() for channel in group.channels()]


def _unit(channel: TdmsChannel) -> str:
    return str(channel.properties.get("unit_string") or channel.properties.get("NI_UnitDescription") or "")


def _values(channel: TdmsChannel) -> NDArray[Any]:
    values: NDArray[Any] = np.asarray(channel[:]) if len(channel) else np.empty(0)
    if values.dtype.kind == "M":
        return np.datetime_as_string(values, timezone="UTC").astype(object)
    return values if values.dtype.kind in "biufc" else np.array([str(v).replace("\0", "") for v in values], object)


@contextmanager
def _warnings() -> Iterator[list[str]]:
    """Collect in a list the warnings that npTDMS would print, such as that a file was cut short."""
    messages: list[str] = []

    def collect(record: logging.LogRecord) -> bool:
        messages.append(record.getMessage())
        return False

    log_manager.console_handler.addFilter(collect)
    try:
        yield messages
    finally:
        log_manager.console_handler.removeFilter(collect)
