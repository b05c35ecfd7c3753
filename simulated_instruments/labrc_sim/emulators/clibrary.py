"""Python functions in the place of those from a vendor's C library."""

from __future__ import annotations

import ctypes
from collections.abc import Callable
from typing import Any


class Failure(Exception):
    """An error of the emulated library.

    It becomes the status that the C function returns, which the vendor's package then raises as its own error.
    """

    def __init__(self, code: int, text: str) -> None:
        super().__init__(text)
        self.code = int(code)


class CFunction:
    """A Python function that stands in for one of a C library.

    It takes `argtypes` as a ctypes function does, and refuses the arguments that ctypes would.
    """

    def __init__(self, function: Callable[..., int]) -> None:
        self._function = function
        self.argtypes: list[Any] | None = None
        self.restype: Any = ctypes.c_int

    def __call__(self, *arguments: Any) -> int:
        for number, (kind, argument) in enumerate(zip(self.argtypes or (), arguments, strict=False), 1):
            try:
                kind.from_param(argument)
            except TypeError as error:
                raise ctypes.ArgumentError(f"argument {number}: TypeError: {error}") from error
        return self._function(*arguments)
