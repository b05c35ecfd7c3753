"""The endurance of a cell, from both its resistances in each cycle."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.contact import OPEN_OHMS, SHORT_OHMS
from labrc.analysis.cycles import LEAST_WINDOW
from labrc.analysis.findings import Findings, Flags, Floats, as_columns, require_above, stretches
from labrc.analysis.statistics import distributions, median, scatter

_LIFTED_OHMS = 1e9  # a meter's noise and offset look like this much or more
_FIRST_READS = 20


def failed_cycles(r_low: ArrayLike, r_high: ArrayLike, min_window: float = 2.0) -> Flags:
    """Which cycles have a window, r_high over r_low, under `min_window`. One that was not read has not failed.

    A negative or infinite resistance comes from a current that is lost in the noise, and counts as very high.
    """
    low, high = map(_very_high_if_negative, as_columns(r_low=r_low, r_high=r_high))
    return (high < min_window * low) | (np.isinf(low) & ~np.isnan(high))


def analyse_endurance(
    r_low: ArrayLike,
    r_high: ArrayLike,
    cycle: ArrayLike | None = None,
    in_compliance: ArrayLike | None = None,
    *,
    min_window: float = 2.0,
    in_a_row: int = 5,
) -> Findings:
    """The window, the failures, and the cycles to failure or a lower bound.

    A cycle fails if its window is under `min_window`, or if its low state is over 1 GΩ, as with a lifted probe, and the
    cell has not worked steadily at such a resistance. A failure is lasting if `in_a_row` reads show it, and the cell
    is worn out if it never again passes that many in a row. `cycle` numbers the reads; by default there is one in each.
    `in_compliance` marks the cycles with a read in compliance, whose resistance is only an upper bound.

    The verdict is "no failure", "recovered", "worn out", "window too small", "no switching", "open" or "short".
    """
    require_above("min_window", min_window, 1)
    require_above("in_a_row", in_a_row)
    numbered = np.arange(1, np.size(r_low) + 1) if cycle is None else cycle
    flags = False if in_compliance is None else in_compliance
    low, high, numbers, limited = as_columns(r_low=r_low, r_high=r_high, cycle=numbered, in_compliance=flags)
    numbers_known = numbers[np.isfinite(numbers)]
    read = ~np.isnan(low) & ~np.isnan(high) & np.isfinite(numbers)
    low, high, numbers = _very_high_if_negative(low[read]), _very_high_if_negative(high[read]), numbers[read]
    if not read.any():
        reason = "No cycle has both its resistances. The reads may all have been in compliance."
        return Findings({"verdict": "not read", "reason": reason, "cycles": int(numbers_known.max(initial=0))})
    failed = failed_cycles(low, high, min_window)
    own_low = median(low[:_FIRST_READS]) if failed[:_FIRST_READS].mean() <= 0.1 else 0.0
    lifted = low > max(_LIFTED_OHMS, 10 * own_low)
    failed |= lifted
    starts, stops = stretches(failed)
    lasting = failed[starts] & (stops - starts >= in_a_row)
    last_recovery = starts[~failed[starts] & (stops - starts >= in_a_row)].max(initial=-1)
    closings = starts[lasting & (starts > last_recovery)]
    closed = int(closings[0]) if len(closings) and failed[closings[0] :].mean() >= 0.75 else None
    alive = slice(closed or None)
    with np.errstate(all="ignore"):
        window = high / low
    verdict, reason = _verdict(low, high, window, failed, limited[read] > 0, closed is not None, min_window)
    if verdict == "worn out" and median(low[closed:]) > max(_LIFTED_OHMS, 3 * median(high[~failed])):
        verdict, reason = "open", f"From cycle {numbers[closed]:,.0f} on, almost no current flows. Check the probes."
    elif verdict in ("window too small", "no switching") and np.mean(lifted & ~(np.abs(window - 1) < 0.2)) > 0.5:
        verdict, reason = "open", "Even the low state is over 1 GΩ, and shows no steady window. Check the probes."
    elif verdict in ("recovered", "worn out") and lifted.any():
        reason += f" In {lifted.sum():,} of the failed cycles the low state is over 1 GΩ, as with a lifted probe."
    is_bound = verdict in ("no failure", "recovered") or (verdict == "open" and bool(closed) and not failed[0])
    usual_step = median(np.diff(numbers_known)) if len(numbers_known) > 1 else 1.0
    cycles = int(max(np.ptp(numbers_known) + usual_step, len(numbers_known), numbers_known.max()))
    share = len(numbers) / cycles
    if share < 0.99:
        reason += f" Only {100 * share:.3g} % of the cycles were read, which cannot show that the others switched."

    def first(among: Flags) -> float:
        return int(numbers[starts[among][0]]) if among.any() else math.nan

    results = {
        "verdict": verdict,
        "reason": reason,
        "cycles": cycles,
        "endurance": int(numbers[closed]) if verdict == "worn out" else math.nan,
        "endurance_at_least": int(numbers[~failed][-1]) if is_bound else math.nan,
        "r_high": median(high[alive]),
        "r_low": median(low[alive]),
        "window": median(window[alive]),
        "final_window": median(window[-max(len(window) // 10, 1) :][-1000:]),
        "failed_cycles": int(failed.sum()),
        "first_failure": first(failed[starts]),
        "first_lasting_failure": first(lasting),
        "failure_criterion": f"r_high / r_low under {min_window:g}; lasting if so in {in_a_row} reads in a row",
        "cycles_read": len(numbers),
        "share_read": share,
    }
    states = {"r_high": high[alive], "r_low": low[alive]}
    for name, values in states.items():
        results[f"{name}_spread"] = scatter(values)
    return Findings(results, {"resistance_distributions": distributions(states, "resistance")})


def _very_high_if_negative(ohms: Floats) -> Floats:
    return np.where(ohms < 0, np.inf, np.abs(ohms))


def _verdict(
    low: Floats, high: Floats, window: Floats, failed: Flags, limited: Flags, ends_failed: bool, min_window: float
) -> tuple[str, str]:
    """The verdict of `analyse_endurance` and its reason, before the checks for a lifted probe."""
    early = slice(_FIRST_READS)  # a cell that worked did so at the start, however long it was cycled after its end
    worked = not failed[0] and np.mean(failed[:3]) < 0.5 and np.isfinite(low[early]).all()
    if np.mean(low[early] > OPEN_OHMS) > 0.25 and np.mean(low > OPEN_OHMS) > 0.25:
        return "open", "Even the low state passes no current that can be measured. Check the probes and the cables."
    if not worked and np.mean(failed[early]) > 0.5 and np.mean(failed) > 0.5:
        if median(high) < SHORT_OHMS:
            return "short", f"Even the high state is under {SHORT_OHMS:g} Ω. Check that the probes do not touch."
        if limited[early].all() and not median(window) > LEAST_WINDOW:
            return "short", "Both states are in compliance at the read voltage. Check that the probes do not touch."
        if median(window) > LEAST_WINDOW:
            return "window too small", f"The cell switches, but by less than {min_window:g}. Give a lower min_window."
        return "no switching", "The two states have the same resistance."
    if ends_failed:
        stuck = "low" if median(high[-5:]) < math.sqrt(median(low[~failed]) * median(high[~failed])) else "high"
        return "worn out", f"The window has closed for good. The cell is stuck near its {stuck} resistance."
    if failed.any():
        return "recovered", "Some cycles failed, but the window has not closed for good: the endurance is a bound."
    return "no failure", "No cycle failed, so the endurance is only a lower bound."
