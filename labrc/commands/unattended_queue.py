"""Checking the steps of a queue and carrying them out at a terminal, for `labrc queue`."""

from __future__ import annotations

import os
import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

import click

from labrc.batch.queue.file import read_queue
from labrc.batch.queue.progress import QueueProgress
from labrc.batch.queue.steps import Ask, QueueStep, Repeat, RunStep, Wait, is_hardware, take_next_step
from labrc.batch.queue.sweep_step import SweepStep
from labrc.batch.sweeps.set_points import LastEnvironment, fixed_set_points
from labrc.bench.access import Access
from labrc.bench.cabling import require_drivers
from labrc.bench.control import Control, NobodyThere, ask_at_terminal
from labrc.bench.rack import Rack
from labrc.commands.cables import take_cabled
from labrc.commands.command_lines import command_line
from labrc.commands.console import carry_out
from labrc.commands.sweep import carry_out_sweep
from labrc.common.clock import Clock
from labrc.common.input_files import NotDownloaded
from labrc.common.meta import checked_meta
from labrc.common.text import format_count, format_duration, print_table
from labrc.errors import ABORTED, FAILED, REFUSED, LabrcError, Refused, explain
from labrc.hardware.reservation import Reservation


@dataclass(frozen=True)
class _Checked:
    step: QueueStep
    seconds: float = 0.0
    hardware: bool = False
    where: str = ""
    rack: Rack | None = None  # None where there is nothing to reserve
    set_points: dict[str, float] = field(default_factory=dict)


def run_queue(
    path: Path, *, dry_run: bool = False, start: int | None = None, cabled: str | None = None, meta: Iterable[str] = ()
) -> None:
    """Check every step of a queue file, then carry them out from number `start`, or else from where it stopped.

    Unless every run finished, it exits with the status that says why.
    """
    facts = checked_meta(meta)
    steps = [s.model_copy(update={"meta": facts | s.meta}) if isinstance(s, RunStep) else s for s in read_queue(path)]
    pending = [_check(step, path) for step in steps]
    order = list(iter(lambda: take_next_step(pending, lambda item: item.step, _renewed), None))
    if (start or 1) > len(order):
        raise Refused(f"{path} has only {format_count(len(order), 'step')}, so it cannot start at {start}.")
    progress = QueueProgress(path, [item.step for item in order])
    first = start or progress.done + 1
    queue = _Queue(path, order, progress, first)
    _take_cabled(cabled, queue.racks, dry_run)
    seconds = list(queue.seconds())
    heading = f"{path}: {format_count(len(seconds), 'step')}, up to {format_duration(sum(seconds))}"
    if start is None and first > 1:
        click.echo(f"labrc: going on at step {first}, where it stopped. To begin anew, add --start 1.", err=True)
    elif start is None and progress.is_edited:
        click.echo("labrc: beginning anew, since a step that was done before has changed.", err=True)
    if dry_run:
        rows = [
            (str(number), _describe(item), item.where, format_duration(each))
            for (number, item), each in zip(queue.numbered, seconds, strict=True)
        ]
        return print_table(rows, f"{heading}; dry run, nothing applied")
    click.echo(heading, err=True)
    outcomes, last = queue.carry_out(confirm_last_request=start is None)
    click.echo(f"\nQueue: {', '.join(f'{times} {outcome}' for outcome, times in outcomes.items()) or 'no runs'}")
    if {*outcomes, last} - {"finished"}:
        status = ABORTED if last == "aborted" else REFUSED if {*outcomes, last} == {"refused"} else FAILED
        raise click.exceptions.Exit(status)
    return None


