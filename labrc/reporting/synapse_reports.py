"""The results, tables and plots of potentiation and depression, of paired pulses and of spike timing."""

from __future__ import annotations

from typing import Any

from labrc.reporting.report import VERDICT, Report
from labrc.runfile.declarations import Line, Plot, Result, Table

_WAYS = ("up", "down")

_DIRECTIONS = {"1": "potentiation", "-1": "depression", "0": "at rest"}
_PAIRS: dict[str, Any] = {
    "x_name": "Interval between the pulses",
    "y_name": "Second response over the first",
    "thresholds": {"no facilitation": 1.0},
}
_TIMINGS: dict[str, Any] = {
    "x_name": "Delay from pre to post spike",
    "y_name": "Relative change of conductance",
    "thresholds": {"no change": 0.0},
}


class PlasticityReport(Report):
    """The tables, plots and results that show what `analyse_plasticity` finds."""

    plasticity = Table(pulse="", voltage="V", direction="", conductance="S", in_compliance="")
    branches = Table(branch="", pulse="", position="", conductance="S", fit="S")
    plots: tuple[Plot, ...] = (
        Line(
            "plasticity",
            "pulse",
            "conductance",
            "direction",
            "Potentiation and depression",
            style="points",
            marks="in_compliance",
            x_name="Pulse number",
            by_name="",
            labels=_DIRECTIONS,
        ),
        Line(
            "branches",
            "position",
            "conductance",
            "branch",
            "NeuroSim's curve through the median trains",
            style="points",
            fits="fit",
            x_name="Pulses from the lowest state, as a share of the train",
            by_name="",
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("nonlinearity_up", about="NeuroSim's label: 0 is linear, and above 0 the first pulses do the most"),
        Result("nonlinearity_down", about="The same for depression, where below 0 the first pulses do the most"),
        Result("asymmetry", about="The magnitude of their difference: 0 if depression retraces potentiation"),
        Result("states", about="Successive levels that lie twice the read noise apart, in the way that has fewer"),
        Result("dynamic_range", about="g_max over g_min"),
        Result("g_min", "S", "Median over the trains of the lowest conductance"),
        Result("g_max", "S", "The same of the highest"),
        Result("read_noise", "S", "S.d. of reads with no pulse between, or else from the scatter along the trains"),
        Result("repeats", about="Trains each way that moved the conductance. The figures are medians over them"),
        Result("nonlinearity_method"),
        *(Result(f"nonlinearity_{way}_by_method", about="With each normalisation") for way in _WAYS),
        *(Result(f"nonlinearity_{way}_sd", about="From one repeat to the next") for way in _WAYS),
        *(Result(f"a_{way}", about="NeuroSim's A, as a share of the train's pulses") for way in _WAYS),
        *(Result(f"pulses_{way}", about="Pulses in a train, which NeuroSim takes as its levels") for way in _WAYS),
        *(Result(f"states_{way}", about="Separable states on this way") for way in _WAYS),
    )


class PairedPulseReport(Report):
    """The tables, plots and results that show what `analyse_ppf` finds."""

    pairs = Table(interval="s", first="A", second="A", ratio="")
    facilitation = Table(interval="s", ratio="", fit="", error="")
    plots: tuple[Plot, ...] = (
        Line(
            "pairs",
            "interval",
            "ratio",
            title="Each pair of pulses",
            log_x=True,
            style="points",
            over=Line("facilitation", "interval", "fit", log_x=True, style="fit"),
            **_PAIRS,
        ),
        Line(
            "facilitation",
            "interval",
            "ratio",
            title="Mean at each interval",
            log_x=True,
            style="points",
            fits="fit",
            errors="error",
            errors_mean="standard error",
            **_PAIRS,
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("ppf_ratio", about="A2/A1 at the least interval, both from the baseline before the first pulse"),
        Result("tau_fast", "s", "tau1 in A2/A1 = 1 + C1 exp(-t/tau1) + C2 exp(-t/tau2), by least squares"),
        Result("amplitude_fast", about="C1"),
        Result("tau_slow", "s", "tau2; NaN if one exponential is enough, or if it lies far beyond the intervals"),
        Result("amplitude_slow", about="C2"),
        Result("residual", about="R.m.s. of the ratios about the fit"),
    )


class SpikeTimingReport(Report):
    """The tables, plots and results that show what `analyse_stdp` finds."""

    timings = Table(delay="s", before="S", after="S", change="")
    window = Table(delay="s", change="", fit="", error="", side="")
    plots: tuple[Plot, ...] = (
        Line("timings", "delay", "change", title="Each pairing of spikes", style="points", **_TIMINGS),
        Line(
            "window",
            "delay",
            "change",
            "side",
            "Mean at each delay",
            style="points",
            main=True,
            fits="fit",
            errors="error",
            errors_mean="standard error",
            by_name="",
            **_TIMINGS,
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("a_plus", about="A+ in change = A+ exp(-delay/tau+), where the pre-synaptic spike is first"),
        Result("tau_plus", "s", "tau+, by least squares; NaN if no decay stands out of the scatter"),
        Result("a_minus", about="A- in change = A- exp(delay/tau-), where the post-synaptic spike is first"),
        Result("tau_minus", "s", "tau-, likewise"),
        Result("residual", about="R.m.s. of the changes about the fit"),
    )
