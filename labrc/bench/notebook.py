"""A bench that stays open and records by itself, for a notebook or a script."""

from __future__ import annotations

import atexit
import logging
import secrets
import signal
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from labrc.bench.bench import Bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.live import Live
from labrc.bench.rack import Rack
from labrc.bench.session import Session
from labrc.bench.stored_shot import Watcher
from labrc.common.meta import checked_meta
from labrc.common.versions import versions
from labrc.errors import Aborted, Refused, explain, status_after
from labrc.runfile.paths import new_run_path
from labrc.runfile.recording import Recording
from labrc.runfile.run import Run, open_run
from labrc.runfile.writer import RunWriter
from labrc.shot.response import Response
from labrc.shot.stimulus import Stimulus

log = logging.getLogger(__name__)
_connected: list[ConnectedBench] = []


class ConnectedBench(Bench):
    """The bench that `connect` returns. It is open from the start, and records all that it does until it is closed."""

    def __init__(
        self,
        rack: Rack,
        wiring: str | None,
        out: str | Path | None,
        control: Control | None,
        device: str | None,
        **facts: Any,
    ) -> None:
        super().__init__(Live(rack), wiring, device=device)
        path = new_run_path(out, "connect", facts["sample"])
        self._writer = RunWriter(path, {"procedure": "connect", **facts, **self.facts(), "versions": versions()})
        self._while_connected: ExitStack | None = ExitStack()
        self._has_warned_of_late_steps = False
        try:
            recorder = Recording(self._writer, {}, ()).recorder
            self.open(Session(recorder, control, f"labrc.connect, writing {path.absolute()}"))
        except BaseException:
            self._writer.discard()
            raise
        _connected.append(self)
        self._while_connected.callback(_connected.remove, self)
        self._while_connected.enter_context(_on_interrupt(self._rest_after_interrupt))
        atexit.register(self._close_at_exit)

    @property
    def run(self) -> Run:
        """The run file as it stands."""
        return open_run(self._writer.path)

    def play(self, stimulus: Stimulus, on_readings: Watcher | None = None) -> Response:
        """As `Bench.play`. A script prints no report, so the first shot with late steps gives a warning."""
        response = super().play(stimulus, on_readings)
        if response.late_steps and not self._has_warned_of_late_steps:
            self._has_warned_of_late_steps = True
            log.warning(
                "Some steps of this shot ran markedly longer than asked. Each response lists its own in `late_steps`, "
                "and has the true times of its readings in `time`."
            )
        return response

    def close(self) -> Run:
        """Bring the outputs to rest, disconnect, and give the finished run. Closing it again does no harm."""
        super().close()
        return self.run

    def open(self, session: Session | None = None) -> Any:
        if self._while_connected is None:
            raise Refused(f"This connection is closed, and {self._writer.path} is finished. Call labrc.connect again.")
        return super().open(session)

    def __exit__(self, *details: Any) -> None:
        if self not in _connected:
            return super().__exit__(*details)
        stack, self._while_connected, error = self._while_connected, None, details[1]
        atexit.unregister(self._close_at_exit)
        try:
            with stack or ExitStack():
                return super().__exit__(*details)
        except BaseException as failure:
            error = failure
            raise
        finally:
            self._writer.close(status_after(error), explain(error) if error else "")

    def _rest_after_interrupt(self) -> None:
        with self._baseline.lock:
            self._baseline.drop(Aborted("The program was interrupted."))

    def _close_at_exit(self) -> None:
        """Close the bench as Python exits, and store the error that ended the script, if one did.

        At an interactive prompt the last error is not the reason for the exit, so it is not stored.
        """
        error = None if hasattr(sys, "ps1") else getattr(sys, "last_value", None)
        self.__exit__(error and type(error), error, None)


@contextmanager
def _on_interrupt(react: Callable[[], None]) -> Iterator[None]:
    """Call `react` on a Ctrl-C or Jupyter's stop button, which may come between the bench's own calls."""

    def after_cell(result: Any) -> None:
        if isinstance(result.error_in_exec, KeyboardInterrupt):
            react()

    def on_signal(number: int, frame: Any) -> None:
        react()
        previous(number, frame)

    def restore() -> None:
        with suppress(ValueError):  # raised if this is not the main thread
            if signal.getsignal(signal.SIGINT) is on_signal:
                signal.signal(signal.SIGINT, previous)

    with ExitStack() as stack:
        # A kernel puts its own signal handler back before each cell, so there an interrupt is seen as a cell ends.
        if shell := "IPython" in sys.modules and sys.modules["IPython"].get_ipython():
            shell.events.register("post_run_cell", after_cell)
            stack.callback(shell.events.unregister, "post_run_cell", after_cell)
        previous: Any = signal.getsignal(signal.SIGINT)
        if callable(previous) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, on_signal)
            stack.callback(restore)
        yield


def connect(
    bench: str | Path | BenchFile,
    *,
    sample: str = "",
    note: str = "",
    meta: Mapping[str, Any] | None = None,
    out: str | Path | None = None,
    wiring: str | None = None,
    device: str | None = None,
    seed: int | None = None,
    sim: Mapping[str, Any] | None = None,
    emulate: bool = False,
    control: Control | None = None,
) -> ConnectedBench:
    """Open a bench, by name or from a file, and record all that it does in the run file `out`.

    It stays open, across the cells of a notebook too, until `close()` or the end of its `with` block. `meta` holds
    facts of your own. With `device` it reaches only that device's terminals, and without, those of all.
    """
    seed = secrets.randbits(32) if seed is None else seed
    rack = Rack(BenchFile.load(bench, sim), seed=seed, emulate=emulate)
    for other in _connected:
        in_the_way = rack.has_hardware and other.rack.has_hardware and _shares_instruments(rack, other.rack)
        if in_the_way or other.rack.file.source == rack.file.source:
            advice = (
                f"This program is already connected to {other.name}, and is writing {other._writer.path}. Go on with "
                "the bench that you have, or end it first with bench.close(). labrc.disconnect() ends every connection."
            )
            if in_the_way:
                raise Refused(advice)
            log.warning("%s This one gets a simulated device of its own.", advice)
    return ConnectedBench(
        rack, wiring, out, control, device, sample=sample, note=note, meta=checked_meta(meta), seed=seed
    )


def disconnect() -> list[Run]:
    """Close every bench that `connect` has opened in this program, as when its variable is lost. Gives their runs."""
    runs: list[Run] = []
    with ExitStack() as stack:  # one that fails must not leave the others holding their levels
        for bench in reversed(_connected):
            stack.callback(lambda each: runs.append(each.close()), bench)
    return runs


def _shares_instruments(one: Rack, other: Rack) -> bool:
    """Whether two racks cannot be open at once, because they share an instrument or one of them is emulated.

    Emulators stand in for a vendor's library in the whole process, so they share it with any other hardware.
    """
    first, second = ({name.casefold() for name in rack.ownership().resources} for rack in (one, other))
    return bool(one.emulate or other.emulate or first & second)
