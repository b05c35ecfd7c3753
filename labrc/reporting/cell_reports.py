"""The results, tables and plots of switching, endurance and retention."""

from __future__ import annotations

from labrc.reporting.report import VERDICT, Report
from labrc.runfile.declarations import Line, Plot, Result, Table

_UNITS = {"v_set": "V", "v_reset": "V", "r_high": "ohm", "r_low": "ohm"}
_SPREAD = "From cycle to cycle; cv is s.d. over |mean|"
LABELS = {"v_set": "set", "v_reset": "reset", "r_high": "high resistance", "r_low": "low resistance"}
_MAGNITUDES = {"voltage": "|Switching voltage|", "resistance": "Resistance"}


def _distribution(name: str, unit: str) -> Table:
    return Table(quantity="", **{name: unit}, probability="", weibull="", fit="")


def _cumulative(name: str) -> Line:
    return Line(
        f"{name}_distributions",
        name,
        "probability",
        "quantity",
        f"Distributions of the {name}s",
        log_x=name != "voltage",
        style="both",
        x_name=_MAGNITUDES[name],
        y_name="Cumulative probability",
        by_name="",
        labels=LABELS,
    )


def _weibull(name: str) -> Line:
    return Line(
        f"{name}_distributions",
        name,
        "weibull",
        "quantity",
        f"Weibull plot of the {name}s",
        log_x=True,
        style="points",
        fits="fit",
        x_name=_MAGNITUDES[name],
        y_name="ln(−ln(1 − F))",
        by_name="",
        labels=LABELS,
    )


def _states(table: str) -> Line:
    return Line(
        table,
        "cycle",
        ("r_high", "r_low"),
        title="Both states in each cycle",
        log_y=True,
        style="points",
        y_name="Resistance",
        labels=LABELS,
    )


class SwitchingReport(Report):
    """The tables, plots and results that show what `analyse_switching` finds."""

    loops = Table(cycle="", voltage="V", current="A", in_compliance="")
    per_cycle = Table(cycle="", **_UNITS, window="", switched="", first_reading="")
    voltage_distributions = _distribution("voltage", "V")
    resistance_distributions = _distribution("resistance", "ohm")
    plots: tuple[Plot, ...] = (
        Line(
            "loops",
            "voltage",
            "current",
            "cycle",
            "I-V loops",
            log_y=True,
            arrows=True,
            x_name="Cell voltage",
            y_name="Cell current",
            events={"median set": "v_set", "median reset": "v_reset"},
        ),
        Line(
            "per_cycle",
            "cycle",
            ("v_set", "v_reset"),
            title="Switching voltages",
            style="points",
            y_name="Switching voltage",
            labels=LABELS,
        ),
        _states("per_cycle"),
        _cumulative("voltage"),
        _cumulative("resistance"),
        _weibull("voltage"),
        _weibull("resistance"),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("cycles", about="Sweeps that tried to set the cell"),
        Result("switched_cycles", about="Those that raised the conductance by 5 % and beyond its noise"),
        Result("v_set", "V", "Median over the cycles that set"),
        Result("v_reset", "V", "Median over the cycles that reset"),
        Result("r_high", "ohm", "Median of the high state, before SET"),
        Result("r_low", "ohm", "Median of the low state, after SET"),
        Result("window", about="Median of each cycle's r_high over its r_low"),
        Result("resistance", "ohm", "Median of V/I outside compliance"),
        Result("polarity"),
        Result("set_compliance", "A", "The current at which SET was limited; NaN if it never was"),
        Result("read_voltage", "V"),
        Result("v_set_method"),
        Result("v_reset_method"),
        Result("resistance_method"),
        *(Result(f"{name}_by_method", unit, "The median by each definition") for name, unit in _UNITS.items()),
        *(Result(f"{name}_spread", about=_SPREAD) for name in _UNITS),
        *(
            Result(f"{name}_weibull", about="By regression on median ranks, and by maximum likelihood")
            for name in _UNITS
        ),
    )


class EnduranceReport(Report):
    """The tables, plots and results that show what `analyse_endurance` finds."""

    states = Table(cycle="", r_low="ohm", r_high="ohm")
    resistance_distributions = _distribution("resistance", "ohm")
    plots: tuple[Plot, ...] = (_states("states"), _cumulative("resistance"))
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("cycles"),
        Result("endurance", about="The cycle at which the window closed for good; NaN if it has not"),
        Result("endurance_at_least", about="The last good cycle of a cell that has not worn out"),
        Result("r_high", "ohm", "Median over the cycles before it wore out"),
        Result("r_low", "ohm", "Median over the same cycles"),
        Result("window", about="Median of each cycle's r_high over its r_low, over the same cycles"),
        Result("final_window", about="The same over the last tenth of all reads, and at most 1,000"),
        Result("failure_criterion"),
        Result("failed_cycles", about="Among those that were read"),
        Result("first_failure", about="The first cycle that failed"),
        Result("first_lasting_failure", about="The cycle at which the first lasting failure began"),
        Result("cycles_read", about="Cycles in which both states were read"),
        Result("share_read", about="Their share of all cycles"),
        Result("r_high_spread", about=_SPREAD),
        Result("r_low_spread", about=_SPREAD),
    )


class RetentionReport(Report):
    """The tables, plots and results that show what `analyse_retention` finds.

    The procedure declares its own table of readings, `decays`.
    """

    traces = Table(trace="", time="s", conductance="S")
    lifetimes = Table(
        trace="",
        state="",
        temperature="K",
        initial_conductance="S",
        final_conductance="S",
        failure_seconds="s",
        watched_seconds="s",
        drift_exponent="",
    )
    arrhenius = Table(origin="", temperature="K", inverse_temperature="1000/K", failure_seconds="s")
    plots: tuple[Plot, ...] = (
        Line(
            "traces",
            "time",
            "conductance",
            "trace",
            "Retention of each state",
            log_x=True,
            log_y=True,
            x_name="Time after writing",
            by_name="",
        ),
        Line(
            "arrhenius",
            "inverse_temperature",
            "failure_seconds",
            "origin",
            "Arrhenius plot, down to the use temperature",
            log_y=True,
            style="points",
            styles={"fit": "fit"},
            y_name="Time to failure",
            by_name="",
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("retention_seconds", "s", "The earliest failure of any state, interpolated; NaN if none failed"),
        Result("retention_at_least", "s", "With no failure, the time for which every state was watched"),
        Result("failure_criterion"),
        Result("failure_seconds", "s", "Of each state that failed"),
        Result("survived_seconds", "s", "Of each state that did not: lower bounds"),
        Result("drift_exponent", about="nu in G ~ t^-nu, by a line on logarithmic axes, of the state that drifts most"),
        Result("activation_energy", "eV", "The slope of ln t against 1/kT, for the state that would fail first"),
        Result("activation_energy_uncertainty", "eV", "Its standard error"),
        Result("use_temperature", "K"),
        Result("extrapolated_seconds", "s", "Retention at the use temperature, if the same mechanism holds there"),
        Result("extrapolated_years", about="The same in years; ten at 85 °C is a usual target"),
        Result("extrapolated_range", "s", "Its 95 % confidence interval"),
        Result("extrapolation"),
    )
