"""The results, tables and plots of a transfer curve, and of conduction against temperature."""

from __future__ import annotations

from labrc.reporting.report import VERDICT, Report
from labrc.runfile.declarations import Line, Plot, Result, Table

_BACK = "The same on the way back"


class TransferReport(Report):
    """The tables, plots and results that show what `analyse_transfer` finds."""

    transfer = Table(
        drain="V",
        gate="V",
        direction="",
        current="A",
        magnitude="A",
        leakage="A",
        in_compliance="",
        leakage_in_compliance="",
    )
    plots: tuple[Plot, ...] = (
        Line(
            "transfer",
            "gate",
            "magnitude",
            "drain",
            "Transfer curves",
            log_y=True,
            marks="in_compliance",
            arrows=True,
            x_name="Gate voltage",
            y_name="|Drain current|",
            by_name="Drain voltage",
            events={"threshold, way out": "threshold", "threshold, way back": "threshold_back"},
        ),
        Line(
            "transfer",
            "gate",
            "leakage",
            "drain",
            "Gate leakage",
            marks="leakage_in_compliance",
            x_name="Gate voltage",
            y_name="Gate current",
            by_name="Drain voltage",
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("threshold", "V", "Where the steepest tangent of the way out meets the off-current"),
        Result("transconductance", "S", "The slope of that tangent"),
        Result("on_off_ratio", about="The largest current over the smallest, or over the leakage that hides it"),
        Result("hysteresis", "V", "Gate voltage on the way out less that on the way back, at half the current"),
        Result("subthreshold_swing", "V/decade", "The least on the way out, fitted over a decade above the leakage"),
        Result("mobility", "m²/(V s)", "Field-effect mobility, which contact resistance lowers"),
        Result("mobility_cm2", "cm²/(V s)", "The same in the customary unit"),
        Result(
            "mobility_capacitance", "F/(m V s)", "µC* of an electrochemical transistor: Ci is the thickness times C*"
        ),
        Result("mobility_method"),
        Result("mobility_by_method", "m²/(V s)", "By the formula of each regime"),
        Result("steepest_gate", "V", "Where the tangent of the way out touches the curve"),
        Result("half_current_gate", "V", "Where the way out has half its largest current"),
        Result("threshold_back", "V", _BACK),
        Result("transconductance_back", "S", _BACK),
        Result("subthreshold_swing_back", "V/decade", _BACK),
        Result("steepest_gate_back", "V", _BACK),
        Result("half_current_gate_back", "V", _BACK),
    )


class ConductionReport(Report):
    """The tables, plots and results that show what `analyse_conduction` finds."""

    points = Table(temperature="K", inverse_temperature="1000/K", conductance="S")
    laws = Table(law="", temperature="K", inverse_temperature="1000/K", conductance="S", fit="S", residual="")
    curves = Table(curve="", temperature="K", inverse_temperature="1000/K", conductance="S")
    local_slopes = Table(temperature="K", reduced_activation_energy="")
    plots: tuple[Plot, ...] = (
        Line(
            "points",
            "inverse_temperature",
            "conductance",
            title="Arrhenius plot, with each law's fit",
            log_y=True,
            style="points",
            labels={"conductance": "measured"},
            over=Line("laws", "inverse_temperature", "fit", "law", log_y=True, style="fit", by_name=""),
        ),
        Line(
            "curves",
            "temperature",
            "conductance",
            "curve",
            "The fitted laws",
            log_y=True,
            style="fit",
            styles={"measured": "points"},
            by_name="",
        ),
        Line(
            "laws", "temperature", "residual", "law", "Residuals", style="both", y_name="ln G less its fit", by_name=""
        ),
        Line(
            "local_slopes",
            "temperature",
            "reduced_activation_energy",
            title="Zabrodskii plot, whose slope is −p",
            log_x=True,
            log_y=True,
            style="points",
            y_name="d ln G / d ln T",
            labels={"reduced_activation_energy": "measured"},
        ),
    )
    results: tuple[Result, ...] = (
        *VERDICT,
        Result("distinguishable", about="Whether the data leave exactly one law"),
        Result("allowed_laws", about="Those that neither an F test at 1 % nor a misfit of 0.3 % rules out"),
        Result("best_law", about="The one with the least residual, whether or not the others are ruled out"),
        Result("exponent", about="p in G = G0 exp(-(T0/T)^p), fitted freely. Arrhenius has 1, and hopping 1/2 to 1/4"),
        Result("exponent_range", about="The exponents that the same test allows; NaN for no limit"),
        Result("residuals", about="R.m.s. of ln G about each law's line against T^-p"),
        Result("t0", "K", "Of each law"),
        Result("g0", "S", "Of each law"),
        Result("activation_energy", "eV", "k T0 of the Arrhenius fit, which means something only if that law holds"),
        Result("temperatures", about="Points in the fit. Repeats are averaged, and a cool-down in 40 steps"),
        Result("temperature_range", "K"),
    )
