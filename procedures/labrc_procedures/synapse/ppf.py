"""The procedure `ppf`: how much more a second pulse does than the first, against the time between them."""

from __future__ import annotations

import numpy as np
from pymeasure.experiment import FloatParameter, IntegerParameter

from labrc import NumbersParameter, Plan, Refused, Stimulus, analysis
from labrc.reporting import PairedPulseReport
from labrc_procedures.defaults import IN_SIMULATION
from labrc_procedures.sefet.transistor import HEALTH
from labrc_procedures.synapse.device import SynapseProcedure

_INTERVALS = [0.1, 0.2, 0.5, 1.0, 2.0, 3.0, 5.0, 7.0, 10.0, 15.0, 20.0, 40.0]
_IN_SIMULATION = {
    "sefet": {"amplitude": 4.0, "width": 0.5, "intervals": _INTERVALS},
    "memristor": {"amplitude": 3.0, "width": 0.5, "intervals": [10 * seconds for seconds in _INTERVALS]},
    "pani": {"amplitude": 0.6, "width": 10.0, "intervals": _INTERVALS},
    "rram": {"amplitude": 0.9, "width": 1e-3, "intervals": _INTERVALS},
}


class PairedPulseFacilitation(PairedPulseReport, SynapseProcedure):
    """Paired-pulse facilitation: the ratio of the responses to two pulses, against the interval between them.

    Each pair starts from a reset. A response is the current `gap` after its pulse, minus the current before the first
    pulse. The interval runs from the end of the first pulse to the start of the second, and the device is at rest in it
    except for the read. A resumed run resets the device, and repeats the pair that was cut.
    """

    amplitude = FloatParameter("Pulse", units="V", description=IN_SIMULATION)
    read_voltage = FloatParameter("Read voltage", units="V", description=IN_SIMULATION)
    width = FloatParameter("Width of a pulse", units="s", minimum=1e-6, description="If not given, 0.5 s")
    intervals = NumbersParameter("Intervals", units="s", description="If not given, twelve from 0.1 to 40 s")
    gap = FloatParameter("Time from a pulse to its reading", units="s", minimum=1e-6, default=0.05)
    repeats = IntegerParameter("Pairs at each interval", minimum=1, maximum=100_000, default=3)

    rarely_set = ("gap",)
    optional = (*SynapseProcedure.optional, "amplitude", "read_voltage", "width", "intervals")
    quick = {"intervals": "0.1,1,3,6,12,30", "repeats": 2}
    results = (*PairedPulseReport.results, *HEALTH)

    def plan(self) -> Plan:
        self.choose_levels(_IN_SIMULATION)
        if not 0 < len(self.intervals) <= 1000:
            raise Refused("Give from 1 to 1,000 intervals, as in 0.1,1,10.", parameter="intervals")
        if (shortest := min(self.intervals)) < self.gap:
            raise Refused(
                f"An interval of {shortest:g} s has no room for the first reading, which takes {self.gap:g} s. Give "
                "longer intervals, or a shorter --gap and --integration.",
                parameter="intervals",
            )
        plans = [Plan(self.pair(interval), self.repeats) for interval in self.intervals]
        resets = self.reset_plan(len(plans) * self.repeats + 1)
        return self.finished_plan(sum(plans[1:], plans[0]) + resets, self.read_voltage)

    def pair(self, interval: float) -> Stimulus:
        """The stimulus of one pair: a read, a pulse and its read, a rest, and the second pulse and its read."""
        resting = np.array([False, False, True, False])
        gaps = np.where(resting, round(interval - self.gap, 9), self.gap)
        widths = [0.0, self.width, 0.0, self.width]
        return self.pulses(self.amplitude, widths, gaps, self.read_voltage, ~resting, resting=resting)

    def execute(self) -> None:
        rows = []
        for interval in self.intervals * self.repeats:  # in rounds, so that ageing does not look like an interval
            self.reset()
            response = self.bench.play(self.pair(interval))
            self.note_health(response)
            first, second = response[self.drain][1:] - response[self.drain][0]
            rows.append((interval, first, second))
            self.record(self.pairs, interval=interval, first=first, second=second, ratio=second / (first or np.nan))
        self.reset()
        self.publish(self.conclude(analysis.analyse_ppf(*np.transpose(rows))))
