"""What the SE-FET procedures share: two terminals, how they are read, and the reset."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike
from pymeasure.experiment import FloatParameter, Parameter

import labrc
from labrc import LabrcError, Level, Plan, Refused, Response, Result, Sense, Stimulus, Table, Tripped, WrongWiring
from labrc.errors import unknown
from labrc_procedures.sefet import cables
from labrc_procedures.terminals import has_source, require_voltage_sources, to_drive, to_read

CONDUCTANCE = "Conductance"  # the name of an axis in the plots
HEALTH = (
    Result("gate_leakage", "A", "The largest gate current at any reading"),
    Result("peak_leakage", "A", "The same with the pulses included, where the instrument reads during them"),
    Result("flagged", about="Readings that were out of range or in compliance. No result uses their values"),
)
# A gate current of this many times the drain's largest suggests crossed cables. No working transistor leaks so much.
_CROSSED = 100


def width_and_gap(frequency: float, duty: float, parameter: str) -> tuple[float, float]:
    """The width of a pulse and the gap after it, in seconds, for this frequency and duty cycle.

    Unless the period is too short for that, both are multiples of one whole number of microseconds, so that an
    instrument's timer can play them.
    """
    share = Fraction(duty).limit_denominator(1000)
    if not 1e-5 <= frequency <= 1e5:
        raise Refused(f"Pulses cannot come at {frequency:g} Hz. Give 1e-5 to 1e5, in hertz.", parameter=parameter)
    tick = 1e6 / frequency / share.denominator
    tick = round(tick) if tick >= 1000 else tick  # rounding then moves the frequency by under 0.05 %
    return tick * share.numerator / 1e6, tick * (share.denominator - share.numerator) / 1e6


class TransistorProcedure(labrc.Procedure):
    """A procedure that writes on one terminal, reads another or the same, and starts from a reset device."""

    gate_terminal = Parameter("Terminal to write on", default="", description="If empty, gate or the first source")
    drain_terminal = Parameter(
        "Terminal to read", default="", description="If empty, drain or the first meter. It may be the written one"
    )
    reset_voltage = FloatParameter("Reset pulse", units="V", default=-3.0)
    reset_width = FloatParameter("Length of the reset", units="s", minimum=0, default=1.0, description="0 for none")
    current_range = FloatParameter(
        "Current range", units="A", minimum=0, description="0 is automatic. If not given, the procedure chooses"
    )
    integration = FloatParameter("Integration time", units="s", minimum=0, description="The bench's if not given")
    compliance = FloatParameter(
        "Lower compliance", units="A", minimum=0, description="For the terminal that is read. The reset does not use it"
    )

    default_bench = "sim-sefet"
    optional: ClassVar[tuple[str, ...]] = ("current_range", "integration", "compliance")
    rarely_set: ClassVar[tuple[str, ...]] = ("gate_terminal", "drain_terminal", "compliance")
    auto_range = False  # a change of range takes an unknown time, which only a slow sweep can spare
    _probe: Stimulus | None = None
    _quick_probe: Stimulus | None = None

    def choose_terminals(self) -> None:
        """Set the terminals `gate`, `drain` and `biased`. Call it first in `plan`.

        `biased` is the one that takes the read voltage: the drain if it has a source, and else the gate.
        """
        bench = self.bench
        self.gate = to_drive(bench, self.gate_terminal or ("gate" if has_source(bench, "gate") else ""))
        named = self.drain_terminal or ("drain" if "drain" in bench.readable else "")
        self.drain = named or to_read(bench, [], self.gate)[0]
        for name, parameter in ((self.gate, "gate_terminal"), (self.drain, "drain_terminal")):
            if name not in bench.terminals:
                raise unknown("terminal", name, bench.terminals, parameter=parameter)
        require_voltage_sources(bench, (self.gate, self.drain))
        if bench.terminals[self.drain].unit != "A" or bench.terminals[self.drain].width > 1:
            raise WrongWiring(f"Terminal {self.drain!r} does not read one current. Name another as drain_terminal.")
        self.biased = self.drain if self.drain in bench.driven else self.gate
        self.has_leakage = self.gate != self.drain and self.gate in bench.readable
        self.health: dict[str, float] = {"flagged": 0}
        self._warned = False

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"gate_terminal": self.gate, "drain_terminal": self.drain}

    def applied_levels(self) -> Iterator[Level]:
        yield Level(self.gate, "reset_voltage", self.reset_voltage, played=bool(self.reset_width))

    def steps(
        self, levels: Mapping[str, ArrayLike], seconds: ArrayLike, measured: ArrayLike = True, split: ArrayLike = False
    ) -> Stimulus:
        """A stimulus that reads the drain and, beside it, the gate's leakage."""
        sense = {self.drain: self._sense(self.drain, self.current_range, self.compliance)}
        if self.has_leakage:
            sense[self.gate] = self._sense(self.gate, None, None)
        return Stimulus(levels, seconds, sense, measured, split, sense)

    def pulses(
        self,
        volts: ArrayLike,
        width: ArrayLike,
        gap: ArrayLike,
        read_voltage: float,
        measured: ArrayLike = True,
        split: ArrayLike = False,
        resting: ArrayLike = False,
    ) -> Stimulus:
        """Gate pulses, each followed by a gap that ends in a reading. A pulse or a gap of 0 s is left out.

        The read voltage is on whenever the gate rests, so that the channel never conducts while it is written. It
        is off in the gaps that are `resting`.
        """
        if read_voltage == 0:
            raise Refused("No current flows at a read voltage of 0 V. Give another, such as -1.")
        volts, width, gap, measured, split = np.broadcast_arrays(np.atleast_1d(volts), width, gap, measured, split)
        rest = self.bench.terminals[self.gate].rest

        def rows(pulse: ArrayLike, after: ArrayLike) -> np.ndarray:
            both = np.column_stack([np.broadcast_to(column, len(volts)) for column in (pulse, after)])
            return both[np.column_stack([width > 0, gap > 0])]

        if self.biased == self.gate:
            levels = {self.gate: rows(volts, np.where(resting, rest, read_voltage))}
        else:
            gate, idle = rows(volts, rest), self.bench.terminals[self.biased].rest
            levels = {
                self.gate: gate,
                self.biased: np.where((gate == rest) & ~rows(False, resting), read_voltage, idle),
            }
        return self.steps(levels, rows(width, gap), rows(False, measured), rows(split & (gap == 0), split))

    def train(self, volts: ArrayLike, width: ArrayLike, gap: float, read_voltage: float, reads: int = 1) -> Stimulus:
        """A stimulus that reads the device `reads` times as it is, and then gives these pulses, each with a read."""
        volts, width = np.broadcast_arrays(volts, width)
        return self.pulses(np.r_[np.zeros(reads), volts], np.r_[np.zeros(reads), width], gap, read_voltage)

    def with_cable_check(self, plan: Plan, times: int = 1) -> Plan:
        """The whole plan of a run, with the probe for crossed cables added where there is one. Call it last in `plan`.

        Crossed cables show only where the gate and the drain each have a source and a meter.
        """
        self._probe = self._quick_probe = None
        can_tell = self.has_leakage and self.biased == self.drain and self.bench.terminals[self.gate].probe != 0
        if not (self.checks_cables and can_tell):
            return plan
        terminals = {name: self.bench.terminals[name] for name in (self.gate, self.drain)}
        spans = plan.estimate(self.bench).spans

        def probe(pairs: int, ranges: Mapping[str, float | None]) -> Stimulus:
            sense = {name: Sense(range=ranges[name]) for name in terminals}
            sense[self.drain] = replace(sense[self.drain], compliance=self.compliance)
            return Stimulus(cables.probe_levels(terminals, spans, pairs), 0.0, sense, sense=sense)

        # Auto-ranging reads an insulator as finely on the one terminal as on the other.
        self._probe = probe(cables.PAIRS, {name: 0.0 if each.compliance else None for name, each in terminals.items()})
        limits = {name: each.compliance for name, each in terminals.items()}
        if not all(limits.values()):
            return plan + Plan(self._probe, times)
        # But it is slow, so it is kept for when fixed ranges leave a doubt. The plan checks it, and counts no time.
        self._quick_probe = probe(cables.QUICK_PAIRS, limits | {self.drain: self.compliance or limits[self.drain]})
        return plan + Plan(self._quick_probe, times) + Plan(self._probe, 0)

    def cable_fault(self) -> str:
        """Play the probe, if the plan has one, and say what is wrong; "" if nothing is."""
        if self._probe is None:
            return ""
        try:
            quick = self._quick_probe
            if quick and cables.are_clearly_right(quick, self.bench.play(quick), self.gate, self.drain):
                return ""
            response = self.bench.play(self._probe)
        except Tripped as trip:
            raise Tripped(f"{trip} This was in the first small probe, so the cables may be crossed.") from trip
        return cables.crossing(self._probe, response, self.gate, self.drain)

    def startup(self) -> None:
        if cause := self.cable_fault():
            raise LabrcError(f"{cause} No pulse was applied. {cables.REMEDY}")

    def reset_plan(self, shots: int) -> Plan:
        return Plan(self.reset_pulse(), shots if self.reset_width else 0)

    def reset(self) -> None:
        if self.reset_width:
            self.bench.play(self.reset_pulse())

    def measure(self, stimulus: Stimulus, table: Table, **columns: ArrayLike) -> Response:
        """Reset, then play, and record the readings as they come, so that a stop leaves them in the table.

        `columns` has an entry for each reading, or one for all; see `record_readings` for the table's other columns.
        The reset is a shot of its own, since it need not fit the timer of what follows.
        """
        volts = stimulus.at_reads(self.biased)

        def record(piece: Response, rows: slice) -> None:
            known = {name: np.broadcast_to(values, len(volts))[rows] for name, values in columns.items()}
            self.record_readings(table, piece, volts[rows], **known)

        self.reset()
        response = self.bench.play(stimulus, record)
        self.note_health(response)
        return response

    def record_readings(self, table: Table, piece: Response, volts: ArrayLike, /, **columns: ArrayLike) -> None:
        """Record readings that were taken at these read voltages, beside the given columns.

        The table may also ask for `current`, its `magnitude`, `conductance` and `leakage`, and for `in_compliance`,
        which marks the readings that the source limited. Their conductance is a lower bound.
        """
        current = piece.unclipped(self.drain)
        known = columns | {"current": current, "magnitude": np.abs(current), "leakage": self.leakage(piece)}
        known |= {"in_compliance": piece.in_compliance[self.drain], "leakage_in_compliance": np.zeros(len(piece), bool)}
        if self.has_leakage and "leakage_in_compliance" in table.units:
            known |= {"leakage": piece.unclipped(self.gate), "leakage_in_compliance": piece.in_compliance[self.gate]}
        known["conductance"] = current / np.where(volts, volts, np.nan)
        self.record(table, **{name: known[name] for name in table.units})

    def recover(self) -> None:
        """After a break, check the cables and reset the device.

        The shot that was cut has left some of its writing behind. After the reset it is played again from its start.
        """
        self.refuse_crossed_cables()
        self.reset()

    def refuse_crossed_cables(self) -> None:
        if cause := self.cable_fault():
            raise Refused(f"{cause} {cables.REMEDY}")

    def note_health(self, response: Response) -> None:
        """Add this shot's flagged readings and gate leakage to the results in `HEALTH`, and report them."""
        self.health["flagged"] += sum(int(flags.sum()) for flags in response.flags.values())
        if self.has_leakage:
            known = self.health.get("gate_leakage", np.nan)
            self.health["gate_leakage"] = np.fmax.reduce(np.abs(response.raw[self.gate]), initial=known)
            if self.gate in (peaks := response.notes.get("peak_current", {})):
                self._note_peaks(peaks[self.gate], peaks.get(self.drain, np.inf))
        self.report(**self.health)

    def leakage(self, response: Response) -> np.ndarray:
        return response[self.gate] if self.has_leakage else np.full(len(response), np.nan)

    def _note_peaks(self, gate: float, drain: float) -> None:
        """Keep the gate's peak current, and warn once if it is far above the drain's.

        The gate rests at every reading of a pulse stream, so a leak shows only in what the pulses drew.
        """
        self.health["peak_leakage"] = max(gate, self.health.get("peak_leakage", 0.0))
        if gate > _CROSSED * drain > 0 and not self._warned:
            self._warned = True
            logging.getLogger(__name__).warning(
                f"Terminal {self.gate!r} drew {gate:.2g} A, and {self.drain!r} only {drain:.2g} A. Their cables may be "
                "crossed, or the gate may leak. Stop the run, and try `labrc bench check`."
            )

    def reset_pulse(self) -> Stimulus:
        level = self.reset_voltage if self.reset_width else self.bench.terminals[self.gate].rest
        return Stimulus({self.gate: level}, self.reset_width)

    def _sense(self, name: str, asked: float | None, compliance: float | None) -> Sense:
        terminal = self.bench.terminals[name]
        if asked is None and terminal.compliance:  # a source-measure unit; other meters keep the bench's range
            asked = 0.0 if self.auto_range else compliance or terminal.sense_range or terminal.compliance
        return Sense(range=asked, integration=self.integration, compliance=compliance)
