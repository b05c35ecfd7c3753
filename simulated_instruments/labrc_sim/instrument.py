"""The simulated instruments, which add DAC steps, rails, compliance and timing to a device model."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat, PositiveFloat

import labrc
from labrc import Program, Progress, Response, Schedule, Setup
from labrc.common import Clock
from labrc.instrument import WATCH_SECONDS, parking_path
from labrc.shot import Levels, Limits, blank_unconnected, connected_routes
from labrc_sim.meter import at_the_meter
from labrc_sim.sampling import Sampling, nearest_rate, overshoot_seconds
from labrc_sim.specimen import Outcome, Specimen

_STAIRS = 4  # a device with memory sees a ramp as so many steps
_FOLLOWING_SECONDS = 1.0  # how often the device is given a temperature that is changing
_NO_ROUNDING = 2.0**-200  # a step so fine that it changes no level


class Steps(NamedTuple):
    """A stretch of a shot as steps of constant level, which is how the device model is given it."""

    rows: NDArray[np.intp] | slice  # of the track
    levels: NDArray[np.float64]
    seconds: NDArray[np.float64]
    measured: NDArray[np.bool_]
    on_edge: bool = False  # it is a part of a row, and the row's plateau has not begun


class SimulatedRack:
    """All the simulated instruments of a bench. They share one device, and keep perfect time with each other."""

    _progress: Iterator[Progress]

    def __init__(self, drivers: Mapping[str, SimulatedInstrument], clock: Clock) -> None:
        first = next(iter(drivers.values())).setup
        self.specimen, self._clock = Specimen(first.device, first.seed, first.surroundings), clock
        self._settings: dict[str, SimulatedInstrument.Settings] = {
            name: d.setup.settings for name, d in drivers.items()
        }
        self._overhead = max(settings.overhead for settings in self._settings.values())
        self._checked: Mapping[str, labrc.Terminal] | None = None
        self._terminals: Mapping[str, labrc.Terminal] = {}

    def mount(self, number: int) -> None:
        self.specimen.mount(number)

    def compile(self, track: Schedule) -> Program:
        if track.terminals is not self._checked:
            self.specimen.check_terminals({}, _current_sources(track.terminals))
            self._checked = track.terminals
        late = overshoot_seconds(self.specimen, track.samples.rate) if track.samples else 0.0
        trip_seconds = late if track.samples else WATCH_SECONDS
        return Program(track, track.edge, track.hold, self._overhead, trip_seconds, blind=False, overshoot_seconds=late)

    def nearest_rate(self, rate: float, terminals: Mapping[str, labrc.Terminal], read: Sequence[str]) -> float:
        timebase = next((each.timebase for each in self._settings.values() if each.timebase), None)
        return nearest_rate(rate, min(each.max_rate for each in self._settings.values()), timebase)

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self._terminals, self._forced = terminals, _current_sources(terminals)
        self.specimen.check_terminals(terminals, self._forced)
        driven = {name: terminal for name, terminal in terminals.items() if terminal.is_driven}
        self._driven, self._levels = list(driven), np.array([terminal.rest for terminal in driven.values()])
        steps = np.array([self._settings[t.instrument].dac_step * (t.force == "voltage") for t in driven.values()])
        self._dac_step = np.where(steps > 0, steps, _NO_ROUNDING) if steps.any() else None
        self._limited = [n for n, t in driven.items() if t.compliance and t.reads_what_is_limited and t.width == 1]
        self._limits: Mapping[str, Any] = {}
        self._routed = any(terminal.route is not None for terminal in terminals.values())
        identity = {"model": "simulated", "device": self.specimen.settings.model_dump(mode="json")}
        return dict.fromkeys(self._settings, identity)

    def arm(self, program: Program) -> None:
        play = self._play_samples if program.track.samples else self._play
        self._progress = play(program.track, program.overhead)

    def start(self, leader: float | None) -> float:
        return self._clock.now()

    def fetch(self) -> Progress:
        return next(self._progress, None) or Progress(finished=True)

    def halt(self) -> None:
        self._progress = iter(())

    def park(self, baseline: Levels) -> None:
        names = self._driven if self._terminals else []
        target = [baseline.get(name, self._terminals[name].rest) for name in names]
        if names and target != self._levels.tolist():
            path = parking_path([self._terminals[name] for name in names], self._levels.tolist(), target)
            lowered = {  # the compliance of the step that was cut short holds until the outputs have arrived
                name: replace(self._terminals[name].sense, compliance=float(np.ravel(limit)[-1]))
                for name, limit in self._limits.items()
            }
            for start, end in pairwise(dict(zip(names, levels, strict=True)) for levels in path.tolist()):
                track = Limits(self._terminals).ramp(start, end)
                for _ in self._play(replace(track, sense={**track.sense, **lowered}), 0.0):
                    pass

    def close(self) -> None:
        self._terminals = {}

    def _play(self, track: Schedule, overhead: float) -> Iterator[Progress]:
        """Take the device through a shot of steps, a batch of rows at a time, and yield the readings of each batch."""
        specimen, origin, rows = self.specimen, self.specimen.seconds, len(track)
        # A trip or a condition ends the shot at the reading that caused it, so then it goes row by row.
        batch = 1 if track.watched or track.until else specimen.device.batch
        if specimen.surroundings and not specimen.surroundings.is_steady():
            batch = min(batch, max(int(_FOLLOWING_SECONDS * rows / (track.seconds or 1e-9)), 1))
        connected = connected_routes(track) if self._routed and (track.read or track.watched) else None
        notes = self._skew(track) if len(self._settings) > 1 else {}
        for first in range(0, rows, batch):
            whole = self._steps(track, slice(first, first + batch), overhead)
            reached = track.levels[min(first + batch, rows) - 1]
            for steps in self._in_parts(whole) if track.watched else (whole,):
                self._levels = steps.levels[-1] if steps.on_edge else reached
                offset, progress = specimen.seconds - origin, Progress()
                watch = () if not track.watched or steps.measured[-1] else track.watched
                limits = self._limits = {name: _limit(track, name, steps) for name in self._limited}
                outcome = specimen.apply(
                    dict(zip(track.driven, steps.levels.T, strict=True)),
                    *(steps.seconds, steps.measured, track.read),
                    compliance=limits,
                    current_sources=self._forced,
                    watch=watch,
                    every_row=False,
                )
                self._clock.wait_until(specimen.seconds)
                if len(outcome.time):
                    progress.readings = _readings(track, outcome, offset, limits, steps.measured, notes)
                    if connected is not None:
                        routes = connected[steps.rows][steps.measured]
                        progress.readings = blank_unconnected(track, routes, progress.readings)
                if watch:
                    progress.watched = _watched(track, outcome, limits)
                    if connected is not None:
                        progress.watched = blank_unconnected(track, connected[first : first + 1], progress.watched)
                progress.finished = first + batch >= rows and steps is whole
                if progress.finished:
                    self._limits = {}
                yield progress

    def _play_samples(self, track: Schedule, overhead: float) -> Iterator[Progress]:
        self._limits = {name: track.sense[name].compliance for name in self._limited}
        sampling = Sampling(self.specimen, track, self._limits, self._forced, self._on_dac_steps)
        for progress in sampling.play(overhead):
            self._levels = sampling.levels
            self._clock.wait_until(self.specimen.seconds)
            if progress.finished:
                self._limits = {}
            yield progress

    def _on_dac_steps(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        """Round levels to the DAC's steps. They go towards zero, so that rounding never passes a limit."""
        return levels if self._dac_step is None else np.trunc(levels / self._dac_step) * self._dac_step

    def _steps(self, track: Schedule, chosen: slice, overhead: float) -> Steps:
        """The chosen rows of a track as constant steps. For a device with memory, each ramp becomes a staircase."""
        levels, edge, measured = track.levels[chosen], track.edge[chosen], track.measured[chosen]
        hold = track.hold[chosen].copy()
        rows: NDArray[np.intp] | slice = chosen
        if chosen.stop >= len(track):
            hold[-1] += overhead  # spent at the baseline
        if self.specimen.device.has_memory and edge.any():
            shares = np.append((np.arange(_STAIRS) + 0.5) / _STAIRS, 1.0)
            numbers = np.repeat(np.arange(chosen.start, chosen.start + len(edge)), len(shares))
            levels = track.along_edges(numbers, np.tile(shares, len(edge)))
            seconds = np.column_stack([*[edge / _STAIRS] * _STAIRS, hold]).ravel()
            measured = np.outer(measured, shares == 1.0).ravel()
            kept = (seconds > 0) | measured | np.tile(shares == 1.0, len(edge))
            rows, levels, seconds, measured = numbers[kept], levels[kept], seconds[kept], measured[kept]
        else:
            seconds = edge + hold
        return Steps(rows, self._on_dac_steps(levels), seconds, measured)

    def _in_parts(self, whole: Steps) -> Iterator[Steps]:
        """Split one long row into parts, so that the trips can be checked at the end of each."""
        if whole.seconds.sum() <= WATCH_SECONDS:
            yield whole
            return
        specimen = self.specimen
        for index, left in enumerate(whole.seconds.tolist()):
            one = slice(index, index + 1)
            rows = whole.rows if isinstance(whole.rows, slice) else whole.rows[one]
            part, on_edge = WATCH_SECONDS, index < len(whole.seconds) - 1
            while left > part:
                yield Steps(rows, whole.levels[one], np.array([part]), np.zeros(1, bool), on_edge)
                left -= part
                if not specimen.device.has_memory:  # nothing changes for it until its fault sets in
                    part = max(specimen.seconds_until_fault, WATCH_SECONDS)
            yield Steps(rows, whole.levels[one], np.array([left]), whole.measured[one], on_edge)

    def _skew(self, track: Schedule) -> dict[str, Any]:
        used = {track.terminals[name].instrument for name in track.moving}
        used |= {track.terminals[name].reader for name in track.read}
        return {"skew": dict.fromkeys(sorted(used), 0.0)} if len(used) > 1 else {}


