"""The procedure `stdp`: the change of conductance against the delay between two spikes."""

from __future__ import annotations

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import FloatParameter, IntegerParameter

import labrc
from labrc import NumbersParameter, Plan, Refused, Sense, Stimulus, Table, analysis
from labrc.reporting import SpikeTimingReport
from labrc_procedures.defaults import IN_SIMULATION
from labrc_procedures.sefet.transistor import HEALTH
from labrc_procedures.synapse.device import SynapseProcedure

_IN_SIMULATION = {
    "sefet": {"potentiation": 4.0, "depression": -2.0, "width": 0.1, "prime_voltage": 4.0, "prime_width": 0.5},
    "memristor": {"potentiation": 3.0, "depression": -2.0, "width": 0.1, "prime_voltage": 3.0, "prime_width": 0.5},
    "pani": {"potentiation": 0.75, "depression": 0.04, "width": 10.0, "prime_voltage": 0.6, "prime_width": 30.0},
    "rram": {
        **{"potentiation": 0.95, "depression": -1.4, "width": 1e-3},
        **{"prime_voltage": 1.5, "prime_width": 1e-3, "prime_compliance": 80e-6},
    },
}
_DELAYS = np.array([1, 2, 3, 5, 7, 10, 14, 20])  # widths, on each side
_TAIL, _TAIL_LENGTH = 5, 4  # the tail's time constant in widths, and its length in time constants
_READS = 4  # before the spikes, and again after them


