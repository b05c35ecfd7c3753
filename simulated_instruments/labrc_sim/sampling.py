"""A sampled shot on the simulated instruments."""

from __future__ import annotations

import math
from bisect import bisect_left
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc import Progress, Response, Schedule
from labrc.shot import blank_unconnected, connected_routes, find_trip
from labrc_sim.meter import at_the_meter
from labrc_sim.specimen import Specimen

Floats = NDArray[np.float64]
_LOOK_SECONDS = 0.002  # a device with memory cannot be taken back, so trips and conditions are judged this often
_PIECE_SAMPLES = 1 << 14  # the most samples that are handed over together, if the device is quick enough
_PIECE_CALLS = 100  # the most calls of the device model whose samples are handed over together


def nearest_rate(rate: float, fastest: float, timebase: float | None) -> float:
    if not timebase:
        return min(rate, fastest)
    least, ticks = math.ceil(timebase / fastest), timebase / rate
    return min(
        (timebase / max(whole, least) for whole in (math.floor(ticks), math.ceil(ticks))), key=lambda r: abs(r - rate)
    )


def overshoot_seconds(specimen: Specimen, rate: float) -> float:
    """How long a shot may play on after the sample that trips, or meets a condition."""
    return (_look_samples(rate) - 1) / rate if specimen.device.has_memory else 0.0


def _look_samples(rate: float) -> int:
    return max(int(_LOOK_SECONDS * rate), 1)


class Sampling:
    """Plays one sampled shot on the simulated device.

    Takes the device through a track. `levels` is where the outputs have got to.

    limits:  the compliance of each terminal that has one.
    rounded: puts levels on the steps of the outputs.
    """

    def __init__(
        self,
        specimen: Specimen,
        track: Schedule,
        limits: Mapping[str, Any],
        current_sources: Collection[str],
        rounded: Callable[[Floats], Floats],
    ) -> None:
        assert track.samples
        self._specimen, self._track, self._samples = specimen, track, track.samples
        self._limits, self._current_sources, self._rounded = limits, current_sources, rounded
        self._looked_at = tuple(dict.fromkeys([*track.read, *track.watched]))
        routed = any(terminal.route is not None for terminal in track.terminals.values())
        self._route = connected_routes(track)[1] if routed else None
        self.levels = track.start

    def play(self, overhead: float) -> Iterator[Progress]:
        samples, track = self._samples, self._track
        end = samples.lead_in + samples.count
        for ramp in self._pieces(0, samples.lead_in, track.watched, ()):
            yield Progress(watched=ramp)
        for piece in self._pieces(samples.lead_in, end, self._looked_at, track.until):
            read = samples.readings({name: piece.raw[name] for name in track.read}, piece.status)
            yield Progress(read, watched=_only(piece, [name for name in track.watched if name not in track.read]))
        for ramp in self._pieces(end, samples.ticks, track.watched, ()):
            yield Progress(watched=ramp)
        self.levels = track.baseline
        self._apply(self._rounded(self.levels[None]), np.array([overhead]), np.zeros(1, bool), ())
        yield Progress(finished=True)

    def _pieces(self, first: int, stop: int, read: tuple[str, ...], until: tuple[Any, ...]) -> Iterator[Response]:
        """The readings of these ticks. A piece ends at once with a reading that trips, or meets a condition."""
        device, rate = self._specimen.device, self._samples.rate
        judged, size = bool(self._track.watched or until), max(device.batch // (1 + device.has_memory), 1)
        batch = min(size, _look_samples(rate)) if judged and device.has_memory else size
        while first < stop:
            levels = self._samples.render(first, min(first + min(size, _PIECE_SAMPLES, _PIECE_CALLS * batch), stop))
            parts, played = [], 0
            while played < len(levels):
                part = self._ticks(levels[played : played + batch], read)
                ends = judged and self._ends_the_shot(part, until)
                if ends and not device.has_memory:
                    part = self._cut_at_ending(part, until)
                parts.append(part)
                played += len(part)
                if ends:
                    break
            self.levels, first = levels[played - 1], first + played
            yield Response.join(parts, read)

    def _ticks(self, levels: Floats, read: tuple[str, ...]) -> Response:
        """Hold each row for a tick, and read in the middle of it."""
        track, count, period = self._track, len(levels), 1 / self._samples.rate
        levels, seconds, measured = self._rounded(levels), np.full(count, period), np.full(count, bool(read))
        if read and self._specimen.device.has_memory:
            levels, seconds = np.repeat(levels, 2, axis=0), np.full(2 * count, period / 2)
            measured = np.tile([True, False], count)
        outcome, raw, status = self._apply(levels, seconds, measured, read), {}, {}
        for name in read:
            found = outcome.readings[name], self._limits.get(name), outcome.in_compliance[name]
            raw[name], status[name] = at_the_meter(track, name, *found)
        piece = Response(np.zeros(count), raw, status)
        return piece if self._route is None else blank_unconnected(track, np.full(count, self._route), piece)

    def _apply(self, levels: Floats, seconds: Floats, measured: NDArray[np.bool_], read: tuple[str, ...]) -> Any:
        columns = dict(zip(self._track.driven, levels.T, strict=True))
        options: dict[str, Any] = {"compliance": self._limits, "current_sources": self._current_sources}
        return self._specimen.apply(columns, seconds, measured, read, every_row=False, **options)

    def _ends_the_shot(self, piece: Response, until: tuple[Any, ...]) -> bool:
        return bool(find_trip(self._track, piece)) or any(condition.met(piece).any() for condition in until)

    def _cut_at_ending(self, piece: Response, until: tuple[Any, ...]) -> Response:
        """Cut a piece after the first reading that ends the shot, and set the device's clock back to that moment.

        A device with no memory has no trace of the later ticks.
        """
        count = 1 + bisect_left(
            range(len(piece)), True, key=lambda last: self._ends_the_shot(piece.rows(slice(last + 1)), until)
        )
        self._specimen.seconds -= (len(piece) - count) / self._samples.rate
        return piece.rows(slice(count))


def _only(piece: Response, names: list[str]) -> Response:
    return replace(piece, raw={name: piece.raw[name] for name in names})
