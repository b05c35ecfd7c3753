"""From a run to the bench file of its twin, with a report."""

from __future__ import annotations

import tomllib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from labrc import registry
from labrc.bench import BenchFile
from labrc.common import format_quantity
from labrc.errors import Refused
from labrc.runfile import Run, printable_text
from labrc_sim.devices.pani import MEMRISTORS
from labrc_sim.twins.fit import Fit, fit_model
from labrc_sim.twins.history import History
from labrc_sim.twins.model import Model
from labrc_sim.twins.pani import Board
from labrc_sim.twins.sefet import GATE, Transistor

MODELS: dict[str, Any] = {"sefet": Transistor, "pani": Board}
_LIMITS = ("range", "rest", "slew", "compliance", "max_away", "trip_current", "trip_clipping")
_READING = ("full_scale", "sense_range", "integration", "settle")
_NO_SIGNAL = (
    "This fit is poor: the readings vary by little more than their noise. Check the device, or drive it harder."
)
_VERDICTS = {
    "good": "This fit is good: the error is within twice the noise.",
    "fair": "This fit is fair: the error is over twice the noise, and under a tenth of the readings' spread.",
    "poor": "This fit is poor: the model does not describe these readings. Do not rely on the twin or its parameters.",
}


def choose_model(run: Run) -> str:
    """The model that the run's bench file names; else the one that suits its terminals."""
    named = (run.facts.get("sim") or {}).get("model")
    named = named or tomllib.loads(run.facts.get("bench_file") or "").get("device", {}).get("model")
    terminals = {name: table for wiring in run.facts.get("wirings", {}).values() for name, table in wiring.items()}
    if any(table["width"] > 1 for table in terminals.values()):
        raise Refused(
            f"{run.path} reads vectors, which none of the models to fit does. They are sefet, pani and surrogate."
        )
    if named:
        return named if named in MODELS else "surrogate"
    driven = [name for name, table in terminals.items() if table["drive"] is not False]
    if any(map(GATE.fullmatch, driven)):
        return "sefet"
    return "pani" if terminals.keys() & set(MEMRISTORS) or (len(driven) == 1 and run.bench_seconds) else "surrogate"


