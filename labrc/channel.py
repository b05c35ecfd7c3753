"""Steering a run from another process, through a small file beside it. Windows has no signal that can be caught."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Literal

from labrc.background import every
from labrc.control import Control
from labrc.runfile.paths import sidecar

Command = Literal["stop", "pause", "continue", "answer"]
POLL_SECONDS = 0.05


def send(run: Path, command: Command, text: str = "") -> bool:
    """Send a command to the process that is writing `run`. False if none is listening."""
    path = sidecar(run, "control")
    if not path.exists():
        return False
    with path.open("a", encoding="ascii") as channel:
        channel.write(json.dumps([command, text]) + "\n")
    return True


@contextmanager
def listen(run: Path, control: Control, on_poll: Callable[[], None]) -> Iterator[None]:
    """Pass commands on to `control`, from a thread that also calls `on_poll`."""
    path, pending = sidecar(run, "control"), b""

    def poll() -> None:
        nonlocal pending
        *lines, pending = (pending + channel.read()).split(b"\n")
        for line in lines:
            with suppress(ValueError, TypeError):
                _obey(control, *json.loads(line))
        with suppress(OSError):  # a full disk is the run's to report
            on_poll()

    try:
        with path.open("w+b", buffering=0) as channel, every(POLL_SECONDS, poll, "labrc-channel"):
            yield
    finally:
        with suppress(OSError):
            path.unlink()


def _obey(control: Control, command: str, text: str) -> None:
    if command == "stop":
        control.stop()
    elif command == "answer":
        control.answer(text)
    elif command in ("pause", "continue"):
        control.paused = command == "pause"
