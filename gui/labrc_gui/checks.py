"""What can be known about a run before it starts. All of it is slow enough to belong in a worker, and opens nothing."""

from __future__ import annotations

import tomllib
from dataclasses import dataclass
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc import registry
from labrc.batch import QueueStep, RunStep, Wait, read_queue
from labrc.errors import Refused, explain, is_misfit
from labrc_gui.dispatcher import Entry, Kind
from labrc_gui.plots.shots import Traces, planned_traces

if TYPE_CHECKING:
    from labrc.bench import BenchFile
    from labrc.hardware import Ownership
    from labrc.procedure import Estimate, Job


class Fit(IntEnum):
    NO = 0
    YES = 1
    MADE_FOR_IT = 2


_loaded: dict[str, tuple[float, type]] = {}


@dataclass(frozen=True)
class Accepted:
    entry: Entry
    estimate: Estimate
    wiring: str  # "" where the bench has only one
    traces: Traces | None


@dataclass(frozen=True)
class Rejected:
    reason: str
    parameter: str | None


@dataclass(frozen=True)
class Offer:
    """A procedure's line in the list."""

    summary: str
    fit: Fit


def procedure_named(name: str) -> type:
    """A file is executed again only once it has been edited, and not at every keystroke."""
    from labrc.procedure import find_procedure

    file = Path(name[: name.lower().rfind(".py") + 3])
    edited = file.stat().st_mtime if name not in registry.entries("procedures") and file.is_file() else 0.0
    if name not in _loaded or _loaded[name][0] != edited:
        _loaded[name] = (edited, find_procedure(name))
    return _loaded[name][1]


def is_pymeasure_hosted(procedure: type) -> bool:
    from labrc.procedure import Procedure

    return not issubclass(procedure, Procedure)


def summary(procedure: type) -> str:
    from labrc.procedure import procedure_summary

    return procedure_summary(procedure).replace("`", "")


def offer(step: RunStep, model: str) -> Offer:
    """A procedure fits unless it is for another kind of device, or the bench lacks the terminals that it needs.

    Its inputs can cure other refusals. `model` is the kind of device that the bench file says it holds.
    """
    procedure = procedure_named(step.run)
    line, home = summary(procedure), getattr(procedure, "default_bench", None)
    if home == step.bench:
        return Offer(line, Fit.MADE_FOR_IT)
    # A model with no bench of its own, such as a surrogate, may stand for any device.
    if getattr(procedure, "made_for", None) not in (None, model) and model in _models().values():
        return Offer(line, Fit.NO)
    refusal = _refusal(step)
    lacks = refusal is not None and is_misfit(refusal)
    if home and _models().get(home) == model and not lacks:
        return Offer(line, Fit.MADE_FOR_IT)
    # One that needs an input before it looks at the bench has not shown that it fits.
    untried = refusal and refusal.parameter and refusal.parameter in _without_default(procedure)
    return Offer(line, Fit.NO if lacks or (untried and home) else Fit.YES)


def check(step: RunStep) -> Accepted | Rejected:
    try:
        job = _job(step)
    except Refused as refusal:
        return Rejected(str(refusal), refusal.parameter or _culprit(step, str(refusal)))
    first = job.estimate.first
    traces = None if first is None else planned_traces(first, job.bench)
    return Accepted(_entry(step, job), job.estimate, job.bench.wiring if len(job.bench.wirings) > 1 else "", traces)


def entry_for(step: QueueStep) -> Entry:
    """Raises `Refused`, saying which run it was."""
    if not isinstance(step, RunStep):
        return Entry(step, seconds=step.wait if isinstance(step, Wait) else 0.0)
    try:
        return _entry(step, _job(step))
    except Refused as refusal:
        raise Refused(f"{step.title} with {step.details or 'its defaults'}: {refusal}") from refusal


def ownership_of(file: BenchFile, *, emulate: bool) -> Ownership:
    """For the notes that the users of these instruments leave. Reading them takes no lock."""
    from labrc.bench import Rack

    return Rack(file, emulate=emulate).ownership()


def entries_in(path: Path) -> list[Entry]:
    return [entry_for(step.anchored(path.parent) if isinstance(step, RunStep) else step) for step in read_queue(path)]


@cache
def _models() -> dict[str, str | None]:
    """The kind of device on each installed bench."""
    files = {name: tomllib.loads(registry.read_toml("benches", name)) for name in registry.entries("benches")}
    return {name: file.get("device", {}).get("model") for name, file in files.items()}


def _without_default(procedure: type) -> list[str]:
    from labrc.procedure import parameters_of

    return [name for name, parameter in parameters_of(procedure).items() if parameter.default in (None, "")]


def _job(step: RunStep) -> Job:
    return step.job(procedure_named(step.run))


def _entry(step: RunStep, job: Job) -> Entry:
    rack = job.bench.rack
    kind: Kind = (
        "own" if job.pymeasure_hosted else "emulated" if rack.emulate else "simulated" if rack.simulated else "hardware"
    )
    # As values, not as typed, so that a saved queue reads well.
    known = job.bench.facts() | job.parameters
    values: dict[str, Any] = {name: known.get(name, typed) for name, typed in step.parameters.items()}
    checked = step.model_copy(update={"parameters": values, "pace": step.pace if kind == "simulated" else None})
    return Entry(checked.anchored(Path.cwd(), job.procedure_class), kind, job.bench.name, job.estimate.seconds)


def _refusal(step: RunStep) -> Refused | None:
    try:
        _job(step)
    except Refused as refusal:
        return refusal
    except Exception as error:  # these are not the inputs that the operator gave, so this must not hide their refusal
        return Refused(explain(error))
    return None


def _culprit(step: RunStep, reason: str) -> str | None:
    """The changed input whose default cures the refusal, else one whose default turns it into another."""
    outcomes = {
        name: _refusal(step.model_copy(update={"parameters": {k: v for k, v in step.parameters.items() if k != name}}))
        for name in step.parameters
    }
    cures = [name for name, refusal in outcomes.items() if refusal is None]
    changes = [name for name, refusal in outcomes.items() if refusal and str(refusal) != reason]
    unnamed = [name for name in changes if not getattr(outcomes[name], "parameter", None)]
    return next(iter(cures[::-1] + unnamed + changes), None)
