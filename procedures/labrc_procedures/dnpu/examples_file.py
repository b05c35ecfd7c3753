"""Reads a user's table of examples and their classes."""

from __future__ import annotations

import unicodedata
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from labrc import Refused
from labrc.files import Sheet, read_table, si_scale
from labrc.learning import FEWEST_TO_SPLIT, Examples

LABEL_NAMES = ("label", "labels", "class", "target", "species")
MISSING_LABELS = ("NA", "N/A", "n/a", "#N/A", "#NA", "<NA>", "NaN", "nan", "NAN", "NULL")  # "Na" is sodium
ROW_NUMBER_NAMES = ("id", "index", "row", "point", "no", "number", "#", "column 1", "Unnamed: 0")


@dataclass(frozen=True)
class ExamplesFile:
    """The features and classes that were read from a user's table."""

    examples: Examples
    in_volts: bool  # the user says so, or every feature's heading has a unit of voltage
    electrodes: list[str]  # that each feature's column is named after, or ""
    remarks: list[str]


def column_of(sheet: Sheet, electrode: str) -> str | None:
    """The column that is named after this electrode, as are `e0 (V)`, `e0_voltage` and `e0_mV`, or None."""
    units = [ending for name in sheet.names if _is_voltage(ending := name.replace(" ", "_").rpartition("_")[2])]
    stems = electrode, f"{electrode}_voltage"
    return sheet.find(*stems, *(f"{stem}_{unit}" for stem in stems for unit in units))


def read_examples(
    data: bytes,
    name: str,
    label: str,
    features: Sequence[str],
    inputs: Sequence[str],
    *,
    volts: bool = False,
    electrodes: Sequence[str] = (),
) -> ExamplesFile:
    """Read the examples and their classes from `data`, the contents of the table file `name`.

    With no `features`, the features are the columns that are named after the `inputs`, or else all but the label's.
    With `volts`, a feature that has no unit is in volts. `electrodes` are all that a column could be named after.
    """
    sheet = read_table(data, name, parameter="data")
    remarks = list(sheet.remarks)
    label_column = sheet.name_of(label) if label else sheet.find(*LABEL_NAMES) or sheet.names[-1]
    columns = [sheet.name_of(feature) for feature in features] or _usual_features(sheet, label_column, inputs, remarks)
    if label_column in columns or len(set(columns)) < len(columns):
        raise Refused("A column is named twice among the features and the label. Name each once.", parameter="features")
    if not columns:
        raise sheet.refusal("it has no column of features beside the labels. Give one for each input.")
    labels = [unicodedata.normalize("NFKC", text).strip() for text in sheet.text(label_column)]
    for row, text in enumerate(labels):
        if not text or text in MISSING_LABELS:
            mark = f", since {text!r} marks a missing value" if text else ""
            raise sheet.refusal(f"the example has no class{mark}. Fill it in, or delete the row.", row, label_column)
    for column in [] if features else columns:
        if sheet.columns[column].dtype.kind == "O" and not any(map(str.isdigit, "".join(sheet.text(column)[:100]))):
            raise sheet.refusal("it holds text. Name the columns of numbers with --features.", column=column)
    in_volts = volts or all(_is_voltage(sheet.units[column]) for column in columns)
    x = sheet.matrix(columns, "V" if in_volts else "")
    try:
        examples = Examples.checked(x, labels)
    except Refused as error:
        raise Refused(f"{name}, with {label_column!r} as the label: {error}", parameter="label") from None
    _refuse_misspelt_classes(sheet, label_column, labels)
    remarks.append(f"The features are {', '.join(columns)}, and the classes are in {label_column}.")
    named = {column_of(sheet, electrode): electrode for electrode in electrodes}
    return ExamplesFile(examples, in_volts, [named.get(column, "") for column in columns], remarks)


def _is_voltage(unit: str) -> bool:
    return bool(unit) and (si_scale(unit, "V") or [""])[0] == "V"


def _usual_features(sheet: Sheet, label: str, inputs: Sequence[str], remarks: list[str]) -> list[str]:
    """The columns of features if the user names none. A first column that only numbers the rows is left out."""
    named = [column_of(sheet, name) for name in inputs]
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


def _refuse_misspelt_classes(sheet: Sheet, column: str, labels: list[str]) -> None:
    """Refuse a class that is spelt in two ways, or that has only one example in a table large enough to split.

    A typing error would become a class of its own, for which the search would have to find room.
    """
    spellings: dict[str, str] = {}
    for label, count in Counter(labels).most_common():
        usual = spellings.setdefault(label.casefold().rstrip(".") if len(label) > 2 else label, label)
        if usual != label:
            problem = f"the class {label!r} is spelt {usual!r} elsewhere. Spell it one way."
        elif count == 1 and len(labels) >= FEWEST_TO_SPLIT:
            problem = f"this is the only example of the class {label[:40]!r}. Correct it, or delete the row."
        else:
            continue
        raise sheet.refusal(problem, labels.index(label), column)
