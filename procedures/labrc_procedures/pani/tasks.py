"""What the perceptron is taught. A task is its examples alone: it holds no weights."""

from __future__ import annotations

import numpy as np

from labrc import Refused
from labrc.learning import Array, LabelledExamples
from labrc_procedures.pani.board import READ

MAX_EXAMPLES = 1000  # each application holds some devices at logic 0, which erases them
TRIANGLE = np.array([[0.1, 0.7], [0.7, 0.1], [0.85, 0.85]])  # anticlockwise. The paper gives no coordinates
_CLEARANCE = 0.05  # as in the paper, no example lies on a boundary


def xor() -> LabelledExamples:
    return LabelledExamples(np.array([[0.0, 0.0], [0.0, 1.0], [1.0, 0.0], [1.0, 1.0]]), np.array([0.0, 1.0, 1.0, 0.0]))


def triangle() -> LabelledExamples:
    points = grid(np.linspace(0, 1, 11))
    points = points[np.abs(depth_in_triangle(points)) > _CLEARANCE]
    return LabelledExamples(points, (depth_in_triangle(points) > 0).astype(float))


def depth_in_triangle(points: Array) -> Array:
    """The distance from each point to the nearest of the lines through the triangle's edges. It is negative outside."""
    edges = np.roll(TRIANGLE, -1, axis=0) - TRIANGLE
    inward = edges[:, ::-1] * [-1, 1] / np.hypot(*edges.T)[:, None]
    return ((points[:, None] - TRIANGLE) * inward).sum(axis=2).min(axis=1)


def grid(axis: Array) -> Array:
    return np.stack(np.meshgrid(axis, axis), axis=-1).reshape(-1, 2)


def example_names(examples: LabelledExamples) -> list[str]:
    """The inputs of each example, as in "(0, 1)"."""
    return ["(" + ", ".join(f"{value:.3g}" for value in row) + ")" for row in examples.inputs]


def require_learnable(examples: LabelledExamples, accuracy: float, name: str) -> None:
    """Refuse examples that no board of this kind gets right, whatever its size and its weights."""
    points, which = np.unique(examples.inputs, axis=0, return_inverse=True)
    zeros, ones = (np.bincount(which.ravel(), examples.classes == each) for each in (0, 1))
    origin = ~points.any(axis=1)
    lost, count = np.where(origin, ones, np.minimum(zeros, ones)), len(examples.classes)
    if (best := count - int(lost.sum())) / count >= accuracy:
        return
    if lost[origin].any():
        cause = (
            "The board has no bias, so all inputs at 0 always give class 0. Swap the classes and invert the output "
            "(AND for NAND)"
        )
    else:
        point = ", ".join(f"{value:g}" for value in points[np.argmax(lost)])
        cause = f"It gives both classes for the inputs ({point}). Correct that"
    raise Refused(
        f"At most {best} of the {count} examples in {name} can be right. {cause}, or ask for a lower accuracy.",
        parameter="task",
    )


def from_table(data: bytes, name: str, inputs: list[str]) -> tuple[LabelledExamples, list[str]]:
    """The examples in a user's table, and the reader's remarks on it.

    Columns that are named as the board's inputs are those; otherwise they come in order, before the class.
    """
    from labrc.files import read_table

    sheet = read_table(data, name, parameter="task")
    output = None if sheet.find("x") else sheet.find("y")  # beside an x, y is the second coordinate
    label = sheet.find("class", "label", "target", "output") or output or sheet.names[-1]
    named = [column for each in inputs if (column := sheet.find(each)) and column != label]
    columns = named if len(named) == len(inputs) else [column for column in sheet.names if column != label]
    if len(columns) != len(inputs):
        raise Refused(
            f"{name} has the columns {', '.join(sheet.names)}. Give one for each of the board's inputs, "
            f"{' and '.join(inputs)}, and then the class.",
            parameter="task",
        )
    if sheet.rows > MAX_EXAMPLES:
        raise Refused(f"{name} has {sheet.rows:,} examples. Give at most {MAX_EXAMPLES:,}.", parameter="task")
    values, classes = [], sheet.numbers(label)
    for column in columns:
        in_volts = sheet.units[column].endswith("V")
        values.append(sheet.numbers(column, "V") / READ if in_volts else sheet.numbers(column))
        for row in np.flatnonzero((values[-1] < 0) | (values[-1] > 1 + 1e-9)):
            raise sheet.refusal(
                "an input runs from 0 to 1, where 1 is 0.4 V. Scale the column.", row=int(row), column=column
            )
    for row in np.flatnonzero(~np.isin(classes, (0, 1))):
        raise sheet.refusal("a class is 0 or 1.", row=int(row), column=label)
    if len(set(classes)) < 2:
        raise Refused(f"{name} needs examples of both classes, 0 and 1, in column {label!r}.", parameter="task")
    return LabelledExamples(np.minimum(np.column_stack(values), 1.0), classes), sheet.remarks
