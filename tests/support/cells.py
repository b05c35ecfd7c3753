"""I-V loops of invented cells whose switching voltages and resistances are known."""

import numpy as np


def triangle(peak, step=0.02):
    out = np.linspace(0, peak, round(abs(peak) / step) + 1)
    return np.r_[out, out[-2:0:-1]]


def loops(
    cycles=10,
    *,
    v_set=0.91,
    v_reset=-0.71,
    r_high=1e5,
    r_low=5e3,
    peaks=(1.5, -1.5),
    step=0.02,
    width=1e-6,
    compliance=np.inf,
    noise=0.0,
    relative_noise=0.0,
    cubic=0.0,
    scatter=0.0,
    seed=0,
):
    """The voltage and the current. The cell switches over `width` volts, and the first peak is that of its SET."""
    rng, volts, amperes = np.random.default_rng(seed), [], []
    for _ in range(cycles):
        for peak, threshold, sets in zip(peaks, (v_set, v_reset), (True, False), strict=True):
            v = triangle(peak, step)
            beyond = np.maximum.accumulate(np.abs(v)) - abs(threshold) - scatter * rng.normal()
            done = (1 + np.tanh(beyond / width)) / 2
            i = v * (1 / r_high + (1 / r_low - 1 / r_high) * (done if sets else 1 - done)) * (1 + cubic * v**2)
            volts.append(v)
            amperes.append(i.clip(-compliance, compliance) if sets else i)
    v, i = np.concatenate(volts), np.concatenate(amperes)
    return v, i * rng.normal(1, relative_noise, len(v)) + rng.normal(0, noise, len(v))
