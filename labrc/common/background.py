"""Work that is repeated in a thread while something else goes on."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


@contextmanager
def repeating_every(seconds: float, work: Callable[[], None], name: str) -> Iterator[None]:
    """Call `work` from a thread every `seconds` of wall-clock time, for as long as the `with` block lasts.

    No call is under way once the block has ended.
    """
    done = threading.Event()

    def repeat() -> None:
        while not done.wait(seconds):
            work()

    thread = threading.Thread(target=repeat, name=name, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
