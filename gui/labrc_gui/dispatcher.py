"""What the window has under way: one activity at a time, and the queue behind it. It holds no widget."""

from __future__ import annotations

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from labrc.batch import MOST_QUEUE_RUNS, Ask, QueueStep, Repeat, RunStep, Wait, repeat_counts, take_next_step
from labrc.bench import BenchFile
from labrc.commands import run_arguments
from labrc.common import state_folder
from labrc.errors import Refused, explain
from labrc.runfile import Run, new_run_path
from labrc_gui.activity import Activity, BenchCheck
from labrc_gui.preferences import Preferences

if TYPE_CHECKING:
    from labrc.hardware import Reservation

# "own" is an ordinary PyMeasure procedure, with its own instruments.
Kind = Literal["simulated", "emulated", "hardware", "own"]
TICK_MS = 100
SAMPLED_TICK_MS = 15  # so that each block of samples is drawn as it arrives
MOST_DONE = 1000
BY_HAND = str(Path(__file__).with_name("by_hand.py"))


def kind_of(run: Run) -> Kind:
    if run.simulated:
        return "emulated" if run.facts.get("emulated") else "simulated"
    return "hardware" if run.facts.get("bench") else "own"


@dataclass(eq=False)
class Entry:
    """A step with what its check found, and later with how it went."""

    step: QueueStep
    kind: Kind = "simulated"
    bench: str = ""
    seconds: float = 0.0
    status: str = ""
    cause: str = ""
    path: Path | None = None

    @property
    def is_real(self) -> bool:
        return self.kind in ("hardware", "own")

    @property
    def title(self) -> str:
        return "set and read" if isinstance(self.step, RunStep) and self.step.run == BY_HAND else self.step.title

    def to_json(self) -> dict[str, Any]:
        return {
            "step": self.step.model_dump(mode="json"),
            "kind": self.kind,
            "bench": self.bench,
            "seconds": self.seconds,
        }

    @staticmethod
    def from_json(fields: dict[str, Any]) -> Entry:
        step = fields["step"]
        kind = RunStep if "run" in step else Wait if "wait" in step else Ask if "ask" in step else Repeat
        return Entry(kind.parse(step, "the stored queue"), fields["kind"], fields["bench"], fields["seconds"])


