"""Carrying out a job: create the run file, open the bench, run the procedure, and store how it ended."""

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
from labrc.bench.session import Session
from labrc.errors import DeviceChanged, InstrumentError, LabrcError, Refused, explain, status_after
from labrc.hardware.awake import kept_awake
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
    """Carries out one job. It leaves signals alone, so it works in any thread; `control` stops and pauses it.

    `on_progress` is called from another thread with the share done, and `on_record` with each row or block that the
    procedure records. `slow_motion` slows a simulation to so many seconds of bench time for each real second.
    """

    def __init__(
        self,
        job: Job,
        out: str | Path | None = None,
        *,
        control: Control | None = None,
        slow_motion: float | None = None,
        on_progress: Callable[[float], None] = lambda _: None,
        on_record: Callable[[str, Mapping[str, Any]], None] | None = None,
    ) -> None:
        self.job, self.control, self.on_progress = job, control or Control(), on_progress
        self.path = new_run_path(out, job.name, job.sample)
        self._first_path = self.path.absolute()
        self.status = "refused"  # until there is a run file worth keeping
        self._on_record = on_record
        self._published = (0.0, False)
        self._shutdown_remark = ""
        self._slow_motion = slow_motion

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
            recording = Recording(writer, tables, job.procedure.results, self._on_record)
            self._perform(recording)
        except BaseException as error:
            self._end_early(writer, recording, error)
            raise
        self._close(writer, "finished")
        self.on_progress(1.0)
        return open_run(self.path)

    def _perform(self, recording: Recording) -> None:
        """Open the bench, and call the procedure's `startup`, `execute` and `shutdown` while listening for commands."""
        procedure = self.job.procedure
        if code := source_of(self.job.procedure_class):
            recording.store(code)
        for loaded in procedure._input_files.loaded.values():
            recording.note_input(loaded)
        listening = listen_for_commands(lambda: recording.writer.path, self.control, lambda: self._publish(recording))
        with ExitStack() as stack:
            stack.enter_context(listening)
            stack.enter_context(recording.capturing_log())
            stack.enter_context(procedure.recording_in(recording))
            if self.job.pymeasure_hosted:  # its own instruments are open now, and no guardian looks after them
                stack.enter_context(kept_awake())
            stack.enter_context(self.job.bench.open(self._session(recording)))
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

    def _session(self, recording: Recording) -> Session:
        job = self.job
        owner, planned = f"{job.name}, writing {self.path.absolute()}", dict(job.estimate.spans)
        return Session(recording.recorder, self.control, owner, self._slow_motion, planned, job.procedure.recover_at)

    def _shut_down(self, *, after_error: bool) -> None:
        """Call the procedure's `shutdown`, shielded from Ctrl-C since it may be ramping instruments of its own.

        An error in it does not hide the error that ended the run.
        """
        try:
            with self.control.interruptible(self.control.seconds_stopped + _SHUTDOWN_SECONDS):
                self.job.procedure.shutdown()
        except BaseException as error:
            self._shutdown_remark = f" Its shutdown() did not finish, so check any outputs of its own: {explain(error)}"
            log.warning(self._shutdown_remark.strip())
            if not after_error:
                self._shutdown_remark = " That was in its shutdown(), so check any outputs of its own."
                raise

    def _end_early(self, writer: RunWriter, recording: Recording | None, error: BaseException) -> None:
        """Store the run as failed or aborted, or remove its file if it was refused before anything was applied."""
        recorded = recording and not self.job.source and any(table.rows for table in recording.tables.values())
        if isinstance(error, Refused | InstrumentError) and not (self.job.procedure.may_have_applied or recorded):
            writer.discard()
            return
        self.status = status_after(error)
        if recording and self.status == "failed":
            with suppress(OSError):
                if isinstance(error, DeviceChanged):
                    recording.recorder.event("unsound", since=error.sound_until)
                expected = isinstance(error, LabrcError | OSError)
                recording.log("ERROR", explain(error) if expected else "".join(traceback.format_exception(error)))
        self._close(writer, self.status, explain(error) + self._shutdown_remark)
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
        """Refuse a run that the disk has no room for. It needs twice its size, for the journal and the HDF5 file."""
        folder = next(folder for folder in self.path.absolute().parents if folder.exists())
        needed, free = 2 * self.job.estimate.file_bytes, shutil.disk_usage(folder).free
        if needed > free and not self.job.estimate.search:
            raise Refused(
                f"This run needs {needed / 1e6:,.1f} MB in {folder}, and {free / 1e6:,.1f} MB are free. "
                "Free some space, or choose another folder with --out."
            )

    def _publish(self, recording: Recording) -> None:
        """Pass on the progress and whether the run is paused, if either has changed."""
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
    meta: Mapping[str, Any] | None = None,
    ask: Callable[[str], str] = ask_at_terminal,
    **parameters: Any,
) -> Run:
    """Run a procedure to its end, and return its run file.

    `meta` stores facts of your own with it, as in `meta={"wafer": "W12", "length": 5e-6}`. On a bench with
    several devices, `device="b"` chooses one.

    It raises `Refused` if nothing was applied. Any other exception, and `Aborted` after Ctrl-C, comes once the outputs
    are at rest and the file holds the cause.
    """
    job = Job(
        procedure,
        parameters,
        bench=bench,
        seed=seed,
        sim=sim,
        emulate=emulate,
        wiring=wiring,
        sample=sample,
        note=note,
        meta=meta,
    )
    return run_job(job, out, ask)


def run_job(job: Job, out: str | Path | None, ask: Callable[[str], str] = ask_at_terminal) -> Run:
    """Carry out a job and return its run file. Ctrl-C stops it safely."""
    control = Control(ask)
    with control.on_signals():
        return Runner(job, out, control=control).execute()
