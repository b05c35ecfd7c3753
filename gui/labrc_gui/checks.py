"""What can be known about a run before it starts. All of it is slow enough to belong in a worker, and opens nothing."""

from __future__ import annotations

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from labrc import registry
from labrc.batch import QueueStep, RunStep, Wait
from labrc.errors import Refused, explain, is_misfit
from labrc_gui.entry import Entry, kind_of_job
from labrc_gui.plots.shots import Traces, planned_traces, whole_run_traces

if TYPE_CHECKING:
    from labrc.bench import BenchFile
    from labrc.hardware import Ownership
    from labrc.procedure import Estimate, Job


class Fit(IntEnum):
    """How well a procedure suits a bench."""

    NO = 0
    YES = 1
    MADE_FOR_IT = 2


_loaded: dict[str, tuple[float, type]] = {}


@dataclass(frozen=True)
class Accepted:
    """The outcome of a check that a run has passed: its entry for the queue, its estimate and its preview."""

    entry: Entry
    estimate: Estimate
    wiring: str  # "" where the bench has only one
    traces: Traces | None  # of the whole run
    first_shot: Traces | None  # None where that is the whole run
    defaults: Mapping[str, Any] | None  # what the run takes for the parameters that are empty
    units: Mapping[str, str]  # of the parameters, on this bench


@dataclass(frozen=True)
class Rejected:
    """The outcome of a check that a run has failed.

    `reason` is the first refusal. `faults` has a reason for each input that is to blame, under the name that `Blame`
    gives that input.
    """

    reason: str
    faults: Mapping[str, str] = field(default_factory=dict)
    defaults: Mapping[str, Any] | None = None  # None if they could not be worked out
    units: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Offer:
    """What the list of procedures shows of one of them: its summary, and how well it fits the bench."""

    summary: str
    fit: Fit


def procedure_named(name: str) -> type:
    """The procedure class that an installed name or a Python file stands for.

    A file is executed again only once it has been edited, and not at every keystroke.
    """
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
    """The summary of the step's procedure, and how well it fits the step's bench.

    A procedure fits unless it is for another kind of device, or the bench lacks the terminals that it needs. Other
    refusals do not count, since its inputs can cure them. `model` is the kind of device that the bench file says it
    holds.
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
    # A procedure that needs an input before it looks at the bench has not shown that it fits.
    untried = refusal and refusal.parameter and refusal.parameter in _without_default(procedure)
    return Offer(line, Fit.NO if lacks or (untried and home) else Fit.YES)


def check(step: RunStep) -> Accepted | Rejected:
    """Check a run without opening any instrument. Return its estimate and preview, or else the inputs at fault."""
    from labrc.procedure import true_defaults

    try:
        job = _job(step)
    except Refused as refusal:
        return _rejected(step, refusal)
    estimate, bench = job.estimate, job.bench
    whole_run = None if estimate.first is None else whole_run_traces(estimate, bench)
    first = planned_traces(estimate.first, bench) if estimate.first is not None and estimate.shots else None
    if estimate.shots == 1 and whole_run and not whole_run.caption:
        first = None
    wiring, units = bench.wiring if len(bench.wirings) > 1 else "", job.facts()["parameter_units"]
    return Accepted(_entry(step, job), estimate, wiring, whole_run, first, true_defaults(job), units)


def _rejected(step: RunStep, refusal: Refused) -> Rejected:
    from labrc.procedure import true_defaults
    from labrc_gui.blame import Blame

    blame = Blame(step, procedure_named(step.run), refusal)
    if blame.job is None:
        return Rejected(str(refusal), blame.faults)
    defaults = true_defaults(blame.job)
    if blame.has_examples:  # a default number may follow from the example levels, but a choice of terminal does not
        defaults = {name: value for name, value in defaults.items() if _is_text(value)}
    return Rejected(str(refusal), blame.faults, defaults, blame.job.facts()["parameter_units"])


def _is_text(value: Any) -> bool:
    return isinstance(value[0] if isinstance(value, list) else value, str)


def entry_for(step: QueueStep) -> Entry:
    """Check a step, and return its entry for the queue. If it is a run that is refused, `Refused` says which run."""
    if not isinstance(step, RunStep):
        return Entry(step, seconds=step.wait if isinstance(step, Wait) else 0.0)
    try:
        return _entry(step, _job(step))
    except Refused as refusal:
        raise Refused(f"{step.title} with {step.details or 'its defaults'}: {refusal}") from refusal


def ownership_of(file: BenchFile, *, emulate: bool) -> Ownership:
    """The `Ownership` of a bench's instruments, which gives the notes that their users leave.

    Reading those notes takes no lock.
    """
    from labrc.bench import Rack

    return Rack(file, emulate=emulate).ownership()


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
    kind = kind_of_job(job)
    # The parameters are kept as values, and not as they were typed, so that a saved queue reads well.
    known = job.bench.facts() | job.parameters
    values: dict[str, Any] = {name: known.get(name, typed) for name, typed in step.parameters.items()}
    update = {"parameters": values, "pace": step.pace if kind == "simulated" else None}
    checked = step.model_copy(update=update | {"set": job.bench.facts().get("set", step.set)})
    return Entry(checked.anchored(Path.cwd(), job.procedure_class), kind, job.bench.name, job.estimate.seconds)


def _refusal(step: RunStep) -> Refused | None:
    try:
        _job(step)
    except Refused as refusal:
        return refusal
    except Exception as error:  # a mistake in one procedure must not empty the list
        return Refused(explain(error))
    return None
