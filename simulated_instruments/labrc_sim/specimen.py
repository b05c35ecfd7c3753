"""A device model on the bench: with its clock, its noise and its fault. Simulations and emulators share it."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc import registry
from labrc.errors import Refused, unknown
from labrc.terminal import Terminal
from labrc_sim.device import Columns, Device


class Specimen:
    """Built from the [device] table and the run's seed. `seconds` is its clock, which only `drive` advances."""

    def __init__(self, table: Mapping[str, Any], seed: int) -> None:
        if "model" not in table:
            models = ", ".join(registry.entries("devices"))
            raise Refused(f"A simulated bench needs a [device] table whose `model` is one of: {models}.")
        self._kind: type[Device] = registry.load("devices", str(table["model"]))
        self.settings = self._kind.Settings.parse(table, "the simulated device's settings ([device] or --sim)")
        self._fault, _, onset = self.settings.fault.partition("@")
        self._onset = math.inf if self._fault == "none" else float(onset or 0)
        self._rng = np.random.default_rng([seed, 1])
        self._mounted: dict[int, Device] = {}
        self.seconds = 0.0
        self.mount(0)

    def mount(self, number: int) -> None:
        """Device 0 is the seed's own, and the others are its neighbours on the chip. Each keeps its state."""
        if number not in self._mounted:
            make_up = np.random.default_rng([self.settings.seed, 0, number])
            self._mounted[number] = self._kind(self.settings, make_up, self._rng)
        self.device = self._mounted[number]

    def check_terminals(self, terminals: Mapping[str, Terminal]) -> None:
        for name, terminal in terminals.items():
            for used, known in ((terminal.is_driven, self.device.inputs), (terminal.is_read, self.device.outputs)):
                if used and name not in known:
                    raise unknown(f"such terminal on the simulated {self.settings.model} as", name, known)

    def drive(
        self, levels: Columns, seconds: NDArray[np.float64], measured: NDArray[np.bool_], read: Sequence[str]
    ) -> tuple[NDArray[np.float64], Columns]:
        """Hold each row of levels for its seconds; an input that is not given is unwired.

        Gives the times at which the measured rows end, from the start of the first, and the noisy readings there.
        """
        start, ends = self.seconds, np.cumsum(seconds)
        self.seconds += float(ends[-1])
        time, unwired = ends[measured], np.full(len(seconds), self.device.unwired)
        rows = {name: levels.get(name, unwired) for name in self.device.inputs}
        if not self.device.has_memory:
            if not len(time):
                return time, dict.fromkeys(read, time)
            if len(time) < len(seconds):
                rows = {name: values[measured] for name, values in rows.items()}
                seconds, measured = seconds[measured], measured[measured]
        values = self.device.respond(rows, seconds, measured)
        if self.seconds >= self._onset:
            faulty = self.device.faulty(self._fault, {name: row[measured] for name, row in rows.items()}, values)
            broken = start + time >= self._onset
            values = {name: np.where(broken, faulty[name].T, values[name].T).T for name in read}
        return time, self.device.observe({name: values[name] for name in read}, start + time)
