"""A device model on the bench: with its clock, its noise and its fault. Simulations and emulators share it."""

from __future__ import annotations

import copy
import logging
import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from labrc import registry
from labrc.errors import Refused, unknown
from labrc.shot import Terminal
from labrc_sim import operating_point
from labrc_sim.broken_electrodes import check_electrodes, with_broken_electrodes
from labrc_sim.device import Device
from labrc_sim.operating_point import Respond, Rows
from labrc_sim.several_devices import SeveralDevices
from labrc_sim.sources import Array, Columns, Compliance, Solution, Sources, voltage_limits

if TYPE_CHECKING:
    from labrc_sim.surroundings import Surroundings

log = logging.getLogger(__name__)
Mask = NDArray[np.bool_]
_Result = TypeVar("_Result")


class Outcome(NamedTuple):
    """What `Specimen.apply` gives. The first three have the measured rows, and the others the end of every row."""

    time: Array  # at which each measured row ends, from the start of the first row
    readings: Columns  # with their noise. That of a current source is its voltage
    in_compliance: Columns  # for each terminal that is read: its reading is at the limit
    volts: Columns  # really across each terminal that has a compliance or a current source
    amperes: Columns  # really through those terminals, counted into the device
    watched: Columns  # what the watched terminals would read with no noise


