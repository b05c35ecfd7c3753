"""Painting dense traces, such as noise, as one image. Qt takes several times as long to stroke them."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PyQt5.QtCore import QPoint, QRectF
from PyQt5.QtGui import QColor, QImage, QPainter

from labrc_gui.plots.decimation import Floats

MOST_BANDS = 255  # the colours of one image


def is_trace(x: Floats) -> bool:
    """Whether a line never turns back, so that it crosses each column of pixels once."""
    return bool(np.isfinite(x).all() and (x[1:] >= x[:-1]).all())


def reach_in_columns(x: Floats, y: Floats, width: int) -> tuple[Floats, Floats]:
    """The least and the greatest y of a trace in each column from 0 to `width`, or NaN where it has a gap."""
    y = np.where(np.isfinite(y), y, np.nan)
    at_edges = np.interp(np.arange(width + 1), x, y, np.nan, np.nan)
    starts = np.searchsorted(x, np.arange(width + 1))
    filled = np.flatnonzero(starts[1:] > starts[:-1])
    low, high = np.fmin(at_edges[:-1], at_edges[1:]), np.fmax(at_edges[:-1], at_edges[1:])
    if len(filled):
        for reach, extreme in ((low, np.fmin), (high, np.fmax)):
            reach[filled] = extreme(reach[filled], extreme.reduceat(y[: starts[-1]], starts[filled]))
    return low, high


def paint_bands(painter: QPainter, frame: QRectF, traces: Sequence[tuple[QColor, Floats, Floats]]) -> None:
    """Paint the traces, whose points are given in pixels, as one image. A later trace covers an earlier one."""
    left, top = math.floor(frame.left()), math.floor(frame.top())
    width, height = 4 * math.ceil((frame.right() - left) / 4), math.ceil(frame.bottom() - top)
    if not traces or min(width, height) < 1:
        return
    rows, numbers = np.arange(height, dtype=np.int16)[:, None], np.zeros((height, width), np.uint8)
    for number, (_, x, y) in enumerate(traces, 1):
        low, high = (
            np.floor(np.clip(np.nan_to_num(reach, nan=-1.0), -1, height)).astype(np.int16)
            for reach in reach_in_columns(x - left, y - top, width)
        )
        part = slice(max(int(low.min()), 0), int(high.max()) + 1)
        covered = (rows[part] >= low) & (rows[part] <= high)
        np.maximum(numbers[part], covered.view(np.uint8) * np.uint8(number), out=numbers[part])
    image = QImage(numbers.data, width, height, width, QImage.Format_Indexed8)
    image.setColorTable([0, *(colour.rgba() for colour, _, _ in traces)])
    painter.drawImage(QPoint(left, top), image.convertToFormat(QImage.Format_ARGB32_Premultiplied))