class SimulatedInstrument:
    """One instrument of a simulated bench. `SimulatedRack` plays for it."""

    class Settings(labrc.Settings):
        dac_step: NonNegativeFloat = Field(0.0, description="Resolution of the outputs, V.")
        overhead: NonNegativeFloat = Field(0.0, description="Bench time that each shot costs beyond its steps, s.")
        max_rate: PositiveFloat = Field(1e7, description="The most samples a second in a sampled shot.")
        timebase: PositiveFloat | None = Field(
            None, description="A clock, in Hz, that a rate must divide, as on a real card. Any rate will do without."
        )

    Terminal = labrc.Terminal
    abilities = labrc.Abilities(
        own_clock=True, simulated=True, forces_current=True, samples=True, joined_by=SimulatedRack
    )

    def __init__(self, setup: Setup) -> None:
        self.setup = setup


def _current_sources(terminals: Mapping[str, labrc.Terminal]) -> list[str]:
    return [name for name, terminal in terminals.items() if terminal.is_driven and terminal.force == "current"]


def _limit(track: Schedule, name: str, steps: Steps) -> Any:
    """A terminal's compliance during these steps: one number, or one for each step.

    Along an edge, the lower of the two limits holds.
    """
    if name not in track.compliance:
        return track.sense[name].compliance
    limits, rows = track.compliance[name], steps.rows
    if isinstance(rows, slice):
        return limits[rows]
    on_edge = np.append(rows[1:] == rows[:-1], steps.on_edge)
    return np.where(on_edge, np.minimum(limits[rows], limits[np.maximum(rows - 1, 0)]), limits[rows])


def _readings(
    track: Schedule,
    outcome: Outcome,
    offset: float,
    limits: Mapping[str, Any],
    measured: NDArray[np.bool_],
    notes: Mapping[str, Any],
) -> Response:
    raw, status = {}, {}
    for name in track.read:
        limit = limits.get(name)
        limit = limit[measured] if isinstance(limit, np.ndarray) else limit
        raw[name], status[name] = at_the_meter(track, name, outcome.readings[name], limit, outcome.in_compliance[name])
    return Response(offset + outcome.time, raw, status, notes)


def _watched(track: Schedule, outcome: Outcome, limits: Mapping[str, Any]) -> Response:
    """What the terminals with a trip would read now."""
    raw, status = {}, {}
    for name, values in outcome.watched.items():
        limit = None if name not in limits else float(np.ravel(limits[name])[-1])
        limited = limit is not None and np.abs(values[-1:]) >= 0.999 * limit
        values = values[-1:] if limit is None else np.clip(values[-1:], -limit, limit)
        raw[name], status[name] = at_the_meter(track, name, values, limit, limited)
    return Response(np.zeros(1), raw, status)
