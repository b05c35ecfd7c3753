"""The SE-FET model, for any transistor whose gate has a memory."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

import numpy as np

from labrc_sim.devices.sefet import SPREADS, SolidElectrolyteFET
from labrc_sim.twins.estimate import Values
from labrc_sim.twins.history import History
from labrc_sim.twins.model import Model, one_of

GATE = re.compile(r"gate.*|[vu]_?gs?(_.*)?", re.I)
_DRAIN = re.compile(r"drain.*|[vui]_?ds?(_m?[va])?", re.I)
_REMEDY = "Import it with --drive gate=COLUMN --read drain=COLUMN, and --drive drain=COLUMN or --hold drain=VOLTS."


class Transistor(Model):
    """Fits the SE-FET model to a run."""

    name, title, device = "sefet", "SE-FET", SolidElectrolyteFET
    most_steps, pulse_noise = 30_000, None

    def __init__(self, history: History) -> None:
        drains = list(filter(_DRAIN.fullmatch, history.levels))[:1]
        others = [name for name in history.varied if name not in drains]
        gate = one_of(list(filter(GATE.fullmatch, history.levels)) or others, "gate voltage", _REMEDY)
        currents = [name for name in history.currents if name != gate]
        current = one_of(list(filter(_DRAIN.fullmatch, currents)) or currents, "drain current", _REMEDY)
        driven = dict(zip(("gate", "drain"), (gate, *drains), strict=False))
        self.history = history.renamed(
            driven, {"drain": current} | ({"gate": gate} if gate in history.currents else {})
        )
        self.remarks = [
            f"{old} is taken as the {new}." for new, old in (("gate", gate), ("drain", current)) if new != old
        ]
        if not drains:
            volts = float(np.copysign(1.0, np.nansum(history.readings[current])))
            self.remarks.append(
                f"The run has no drain voltage, so the twin's drain rests at {volts:+g} V and its conductances are for "
                "that. Import with --hold drain=VOLTS to give the true one."
            )
            self.history = replace(
                self.history,
                levels={**self.history.levels, "drain": np.full(len(history.seconds), volts)},
                terminals={**self.history.terminals, "drain": {"rest": volts}},
            )
        self.fitted = ["drain"]
        units = {"rate": "1/(V s)", "lifetime": "s", "g_on": "S", "exponent": ""}
        self.usual = [self.unknown(setting, units[setting], spread) for setting, spread in SPREADS.items()]
        self.further = [
            self.unknown("g_off", "S", 0.5),
            self.unknown("threshold", "V", 0.5, bounds=(-100.0, 100.0)),
            self.unknown("softness", "V", 0.3),
            self.unknown("hold_voltage", "V", 0.3),
            self.unknown("coupling", "", 0.3, bounds=(0.0, 1.0)),
        ]
        self.afterwards = [self.unknown("leakage", "S", 3.0)] if "gate" in self.history.readings else []

    def table(self, values: Values, noise: float, pulse_noise: float) -> dict[str, Any]:
        settings = {setting: value for (_, setting), value in values.items()}
        return {"model": self.name, "noise": noise, "spread": 0.0, **settings}

    def guesses(self) -> Iterator[Values]:
        """Starting values for both polarities and several time scales, scaled to the run's voltages and currents."""
        history = self.history
        drain = history.levels["drain"][history.measured]
        conductance = np.abs(history.readings["drain"][drain != 0] / drain[drain != 0])
        if not (conductance := conductance[conductance > 0]).size:
            return
        for polarity, seconds in product((1, -1), self.time_scales()):
            drive = (polarity * (history.levels["gate"] - 0.5 * history.levels["drain"]))[history.seconds > 0]
            span = float(np.ptp(drive)) or 1.0
            guess = {
                "polarity": polarity,
                "threshold": float(drive.max()) - span / 2,
                "softness": span / 20,
                "hold_voltage": max(span, float(np.abs(drive).max())) / 2,
                "rate": 2 / (span * seconds),
                "lifetime": seconds,
                "g_off": float(np.percentile(conductance, 5)),
                "g_on": 1.5 * float(conductance.max()),
            }
            yield {("", setting): value for setting, value in guess.items()}
