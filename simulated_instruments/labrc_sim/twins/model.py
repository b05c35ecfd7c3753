"""What the fit needs to know of a kind of device."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from labrc.errors import Refused
from labrc_sim.device import Device, Sources
from labrc_sim.twins.estimate import Floats, Unknown, Values
from labrc_sim.twins.history import History


class Model:
    """A device model, bound to a history whose terminals it has matched to its own."""

    name: ClassVar[str]
    title: ClassVar[str]
    device: ClassVar[type[Device]]
    most_steps: ClassVar[int]  # what fits in some tens of seconds
    pulse_noise: ClassVar[float | None]  # the usual; None if the model's `noise` sets it too

    history: History
    remarks: list[str]
    fitted: Sequence[str]  # the terminals whose readings the fit explains
    usual: Sequence[Unknown]  # what differs between devices of the paper's kind
    further: Sequence[Unknown]  # what is fitted only if the data call for it
    afterwards: Sequence[Unknown] = ()  # what shows only in the other terminals
    own_names: Mapping[str, str] = {}  # of the model's terminals, where the twin keeps the run's name for one

    def table(self, values: Values, noise: float, pulse_noise: float) -> dict[str, Any]:
        """The [device] table of one device with these values."""
        raise NotImplementedError

    def as_measured(self, bench: dict[str, Any]) -> dict[str, Any]:
        """The tables of the twin's bench, without the parts of the packaged one that the run's bench did not have."""
        return bench

    def guesses(self) -> Iterator[Values]:
        """Starting values for the fit of a device that is unlike the paper's."""
        raise NotImplementedError

    def simulate(self, values: Values, pulse_noise: float, seed: int) -> Mapping[str, Floats]:
        settings = self.device.Settings.model_construct(**self.table(values, pulse_noise, pulse_noise))
        device = self.device(settings, np.random.default_rng(0), np.random.default_rng(seed))
        history = self.history
        limits = {name: limit for name, limit in history.compliance.items() if name in device.carries_current}
        solved = device.respond_to_sources(Sources(history.levels, limits), history.seconds, history.measured)
        # The readings that are fitted were not in compliance. Where this trial's model is, it is asked what it would
        # draw at the whole voltage, since the limit itself would not tell the fit which way to go.
        currents = dict(solved.values)
        for name in solved.volts.keys() & limits.keys():
            asked, had = history.levels[name][history.measured], solved.volts[name]
            currents[name] = currents[name] * np.divide(asked, had, out=np.ones(len(had)), where=np.abs(had) > 0)
        return currents

    def unknown(self, setting: str, unit: str, width: float, owner: str = "", **keys: Any) -> Unknown:
        """An unknown for this setting, with its prior centred on the model's default."""
        return Unknown(setting, unit, self.device.Settings.model_fields[setting].default, width, owner, **keys)

    def time_scales(self) -> Floats:
        """Three time constants to try, from the length of a few steps to a tenth of the run."""
        seconds = self.history.seconds
        return np.geomspace(3 * np.median(seconds[seconds > 0]), seconds.sum() / 10, 3)


def one_of(names: Sequence[str], what: str, remedy: str) -> str:
    if len(names) != 1:
        raise Refused(f"The model needs one {what}, and the run has {', '.join(names) or 'none'}. {remedy}")
    return names[0]
