"""The simulated instrument: what an instrument adds to a device. DAC steps, rails, compliance and time."""

from __future__ import annotations

import math
from collections.abc import Generator, Mapping
from threading import Event
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, NonNegativeFloat

import labrc
from labrc.instrument import Setup
from labrc.shot import Response, Schedule, blank_unconnected, selection
from labrc_sim.specimen import Outcome, Specimen

_STAIRS = 4  # a device with memory sees a ramp as so many steps


class SimulatedInstrument:
    class Settings(labrc.Settings):
        dac_step: NonNegativeFloat = Field(0.0, description="Resolution of the outputs, V.")
        overhead: NonNegativeFloat = Field(0.0, description="Bench time that each shot costs beyond its steps, s.")

    Terminal = labrc.Terminal
    abilities = labrc.Abilities(simulated=True)

    def __init__(self, setup: Setup) -> None:
        self.settings: SimulatedInstrument.Settings = setup.settings
        self.specimen = Specimen(setup.device, setup.seed)

    @property
    def seconds(self) -> float:
        return self.specimen.seconds

    def mount(self, number: int) -> None:
        self.specimen.mount(number)

    def check(self, schedule: Schedule) -> float:
        return schedule.seconds + self.settings.overhead

    def open(self, terminals: Mapping[str, labrc.Terminal]) -> Mapping[str, Any]:
        self.specimen.check_terminals(terminals)
        return {"model": "simulated", "device": self.specimen.settings.model_dump(mode="json")}

    def play(self, schedule: Schedule, stop: Event) -> Generator[Response, None, None]:
        origin = self.seconds
        watched = any(schedule.terminals[name].has_trip for name in schedule.read)
        batch = 1 if watched else self.specimen.device.batch  # a trip ends the shot at the reading that caused it
        routed = any(schedule.terminals[name].route is not None for name in schedule.read)
        connected = selection(schedule) if routed else None
        compliance = {
            name: limit
            for name in schedule.driven
            if (limit := schedule.sense[name].compliance)
            and (terminal := schedule.terminals[name]).quantity == "current"
            and terminal.width == 1
        }
        for first in range(0, len(schedule), batch):
            if stop.is_set():
                return
            offset, rows = self.seconds - origin, slice(first, first + batch)
            levels, seconds, measured = self._steps(schedule, rows)
            columns = dict(zip(schedule.driven, levels.T, strict=True))
            outcome = self.specimen.apply(
                columns, seconds, measured, schedule.read, compliance=compliance, every_row=False
            )
            if len(outcome.time):
                piece = self._clip(schedule, offset + outcome.time, outcome, compliance)
                if connected is not None:
                    piece = blank_unconnected(schedule, connected[rows][schedule.measured[rows]], piece)
                yield piece

    def park(self) -> None:
        """The clock stands still between shots, so a device that is not driven is as good as at rest."""

    def close(self) -> None: ...

    def _steps(self, schedule: Schedule, rows: slice) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
        """These rows as the constant steps that the device sees."""
        levels, edge, measured = schedule.levels[rows], schedule.edge[rows], schedule.measured[rows]
        hold = schedule.hold[rows].copy()
        if rows.stop >= len(schedule):
            hold[-1] += self.settings.overhead  # spent at rest
        if self.specimen.device.has_memory and np.count_nonzero(edge):
            shares = np.append((np.arange(_STAIRS) + 0.5) / _STAIRS, 1.0)
            numbers = np.arange(rows.start, rows.start + len(edge))
            levels = schedule.along_edges(np.repeat(numbers, len(shares)), np.tile(shares, len(edge)))
            seconds = np.column_stack([*[edge / _STAIRS] * _STAIRS, hold]).ravel()
            measured = np.outer(measured, shares == 1.0).ravel()
            kept = (seconds > 0) | measured | np.tile(shares == 1.0, len(edge))
            levels, seconds, measured = levels[kept], seconds[kept], measured[kept]
        else:
            seconds = edge + hold
        if step := self.settings.dac_step:
            levels = np.trunc(levels / step) * step  # towards zero, so that rounding never passes a limit
        return levels, seconds, measured

    @staticmethod
    def _clip(schedule: Schedule, time: NDArray[np.float64], outcome: Outcome, limits: Mapping[str, float]) -> Response:
        raw: dict[str, Any] = {}
        flags: dict[str, Any] = {}
        for name, value in outcome.readings.items():
            terminal, sense = schedule.terminals[name], schedule.sense[name]
            compliance = sense.compliance if terminal.quantity == "current" else None
            rail = min(terminal.full_scale or math.inf, sense.range or math.inf, compliance or math.inf)
            if rail == limits.get(name):  # the source has already held it there
                raw[name], flags[name] = value, outcome.in_compliance[name]
                continue
            over = np.abs(value) >= rail
            flags[name] = over if over.ndim == 1 else over.any(axis=1)
            raw[name] = np.clip(value, -rail, rail) if np.count_nonzero(over) else value
        return Response(time, raw, flags)
