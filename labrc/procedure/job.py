"""A procedure, its parameters and a bench, checked against each other. Nothing is opened yet."""

from __future__ import annotations

import secrets
from collections.abc import Collection, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from labrc import registry
from labrc.bench.bench import Bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from labrc.bench.unwired import Unwired
from labrc.common.versions import versions
from labrc.errors import Refused, WrongWiring, is_misfit
from labrc.procedure.applied_levels import refuse_larger_defaults
from labrc.procedure.catalogue import find_procedure, name_of, origin_of
from labrc.procedure.parameters import parameters_of, refuse_extremes, resolve
from labrc.procedure.plan import Estimate
from labrc.procedure.procedure import Procedure
from labrc.procedure.pymeasure_hosted import HostedProcedure
from labrc.runfile.run import Run
from labrc.shot.terminal import Terminal


class Job:
    """Making one raises `Refused` for all that the parameters and the bench file already show. It runs once.

    plain:  it is an ordinary PyMeasure procedure, with its own instruments and so with no bench and no plan.
    source: the run that it replays or resumes.
    typed:  the parameters that the user chose. By default that is all that are given, so a caller that fills in
            defaults has to say which they are.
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
        sample: str = "",
        note: str = "",
        typed: Collection[str] | None = None,
    ) -> None:
        self.kind = find_procedure(procedure)
        self.name = name_of(self.kind)
        self.plain = not issubclass(self.kind, Procedure)
        # A procedure with a parameter of one of these names expects the flag to reach it.
        labels = {"seed": None if seed is None else str(seed), "sample": sample, "note": note}
        labels = {name: label for name, label in labels.items() if label and name in parameters_of(self.kind)}
        self.parameters = resolve(self.kind, labels | dict(parameters or {}))
        self.typed = {name for name, value in (parameters or {}).items() if value is not None}
        if typed is not None:
            self.typed &= set(typed)
        if seed is not None and not (isinstance(seed, int | np.integer) and 0 <= seed < 2**63):
            raise Refused(f"The seed cannot be {seed!r}. Give a whole number from 0 to 2**63 - 1.")
        self.seed = secrets.randbits(32) if seed is None else int(seed)
        self.sample, self.note = sample, note
        self.procedure: Procedure
        if self.plain:
            if bench is not None or sim or emulate:
                raise Refused(
                    f"{self.name} is an ordinary PyMeasure procedure, which opens its own instruments: no bench, "
                    "simulation or emulator can stand in for them. Drop that flag, or derive it from labrc.Procedure."
                )
            self.procedure = HostedProcedure(self.kind, self.parameters)
            self.procedure.bench = Bench(Unwired())
            self.estimate = Estimate(0.0, 0, 0, 0, {}, (), search=False, first=None)
        else:
            self._check_parameter_names()
            self.procedure = self.kind(**self.parameters)
            if self.source:  # what was accepted when it was recorded is not judged again
                self.procedure.checks_cables = bool(self.source.facts.get("checks_cables"))
            else:
                refuse_extremes(self.kind, self.parameters)
            self.estimate = self._choose_bench(bench, sim, emulate, wiring)
            if not (self.source or self.bench.rack.file.simulated):
                refuse_larger_defaults(self.procedure.applied_levels(), self.typed, parameters_of(self.kind))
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
        """What the run file says of this job."""
        file, shared = self.bench.rack.file, set(Terminal.model_fields)
        return {
            "procedure": self.name,
            "origin": origin_of(self.kind),
            "parameters": self.parameters,
            "seed": self.seed,
            "sample": self.sample,
            "note": self.note,
            "bench": file.name,
            "bench_path": file.path,
            "bench_file": file.text,
            "sim": file.sim,
            "simulated": self.bench.rack.simulated,
            "emulated": self.bench.rack.emulate,
            "checks_cables": self.procedure.checks_cables,
            "wiring": self.bench.wiring,
            "wirings": {
                wiring: {name: terminal.model_dump(include=shared) for name, terminal in terminals.items()}
                for wiring, terminals in file.wirings.items()
            },
            "planned": {"seconds": self.estimate.seconds, "shots": self.estimate.shots, "search": self.estimate.search},
            "declared_results": [asdict(result) for result in self.procedure.results],
            "plots": [plot.to_json() for plot in self.procedure.plots],
            "versions": versions(),
        }

    def _check_parameter_names(self) -> None:
        for name in self.parameters.keys() & {*dir(Procedure), *Procedure.__annotations__, "status"}:
            raise Refused(f"{self.name} has a parameter {name!r}, a name that every procedure needs. Rename it.")

    def _choose_bench(
        self, bench: str | Path | BenchFile | None, sim: Mapping[str, Any] | None, emulate: bool, wiring: str | None
    ) -> Estimate:
        """With no bench named, only a simulated one is ever chosen."""
        if bench is not None:
            return self._choose_wiring(Rack(BenchFile.load(bench, sim), seed=self.seed, emulate=emulate), wiring)
        refusals = []
        for name in [self.procedure.default_bench] if self.procedure.default_bench else registry.entries("benches"):
            try:
                if not (file := BenchFile.load(name, sim)).simulated:
                    raise Refused(f"{name} is hardware, so it has to be named with --bench.")
                return self._choose_wiring(Rack(file, seed=self.seed, emulate=emulate), wiring)
            except Refused as refusal:
                if self.procedure.default_bench:
                    raise
                refusals.append(f"\n  {name}: {refusal}")
        raise Refused(f"{self.name} fits no simulated bench. Correct it, or name one with --bench.{''.join(refusals)}")

    def _choose_wiring(self, rack: Rack, wiring: str | None) -> Estimate:
        """The wiring that is cabled if it suits, else the first that does."""
        self.procedure.bench = bench = Bench(rack, wiring)
        self.procedure.checks_cables = not rack.file.simulated
        misfits = []
        for candidate in dict.fromkeys([bench.wiring] if wiring else [bench.wiring, *bench.wirings]):
            bench.wiring = candidate
            try:
                return self.procedure.plan().estimate(bench)
            except Refused as refusal:
                # Anything else is a mistake in the request or the file, and no reason to measure in another wiring.
                if not is_misfit(refusal):
                    raise
                misfits.append(refusal)
        raise min(misfits, key=lambda refusal: isinstance(refusal, WrongWiring))
