"""The base class of procedures."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from pymeasure import experiment

from labrc.bench.control import AT_ONCE
from labrc.common.input_files import DataFile, InputFiles
from labrc.common.text import format_quantity
from labrc.errors import LabrcError, Refused, unknown
from labrc.procedure.applied_levels import Level
from labrc.procedure.parameters import parameters_of, unit_of
from labrc.procedure.plan import Plan
from labrc.runfile.declarations import Plot, Result, Table
from labrc.runfile.run import Run

if TYPE_CHECKING:
    from labrc.bench.bench import Bench
    from labrc.bench.bench_file import BenchFile
    from labrc.bench.seam import Seam
    from labrc.runfile.recording import Recording


class Procedure(experiment.Procedure):
    """An experiment on a bench. The first line of a subclass's docstring is its line in `labrc list`.

    It touches no clock, file, Qt or vendor package: all that comes from outside comes through `self.bench`, `self.rng`
    and the methods here, so that the run can be stored, replayed and resumed.
    """

    default_bench: ClassVar[str | None] = None  # a simulated one; None takes the first that fits
    made_for: ClassVar[str | None] = None  # a device model: the window offers it for no other kind of device
    quick: ClassVar[Mapping[str, Any]] = {}  # parameters for a run of a second or so, in several shots
    # For a device model, the [device] settings of a sample that is ready for this procedure, such as a formed cell.
    # A simulation or an emulator starts with them, unless the bench file or --sim sets those keys.
    simulated_sample: ClassVar[Mapping[str, Mapping[str, Any]]] = {}
    several_devices: ClassVar[bool] = False  # with no --device it gets all the devices of a bench, and is not refused
    optional: ClassVar[tuple[str, ...]] = ()  # parameters with no default that may stay None
    # Parameters that the window's form folds away. Those of the base classes are added to them.
    rarely_set: ClassVar[tuple[str, ...]] = ("integration", "current_range")
    results: tuple[Result, ...] = ()
    plots: tuple[Plot, ...] = ()

    _patience: ClassVar[float] = AT_ONCE  # when Ctrl-C may break into `execute`; see `Control.interruptible`

    bench: Bench
    rng: np.random.Generator
    seam: Seam  # where the run was cut short; set only for `recover`
    # Whether cables may be wrong, so that it should probe them before it applies anything large. True on hardware and
    # on emulators; a replay or a resume has the value that the recorded run had.
    checks_cables: bool = False

    def __init__(self, **parameters: Any) -> None:
        for name in parameters.keys() - (declared := parameters_of(type(self))).keys():
            raise unknown("parameter", name, declared, parameter=name)
        super().__init__(**parameters)
        self._input_files = InputFiles()
        self._recording: Recording | None = None
        self._required_units: dict[str, str] = {}

    def plan(self) -> Plan:
        """What the run will ask of the bench. Cheap and pure: it may look at `self.bench` and `check`, but not play.

        It is tried with each wiring in turn, so raise `WrongWiring` for one that does not suit. Where the columns
        depend on the bench, it may set tables and `plots` on the instance.
        """
        raise Refused(f"{type(self).__name__} needs a plan() that returns a labrc.Plan with a sample stimulus.")

    def inherited_hold(self, bench_file: BenchFile) -> Mapping[str, float]:
        """Levels to hold for the whole run, such as those of an earlier run that this one checks.

        It is called before `plan`, when there is no bench yet. What the user gives with --hold takes precedence.
        """
        return {}

    def require_unit(self, parameter: str, terminal: str, value: Any, *, compliance: bool = False) -> None:
        """Refuse a parameter in "V or A" whose numbers were typed in the unit that their terminal does not take.

        Call it in `plan`. `value` is one number, a list or None. They are levels, or with `compliance` limits.
        """
        self.bench.limits().span(terminal)  # refuses one that is not a source
        source = self.bench.terminals[terminal]
        self._required_units[parameter] = unit = source.compliance_unit if compliance else source.level_unit
        for number in value if isinstance(value, list) else [value]:
            if (typed := getattr(number, "unit", unit)) != unit:
                raise Refused(
                    f"{parameter} cannot be {format_quantity(number, typed)}: terminal {terminal!r} forces a "
                    f"{source.force}, so its {'compliance' if compliance else 'level'} is in {unit}. "
                    f"Give it in {unit}.",
                    parameter=parameter,
                )

    def parameter_units(self) -> dict[str, str]:
        """The unit of each parameter, "" for none. One in "V or A" has its terminal's, once `plan` has run."""
        declared = parameters_of(type(self))
        return {name: unit_of(each) or "" for name, each in declared.items()} | self._required_units

    def applied_levels(self) -> Iterable[Level]:
        """A `labrc.Level` for each parameter that sets a level on a terminal. It is called after `plan`.

        On hardware, a default among them is refused if it is larger than every level typed for the same terminal.
        """
        return ()

    def defaults_taken(self) -> dict[str, Any]:
        """What `plan` has chosen in place of empty parameters, for the window to show. It is called after `plan`.

        A short text may stand for a value. There is no need to give what `plan` assigns to the parameter itself.
        """
        return {}

    def prepare(self) -> None:
        """Load and check data sets. It runs once, after `plan` and before the bench is opened."""

    def execute(self) -> None:
        """Carry out the experiment: play its shots, and record its tables and results."""
        raise Refused(f"{type(self).__name__} needs an execute() that plays its shots.")

    def recover(self) -> None:
        """Bring a real device to a known state after a break; see `self.seam`. It may play shots, or refuse."""

    def record(self, table: Table, /, **columns: Any) -> None:
        """Add a row, or a block of rows in which a scalar stands for every row. A vector column is two-dimensional."""
        self._open_recording.record(table.name, columns)

    def report(self, **results: Any) -> None:
        """Set results: numbers, text, or lists and dicts of them. A later report replaces an earlier one."""
        self._open_recording.report(results)

    def progress(self, fraction: float) -> None:
        """Say which share of the run is done, from 0 to 1.

        It is needed only where the bench time so far, compared with the plan's, is a poor measure of that.
        """
        self._open_recording.fraction = fraction

    def log(self, text: str) -> None:
        """Add a line to the run's log."""
        self._open_recording.log("INFO", text)

    def ask(self, text: str) -> str:
        """Put a request to the operator, wait with the outputs at rest, and return the answer."""
        return self.bench.ask(text)

    def mount(self, number: int) -> None:
        """Go on to device `number`: a request to the operator on hardware, a swap in simulation."""
        self.bench.mount(number)

    def load(self, source: str | Path | DataFile, given: str = "") -> bytes:
        """The bytes of a file, or of a data set's file, for which `given` is the user's --data. `plan` may call it."""
        loaded = self._input_files.load(source, given)
        if self._recording:
            self._recording.note_input(loaded)
        return loaded.data

    def load_run(self, path: str | Path) -> Run:
        """Open an earlier run that has ended. Its file is read through `load`, like any other input."""
        return Run(path, data=self.load(path))

    def should_stop(self) -> bool:
        """Whether the run has been told to stop. PyMeasure code asks this; a labrc procedure gets `Aborted` anyway."""
        control = self.bench.session.control
        return bool(control and control.cause)

    @property
    def may_have_applied(self) -> bool:
        """Whether any level has reached a device, so that the run has to be kept."""
        return self.bench.applied

    @contextmanager
    def recording_in(self, recording: Recording) -> Iterator[None]:
        """Within the block, send `record`, `report` and `log` to this run file. The runner calls it."""
        self._recording = recording
        try:
            yield
        finally:
            self._recording = None

    def recover_at(self, seam: Seam) -> None:
        """Set `seam` and call `recover`. The bench calls it when it reaches a break in the recording."""
        self.seam = seam
        self.recover()

    def tables(self) -> dict[str, Table]:
        """The tables of the class, and any that `plan` has put in their place or beside them."""
        members = {
            name: value for owner in (*reversed(type(self).__mro__), self) for name, value in vars(owner).items()
        }
        tables = {name: value for name, value in members.items() if isinstance(value, Table)}
        for name, table in tables.items():
            table.name = table.name or name
        return {table.name: table for table in tables.values()}

    def check_plots(self) -> None:
        """Refuse a plot that names a table or a column that the procedure does not declare."""
        tables = self.tables()
        for plot in (*self.plots, *(plot.over for plot in self.plots if plot.over)):
            if plot.table_name not in tables:
                raise unknown("table to plot named", plot.table_name, tables)
            for column in plot.columns:
                if column not in tables[plot.table_name].units:
                    raise unknown(f"column to plot in {plot.table_name!r} named", column, tables[plot.table_name].units)

    @property
    def _open_recording(self) -> Recording:
        if self._recording is None:
            raise LabrcError("There is no run file yet. Record, report and log in execute(), under labrc.run().")
        return self._recording


def optional_parameters(procedure_class: type) -> tuple[str, ...]:
    """The parameters that may be left with no value. An ordinary PyMeasure procedure has none."""
    return procedure_class.optional if issubclass(procedure_class, Procedure) else ()
