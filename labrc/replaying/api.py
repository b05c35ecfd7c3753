"""Replay and resume from Python."""

from __future__ import annotations

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from labrc.bench.bench import Bench
from labrc.errors import Refused
from labrc.procedure.job import Job
from labrc.procedure.runner import run_job
from labrc.replaying.comparison import ComparisonJob
from labrc.replaying.jobs import ReplayJob, ResumeJob, procedure_of, recorded_backend
from labrc.replaying.tape import open_recording
from labrc.runfile.run import Run


def replay_job(
    source: Run,
    procedure: str | Path | type | None,
    parameters: Mapping[str, Any],
    bench: str | Path | None,
    **settings: Any,
) -> Job:
    """The job of a replay: a `ReplayJob`, or with a `bench` a `ComparisonJob`, which alone takes `settings`."""
    if bench is not None:
        if procedure or parameters:
            raise Refused("With a bench, the recorded stimuli are played as they are. Give no procedure or parameter.")
        return ComparisonJob(source, bench, **settings)
    for name, value in settings.items():
        if value or (name == "seed" and value is not None):
            raise Refused(f"A replay takes its readings from the recording, so --{name} needs --bench.")
    return ReplayJob(source, procedure_of(source, procedure), parameters)


def replay(
    path: str | Path,
    /,
    *,
    out: str | Path | None = None,
    procedure: str | Path | type | None = None,
    bench: str | Path | None = None,
    seed: int | None = None,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    **parameters: Any,
) -> Run:
    """Run a procedure again on its recording, with these parameters changed; or play the stimuli on another `bench`.

    It raises `Diverged` at the first shot that the procedure now asks for differently.
    """
    source = open_recording(path)
    return run_job(replay_job(source, procedure, parameters, bench, seed=seed, sim=sim, emulate=emulate), out)


def recorded_bench(path: str | Path) -> Bench:
    """An open bench that answers from a run file, for running a script that used `labrc.connect` again offline.

    It opens no instrument and stores nothing. It raises `Diverged` at the first call that is not the recorded one.
    """
    run = open_recording(path)
    if not run.facts.get("bench_file"):
        raise Refused(f"{run.path} was not measured on a labrc bench, so it cannot stand in for one.")
    hold, device = run.facts.get("hold"), run.facts.get("device")
    return Bench(recorded_backend(run), run.facts["wiring"], hold=hold, device=device).open()


def resume(
    path: str | Path,
    /,
    *,
    out: str | Path | None = None,
    bench: str | Path | None = None,
    procedure: str | Path | type | None = None,
    insist: bool = False,
    changed_procedure: bool = False,
) -> Run:
    """Carry on a run that did not finish, in a new and whole run file. Hardware has to be named by `bench`."""
    return run_job(
        ResumeJob(path, bench=bench, procedure=procedure, insist=insist, changed_procedure=changed_procedure), out
    )
