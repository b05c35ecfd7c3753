"""A step of the window's queue, with what is known about it."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from labrc.batch import Ask, QueueStep, Repeat, RunStep, SweepOutcomes, SweepStep, Wait
from labrc.runfile import Run

if TYPE_CHECKING:
    from labrc.procedure import Job

# "own" is an ordinary PyMeasure procedure, with its own instruments.
Kind = Literal["simulated", "emulated", "hardware", "own"]
BY_HAND = str(Path(__file__).with_name("by_hand.py"))
_STEPS: dict[str, type[QueueStep]] = {"vary": SweepStep, "run": RunStep, "wait": Wait, "ask": Ask, "repeat": Repeat}


def kind_of(run: Run) -> Kind:
    if run.simulated:
        return "emulated" if run.facts.get("emulated") else "simulated"
    return "hardware" if run.facts.get("bench") else "own"


def kind_of_job(job: Job) -> Kind:
    rack = job.bench.rack
    return (
        "own" if job.pymeasure_hosted else "emulated" if rack.emulate else "simulated" if rack.simulated else "hardware"
    )


@dataclass(eq=False)
class Entry:
    """A step with what its check found, and later with how it went. The window calls a `SweepStep` a batch.

    path:       its run file, or the folder of a batch.
    resumes:    the `path` of an earlier try, which this one carries on.
    again:      the devices that a batch which is carried on measures anew.
    can_resume: whether it was cut short, and has not been carried on since.
    outcomes:   the points of a batch, once they are known.
    """

    step: QueueStep
    kind: Kind = "simulated"
    bench: str = ""
    seconds: float = 0.0
    status: str = ""
    cause: str = ""
    path: Path | None = None
    resumes: Path | None = None
    again: tuple[str, ...] = ()
    can_resume: bool = False
    outcomes: SweepOutcomes | None = None

    @property
    def is_real(self) -> bool:
        return self.kind in ("hardware", "own")

    @property
    def is_batch(self) -> bool:
        return isinstance(self.step, SweepStep)

    @property
    def is_by_hand(self) -> bool:
        return isinstance(self.step, RunStep) and self.step.run == BY_HAND

    @property
    def moves_probes(self) -> bool:
        """Whether the operator may have touched the sample during it."""
        return isinstance(self.step, Ask) or (isinstance(self.step, SweepStep) and bool(self.step.devices))

    @property
    def title(self) -> str:
        return "by hand" if self.is_by_hand else f"Batch of {self.step.title}" if self.is_batch else self.step.title

    @property
    def run_files(self) -> list[Path]:
        """The files of the runs that this step has measured so far."""
        if self.is_batch:
            return [Path(point.file) for point in self.outcomes.points if point.file] if self.outcomes else []
        return [self.path] if self.path else []

    def to_json(self) -> dict[str, Any]:
        plain = {key: getattr(self, key) for key in ("kind", "bench", "seconds", "status", "cause", "can_resume")}
        paths = {"path": str(self.path or ""), "resumes": str(self.resumes or "")}
        return {"step": self.step.model_dump(mode="json"), "again": list(self.again), **plain, **paths}

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Entry:
        step = next((kind for key, kind in _STEPS.items() if key in fields["step"]), RunStep)
        entry = Entry(
            step.parse(fields["step"], "the stored queue"), fields["kind"], fields["bench"], fields["seconds"]
        )
        entry.status, entry.cause = fields.get("status", ""), fields.get("cause", "")
        entry.path, entry.resumes = (Path(fields[key]) if fields.get(key) else None for key in ("path", "resumes"))
        entry.again, entry.can_resume = tuple(fields.get("again", ())), fields.get("can_resume", False)
        return entry
