"""What `plasticity`, `ppf`, `stdp` and `retention` share, so that they work on a transistor and on a memristor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import ClassVar

import numpy as np
from numpy.typing import ArrayLike
from pymeasure.experiment import FloatParameter

from labrc import Level, Plan, Refused, Sense, Stimulus
from labrc.analysis import Findings
from labrc_procedures.defaults import FORMED_CELL, IN_SIMULATION, ByModel, fill_in_defaults, levels_in_volts
from labrc_procedures.memristor.cell import check_current_range
from labrc_procedures.memristor.contact import REASONS, ContactProbe
from labrc_procedures.sefet.transistor import TransistorProcedure

# The reset, the read voltage and the compliances of each simulated device.
_USUAL: ByModel = {
    "sefet": {"reset_voltage": -3.0, "reset_width": 1.0, "read_voltage": -1.0},
    "memristor": {"reset_voltage": -3.0, "reset_width": 1.0, "read_voltage": 0.2},
    "pani": {"reset_voltage": -0.2, "reset_width": 300.0, "read_voltage": 0.4},
    "rram": {"reset_voltage": -1.5, "reset_width": 1e-3, "read_voltage": 0.2, "compliance": 300e-6},
}
_COMPLIANCES = ("compliance", "reset_compliance")


class SynapseProcedure(TransistorProcedure):
    """A procedure that writes on a gate and reads a drain, or does both on the one terminal of a memristor."""

    reset_voltage = FloatParameter("Reset pulse", units="V", description=IN_SIMULATION)
    reset_width = FloatParameter(
        "Length of the reset", units="s", minimum=0, description="1 s if not given; 0 for none"
    )
    reset_compliance = FloatParameter(
        "Compliance of the pulses that erase", units="A", minimum=0, description="For a two-terminal device"
    )

    rarely_set: ClassVar[tuple[str, ...]] = ("reset_width", "reset_compliance")
    optional = (*TransistorProcedure.optional, "reset_voltage", "reset_width", "reset_compliance")
    simulated_sample = FORMED_CELL

    def choose_levels(self, by_model: ByModel) -> None:
        """Choose the terminals, and fill in the defaults of the simulated device. Call it first in `plan`."""
        self.choose_terminals()
        self.is_two_terminal = self.gate == self.drain
        limits = _COMPLIANCES if self.is_two_terminal and self.bench.terminals[self.gate].compliance else ()
        merged = {
            model: {name: value for name, value in {**_USUAL[model], **own}.items() if hasattr(self, name)}
            for model, own in by_model.items()
        }
        if self.checks_cables:
            merged["sefet"] |= dict.fromkeys(limits)
        fill_in_defaults(self, merged, self.not_needed())
        if self.reset_compliance is not None and not limits:
            raise Refused(
                "reset_compliance is for a two-terminal device on a source-measure unit. Leave it out.",
                parameter="reset_compliance",
            )

    def not_needed(self) -> tuple[str, ...]:
        """The voltages and compliances that may be left out on hardware."""
        return ("reset_voltage", "reset_compliance") if self.reset_width == 0 else ()

    def applied_levels(self) -> Iterator[Level]:
        for level in levels_in_volts(self, lambda name: self.biased if name.startswith("read_") else self.gate):
            yield replace(level, played=level.parameter not in self.not_needed())

    def finished_plan(self, plan: Plan, read_voltage: float) -> Plan:
        """Add the checks of the contact and the cables to the plan. Call it last in `plan`."""
        if self.is_two_terminal:
            check_current_range(self.current_range, self.compliance or self.bench.terminals[self.gate].compliance or 0)
        self.contact = ContactProbe(self.bench, self.biased, self.drain, read_voltage, self.compliance)
        return self.with_cable_check(plan + Plan(self.contact.stimulus, seconds=0.0))  # seldom played

    def conclude(self, findings: Findings) -> Findings:
        """If the device showed no effect, probe its contact, and give the verdict "open" or "short" if that is why."""
        found_nothing = findings.results["verdict"].startswith(("no ", "not "))
        if found_nothing and (fault := self.contact.fault()):
            return Findings({"verdict": fault, "reason": REASONS[fault]})
        return findings

    def reset_pulse(self) -> Stimulus:
        plain = super().reset_pulse()
        if self.reset_compliance is None:
            return plain
        return Stimulus(plain.levels, plain.duration, sense={self.gate: Sense(compliance=self.reset_compliance)})

    def limited(self, stimulus: Stimulus, limits: ArrayLike) -> Stimulus:
        """The same stimulus with a compliance for each step of the terminal that is read, and a range that holds it."""
        sense = replace(stimulus.sense[self.drain], compliance=None)
        if self.current_range is None:
            sense = replace(sense, range=float(np.max(limits)))
        return Stimulus(
            *(stimulus.levels, stimulus.duration, stimulus.read, stimulus.measured, stimulus.split),
            sense=stimulus.sense | {self.drain: sense},
            compliance={self.drain: limits},
        )
