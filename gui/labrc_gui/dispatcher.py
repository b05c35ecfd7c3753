"""What the window has under way: one activity at a time, and the queue behind it. It holds no widget."""

from __future__ import annotations

import json
import math
import os
import time
import uuid
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from PyQt5.QtCore import QObject, QTimer, pyqtSignal

from labrc.batch import MOST_QUEUE_RUNS, Ask, QueueStep, Repeat, RunStep, SweepStep, Wait, repeat_counts, take_next_step
from labrc.bench import BenchFile
from labrc.commands import run_arguments
from labrc.common import state_folder
from labrc.errors import Refused, explain
from labrc.runfile import Run, new_run_path
from labrc_gui.activity import Activity, BenchCheck
from labrc_gui.batch_activity import BatchActivity
from labrc_gui.entry import BY_HAND, Entry, Kind, kind_of
from labrc_gui.preferences import Preferences
from labrc_gui.queue_benches import QueueReservation, refuse_unless_at_rest
from labrc_gui.repeats import sizes_of_repeats

__all__ = ["BY_HAND", "Dispatcher", "Entry", "Kind", "kind_of"]

TICK_MS = 100
SAMPLED_TICK_MS = 15  # so that each block of samples is drawn as it arrives
MOST_DONE = 1000
MOST_REMEMBERED = 20  # how many of the steps that are done are stored for the next window


