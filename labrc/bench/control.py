"""Stop, pause and the operator's answers, whoever sends them: a signal, another thread or another process."""

from __future__ import annotations

import _thread
import math
import os
import queue
import signal
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from labrc.bench.console_window import stopped_by_closing
from labrc.errors import Aborted, LabrcError, Refused

# How patient a stretch of code is with signals: the seconds for which a stop must have been ignored before one more
# signal raises `Aborted` inside it.
AT_ONCE = -1.0  # the first signal raises: the procedure is computing, and the device is at rest
SECOND_SIGNAL = 0.0
DURING_SHOT = 5.0  # the instrument is ramping down, which an impatient second Ctrl-C must not cut short
NEVER = math.inf

_CAUSES = {"SIGINT": "Ctrl-C", "SIGTERM": "SIGTERM", "SIGHUP": "the terminal closing", "SIGBREAK": "Ctrl-Break"}


class NobodyThere(Refused):
    """A request to the operator cannot be answered, since the program has no terminal."""


def ask_at_terminal(text: str) -> str:
    """Print a request to the operator, and return the line that they type."""
    _discard_typed_ahead()
    prompt = "" if text.endswith(":") else "\nPress Enter when done:"
    print(f"\n{text}{prompt} ", end="", file=sys.stderr, flush=True)
    with suppress(EOFError, OSError):
        if sys.stdin:
            return input()
    print(file=sys.stderr)
    raise NobodyThere(f"Nobody is there to answer: {text} Start the run from a terminal or from the GUI.")


def _discard_typed_ahead() -> None:
    """Throw away any keys that have been pressed at the terminal and not yet read.

    An Enter that was pressed twice must not answer the next request, and apply a voltage under someone's hands.
    """
    if not (sys.stdin and sys.stdin.isatty()):
        return
    if sys.platform == "win32":
        import msvcrt

        while msvcrt.kbhit():
            msvcrt.getwch()
    else:
        import termios

        with suppress(OSError, termios.error):
            termios.tcflush(sys.stdin, termios.TCIFLUSH)


class Control:
    """Lets the operator stop or pause one run, and answer its requests.

    `ask` is the function that puts a request to them. With None, a request waits until `answer` is called.
    `instructions` has what they have told a procedure that is steered by hand, for it to take in its own time.
    """

    def __init__(self, ask: Callable[[str], str] | None = ask_at_terminal) -> None:
        self.stopped = threading.Event()
        self.cause = ""
        self.paused = False
        self.patience = NEVER
        self.asker = ask
        self.instructions: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._answers: queue.SimpleQueue[str] = queue.SimpleQueue()
        self._since = math.inf
        self._failure: LabrcError | None = None
        self._handles_signals = False

    def stop(self, cause: str = "Stopped by the operator.") -> None:
        """End the run at rest. Safe from any thread."""
        if not self.cause:
            self.cause, self._since = cause, time.monotonic()
        self.stopped.set()
        if self._handles_signals and self.patience == AT_ONCE:
            _thread.interrupt_main()

    def fail(self, error: LabrcError) -> LabrcError:
        """End the run with this error, even if the procedure catches it."""
        if not self.cause:
            self.cause, self._failure = str(error), error
        return error

    def forget_failure(self) -> None:
        """Clear the error that `fail` has set, so that another run can follow. A stop by the operator stays."""
        if self._failure and self._since == math.inf:
            self.cause = ""
            self.stopped.clear()
        self._failure = None

    @property
    def seconds_stopped(self) -> float:
        """How long ago the stop was asked for; 0 if it has not been."""
        return max(0.0, time.monotonic() - self._since)

    def answer(self, text: str = "") -> None:
        """Answer the request that is waiting. Safe from any thread."""
        self._answers.put(text)

    def checkpoint(self) -> None:
        """Wait out a pause, and raise `Aborted` if the run was stopped. Only call it with the device at rest."""
        while self.paused and not self.cause:
            time.sleep(0.02)
        if self.cause:
            raise self._failure or Aborted(self.cause)

    def ask(self, text: str, announce: Callable[[], None] = lambda: None) -> str:
        """Put a request to the operator and wait for the answer.

        `announce` is called just before the waiting starts.
        """
        while not self._answers.empty():  # a double click on an earlier request does not answer this one
            self._answers.get()
        announce()
        with self.interruptible(AT_ONCE):
            if self.asker:
                return self.asker(text)
            while self._answers.empty():
                self.checkpoint()
                time.sleep(0.02)
        return self._answers.get()

    @contextmanager
    def interruptible(self, patience: float) -> Iterator[None]:
        """Set when a signal may raise `Aborted` inside the block. `patience` is `AT_ONCE`, `NEVER` or seconds."""
        outer, self.patience = self.patience, patience
        try:
            if patience == AT_ONCE and self.cause:
                self.checkpoint()
            yield
        finally:
            self.patience = outer

    @contextmanager
    def on_signals(self) -> Iterator[None]:
        """Turn Ctrl-C and similar signals into a stop.

        It does nothing outside the main thread, which alone gets them.
        """
        if threading.current_thread() is not threading.main_thread() or self._handles_signals:
            yield
            return
        numbers = [getattr(signal, name) for name in _CAUSES if hasattr(signal, name)]
        under_nohup = [n for n in numbers if n.name == "SIGHUP" and signal.getsignal(n) == signal.SIG_IGN]
        previous = {number: signal.signal(number, self._on_signal) for number in numbers if number not in under_nohup}
        self._handles_signals = True
        try:
            with stopped_by_closing(lambda: self.stop(f"Stopped by {_CAUSES['SIGHUP']}.")):
                yield
        finally:
            self._handles_signals = False
            for number, handler in previous.items():
                signal.signal(number, signal.SIG_DFL if handler is None else handler)

    def _on_signal(self, number: int, _frame: FrameType | None) -> None:
        waited = time.monotonic() - self._since
        if self._since == math.inf:
            self.cause = self.cause or f"Stopped by {_CAUSES[signal.Signals(number).name]}."
            self._since = time.monotonic()
            # From another thread, because the code that this handler interrupted may hold the event's lock.
            _thread.start_new_thread(self.stopped.set, ())
        if self.patience == AT_ONCE or waited >= self.patience:
            self.patience = NEVER  # so that a further signal cannot break into the unwinding
            raise Aborted(self.cause)
        if waited >= 0:
            _say("stopping safely, please wait.")


def _say(text: str) -> None:
    """Print a line on standard error without Python's buffering.

    This is for a signal handler, which must not enter a buffered stream that it may have interrupted.
    """
    with suppress(OSError):
        os.write(2, f"\nlabrc: {text}\n".encode())


@contextmanager
def not_suspended() -> Iterator[None]:
    """Ignore Ctrl-Z during the block, since it would freeze this program with the outputs wherever they are."""
    suspend = getattr(signal, "SIGTSTP", None)
    if suspend is None or threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(suspend, lambda *_: _say("Ctrl-Z is off while hardware is open. Ctrl-C stops the run."))
    try:
        yield
    finally:
        signal.signal(suspend, signal.SIG_DFL if previous is None else previous)
