"""A measurement that is repeated while the environment changes by itself, as when a dipstick is lowered."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from labrc.batch.sweeps.folder import SweepFolder
from labrc.batch.sweeps.grid import SweepGrid, SweepPoint
from labrc.batch.sweeps.set_points import quantities_of
from labrc.batch.sweeps.workers import InTurn, Outcomes, cause_of
from labrc.bench.environment.goals import checked_condition
from labrc.common.criteria import Criterion
from labrc.common.quantities import to_difference
from labrc.errors import LabrcError, Refused
from labrc.procedure.job import Job
from labrc.runfile.run import Run

MOST_REPEATS = 20_000
_NEAREST = 0.1  # a multiple of the step within this share of a step of the last measurement counts as measured


class Series:
    """The points of a grid that has only one, repeated `until` a condition holds. They are added as they come.

    every: "" for one run after another; a time such as "60 s"; or a step of the quantity, such as "T=5".
    """

    def __init__(self, grid: SweepGrid, until: Criterion, every: str) -> None:
        self.grid, self.until, (self._first,) = grid, until, grid.points
        quantities = quantities_of(grid.job.bench.rack.file)
        checked_condition(quantities, str(until))
        self.units = {name: quantity.unit for name, quantity in quantities.items()}
        self.stepped, self.step = _step_of(every, until, self.units) if every else ("", 0.0)
        grid.points, grid.axes, grid.follows = [], {"repeat": []}, until.names[0]
        self.complete, self.done = False, 0
        self._last: Run | None = None

    def find_done(self, folder: SweepFolder) -> None:
        """Take in the points that the folder has already. Only the last of them can be unfinished."""
        while not self.complete and folder.tries(point := self._next_point()):
            self._add(point)
            if not ((run := folder.latest_run(point)) and run.status == "finished"):
                return
            self._note(run)

    def carry_out(self, runs: InTurn, folder: SweepFolder) -> Outcomes:
        for turn in itertools.count():
            if self.complete:
                return
            point = self._next_point()
            if point.varied["repeat"] > MOST_REPEATS:
                raise LabrcError(f"After {MOST_REPEATS:,} runs, {self.until} has not come. Space them with --every.")
            self._add(point)
            error = self._pause(point, runs, folder) if turn else None
            yield point, cause_of(error := error or runs.measure(point, folder))
            if error or not (run := folder.latest_run(point)):
                return
            self._note(run)
            if missing := [name for name, value in self._readings(run).items() if math.isnan(value)]:
                raise LabrcError(f"The readings of {missing[0]} are missing, so the series ends. Check its sensor.")

    def _add(self, point: SweepPoint) -> None:
        self.grid.points[point.varied["repeat"] - 1 :] = [point]
        self.grid.axes["repeat"][point.varied["repeat"] - 1 :] = [point.varied["repeat"]]

    def _readings(self, run: Run) -> dict[str, float]:
        logs = run.environment
        return {name: logs[name].last if name in logs else math.nan for name in self.until.names}

    def _note(self, run: Run) -> None:
        """Count a finished run, and decide whether it completes the series.

        A run that has waited for the `until` condition is the last, even if noise has since taken the reading back.
        """
        self._last, self.done = run, len(self.grid.points)
        self.complete = run.facts.get("when") == str(self.until) or self.until.holds(self._readings(run), self.units)

    def _next_point(self) -> SweepPoint:
        first, number = self._first, self.done + 1
        for_job = dict(first.for_job)
        if self._last:  # a --when of the user's own says when the series begins
            for_job.pop("when", None)
            for_job |= {"when": mark} if self.stepped and (mark := self._next_mark(self._last)) else {}
        fixed_seed = self.grid.base.settings["seed"] is not None
        settings = {**first.settings, "seed": first.settings["seed"] + (0 if fixed_seed else number)}
        name = f"repeat={number:05}{first.name}"
        return replace(first, varied={"repeat": number}, name=name, for_job=for_job, settings=settings)

    def _next_mark(self, last: Run) -> str:
        """The condition for the next multiple of the step that is still ahead, or for the end if that comes first."""
        (end,), log = self.until.comparisons, last.environment.get(self.stepped)
        if log is None or math.isnan(log.last):
            return ""
        sign = 1.0 if end.sign.startswith(">") else -1.0
        began = min(sign * value for value in (log.last, *log.span) if math.isfinite(value))
        mark = math.ceil(max(began + _NEAREST * self.step, sign * log.last) / self.step) * self.step
        if mark >= sign * end.limit(self.units[self.stepped]) - _NEAREST * self.step:
            return str(self.until)
        return f"{self.stepped}{end.sign[0]}={sign * mark + 0.0:.12g}"

    def _pause(self, point: SweepPoint, runs: InTurn, folder: SweepFolder) -> BaseException | None:
        """Log the environment at rest for what is left of the time between two runs."""
        if self.stepped or not self._last or (seconds := self.step - self._last.bench_seconds) <= 0:
            return None
        return runs.run(
            lambda **more: Job(
                "log-environment", {"duration": seconds, "until": str(self.until)}, **point.settings, **more
            ),
            folder.new_path(point, folder.pauses),
        )


def _step_of(every: str, until: Criterion, units: Mapping[str, str]) -> tuple[str, float]:
    """The quantity and its step, from `T=5` or `5 K`; or "" and the seconds, from `60 s`."""
    name, equals, amount = (part.strip() for part in every.rpartition("="))
    followed = until.names[0]
    if name not in ("", followed) or (equals and not name):
        raise Refused(f'--every {every} goes with one limit on {name or "it"}, such as --until "{name or "T"}<78".')
    choices = [name] if name else ["", followed] if amount[-1:].isalpha() else []
    for choice in choices:
        with suppress(ValueError):
            if 0 < (step := abs(to_difference(amount, units[choice] if choice else "s"))) < math.inf:
                break
    else:
        raise Refused(f"--every takes a step, as in {followed}=5, or a time, as in 60s, not {every!r}.")
    if choice and (len(until.comparisons) > 1 or until.comparisons[0].sign == "!="):
        raise Refused(f'--every {every} goes with one limit on {choice}, such as --until "{choice}<78".')
    return choice, step