class _Queue:
    """The steps of a queue in their order, of which those from number `first` on are to be done."""

    def __init__(self, path: Path, order: Sequence[_Checked], progress: QueueProgress, first: int) -> None:
        self._path, self._order, self._progress, self._first = path, order, progress, first
        self.numbered = list(enumerate(order, 1))[first - 1 :]
        racks = {(each.file.source, each.emulate): each for _, item in self.numbered if (each := item.rack)}
        self.racks = list(racks.values())
        self._folder = ""  # the folder of the present step, if it is a sweep
        self._on_hardware = any(item.hardware for item in order)
        self._environments: dict[str, LastEnvironment] = defaultdict(lambda: LastEnvironment(exists=True))
        for where, values in progress.environment.items() if first == progress.done + 1 else ():
            self._environments[where].values = values

    def seconds(self) -> Iterator[float]:
        """Yield the estimated seconds of each step to be done. A ramp is counted from the set point before it."""
        at = defaultdict(dict, {where: each.values for where, each in self._environments.items()})
        for _, item in self.numbered:
            if isinstance(item.step, RunStep) and item.set_points and at[item.where]:
                yield item.step.job(environment_at=at[item.where]).estimate.seconds
            else:
                yield item.seconds
            at[item.where] = at[item.where] | item.set_points

    def carry_out(self, *, confirm_last_request: bool) -> tuple[Counter[str], str]:
        """Carry out the steps. Returns how many runs ended in each way, and how the last step ended."""
        outcomes: Counter[str] = Counter()
        requests = [item.step.ask for item in self._order[: self._first - 1] if isinstance(item.step, Ask)]
        with Reservation(f"the queue {self._path.absolute()}") as reservation:
            for rack in self.racks:
                reservation.add(rack.ownership())
            if any(isinstance(item.step, Ask) for item in self._order):
                self._prepare_for_hands()
            if requests and confirm_last_request and not isinstance(self.numbered[0][1].step, Ask):
                again = Ask(ask=f"Check that all is still as it was after the request: {requests[-1]}")
                if (outcome := self._do(_Checked(again))) != "finished":
                    click.echo(f"labrc: if it is, go on with: {self._command(self._first)}", err=True)
                    return outcomes, outcome
            for number, item in self.numbered:
                self._folder = self._folder_for(number, item, goes_on=confirm_last_request)
                self._note(number - 1)
                click.echo(f"\nStep {number} of {len(self._order)}: {_describe(item)}", err=True)
                outcomes[outcome := self._do(item)] += isinstance(item.step, RunStep)
                if outcome != "finished" and self._ends_at(number, item, outcome):
                    break
            else:
                self._folder = ""
                self._note(0)
        return +outcomes, outcome

    def _folder_for(self, number: int, item: _Checked, *, goes_on: bool) -> str:
        """The folder for a step that is a sweep, or "" for any other step.

        A sweep that was stopped goes on in its folder. Any other has a new one, so that it is measured anew.
        """
        if not isinstance(item.step, SweepStep):
            return ""
        return (self._progress.folder if goes_on and number == self._first else "") or str(item.step.new_folder())

    def _ends_at(self, number: int, item: _Checked, outcome: str) -> bool:
        """Whether the queue ends with this step, which has not finished. If so, it says how to go on."""
        is_last = number == len(self._order)
        is_stopped = outcome == "aborted" or isinstance(item.step, Ask)
        if not is_stopped and (not item.hardware or (not is_last and _may_go_on(number))):
            return False
        go_on = "Once that request has been carried out, go on" if isinstance(item.step, Ask) else "Go on"
        onwards = "" if is_last else f" {go_on} with: {self._command(number + 1)}"
        ending = f"the queue ended at step {number}, which is {outcome}. The same command tries that step again."
        click.echo(f"labrc: {ending}{onwards}", err=True)
        return True

    def _command(self, start: int) -> str:
        return command_line(["queue", str(self._path), "--start", str(start)])

    def _note(self, done: int) -> None:
        environment = {where: each.values for where, each in self._environments.items() if done}
        self._progress.note(done, environment, self._folder)

    def _prepare_for_hands(self) -> None:
        """Before anyone is asked to touch the sample: report a missing driver, and park what a killed run has left."""
        for rack in self.racks:
            with Access(rack).taken(f"the queue {self._path.absolute()}"):
                require_drivers(rack)

    def _do(self, item: _Checked) -> str:
        """Carry out one step, and say how it ended: finished, failed, aborted or refused."""
        step, control, clock = item.step, Control(), Clock()
        try:
            if isinstance(step, SweepStep):
                self._environments.pop(item.where, None)
                return carry_out_sweep(step.sweep(Path(self._folder))).status
            if isinstance(step, RunStep):
                environment = self._environments[item.where]
                run = carry_out(step.job(**environment.keywords), step.out + os.sep, slow_motion=step.pace)
                environment.follow(run.path)
            elif isinstance(step, Wait):
                with control.on_signals():
                    clock.wait_until(clock.now() + step.wait, control.stopped)
                control.checkpoint()
            elif isinstance(step, Ask):
                with control.on_signals():
                    return self._ask(step.ask, control)
        except click.exceptions.Exit as ending:
            return "aborted" if ending.exit_code == ABORTED else "failed"
        except KeyboardInterrupt:
            return "aborted"
        except (LabrcError, OSError) as error:
            click.echo(f"labrc: {explain(error)}", err=True)
            return "refused"
        return "finished"

    def _ask(self, text: str, control: Control) -> str:
        """Put a request to the operator, and return "finished", or "aborted" if they take a break.

        With no terminal, only a queue of simulations goes on.
        """
        try:
            answer = control.ask(f"{text}\nPress Enter when done, or type q to take a break:")
        except NobodyThere:
            if self._on_hardware:
                raise NobodyThere(f"Nobody is there to answer: {text} Start the queue from a terminal.") from None
            click.echo("labrc: nobody is there to answer. On hardware the queue would end here.", err=True)
            return "finished"
        return "aborted" if answer.strip().casefold() in ("q", "quit", "n", "no") else "finished"


