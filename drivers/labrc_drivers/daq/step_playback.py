"""A shot of steps, in which each reading is the mean of the samples at the end of its plateau."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from labrc import Response
from labrc.common import Clock
from labrc_drivers.daq.channels import Channels
from labrc_drivers.daq.last_levels import LastLevels
from labrc_drivers.daq.playback import Floats, Playback, status_of
from labrc_drivers.daq.waveform import Averager, Waveform

if TYPE_CHECKING:
    from labrc_drivers.daq.stream import Stream


class StepPlayback(Playback):
    """Plays one shot of steps, and averages the samples into readings."""

    def __init__(self, wave: Waveform, channels: Channels, stream: Stream, last: LastLevels, clock: Clock) -> None:
        self._wave, self._levels, self._samples, self._shift = wave, wave.render, wave.samples, wave.timing.shift
        super().__init__(track := wave.schedule, channels, stream, last, clock)
        windows = np.full(len(self._rows), min(wave.windows.values(), default=1))
        rails = np.full(len(self._rows), np.inf)
        for name, window in wave.windows.items():
            row, rail = self._row_of[name], channels.rail(name, track.sense[name].range)
            windows[row], rails[row] = window, rail / abs(track.terminals[name].gain)
        self._averager = Averager(wave.closes, windows, rails)

    def _add(self, volts: Floats) -> None:
        self._averager.add(volts)

    def _readings(self) -> Response:
        wave, track = self._wave, self._track
        whole = self._played >= wave.samples
        rows, volts, railed = self._averager.take(self._end if whole else self._played + self._shift)
        if rows.start == rows.stop or self._void:
            return Response()
        levels = track.levels[wave.read_rows[rows]]
        for name, row in self._readback_rows.items():
            asked = levels[:, self._columns[name]]
            self._verify(name, asked, asked, volts[row])
        raw, status = {}, {}
        for name in track.read:
            terminal, row = track.terminals[name], self._row_of[name]
            limits = track.compliance.get(name)
            limit = track.sense[name].compliance if limits is None else limits[wave.read_rows[rows]]
            raw[name] = volts[row] * terminal.gain
            status[name] = status_of(terminal, raw[name], railed[row], limit)
        return Response((wave.closes[rows] - self._shift) / self._rate, raw, status, {"rate": self._rate})
