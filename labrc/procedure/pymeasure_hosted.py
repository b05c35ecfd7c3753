"""Running an ordinary PyMeasure procedure, unchanged, under labrc.

It opens its own instruments, so no limits of a bench apply to it.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Mapping
from typing import Any

import numpy as np
from pint import PintError
from pymeasure.units import ureg

from labrc.bench.control import SECOND_SIGNAL
from labrc.errors import Refused
from labrc.procedure.procedure import Procedure
from labrc.runfile.declarations import Line, Table

_MOST_PLOTS = 6
_UNIT = re.compile(r"\(([\w/()*\t]+)\)")  # as PyMeasure finds it in a column's name


class HostedProcedure(Procedure):
    """A labrc procedure that runs an ordinary PyMeasure one, as PyMeasure's `Worker` would.

    The rows that it emits are stored in the table `results`.
    """

    # The first Ctrl-C only asks it to stop, as under PyMeasure: an exception could land in the middle of its own ramp.
    _patience = SECOND_SIGNAL

    def __init__(self, kind: type, parameters: Mapping[str, Any]) -> None:
        super().__init__()
        try:
            self.inner = kind()
        except (TypeError, ValueError) as error:
            raise Refused(f"{kind.__name__} cannot be built: {error}") from error
        self.inner.set_parameters(parameters)
        self.inner.emit, self.inner.should_stop, self.inner.is_last = self._emit, self.should_stop, lambda: True
        self.rows = Table(**{name: _unit(name) for name in self.inner.DATA_COLUMNS})
        self.rows.name = "results"
        x, *ys = list(self.rows.units) or [""]
        self.plots = tuple(Line(self.rows, x, y) for y in ys[:_MOST_PLOTS])
        self._has_started = False
        self._late: set[str] = set()  # columns that were blank before their first value

    @property
    def may_have_applied(self) -> bool:
        return self._has_started  # labrc cannot see what it does with its own instruments

    def startup(self) -> None:
        self._table = self._open_recording.tables["results"]
        self._has_started = True
        logger = logging.getLogger(type(self.inner).__module__)
        logger.setLevel(logger.level or logging.INFO)
        self.inner.status = self.RUNNING
        self.inner.startup()

    def evaluate_metadata(self) -> None:
        self.inner.evaluate_metadata()

    def metadata_objects(self) -> Mapping[str, Any]:
        return dict(self.inner.metadata_objects())

    def execute(self) -> None:
        self.inner.execute()

    def shutdown(self) -> None:
        self.inner.shutdown()

    def _emit(self, topic: str, record: Any) -> None:
        """Stand in for PyMeasure's `emit`: store results, and pass on the progress. Other topics are ignored."""
        if topic == "results":
            record = record if type(record) is dict else dict(record)
            if len(record) != len(self._table.units) or not self._table.append_familiar_row(record):
                self._store(record, batch=False)
        elif topic == "batch results":
            if len(record) != len(self._table.units) or not self._table.append_familiar_block(record):
                self._store(record, batch=True)
        elif topic == "progress":
            self.progress(float(record) / 100)

    def _store(self, record: Mapping[str, Any], *, batch: bool) -> None:
        """Store an emitted row or batch that the quick path did not take.

        It keeps all that a CSV cell could hold: gaps, quantities, text among numbers, and columns never declared.
        """
        table, columns = self._table, {}
        for name, given in record.items():
            if given is None:
                continue
            value = _storable(given, _unit(name) if name not in table.units else table.units[name], batch)
            if table.holds_text(name) is False and np.shape(value)[1:] != table.shape_of(name):
                value = str(given)
            is_text = np.asarray(value).dtype.kind == "U"
            if table.holds_text(name) not in (None, is_text):
                name = f"{name} as {'text' if is_text else 'number'}"
            if name not in table.units:
                table.declare({name: _unit(name)})
                self._late.add(name)
            if name in self._late and np.asarray(value).dtype.kind in "biu":
                value = np.multiply(value, 1.0)  # so that the earlier rows are NaN, not 0
            columns[name] = value
        for name in table.units.keys() - columns.keys():
            if table.holds_text(name) is None:
                self._late.add(name)
            elif not table.holds_text(name) and not table.shape_of(name):
                columns[name] = np.nan
        if columns:
            table.append(columns)


def _unit(column: str) -> str:
    return match[1] if (match := _UNIT.search(column)) else ""


def _number_of(quantity: Any, unit: str) -> Any:
    """A Pint quantity as a number of the column's unit. One with no unit is taken to be in that unit."""
    return quantity.magnitude if quantity.unitless else quantity.m_as(unit)


def _storable(value: Any, unit: str, batch: bool) -> Any:
    """An emitted value as numbers in the column's `unit`, or else as text."""
    if type(value) in (float, int) or (isinstance(value, np.ndarray) and batch and value.dtype.kind in "biuf"):
        return value
    if batch and isinstance(value, list | tuple | np.ndarray):
        return [np.nan if item is None else _storable(item, unit, False) for item in value]
    if isinstance(value, str) and unit:
        try:
            return _number_of(ureg.Quantity(value), unit)
        except Exception:  # Pint has many ways to say that text is no quantity, or one of another kind
            return value
    if isinstance(value, ureg.Quantity):
        try:
            value = _number_of(value, unit)
        except PintError:
            return str(value)
    array = np.asarray(value)
    if array.dtype.kind not in "biufcU" or (array.ndim and array.dtype.kind == "U"):
        return str(value)
    if array.ndim and not batch:
        return array.reshape(1, -1) if array.size > 1 else array.ravel()[0] if array.size else np.nan
    return value
