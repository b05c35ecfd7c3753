"""Faults that affect only some electrodes, as in `--sim fault=open:e2`. The rest of the device goes on working."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from labrc.errors import unknown
from labrc_sim.device import Columns, Device

_RELATIVE_CONDUCTANCE = {"ohmic": 10.0, "short": 1e5}  # of a leak and of a short, as multiples of the device's own


def check_electrodes(device: Device, electrodes: Sequence[str]) -> None:
    known = list(dict.fromkeys([*device.inputs, *device.outputs]))
    for name in electrodes:
        if name not in known:
            raise unknown(f"electrode to break on the simulated {device.settings.model} called", name, known)


def with_broken_electrodes(
    device: Device, fault: str, electrodes: Sequence[str], levels: Columns, healthy: Columns
) -> Columns:
    """The device's outputs with these electrodes broken, given the `healthy` outputs at the same levels.

    An open electrode gives no current. A leaky or shorted one is joined to every other electrode by a resistor.
    """
    values, draws = dict(healthy), np.random.default_rng([device.settings.seed, 1])
    for broken in electrodes:
        if fault == "open":
            values |= {broken: np.zeros_like(healthy[broken])} if broken in healthy else {}
            continue
        for other in [name for name in dict.fromkeys([*levels, *healthy]) if name != broken]:
            link = device.conductance * _RELATIVE_CONDUCTANCE[fault] * draws.uniform(0.5, 1.0)
            amperes = link * (levels.get(other, 0.0) - levels.get(broken, 0.0))
            for name, sign in ((broken, 1), (other, -1)):
                if name in values:
                    values[name] = (values[name].T + sign * amperes).T
    return values
