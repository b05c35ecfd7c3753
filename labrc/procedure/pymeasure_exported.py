"""A labrc procedure as one that PyMeasure's own `Worker` and windows can run."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from pymeasure import experiment

from labrc.bench.control import Control
from labrc.common.background import repeating_every
from labrc.errors import Aborted, unknown
from labrc.procedure.catalogue import find_procedure
from labrc.procedure.device_choice import without_device
from labrc.procedure.job import Job
from labrc.procedure.parameters import convert_parameter, parameters_of, without_hold
from labrc.procedure.remote_control import POLL_SECONDS
from labrc.procedure.runner import Runner

_JOB_SETTINGS = ("bench", "seed", "sim", "emulate", "wiring", "sample", "note", "meta")


class _Adapter(experiment.Procedure):
    """The PyMeasure procedure that `as_pymeasure` returns. Its `execute` carries out a labrc run."""

    _kind: type
    _settings: dict[str, Any]
    _out: str | Path | None
    _unset: dict[str, experiment.Parameter]
    _typed: set[str]
    _table: str
    _headings: dict[str, str]

    def execute(self) -> None:
        given = {
            name: None if name in self._unset and value == "" else value
            for name, value in self.parameter_values().items()
        }
        job = Job(self._kind, given, typed=self._typed | _changed(self._kind, given), **self._settings)
        control = Control()

        def watch() -> None:
            if self.should_stop():
                control.stop("Stopped from PyMeasure.")

        def report(share: float) -> None:
            self.emit("progress", 100 * share)

        runner = Runner(job, self._out, control=control, on_progress=report, on_record=self._pass_on)
        self.run_file = runner.path
        try:
            with repeating_every(POLL_SECONDS, watch, "labrc-worker-watch"):
                runner.execute()
        except Aborted:
            if not self.should_stop():  # otherwise the Worker knows, and sets the status
                raise

    def _pass_on(self, table: str, columns: Mapping[str, Any]) -> None:
        """Emit what the procedure has recorded in the chosen table as PyMeasure results, row by row."""
        if table == self._table:
            # As Python numbers, because PyMeasure saves several of numpy's as NaN.
            shown = {self._headings[name]: np.atleast_1d(columns[name]) for name in self._headings if name in columns}
            rows = max(map(len, shown.values()), default=0)
            lists = [np.broadcast_to(values, (rows, *values.shape[1:])).tolist() for values in shown.values()]
            for row in zip(*lists, strict=True):
                self.emit("results", dict(zip(shown, row, strict=True)))


def _changed(kind: type, values: Mapping[str, Any]) -> set[str]:
    """The parameters that differ from their defaults. PyMeasure fills in all, so only these are surely the user's."""
    return {
        name
        for name, parameter in parameters_of(kind).items()
        if values.get(name) is not None
        and (
            parameter.default is None
            or convert_parameter(name, parameter, values[name]) != convert_parameter(name, parameter, parameter.default)
        )
    }


def as_pymeasure(
    procedure: str | Path | type | experiment.Procedure,
    /,
    *,
    out: str | Path | None = None,
    table: str | None = None,
    **keywords: Any,
) -> experiment.Procedure:
    """A PyMeasure procedure that runs this one through its bench's limits. The keywords are those of `labrc.run`.

    It emits the rows of `table`, by default the first one that is plotted, and also writes a run file, whose path
    becomes its `run_file`. Its class, `type(...)`, suits a `ManagedWindow`.
    """
    settings = {name: keywords.pop(name) for name in _JOB_SETTINGS if name in keywords}
    if isinstance(procedure, experiment.Procedure):
        values = {name: getattr(procedure, name) for name in parameters_of(type(procedure))}
        keywords = {name: values[name] for name in _changed(type(procedure), values)} | keywords
        procedure = type(procedure)
    keywords, settings["hold"] = without_hold(kind := find_procedure(procedure), keywords)
    keywords, settings["device"] = without_device(kind, keywords)
    job = Job(kind, keywords, **settings)
    tables = job.procedure.tables()
    table = table or next(iter([*(plot.table_name for plot in job.procedure.plots), *tables]), "")
    if table and table not in tables:
        raise unknown("table", table, tables)
    units = tables[table].units if table else {}
    headings = {name: f"{name} ({unit})" if unit else name for name, unit in units.items()}
    declared = parameters_of(job.procedure_class)
    # PyMeasure refuses a parameter with no value, so one that is left to the bench becomes text that may be empty.
    unset = {
        name: experiment.Parameter(declared[name].name, default="")
        for name, value in job.parameters.items()
        if value is None or (declared[name].default is None and name not in keywords)
    }
    members = {
        **declared,
        **unset,
        "_unset": unset,
        "_typed": set(),
        "_kind": job.procedure_class,
        "_settings": settings,
        "_out": out,
        "_table": table,
        "_headings": headings,
        "DATA_COLUMNS": list(headings.values()),
    }
    adapter = type(job.procedure_class.__name__, (_Adapter,), members)()
    adapter._typed = job.typed  # not on the class, whose new instances start from the defaults again
    adapter.set_parameters({name: value for name, value in job.parameters.items() if name not in unset})
    return adapter
