"""Reads a user's table of examples and their classes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labrc import Refused
from labrc.files import Sheet, read_table, si_scale
from labrc.learning import Examples

LABEL_NAMES = ("label", "labels", "class", "target", "species")
ROW_NUMBER_NAMES = ("id", "index", "row", "point", "no", "number", "#", "column 1", "Unnamed: 0")


@dataclass(frozen=True)
class ExamplesFile:
    examples: Examples
    in_volts: bool  # every feature's heading has a unit of voltage
    remarks: list[str]


def read_examples(data: bytes, name: str, label: str, features: Sequence[str], inputs: Sequence[str]) -> ExamplesFile:
    """With no `features`, they are the columns that are named after the `inputs`, or else all but the label's."""
    sheet = read_table(data, name, parameter="data")
    remarks = list(sheet.remarks)
    label_column = sheet.name_of(label) if label else sheet.find(*LABEL_NAMES) or sheet.names[-1]
    columns = [sheet.name_of(feature) for feature in features] or _usual_features(sheet, label_column, inputs, remarks)
    if label_column in columns or len(set(columns)) < len(columns):
        raise Refused("A column is named twice among the features and the label. Name each once.", parameter="features")
    if not columns:
        raise sheet.refusal("it has no column of features beside the labels. Give one for each input.")
    labels = [text.strip() for text in sheet.text(label_column)]
    if "" in labels:
        raise sheet.refusal("the example has no class. Fill it in, or delete the row.", labels.index(""), label_column)
    in_volts = all(sheet.units[column] and (si_scale(sheet.units[column], "V") or [""])[0] == "V" for column in columns)
    x = sheet.matrix(columns, "V" if in_volts else "")
    try:
        examples = Examples.checked(x, labels)
    except Refused as error:
        raise Refused(f"{name}, with {label_column!r} as the label: {error}", parameter="label") from None
    remarks.append(f"The features are {', '.join(columns)}, and the classes are in {label_column}.")
    return ExamplesFile(examples, in_volts, remarks)


def _usual_features(sheet: Sheet, label: str, inputs: Sequence[str], remarks: list[str]) -> list[str]:
    named = [sheet.find(name, f"{name}_voltage") for name in inputs]
    if inputs and None not in named and label not in named:
        return [str(column) for column in named]
    columns = [name for name in sheet.names if name != label]
    first = sheet.columns[columns[0]] if len(columns) > 1 else np.empty(0)
    counts_rows = first.dtype.kind in "if" and len(first) > 2 and first[0] in (0, 1) and (np.diff(first) == 1).all()
    is_named_so = sheet.has_header and columns[:1] == [sheet.find(*ROW_NUMBER_NAMES)] and len(columns) > 1
    if counts_rows or is_named_so:  # in a table that is sorted by class, it would give the class away
        remarks.append(f"The column {columns[0]!r} numbers the rows, so it is no feature. --features can name it.")
        return columns[1:]
    return columns