class Dispatcher(QObject):
    """`changed` is about the queue and what is under way, `ticked` about time passing and `grown` about new data."""

    changed = pyqtSignal()
    ticked = pyqtSignal()
    grown = pyqtSignal()
    ended = pyqtSignal(object, object)  # the entry and its activity

    def __init__(self, preferences: Preferences, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.preferences = preferences
        self.done: list[Entry] = []
        self.current: Entry | None = None
        self.pending: list[Entry] = []
        self.going = False  # whether the next step starts when this one ends
        self.activity: Activity | None = None
        self.run: Run | None = None  # the present run, or else the last one
        self.wait_ends = 0.0
        self._reservation: Reservation | None = None  # of the queue's hardware, for as long as the queue is going
        self._timer = QTimer(self)
        self._timer.timeout.connect(self.tick)

    def restore(self) -> None:
        """Find again what an earlier window left. Its queue waits for the operator."""
        with suppress(Refused, KeyError, TypeError):
            if self.preferences.first:
                self.pending = [Entry.from_json(fields) for fields in self.preferences.get("queue", [])]
            if left := self.preferences.get("current", {}):
                self._begin(Entry.from_json(left), lambda: Activity(Path(left["path"]), started=left["started"]))
        self._announce()

    @property
    def seconds_queued(self) -> float:
        times = repeat_counts([entry.step for entry in self.pending])
        return sum(entry.seconds * multiple for entry, multiple in zip(self.pending, times, strict=True))

    @property
    def prompt(self) -> dict[str, Any] | None:
        """What the present run, or the queue itself, asks of the operator."""
        if self.current and isinstance(self.current.step, Ask):
            return {"text": self.current.step.ask, "from_queue": True}
        return self.activity.prompt if self.activity else None

    def answer(self, text: str) -> None:
        if self.activity and self.prompt:
            self.activity.send("answer", text)
        elif self.prompt:
            self._finish("finished", "")

    def start(self, entry: Entry, words: Sequence[str] = (), *, alone: bool = False) -> None:
        """Run this now, ahead of the queue. `words` take the place of its `labrc run` line.

        What is added to an empty queue meanwhile follows it, unless it is to run `alone`.
        """
        if not self.current:
            self.going = not (self.pending or alone)
            self._run(entry, words)

    def follow(self, run: Run) -> None:
        """Watch and steer a run that something else started."""
        if not self.current:
            entry = Entry(RunStep(run=run.procedure), kind_of(run), run.facts.get("bench", ""))
            self._begin(entry, lambda: Activity(run.path))

    def check_bench(self, entry: Entry, **settings: Any) -> None:
        path = state_folder() / f"check-{uuid.uuid4().hex[:8]}.json"
        if not self.current:
            arguments = ["-m", "labrc_gui.checking", str(path), json.dumps(settings)]
            self._begin(entry, lambda: BenchCheck.launch(path, arguments))

    def stop(self) -> None:
        """Bring the outputs to rest, and hold the queue."""
        self.going = False
        if self.activity:
            self.activity.stop()
        elif self.current:
            self.pending[:0] = self._unanswered()
            self._finish("aborted", "")
        self._announce()

    def set_going(self, going: bool) -> None:
        self.going = going
        self._advance()

    def set_pending(self, entries: Sequence[Entry]) -> None:
        if sum(repeat_counts([entry.step for entry in entries])) > MOST_QUEUE_RUNS:
            raise Refused(f"A queue holds at most {MOST_QUEUE_RUNS:,} steps, with its repeats. Add fewer.")
        # A queue that was started on a simulation does not slide onto hardware.
        was_real = any(entry and entry.is_real for entry in (self.current, *self.pending))
        self.going &= was_real or not any(entry.is_real for entry in entries)
        self.pending = list(entries)
        self._announce()

    def clear_done(self) -> None:
        self.done.clear()
        self._announce()

    def tick(self) -> None:
        began = time.monotonic()
        if activity := self.activity:
            if activity.poll():
                self.run = activity.run or (self.run if isinstance(activity, BenchCheck) else None)
                self.grown.emit()
            if activity.status:
                self._finish(activity.status, activity.cause)
        elif self.current and time.monotonic() >= self.wait_ends:
            self._finish("finished", "")
        self.ticked.emit()
        # However much there is to draw, most of the time stays free for the operator.
        least = SAMPLED_TICK_MS if self.run and "blocks" in self.run.tables else TICK_MS
        self._timer.setInterval(max(least, min(2000, int(2000 * (time.monotonic() - began)))))

    def close(self) -> None:
        self._timer.stop()
        self._end_reservation()

    def _unanswered(self) -> list[Entry]:
        """A request that is broken off comes again, so that no run starts with the probes where they were."""
        return [Entry(self.current.step)] if self.current and isinstance(self.current.step, Ask) else []

    def _reserve(self, entries: Sequence[Entry]) -> None:
        """So that no other program drives the sample during a wait. A run that cannot have its bench says so itself."""
        steps = [entry.step for entry in entries if entry.kind in ("hardware", "emulated")]
        for bench, emulate in {(step.bench, step.emulate) for step in steps if isinstance(step, RunStep)}:
            from labrc.hardware import Reservation
            from labrc_gui.checks import ownership_of

            self._reservation = self._reservation or Reservation("the queue of a labrc window")
            with suppress(Refused, OSError):
                self._reservation.add(ownership_of(BenchFile.load(str(bench)), emulate=emulate))

    def _end_reservation(self) -> None:
        if self._reservation:
            self._reservation.end()

    def _run(self, entry: Entry, words: Sequence[str] = ()) -> None:
        step = entry.step
        assert isinstance(step, RunStep)

        def launch() -> Activity:
            # A queue is kept for days, and its bench file is read only now.
            if entry.kind == "simulated" and step.bench and not BenchFile.load(step.bench).simulated:
                raise Refused(f"{step.bench} was simulated when this run was queued, and is now hardware. Add it anew.")
            path = new_run_path(step.out + os.sep, Path(step.title).stem, step.sample).absolute()
            return Activity.launch(
                path, ["-m", "labrc", *(words or run_arguments(step)), "--out", str(path), "--remote"]
            )

        self._begin(entry, launch)

    def _begin(self, entry: Entry, launch: Callable[[], Activity] | None) -> None:
        self.current, entry.status = entry, "running"
        self._timer.start(TICK_MS)
        try:
            self.activity = launch() if launch else None
        except (OSError, ValueError) as error:
            self.going = False
            self._finish("refused", explain(error))
            return
        if self.activity and not isinstance(self.activity, BenchCheck):
            entry.path, self.run = self.activity.path, None
            self.grown.emit()
        self._announce()

    def _finish(self, status: str, cause: str) -> None:
        entry, activity, self.current, self.activity = self.current, self.activity, None, None
        assert entry
        self._timer.stop()
        entry.status, entry.cause = status, cause
        if activity:
            entry.path, entry.seconds = (entry.path, activity.run.bench_seconds) if activity.run else (None, 0.0)
        self.done = [*self.done[1 - MOST_DONE :], entry]
        if status == "aborted" or (status != "finished" and entry.kind != "simulated"):
            self.going = False
        self.ended.emit(entry, activity)
        self._advance()

    def _advance(self) -> None:
        if self.going and not self.current:
            entry = take_next_step(self.pending, lambda each: each.step, lambda each, step: replace(each, step=step))
            self._reserve([entry, *self.pending] if entry and self.pending else [])
            if entry is None:
                self.going = False
            elif isinstance(entry.step, Wait | Ask):
                self.wait_ends = time.monotonic() + entry.step.wait if isinstance(entry.step, Wait) else math.inf
                return self._begin(entry, None)
            else:
                return self._run(entry)
        return self._announce()

    def _announce(self) -> None:
        if not (self.going or self.current):
            self._end_reservation()
        left = {}
        if self.current and self.current.path and self.activity:
            left = self.current.to_json() | {"path": str(self.current.path), "started": self.activity.started}
        self.preferences.set(current=left, queue=[entry.to_json() for entry in (*self._unanswered(), *self.pending)])
        self.changed.emit()
