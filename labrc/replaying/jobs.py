"""The jobs that replay and resume a run file.

A run file can only make labrc load an installed procedure. One that is in a file has to be named by the user.
"""

from __future__ import annotations

import ast
import difflib
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from labrc.bench.bench_file import BenchFile
from labrc.bench.live import Live
from labrc.bench.rack import Rack
from labrc.errors import Refused
from labrc.instrument.environment import Quantity
from labrc.procedure.catalogue import find_procedure, installed_name, source_of
from labrc.procedure.job import Job
from labrc.procedure.parameters import parameters_of
from labrc.procedure.plan import Estimate
from labrc.registry import entries, load
from labrc.replaying.changes import changed_tables
from labrc.replaying.recorded import Recorded, Resumption
from labrc.replaying.tape import RecordedInputFiles, Tape, open_recording
from labrc.runfile.run import Run
from labrc.shot.terminal import Terminal

_DIFF_LINES = 40


def procedure_of(run: Run, given: str | Path | type | None) -> type:
    """The procedure with which to run a recording again: the `given` one, or else the installed one that made it."""
    origin = run.facts.get("origin")
    if not origin or not run.facts.get("bench_file") or run.facts.get("source", {}).get("relation") == "comparison":
        raise Refused(
            f"{run.path} was not made by a procedure on a labrc bench, so there is none to run again. "
            "If it holds shots, `labrc replay --bench` plays them on a bench."
        )
    if given:
        return find_procedure(given)
    if not origin["installed"]:
        raise Refused(
            f"This run was made by {origin['class']} in {origin['file']}, and a run file never makes labrc execute a "
            "file. Name it with --procedure FILE.py."
        )
    installed: type = load("procedures", origin["installed"])  # never find_procedure, which would take a path
    return installed


def link_to(run: Run, relation: str) -> dict[str, str]:
    """The fact `source`, by which a new run names the run that it replays, resumes or is compared with."""
    return {"relation": relation, "path": str(run.path.resolve()), "id": run.facts["id"]}


def recorded_backend(run: Run) -> Recorded:
    """A backend that answers from the recording alone, and opens no instrument."""
    facts = run.facts
    try:  # built for its timings and its refusals, and never opened
        rack = Rack(_stored_bench(run), emulate=facts["emulated"])
    except Refused:  # its drivers or its model are not on this computer, and the stored limits will do
        wirings = {
            key: {name: Terminal.parse(table, str(run.path)) for name, table in terminals.items()}
            for key, terminals in facts["wirings"].items()
        }
        rack = Rack(BenchFile.without_instruments(facts["bench"], wirings))
        for name, table in facts.get("environment", {}).items():
            rack.file.environment.quantities[name] = Quantity.parse(table, str(run.path))
    return Recorded(Tape(run), Live(rack))


def _stored_bench(run: Run) -> BenchFile:
    path = Path(run.facts["bench_path"]) if run.facts["bench_path"] else None
    return BenchFile(run.facts["bench_file"], run.facts["bench"], path=path, sim=run.facts["sim"])


class _TapedJob(Job):
    """A job that takes its parameters, seed, input files and readings from a recorded run, its `source`."""

    relation: str
    source: Run

    def __init__(self, source: Run, procedure: type, changes: Mapping[str, Any]) -> None:
        self.source = source
        declared = parameters_of(procedure)
        kept = {name: value for name, value in source.parameters.items() if name in declared}
        labels = {key: source.facts[key] for key in ("seed", "sample", "note", "wiring")}
        kept |= {key: source.facts[key] for key in ("set", "when") if key in source.facts}
        super().__init__(procedure, kept | dict(changes), hold=source.facts.get("hold"), **labels)
        if self.pymeasure_hosted:
            raise Refused(f"{self.name} is an ordinary PyMeasure procedure. Replay and resume need a labrc bench.")

    def facts(self) -> dict[str, Any]:
        same = ("bench", "bench_path", "bench_file", "sim", "simulated", "emulated", "environment", "environment_at")
        until_opened = ("instruments", "clock_origin")
        inherited = {key: self.source.facts[key] for key in (*same, *until_opened) if key in self.source.facts}
        return super().facts() | inherited | {"source": link_to(self.source, self.relation)}

    def _choose_bench(self, bench: Any, sim: Any, emulate: bool, wiring: str | None) -> Estimate:
        self.procedure._input_files = RecordedInputFiles(self.source)
        self.procedure.bench = self._bench_on(self._backend(), wiring)
        return self.procedure.plan().estimate(self.bench)

    def _backend(self) -> Recorded:
        raise NotImplementedError


class ReplayJob(_TapedJob):
    """The job that runs a procedure again on its recording, with no device."""

    relation = "replay"

    def _backend(self) -> Recorded:
        return recorded_backend(self.source)


