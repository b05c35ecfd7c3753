"""Stopping, pausing and answering a run from another process, through a small file beside the run file.

A file is used because Windows has no signal that a process can catch.
"""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from itertools import takewhile
from pathlib import Path
from typing import Literal

from labrc.bench.control import Control
from labrc.common.background import repeating_every
from labrc.runfile.lock import moved_to
from labrc.runfile.paths import is_same_file, sidecar_path

RemoteCommand = Literal["stop", "pause", "continue", "answer", "instruct"]
POLL_SECONDS = 0.05


def send_command(run: Path, command: RemoteCommand, text: str = "") -> bool:
    """Send a command to the process that is writing `run`. False if none is listening."""
    path = sidecar_path(run, "control")
    if not path.exists() and (moved := moved_to(run)):
        path = sidecar_path(moved, "control")
    if not path.exists():
        return False
    with path.open("a", encoding="ascii") as file:
        file.write(json.dumps([command, text]) + "\n")
    return True


@contextmanager
def listen_for_commands(
    run: Path | Callable[[], Path], control: Control, on_poll: Callable[[], None]
) -> Iterator[None]:
    """Pass commands on to `control`, from a thread that also calls `on_poll`.

    `run` is the path of the run, or a function that gives it if it may move.
    """
    inbox = _Inbox(lambda: sidecar_path(run() if callable(run) else run, "control"))

    def poll() -> None:
        with suppress(OSError):
            for line in inbox.new_lines():
                with suppress(ValueError, TypeError):
                    _obey(control, *json.loads(line))
        with suppress(OSError):  # the run itself reports a full disk
            on_poll()

    with closing(inbox), repeating_every(POLL_SECONDS, poll, "labrc-remote-control"):
        yield


class _Inbox:
    """Reads the commands in a run's control file.

    If the file is deleted or replaced, it is opened anew, so that Stop always gets through.
    """

    def __init__(self, where: Callable[[], Path]) -> None:
        self._where, self._file = where, where().open("w+b", buffering=0)
        self._heard: list[bytes] = []

    def new_lines(self) -> list[bytes]:
        """The complete lines that have been added since the last call."""
        path = self._where()
        # Open it anew only if the run's lock file is still there. If that has gone too, the folder has been moved,
        # and the run is about to follow it.
        if not is_same_file(self._file.fileno(), path) and path.with_suffix(".lock").exists():
            self._file, old = path.open("a+b", buffering=0), self._file
            old.close()
        self._file.seek(0)
        lines = self._file.read().split(b"\n")[:-1]
        heard, self._heard = self._heard, lines
        repeated = takewhile(lambda pair: pair[0] == pair[1], zip(heard, lines, strict=False))
        return lines[len(list(repeated)) :]  # a copy of the file must not give its commands a second time

    def close(self) -> None:
        self._file.close()
        with suppress(OSError):
            self._where().unlink()


def _obey(control: Control, command: str, text: str) -> None:
    if command == "stop":
        control.stop()
    elif command == "answer":
        control.answer(text)
    elif command == "instruct":
        control.instructions.put(text)
    elif command in ("pause", "continue"):
        control.paused = command == "pause"