class Dispatcher(QObject):
    """Starts the steps of the queue one at a time, and follows the one that is under way.

    The signal `changed` means that the queue or the present step has changed, `ticked` that time has passed, and
    `grown` that there is new data.
    """

    changed = pyqtSignal()
    ticked = pyqtSignal()
    grown = pyqtSignal()
    stopped = pyqtSignal()  # Stop was pressed
    ended = pyqtSignal(object, object)  # the entry and its activity

    def __init__(self, preferences: Preferences, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self.preferences = preferences
        self.done: list[Entry] = []
        self.current: Entry | None = None
        self.pending: list[Entry] = []
        self.going = False  # whether the next step starts when this one ends
        self.editing: Entry | None = None  # a waiting step that is open in a dialog, and so does not start
        self.activity: Activity | None = None
        self.run: Run | None = None  # the present run, or else the last one
        self.wait_ends = 0.0
        self._reservation = QueueReservation()  # of the queue's hardware, for as long as the queue is going
        self._cutting_in: Entry | None = None  # starts once the present step has been broken off
        self._timer = QTimer(self)
        self._timer.timeout.connect(self.tick)

    def restore(self) -> None:
        """Take up the run and the queue that an earlier window left. That queue waits for the operator to start it."""
        with suppress(Refused, KeyError, TypeError):
            if self.preferences.first:
                self.pending = [Entry.from_json(fields) for fields in self.preferences.get("queue", [])]
                self.done = [Entry.from_json(fields) for fields in self.preferences.get("done", [])]
            if left := self.preferences.get("current", {}):
                entry = Entry.from_json(left)
                kind = BatchActivity if entry.is_batch else Activity
                self._begin(entry, lambda: kind(Path(left.get("followed", left["path"])), started=left["started"]))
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
        """Run this entry now, ahead of the queue. Any `words` are the arguments for `labrc`, in place of its own.

        What is added to an empty queue meanwhile follows it, unless it is to run `alone`.
        """
        if not self.current:
            self.going = not (self.pending or alone)
            self._run(entry, words)

    @property
    def waits_for_probes(self) -> bool:
        """Whether the queue or a batch is at rest with a request, which can be broken off and asked again."""
        prompt = self.prompt or {}
        return bool(prompt.get("from_queue") or prompt.get("device"))

    def cut_in(self, entry: Entry) -> None:
        """Run this alone while the probes are being moved. The step that asked goes back to the head of the queue."""
        if not self.current:
            self.start(entry, alone=True)
        elif self.waits_for_probes:
            self.going, self._cutting_in = False, entry
            self._break_off()

    def resume(self, entry: Entry) -> None:
        """Carry on a step that was cut short, and then the queue."""
        if entry.can_resume and not self.current:
            self.pending[:0] = self._return_of_probes(entry)
            self.pending[:0] = self._continuation(entry)
            self.set_going(True)

    def measure_again(self, batch: Entry, devices: Sequence[str]) -> None:
        """Measure these devices of a batch again, now and in the same folder.

        The batch then goes on with any devices that it has not come to.
        """
        if not self.current:
            self.pending[:0] = self._return_of_probes(batch)
            self.start(replace(self._continuation(batch)[-1], again=tuple(devices)))

    def edit(self, entry: Entry | None) -> None:
        """Keep this waiting step from starting, until this is called with None."""
        self.editing = entry
        self._advance()

    def swap(self, old: Entry, new: Entry) -> None:
        """Put the edited step `new` in the place of `old`. If `old` has left the queue, `new` goes to the end."""
        entries = [new if entry is old else entry for entry in self.pending]
        self.set_pending(entries if new in entries else [*entries, new])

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
        self.going, self._cutting_in = False, None
        self.stopped.emit()
        self._break_off()

    def set_going(self, going: bool) -> None:
        self.going = going
        self._advance()

    def set_pending(self, entries: Sequence[Entry]) -> None:
        if sum(repeat_counts([entry.step for entry in entries])) > MOST_QUEUE_RUNS:
            raise Refused(f"A queue holds at most {MOST_QUEUE_RUNS:,} steps, with its repeats. Add fewer.")
        # A queue that was started on a simulation is held once a step on hardware is added to it.
        was_real = any(entry and entry.is_real for entry in (self.current, *self.pending))
        self.going &= was_real or not any(entry.is_real for entry in entries)
        self.pending = list(entries)
        self._announce()

    def rearrange(self, entries: Sequence[Entry], moved: Collection[Entry] = ()) -> None:
        """Set the waiting steps after some were added, removed or `moved`, so that each repeat keeps its own steps.

        A repeat also takes in what is put among them, and it goes when none of them is left.
        """
        before = {entry: entry.step for entry in self.pending}
        sizes = sizes_of_repeats(self.pending, entries, moved)
        for entry, size in sizes.items():
            entry.step = entry.step.model_copy(update={"steps": size}) if size else entry.step
        try:
            self.set_pending([entry for entry in entries if sizes.get(entry) != 0 or entry in moved])
        except Refused:
            for entry in sizes:
                entry.step = before[entry]
            raise

    def clear_done(self) -> None:
        self.done.clear()
        self._announce()

    def tick(self) -> None:
        """Poll the present step, finish it if it has ended, and choose when to poll next. The timer calls this."""
        began = time.monotonic()
        if activity := self.activity:
            has_grown = activity.poll()
            if isinstance(activity, BatchActivity) and activity.outcomes and self.current:
                self.current.outcomes = activity.outcomes
            if has_grown:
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
        self._reservation.end()

    def _break_off(self) -> None:
        if self.activity:
            self.activity.stop()
        elif self.current:
            self.pending[:0] = self._unanswered()
            self._finish("aborted", "")
        self._announce()

    def _continuation(self, entry: Entry) -> list[Entry]:
        """The steps that carry this one on. If the probes may have been moved since, the operator is asked first."""
        steps = [replace(entry, status="", cause="", path=None, resumes=entry.path, again=(), can_resume=False)]
        if self._probes_moved_since(entry) and not entry.moves_probes:
            steps.insert(0, Entry(Ask(ask=f"Put the probes back where they were for {_with_sample(entry)}.")))
        entry.can_resume = False
        if entry.is_batch:  # it is the same batch that goes on, so it has only one line
            self.done.remove(entry)
        return steps

    def _probes_moved_since(self, entry: Entry) -> bool:
        later = self.done[self.done.index(entry) + 1 :]
        return entry.kind != "simulated" and any(each.moves_probes for each in later)

    def _return_of_probes(self, entry: Entry) -> list[Entry]:
        """The request that has to follow if this step is carried on, as a list of one new entry or none.

        Going back to a step takes the probes off the device that the next run in the queue is meant for.
        """
        waiting = next((each for each in self.pending if each.kind != "simulated"), None)
        if not (waiting and self._probes_moved_since(entry)) or waiting.moves_probes:
            return []
        text = f"Return the probes to where they were before you went back to {_with_sample(entry)}."
        return [Entry(Ask(ask=f"{text} Next is {_with_sample(waiting)}."))]

    def _unanswered(self) -> list[Entry]:
        """The request that the queue is making now, as a list of one new entry or none, to be queued again.

        A request that is broken off comes again, so that no run starts with the probes where they were.
        """
        return [Entry(self.current.step)] if self.current and isinstance(self.current.step, Ask) else []

    def _run(self, entry: Entry, words: Sequence[str] = ()) -> None:
        step = entry.step
        assert isinstance(step, RunStep)

        def launch() -> Activity:
            # A queue is kept for days, and its bench file is read only now.
            if entry.kind == "simulated" and step.bench and not BenchFile.load(step.bench).simulated:
                raise Refused(f"{step.bench} was simulated when this run was queued, and is now hardware. Add it anew.")
            if isinstance(step, SweepStep):
                entry.path = entry.resumes or step.new_folder()
                return BatchActivity.begin(step, entry.path, entry.again)
            path = new_run_path(step.out + os.sep, Path(step.title).stem, step.sample).absolute()
            arguments = words or (_resume_arguments(entry) if entry.resumes else run_arguments(step))
            return Activity.launch(path, ["-m", "labrc", *arguments, "--out", str(path), "--remote"])

        self._begin(entry, launch)

    def _begin(self, entry: Entry, launch: Callable[[], Activity | None]) -> None:
        self.current, entry.status = entry, "running"
        self._timer.start(TICK_MS)
        try:
            self.activity = launch()
        except (OSError, ValueError) as error:
            self.going = False
            self.pending[:0] = self._unanswered()
            self._finish("refused", explain(error))
            return
        if self.activity and not isinstance(self.activity, BenchCheck):
            entry.path, self.run = entry.path if entry.is_batch else self.activity.path, None
            self.grown.emit()
        self._announce()

    def _finish(self, status: str, cause: str) -> None:
        entry, activity, self.current, self.activity = self.current, self.activity, None, None
        assert entry
        self._timer.stop()
        entry.status, entry.cause = status, cause
        if activity and not entry.is_batch:
            entry.path, entry.seconds = (entry.path, activity.run.bench_seconds) if activity.run else (None, 0.0)
        entry.can_resume = status != "finished" and _can_be_carried_on(entry, activity)
        if entry.can_resume:
            entry.path = entry.path or entry.resumes  # a resume that was refused can be tried again
        self.done = [*self.done[1 - MOST_DONE :], entry]
        # A pause that came too late for its run holds the next one back.
        is_held = status == "aborted" or bool(activity and activity.pause_wanted)
        if is_held or (status != "finished" and entry.kind != "simulated"):
            self.going = False
        cutting_in, self._cutting_in = self._cutting_in, None
        if cutting_in and status == "aborted":
            self.pending[:0] = self._continuation(entry) if entry.can_resume else []
            return self.start(cutting_in, alone=True)
        self.ended.emit(entry, activity)
        return self._advance()

    def _advance(self) -> None:
        if self.going and not self.current and not self._is_edit_next():
            entry = take_next_step(self.pending, lambda each: each.step, _repeated)
            self._reservation.add([entry, *self.pending] if entry and self.pending else [])
            if entry is None:
                self.going = False
            elif isinstance(entry.step, Wait | Ask):
                self.wait_ends = time.monotonic() + entry.step.wait if isinstance(entry.step, Wait) else math.inf
                return self._begin(entry, lambda: self._require_rest() if isinstance(entry.step, Ask) else None)
            else:
                return self._run(entry)
        return self._announce()

    def _require_rest(self) -> None:
        refuse_unless_at_rest([*self.done[-1:], *self.pending])

    def _is_edit_next(self) -> bool:
        """Whether the queue must wait because the next step is being edited.

        A repeat copies its steps when the first of them comes up, so a queue with a repeat waits for any edit.
        """
        is_repeated = any(isinstance(entry.step, Repeat) for entry in self.pending)
        return self.editing in (self.pending if is_repeated else self.pending[:1])

    def _announce(self) -> None:
        """Store the queue for the next window and emit `changed`. If nothing is going, also end the reservation."""
        if not (self.going or self.current):
            self._reservation.end()
        left = {}
        if self.current and self.current.path and self.activity:
            left = self.current.to_json() | {"followed": str(self.activity.path), "started": self.activity.started}
        kept = [entry for entry in self.done if entry.can_resume or entry.is_batch or entry.moves_probes]
        self.preferences.set(
            current=left,
            queue=[entry.to_json() for entry in (*self._unanswered(), *self.pending)],
            done=[entry.to_json() for entry in kept[-MOST_REMEMBERED:]],
        )
        self.changed.emit()


def _with_sample(entry: Entry) -> str:
    assert isinstance(entry.step, RunStep)
    return f"{entry.title} on {entry.step.sample}" if entry.step.sample else entry.title


def _repeated(entry: Entry, step: QueueStep) -> Entry:
    return replace(entry, step=step, resumes=None, again=())


def _can_be_carried_on(entry: Entry, activity: Activity | None) -> bool:
    """Whether a step that was cut short can be resumed.

    A batch always can, since it measures what it lacks. A run needs a file that says how it was made, and on hardware
    also its bench.
    """
    if entry.is_batch or entry.resumes:
        return True
    if not (activity and activity.run and isinstance(entry.step, RunStep)) or entry.is_by_hand or entry.kind == "own":
        return False
    facts = activity.run.facts
    return bool(facts.get("bench_file") and facts.get("origin") and (entry.step.bench or entry.kind != "hardware"))


def _resume_arguments(entry: Entry) -> list[str]:
    """The arguments for `labrc` that resume this entry's run.

    The bench and the procedure are those that the operator queued, never those that the run file names.
    """
    step = entry.step
    assert isinstance(step, RunStep)
    bench = ["--bench", str(step.bench)] if entry.kind == "hardware" else []
    return ["resume", str(entry.resumes), *bench, *["--procedure", step.run] * (".py" in step.run.lower())]
