"""Stopping a run properly when its console window is closed on Windows, which has no signal for that."""

from __future__ import annotations

import ctypes
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

_CTRL_CLOSE_EVENT = 2
_running: list[tuple[Callable[[], None], threading.Event]] = []


@contextmanager
def stopped_by_closing(stop: Callable[[], None]) -> Iterator[None]:
    """Call `stop` if the console is closed during the block, and keep the process alive until the block has ended.

    Windows allows 5 s for that. If a ramp takes longer, the guardian finishes it. Elsewhere this does nothing, since a
    closed terminal sends SIGHUP.
    """
    if not _handler():
        yield
        return
    _running.append(entry := (stop, threading.Event()))
    try:
        yield
    finally:
        _running.remove(entry)
        entry[1].set()


@cache
def _handler() -> Any:
    """The function that Windows calls, installed on first use and kept for the life of the process."""
    if sys.platform == "win32":
        handler = ctypes.WINFUNCTYPE(ctypes.c_int, ctypes.c_uint32)(_on_console_event)
        ctypes.windll.kernel32.SetConsoleCtrlHandler(handler, True)
        return handler
    return None


def _on_console_event(event: int) -> bool:
    """If the console is being closed, stop what is running and wait for it to end.

    Windows calls this in a thread of its own. After a close, it ends the process as soon as this returns.
    """
    running = list(_running) if event == _CTRL_CLOSE_EVENT else []
    for stop, _ in running:
        stop()
    for _, ended in running:
        ended.wait()
    # Ctrl-C and Ctrl-Break go on to Python's handlers. A close that was handled here must not go on to the default
    # handler, which would unload the libraries while Python is shutting down, and can hang.
    return bool(running)
