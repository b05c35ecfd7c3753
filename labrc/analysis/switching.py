"""The figures of resistive switching, from I-V loops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.contact import contact_verdict, overall_resistance
from labrc.analysis.cycles import LEAST_WINDOW, Cycles, find_cycles
from labrc.analysis.findings import Columns, Findings, Floats, as_columns, require_above, require_choice
from labrc.analysis.loops import Loops, slope_resistance
from labrc.analysis.statistics import distributions, fit_weibull, median, scatter
from labrc.analysis.switching_voltages import RESET_RULES, SET_RULES, Voltages, reset_voltages, set_voltages
from labrc.common.text import format_count, format_quantity
from labrc.errors import Refused

SET_METHODS = ("auto", *SET_RULES)
RESET_METHODS = ("auto", *RESET_RULES)
RESISTANCE_METHODS = ("chord", "slope")
_FIGURES = ("v_set", "v_reset", "r_high", "r_low")
_USUAL_READ = 0.2  # volts
_REASONS = {
    "open": "The current does not follow the voltage, or is that of over 10 GΩ. Check the probes and the cables.",
    "short": "Nearly every reading is in compliance, or shows under 50 Ω. Check that the probes do not touch.",
    "no switching": "No sweep raises the conductance at the read voltage by 5 % and by more than its noise.",
    "stuck": "The cell set, but no sweep has reset it since. It may need a larger RESET voltage or compliance.",
}


def analyse_switching(
    voltage: ArrayLike,
    current: ArrayLike,
    cycle: ArrayLike | None = None,
    in_compliance: ArrayLike | None = None,
    *,
    read_voltage: float | None = None,
    set_method: str = "auto",
    reset_method: str = "auto",
    resistance_method: str = "chord",
) -> Findings:
    """Vset, Vreset and both resistances of each cycle, with their medians, spreads and Weibull fits.

    The readings are in the order of their taking; a matrix has one loop on each line. The cycles, the polarity and
    the compliance are found from the data, and `cycle` only gives the cycles their numbers.

    read_voltage:      where the resistances are read; its sign does not matter. By default 0.2 V; less for a cell
                       that switches near that, and more if both states are lost in the noise there.
    set_method:        one of `SET_METHODS`. "auto" takes the compliance crossing if the cell jumps into compliance,
                       else the steepest rise, and the knee if the current has no clear step. Where the voltage
                       falls at SET, as under a current source, it takes the snapback.
    reset_method:      one of `RESET_METHODS`. "auto" takes the current maximum if it comes before the sweep turns,
                       else the steepest fall, and the widest point of the loop if the current has no clear fall.
    resistance_method: "chord" is V / I at the read voltage. "slope" is dV / dI within ± the read voltage.

    The verdict is "switching", "stuck" (it set and never reset), "no switching", "open", "short" or "no loops".
    """
    require_above("read_voltage", None if read_voltage is None else abs(read_voltage))
    require_choice("set_method", set_method, SET_METHODS)
    require_choice("reset_method", reset_method, RESET_METHODS)
    require_choice("resistance_method", resistance_method, RESISTANCE_METHODS)
    volts, amperes = as_columns(voltage=voltage, current=current)
    for name, values in (("cycle", cycle), ("in_compliance", in_compliance)):
        if values is not None and np.size(values) != len(volts):
            raise Refused(f"{name} has {np.size(values):,} values for {len(volts):,} readings. Give one for each.")
    flags = None if in_compliance is None else np.ravel(in_compliance) > 0
    with np.errstate(all="ignore"):
        loops = Loops(volts, amperes, flags)
        readings = loops.voltage, loops.current, loops.in_compliance
        if not loops.has_out.any():
            verdict = contact_verdict(*readings)
            reason = _REASONS.get(verdict, "The voltage never sweeps away from 0 V, or no current was read there.")
            return Findings(_without_switching(verdict or "no loops", reason, 0))
        cycles, read, sets = _cycles_and_read_voltage(loops, read_voltage)
        verdict = contact_verdict(*readings)
        if not verdict and not cycles.did_set.any() and (findings := _resets_alone(loops, cycles, read, reset_method)):
            return findings
        if not cycles.did_set.any() or (verdict and not _surely_switched(cycles)):
            verdict = verdict or "no switching"
            remark = _read_too_high(loops, read_voltage) if verdict == "no switching" else ""
            results = _without_switching(verdict, _REASONS[verdict] + remark, len(cycles.sets))
            ohms = math.nan if verdict == "open" else overall_resistance(*readings)
            return Findings(results | {"resistance": ohms})
        assert sets is not None
        findings = _figures(loops, cycles, read, sets, set_method, reset_method, resistance_method)
        if not cycles.did_set.all() or (np.abs(findings.tables["per_cycle"]["v_set"]) <= read).any():
            findings.results["reason"] += _read_too_high(loops, read_voltage)
    begins = np.where(cycles.resets >= 0, np.minimum(cycles.resets, cycles.sets), cycles.sets)
    feet = loops.excursions.out.foot[begins]
    findings.tables["per_cycle"]["first_reading"] = feet if loops.rows is None else loops.rows[feet]
    if cycle is not None:
        tips = loops.excursions.out.tip[cycles.sets]
        numbers = np.ravel(cycle)[tips if loops.rows is None else loops.rows[tips]]
        if numbers.dtype.kind in "iuf" and np.isfinite(numbers).all() and (np.diff(numbers) > 0).all():
            findings.tables["per_cycle"]["cycle"] = numbers.astype(int)
    return findings


def _read_too_high(loops: Loops, asked: float | None) -> str:
    """A remark for the user if the cell sets below the read voltage that was asked for, and else "".

    The SET voltages are found by analysing the loops again at the default read voltage.
    """
    if not asked or (sets := _cycles_and_read_voltage(loops, None)[2]) is None:
        return ""
    volts = sets.by_method[sets.suitable]
    if not (count := int(np.count_nonzero(volts <= abs(asked)))):
        return ""
    return (
        f" The read voltage of {abs(asked):g} V is above the SET voltage (about {median(volts):.2g} V) in "
        f"{format_count(count, 'cycle')}, where it cannot show the high state. Give a lower read voltage."
    )


def _without_switching(verdict: str, reason: str, cycles: int) -> dict[str, Any]:
    nothing = dict.fromkeys((*_FIGURES, "window"), math.nan)
    return {"verdict": verdict, "reason": reason, "cycles": cycles, "switched_cycles": 0, **nothing}


def _resets_alone(loops: Loops, cycles: Cycles, read: float, method: str) -> Findings | None:
    """The findings of a recording of RESET sweeps with no SET, or None if it is not such a recording.

    The current has to peak before the turn, unlike a capacitor's.
    """
    numbers, found = cycles.falls, loops.excursions
    if np.ptp(found.sign) or 2 * len(numbers) <= len(found):
        return None
    voltages = reset_voltages(loops, numbers, read)
    if voltages.suitable != "maximum":
        return None
    method = voltages.suitable if method == "auto" else method
    low, high = 1 / cycles.out.conductance[numbers], 1 / np.fmax(cycles.back.conductance, cycles.back.error)[numbers]
    figures = {
        "v_reset": found.sign[0] * voltages.by_method[method],
        "r_high": high,
        "r_low": low,
        "window": high / low,
    }
    results = _without_switching("switching", "There are only RESET sweeps.", len(found))
    results |= {name: median(values) for name, values in figures.items()}
    methods = {"v_reset_method": RESET_RULES[method], "resistance_method": "chord: V/I before and after RESET"}
    return Findings(results | {"switched_cycles": len(numbers), "read_voltage": read, **methods})


def _surely_switched(cycles: Cycles) -> bool:
    """Whether the cell switched clearly enough to overrule a verdict of "open" or "short".

    An example is a cell that worked for a few cycles and then failed.
    """
    usually = cycles.did_set.mean() > 0.5
    numbers = cycles.sets[cycles.did_set & (cycles.did_reset | usually)]
    after = cycles.back.at_least[numbers] - 10 * cycles.back.error[numbers]
    return bool((after > (1 if usually else 2) * np.abs(cycles.out.at_least[numbers])).any())


def _cycles_and_read_voltage(loops: Loops, asked: float | None) -> tuple[Cycles, float, Voltages | None]:
    """The cycles, the read voltage at which they were found, and the SET voltages, which are None if nothing set.

    Unless a read voltage was `asked` for, it starts from the usual one and tries others where that suits the cell
    badly.
    """
    found = loops.excursions
    lowest = min(median(found.height[side]) for side in (found.sign > 0, found.sign < 0) if side.any())
    if asked and abs(asked) >= found.height.max():
        raise Refused(
            f"The sweeps reach only {found.height.max():.3g} V, so nothing can be read at {abs(asked):g} V. "
            "Give a lower read voltage.",
            parameter="read_voltage",
        )
    read = abs(asked) if asked else min(_USUAL_READ, _rounded(lowest / 4))
    cycles = find_cycles(loops, read)
    # The cell may have set below that voltage already, or even its low state may be lost in the noise there.
    noise = np.fmin(*(reads.error / np.abs(reads.at_least) for reads in (cycles.out, cycles.back)))
    others = [read / 4] * bool(np.mean(cycles.did_set) <= 0.5) + [lowest / 3] * (median(noise) > 0.05)
    for other in map(_rounded, [] if asked else others):
        tried = find_cycles(loops, other)
        is_better = np.mean(tried.did_set) > 0.5 and tried.did_set.sum() >= cycles.did_set.sum()
        if is_better and (other > read or np.mean(tried.did_reset) > 0.5):
            cycles, read = tried, other
    for is_last in (bool(asked), False, True):
        sets = set_voltages(loops, cycles.sets[cycles.did_set]) if cycles.did_set.any() else None
        if sets is None or is_last or not (onset := median(sets.by_method[sets.suitable])) < 1.75 * read:
            break
        if (lower := find_cycles(loops, _rounded(onset / 3))).did_set.sum() < 0.9 * cycles.did_set.sum():
            break
        cycles, read = lower, _rounded(onset / 3)
    return cycles, read, sets


def _rounded(volts: float) -> float:
    return float(f"{volts:.1g}")


def _figures(
    loops: Loops, cycles: Cycles, read: float, sets: Voltages, set_method: str, reset_method: str, resistances: str
) -> Findings:
    """The results and tables of a cell that has set at least once."""
    sign, switched = loops.excursions.sign, cycles.did_set
    resets = reset_voltages(loops, cycles.resets[cycles.did_reset], read)
    by_method: dict[str, dict[str, Floats]] = {"v_set": {}, "v_reset": {}}
    for name, voltages, numbers, done in (
        ("v_set", sets, cycles.sets, switched),
        ("v_reset", resets, cycles.resets, cycles.did_reset),
    ):
        for method, magnitudes in voltages.by_method.items():
            by_method[name][method] = np.full(len(switched), np.nan)
            by_method[name][method][done] = sign[numbers[done]] * magnitudes
    by_method["r_high"], by_method["r_low"], lost_in_noise = _resistances(cycles)
    set_method = sets.suitable if set_method == "auto" else set_method
    reset_method = resets.suitable if reset_method == "auto" else reset_method
    chosen = dict(zip(_FIGURES, (set_method, reset_method, resistances, resistances), strict=True))
    per_cycle: Columns = {name: by_method[name][method] for name, method in chosen.items()}
    per_cycle["window"] = per_cycle["r_high"] / per_cycle["r_low"]
    counted = {name: values if name == "v_reset" else values[switched] for name, values in per_cycle.items()}

    verdict = "stuck" if _is_stuck(cycles) else "switching"
    results: dict[str, Any] = {
        "verdict": verdict,
        "reason": _REASONS.get(verdict) or _remarks(cycles, lost_in_noise, np.isnan(counted["r_low"]).sum()),
        "cycles": len(switched),
        "switched_cycles": int(switched.sum()),
        **{name: median(values) for name, values in counted.items()},
        "polarity": f"{'unipolar' if cycles.is_unipolar else 'bipolar'}, SET at "
        f"{'positive' if median(sign[cycles.sets[switched]]) > 0 else 'negative'} voltage",
        "set_compliance": median(loops.compliance[cycles.sets[switched]]),
        "read_voltage": read,
        "v_set_method": SET_RULES[set_method],
        "v_reset_method": RESET_RULES[reset_method],
        "resistance_method": _describe_reads(resistances, read, cycles.is_fitted),
    }
    for name in _FIGURES:
        likeliest = fit_weibull(counted[name], likelihood=True)
        results[f"{name}_spread"] = scatter(counted[name])
        results[f"{name}_weibull"] = fit_weibull(counted[name])._asdict() | {
            f"likelihood_{key}": value for key, value in likeliest._asdict().items()
        }
        results[f"{name}_by_method"] = {
            method: median(values if name == "v_reset" else values[switched])
            for method, values in by_method[name].items()
            if np.isfinite(values).any()
        }
    tables = {
        "per_cycle": {"cycle": np.arange(1, len(switched) + 1), **per_cycle, "switched": switched},
        "voltage_distributions": distributions({name: counted[name] for name in _FIGURES[:2]}, "voltage"),
        "resistance_distributions": distributions({name: counted[name] for name in _FIGURES[2:]}, "resistance"),
    }
    return Findings(results, tables)


def _resistances(cycles: Cycles) -> tuple[dict[str, Floats], dict[str, Floats], int]:
    """The resistances of the high and of the low state by each method, and a count of unreadable high states.

    The count is of the cycles that set, and in which the high state's current was lost in the noise.
    """
    out, back, sets = cycles.out, cycles.back, cycles.sets
    lost = out.conductance[sets] < out.error[sets]
    high = 1 / np.where(lost, out.error[sets], out.conductance[sets])
    # Where the way back is missing or all in compliance, the next sweep finds the low state as it was left.
    low = np.where(np.isnan(back.conductance), np.r_[out.conductance[1:], np.nan], back.conductance)[sets]
    following = np.c_[out.sums[:, 1:], np.zeros(5)][:, sets]
    after_reset = np.where(cycles.did_reset, back.sums[:, cycles.resets], 0.0)
    return (
        {"chord": np.where(high > 0, high, np.nan), "slope": slope_resistance(out.sums[:, sets] + after_reset)},
        {"chord": np.where(low > 0, 1 / low, np.nan), "slope": slope_resistance(back.sums[:, sets] + following)},
        int(np.count_nonzero(lost & cycles.did_set)),
    )


def _is_stuck(cycles: Cycles) -> bool:
    """Whether a RESET was tried after the first SET, and the cell has never come back, not even by itself."""
    first = cycles.sets[cycles.did_set][0]
    if not (cycles.resets > first).any() or cycles.did_reset.any():
        return False
    later, left = cycles.sets[1:], cycles.back.at_least[cycles.sets[:-1]]
    return not (cycles.did_set[1:] & (LEAST_WINDOW * cycles.out.at_least[later] < left)).any()


def _remarks(cycles: Cycles, lost_in_noise: int, limited: int) -> str:
    tried = format_count(len(cycles.sets), "cycle")
    text = f"{cycles.did_set.sum():,} of {tried} set, and {cycles.did_reset.sum():,} reset."
    if lost_in_noise:
        text += f" In {lost_in_noise:,} the high state's current is lost in the noise, so r_high is a lower bound."
    if limited:
        text += f" In {limited:,} the low state could not be read outside compliance."
    return text


def _describe_reads(method: str, read: float, is_fitted: bool) -> str:
    volts = format_quantity(read, "V")
    if method == "slope":
        return f"slope: dV/dI within ±{volts}; the high state joins the readings before SET and after RESET"
    how = "from a line through the readings within 50 % of it" if is_fitted else "interpolated"
    return f"chord: V/I at {volts} before and after SET, {how}, never in compliance"