class SpikeTimingDependentPlasticity(SpikeTimingReport, SynapseProcedure):
    """Spike-timing-dependent plasticity: the change of conductance against the delay between two spikes.

    A spike is a pulse of one `width`, its head, followed by a decaying tail of the other sign. The device gets the
    post-synaptic spike minus the pre-synaptic one, and the delay is positive if the post-synaptic one is later. One
    spike alone goes half way to `potentiation` and to `depression`. Only where a head meets the other spike's tail does
    their sum come near those levels.

    Both signs of the spikes have the one `compliance`, so it must be large enough to depress the device.

    Before each pair the device is reset, and primed by one pulse so that its conductance can move both ways. Control
    pairs, whose spikes are too far apart to meet, show what the device does anyway. `change` is corrected for that, and
    `raw_change` is not. A resumed run primes the device again, and repeats the pair that was cut.
    """

    potentiation = FloatParameter("Level at the shortest positive delay", units="V", description=IN_SIMULATION)
    depression = FloatParameter("Level at the shortest negative delay", units="V", description=IN_SIMULATION)
    read_voltage = FloatParameter("Read voltage", units="V", description=IN_SIMULATION)
    width = FloatParameter("Width of a spike's head", units="s", minimum=1e-6, description="If not given, 0.1 s")
    tail = FloatParameter(
        "Time constant of a spike's tail", units="s", minimum=1e-6, description="If not given, 5 widths"
    )
    delays = NumbersParameter("Delays", units="s", description="If not given, 1 to 20 widths on each side")
    prime_voltage = FloatParameter("Pulse that primes the device", units="V", description=IN_SIMULATION)
    prime_width = FloatParameter(
        "Width of the priming pulse", units="s", minimum=0, description="If not given, 0.5 s; 0 for none"
    )
    prime_compliance = FloatParameter(
        "Compliance of the priming pulse", units="A", minimum=0, description="If not given, the same as compliance"
    )
    reset_compliance = FloatParameter(
        "Compliance of the reset",
        units="A",
        minimum=0,
        description="For a two-terminal device. The spikes have --compliance in both directions",
    )
    gap = FloatParameter("Time of a reading", units="s", minimum=1e-6, default=0.05)
    repeats = IntegerParameter("Pairs at each delay", minimum=1, maximum=100_000, default=3)

    rarely_set = ("tail", "prime_width", "prime_compliance", "gap")
    optional = (
        *SynapseProcedure.optional,
        *("potentiation", "depression", "read_voltage", "width", "tail", "delays"),
        *("prime_voltage", "prime_width", "prime_compliance"),
    )
    quick = {"repeats": 1}
    timings = Table(**SpikeTimingReport.timings.units, raw_change="")
    controls = Table(delay="s", before="S", after="S", raw_change="")
    results = (*SpikeTimingReport.results, *HEALTH)
    _is_primed = False

    def plan(self) -> Plan:
        """Fill in the delays and the tail, and plan the pairs, the control pairs, the resets and the priming."""
        self.choose_levels(_IN_SIMULATION)
        self.rest = self.bench.terminals[self.gate].rest
        if (self.potentiation - self.rest) * (self.depression - self.rest) >= 0:
            raise Refused(
                f"Give potentiation and depression on the two sides of the rest level, {self.rest:g} V.",
                parameter="depression",
            )
        self.tail = self.tail or _TAIL * self.width
        if self.delays is None:
            self.delays = (self.width * np.r_[-_DELAYS[::-1], _DELAYS]).round(6).tolist()
        if not 0 < len(self.delays) <= 1000:
            raise Refused("Give from 1 to 1,000 delays, as in -0.2,-0.1,0.1,0.2.", parameter="delays")
        labrc.check_size(4 * (stairs := _TAIL_LENGTH * self.tail / self.width), parameter="tail")
        self.stairs = max(round(stairs), 1)
        self.control_delay = max((self.stairs + 1) * self.width, *map(abs, self.delays))
        plans = [
            Plan(self.pair(delay), self.repeats) for delay in (*self.delays, -self.control_delay, self.control_delay)
        ]
        pairs = len(plans) * self.repeats
        plan = sum(plans[1:], plans[0]) + self.reset_plan(pairs + 1)
        return self.finished_plan(plan + Plan(self.priming(), pairs) if self.prime_width else plan, self.read_voltage)

    def not_needed(self) -> tuple[str, ...]:
        return super().not_needed() + ("prime_voltage",) * (self.prime_width == 0)

    def priming(self) -> Stimulus:
        limit = self.prime_compliance or self.compliance
        sense = {self.gate: Sense(compliance=limit)} if self.is_two_terminal else {}
        return Stimulus({self.gate: self.prime_voltage}, self.prime_width, sense=sense)

    def spikes(self, delay: float) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The levels and durations of the two spikes' steps. Times are whole microseconds, so that edges coincide."""
        width, late = round(self.width * 1e6), round(abs(delay) * 1e6)
        edges = width * np.arange(self.stairs + 2)
        starts = np.unique(np.r_[edges, edges + late, edges[-1] + round(self.control_delay * 1e6)])
        decay = np.exp(-np.arange(self.stairs) * self.width / self.tail)
        up, down = (self.potentiation - self.rest) / 2, (self.depression - self.rest) / 2
        volts = np.full(len(starts) - 1, self.rest)
        for head, tail, begins in ((down, up, late * (delay < 0)), (up, down, late * (delay > 0))):  # pre, then post
            volts += np.r_[0.0, head, tail * decay, 0.0][np.searchsorted(edges + begins, starts[:-1], "right")]
        return volts.clip(*sorted((self.potentiation, self.depression))), np.diff(starts) / 1e6

    def pair(self, delay: float) -> Stimulus:
        """The spikes between their reads. They have one compliance, since a change would put a pause between them."""
        volts, seconds = self.spikes(delay)
        reads = self.pulses(np.zeros(_READS), 0.0, self.gap, self.read_voltage)
        levels = {name: self.bench.terminals[name].rest for name in reads.levels} | {self.gate: volts}
        return labrc.concatenate([reads, self.steps(levels, seconds, False), reads])

    def prime(self) -> None:
        self._is_primed = False
        self.reset()
        if self.prime_width:
            self.bench.play(self.priming())
        self._is_primed = True

    def measure_pair(self, delay: float) -> dict[str, float]:
        self.prime()
        response = self.bench.play(self.pair(delay))
        self._is_primed = False
        self.note_health(response)
        before, after = response[self.drain].reshape(2, -1).mean(axis=1) / self.read_voltage
        return {"delay": delay, "before": before, "after": after, "raw_change": after / (before or np.nan) - 1}

    def execute(self) -> None:
        unpaired: dict[bool, list[float]] = {False: [], True: []}  # by whether the post-synaptic spike is the later
        for delay in [-self.control_delay, self.control_delay] * self.repeats:
            self.record(self.controls, **(row := self.measure_pair(delay)))
            if np.isfinite(row["raw_change"]):  # a pair with a flagged reading has none
                unpaired[delay > 0].append(row["raw_change"])
        drift = {side: np.median(own) if own else np.nan for side, own in unpaired.items()}
        changes = []
        for delay in self.delays * self.repeats:
            row = self.measure_pair(delay)
            changes.append((1 + row["raw_change"]) / (1 + drift[delay > 0] or np.nan) - 1)
            self.record(self.timings, **row, change=changes[-1])
        self.reset()
        self.publish(self.conclude(analysis.analyse_stdp(self.delays * self.repeats, changes)))

    def recover(self) -> None:
        was_primed = self._is_primed
        super().recover()
        if was_primed and self.prime_width:
            self.bench.play(self.priming())