class ResumeJob(_TapedJob):
    """The job that replays an unfinished run to the end of its recording, and then goes on measuring."""

    relation = "resume"

    def __init__(
        self,
        path: str | Path,
        *,
        bench: str | Path | None = None,
        procedure: str | Path | type | None = None,
        insist: bool = False,
        changed_procedure: bool = False,
        emulate: bool = False,
    ) -> None:
        source = _furthest(open_recording(path))
        if source.status in ("running", "finished"):
            remedy = "Stop it first." if source.status == "running" else "`labrc replay` runs its analysis again."
            raise Refused(f"{source.path} is {source.status}, so there is nothing to resume. {remedy}")
        if emulate and not source.simulated:
            raise Refused(f"{source.path} was measured on hardware, and an emulator cannot carry it on.")
        kind = procedure_of(source, procedure)
        if not changed_procedure:
            _check_same_code(source, kind)
        self._named_bench, self._insist, self._may_differ = bench, insist, changed_procedure
        super().__init__(source, kind, {})

    def _backend(self) -> Recorded:
        """A backend that answers from the recording, and after that from the bench on which the run was made."""
        facts = self.source.facts
        if self._named_bench is None:
            file = _stored_bench(self.source)
            # Ask the bench file whether it is simulated: what the run file says of that is no reason to touch hardware.
            if not (file.simulated or facts["emulated"]):
                raise Refused(
                    f"This run was on hardware, which only --bench reaches. Add --bench {facts['bench_path']}."
                )
        else:
            _check_same_bench(facts["bench_file"], BenchFile.load(self._named_bench))
            file = BenchFile.load(self._named_bench, facts["sim"])
        # An emulator starts afresh, and must repeat neither the faults nor the noise that it has already given.
        file.device.pop("inject", None)
        seed, start = self.seed, facts.get("environment_at")
        if not file.simulated:
            seed += self.source.shots
            start = {name: log.last for name, log in self.source.environment.items()}
            for name, quantity in file.environment.quantities.items():
                cured = quantity.simulated.model_copy(update={"dies_at": None})
                file.environment.quantities[name] = quantity.model_copy(update={"simulated": cured})
        rack = Rack(file, seed=seed, emulate=facts["emulated"], environment_at=start)
        return Recorded(Tape(self.source), Live(rack), Resumption(self._insist, self._check_same_rows))

    def _check_same_rows(self) -> None:
        """Refuse to go on if the rows recorded so far differ from those in the run that is resumed.

        The procedure's own file is compared as text, and this finds a change in what that file imports.
        """
        so_far = open_recording(self.procedure._open_recording.writer.path)
        for change in () if self._may_differ else changed_tables(self.source, so_far, 1e-3, whole=False):
            raise Refused(
                f"The procedure no longer records what it did: {change}. Undo that, or add --changed-procedure."
            )


def _furthest(run: Run) -> Run:
    """The run to resume from: this one, or its source if that holds more.

    A resume or replay that died while it was still copying holds less than its source.
    """
    link = run.facts.get("source")
    if (
        not link
        or link["relation"] == "comparison"
        or run.facts.get("caught_up")
        or run.status in ("running", "finished")
    ):
        return run
    for path in (Path(link["path"]), run.path.with_name(Path(link["path"]).name)):
        if path.exists() and (source := open_recording(path)).facts["id"] == link["id"] != run.facts["id"]:
            return _furthest(source)
    raise Refused(f"{run.path} holds only a part of {link['path']}, which is not there. Find that run, and resume it.")


def _check_same_code(run: Run, procedure: type) -> None:
    """Refuse a procedure whose class or code is not that of the run. Comments and layout may differ."""
    origin, new = run.facts["origin"], source_of(procedure)
    old = run.stored_file(origin["sha256"]) if origin["sha256"] else None
    if procedure.__name__ != origin["class"]:
        raise Refused(f"This run was made by {origin['class']}, not {procedure.__name__}. Name that procedure.")
    # A procedure that comes with labrc changes with each upgrade. Its shots and its rows are still compared.
    entry = entries("procedures").get(origin["installed"] or "")
    if entry and entry.dist and entry.dist.name == "labrc" and installed_name(procedure) == entry.name:
        return
    if old is None or new is None or ast.dump(ast.parse(old)) == ast.dump(ast.parse(new)):
        return
    before, after = (code.decode(errors="replace").splitlines() for code in (old, new))
    lines = list(difflib.unified_diff(before, after, "in the run", "now", n=0, lineterm=""))[:_DIFF_LINES]
    raise Refused(
        "\n".join([f"The code of {origin['class']} has changed since the run:", *lines])
        + "\nUndo that, or, if it mends what stopped the run, add --changed-procedure."
    )


def _check_same_bench(recorded: str, file: BenchFile) -> None:
    """Refuse a bench file that differs from the recorded text in more than its addresses and `about`.

    An address may change when an instrument is switched off. Its identity is compared once it answers.
    """
    old, new = (dict(_flattened(tomllib.loads(text))) for text in (recorded, file.text))
    changes = [
        f"\n  {key}: was {old.get(key, 'not set')}, now {new.get(key, 'not set')}"
        for key in {**old, **new}
        if old.get(key) != new.get(key) and key != "about" and not key.endswith(".address")
    ]
    if changes:
        listed = "".join(changes[:_DIFF_LINES])
        raise Refused(f"{file.source} is not the bench of this run:{listed}\nGive the file as it was.")


def _flattened(table: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in table.items():
        if isinstance(value, dict) and value:
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
