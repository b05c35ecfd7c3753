"""The procedure `retention`: how long written states last."""

from __future__ import annotations

import math
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from pymeasure.experiment import BooleanParameter, FloatParameter, IntegerParameter

import labrc
from labrc import Line, NumbersParameter, Plan, Refused, Response, Result, Stimulus, Table, analysis
from labrc.common import format_quantity
from labrc.reporting import RetentionReport
from labrc_procedures.memristor.cell import check_current_range, check_read_voltage
from labrc_procedures.sefet.transistor import HEALTH, width_and_gap
from labrc_procedures.series import GAP_RESULTS, Series, count_readings, gap_results
from labrc_procedures.synapse.device import SynapseProcedure

_TRANSISTOR = {"amplitude": 4.0, "reset_voltage": -3.0, "read_voltages": [-1.0, -1.5, -0.5, 0.5, 1.0]}
_IN_SIMULATION = {
    "sefet": _TRANSISTOR,
    "memristor": {"amplitude": 3.0, "read_voltages": [0.2]},
    "pani": {"amplitude": 0.6, "read_voltages": [0.4]},
    "rram": {"amplitude": 1.5, "read_voltages": [0.1]},
}
_READ_SECONDS = 0.05  # at least, of a read between two rests


class State(NamedTuple):
    """How one state is written after the reset. An amplitude of 0 leaves the device reset."""

    amplitude: float
    compliance: float | None = None

    def __str__(self) -> str:
        limit = f", {format_quantity(self.compliance, 'A')}" if self.compliance else ""
        return f"{self.amplitude:g} V{limit}" if self.amplitude else "reset"


