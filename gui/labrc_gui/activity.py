"""A run in a process of its own, as the window sees it: through its journal and its control file."""

from __future__ import annotations

import json
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from labrc.common import state_folder
from labrc.errors import Refused
from labrc.hardware import start_detached
from labrc.procedure import RemoteCommand, send_command
from labrc.runfile import Run, open_run, sidecar_path

STARTUP_SECONDS = 20.0  # how long a run that an earlier window started may take to write its file


def in_shot(run: Run) -> bool:
    """Whether a shot has begun and not ended, so that the outputs may be away from rest."""
    if run.status != "running" or "steps" not in run.tables or not run.table("steps").rows:
        return False
    return bool(run.table("steps").read("shot", -1)[0] >= run.table("shots").rows)


class Activity:
    """The window's view of one run, which goes on in another process.

    Nothing that the window does or fails to do can hold the run up. `status` is "" until the run has ended.
    """

    def __init__(self, path: Path, *, started: float = 0.0) -> None:
        self.path, self.started = path, started
        self.run: Run | None = None
        self.process: subprocess.Popen[bytes] | None = None
        self.status = self.cause = ""
        self.stopping = False
        self.pause_wanted = False
        self._told = False
        self._messages = state_folder() / f"{path.name}.txt"
        self._pace = (0.0, 0.0)  # the share done, and the seconds that it took, while this window watched
        self._last_progress: tuple[float, float] | None = None  # the share done, and when that was seen

    @classmethod
    def launch(cls, path: Path, arguments: Sequence[str]) -> Self:
        """Start Python with these arguments, detached, so that it outlives the window and its terminal."""
        activity = cls(path, started=time.time())
        with activity._messages.open("wb") as messages:  # not a pipe, which a frozen window would let fill up
            streams = {"stdin": subprocess.DEVNULL, "stdout": subprocess.DEVNULL, "stderr": messages}
            activity.process = start_detached([sys.executable, "-P", *arguments], **streams)
        return activity

    @property
    def prompt(self) -> dict[str, Any] | None:
        """What the operator is being asked."""
        return self.run.facts.get("prompt") if self.run and not self.stopping else None

    @property
    def paused(self) -> bool:
        return bool(self.run and self.run.state == "paused")

    @property
    def is_connection(self) -> bool:
        """Whether it is a run of `labrc.connect`, which takes commands only from the program that opened it."""
        return bool(self.run and self.run.status == "running" and self.run.procedure == "connect")

    @property
    def can_pause(self) -> bool:
        """Whether the run can pause now. An ordinary PyMeasure procedure cannot: it has no shots to wait between."""
        steered = not (self.stopping or self.is_connection)
        return bool(self.run and self.run.status == "running" and self.run.facts.get("bench") and steered)

    @property
    def progress(self) -> float:
        return float(self.run.facts.get("progress", 0.0)) if self.run else 0.0

    @property
    def seconds_left(self) -> float | None:
        """An estimate of the seconds that the run still needs, or None if there is none.

        It comes from the pace so far. Until that is known, it comes from the plan, which only hardware keeps to.
        """
        done, seconds = self._pace
        if done >= 0.01 and seconds >= 1.0:
            return (1 - self.progress) * seconds / done
        planned = self._planned_seconds()
        return (1 - self.progress) * planned if planned else None

    def send(self, command: RemoteCommand, text: str = "") -> bool:
        if command in ("pause", "continue"):
            self.pause_wanted = command == "pause"
        with suppress(OSError):
            return send_command(self.path, command, text)
        return False

    def stop(self) -> None:
        self._told = self.send("stop")
        self.stopping = self._told or not self.is_connection
        if self.process and not self._told and not self._has_begun():
            self.process.terminate()  # it is still loading, and has opened nothing

    def poll(self) -> bool:
        """Read what the run has written since the last call. True if there is anything new, or if it has ended."""
        exited = self.process is not None and self.process.poll() is not None
        if self.stopping and not self._told:
            self._told = self.send("stop")
        news = self._read()
        if self.run:
            self._time()
            if self.run.status != "running" and (exited or not self.process):
                self._end(self.run.status, self.run.cause)
        elif exited or (not self.process and time.time() > self.started + STARTUP_SECONDS):
            self._end_with_no_run()
        return news or bool(self.status)

    def _planned_seconds(self) -> float | None:
        return self.run.facts.get("planned", {}).get("seconds") if self.run and not self.run.simulated else None

    def _has_begun(self) -> bool:
        return sidecar_path(self.path, "journal").exists() or self.path.exists()

    def _read(self) -> bool:
        try:
            if self.run:
                return self.run.refresh()
            self.run = open_run(self.path, repair=False) if self._has_begun() else None
        except Refused:  # its first record is not there yet, or it was refused and has removed its file
            self.run = None
        return self.run is not None

    def _time(self) -> None:
        now, last = (self.progress, time.monotonic()), self._last_progress
        if last and now[0] > last[0]:
            self._pace = (self._pace[0] + now[0] - last[0], self._pace[1] + now[1] - last[1])
        if not last or now[0] != last[0] or self.paused or self.prompt:
            self._last_progress = now

    def _end_with_no_run(self) -> None:
        if self.stopping:
            self._end("aborted", "Stopped by the operator.")
            return
        said = self._messages.read_text(errors="replace")[-4000:].strip() if self._messages.exists() else ""
        _, refused, reason = said.rpartition("labrc: ")
        self._end("refused" if refused else "failed", reason[-600:] or "Its process ended without a word.")

    def _end(self, status: str, cause: str) -> None:
        self.status, self.cause = status, cause
        with suppress(OSError):
            self._messages.unlink()


class BenchCheck(Activity):
    """The window's view of a bench check, which `labrc_gui.checking` carries out in its own process.

    Its file holds any request to the operator, and at the end the findings.
    """

    report: dict[str, Any] = {}

    @property
    def prompt(self) -> dict[str, Any] | None:
        return None if self.stopping else self.report.get("prompt")

    def _has_begun(self) -> bool:
        return self.path.exists()

    def _read(self) -> bool:
        known = self.report
        with suppress(OSError, ValueError):
            self.report = json.loads(self.path.read_bytes())
        return self.report != known

    def _end_with_no_run(self) -> None:
        if "findings" not in self.report:
            super()._end_with_no_run()
        elif problems := [finding for finding in self.report["findings"] if finding["verdict"] == "problem"]:
            self._end("failed", f"{problems[0]['subject']}: {problems[0]['text']}")
        else:
            self._end("finished", "")
        with suppress(OSError):
            self.path.unlink()