class Specimen:
    """The simulated sample of one run.

    Built from the [device] table and the run's seed. `seconds` is its clock, which only `apply` advances.

    Where the terminals belong to named devices, `device` stands for all of them, and goes by the terminals' names.
    """

    def __init__(self, table: Mapping[str, Any], seed: int, surroundings: Surroundings | None = None) -> None:
        if "model" not in table:
            models = ", ".join(registry.entries("devices"))
            raise Refused(f"A simulated bench needs a [device] table whose `model` is one of: {models}.")
        self._kind: type[Device] = registry.load("devices", str(table["model"]))
        self.settings = self._kind.Settings.parse(table, "the simulated device's settings ([device] or --sim)")
        fault, _, onset = self.settings.fault.partition("@")
        self._fault, *self._broken_electrodes = re.split("[:,]", fault)
        self._onset = math.inf if self._fault == "none" else float(onset or 0)
        self._rng = np.random.default_rng([seed, 1])
        self.surroundings = surroundings
        self._spare_inputs = surroundings.spare_inputs if surroundings else {}
        self._contacts = table.get("contacts")
        self._mounted: dict[int, Device] = {}
        self._signs: dict[tuple[str, bool], float] = {}  # of each terminal's current, before and after the fault
        self._warned_of_clipping = self._lifted = False
        self.seconds = 0.0
        self.mount(0)
        check_electrodes(self.device, self._broken_electrodes)

    @property
    def seconds_until_fault(self) -> float:
        """The bench time until the fault sets in. It is infinite if the device has no fault, or has it already."""
        return self._onset - self.seconds if self._onset > self.seconds else math.inf

    def mount(self, number: int) -> None:
        """Put the device with this number under the probes.

        Device 0 is the seed's own, and the others are its neighbours on the chip. Each keeps its state.
        """
        if number not in self._mounted:

            def build(name: str) -> Device:
                make_up = np.random.default_rng([self.settings.seed, 0, number, *name.encode()])
                return self._kind(self.settings, make_up, self._rng)

            self._mounted[number] = SeveralDevices(self._contacts, build) if self._contacts else build("")
        self.device = self._mounted[number]

    def lift_probes(self, lifted: bool) -> None:
        """Lift the probes off the device, or lower them again.

        While the probes are lifted every terminal is open, and the device feels none of the sources.
        """
        self._lifted = lifted

    @property
    def models(self) -> list[Device]:
        """The model of each device that is mounted now."""
        return [part.device for part in self.device.parts] if isinstance(self.device, SeveralDevices) else [self.device]

    def can_be_read_at(self, name: str) -> bool:
        """Whether it is an output of the model, or a spare input that carries a quantity of the environment."""
        return name in self.device.outputs or name in self._spare_inputs

    def check_terminals(self, terminals: Mapping[str, Terminal], current_sources: Collection[str] = ()) -> None:
        """Refuse a terminal that the model lacks, or a current source that it cannot take. Plays nothing."""
        for name, terminal in terminals.items():
            for used, known in ((terminal.is_driven, self.device.inputs), (terminal.is_read, self.device.outputs)):
                if used and name not in known and name not in self._spare_inputs:
                    raise unknown(f"such terminal on the simulated {self.settings.model} as", name, known)
        for name in current_sources:
            if name not in self.device.carries_current:
                raise Refused(
                    f"The simulated {self.settings.model} takes no current at {name!r}, so a current source cannot "
                    "drive it. Drive it with a voltage."
                )
            if self.device.has_memory and not self.device.takes_limits:
                raise Refused(
                    f"The simulated {self.settings.model} has memory and takes only voltages, so a current source "
                    f"cannot drive {name!r}. Drive it with a voltage, or give the model a `respond_to_sources` method."
                )

    def drive(self, levels: Columns, seconds: Array, measured: Mask, read: Sequence[str]) -> tuple[Array, Columns]:
        """The times and the readings of `apply`, for voltage sources with no limit."""
        return self.apply(levels, seconds, measured, read)[:2]

    def apply(
        self,
        levels: Columns,
        seconds: Array,
        measured: Mask,
        read: Sequence[str],
        *,
        compliance: Compliance | None = None,
        current_sources: Collection[str] = (),
        watch: Collection[str] = (),
        every_row: bool = True,
    ) -> Outcome:
        """Hold each row of levels for its seconds; an input that is not given is unwired.

        Levels are volts, or amperes into the device for the `current_sources`. `compliance` limits either sign of a
        voltage source's amperes or a current source's volts, with one number or one for each row. Watching changes
        neither the readings nor the noise. `every_row=False` saves time, and leaves `volts` and `amperes` empty.
        """
        device, compliance = self.device, compliance or {}
        if current_sources:
            self.check_terminals({}, current_sources)
            compliance = {**compliance, **voltage_limits(compliance, current_sources)}
        unwired, carrying = np.full(len(seconds), device.unwired), device.carries_current
        reaching = {name: levels.get(name, unwired) for name in device.inputs}
        for name in self._broken_electrodes if self._fault == "open" else ():
            if name in reaching and name not in current_sources:
                reaching[name] = np.where(self.seconds + seconds.cumsum() >= self._onset, unwired, reaching[name])
        sources = Sources(
            reaching,
            {name: limit for name, limit in compliance.items() if name in carrying and name in levels},
            current_sources,
        )
        start, ends = self.seconds, seconds.cumsum()
        self.seconds += float(ends[-1])
        time, clock = ends[measured], start + ends
        if self.surroundings and (kelvin := self.surroundings.kelvin(self.seconds)) is not None:
            for model in self.models:
                model.temperature = kelvin
        spare, read = [n for n in read if n in self._spare_inputs], [n for n in read if n not in self._spare_inputs]
        if len(time) < len(seconds) and (watch or (every_row and sources.compliance)):
            solved, throughout = self._solve_every_row(sources, seconds, measured, clock)
        else:
            solved = throughout = self._solve(device, sources, seconds, measured, clock)
        readings, in_compliance = self._read(read, solved, sources, compliance, measured, start + time)
        for name in spare:
            assert self.surroundings
            readings = {**readings, name: self.surroundings.input_volts(name, start + time)}
            in_compliance = {**in_compliance, name: np.zeros(len(time), bool)}
        watched = {name: (throughout.volts if name in current_sources else throughout.values)[name] for name in watch}
        volts, amperes = {}, {}
        for name in compliance if every_row else ():
            if name in sources.compliance:
                volts[name] = throughout.volts.get(name, levels[name])
                amperes[name] = self._inward(name, throughout, clock)
            elif name in levels:
                volts[name], amperes[name] = levels[name], np.zeros(len(seconds))
        return Outcome(time, readings, in_compliance, volts, amperes, watched)

    def _solve_every_row(
        self, sources: Sources, seconds: Array, measured: Mask, clock: Array
    ) -> tuple[Solution, Solution]:
        """The solutions at the measured rows and at all rows, leaving the device as if only the first were asked."""
        device, every = self.device, np.ones(len(seconds), bool)
        if device.takes_limits:
            throughout = self._solve(device, sources, seconds, every, clock)
            return throughout.at(measured), throughout
        # A reading may change a model with memory, as it empties an integrating detector. So a copy is asked.
        stand_in = copy.deepcopy(device) if device.has_memory else device
        throughout = self._keeping_rng_state(self._solve, stand_in, sources, seconds, every, clock)
        return self._solve(device, sources, seconds, measured, clock), throughout

    def _solve(self, device: Device, sources: Sources, seconds: Array, measured: Mask, clock: Array) -> Solution:
        """Take the device through the rows, which end at the bench seconds in `clock`."""
        if not self._lifted:
            return self._solve_in_contact(device, sources, seconds, measured, clock)
        unwired = Sources(dict.fromkeys(device.inputs, np.full(len(seconds), device.unwired)), {})
        idle = self._solve_in_contact(device, unwired, seconds, measured, clock)
        # No current flows, so a current source rises to its compliance.
        volts = {name: sources.as_voltage_source(name)[0][measured] for name in sources.compliance}
        return Solution({name: np.zeros_like(values) for name, values in idle.values.items()}, volts)

    def _solve_in_contact(
        self, device: Device, sources: Sources, seconds: Array, measured: Mask, clock: Array
    ) -> Solution:
        if device.takes_limits:
            solved = device.respond_to_sources(sources, seconds, measured)
        elif device.has_memory:
            solved = Solution(device.respond(sources.levels, seconds, measured), {})
            self._warn_of_clipping(solved.values, sources, measured)
        elif count := np.count_nonzero(measured):
            if count < len(seconds):
                sources, seconds, clock = sources.at(measured), seconds[measured], clock[measured]
                measured = measured[measured]
            solved = Solution(device.respond(operating_point.starting_volts(sources), seconds, measured), {})
            if sources.compliance:
                solved = self._settle(self._healthy_load(seconds), sources, solved.values, broken=False)
        else:
            nothing = np.empty(0)
            return Solution(dict.fromkeys(device.outputs, nothing), dict.fromkeys(sources.compliance, nothing))
        if self.seconds >= self._onset and (broken := clock[measured] >= self._onset).any():
            return self._with_fault(solved, sources.at(measured), broken)
        return solved

    def _with_fault(self, healthy: Solution, sources: Sources, broken: Mask) -> Solution:
        """Replace the healthy solution, in the `broken` rows, by that of the faulty device.

        What a fault leaves has no memory, so the sources settle on it as on any load without one.
        """
        values = self._faulty(operating_point.starting_volts(sources), healthy.values)
        limits = {
            name: limit
            for name, limit in sources.compliance.items()
            if name in values and values[name] is not healthy.values[name]
        }
        before = {**sources.levels, **healthy.volts}
        levels = {name: (sources.levels if name in limits else before)[name] for name in before}
        affected = Sources(levels, limits, [name for name in sources.current_sources if name in limits])
        faulty = self._settle(self._faulty_load(healthy), affected, values, broken=True)
        after = levels | dict(faulty.volts)
        return Solution(
            {name: np.where(broken, faulty.values.get(name, own).T, own.T).T for name, own in healthy.values.items()},
            {name: np.where(broken, after[name], before[name]) for name in sources.compliance},
        )

    def _faulty(self, levels: Columns, healthy: Columns) -> Columns:
        if self._broken_electrodes:
            return with_broken_electrodes(self.device, self._fault, self._broken_electrodes, levels, healthy)
        return self.device.faulty(self._fault, levels, healthy)

    def _healthy_load(self, seconds: Array) -> Respond:
        return lambda volts, rows: self._keeping_rng_state(
            self.device.respond, volts, seconds[rows], np.ones(len(rows), bool)
        )

    def _faulty_load(self, healthy: Solution) -> Respond:
        def respond(volts: Columns, rows: Rows) -> Columns:
            return self._keeping_rng_state(self._faulty, volts, healthy.at(rows).values)

        return respond

    def _settle(self, load: Respond, sources: Sources, values: Columns, *, broken: bool) -> Solution:
        for name in sources.compliance:
            if (name, broken) not in self._signs:
                self._signs[name, broken] = operating_point.inward_sign(load, sources.levels, name)
        return operating_point.solve(load, sources, values, lambda name: self._signs[name, broken])

    def _inward(self, name: str, solved: Solution, clock: Array) -> Array:
        """The current into a limited terminal, whichever way the model counts it."""
        sign: float | Array = self._signs.get((name, False), 1.0)
        if (name, True) in self._signs:
            sign = np.where(clock >= self._onset, self._signs[name, True], sign)
        return sign * solved.values[name]

    def _keeping_rng_state(self, function: Callable[..., _Result], *arguments: Any) -> _Result:
        """Call a function, and then put the run's noise generator back to the state that it had before."""
        state = self._rng.bit_generator.state
        try:
            return function(*arguments)
        finally:
            self._rng.bit_generator.state = state

    def _read(
        self, read: Sequence[str], solved: Solution, sources: Sources, limits: Compliance, measured: Mask, clock: Array
    ) -> tuple[Columns, Columns]:
        """The noisy readings, held within their compliance, and which of them are at it."""
        forced, in_compliance = sources.current_sources, dict.fromkeys(read, np.zeros(len(clock), bool))
        if not len(clock) and not self.device.has_memory:
            return dict.fromkeys(read, clock), in_compliance
        readings = dict(self.device.observe({name: solved.values[name] for name in read if name not in forced}, clock))
        for name in in_compliance:
            if name not in limits:
                continue
            limit = limits[name]
            limit = limit[measured] if isinstance(limit, np.ndarray) else limit
            if name in forced:
                true = solved.volts[name]
                readings[name] = true * (1 + self.settings.noise * self._rng.standard_normal(len(true)))
                readings[name] = np.where(np.abs(true) >= limit, true, readings[name])
            elif name in solved.volts:
                true = solved.values[name]
                held = (solved.volts[name] != sources.levels[name][measured]) & (np.abs(true) >= 0.999 * limit)
                readings[name] = np.where(held, np.copysign(limit, true), readings[name])
            in_compliance[name] = over = np.abs(readings[name]) >= limit
            if np.count_nonzero(over):
                readings[name] = np.clip(readings[name], -limit, limit)
        return readings, in_compliance

    def _warn_of_clipping(self, values: Columns, sources: Sources, measured: Mask) -> None:
        for name in sources.compliance:
            if not self._warned_of_clipping and (np.abs(values[name]) > sources.limit(name)[measured]).any():
                self._warned_of_clipping = True
                log.warning(
                    "Terminal %r is in compliance, but the simulated %s still feels the full voltage: only the reading "
                    "is clipped. To feel a compliance, a model with memory needs a `respond_to_sources` method.",
                    name,
                    self.settings.model,
                )
