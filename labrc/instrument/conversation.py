"""What passes between a driver and its instrument, for the report of an acceptance test.

It goes through the logger `labrc.conversation` at a level below DEBUG, and so costs nothing unless somebody listens.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_LEVEL = 5
_log = logging.getLogger("labrc.conversation")


def is_overheard() -> bool:
    """Whether a driver that is connecting now should `tell` of all that it sends and receives."""
    return _log.isEnabledFor(_LEVEL)


def tell(instrument: str, kind: str, text: str) -> None:
    """Pass on one message. `instrument` is its name in the bench file, and `kind` is "sent", "received" or "error"."""
    _log.log(_LEVEL, "%s %s %s", instrument, kind, text)


@contextmanager
def overheard(listener: Callable[[str, str, str], None]) -> Iterator[None]:
    """Call `listener` with the arguments of each `tell`, for the instruments that are opened inside this block."""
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
