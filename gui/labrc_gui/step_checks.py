"""Checking the steps of the queue, batches among them. It is slow enough to belong in a worker, and opens nothing."""

from __future__ import annotations

from pathlib import Path

from labrc.batch import MOST_QUEUE_RUNS, QueueStep, RunStep, SweepOutcomes, SweepStep, read_queue
from labrc.errors import Refused
from labrc_gui import checks
from labrc_gui.entry import Entry, kind_of_job


def checked_entry(step: QueueStep, resumes: Path | None = None) -> Entry:
    """Check a step, and return its entry for the queue or raise `Refused`.

    `resumes` is the folder in which a batch has already done a part.
    """
    if not isinstance(step, SweepStep):
        return checks.entry_for(step)
    step = step.anchored(Path.cwd(), checks.procedure_named(step.run))
    sweep = step.sweep(resumes or step.new_folder(), jobs=1)
    if len(sweep.grid.points) > MOST_QUEUE_RUNS:
        raise Refused(
            f"A batch has at most {MOST_QUEUE_RUNS:,} runs, and this one {len(sweep.grid.points):,}. Vary fewer values."
        )
    kind = kind_of_job(job := sweep.grid.job)
    step = step.model_copy(update={"pace": step.pace if kind == "simulated" else None})
    with sweep.opened(dry_run=True):
        return Entry(step, kind, job.bench.name, sweep.seconds(), resumes=resumes, outcomes=sweep.outcomes())


def outcomes_of(step: SweepStep, folder: Path | None) -> SweepOutcomes:
    """The outcomes of a batch's points, as read from its folder."""
    sweep = step.sweep(folder or step.new_folder(), jobs=1)
    with sweep.opened(dry_run=True):
        return sweep.outcomes()


def entries_in(path: Path) -> list[Entry]:
    return [
        checked_entry(step.anchored(path.parent) if isinstance(step, RunStep) else step) for step in read_queue(path)
    ]
