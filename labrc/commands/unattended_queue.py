"""Checking the steps of a queue and carrying them out at a terminal, for `labrc queue`."""

from __future__ import annotations

import os
import sys
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import click

from labrc.batch.queue.file import read_queue
from labrc.batch.queue.steps import QueueStep, Repeat, RunStep, Wait, is_hardware, take_next_step
from labrc.bench.control import Control, ask_at_terminal
from labrc.commands.command_lines import command_line
from labrc.commands.console import carry_out
from labrc.common.clock import Clock
from labrc.common.input_files import NotDownloaded
from labrc.common.text import format_count, format_duration, print_table
from labrc.errors import ABORTED, FAILED, REFUSED, LabrcError, Refused, explain
from labrc.hardware.ownership import Ownership
from labrc.hardware.reservation import Reservation


@dataclass(frozen=True)
class _Checked:
    step: QueueStep
    seconds: float = 0.0
    hardware: bool = False
    where: str = ""
    instruments: Ownership | None = None  # None where there is nothing to reserve


def run_queue(path: Path, *, dry_run: bool = False, start: int = 1) -> None:
    """Check every step of a queue file, then carry them out from number `start`.

    Unless every run finished, it exits with the status that says why.
    """
    pending = [_check(step, path) for step in read_queue(path)]
    order = list(iter(lambda: take_next_step(pending, lambda item: item.step, _renewed), None))
    if start > len(order):
        raise Refused(f"{path} has only {format_count(len(order), 'step')}, so it cannot start at {start}.")
    numbered = list(enumerate(order, 1))[start - 1 :]
    seconds = sum(item.seconds for _, item in numbered)
    heading = f"{path}: {format_count(len(numbered), 'step')}, up to {format_duration(seconds)}"
    if dry_run:
        rows = [(str(number), _describe(item), item.where, format_duration(item.seconds)) for number, item in numbered]
        return print_table(rows, f"{heading}; dry run, nothing applied")
    click.echo(heading, err=True)
    outcomes: Counter[str] = Counter()
    with Reservation(f"the queue {path.absolute()}") as reservation:
        for instruments in dict.fromkeys(item.instruments for _, item in numbered if item.instruments):
            reservation.add(instruments)
        for number, item in numbered:
            click.echo(f"\nStep {number} of {len(order)}: {_describe(item)}", err=True)
            outcome = _carry_out(item.step)
            outcomes[outcome] += isinstance(item.step, RunStep)
            rest = command_line(["queue", str(path), "--start", str(number + 1)])
            onwards = f"Go on with: {rest}" if number < len(order) else ""
            if outcome == "aborted" or (outcome != "finished" and item.hardware and onwards and not _may_go_on(number)):
                click.echo(f"labrc: the queue ended at step {number}, which is {outcome}. {onwards}".strip(), err=True)
                break
    tally = +outcomes
    click.echo(f"\nQueue: {', '.join(f'{times} {outcome}' for outcome, times in tally.items()) or 'no runs'}")
    if outcome == "aborted" or tally.keys() - {"finished"}:
        status = ABORTED if outcome == "aborted" else REFUSED if tally.keys() == {"refused"} else FAILED
        raise click.exceptions.Exit(status)
    return None


def _check(step: QueueStep, path: Path) -> _Checked:
    if not isinstance(step, RunStep):
        return _Checked(step, step.wait if isinstance(step, Wait) else 0.0)
    try:
        anchored = step.anchored(path.parent)
        job = anchored.job()
        with suppress(NotDownloaded):
            job.prepare(download=False)
    except Refused as refusal:
        raise Refused(f"In {path}, {_describe(_Checked(step))}: {refusal}") from refusal
    rack = job.bench.rack
    kind = "HARDWARE" if job.pymeasure_hosted or not rack.simulated else "emulated" if rack.emulate else "simulated"
    instruments = None if rack.file.simulated else rack.ownership()
    return _Checked(anchored, job.estimate.seconds, is_hardware(job), f"{job.bench.name} ({kind})".strip(), instruments)


def _renewed(item: _Checked, step: QueueStep) -> _Checked:
    return _Checked(step) if isinstance(step, Repeat) else item


def _describe(item: _Checked) -> str:
    details = item.step.details if isinstance(item.step, RunStep) else ""
    return item.step.title + (f" with {details}" if details else "")


def _carry_out(step: QueueStep) -> str:
    """Carry out one step, and say how it ended: finished, failed, aborted or refused."""
    try:
        if isinstance(step, RunStep):
            carry_out(step.job(), step.out + os.sep, slow_motion=step.pace)
        elif isinstance(step, Wait):
            control, clock = Control(), Clock()
            with control.on_signals():
                clock.wait_until(clock.now() + step.wait, control.stopped)
            control.checkpoint()
    except click.exceptions.Exit as ending:
        return "aborted" if ending.exit_code == ABORTED else "failed"
    except KeyboardInterrupt:
        return "aborted"
    except (LabrcError, OSError) as error:
        click.echo(f"labrc: {explain(error)}", err=True)
        return "refused"
    return "finished"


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
