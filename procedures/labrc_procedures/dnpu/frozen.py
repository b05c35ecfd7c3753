"""The controls and readouts that an earlier run has frozen, read back from its file."""

from __future__ import annotations

from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Run
from labrc.learning import Classifiers, Readout
from labrc_procedures.dnpu.electrodes import Array
from labrc_procedures.dnpu.sweeps import voltage_columns, weight_columns


@dataclass(frozen=True)
class Frozen:
    """The electrodes and the control voltages of an earlier run, which are to be checked again."""

    bench: str
    inputs: tuple[str, ...]
    controls: tuple[str, ...]
    outputs: tuple[str, ...]
    settings: Array  # rows of control voltages
    nonlinear: bool = field(default=True, kw_only=True)  # False if the run found resistors or an open circuit


@dataclass(frozen=True)
class FrozenLabellings(Frozen):
    """The points, labellings and classifiers of a run of `dnpu-gate` or `dnpu-vc`."""

    volts: Array  # the input points
    classifiers: Classifiers
    fresh_accuracy: Array  # of each classifier, when it was checked
    shown: str = ""  # the labelling that the run was asked to plot


@dataclass(frozen=True)
class FrozenVowels(Frozen):
    """The test recordings and the readout of a run of `dnpu-vowels`. `settings` has a row for each clone."""

    volts: Array  # (clones, recordings, inputs), of the test part
    labels: NDArray[np.str_]  # the vowel of each recording
    vowels: NDArray[np.str_]  # the readout's classes
    readout: Readout
    accuracy: float
    control_right: NDArray[np.bool_] | None  # for each recording, if the run stored it


@dataclass(frozen=True)
class FrozenExamples(Frozen):
    """The checked examples and the readout of a run of `dnpu-classify`. `settings` has one row."""

    volts: Array  # (examples, inputs)
    rows: Array  # their numbers in the user's table
    labels: NDArray[np.str_]
    were_right: NDArray[np.bool_]
    classes: NDArray[np.str_]  # the readout's
    readout: Readout
    control_right: NDArray[np.bool_] | None  # for each example, if the run stored it


def read_frozen(run: Run, name: str) -> FrozenLabellings | FrozenVowels | FrozenExamples:
    return replace(_read(run, name), nonlinear=run.results.get("nonlinear", True))


def _read(run: Run, name: str) -> FrozenLabellings | FrozenVowels | FrozenExamples:
    """Read the controls and the readout from a run. The tables that it has filled tell which kind of run it is."""
    filled = {table for table in run.tables if run.table(table).rows}
    kinds = ({"labellings"}, {"readout", "recordings"}, {"classes", "examples"})
    if not any(tables <= filled for tables in kinds) or "electrodes" not in run.results:
        raise Refused(
            f"{name} is a run of {run.procedure}, {run.status}, that holds no checked controls and readout. "
            "Give a finished run of dnpu-gate, dnpu-vc, dnpu-classify or dnpu-vowels.",
            parameter="source",
        )
    inputs, controls, outputs = (tuple(run.results["electrodes"][role]) for role in ("inputs", "controls", "outputs"))
    where = run.facts["bench"], inputs, controls, outputs
    if "examples" in filled:
        examples, classes = run.table("examples"), run.table("classes")
        return FrozenExamples(
            *where,
            np.array([[run.results["control_voltages"][name] for name in controls]]),
            examples["inputs"].reshape(examples.rows, -1),
            examples["row"],
            examples["true"],
            examples["true"] == examples["predicted"],
            classes["label"],
            Readout(classes["weights"].reshape(classes.rows, -1).T, classes["bias"], 0.0),
            examples.get("control_right"),
        )
    if "labellings" not in filled:
        recordings, readout = run.table("recordings"), run.table("readout")
        volts = recordings["inputs"].reshape(recordings.rows, -1, len(inputs)).swapaxes(0, 1)
        settings = np.reshape([run.results["control_voltages"][name] for name in controls], (len(controls), len(volts)))
        frozen = Readout(readout["weights"].reshape(readout.rows, -1).T, readout["bias"], 0.0)
        return FrozenVowels(
            *where,
            settings.T,
            volts,
            recordings["vowel"],
            readout["vowel"],
            frozen,
            run.results["accuracy"],
            recordings.get("control_right"),
        )
    table, points = run.table("labellings"), run.table("input_points")
    if not (found := np.isfinite(table["threshold"])).any():
        raise Refused(f"{name} found no controls to apply. Tune the device again.", parameter="source")
    classifiers = Classifiers(
        np.array([[digit == "1" for digit in digits] for digits in table["labelling"]]),
        np.reshape([table[column] for column in voltage_columns(controls)], (len(controls), table.rows)).T,
        np.column_stack([table[column] for column in weight_columns(outputs)]),
        table["threshold"],
        table["margin"],
    )
    settings = np.unique(classifiers.controls[found], axis=0)
    volts = np.column_stack([points[column] for column in voltage_columns(inputs)])
    return FrozenLabellings(
        *where, settings, volts, classifiers, table["fresh_accuracy"], run.parameters.get("show", "")
    )


def example() -> FrozenLabellings:
    """A built-in stand-in for an earlier run: XOR on the default device of sim-dnpu, as dnpu-gate found it."""
    controls = tuple(f"e{number}" for number in (1, 2, 4, 5, 7, 8, 9, 10, 11))
    settings = np.array([[0.572, 0.208, -0.155, 0.816, 1.035, 0.134, -0.045, -1.1, -0.237]])
    xor = Classifiers(np.array([[0, 1, 1, 0]], bool), settings, np.ones((1, 1)), np.array([77.7e-9]), np.array([20.9]))
    corners = np.array([[-1.0, -1.0], [-1.0, 1.0], [1.0, -1.0], [1.0, 1.0]])
    return FrozenLabellings("sim-dnpu", ("e0", "e6"), controls, ("e3",), settings, corners, xor, np.ones(1))
