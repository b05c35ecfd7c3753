"""The classifiers that an earlier run has frozen, read back from its file."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from labrc import Refused, Run
from labrc.learning.classifiers import Classifiers
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.sweeps import voltage_columns, weight_columns


@dataclass(frozen=True)
class Frozen:
    bench: str
    inputs: tuple[str, ...]
    controls: tuple[str, ...]
    outputs: tuple[str, ...]
    volts: Array  # the input points
    classifiers: Classifiers
    fresh_accuracy: Array  # of each classifier, when it was checked
    shown: str = ""  # the labelling that the run was asked to plot


def read_frozen(run: Run, name: str) -> Frozen:
    if not {"labellings", "input_points"} <= set(run.tables) or not run.table("labellings").rows:
        raise Refused(
            f"{name} is a run of {run.procedure}, {run.status}, that holds no checked labelling. "
            "Give a finished run of dnpu-gate or dnpu-vc.",
            parameter="source",
        )
    table, points = run.table("labellings"), run.table("input_points")
    if not np.isfinite(table["threshold"]).any():
        raise Refused(f"{name} found no controls to apply. Tune the device again.", parameter="source")
    inputs, controls, outputs = (tuple(run.results["electrodes"][role]) for role in ("inputs", "controls", "outputs"))
    classifiers = Classifiers(
        np.array([[digit == "1" for digit in digits] for digits in table["labelling"]]),
        np.array([table[column] for column in voltage_columns(controls)]).reshape(len(controls), table.rows).T,
        np.column_stack([table[column] for column in weight_columns(outputs)]),
        table["threshold"],
        table["margin"],
    )
    volts = np.column_stack([points[column] for column in voltage_columns(inputs)])
    shown = run.parameters.get("show", "")
    return Frozen(run.facts["bench"], inputs, controls, outputs, volts, classifiers, table["fresh_accuracy"], shown)


def example() -> Frozen:
    """XOR on the default device of sim-dnpu, rounded from `labrc run dnpu-gate --margin 20 --seed 0`."""
    controls = {1: 0.572, 2: 0.208, 4: -0.155, 5: 0.816, 7: 1.035, 8: 0.134, 9: -0.045, 10: -1.1, 11: -0.237}
    xor = Classifiers(
        np.array([[False, True, True, False]]),
        np.array([list(controls.values())]),
        np.ones((1, 1)),
        np.array([77.7e-9]),
        np.array([20.9]),
    )
    corners = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    return Frozen("sim-dnpu", ("e0", "e6"), tuple(f"e{n}" for n in controls), ("e3",), corners, xor, np.ones(1))
