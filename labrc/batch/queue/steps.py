"""The steps of a queue, and the order in which they come."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from pydantic import Field

from labrc import registry
from labrc.common.settings import Settings
from labrc.common.text import format_count, format_duration

if TYPE_CHECKING:
    from labrc.procedure.job import Job

MOST_QUEUE_RUNS = 10_000  # in one queue, with its repeats
Item = TypeVar("Item")


class RunStep(Settings):
    """A step of a queue that is one `labrc run`. Its keys are that command's flags."""

    run: str = Field(description="An installed procedure, or a Python file.")
    parameters: dict[str, Any] = Field(default={}, description="Those that are not to have their defaults.")
    bench: str | None = Field(default=None, description="A simulated bench or a bench file.")
    wiring: str | None = None
    seed: int | None = Field(default=None, description="A new one for each run if not given.")
    sim: dict[str, Any] = {}
    emulate: bool = False
    sample: str = ""
    note: str = ""
    meta: dict[str, Any] = Field(default={}, description="Facts of the user's own, to store with the run.")
    set: dict[str, Any] = Field(default={}, description="Set points of the environment, to reach before the run.")
    when: str = Field(default="", description="A condition on the environment, to wait for before the run.")
    out: str = Field(default=".", description="The folder for the run files.")
    pace: float | None = Field(default=None, gt=0)

    def job(self, procedure: type | None = None, **more: Any) -> Job:
        """The checked job, or `Refused`. `procedure` is the class that `run` names, if that is at hand."""
        from labrc.procedure.job import Job  # it loads PyMeasure, which the window starts without

        step = self._with_set_points(procedure or self.run)
        settings = step.model_dump(exclude={"run", "parameters", "set", "when", "out", "pace"})
        return Job(procedure or step.run, step.parameters | step.waits, **settings, **more)

    @property
    def waits(self) -> dict[str, Any]:
        """The keys `set` and `when`, if they are given. They go among the parameters of the step's job."""
        return {key: value for key, value in (("set", self.set), ("when", self.when)) if value}

    def _with_set_points(self, procedure: str | type) -> RunStep:
        """The same step, with any parameter that is really a set point moved to `set`.

        `vary.T` gives a parameter. It is a set point if the procedure has no `T` and the bench has.
        """
        from labrc.batch.sweeps.axes import JOB_KEYS
        from labrc.batch.sweeps.set_points import bench_for_quantities, quantities_of
        from labrc.bench.bench_file import BenchFile
        from labrc.procedure.catalogue import find_procedure
        from labrc.procedure.parameters import parameters_of

        procedure = find_procedure(procedure)
        if not (others := [name for name in self.parameters if name not in (*parameters_of(procedure), *JOB_KEYS)]):
            return self
        bench = bench_for_quantities(procedure, self.bench, others)
        quantities = quantities_of(None if bench is None else BenchFile.load(bench))
        moved = {name: self.parameters[name] for name in others if name in quantities}
        parameters = {name: value for name, value in self.parameters.items() if name not in moved}
        return self.model_copy(update={"parameters": parameters, "set": self.set | moved, "bench": bench})

    def anchored(self, folder: Path, procedure: type | None = None) -> RunStep:
        """The same step with its paths made absolute, from `folder`. It loads the procedure, to know which they are."""
        from labrc.procedure.catalogue import find_procedure
        from labrc.procedure.parameters import PathParameter, parameters_of

        def whole(path: str) -> str:
            return os.path.normpath(folder.absolute() / Path(path).expanduser())

        run = whole(self.run) if ".py" in self.run.lower() else self.run
        declared = parameters_of(find_procedure(procedure or run))
        paths = [name for name, each in declared.items() if isinstance(each, PathParameter)]
        parameters = {
            name: whole(value) if name in paths and value and isinstance(value, str) else value
            for name, value in self.parameters.items()
        }
        bench = whole(self.bench) if self.bench and self.bench not in registry.entries("benches") else self.bench
        step = self.model_copy(update={"run": run, "parameters": parameters, "bench": bench, "out": whole(self.out)})
        return step._with_set_points(procedure or run)

    @property
    def title(self) -> str:
        return Path(self.run).name

    @property
    def details(self) -> str:
        settings = self.parameters | self.set | self.sim | ({} if self.seed is None else {"seed": self.seed})
        settings |= {"when": self.when} if self.when else {}
        return ", ".join(
            f"{name} = {','.join(map(str, value)) if isinstance(value, list) else value}"
            for name, value in settings.items()
        )


class Wait(Settings):
    """A step of a queue that lets time pass."""

    wait: float = Field(ge=0, le=1e7, description="Seconds, with the instruments closed and at rest.")

    @classmethod
    def units_of_keys(cls, table: Mapping[str, Any]) -> Mapping[str, str]:
        return {"wait": "s"}

    @property
    def title(self) -> str:
        return f"Wait {format_duration(self.wait)}"


class Ask(Settings):
    """A step of a queue that waits for the operator."""

    ask: str = Field(min_length=1, description="What to ask of them, with the instruments closed and at rest.")

    @property
    def title(self) -> str:
        return f"Ask: {self.ask}"


class Repeat(Settings):
    """A step of a queue that repeats the steps above it."""

    repeat: int = Field(ge=1, le=MOST_QUEUE_RUNS, description="How many times in all the steps above it are done.")
    steps: int | None = Field(default=None, ge=1, description="How many of them, since the last repeat.")

    @property
    def title(self) -> str:
        above = (
            "the step" if self.steps == 1 else f"the {format_count(self.steps, 'step')}" if self.steps else "the steps"
        )
        return f"Do {above} above {format_count(self.repeat, 'time')}"


QueueStep = RunStep | Wait | Ask | Repeat


def repeat_counts(steps: Sequence[QueueStep]) -> list[int]:
    """How many times each step will be done; 0 for a repeat."""
    times: list[int] = []
    block = 0
    for number, step in enumerate(steps):
        if isinstance(step, Repeat):
            first = max(block, number - (step.steps or number))
            times[first:] = [*[step.repeat] * (number - first), 0]
            block = number + 1
        else:
            times.append(1)
    return times


def take_next_step(
    pending: list[Item], step_of: Callable[[Item], QueueStep], renew: Callable[[Item, QueueStep], Item]
) -> Item | None:
    """Remove and return the next run, wait or request. A repeat is unrolled by one turn when its first step comes up.

    `renew(item, step)` gives a fresh item like this one, for that step.
    """
    while pending and isinstance(step_of(pending[0]), Repeat):
        del pending[0]  # nothing is left above it
    for end, item in enumerate(pending):
        if isinstance(repeat := step_of(item), Repeat):
            if end <= (repeat.steps or end) and repeat.repeat > 1:
                again = [renew(each, step_of(each)) for each in pending[:end]]
                pending[end : end + 1] = [*again, renew(item, Repeat(repeat=repeat.repeat - 1, steps=end))]
            break
    return pending.pop(0) if pending else None


def is_hardware(job: Job) -> bool:
    """Whether a failure of this job should hold up the queue until the operator has looked.

    An emulated bench counts as hardware, so that a rehearsal behaves like the real queue.
    """
    return job.pymeasure_hosted or not job.bench.rack.file.simulated
