"""A procedure, its parameters and a bench, checked against each other. Nothing is opened yet."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Iterable, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from labrc import registry
from labrc.bench.backend import Backend
from labrc.bench.bench import Bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.cabling import Cables
from labrc.bench.environment.goals import Goal, goals_of_a_run, quantity_named
from labrc.bench.live import Live
from labrc.bench.rack import Rack
from labrc.common.meta import checked_meta
from labrc.common.versions import versions
from labrc.errors import Refused, WrongWiring, is_misfit
from labrc.procedure.applied_levels import refuse_larger_defaults
from labrc.procedure.catalogue import find_procedure, name_of, origin_of
from labrc.procedure.device_choice import ShortNames, implied_device, without_device
from labrc.procedure.parameters import parameters_of, refuse_extremes, resolve_parameters, without_hold
from labrc.procedure.plan import Estimate
from labrc.procedure.procedure import Procedure, optional_parameters
from labrc.procedure.pymeasure_hosted import HostedProcedure
from labrc.procedure.typed_lists import parse_levels
from labrc.runfile.run import Run


class Job:
    """One run that is ready to start: a procedure with its parameters, on a bench that it fits.

    Making one opens no instrument, and raises `Refused` for every mistake that the parameters and the bench file
    already show. A job runs only once.

    `hold` gives levels that are held for the whole run. Among the parameters it means the same, unless the procedure
    has a parameter of that name. `typed` names the parameters that the user chose. By default that is all that are
    given, so a caller that fills in defaults has to say which they are. `meta` holds the user's own facts, as a
    mapping or as `KEY=VALUE` texts. `device` chooses one of the bench's named devices. Like `hold`, it may stand among
    the parameters, where it is also called `bench_device`.

    The parameters may also have `set`, with set points of the environment, and `when`, with a condition on it, unless
    the procedure has its own of those names. `environment_at` says where the environment is known to stand.

    pymeasure_hosted: whether it is an ordinary PyMeasure procedure, which has its own instruments and no bench or plan.
    source:           the run that it replays or resumes.
    """

    source: Run | None = None

    def __init__(
        self,
        procedure: str | Path | type,
        parameters: Mapping[str, Any] | None = None,
        *,
        bench: str | Path | BenchFile | None = None,
        seed: int | None = None,
        sim: Mapping[str, Any] | None = None,
        emulate: bool = False,
        wiring: str | None = None,
        device: str | None = None,
        sample: str = "",
        note: str = "",
        meta: Mapping[str, Any] | Iterable[str] | None = None,
        hold: Any = None,
        environment_at: Mapping[str, float] | None = None,
        typed: Collection[str] | None = None,
    ) -> None:
        self.procedure_class = find_procedure(procedure)
        self.name = name_of(self.procedure_class)
        self.pymeasure_hosted = not issubclass(self.procedure_class, Procedure)
        # A procedure with a parameter of one of these names expects the flag to reach it.
        labels = {"seed": None if seed is None else str(seed), "sample": sample, "note": note}
        if meta and "meta" in parameters_of(self.procedure_class) and not isinstance(meta, Mapping):
            labels["meta"], meta = meta if isinstance(meta, str) else list(meta)[-1], None
        labels = {
            name: label for name, label in labels.items() if label and name in parameters_of(self.procedure_class)
        }
        if self.source and "hold" in parameters_of(self.procedure_class):
            hold = None  # what the bench held came from that parameter
        parameters, self._hold = without_hold(self.procedure_class, parameters or {}, hold)
        parameters, self._device = without_device(self.procedure_class, parameters, device)
        own = parameters_of(self.procedure_class)
        self._set, self._when = (None if name in own else parameters.pop(name, None) for name in ("set", "when"))
        self._environment_at = environment_at
        optional = optional_parameters(self.procedure_class)
        self.parameters = resolve_parameters(self.procedure_class, labels | parameters, optional)
        self.typed = {name for name, value in parameters.items() if value is not None}
        if typed is not None:
            self.typed &= set(typed)
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**63):
            raise Refused(f"The seed cannot be {seed!r}. Give a whole number from 0 to 2**63 - 1.")
        self.seed = secrets.randbits(32) if seed is None else int(seed)
        self.sample, self.note = sample, note
        self.meta = checked_meta(self.source.facts.get("meta") if self.source else meta)
        self.procedure: Procedure
        if self.pymeasure_hosted:
            if bench is not None or sim or emulate or self._hold or self._device or self._set or self._when:
                raise Refused(
                    f"{self.name} is an ordinary PyMeasure procedure, which opens its own instruments: no bench, "
                    "simulation or emulator can stand in for them. Drop that flag, or derive it from labrc.Procedure."
                )
            self.procedure = HostedProcedure(self.procedure_class, self.parameters)
            self.procedure.bench = Bench(Live(Rack(BenchFile.without_instruments())))
            self.estimate = Estimate(0.0, 0, 0, 0, {}, (), search=False, parts=())
        else:
            self._check_parameter_names()
            self.procedure = self.procedure_class(**self.parameters)
            if self.source:  # what was accepted when it was recorded is not judged again
                self.procedure.checks_cables = bool(self.source.facts.get("checks_cables"))
            else:
                refuse_extremes(self.procedure_class, self.parameters)
            self.estimate = self._choose_bench(bench, sim, emulate, wiring)
            # What the plan has filled in is stored too, so that the run file says what was used.
            left_open = [name for name in optional if name in self.parameters and self.parameters[name] is None]
            self.parameters |= {name: getattr(self.procedure, name) for name in left_open}
            if not (self.source or self.bench.rack.file.simulated):
                levels, units = self.procedure.applied_levels(), self.procedure.parameter_units()
                refuse_larger_defaults(levels, self.typed, parameters_of(self.procedure_class), units)
            self._refuse_current_sources()
        self.procedure.check_plots()
        self.procedure.rng = np.random.default_rng([self.seed, 0])

    @property
    def bench(self) -> Bench:
        return self.procedure.bench

    def prepare(self, *, download: bool = True) -> None:
        """Let the procedure load its data, which may take a while."""
        self.procedure._input_files.download = download
        self.procedure.prepare()

    def facts(self) -> dict[str, Any]:
        """The description of this job that is stored in its run file."""
        return {
            "procedure": self.name,
            "origin": origin_of(self.procedure_class),
            "parameters": self.parameters,
            "parameter_units": {} if self.pymeasure_hosted else self.procedure.parameter_units(),
            "seed": self.seed,
            "sample": self.sample,
            "note": self.note,
            "meta": self.meta,
            "checks_cables": self.procedure.checks_cables,
            **self.bench.facts(),
            "planned": {"seconds": self.estimate.seconds, "shots": self.estimate.shots, "search": self.estimate.search},
            "declared_results": [asdict(result) for result in self.procedure.results],
            "plots": [plot.to_json() for plot in self.procedure.plots],
            "versions": versions(),
        }

    def _check_parameter_names(self) -> None:
        for name in self.parameters.keys() & {*dir(Procedure), *Procedure.__annotations__, "status"}:
            raise Refused(f"{self.name} has a parameter {name!r}, a name that every procedure needs. Rename it.")

    def _refuse_current_sources(self) -> None:
        """Refuse a current source under a procedure that is made for one kind of device, and so computes volts."""
        for name in self.estimate.spans if self.procedure.made_for else ():
            if self.estimate.units[name] != "V" and name not in self.bench.held_for_the_run:
                raise Refused(f"{self.name} applies voltages, and terminal {name!r} forces a current. Remove `force`.")

    def _bench_on(self, backend: Backend, wiring: str | None) -> Bench:
        """Build the run's bench on a backend, with its device, its held levels and its goals for the environment.

        The procedure's parameters get the full names of their terminals on the way.
        """
        file = backend.rack.file
        if self.source:
            device = self._device or self.source.facts.get("device")
        else:
            device = self._device or implied_device(self.procedure, file)
        names = ShortNames(file, device)
        names.expand(self.procedure, self.parameters)
        self._hold = self._hold or names.held_elsewhere(self.parameters.get("hold"))
        units = {name: t.level_unit for terminals in file.wirings.values() for name, t in terminals.items()}
        try:
            levels = parse_levels(self._hold or {}, lambda name: units.get(names.full(name), "V"))
        except ValueError as error:
            message = f"hold cannot be {self._hold!r}: {error}. Give NAME=LEVEL pairs with commas between them."
            raise Refused(message, parameter="hold") from None
        hold = {**self.procedure.inherited_hold(file), **names.levels(levels)}
        return Bench(backend, wiring, hold=hold, device=device, goals=self._goals_on(file))

    def _goals_on(self, file: BenchFile) -> tuple[Goal, ...]:
        """The set points and the condition that `set` and `when` ask of the environment."""
        quantities = file.environment.quantities
        if isinstance(self._set, Mapping):
            return goals_of_a_run(quantities, self._set, self._when or "")
        try:
            set_points = parse_levels(self._set or {}, lambda name: quantity_named(quantities, name, "set").unit)
        except Refused:
            raise
        except ValueError as error:
            message = f"set cannot be {self._set!r}: {error}. Give NAME=VALUE, as in T=80."
            raise Refused(message, parameter="set") from None
        return goals_of_a_run(quantities, set_points, self._when or "")

    def _choose_bench(
        self, bench: str | Path | BenchFile | None, sim: Mapping[str, Any] | None, emulate: bool, wiring: str | None
    ) -> Estimate:
        """Put the procedure on its bench, and estimate its cost.

        With no bench named, only a simulated one is chosen.
        """
        if bench is not None:
            return self._choose_wiring(self._rack_of(BenchFile.load(bench, sim), emulate), wiring)
        refusals = []
        for name in [self.procedure.default_bench] if self.procedure.default_bench else registry.entries("benches"):
            try:
                if not (file := BenchFile.load(name, sim)).simulated:
                    raise Refused(f"{name} is hardware, so it has to be named with --bench.")
                return self._choose_wiring(self._rack_of(file, emulate), wiring)
            except Refused as refusal:
                if self.procedure.default_bench:
                    raise
                refusals.append(f"\n  {name}: {refusal}")
        raise Refused(f"{self.name} fits no simulated bench. Correct it, or name one with --bench.{''.join(refusals)}")

    def _rack_of(self, file: BenchFile, emulate: bool) -> Rack:
        """Build the rack of a bench file, without opening it.

        A simulated device starts as the sample that the procedure needs, wherever nothing else is said.
        """
        if file.simulated or emulate:
            ready = self.procedure.simulated_sample.get(str(file.device.get("model")), {})
            file = BenchFile.load(file, {key: value for key, value in ready.items() if key not in file.device})
        return Rack(file, seed=self.seed, emulate=emulate, environment_at=self._environment_at)

    def _choose_wiring(self, rack: Rack, wiring: str | None) -> Estimate:
        """Take the wiring that is cabled now if the procedure fits it, or else the first one that it fits."""
        self.procedure.checks_cables = not rack.file.simulated
        misfits = []
        for candidate in [wiring] if wiring else dict.fromkeys(filter(None, [Cables(rack).wiring, *rack.file.wirings])):
            try:
                self.procedure.bench = bench = self._bench_on(Live(rack), candidate)
                return self.procedure.plan().estimate(bench)
            except Refused as refusal:
                # Anything else is a mistake in the request or the file, and no reason to measure in another wiring.
                if not is_misfit(refusal):
                    raise
                misfits.append(refusal)
        raise min(misfits, key=lambda refusal: isinstance(refusal, WrongWiring))
