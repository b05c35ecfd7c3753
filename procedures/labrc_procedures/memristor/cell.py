"""What the procedures for a two-terminal cell share: its terminal, and a compliance for each polarity."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray
from pymeasure.experiment import FloatParameter, Parameter

import labrc
from labrc import Level, Refused, Sense, Stimulus, WrongWiring
from labrc.errors import unknown
from labrc_procedures.defaults import FORMED_CELL, IN_SIMULATION, ByModel, fill_in_defaults, levels_in_volts
from labrc_procedures.terminals import has_source, require_voltage_sources, to_drive

_PRISTINE_OHMS = 1e8
_READ_SHARE = 0.5  # a read may go at most this share of the way from rest to a write voltage
_ADVICE = {
    "open": "No current flows. A probe has lifted, or the cell is not formed yet: run `forming` first.",
    "short": "The cell is shorted, or the probes touch each other.",
    "no switching": (
        "The resistance barely changes. First check the polarity: the sign of --set-voltage, and which electrode is "
        "on which cable. More voltage of the wrong sign can destroy the cell. If the polarity is right, it is a "
        "resistor, or the voltages or the compliances are too low."
    ),
    "pristine": "It only leaks, like a cell that is not formed yet. Run `forming` first.",
}


def advice(verdict: str, ohms: ArrayLike) -> str:
    """A message on what to do about a cell with this verdict and these resistances, or "" if the cell switches."""
    is_pristine = verdict == "no switching" and np.mean(np.asarray(ohms) > _PRISTINE_OHMS) > 0.5
    return _ADVICE.get("pristine" if is_pristine else verdict, "")


def check_current_range(current_range: float | None, compliance: float) -> None:
    """Refuse a fixed range that cannot hold the compliance."""
    if current_range and current_range < compliance * (1 - 1e-9):
        raise Refused(
            f"A current range of {current_range:g} A is below the compliance of {compliance:g} A. The meter would "
            "clip, and that would pass for the compliance. Give a --current-range of at least the compliance, or 0 "
            "for an automatic one, or leave it out.",
            parameter="current_range",
        )


def check_read_voltage(volts: float, rest: float, writes: Iterable[float], parameter: str = "read_voltage") -> None:
    """Refuse a read voltage that is more than half way from rest to a write voltage, since it might write."""
    for write in writes:
        if write != rest and (volts - rest) / (write - rest) > _READ_SHARE + 1e-9:
            raise Refused(
                f"A read at {volts:g} V could switch a cell that is written at {write:g} V. Give a "
                f"--{parameter.replace('_', '-')} that is too small to switch it: between {rest:g} and "
                f"{rest + _READ_SHARE * (write - rest):g} V.",
                parameter=parameter,
            )


class CellProcedure(labrc.Procedure):
    """A procedure on one channel of a source-measure unit, which drives the cell and reads it."""

    terminal = Parameter("Terminal of the cell", default="", description="If empty, top or the first source")
    integration = FloatParameter(
        "Integration time", units="s", minimum=0, description="If not given, the procedure chooses"
    )
    current_range = FloatParameter(
        "Current range", units="A", minimum=0, description="0 is automatic. If not given, it follows the compliance"
    )

    default_bench = "sim-rram"
    optional: ClassVar[tuple[str, ...]] = ("integration", "current_range")

    def choose_terminal(self) -> None:
        """Set `top`, the cell's terminal, and `source`, its keys in the bench file. Call it first in `plan`."""
        bench = self.bench
        self.top = to_drive(bench, self.terminal or ("top" if has_source(bench, "top") else ""))
        if self.top not in bench.terminals:
            raise unknown("terminal", self.top, bench.terminals, parameter="terminal")
        self.source = source = bench.terminals[self.top]
        if not (source.is_read and source.reads_what_is_limited and source.compliance and source.width == 1):
            raise WrongWiring(
                f"Terminal {self.top!r} is not on a source-measure unit: it needs a `drive`, a `read` and a "
                "`compliance` in the bench file. Name another with --terminal."
            )

    def applied_levels(self) -> Iterator[Level]:
        return levels_in_volts(self, lambda _: self.top)

    def defaults_taken(self) -> dict[str, Any]:
        return {"terminal": self.top}

    def check_compliance(self, parameter: str) -> None:
        limit, most, unit = getattr(self, parameter), self.source.compliance or 0.0, self.source.compliance_unit
        if not 0 < limit <= most:
            raise Refused(
                f"{parameter} cannot be {limit:g} {unit}. Give more than 0, with no sign, and at most the {most:g} "
                f"{unit} that the bench file allows terminal {self.top!r}.",
                parameter=parameter,
            )

    def sense_within(self, dwell: float) -> Sense:
        """How to read steps of `dwell` seconds. The bench's own times are shortened if they take over a third of it."""
        settle, integration = self.source.settle, self.source.integration
        if dwell and settle + integration > dwell / 3:
            settle, integration = min(settle, dwell / 10), min(integration, dwell / 5)
        return Sense(self.current_range, integration if self.integration is None else self.integration, settle)


class CyclingProcedure(CellProcedure):
    """A procedure that sets and resets a formed cell, with one compliance for SET and another for RESET."""

    set_voltage = FloatParameter("SET voltage", units="V", description=f"With its sign. {IN_SIMULATION}")
    reset_voltage = FloatParameter("RESET voltage", units="V", description=f"With its sign. {IN_SIMULATION}")
    set_compliance = FloatParameter("Compliance of SET", units="A", description=IN_SIMULATION)
    reset_compliance = FloatParameter("Compliance of RESET", units="A", description=IN_SIMULATION)

    optional = (*CellProcedure.optional, "set_voltage", "reset_voltage", "set_compliance", "reset_compliance")
    simulated_sample = FORMED_CELL

    def choose_levels(self, by_model: ByModel) -> None:
        """Choose the terminal, and fill in and check the voltages and compliances. Call it first in `plan`."""
        self.choose_terminal()
        require_voltage_sources(self.bench, [self.top])
        fill_in_defaults(self, by_model)
        for side in ("set", "reset"):
            self.check_compliance(f"{side}_compliance")
            if getattr(self, name := f"{side}_voltage") == self.source.rest:
                raise Refused(f"{name} is the rest level of terminal {self.top!r}. Give another.", parameter=name)
        if self.set_voltage == self.reset_voltage:
            raise Refused("SET and RESET have the same voltage. Give each with its sign.", parameter="reset_voltage")
        check_current_range(self.current_range, max(self.set_compliance, self.reset_compliance))

    @property
    def is_bipolar(self) -> bool:
        return bool((self.set_voltage - self.source.rest) * (self.reset_voltage - self.source.rest) < 0)

    def limits_at(self, resetting: ArrayLike) -> NDArray[np.float64]:
        """The compliance of each step, given which steps belong to RESET."""
        return np.where(resetting, self.reset_compliance, self.set_compliance)

    def steps(
        self, levels: ArrayLike, seconds: ArrayLike, resetting: ArrayLike, sense: Sense, measured: ArrayLike = True
    ) -> Stimulus:
        """A stimulus on the cell. The instrument may pause after any step, since a cell keeps its state at rest."""
        top = self.top
        limits = {top: self.limits_at(resetting)}
        return Stimulus({top: levels}, seconds, top, measured, True, {top: sense}, compliance=limits)