def _take_cabled(wiring: str | None, racks: Sequence[Rack], dry_run: bool) -> None:
    """Act on --cabled for each bench that has such a wiring. If none has, the name is refused."""
    for rack in [rack for rack in racks if wiring in rack.file.wirings] or racks[:1]:
        take_cabled(wiring, rack.file, dry_run or rack.emulate)


def _check(step: QueueStep, path: Path) -> _Checked:
    if not isinstance(step, RunStep):
        return _Checked(step, step.wait if isinstance(step, Wait) else 0.0)
    try:
        anchored = step.anchored(path.parent)
        sweep = anchored.sweep(anchored.new_folder()) if isinstance(anchored, SweepStep) else None
        job = sweep.grid.job if sweep else anchored.job()
        with suppress(NotDownloaded):
            job.prepare(download=False)
    except Refused as refusal:
        raise Refused(f"In {path}, {_describe(_Checked(step))}: {refusal}") from refusal
    rack = job.bench.rack
    kind = "HARDWARE" if job.pymeasure_hosted or not rack.simulated else "emulated" if rack.emulate else "simulated"
    where, reserved = f"{job.bench.name} ({kind})".strip(), None if rack.file.simulated else rack
    if sweep:
        with sweep.opened(dry_run=True):
            return _Checked(anchored, sweep.seconds(), is_hardware(job), where, reserved)
    set_points = fixed_set_points(anchored.parameters | anchored.waits, rack.file) if job.bench.environment else {}
    return _Checked(anchored, job.estimate.seconds, is_hardware(job), where, reserved, set_points)


def _renewed(item: _Checked, step: QueueStep) -> _Checked:
    return _Checked(step) if isinstance(step, Repeat) else item


def _describe(item: _Checked) -> str:
    details = item.step.details if isinstance(item.step, RunStep) else ""
    return item.step.title + (f" with {details}" if details else "")


def _at_terminal() -> bool:
    return bool(sys.stdin and sys.stdin.isatty())


def _may_go_on(number: int) -> bool:
    """Ask whether to go on after a failure. Only a person at a terminal may say so, not a line in a pipe."""
    if not _at_terminal():
        return False
    request = f"Step {number} did not finish, so the queue is waiting. Check the sample, then type `go` to carry on."
    try:
        return ask_at_terminal(request).strip().casefold() == "go"
    except (Refused, KeyboardInterrupt):
        return False
