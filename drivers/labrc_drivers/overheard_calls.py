"""A stand-in for a vendor's Python package that tells an acceptance test of every call, property and answer.

It needs nothing private of the package, so it works alike over the vendor's library and over an emulator. The messages
read as a program would: `task1.timing.samp_clk_rate` is sent, and `10000.0` is received.
"""

from __future__ import annotations

import inspect
import itertools
from collections.abc import Callable
from enum import Enum
from types import ModuleType
from typing import Any

import numpy as np

from labrc.instrument import is_overheard, tell

_MOST_VALUES = 16  # a list or an array with more values is shortened in a message
_numbers = itertools.count(1)


def overheard_package(instrument: str, package: ModuleType) -> Any:
    """The package itself, or a stand-in that reports every use of it if an acceptance test is listening.

    The stand-in also wraps each object that it makes.
    """
    return _Overheard(instrument, package.__name__, package, package.__name__) if is_overheard() else package


class _Overheard:
    """A wrapper that reports each use of a module, class, method or object of the package.

    `path` is how the messages name it.
    """

    _instrument: str
    _package: str
    _target: Any
    _path: str

    def __init__(self, instrument: str, package: str, target: Any, path: str) -> None:
        vars(self).update(_instrument=instrument, _package=package, _target=target, _path=path)

    def __getattr__(self, name: str) -> Any:
        return self._look_up(f"{self._path}.{name}", lambda: getattr(self._target, name))

    def __getitem__(self, key: Any) -> Any:
        return self._look_up(f"{self._path}[{key!r}]", lambda: self._target[key])

    def __setattr__(self, name: str, value: Any) -> None:
        self._send(f"{self._path}.{name} = {_as_short_text(value)}", lambda: setattr(self._target, name, value))

    def __delattr__(self, name: str) -> None:
        self._send(f"del {self._path}.{name}", lambda: delattr(self._target, name))

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        reads = self._path.rpartition(".")[2].startswith("read")  # a read method fills the arrays that it is given
        filled = [each for each in arguments if reads and isinstance(each, np.ndarray)]
        shown = [f"empty{each.shape}" if filled and each is filled[0] else _as_short_text(each) for each in arguments]
        shown += [f"{key}={_as_short_text(value)}" for key, value in keywords.items()]
        plain = [each._target if isinstance(each, _Overheard) else each for each in arguments]
        answer = self._send(f"{self._path}({', '.join(shown)})", lambda: self._target(*plain, **keywords))
        if self._belongs_to_package(answer):
            answer = self._wrapped(answer, f"{type(answer).__name__.lower()}{next(_numbers)}")
        if answer is not None:
            tell(self._instrument, "received", ", ".join(map(_as_short_text, [answer, *filled])))
        return answer

    def _send(self, text: str, action: Callable[[], Any]) -> Any:
        tell(self._instrument, "sent", text)
        try:
            return action()
        except Exception as error:
            self._tell_of_error(error)
            raise

    def _look_up(self, path: str, get: Callable[[], Any]) -> Any:
        """Get an attribute or an item, and report that as a query unless it merely leads to a further object.

        Which of the two it is can only be known afterwards, from the value.
        """
        try:
            value = get()
        except Exception as error:
            tell(self._instrument, "sent", path)
            self._tell_of_error(error)
            raise
        if self._belongs_to_package(value):
            return self._wrapped(value, path)
        tell(self._instrument, "sent", path)
        tell(self._instrument, "received", _as_short_text(value))
        return value

    def _tell_of_error(self, error: Exception) -> None:
        tell(self._instrument, "error", f"{type(error).__name__}: {' '.join(str(error).split())}")

    def _belongs_to_package(self, value: Any) -> bool:
        """Whether this is an object of the package, which has to be wrapped in its turn.

        Constants and named tuples are mere values, though the package defines them.
        """
        if isinstance(value, Enum | tuple):
            return False
        if inspect.ismodule(value) or inspect.isclass(value) or inspect.isroutine(value):
            return True
        return type(value).__module__.partition(".")[0] == self._package

    def _wrapped(self, target: Any, path: str) -> _Overheard:
        return _Overheard(self._instrument, self._package, target, path)


def _as_short_text(value: Any) -> str:
    """A value as text, as Python would write it.

    A long array is shortened to the extremes of each row, and a long list to its two ends.
    """
    if isinstance(value, _Overheard):
        return value._path
    if isinstance(value, Enum):
        return f"{type(value).__name__}.{value.name}"
    if isinstance(value, np.ndarray) and value.size > _MOST_VALUES:
        rows = value.reshape(-1, value.shape[-1])
        extremes = ", ".join(f"{low:.6g} to {high:.6g}" for low, high in zip(rows.min(1), rows.max(1), strict=True))
        return f"array{value.shape} of [{extremes}]"
    if isinstance(value, list) and len(value) > _MOST_VALUES:
        return f"list({len(value)}) of [{_as_short_text(value[0])}, ..., {_as_short_text(value[-1])}]"
    return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
