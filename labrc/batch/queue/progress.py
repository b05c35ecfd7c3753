"""How far a queue has come, kept on disk so that it goes on from there after a stop or a crash."""

from __future__ import annotations

import hashlib
import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from labrc.batch.queue.steps import QueueStep
from labrc.common.folders import state_folder
from labrc.common.record import CrashSafeRecord


class QueueProgress:
    """The stored progress of the queue in one file. `steps` are in the order in which they are carried out.

    done:        how many steps an earlier start has done. It is 0 if the queue ended, or if one of them has changed.
    is_edited:   whether one of those steps has changed.
    environment: where those steps left the environment of each bench.
    folder:      the folder of the next step, if it is a sweep that has begun; or "".
    """

    def __init__(self, path: Path, steps: Sequence[QueueStep]) -> None:
        self._folder = state_folder() / "queues"
        self._record = CrashSafeRecord(self._folder / _digest("", str(path.resolve())))
        self._digests = list(itertools.accumulate((step.model_dump_json() for step in steps), _digest, initial=""))
        kept = self._record.read()
        self.done: int = kept.get("done", 0)
        self.is_edited = bool(self.done) and not (self.done < len(steps) and self._digests[self.done] == kept["steps"])
        if self.is_edited:
            self.done, kept = 0, {}
        self.environment: dict[str, Any] = kept.get("environment", {})
        self.folder: str = kept.get("folder", "") if kept.get("next") == self._digests[self.done + 1] else ""

    def note(self, done: int, environment: Mapping[str, Any], folder: str = "") -> None:
        self._folder.mkdir(exist_ok=True)
        begun = {"folder": folder, "next": self._digests[done + 1]} if folder else {}
        self._record.try_write({"done": done, "steps": self._digests[done], "environment": environment, **begun})


def _digest(before: str, text: str) -> str:
    return hashlib.sha256((before + text).encode(errors="replace")).hexdigest()[:24]
