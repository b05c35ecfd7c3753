"""The PANI model, for a board or for any one memristor."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from labrc.errors import Refused
from labrc_sim.devices.pani import HIDDEN, MEMRISTORS, REFERENCE, PaniBoard
from labrc_sim.twins.estimate import Unknown, Values
from labrc_sim.twins.history import History
from labrc_sim.twins.model import Model, one_of

_TIMES = ("tau_slow", "tau_fast", "tau_down")
_REMEDY = "Import it with --drive x1h1p=COLUMN --read x1h1p=COLUMN."


class Board(Model):
    """Fits the PANI model to a run."""

    name, title, device = "pani", "PANI", PaniBoard
    most_steps, pulse_noise = 5_000, PaniBoard.Settings.model_fields["pulse_noise"].default

    def __init__(self, history: History) -> None:
        self.remarks = []
        if not history.terminals.keys() & set(MEMRISTORS):
            driven, read = one_of(history.varied, "voltage", _REMEDY), one_of(history.currents, "current", _REMEDY)
            if driven == read and history.is_from_a_bench:
                self.own_names = {MEMRISTORS[0]: driven}
            else:
                self.remarks.append(f"{driven} and {read} are taken as the memristor {MEMRISTORS[0]}.")
            history = history.renamed({MEMRISTORS[0]: driven}, {MEMRISTORS[0]: read})
        self.fitted = [name for name in MEMRISTORS if name in history.readings and name in history.levels]
        if not self.fitted:
            raise Refused("The run reads the current of no memristor that it drives. Take a run with pani-kinetics.")
        idle = {
            name: np.full(len(history.seconds), np.nan if name in MEMRISTORS else REFERENCE)
            for name in PaniBoard.inputs
        }
        self.history = replace(history, levels=idle | dict(history.levels))
        self.usual = [unknown for name in self.fitted for unknown in self._own(name)]
        self.further = [
            self.unknown("g_min", "S", 0.5),
            self.unknown("fast_share", "", 0.2, bounds=(0.0, 1.0)),
            self.unknown("oxidation", "V", 0.1, bounds=(-100.0, 100.0)),
            self.unknown("reduction", "V", 0.1, bounds=(-100.0, 100.0)),
        ]
        # A neuron sums its memristors, so its threshold shows only if they are all known.
        whole = all(name in self.fitted for name in MEMRISTORS if name in history.levels)
        neurons = [name for name in (*HIDDEN, "y") if name in history.readings and whole]
        self.afterwards = [self.unknown("threshold", "", 0.3, name, bounds=(-100.0, 100.0)) for name in neurons]
        if "silver" in history.readings:
            self.afterwards.append(self.unknown("charge", "C", 2.0))

    def _own(self, name: str) -> list[Unknown]:
        return [
            self.unknown("g_max", "S", 0.15, name),
            *(self.unknown(setting, "s", 0.4, name) for setting in (*_TIMES, "retention")),
            Unknown("start", "", 0.5, 0.4, name, (0.0, 1.0)),
        ]

    def table(self, values: Values, noise: float, pulse_noise: float) -> dict[str, Any]:
        """The [device] table with these values. Memristors that were not measured are like the typical one that was."""
        own: dict[str, dict[str, float]] = {}
        for (owner, setting), value in values.items():
            own.setdefault(owner, {})[setting] = value
        shared = own.pop("", {})
        if "g_min" in shared:
            least = min(own[name]["g_max"] for name in self.fitted)
            shared["g_min"] = min(shared["g_min"], 0.99 * least)
        typical = {
            key: sorted(own[name][key] for name in self.fitted)[len(self.fitted) // 2] for key in own[self.fitted[0]]
        }
        still = {"spread": 0.0, "threshold_spread": 0.0}
        return {
            "model": self.name,
            "noise": noise,
            "pulse_noise": pulse_noise,
            **still,
            **typical,
            **shared,
            "own": own,
        }

    def as_measured(self, bench: dict[str, Any]) -> dict[str, Any]:
        """The tables of the twin's bench, which has no board if one memristor was measured without one.

        That memristor then keeps a terminal of its own name.
        """
        if not (name := self.own_names.get(MEMRISTORS[0])):
            return bench
        terminal = bench["defaults"] | bench["terminals"][MEMRISTORS[0]]
        terminal = {key: value for key, value in terminal.items() if key not in ("route", "max_away")}
        if max_away := self.history.terminals[MEMRISTORS[0]].get("max_away"):
            terminal["max_away"] = max_away
        device = {key: value for key, value in bench["device"].items() if key not in ("own", "threshold_spread")}
        return {
            "about": bench["about"],
            "device": device | {"terminal": name},
            "instruments": {"smu": {"driver": "simulated"}},
            "terminals": {name: terminal},
        }

    def guesses(self) -> Iterator[Values]:
        history, name = self.history, self.fitted[0]
        volts = history.levels[name][history.measured]
        clear = np.abs(volts) > 0.1 * np.abs(volts).max()
        conductance = np.abs(history.readings[name][clear] / volts[clear])
        if not (conductance := conductance[conductance > 0]).size:
            return
        low, high = float(history.levels[name].min()), float(history.levels[name].max())
        onsets = {("", "oxidation"): high - (high - low) / 4, ("", "reduction"): low + (high - low) / 4}
        for seconds in self.time_scales():
            own = dict(zip(_TIMES, (3 * seconds, seconds / 3, seconds), strict=True), g_max=1.2 * conductance.max())
            guess = {(name, key): float(value) for name in self.fitted for key, value in own.items()}
            guess["", "g_min"] = float(conductance.min())
            yield from (guess, guess | onsets)
