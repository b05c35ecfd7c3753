"""A run at a terminal: the progress bar, the table at the end, and the exit status."""

from __future__ import annotations

import logging
import traceback
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import click
from rich.console import Console
from rich.progress import BarColumn, Progress, ProgressColumn, Task, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.text import Text

from labrc.bench.control import Control, ask_at_terminal
from labrc.commands.options import save_picture
from labrc.commands.reports import print_run
from labrc.errors import ABORTED, FAILED, InstrumentError, LabrcError, Refused, explain
from labrc.procedure.job import Job
from labrc.procedure.runner import Runner
from labrc.runfile.run import Run, open_run


class StatusColumn(ProgressColumn):
    """A text beside the progress bar, such as what the run is waiting for. It is fetched at each drawing."""

    def __init__(self, status: Callable[[], str]) -> None:
        super().__init__()
        self._status = status

    def render(self, task: Task) -> Text:
        return Text(self._status())


def carry_out(
    job: Job,
    out: str | None,
    *,
    plot: Path | None = None,
    remote: bool = False,
    slow_motion: float | None = None,
    kept: bool = True,
) -> Run:
    """Run a job and print how it went. Unless it finished, exit with the status that says why.

    A run that is not `kept` goes to a scratch folder, so its path is not shown.
    """
    logging.basicConfig(level=logging.WARNING, format="labrc: %(message)s")
    logging.getLogger().handlers[0].setLevel(logging.WARNING)
    columns = (TextColumn("{task.description}", markup=False), BarColumn(), TaskProgressColumn())
    waiting = StatusColumn(lambda: job.bench.session.waiting())
    left = (TimeRemainingColumn(), TextColumn("left at most" if job.estimate.search else "left"), waiting)
    bar = Progress(*columns, *left, console=Console(stderr=True), redirect_stdout=False, speed_estimate_period=3600)
    task = bar.add_task(job.name, total=1.0)

    control = Control(None if remote else partial(ask_below, bar))
    runner = Runner(
        job, out, control=control, slow_motion=slow_motion, on_progress=lambda done: bar.update(task, completed=done)
    )
    # Signals stay caught until the report is out, so that a late second Ctrl-C cannot change the exit status.
    with control.on_signals():
        bar.start()
        try:
            run = runner.execute()
        except BaseException as error:
            with suppress(OSError):  # the terminal may be what has gone
                bar.update(task, visible=runner.status != "refused")
                bar.stop()
            if runner.status == "refused":
                if isinstance(error, InstrumentError):
                    raise Refused(str(error)) from error
                raise
            with suppress(OSError, Refused):
                _report_failure(error)
                print_run(open_run(runner.path, repair=False), with_path=kept)
            raise click.exceptions.Exit(ABORTED if runner.status == "aborted" else FAILED) from None
        bar.stop()
        print_run(run, with_path=kept)
    if plot:
        try:
            save_picture(run, plot)
        except Refused as refusal:  # the run is safe, and that is what the exit status is about
            click.echo(f"labrc: no picture. {refusal}", err=True)
    return run


def ask_below(bar: Progress, text: str) -> str:
    """Put a request to the operator, with the progress bar stopped so that it does not draw over the text."""
    bar.stop()
    answer = ask_at_terminal(text)
    bar.start()
    return answer


def _report_failure(error: BaseException) -> None:
    if not isinstance(error, LabrcError | OSError | KeyboardInterrupt):
        traceback.print_exception(error)
    click.echo(f"labrc: {explain(error)}", err=True)
