"""A batch as the window sees it: through the news that `batch_process` writes, and the journal of its present run."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from labrc.batch import PointOutcome, SweepOutcomes, SweepStep
from labrc.common import state_folder
from labrc.errors import Refused
from labrc.procedure import RemoteCommand
from labrc.runfile import open_run, sidecar_path
from labrc_gui.activity import STARTUP_SECONDS, Activity


class BatchActivity(Activity):
    """The window's view of a batch, which `labrc_gui.batch_process` carries out in its own process.

    `path` is the file to which that process writes its news. `run` is the run that is going, or else the last one.

    outcomes: the batch's points, once its process has listed them.
    revision: a count that goes up with every change to `outcomes` or to `point`.
    point:    the number of the point that is being measured, or whose contact is being checked.
    ended:    how many points have a verdict.
    """

    def __init__(self, path: Path, *, started: float = 0.0) -> None:
        super().__init__(path, started=started)
        self.outcomes: SweepOutcomes | None = None
        self.point: int | None = None
        self.is_contact_check = False
        self.revision = self.ended = 0
        self._latest: dict[str, Any] = {}  # the latest value of each kind of news
        self._read_to = 0
        self._run_path: Path | None = None

    @classmethod
    def begin(cls, step: SweepStep, folder: Path, again: Sequence[str]) -> Activity:
        path = state_folder() / f"batch-{uuid.uuid4().hex[:8]}.jsonl"
        task = {"step": step.model_dump(mode="json"), "folder": str(folder), "again": list(again)}
        path.write_text(json.dumps(task) + "\n", encoding="ascii")
        return cls.launch(path, ["-m", "labrc_gui.batch_process", str(path)])

    @property
    def prompt(self) -> dict[str, Any] | None:
        return None if self.stopping else self._latest.get("prompt")

    @property
    def paused(self) -> bool:
        return bool(self._latest.get("paused"))

    @property
    def can_pause(self) -> bool:
        return bool(self.outcomes) and not self.stopping and (self.paused or not self.prompt)

    @property
    def progress(self) -> float:
        is_measuring = self.point is not None and not self.is_contact_check and self._has_latest_run_open()
        return (
            (self.ended + (super().progress if is_measuring else 0.0)) / len(self.outcomes.points)
            if self.outcomes
            else 0.0
        )

    @property
    def device(self) -> str:
        """The device that the probes are on, or are to be moved to."""
        if self.prompt and "device" in self.prompt:
            return str(self.prompt["device"])
        return self.outcomes.points[self.point].device if self.outcomes and self.point is not None else ""

    def send(self, command: RemoteCommand, text: str = "") -> bool:
        sent = super().send(command, text)
        if sent and command == "answer":  # at once, so that a double click is not taken for two answers
            self._latest["prompt"] = None
        return sent

    def poll(self) -> bool:
        has_gone = self._has_gone()  # before the news is read, so that its last line is not missed
        if self.stopping and not self._told:
            self._told = self.send("stop")
        self._take_news()
        grown = self._read()
        self._time()
        if has_gone:
            self._end_batch()
        return grown or bool(self.status)

    def _planned_seconds(self) -> float | None:
        return None

    def _has_begun(self) -> bool:
        self._take_news()
        return "begun" in self._latest

    def _has_gone(self) -> bool:
        if self.process:
            return self.process.poll() is not None
        if not self._has_begun():
            return time.time() > self.started + STARTUP_SECONDS
        from filelock import FileLock, Timeout

        try:
            with FileLock(sidecar_path(self.path, "lock"), timeout=0):
                return True
        except Timeout:
            return False

    def _take_news(self) -> None:
        with suppress(OSError), self.path.open("rb") as file:
            file.seek(self._read_to)
            *lines, _unfinished = file.read().split(b"\n")
            for line in lines:
                self._read_to += len(line) + 1
                with suppress(ValueError):  # a full disk has cut it short
                    self._apply_news(json.loads(line))

    def _apply_news(self, news: dict[str, Any]) -> None:
        self._latest |= news
        self.revision += 1
        if listed := news.get("outcomes"):
            cells = {name: (column, row) for name, (column, row) in listed["cells"].items()}
            self.outcomes = SweepOutcomes([PointOutcome(**point) for point in listed["points"]], cells)
            self.ended, self.point = self.outcomes.ended, None
        elif "run" in news:
            self._run_path, self.point, self.is_contact_check = (
                Path(news["run"]),
                news["point"],
                news["is_contact_check"],
            )
        elif "outcome" in news and self.outcomes:
            self.ended += self.outcomes.points[news["point"]].verdict == "missing"
            self.outcomes.points[news["point"]], self.point = PointOutcome(**news["outcome"]), None

    def _has_latest_run_open(self) -> bool:
        return bool(self.run and self.run.path == self._run_path)

    def _read(self) -> bool:
        with suppress(Refused):  # the next run's first record is not there yet
            path = self._run_path
            if path and not self._has_latest_run_open() and (sidecar_path(path, "journal").exists() or path.exists()):
                self.run = open_run(path, repair=False)
                return True
        with suppress(Refused):
            return bool(self.run and self.run.refresh())
        return False

    def _end_batch(self) -> None:
        self.point = None
        if "status" in self._latest:
            self._end(self._latest["status"], self._latest["cause"])
        else:
            self._end_with_no_run()
        for path in (self.path, sidecar_path(self.path, "lock"), sidecar_path(self.path, "control")):
            with suppress(OSError):
                path.unlink()
