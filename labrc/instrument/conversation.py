"""A log of the messages between a driver and its instrument, for the report of an acceptance test.

It goes through the logger `labrc.conversation` at a level below DEBUG, and so costs nothing unless somebody listens.
"""

from __future__ import annotations

import json
import logging
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_FOLDER_VARIABLE = "LABRC_CONVERSATION"  # where another program is to write its conversation
_LEVEL = 5
_log = logging.getLogger("labrc.conversation")


def is_overheard() -> bool:
    """Whether anything is listening, so that a driver that connects now should pass all its messages to `tell`."""
    return _log.isEnabledFor(_LEVEL)


def tell(instrument: str, kind: str, text: str) -> None:
    """Pass one message between a driver and its instrument to the listeners.

    `instrument` is its name in the bench file, and `kind` is "sent", "received" or "error".
    """
    _pass_on(time.perf_counter(), instrument, kind, text)


def _pass_on(*message: object) -> None:
    _log.log(_LEVEL, "%s %s %s %s", *message)


@contextmanager
def overheard(listener: Callable[[float, str, str, str], None]) -> Iterator[None]:
    """Listen to the instruments that are opened inside this block.

    `listener` is called with the time by `time.perf_counter`, and then the arguments of `tell`.
    """
    handler = logging.Handler()
    handler.emit = lambda record: listener(*record.args)  # type: ignore[method-assign, misc]
    before = _log.level, _log.propagate
    _log.addHandler(handler)
    _log.setLevel(_LEVEL)
    _log.propagate = False
    try:
        yield
    finally:
        _log.removeHandler(handler)
        _log.setLevel(before[0])
        _log.propagate = before[1]


@contextmanager
def overheard_in_other_programs() -> Iterator[dict[str, str]]:
    """Listen also to the programs that are started in this block, if anything is listening in this one.

    It yields the environment variables that those programs must be given.

    What those programs write with `written_for_a_listener` is passed on when the block ends, one program after another.
    """
    if not is_overheard():
        yield {}
        return
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
        try:
            yield {_FOLDER_VARIABLE: folder}
        finally:
            # A kill may have cut the last line short. A whole one has its line break.
            programs = [path.read_bytes().split(b"\n")[:-1] for path in Path(folder).iterdir()]
            for messages in sorted([json.loads(line) for line in lines] for lines in programs):
                for message in messages:
                    _pass_on(*message)


@contextmanager
def written_for_a_listener(program: str) -> Iterator[None]:
    """Write down this program's conversation, if the one that started it has asked for that.

    Each message is written at once, so a kill loses none. A failure to write never gets in a driver's way.
    """
    if not (folder := os.environ.get(_FOLDER_VARIABLE)):
        yield
        return

    def write(*message: object) -> None:
        with suppress(OSError), Path(folder, program).open("a", encoding="utf-8") as file:
            file.write(json.dumps(message) + "\n")

    with overheard(write):
        write(time.perf_counter(), "", "program", program)
        yield
