"""Paired-pulse facilitation and spike-timing-dependent plasticity: how a change depends on the time between pulses."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.analysis.decays import Decay, fit_exponentials
from labrc.analysis.findings import Columns, Findings, Floats, as_columns
from labrc.analysis.statistics import median

_NOTHING = Decay(math.nan, math.nan)


def analyse_ppf(interval: ArrayLike, first: ArrayLike, second: ArrayLike) -> Findings:
    """Fit A2/A1 = 1 + C1 exp(-interval / tau1) + C2 exp(-interval / tau2), or one term if that is enough.

    `first` and `second` are the responses A1 and A2, both measured from the baseline before the first pulse. An
    interval may be repeated. The verdict is "facilitation", "depression", "no decay" or "no facilitation".
    """
    seconds, one, other = as_columns(interval=interval, first=first, second=second)
    with np.errstate(all="ignore"):
        ratio = other / one
    good = np.isfinite(ratio) & (seconds >= 0) & np.isfinite(seconds)
    seconds, ratio = seconds[good], ratio[good]
    decays, fitted = fit_exponentials(seconds, ratio - 1, most=2)
    fast, slow = [*decays, _NOTHING, _NOTHING][:2]
    if not decays:
        verdict, reason = "no facilitation", "The ratio does not differ from 1 by more than its scatter."
    elif math.isnan(fast.tau):
        verdict, reason = "no decay", "The ratio differs from 1, but no decay shows over these intervals."
    else:
        verdict = "facilitation" if fitted[seconds.argmin()] > 0 else "depression"
        reason = ("One exponential describes", "Two exponentials describe")[len(decays) - 1] + " the ratio."
    results = {
        "verdict": verdict,
        "reason": reason,
        "ppf_ratio": median(ratio[seconds == seconds.min(initial=math.inf)]),
        "tau_fast": fast.tau,
        "amplitude_fast": fast.amplitude,
        "tau_slow": slow.tau,
        "amplitude_slow": slow.amplitude,
        "residual": _rms(ratio - 1 - fitted),
    }
    return Findings(results, {"facilitation": _means("interval", seconds, "ratio", ratio, 1 + fitted)})


def analyse_stdp(delay: ArrayLike, change: ArrayLike) -> Findings:
    """Fit A+ exp(-delay / tau+) for delays above 0, and A- exp(delay / tau-) for those below.

    `delay` is the time of the post-synaptic spike less that of the pre-synaptic one, and `change` the relative change
    of the conductance. The verdict is "Hebbian", "anti-Hebbian", "symmetric", "one-sided" or "no timing dependence".
    """
    seconds, changes = as_columns(delay=delay, change=change)
    good = np.isfinite(seconds) & np.isfinite(changes)
    seconds, changes = seconds[good], changes[good]
    fitted, found = np.full(len(seconds), np.nan), []
    results: dict[str, Any] = {}
    for name, side in (("plus", seconds > 0), ("minus", seconds < 0)):
        decays, fitted[side] = fit_exponentials(np.abs(seconds[side]), changes[side], most=1)
        found.append(decay := (decays or [_NOTHING])[0])
        results |= {f"a_{name}": decay.amplitude, f"tau_{name}": decay.tau}
    plus, minus = found
    results["residual"] = _rms((changes - fitted)[seconds != 0])
    if plus.amplitude * minus.amplitude < 0:
        verdict = "Hebbian" if plus.amplitude > 0 else "anti-Hebbian"
        reason = f"The conductance {'rises' if plus.amplitude > 0 else 'falls'} when the pre-synaptic spike is first."
    elif math.isnan(plus.tau) and math.isnan(minus.tau):
        verdict, reason = "no timing dependence", "The change does not depend on the delay by more than its scatter."
    elif plus.amplitude * minus.amplitude > 0:
        verdict, reason = "symmetric", "The conductance moves the same way whichever spike is first."
    else:
        verdict, reason = "one-sided", "Only one order of the spikes changes the conductance."
    table = _means("delay", seconds, "change", changes, fitted)
    table["side"] = np.select([table["delay"] > 0, table["delay"] < 0], ["pre first", "post first"], "together")
    return Findings({"verdict": verdict, "reason": reason, **results}, {"window": table})


def _rms(residuals: Floats) -> float:
    return math.sqrt(np.mean(residuals**2)) if len(residuals) else math.nan


def _means(x_name: str, x: Floats, y_name: str, y: Floats, fitted: Floats) -> Columns:
    """The mean of the repeats at each time and its standard error, beside the fit."""
    distinct, first, group = np.unique(x, return_index=True, return_inverse=True)
    counts = np.bincount(group)
    means = np.bincount(group, y) / counts
    variances = np.bincount(group, (y - means[group]) ** 2) / np.where(counts > 1, counts - 1, np.nan)
    return {x_name: distinct, y_name: means, "fit": fitted[first], "error": np.sqrt(variances / counts)}