@dataclass(frozen=True)
class Twin:
    """A model that has been fitted to a run, from which a bench file is written."""

    model: Model
    fit: Fit
    run: Run

    @classmethod
    def of(cls, run: Run, name: str, on_progress: Callable[[float], None] = lambda _: None) -> Twin:
        history = History.of(run, MODELS[name].most_steps)
        if not history.seconds.any():
            raise Refused(f"The {name} model has a memory, and {run.path} no times. Import it with --time or --period.")
        model = MODELS[name](history)
        return cls(model, fit_model(model, on_progress), run)

    def bench_text(self) -> str:
        """The packaged simulated bench, with the fitted device, and the limits of the bench that measured it."""
        bench = tomllib.loads(registry.read_toml("benches", f"sim-{self.model.name}"))
        about = (
            f"A {self.fit.trial.verdict} fit of the {self.model.title} model to {printable_text(self.run.path.name)}"
        )
        bench |= {"about": about, "device": self.model.table(self.fit.values, self.fit.noise, self.fit.pulse_noise)}
        for name, table in bench["terminals"].items():
            if given := self.model.history.terminals.get(name):
                usual = bench["defaults"] | table
                table |= self._widened_limits(name, usual) if self.run.procedure == "import" else _changes(given, usual)
        text = tomli_w.dumps(_rounded(self.model.as_measured(bench)))
        BenchFile(text, "the fitted bench")  # refuses what no command could open
        return text

    def _widened_limits(self, name: str, usual: dict[str, Any]) -> dict[str, Any]:
        """The keys that widen a terminal's limits until the run's shots can be played.

        They are needed for an imported file, which has no limits of its own.
        """
        history = self.model.history
        keys: dict[str, Any] = {}
        if name in history.levels and usual["drive"]:
            levels = history.levels[name]
            keys["range"] = [min(usual["range"][0], float(levels.min())), max(usual["range"][1], float(levels.max()))]
            keys["rest"] = history.terminals[name]["rest"]
            keys |= {"max_away": 2 * float(history.seconds.sum()) + usual["max_away"]} if "max_away" in usual else {}
        if name in history.readings:
            keys["compliance"] = max(usual["compliance"], 2 * float(np.nanmax(np.abs(history.readings[name]))))
            shortest = float(history.seconds[history.measured & (history.seconds > 0)].min(initial=np.inf))
            if shortest < usual["settle"] + usual["integration"]:
                keys |= {"settle": 0.0, "integration": shortest / 2}
        return keys

    def summary(self) -> dict[str, Any]:
        """The verdict, the errors and the fitted parameters, as JSON values."""
        fit, trial = self.fit, self.fit.trial
        parameters = {
            ".".join(self.model.own_names.get(part, part) for part in p.unknown.key if part): {
                "value": p.value,
                "uncertainty": p.uncertainty,
                "unit": p.unknown.unit,
                "pinned": p.pinned,
                "fitted": p.fitted,
            }
            for p in fit.parameters
        }
        return {
            "model": self.model.name,
            "verdict": trial.verdict,
            "poor": trial.verdict == "poor",
            "held_out": int(np.count_nonzero(trial.held_out)),
            **{key: getattr(trial, key) for key in ("error", "noise", "control", "spread")},
            "largest_current": max(float(np.nanmax(np.abs(self.model.history.readings[n]))) for n in trial.predicted),
            "read_noise": fit.noise,
            "pulse_noise": fit.pulse_noise,
            **({"polarity": fit.values.get(("", "polarity"), 1)} if isinstance(self.model, Transistor) else {}),
            "parameters": parameters,
            "not_pinned": [name for name, parameter in parameters.items() if not parameter["pinned"]],
            "remarks": [remark for remark in (*self.model.remarks, self.model.history.left_out) if remark],
        }

    def lines(self) -> list[str]:
        """The report on the fit, as lines to print."""
        summary, trial = self.summary(), self.fit.trial
        source = f"{self.run.path}{' (simulated)' * self.run.simulated}"
        lines = [f"The {self.model.title} model, fitted to {source}. ± is one standard deviation.", *summary["remarks"]]
        width = max(map(len, summary["parameters"])) + 2
        for name, p in summary["parameters"].items():
            figure = f"{format_quantity(p['value'], p['unit'])} ± {format_quantity(p['uncertainty'], p['unit'], 2)}"
            notes = ["not pinned down by these data"] * (not p["pinned"]) + ["left at its default"] * (not p["fitted"])
            lines.append(f"  {name:<{width}}{figure:<36}{'; '.join(notes)}".rstrip())
        if summary.get("polarity") == -1:
            lines.append("A negative gate turns it on (polarity -1).")
        error, noise, control, spread = (
            format_quantity(summary[key], "A", 3) for key in ("error", "noise", "control", "spread")
        )
        return [
            *lines,
            f"Noise: {self.fit.noise:.2%} of a reading, and {self.fit.pulse_noise:.2%} of a pulse's effect.",
            f"The largest current was {format_quantity(summary['largest_current'], 'A', 3)}. "
            "Beyond it the twin extrapolates.",
            f"On {summary['held_out']:,} readings that a first fit did not see ({trial.how}), as RMS:",
            f"  error {error}; noise {noise}; error of a line with no memory {control}; spread of all {spread}",
            _NO_SIGNAL if trial.mostly_noise else _VERDICTS[trial.verdict],
        ]

    def write(self, out: Path) -> None:
        out.write_text(self.bench_text(), encoding="utf-8")


def _changes(given: Any, usual: dict[str, Any]) -> dict[str, Any]:
    keys = (*(_LIMITS if usual["drive"] and given.get("drive") is not False else ()), *_READING)
    kept = {key: given[key] for key in keys if given.get(key) is not None}
    return {key: value for key, value in kept.items() if value != usual.get(key, 0)}


def _rounded(bench: dict[str, Any]) -> dict[str, Any]:
    """The bench's tables, with the fitted values rounded to six digits."""

    def short(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: short(item) for key, item in value.items()}
        return float(f"{value:.6g}") if isinstance(value, float) else value

    return bench | {"device": short(bench["device"])}
