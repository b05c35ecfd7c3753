"""Keeping Python's garbage collector out of a command's start and end, where it took a third of a short run's time."""

from __future__ import annotations

import atexit
import gc
from collections.abc import Iterator
from contextlib import contextmanager

_NEW_OBJECTS_PER_COLLECTION = 50_000  # with the usual 700, loading a model's compiler sets off hundreds of collections


@contextmanager
def loading_libraries() -> Iterator[None]:
    """A block in which large libraries are imported. What they create lasts to the end, so it is never searched again.

    Only the first such block of a process has this effect.
    """
    if gc.get_freeze_count():
        yield
        return
    atexit.register(_collect_for_the_last_time)
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.set_threshold(_NEW_OBJECTS_PER_COLLECTION)
        gc.enable()


def _collect_for_the_last_time() -> None:
    """Close what a procedure has left open, and spare Python from taking the libraries apart object by object."""
    gc.collect()
    gc.freeze()
