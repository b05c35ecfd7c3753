"""Which values a run file can store exactly. Any other is refused when it is offered, not when the file is read."""

from __future__ import annotations

import json
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc.common.quantities import is_pint_quantity
from labrc.errors import LabrcError

EXACT_INTEGERS = 2**53  # a float64 holds every whole number up to this


class Unstorable(LabrcError, TypeError):
    """A value cannot be stored, because it would not read back as it was given."""


def to_json(value: Any) -> str:
    """Compact JSON, which also takes numpy's numbers and arrays, mappings and paths."""
    return json.dumps(value, default=_as_json_value, separators=(",", ":"))


def _as_json_value(value: Any) -> Any:
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biufU" and value.dtype != np.longdouble:
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, PurePath):
        return str(value)
    raise Unstorable(f"A {type(value).__name__} cannot be stored here. Give real numbers, text, lists or dicts.")


def printable_text(text: str) -> str:
    """Text from the system (a path, a traceback) in a form that HDF5 takes."""
    return text.replace("\0", "\\0").encode("utf-8", "backslashreplace").decode()


def as_column(name: str, given: Any, unit: str) -> NDArray[Any]:
    """Numbers or text as an array: a scalar, one value for each row, or one vector for each row."""
    if is_pint_quantity(given):  # numpy would drop its unit
        if not given.is_compatible_with(unit):
            raise Unstorable(f"Column {name!r} is in {unit or 'no unit'}, and cannot take {given.units}.")
        given = given.m_as(unit)
    try:
        values = np.asarray(given)
    except ValueError as error:
        raise Unstorable(f"Column {name!r} has rows of different lengths. Give equally long ones.") from error
    # Asking for the mask first avoids importing numpy.ma, which no ordinary run needs.
    is_text, masked = values.dtype.kind == "U", hasattr(given, "mask") and np.ma.is_masked(given)
    if values.dtype.kind in "OTU":
        texts = np.asarray(given, object).ravel().tolist()
        if is_text := all(isinstance(text, str) and text == printable_text(text) for text in texts):
            values = np.array(texts, str).reshape(values.shape)
    if not (is_text or values.dtype.kind in "biufc") or values.ndim > 2 or masked:
        raise Unstorable(
            f"Column {name!r} cannot be stored as given ({values.dtype}, shape {values.shape}). "
            "Give numbers or printable text: one value, or one vector of numbers, for each row."
        )
    if isinstance(given, list | tuple) and values.dtype.kind in "fc" and _rounds_integers(given):
        raise Unstorable(f"Column {name!r} mixes fractions with whole numbers too large for a float. Use two columns.")
    if is_text:  # few distinct widths, so that the journal needs few layouts
        return values.astype(f"U{1 << (values.dtype.itemsize // 4 - 1).bit_length()}")
    return values


def _rounds_integers(given: list[Any] | tuple[Any, ...]) -> bool:
    return any(isinstance(value, int | np.integer) and abs(int(value)) > EXACT_INTEGERS for value in given)


def is_large(values: NDArray[Any]) -> bool:
    """Whether these are whole numbers that a float64 would round."""
    if values.dtype.kind not in "iu" or values.dtype.itemsize < 8 or not values.size:
        return False
    return max(-int(values.min()), int(values.max())) > EXACT_INTEGERS


class ColumnType:
    """The type of a column. It widens when a later row needs that, as from 0 to 0.5, unless a value would change."""

    def __init__(self, name: str, first: NDArray[Any]) -> None:
        self.name, self.dtype, self.shape = name, first.dtype, first.shape[1:]
        self.has_large = False

    def admit(self, values: NDArray[Any]) -> None:
        """Widen the type so that it holds these values too, or raise `Unstorable` if it cannot."""
        large, dtype = self.has_large or is_large(values), self.dtype
        if values.shape[1:] != self.shape or (values.dtype.kind == "U") != (dtype.kind == "U"):
            raise Unstorable(
                f"Column {self.name!r} holds {dtype} of shape {self.shape}, and cannot take {values.dtype} of shape "
                f"{values.shape[1:]}. Use another column."
            )
        if values.dtype != dtype:
            dtype = np.promote_types(dtype, values.dtype)
        if large and dtype.kind in "fc":
            raise Unstorable(f"Column {self.name!r} would round a whole number to a float. Use another column.")
        self.dtype, self.has_large = dtype, large
