"""Default voltages and compliances for each simulated device. A real device gets none: a guess could destroy it."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any

import numpy as np

import labrc
from labrc import Level
from labrc.errors import NotGiven
from labrc.procedure import parameters_of, sets_a_level

ByModel = Mapping[str, Mapping[str, Any]]
# A simulated or emulated cell starts afresh in every run, so a procedure that needs a formed one asks for it.
FORMED_CELL: ByModel = {"rram": {"formed": True}}
IN_SIMULATION = "Only a simulated bench has a default"


def fill_in_defaults(procedure: labrc.Procedure, by_model: ByModel, not_needed: Collection[str] = ()) -> None:
    """Give values to the parameters that have none. Call it in `plan`.

    A simulated bench takes those of its device model, and any other bench those of the first model. But on hardware
    and on emulators a missing voltage or current is refused, unless it is `not_needed`.
    """
    device, declared = procedure.bench.rack.file.device, parameters_of(type(procedure))
    is_real, first = procedure.checks_cables, next(iter(by_model.values()))
    values = first if is_real else by_model.get(str(device.get("model")), first)
    is_mirrored = not is_real and device.get("model") == "rram" and device.get("polarity") in (-1, "-1")
    for name, value in values.items():
        is_level = sets_a_level(declared[name])
        if getattr(procedure, name) is None and not (is_real and is_level):
            if is_level and is_mirrored and "compliance" not in name:
                value = np.negative(value).tolist()
            setattr(procedure, name, value)
    _refuse_missing(procedure, [name for name in values if name not in not_needed], values)


def _refuse_missing(procedure: labrc.Procedure, names: Collection[str], examples: Mapping[str, Any]) -> None:
    """Refuse the run if any of these parameters has no value. `examples` are a simulated device's values."""
    if missing := [name for name in names if getattr(procedure, name) is None]:
        declared = parameters_of(type(procedure))
        flags = ", ".join(f"--{name.replace('_', '-')} ({declared[name].name})" for name in missing)
        raise NotGiven(
            "A wrong guess could destroy the device, so on hardware and on its emulators the voltages and the "
            f"compliances have no defaults. Give {flags}.",
            {name: examples.get(name) for name in missing},
        )


def levels_in_volts(procedure: labrc.Procedure, terminal_of: Callable[[str], str]) -> Iterator[Level]:
    """Yield a `Level` for every parameter that is in volts, for use in `applied_levels`.

    `terminal_of` gives the terminal for a parameter's name.
    """
    for name, parameter in parameters_of(type(procedure)).items():
        if getattr(parameter, "units", None) == "V":
            value = getattr(procedure, name)
            yield Level(terminal_of(name), name, [] if value is None else value)
