"""Carrying a job out: the run file, the bench, the procedure, and the true status at the end."""

from __future__ import annotations

import logging
import shutil
import traceback
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from labrc.bench.bench_file import BenchFile
from labrc.bench.control import AT_ONCE, Control, ask_at_terminal
from labrc.errors import DeviceChanged, InstrumentError, LabrcError, Refused, explain
from labrc.procedure.catalogue import source_of
from labrc.procedure.job import Job
from labrc.procedure.remote_control import listen_for_commands
from labrc.runfile.paths import new_run_path
from labrc.runfile.recording import Recording
from labrc.runfile.run import Run, open_run
from labrc.runfile.writer import RunWriter

log = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = 60.0  # for so long, no signal interrupts a procedure's shutdown()


class Runner:
    """One run of a job. It leaves signals alone, so it works in any thread; `control` stops and pauses it.

    `on_progress` is called from another thread with the share done.
    """

    def __init__(
        self,
        job: Job,
        out: str | Path | None = None,
        *,
        control: Control | None = None,
        pace: float | None = None,
        on_progress: Callable[[float], None] = lambda _: None,
    ) -> None:
        self.job, self.control, self.on_progress = job, control or Control(), on_progress
        self.path = new_run_path(out, job.name, job.sample)
        self._first_path = self.path.absolute()
        self.status = "refused"  # until there is a run file worth keeping
        self.on_record: Callable[[str, Mapping[str, Any]], None] | None = None
        self._published = (0.0, False)
        self._aftermath = ""
        job.bench.control, job.bench.pace = self.control, pace
        job.bench.planned = dict(job.estimate.spans)
        job.bench.rack.owner = f"{job.name}, writing {self.path.absolute()}"

    def execute(self) -> Run:
        """Run to the end. Whatever stops it is raised again, once the outputs rest and the file is closed."""
        job = self.job
        with self.control.interruptible(AT_ONCE):
            job.prepare()
        self._check_room()
        writer = RunWriter(self.path, job.facts())
        recording: Recording | None = None
        try:
            tables = {name: table.units for name, table in job.procedure.tables().items()}
            recording = job.procedure._recording = Recording(writer, tables, job.procedure.results)
            recording.on_record, job.bench.recorder = self.on_record, recording.recorder
            self._perform(recording)
        except BaseException as error:
            self._end_early(writer, recording, error)
            raise
        self._close(writer, "finished")
        self.on_progress(1.0)
        return open_run(self.path)

    def _perform(self, recording: Recording) -> None:
        procedure = self.job.procedure
        if code := source_of(self.job.kind):
            recording.store(code)
        for loaded in procedure._input_files.loaded.values():
            recording.note_input(loaded)
        listening = listen_for_commands(lambda: recording.writer.path, self.control, lambda: self._publish(recording))
        with ExitStack() as stack:
            stack.enter_context(listening)
            stack.enter_context(recording.capturing_log())
            stack.enter_context(self.job.bench)
            try:
                with self.control.interruptible(procedure._patience):
                    procedure.startup()
                    procedure.evaluate_metadata()
                    if metadata := procedure.metadata_objects():
                        recording.writer.update(metadata={name: str(value) for name, value in metadata.items()})
                    procedure.execute()
            except BaseException:
                self._shut_down(after_error=True)
                raise
            self._shut_down(after_error=False)
        self.control.paused = False
        self.control.checkpoint()

    def _shut_down(self, *, after_error: bool) -> None:
        """It may be ramping the procedure's own instruments. An error in it does not hide the one that led to it."""
        try:
            with self.control.interruptible(self.control.seconds_stopped + _SHUTDOWN_SECONDS):
                self.job.procedure.shutdown()
        except BaseException as error:
            self._aftermath = f" Its shutdown() did not finish, so check any outputs of its own: {explain(error)}"
            log.warning(self._aftermath.strip())
            if not after_error:
                self._aftermath = " That was in its shutdown(), so check any outputs of its own."
                raise

    def _end_early(self, writer: RunWriter, recording: Recording | None, error: BaseException) -> None:
        recorded = recording and not self.job.source and any(table.rows for table in recording.tables.values())
        if isinstance(error, Refused | InstrumentError) and not (self.job.bench.applied or recorded):
            writer.discard()
            return
        self.status = "aborted" if isinstance(error, KeyboardInterrupt) else "failed"
        if recording and self.status == "failed":
            with suppress(OSError):
                if isinstance(error, DeviceChanged):
                    recording.recorder.event("unsound", since=error.sound_until)
                expected = isinstance(error, LabrcError | OSError)
                recording.log("ERROR", explain(error) if expected else "".join(traceback.format_exception(error)))
        self._close(writer, self.status, explain(error) + self._aftermath)
        error.add_note(f"The run is stored as {self.status} in {self.path}.")

    def _close(self, writer: RunWriter, status: str, cause: str = "") -> None:
        self.status = status
        try:
            writer.close(status, cause)
        except OSError:  # a record was lost, so it is stored as failed
            self.status = "failed"
            raise
        finally:
            if writer.path != self._first_path:
                self.path = writer.path

    def _check_room(self) -> None:
        """The journal and the file stand side by side until the run ends."""
        folder = next(folder for folder in self.path.absolute().parents if folder.exists())
        needed, free = 2 * self.job.estimate.file_bytes, shutil.disk_usage(folder).free
        if needed > free and not self.job.estimate.search:
            raise Refused(
                f"This run needs {needed / 1e6:,.1f} MB in {folder}, and {free / 1e6:,.1f} MB are free. "
                "Free some space, or choose another folder with --out."
            )

    def _publish(self, recording: Recording) -> None:
        fraction = recording.fraction
        if fraction is None:
            fraction = recording.recorder.seconds / (self.job.estimate.seconds or 1.0)
        state = (round(min(max(fraction, 0.0), 0.999), 3), self.control.paused)
        if state != self._published:
            self._published = state
            self.on_progress(state[0])
            recording.writer.update(progress=state[0], paused=state[1])


def run(
    procedure: str | Path | type,
    /,
    *,
    bench: str | Path | BenchFile | None = None,
    out: str | Path | None = None,
    seed: int | None = None,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    wiring: str | None = None,
    sample: str = "",
    note: str = "",
    ask: Callable[[str], str] = ask_at_terminal,
    **parameters: Any,
) -> Run:
    """Run a procedure to its end, and return its run file.

    It raises `Refused` if nothing was applied. Any other exception, and `Aborted` after Ctrl-C, comes once the outputs
    are at rest and the file holds the cause.
    """
    job = Job(
        procedure, parameters, bench=bench, seed=seed, sim=sim, emulate=emulate, wiring=wiring, sample=sample, note=note
    )
    return run_job(job, out, ask)


def run_job(job: Job, out: str | Path | None, ask: Callable[[str], str] = ask_at_terminal) -> Run:
    control = Control(ask)
    with control.on_signals():
        return Runner(job, out, control=control).execute()
