"""A batch as the window starts it, in a process of its own: `python -m labrc_gui.batch_process NEWS`.

The file NEWS begins with one line of JSON that says what to do. This process adds a line for each thing that happens,
and never waits for the window to read it.
"""

from __future__ import annotations

import json
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import Any

from filelock import FileLock

from labrc.batch import StationRequest, Sweep, SweepPoint, SweepStep
from labrc.bench import Control
from labrc.errors import LabrcError, explain
from labrc.procedure import listen_for_commands
from labrc.runfile import sidecar_path


class _ReportingControl(Control):
    """The control of the batch's runs. It adds the batch's news and its requests to the file that the window reads."""

    def __init__(self, path: Path) -> None:
        super().__init__(ask=None)
        self._path, self._writing = path, threading.Lock()

    def tell(self, **news: Any) -> None:
        with self._writing, suppress(OSError), self._path.open("a", encoding="ascii") as file:
            file.write(json.dumps(news) + "\n")

    def ask(self, text: str, announce: Callable[[], None] = lambda: None) -> str:
        prompt: dict[str, Any] = {"text": text}
        if isinstance(text, StationRequest):
            prompt = {"text": text.request, "choices": [*text.choices, "quit"], "device": text.device}

        def request() -> None:
            announce()
            self.tell(prompt=prompt)

        try:
            return super().ask(text, request)
        finally:
            self.tell(prompt=None)


class _Commands(Control):
    """Receives the window's commands, and passes them on to the batch's runs.

    A run forgets a pause as it ends, so this remembers the pause for the next one.
    """

    def __init__(self, runs: _ReportingControl) -> None:
        super().__init__(ask=None)
        self._runs, self._told = runs, False

    def stop(self, cause: str = "Stopped by the operator.") -> None:
        self._runs.stop(cause)

    def answer(self, text: str = "") -> None:
        self._runs.answer(text)

    def pass_on_pause(self) -> None:
        self._runs.paused = paused = self.paused
        if paused != self._told:
            self._told = paused
            self._runs.tell(paused=paused)


def _carry_out(sweep: Sweep, control: _ReportingControl, commands: _Commands) -> None:
    numbers = {point.name: number for number, point in enumerate(sweep.grid.points)}

    def on_run(point: SweepPoint, path: Path, is_contact_check: bool) -> None:
        commands.pass_on_pause()
        control.tell(run=str(path), point=numbers[point.name], is_contact_check=is_contact_check)

    def on_point(point: SweepPoint, _cause: str) -> None:
        commands.pass_on_pause()
        control.tell(outcome=asdict(sweep.outcomes_of([point])[0]), point=numbers[point.name])

    control.tell(outcomes=asdict(sweep.outcomes()))
    run = sweep.carry_out(control, on_point, on_run=on_run)
    first_cause = next(iter(sweep.causes.values()), "") if run.status == "failed" else ""
    control.tell(outcomes=asdict(sweep.outcomes()))
    control.tell(status=run.status, cause=f"{run.cause} {first_cause}".strip())


def main(news: Path) -> None:
    """Carry out the batch that the first line of the file `news` describes, and add its progress to that file."""
    task = json.loads(news.read_bytes().partition(b"\n")[0])
    commands = _Commands(control := _ReportingControl(news))
    try:
        with (
            FileLock(sidecar_path(news, "lock")),  # tells a later window that this process is still there
            control.on_signals(),
            listen_for_commands(news, commands, commands.pass_on_pause),
        ):
            control.tell(begun=True)
            step = SweepStep.parse(task["step"], "the batch")
            sweep = step.sweep(Path(task["folder"]), jobs=1, again=task["again"])
            with sweep.opened():
                _carry_out(sweep, control, commands)
    except (LabrcError, OSError, KeyboardInterrupt) as error:
        sys.exit(f"labrc: {explain(error)}")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
