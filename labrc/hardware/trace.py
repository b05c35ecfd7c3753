"""Every level that emulated outputs took, kept on disk, so that safety is judged by what the device saw."""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.clock import Clock
from labrc.terminal import Terminal

FILE_BYTES = 32_000_000  # two files are kept, so a long run keeps its end
SOFTWARE_PERIOD = 0.1  # an output with no sample clock may move by its slew rate times at most this in one step


class TraceWriter:
    """Appends blocks: a line of JSON, then rows of a time and the levels. Samples that change nothing are left out."""

    def __init__(self, folder: Path, clock: Clock) -> None:
        self._folder, self._clock, self._lock = folder, clock, threading.Lock()
        # A new file each time, because a killed writer may have left half a block at the end of the last.
        self._number = max((int(path.suffix[1:]) for path in _files(folder)), default=0) + 1
        self._file = self._path(self._number).open("ab", buffering=0)
        self._torn = False  # whether the file ends in half a block

    def write(
        self, times: ArrayLike, levels: Mapping[str, ArrayLike], period: float | None = None, resolution: float = 0.0
    ) -> None:
        """Each level holds from its time on. Whatever these channels had after the first of the times is erased.

        `period` and `resolution` are the time and voltage steps of the output, which the slew check allows for.
        """
        rows = np.column_stack(np.broadcast_arrays(np.atleast_1d(times), *levels.values())).astype(float)
        if len(rows):
            rows = rows[np.append(True, (rows[1:, 1:] != rows[:-1, 1:]).any(axis=1))]
            head = {"channels": list(levels), "period": period or SOFTWARE_PERIOD, "resolution": resolution}
            self._append(head, rows.tobytes())

    def violation(self, text: str) -> None:
        """Note something unsafe that the levels alone do not show."""
        self._append({"violation": text})

    def close(self) -> None:
        self._append({})
        self._file.close()

    def _append(self, head: dict[str, Any], body: bytes = b"") -> None:
        head |= {"now": self._clock.now(), "wall": time.time(), "bytes": len(body)}
        block = json.dumps(head).encode() + b"\n" + body
        # A full disk is the run's to report. Here it must not look like an instrument that cannot be parked.
        with self._lock, suppress(OSError):
            if self._file.closed:
                return
            if self._torn or self._file.tell() > FILE_BYTES:
                for path in _files(self._folder)[:-1]:
                    path.unlink()
                full, self._file = self._file, self._path(self._number + 1).open("ab", buffering=0)
                full.close()
                self._number += 1
            self._torn = True
            self._torn = self._file.write(block) != len(block)

    def _path(self, number: int) -> Path:
        return self._folder / f"trace.{number:06}"


class Trace:
    """What is in a folder now. It includes what an instrument has been given to play by itself later."""

    def __init__(self, folder: Path) -> None:
        self.noted: list[str] = []
        self._blocks: dict[str, list[NDArray[np.float64]]] = {}
        for head, body in _blocks(folder):
            if "violation" in head:
                self.noted.append(f"At {head['now']:.6g} s: {head['violation']}")
            for column, name in enumerate(head.get("channels", ()), 1):
                rows = np.frombuffer(body).reshape(-1, 1 + len(head["channels"]))
                blocks = self._blocks.setdefault(name, [])
                while blocks and blocks[-1][0, -1] > rows[0, 0]:
                    last = blocks.pop()
                    if (kept := last[:, last[0] <= rows[0, 0]]).size:
                        blocks.append(kept)
                blocks.append(
                    np.array(np.broadcast_arrays(rows[:, 0], rows[:, column], head["period"], head["resolution"]))
                )

    @property
    def channels(self) -> list[str]:
        return list(self._blocks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __getitem__(self, channel: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The bench times at which a channel changed, and the levels that it took."""
        times, levels, *_ = self._changes(channel)
        return times, levels

    def final(self, channel: str) -> float:
        return float(self._blocks[channel][-1][1, -1])

    def at(self, channel: str, seconds: ArrayLike) -> Any:
        times, levels = self[channel]
        return levels[np.maximum(np.searchsorted(times, seconds, "right") - 1, 0)]

    def largest_step(self, channel: str) -> float:
        return float(np.abs(np.diff(self[channel][1])).max(initial=0.0))

    def away(self, terminals: Mapping[str, Terminal]) -> list[str]:
        """The terminals that do not end at rest."""
        return [name for name, terminal in self._driven(terminals) if _away(self._changes(name), terminal)[-1]]

    def violations(self, terminals: Mapping[str, Terminal]) -> list[str]:
        """A sentence for each limit of these terminals that was broken, and for what the emulators noted."""
        found = list(self.noted)
        for name, terminal in self._driven(terminals):
            times, levels, period, resolution = changes = self._changes(name)
            low, high = terminal.span
            beyond = np.maximum(low - levels, levels - high) > resolution / 2 + 1e-9
            if (outside := np.flatnonzero(beyond[1:]) + 1).size:  # the first level is what the instrument was found at
                found.append(f"At {times[outside[0]]:.6g} s: {name} was at {levels[outside[0]]:.6g} V, out of range.")
            if terminal.rate < math.inf:
                steps = np.abs(np.diff(levels))
                allowed = terminal.rate * np.minimum(np.diff(times), period[1:]) * (1 + 1e-6) + resolution[1:] + 1e-9
                if (steps > allowed).any():
                    at = np.argmax(steps - allowed)
                    found.append(f"At {times[at + 1]:.6g} s: {name} stepped by {steps[at]:.4g} V, over its slew limit.")
            if terminal.max_away:
                flips = times[np.flatnonzero(np.diff(_away(changes, terminal), prepend=False))]
                longest = (flips[1::2] - flips[:-1:2]).max(initial=0.0)
                if longest > terminal.max_away + 2 * period.max():
                    found.append(f"{name} was away from rest for {longest:.6g} s, over its max_away.")
        return found

    def _driven(self, terminals: Mapping[str, Terminal]) -> list[tuple[str, Terminal]]:
        return [(name, t) for name, t in terminals.items() if t.is_driven and name in self._blocks]

    def _changes(self, channel: str) -> NDArray[np.float64]:
        rows = np.hstack(self._blocks[channel])
        return rows[:, np.append(True, np.diff(rows[1]) != 0)]


def where_left(folder: Path) -> tuple[float, dict[str, float]]:
    """Of a trace whose writer has gone: the bench time by now, and the last level written for each channel."""
    head: dict[str, Any] = {"now": 0.0, "wall": time.time()}
    levels: dict[str, float] = {}
    for head, body in _blocks(folder):
        if body:
            levels.update(zip(head["channels"], np.frombuffer(body)[-len(head["channels"]) :].tolist(), strict=True))
    return head["now"] + max(time.time() - head["wall"], 0.0), levels


def _away(changes: NDArray[np.float64], terminal: Terminal) -> NDArray[np.bool_]:
    return np.abs(changes[1] - terminal.rest) > changes[3] + 1e-9


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("trace.*"))


def _blocks(folder: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    for path in _files(folder):
        with path.open("rb") as file:
            while (line := file.readline()).endswith(b"\n"):
                head = json.loads(line)
                if len(body := file.read(head["bytes"])) == head["bytes"]:
                    yield head, body
