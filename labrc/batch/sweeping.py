"""A whole sweep, for the command line and for Python: check it, do what is missing, and gather the results."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from labrc.batch.chips.contact import contact_job
from labrc.batch.chips.layout import layout_of
from labrc.batch.chips.report import add_chip_report, chosen_results, verdict_of
from labrc.batch.chips.station import Prober, Station, load_prober
from labrc.batch.outcomes import VERDICTS, PointOutcome, SweepOutcomes
from labrc.batch.sweeps import workers
from labrc.batch.sweeps.axes import Vary, named_values
from labrc.batch.sweeps.device_list import device_list
from labrc.batch.sweeps.folder import SweepFolder
from labrc.batch.sweeps.gather import Gathered, check_names
from labrc.batch.sweeps.grid import SweepGrid, SweepPoint, checked_job
from labrc.batch.sweeps.logs import runs_in_order
from labrc.batch.sweeps.series import Series
from labrc.batch.sweeps.set_points import LastEnvironment, bench_for_quantities, fixed_set_points, quantities_of
from labrc.bench.control import AT_ONCE, NEVER, Control, ask_at_terminal
from labrc.bench.session import Session
from labrc.common.criteria import Criterion
from labrc.common.text import format_quantity
from labrc.errors import Aborted, LabrcError, Refused, explain, unknown
from labrc.procedure.catalogue import find_procedure
from labrc.procedure.plan import Estimate
from labrc.runfile.run import Run

log = logging.getLogger(__name__)

_MOST_ESTIMATED = 100  # a longer sweep's time is scaled up from this many points


@dataclass(frozen=True)
class SweepOptions:
    """What a sweep is asked for beyond the settings of its runs. `run_sweep` explains each."""

    vary: Vary = ()
    devices: Any = None
    passes: str | Sequence[str] = ()
    prober: str | Path | Prober | None = None
    check_contact: bool = True
    again: str | Sequence[str] = ()
    always_ask: bool = False  # also on a simulated or emulated bench
    until: str | Sequence[str] = ()
    every: str = ""
    shown: Sequence[str] = ()
    jobs: int | None = None
    scheduler: str | None = None
    out: str | Path | None = None
    revisit: bool = False
    slow_motion: float | None = None


class Sweep:
    """A sweep of one procedure over settings, temperatures or the devices of a chip.

    Making one checks it, and opens no instrument. `opened` then finds what is `missing` in its folder.
    """

    def __init__(self, base: SweepPoint, options: SweepOptions) -> None:
        self.options, self.passes = options, Criterion(options.passes, "--pass")
        until = Criterion(options.until, "--until")
        _check_combination(options, until)
        devices = None if options.devices is None else device_list(options.devices)
        self._prober = None if options.prober is None else load_prober(options.prober)
        procedure = find_procedure(base.procedure)
        bench = bench_for_quantities(procedure, base.settings["bench"], until.names, with_set_points=False)
        base = SweepPoint(base.procedure, base.parameters, {**base.settings, "bench": bench})
        self.grid = grid = SweepGrid(
            base, options.vary, devices, devices_are_quick=bool(self._prober) or options.revisit
        )
        check_names(grid, options.shown, self.passes)
        self._first = grid.points[0]
        self.series = Series(grid, until, options.every) if until else None
        waits = bool(until or grid.set_points or "when" in self._first.for_job)
        self._in_order = bool(devices) or waits or not grid.simulated
        self._has_log = self._in_order and bool(quantities_of(grid.job.bench.rack.file))
        self._environment = LastEnvironment(exists=self._has_log)
        if self._in_order and (options.scheduler or (options.jobs or 1) > 1):
            what = "A chip takes" if devices else "A cryostat or a dipstick takes"
            what = what if grid.simulated else "Instruments, real or emulated, take"
            raise Refused(f"{what} one point at a time. Drop --scheduler and --jobs.")
        stem = f"-{devices.stem}" if devices and devices.stem else ""
        self.folder = SweepFolder(Path(options.out or f"sweep-{grid.job.name}{stem}"))
        self.missing: list[SweepPoint] = []
        self.status: Callable[[], str] = str  # what is under way, in words
        self.causes: dict[str, str] = {}  # why points have just failed

    @contextmanager
    def opened(self, *, dry_run: bool = False) -> Iterator[None]:
        """Lock the sweep's folder during the block, and find which points are `missing` there.

        A dry run takes no lock, and sets no earlier run aside for --again.
        """
        grid, folder = self.grid, self.folder
        with ExitStack() as stack:
            if self.series is None:
                grid.adopt_names(folder.points, folder.contacts)
            again = self._points_to_do_again()
            if not dry_run:
                stack.enter_context(folder.locked())
                for point in again:
                    forgotten = dict.fromkeys(("left", "contact", "finding"), "")
                    folder.add_to_note(point, set_aside=len(folder.tries(point)), **forgotten)
            if self.series:
                self.series.find_done(folder)
                self.missing = [] if self.series.complete else [self._first]
            else:
                names = {point.name for point in again}
                self.missing = [point for point in grid.points if point.name in names or not folder.is_done(point)]
            for run in runs_in_order(grid, folder)[-3:] if self._has_log else ():
                self._environment.follow(run.path)
            yield

    def estimates(self, most: int | None = None) -> tuple[list[Estimate], float]:
        """The estimate for each missing point, and the seconds that all their contact checks take.

        Each estimate includes the ramp from the point before. With `most`, only the first so many points count.
        """
        environment, estimates, checks = self._environment, [], 0.0
        for before, point in zip([None, *self.missing], self.missing[:most], strict=False):
            estimates.append((job := checked_job(point, **environment.keywords)).estimate)
            environment.values |= fixed_set_points(point.for_job, job.bench.rack.file) if self._has_log else {}
            is_new = point.device and not (before and before.device is point.device)
            if is_new and self.options.check_contact and job.estimate.read:
                checks += contact_job(job, {}).estimate.seconds
        return estimates, checks

    def seconds(self) -> float:
        """The bench time of all that is missing. For a long sweep it is scaled up from the first points."""
        estimates, checks = self.estimates(_MOST_ESTIMATED)
        return (sum(each.seconds for each in estimates) + checks) * len(self.missing) / (len(estimates) or 1)

    def outcomes(self) -> SweepOutcomes:
        """Every point as it stands in the folder, and the map of the chip."""
        devices = self.grid.devices
        return SweepOutcomes(self.outcomes_of(self.grid.points), layout_of(devices).cells() if devices else {})

    def outcomes_of(self, points: Sequence[SweepPoint]) -> list[PointOutcome]:
        """The outcomes of these points, as `sweep.h5` will judge them. Only their own run files are read."""
        gathered = Gathered(self.grid, self.folder, self.causes, self.options.shown, self.passes, points)
        main, outcomes = chosen_results(gathered)[:3], []

        def in_words(values: Mapping[str, Any]) -> str:
            units = gathered.units
            return ", ".join(f"{name} = {format_quantity(value, units[name])}" for name, value in values.items())

        for point, row in zip(points, gathered.rows, strict=True):
            setting = {name: value for name, value in point.varied.items() if not (point.device and name == "device")}
            outcomes.append(
                PointOutcome(
                    point.device.name if point.device else "",
                    in_words(setting),
                    **verdict_of(gathered, row),
                    file=str(self.folder.path / row["file"]) if row["status"] == "finished" else "",
                    results=in_words({name: row[name] for name in main if name in row}),
                )
            )
        return outcomes

    def carry_out(
        self,
        control: Control,
        on_point: Callable[[SweepPoint, str], None] = lambda point, cause: None,
        say: Callable[[str], None] = log.info,
        on_run: workers.OnRun = lambda point, path, is_contact_check: None,
    ) -> Run:
        """Do what is missing, and write `sweep.h5` however that ends.

        `on_point` hears of each point's end with its cause, and `say` of each device that is given up. `on_run`
        hears of each run that is about to begin in this process.
        """
        stopped, failure, any_ended = "", "", False
        runs = workers.InTurn(control, self.grid.simulated, self._environment, self.options.slow_motion, on_run)
        self.status = runs.status
        if self.missing:
            self.grid.job.prepare()  # so that a data set is fetched once, and not by every worker
        with control.on_signals():
            try:
                with ExitStack() as stack:
                    for point, cause in self._outcomes(runs, say, stack) if self.missing else ():
                        self.causes |= {point.name: cause} if cause else {}
                        any_ended = True
                        on_point(point, cause)
            except KeyboardInterrupt as error:
                stopped = explain(error)
            except LabrcError as error:
                if not (runs.has_begun or any_ended):
                    raise Refused(str(error)) from error
                failure = str(error)
            return self._gather(stopped, failure)

    def _outcomes(self, runs: workers.InTurn, say: Callable[[str], None], stack: ExitStack) -> workers.Outcomes:
        from joblib import cpu_count

        grid, options, points, control = self.grid, self.options, self.missing, runs.control
        jobs = 1 if self._in_order else min(options.jobs or cpu_count(), len(points))
        if not grid.simulated:
            self._reserve(stack)
        if options.scheduler:
            outcomes = workers.on_cluster(points, self.folder, options.scheduler)
        elif jobs > 1:
            outcomes = workers.on_cores(points, self.folder, jobs)
        elif self.series:
            outcomes = self.series.carry_out(runs, self.folder)
        elif grid.devices:
            self._bring_to_rest(control)
            rehearsal = grid.job.bench.rack.simulated
            asks = options.always_ask or not rehearsal
            station = Station(
                grid.devices, self.folder, runs, rehearsal, self._prober, asks, options.check_contact, say
            )
            outcomes = station.visit(points)
        else:
            outcomes = runs.each(points, self.folder, past_failures=grid.simulated)
        stack.enter_context(closing(outcomes))
        # A run in this process decides for itself when a signal may break in.
        stack.enter_context(control.interruptible(AT_ONCE if options.scheduler or jobs > 1 else NEVER))
        return outcomes

    def _reserve(self, stack: ExitStack) -> None:
        from labrc.hardware.reservation import Reservation

        reservation = stack.enter_context(Reservation(f"the sweep in {self.folder.path}"))
        if (rack := self.grid.job.bench.rack).has_hardware:
            reservation.add(rack.ownership())

    def _bring_to_rest(self, control: Control) -> None:
        """Open and close the instruments once, before anyone moves a probe.

        That parks what a killed program has left, and shows a missing driver or an instrument that is switched off.
        """
        if (bench := self.missing[0].job().bench).rack.has_hardware:
            bench.open(Session(control=control, owner=f"the sweep in {self.folder.path}")).close()

    def _points_to_do_again(self) -> list[SweepPoint]:
        given = self.options.again
        names = [name.strip() for text in ([given] if isinstance(given, str) else given) for name in text.split(",")]
        if not (names := list(filter(None, names))):
            return []
        verdicts = self._gathered().tables["devices"][0]
        chosen: set[str] = set()
        for name in names:
            if name in self.grid.axes["device"]:
                chosen.add(name)
            elif name in VERDICTS:
                chosen.update(verdicts["device"][verdicts["verdict"] == name].tolist())
            else:
                raise unknown("device or verdict called", name, [*VERDICTS, *self.grid.axes["device"][:50]])
        return [point for point in self.grid.points if point.varied["device"] in chosen]

    def _gathered(self) -> Gathered:
        gathered = Gathered(self.grid, self.folder, self.causes, self.options.shown, self.passes)
        if self.grid.devices:
            add_chip_report(gathered, self.grid.devices)
        return gathered

    def _gather(self, stopped: str, failure: str) -> Run:
        self.folder.repair()
        gathered, series = self._gathered(), self.series
        if series and not series.complete:
            gathered.unfinished = f"The series has ended before {series.until}."
        gathered.unfinished = f"{failure} {gathered.unfinished}".strip()
        asked = {"pass": str(self.passes), "until": str(series.until) if series else "", "every": self.options.every}
        return gathered.write({key: text for key, text in asked.items() if text}, stopped, with_logs=self._has_log)


def _check_combination(options: SweepOptions, until: Criterion) -> None:
    varies, is_chip = bool(named_values(options.vary)), options.devices is not None
    if options.every and not until:
        raise Refused('--every needs an end, such as --until "T<78". That also says which way the steps go.')
    if not (varies or is_chip or until):
        raise Refused("Say what to vary, as in --vary amplitude=0.4,0.8, or give --devices or --until.")
    if until and (varies or is_chip):
        raise Refused("--until repeats one measurement on one device. Drop --vary and --devices.")
    for_a_chip = (options.prober, options.again, options.always_ask, options.revisit, not options.check_contact)
    if not is_chip and any(for_a_chip):
        raise Refused(
            "--prober, --again, --ask, --revisit and --no-contact-check are for a chip. "
            "List its devices with --devices."
        )


def run_sweep(
    procedure: str | Path | type,
    /,
    *,
    vary: Vary = (),
    devices: Any = None,
    passes: str | Sequence[str] = (),
    prober: str | Path | Prober | None = None,
    check_contact: bool = True,
    again: str | Sequence[str] = (),
    revisit: bool = False,
    until: str | Sequence[str] = (),
    every: str | Mapping[str, Any] = "",
    results: Sequence[str] = (),
    jobs: int | None = None,
    scheduler: str | None = None,
    out: str | Path | None = None,
    bench: Any = None,
    seed: int | None = None,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    wiring: str | None = None,
    sample: str = "",
    note: str = "",
    meta: Mapping[str, Any] | Iterable[str] | None = None,
    ask: Callable[[str], str] | None = None,
    **parameters: Any,
) -> Run:
    """`labrc sweep` from Python. It does only what is missing in the folder `out`, and returns its `sweep.h5`.

    vary:    names with their values, as in `{"stop": [0.5, 1.0], "T": "80..290:8"}`.
    devices: a chip's list: a file, a DataFrame, or a list of names or of dicts.
    passes:  the condition on the results that a good device meets, as in "on_off_ratio>1e3".
    prober:  a function that puts the probes on a device, in the operator's place. It is given the device's row.
    again:   names or verdicts of devices to measure anew.
    revisit: go round all the devices at each set point, in place of through all the set points on each device.
    until:   a condition on the environment, such as "T<78", up to which the measurement is repeated,
    every:   at steps such as `{"T": 5}` or "60 s".
    results: those to plot.
    ask:     puts a request to the operator, in place of the terminal. A chip then asks on a simulated bench too.

    The other keywords are those of `labrc.run`. It raises `Refused` if nothing was applied, and `Aborted` after Ctrl-C
    or a break. If points have failed, the returned run's `status` is "failed".
    """
    if isinstance(every, Mapping):
        every = ",".join(f"{name}={step}" for name, step in every.items())
    options = SweepOptions(
        *(vary, devices, passes, prober, check_contact, again, bool(ask) and devices is not None, until, str(every)),
        shown=[results] if isinstance(results, str) else results,
        jobs=jobs or (1 if isinstance(procedure, type) else None),  # a worker could not import a notebook's class
        scheduler=scheduler,
        out=out,
        revisit=revisit,
    )
    settings = {"bench": bench, "seed": seed, "sim": dict(sim or {}), "emulate": emulate, "wiring": wiring}
    settings |= {"sample": sample, "note": note, "meta": meta}
    sweep = Sweep(
        SweepPoint(str(procedure) if isinstance(procedure, Path) else procedure, parameters, settings), options
    )
    with sweep.opened():
        run = sweep.carry_out(Control(ask or ask_at_terminal))
    if run.status == "aborted":
        raise Aborted(f"{run.cause} The table so far is {run.path}, and the same call goes on.")
    if run.status != "finished":
        log.warning("%s %s", run.cause, next(iter(sweep.causes.values()), ""))
    return run
