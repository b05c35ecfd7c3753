"""A few values in a small file that stays readable at whatever moment its writer is killed."""

from __future__ import annotations

import json
import os
import zlib
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any


class CrashSafeRecord:
    """A dict of JSON values that is kept on disk and survives a crash. Without a path it is kept in memory only.

    Writes alternate between two files, so one that is cut short leaves the one before it. Nothing is renamed, which
    Windows refuses while another process reads.
    """

    def __init__(self, path: Path | None = None) -> None:
        self.move_to(path)

    def move_to(self, path: Path | None) -> None:
        """Keep the values at `path` from now on, starting from what is stored there."""
        self.path = path
        self._files = [path.with_name(f"{path.name}.{side}") for side in "ab"] if path else []
        self._number, self._values = self._load()

    def read(self) -> dict[str, Any]:
        """What was last written, by this process or another. Empty if nothing was."""
        if self._files:
            self._number, self._values = self._load()
        return dict(self._values)

    def write(self, values: Mapping[str, Any]) -> None:
        """Replace all the values. It may raise `OSError`, as on a full disk."""
        self._values = dict(values)
        if self._files:
            body = json.dumps([self._number + 1, self._values]).encode()
            path = self._files[(self._number + 1) % 2]
            # In place, so that the file keeps its blocks when the disk fills.
            with open(path, "r+b", buffering=0, opener=_open_or_create) as file:
                file.write(b"%08x%s\n" % (zlib.crc32(body), body))
            self._number += 1

    def try_write(self, values: Mapping[str, Any]) -> None:
        """Write, and ignore a failure. A full disk must not get in the way of bringing the outputs to rest."""
        with suppress(OSError):
            self.write(values)

    def _load(self) -> tuple[int, dict[str, Any]]:
        newest: tuple[int, dict[str, Any]] = (0, {})
        for path in self._files:
            with suppress(FileNotFoundError):
                line = path.read_bytes().partition(b"\n")[0]
                if line[:8] == b"%08x" % zlib.crc32(line[8:]):
                    number, values = json.loads(line[8:])
                    newest = max(newest, (number, values), key=lambda entry: entry[0])
        return newest


def _open_or_create(path: str, flags: int) -> int:
    """Open a file, or create it so that everyone who may write in its folder may write it.

    Since that may be any account, a symbolic link is not followed.
    """
    flags |= getattr(os, "O_NOFOLLOW", 0)
    try:
        return os.open(path, flags)
    except FileNotFoundError:
        descriptor = os.open(path, flags | os.O_CREAT, 0o666)
        with suppress(PermissionError):  # another account has just created it
            Path(path).chmod(Path(path).parent.stat().st_mode & 0o666)
        return descriptor