class Retention(RetentionReport, SynapseProcedure):
    """How long written states last, at several read voltages and temperatures.

    Each decay starts from a reset and the write pulses. It is fitted by one exponential above a floor, and has failed
    once its conductance has changed by the factor `tolerance`. With no failure the result is a lower bound. Failures
    at several temperatures are extrapolated to `use_temperature`, by Arrhenius's law.

    On a transistor the write pulses are those of Fig. 2D of Gaurav et al. (2022). The read voltage stays on during
    the decay, and changes its pace. With `rest` or a `read_width` it comes in pulses instead, as in that figure. A
    resumed run goes on with the decay that was cut, without a reset, and its times include the break.
    """

    reset_voltage = FloatParameter("Reset pulse", units="V", description="On a transistor, -3 V if not given")
    read_voltages = NumbersParameter(
        "Read voltages", units="V", description="On a transistor, -1,-1.5,-0.5,0.5,1 if not given"
    )
    amplitude = FloatParameter("Write pulse", units="V", description="On a transistor, 4 V if not given")
    count = IntegerParameter("Write pulses", minimum=1, default=5)
    frequency = FloatParameter("Frequency of the write pulses", units="Hz", minimum=1e-5, default=0.4)
    duty = FloatParameter("Share of a period that a pulse takes", minimum=0.01, maximum=0.99, default=0.6)
    states = NumbersParameter(
        "Write pulses of several states",
        units="V",
        default="",
        description="In place of amplitude. 0 is the reset state",
    )
    state_compliances = NumbersParameter(
        "Compliances that write several states", units="A", default="", description="0 is the reset state"
    )
    duration = FloatParameter("Time for which each decay is followed", units="s", minimum=0, default=50.0)
    interval = FloatParameter("Time between its readings", units="s", minimum=1e-6, default=0.25)
    per_decade = IntegerParameter(
        "Readings in each decade of time",
        minimum=0,
        maximum=1000,
        default=0,
        description="The first is after one interval. 0 spaces them evenly",
    )
    rest = BooleanParameter("Rest between the readings", default=False)
    read_width = FloatParameter(
        "Length of a read pulse", units="s", minimum=1e-6, description="It implies rest. If not given, 50 ms or more"
    )
    temperatures = NumbersParameter("Temperatures", units="K", default="", description="Set points of T, in turn")
    tolerance = FloatParameter("Change of conductance that is a failure, as a factor", minimum=1.001, default=2.0)
    use_temperature = FloatParameter("Temperature to extrapolate to", units="K", minimum=1, default=358.15)

    rarely_set = ("frequency", "duty", "states", "state_compliances", "read_width", "tolerance", "use_temperature")
    optional = (*SynapseProcedure.optional, "read_voltages", "amplitude", "read_width")
    quick = {"read_voltages": "-1,1", "duration": 30.0, "interval": 0.5}
    decays = Table(
        **{"read_voltage": "V", "time": "s", "current": "A", "conductance": "S", "leakage": "A"},
        **{"in_compliance": "", "gap": "s", "state": ""},
    )
    times = Table(read_voltage="V", decay_seconds="s", uncertainty="s", gap_seconds="s", state="")
    results = (
        Result("decay_seconds", "s", "Time to 1/e of the first decay; NaN if no decay stands out of the noise"),
        Result("decay_seconds_uncertainty", "s", "Its standard error, from the scatter about the fit"),
        *RetentionReport.results,
        *HEALTH,
        *GAP_RESULTS,
    )
    series: Series | None = None

    def plan(self) -> Plan:
        """Choose the states and the times of the readings, and plan a decay for each state, voltage and temperature."""
        self.choose_terminals()
        if self.biased != self.gate and self.bench.rack.file.device.get("model") not in ("pani", "rram"):
            for name, value in _TRANSISTOR.items():
                setattr(self, name, value if getattr(self, name) is None else getattr(self, name))
        self.choose_levels(_IN_SIMULATION)
        if not self.read_voltages or 0 in self.read_voltages:
            raise Refused("Give at least one read voltage, and none of 0 V.", parameter="read_voltages")
        labrc.check_size(2 * self.count, parameter="count")
        self.written, self.read_times = self.choose_states(), self.choose_times()
        if len(self.read_times) < 5:
            raise Refused("A fit needs five readings. Give a duration of five intervals or more.", parameter="duration")
        if self.biased == self.gate:
            self.check_reads()
        self.declare_plots()
        spans = {self.biased: (min(self.read_voltages), max(self.read_voltages))}
        each = len(self.read_voltages) * max(len(self.temperatures), 1)
        plans = [Plan(self.write_and_watch(state, self.read_voltages[0]), each, spans=spans) for state in self.written]
        plan = sum(plans[1:], plans[0]) + self.reset_plan(each * len(plans) + 1)
        if self.temperatures:
            plan += Plan(self.reset_pulse(), 0, seconds=self.seconds_of_heating())
        return self.finished_plan(plan, self.read_voltages[0]) if self.is_two_terminal else self.with_cable_check(plan)

    def defaults_taken(self) -> dict[str, Any]:
        return super().defaults_taken() | {"read_width": self.read_seconds if self.is_pulsed else "held throughout"}

    def check_reads(self) -> None:
        """Refuse a read that could write a two-terminal cell, or that the meter's range could clip."""
        source = self.bench.terminals[self.gate]
        writes = [state.amplitude for state in self.written if state.amplitude]
        writes += [self.reset_voltage] if self.reset_width else []
        for volts in self.read_voltages:
            check_read_voltage(volts, source.rest, writes, "read_voltages")
        limits = [state.compliance or self.compliance or source.compliance or 0.0 for state in self.written]
        check_current_range(self.current_range, max(limits))

    def seconds_of_heating(self) -> float:
        """The least time that it takes to reach the temperatures in turn. One that the bench cannot set is refused."""
        stage = self.bench.environment.get("T")
        if not (stage and stage.has_set_point and stage.range and stage.unit == "K"):
            raise Refused(
                "This bench cannot set a temperature: its file needs an [environment.T] in K, with a `set`. If you "
                "heat the sample by hand, make one run at each temperature, and give them all to `labrc analyse`.",
                parameter="temperatures",
            )
        window = stage.window or stage.range
        low, high = max(window[0], stage.range[0]), min(window[1], stage.range[1])
        if not low <= min(self.temperatures) <= max(self.temperatures) <= high:
            raise Refused(f"Give temperatures from {low:g} to {high:g} K, in kelvin.", parameter="temperatures")
        path = [self.bench.rack.environment_now().get("T", self.temperatures[0]), *self.temperatures]
        return float(np.abs(np.diff(path)).sum() / stage.rate + len(self.temperatures) * (stage.stable or 0.0))

    def not_needed(self) -> tuple[str, ...]:
        return *super().not_needed(), *["amplitude"] * bool(self.states), *["compliance"] * bool(self.state_compliances)

    def choose_states(self) -> list[State]:
        amplitudes, limits = self.states or [self.amplitude], self.state_compliances
        if not limits:
            return list(dict.fromkeys(map(State, amplitudes)))
        if not self.is_two_terminal or min(limits) < 0 or len(amplitudes) not in (1, len(limits)):
            raise Refused(
                "state_compliances are for a two-terminal device. Give them with no sign, and with one write pulse "
                "for all of them or one for each.",
                parameter="state_compliances",
            )
        pairs = zip(np.broadcast_to(amplitudes, len(limits)).tolist(), limits, strict=True)
        return list(dict.fromkeys(State(volts, limit) if volts and limit else State(0.0) for volts, limit in pairs))

    def choose_times(self) -> NDArray[np.float64]:
        """The times of the readings, from the end of the last pulse. It also sets `read_seconds` and `is_pulsed`."""
        meter = self.bench.terminals[self.drain]
        least = 1.5 * (meter.settle + (meter.integration if self.integration is None else self.integration))
        self.read_seconds = self.read_width or min(max(round(least, 3), _READ_SECONDS), self.interval)
        self.is_pulsed = self.rest or self.read_width is not None
        if self.read_seconds > self.interval:
            raise Refused(
                f"A read pulse of {self.read_width:g} s does not fit into an interval of {self.interval:g} s. Shorten "
                "it, or give a longer interval.",
                parameter="read_width",
            )
        if not self.per_decade:
            rows = 2 if self.is_pulsed else 1
            points = count_readings(self.duration, self.interval, 2 * self.count - 1, steps_each=rows)
            return self.interval * np.arange(1, points + 1)
        decades = math.log10(max(self.duration / self.interval, 1))
        wanted = self.interval * np.logspace(0, decades, math.ceil(decades * self.per_decade - 1e-9) + 1)
        # Whole reads, so that no two overlap and an instrument's timer can play them.
        return np.unique(np.rint(wanted / self.read_seconds)) * self.read_seconds

    def declare_plots(self) -> None:
        """Set the tables and the plots. A run with several states or with temperatures names each curve in full."""
        self.is_mixed = len(self.written) > 1 or bool(self.temperatures)
        more = {"curve": ""} | ({"temperature": "K"} if self.temperatures else {}) if self.is_mixed else {}
        self.decays, self.times = (Table(**table.units, **more) for table in (Retention.decays, Retention.times))
        by, log_x = "curve" if self.is_mixed else "read_voltage", bool(self.per_decade)
        self.fitted_decays = Table(**{by: self.decays.units[by]}, time="s", conductance="S")
        shown: dict[str, Any] = {"marks": "in_compliance", "gaps": "gap", "x_name": "Time after writing"}
        shown |= {
            "by_name": "" if self.is_mixed else None,
            "over": Line("fitted_decays", "time", "conductance", by, log_x=log_x, log_y=True, style="fit"),
        }
        plots = [Line("decays", "time", "conductance", by, "Decay after writing", log_x, True, **shown)]
        if len(self.read_voltages) > 1:
            shown = {"marks": "gap_seconds", "marks_mean": "fitted across a gap", "y_name": "Time to 1/e"}
            shown |= {"errors": "uncertainty", "errors_mean": "standard error"}
            plots.append(Line("times", "read_voltage", "decay_seconds", by, "Decay time", style="points", **shown))
        self.plots = (*plots, *RetentionReport.plots[1:] * (len(self.temperatures) > 1))

    def write_and_watch(self, state: State, read_voltage: float) -> Stimulus:
        """The stimulus of one decay: the pulses that write this state, and then the readings."""
        width, gap = width_and_gap(self.frequency, self.duty, "frequency")
        gaps = np.diff(self.read_times, prepend=0.0).round(9) if self.per_decade else self.interval
        gaps, is_read = np.broadcast_arrays(gaps, np.ones(len(self.read_times), bool))
        if self.is_pulsed:
            gaps = np.column_stack(np.broadcast_arrays((gaps - self.read_seconds).round(9), self.read_seconds)).ravel()
            is_read = np.tile([False, True], len(self.read_times))
        pulses = self.count if state.amplitude else 0
        between = max(pulses - 1, 0)  # the gap after the last pulse is the first of the decay
        gaps, is_read = np.r_[np.full(between, gap), gaps], np.r_[np.zeros(between, bool), is_read]
        widths = np.where(np.arange(len(gaps)) < pulses, width, 0.0)
        stimulus = self.pulses(state.amplitude, widths, gaps, read_voltage, is_read, resting=self.is_pulsed & ~is_read)
        return self.limited(stimulus, state.compliance) if state.compliance else stimulus

    def execute(self) -> None:
        """Follow the decay of each state at each read voltage and temperature, and analyse them all together."""
        self.gaps: list[float] = []
        self.followed: list[dict[str, Any]] = []
        for temperature in self.temperatures or [None]:
            if temperature:
                self.bench.set(T=temperature)
            for state, volts in product(self.written, self.read_voltages):
                self.follow(state, volts, temperature)
        self.reset()
        sizes = [len(trace["time"]) for trace in self.followed]
        columns = {
            name: np.concatenate([np.broadcast_to(t[name], size) for t, size in zip(self.followed, sizes, strict=True)])
            for name in self.followed[0]
            if name != "curve"
        }
        findings = analysis.analyse_retention(**columns, tolerance=self.tolerance, use_temperature=self.use_temperature)
        self.publish(self.conclude(findings) if self.is_two_terminal else findings)

    def follow(self, state: State, volts: float, temperature: float | None) -> None:
        """Reset, write, and follow one decay."""
        labels: dict[str, Any] = {"read_voltage": volts, "state": str(state)}
        if self.is_mixed:
            words = [str(state)] * (len(self.written) > 1) + [f"read at {volts:g} V"] * (len(self.read_voltages) > 1)
            labels["curve"] = "; ".join([*words, *([f"{temperature:g} K"] if temperature else [])])
            labels |= {"temperature": temperature} if temperature else {}
        self.reset()
        self._recorded_times: list[NDArray[np.float64]] = []
        self.series = Series(self.bench, self.write_and_watch(state, volts), partial(self.record_piece, labels))
        response = self.series.play()
        for part in self.series.parts:
            self.note_health(part)
        tau, error = analysis.fit_decay(response.time - response.time[0], response[self.drain])
        unbiased = float(sum(self.series.gaps))
        self.record(self.times, **labels, decay_seconds=tau, uncertainty=error, gap_seconds=unbiased)
        if not self.followed:
            self.report(decay_seconds=tau, decay_seconds_uncertainty=error)
        time = np.concatenate(self._recorded_times)
        self.record_fit(labels, time, response[self.drain] / volts, tau)
        self.followed.append(labels | {"time": time, "conductance": response[self.drain] / volts})
        self.gaps += self.series.gaps
        self.report(**gap_results(self.gaps))

    def record_fit(self, labels: dict[str, Any], time: NDArray[Any], conductance: NDArray[Any], tau: float) -> None:
        """Record the best exponential with this decay time, at a few of the times, to be drawn over the data."""
        if math.isfinite(tau) and (good := np.isfinite(conductance)).sum() > 2:
            decay, by = np.exp((time[0] - time) / tau), "curve" if self.is_mixed else "read_voltage"
            line = np.polyfit(decay[good], conductance[good], 1)
            noise = np.hypot(np.polyval(line, decay[good]), 0.01 * np.abs(conductance[good]).max())  # as in fit_decay
            line = np.polyfit(decay[good], conductance[good], 1, w=1 / noise)
            rows = np.unique(np.geomspace(1, len(time), 100).round().astype(int)) - 1
            fitted = np.polyval(line, decay[rows])
            self.record(self.fitted_decays, **{by: labels[by]}, time=time[rows], conductance=fitted)

    def recover(self) -> None:
        """After a break, continue the decay that was cut, if it has readings.

        One with no readings may have had only some of its write pulses, so it begins again.
        """
        if self.series and self.series.is_under_way(self.seam):
            self.refuse_crossed_cables()
            self.series.carry_on_after(self.seam)
        else:
            super().recover()

    def record_piece(self, labels: dict[str, Any], piece: Response, rows: slice, gap: np.ndarray) -> None:
        """Record new readings of a decay.

        Time counts from the end of the last pulse, or of the reset if there is none.
        """
        if rows.start == 0:
            self.pulses_ended = piece.time[0] - self.read_times[0]
        time = piece.time - self.pulses_ended if self.series and self.series.gaps else self.read_times[rows]
        self._recorded_times.append(time)
        self.record_readings(self.decays, piece, labels["read_voltage"], **labels, time=time, gap=gap)
