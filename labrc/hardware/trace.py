"""Every level that emulated outputs took, kept on disk, so that safety is judged by what the device saw.

Levels are volts, or amperes for a terminal that forces a current. An emulator may also record each terminal's
compliance, and the voltage and current that it really had.
"""

from __future__ import annotations

import json
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from labrc.common.clock import Clock
from labrc.shot.terminal import Terminal

Recorded = Literal["compliance", "volts", "amperes"]
FILE_BYTES = 32_000_000  # two files are kept, so a long run keeps its end
# An output with no sample clock jumps, however long it has waited. So it must take an edge in stairs: each no larger
# than its slew rate allows in SOFTWARE_PERIOD, and no larger than SMALL_STAIR or its range over FEWEST_STAIRS.
# SMALL_STAIR is in volts. No current is small for every device, so a current source goes by its range alone.
SOFTWARE_PERIOD, SMALL_STAIR, FEWEST_STAIRS = 0.02, 0.05, 8
_COMPLIANCE_ROUNDING = 1e-5  # as a share: an instrument may be sent only six digits


class TraceWriter:
    """Writes the trace of emulated outputs to disk.

    It appends blocks: a line of JSON, then rows of a time and the levels. Samples that change nothing are left out.
    """

    def __init__(self, folder: Path, clock: Clock) -> None:
        self._folder, self._clock, self._lock = folder, clock, threading.Lock()
        # A new file each time, because a killed writer may have left half a block at the end of the last.
        self._number = max((int(path.suffix[1:]) for path in _files(folder)), default=0) + 1
        self._file = self._path(self._number).open("ab", buffering=0)
        self._torn = False  # whether the file ends in half a block
        self._lost = False  # whether a block could not be written

    def write(
        self,
        times: ArrayLike,
        levels: Mapping[str, ArrayLike],
        period: float | None = None,
        resolution: float = 0.0,
        *,
        found: bool = False,
    ) -> None:
        """Record the levels of some channels, each of which holds from its time on.

        What these channels were still to do after the first time is erased.

        `period` is that of the output's sample clock, if it has one, and `resolution` is its smallest step.
        A channel starts at 0, unless its first levels are marked as those that it was `found` at.
        """
        head = {"channels": list(levels), "period": period or 0.0, "resolution": resolution, "found": found}
        self._append_rows(head, times, list(levels.values()))

    def write_compliance(self, times: ArrayLike, limits: Mapping[str, ArrayLike], *, found: bool = False) -> None:
        """As `write`, for the compliance: amperes, or volts for a current source. Give 0 while the output is off.

        The compliance that an output was first `found` with is not held against the driver.
        """
        head = {"series": [(name, "compliance") for name in limits], "found": found}
        self._append_rows(head, times, list(limits.values()))

    def write_flow(self, times: ArrayLike, volts: Mapping[str, ArrayLike], amperes: Mapping[str, ArrayLike]) -> None:
        """Record the voltage that was really across these terminals from each time on, and the current into them."""
        series = [(name, "volts") for name in volts] + [(name, "amperes") for name in amperes]
        self._append_rows({"series": series}, times, [*volts.values(), *amperes.values()])

    def violation(self, text: str) -> None:
        """Note something unsafe that the levels alone do not show."""
        self._append({"violation": text})

    def close(self) -> None:
        self._append({})
        self._file.close()

    def _append_rows(self, head: dict[str, Any], times: ArrayLike, columns: list[ArrayLike]) -> None:
        rows = np.empty((max(map(np.size, [times, *columns])) if np.size(times) else 0, 1 + len(columns)))
        for number, column in enumerate([times, *columns]):
            rows[:, number] = column
        if len(rows) > 1:
            rows = rows[np.append(True, (rows[1:, 1:] != rows[:-1, 1:]).any(axis=1))]
        if len(rows):
            self._append(head, rows.tobytes())

    def _append(self, head: dict[str, Any], body: bytes = b"") -> None:
        head |= {"now": self._clock.now(), "wall": time.time(), "bytes": len(body)}
        # A full disk is the run's to report. Here it must not look like an instrument that cannot be parked.
        with self._lock, suppress(OSError):
            if self._file.closed:
                return
            block = json.dumps(head | {"after_loss": self._lost}).encode() + b"\n" + body
            self._lost = True
            if self._torn or self._file.tell() > FILE_BYTES:
                for path in _files(self._folder)[:-1]:
                    path.unlink()
                full, self._file = self._file, self._path(self._number + 1).open("ab", buffering=0)
                full.close()
                self._number += 1
            self._torn = True
            self._torn = self._lost = self._file.write(block) != len(block)

    def _path(self, number: int) -> Path:
        return self._folder / f"trace.{number:06}"


class Trace:
    """The trace that is in a folder now, read for checking.

    It includes what an instrument has been given to play by itself later.
    """

    def __init__(self, folder: Path) -> None:
        self.noted: list[str] = []
        self._gaps: list[str] = []
        self._end = 0.0  # the bench time of the last entry
        # Rows of time, level, clock period, resolution, and the time at which the row was written.
        self._blocks: dict[str, list[NDArray[np.float64]]] = {}
        self._series: dict[tuple[str, str], list[NDArray[np.float64]]] = {}  # such rows, for what is not a level
        self._found: set[str | tuple[str, str]] = set()
        if (files := _files(folder)) and int(files[0].suffix[1:]) > 1:
            self._gaps.append("The start of the trace has been discarded, so it cannot be judged. Use a shorter run.")
        for head, body in _blocks(folder):
            self._end = head["now"]
            if head.get("after_loss"):
                self._gaps.append(f"Before {head['now']:.6g} s, part of the trace could not be written.")
            if "violation" in head:
                self.noted.append(f"At {head['now']:.6g} s: {head['violation']}")
            kept: dict[Any, list[NDArray[np.float64]]] = self._series if "series" in head else self._blocks
            keys = head.get("channels") or [tuple(key) for key in head.get("series", ())]
            for column, key in enumerate(keys, 1):
                rows = np.frombuffer(body).reshape(-1, 1 + len(keys))
                if head.get("found") and key not in kept:
                    self._found.add(key)
                facts = head.get("period", 0.0), head.get("resolution", 0.0), head["now"]
                _add(kept.setdefault(key, []), np.array(np.broadcast_arrays(rows[:, 0], rows[:, column], *facts)))

    @property
    def channels(self) -> list[str]:
        return list(self._blocks)

    def __iter__(self) -> Iterator[str]:
        return iter(self._blocks)

    def __getitem__(self, channel: str) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The bench times at which a channel changed, and the levels that it took."""
        times, levels, *_ = _changes(self._blocks[channel])
        return times, levels

    def final(self, channel: str) -> float:
        return float(self._blocks[channel][-1][1, -1])

    def at(self, channel: str, seconds: ArrayLike) -> Any:
        times, levels = self[channel]
        return levels[np.maximum(np.searchsorted(times, seconds, "right") - 1, 0)]

    def largest_step(self, channel: str) -> float:
        return float(np.abs(np.diff(self[channel][1])).max(initial=0.0))

    def series(self, terminal: str, what: Recorded) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
        """The bench times at which a terminal's compliance, real voltage or real current changed, and the values."""
        if (terminal, what) not in self._series:
            raise LookupError(f"The trace has no {what} of {terminal!r}: its emulator recorded none.")
        times, values, *_ = _changes(self._series[terminal, what])
        return times, values

    def records(self, terminal: str, what: Recorded) -> bool:
        """Whether the trace has this `series`.

        An output with no compliance has only levels, and so may one whose emulator a lab has written.
        """
        return (terminal, what) in self._series

    def largest_current(self, terminal: str, start: float = -math.inf, end: float = math.inf) -> float:
        """The most amperes, of either sign, that really flowed between these bench times."""
        return _largest(*self.series(terminal, "amperes"), start, end)

    def largest_voltage(self, terminal: str, start: float = -math.inf, end: float = math.inf) -> float:
        """The most volts, of either sign, that were really across a terminal between these bench times.

        Where only its levels were recorded, it is the largest of those.
        """
        return _largest(
            *self.series(terminal, "volts") if self.records(terminal, "volts") else self[terminal], start, end
        )

    def away(self, terminals: Mapping[str, Terminal]) -> list[str]:
        """The terminals that are not seen to end at rest."""
        return [
            name
            for name, terminal in terminals.items()
            if (_away(_changes(self._blocks[name]), terminal)[-1] if name in self._blocks else terminal.is_driven)
        ]

    def violations(self, terminals: Mapping[str, Terminal]) -> list[str]:
        """A sentence for each limit that was broken, for what the emulators noted, and for what the trace lacks."""
        found = [*self._gaps, *self.noted]
        if not self._blocks:
            found.append("The trace is empty, so it shows nothing to be safe.")
        for name, terminal in terminals.items():
            if name in self._blocks:  # also one that only an earlier wiring drove
                found += [*self._broken_limits(name, terminal), *self._broken_compliance(name, terminal)]
            elif terminal.is_driven:
                found.append(f"{name} is not in the trace. Its emulator must write its level when it is connected to.")
        return found

    def _broken_compliance(self, name: str, terminal: Terminal) -> Iterator[str]:
        if terminal.compliance and self.records(name, "compliance"):
            times, limits = self.series(name, "compliance")
            over = ~(limits <= terminal.compliance * (1 + _COMPLIANCE_ROUNDING))
            if (name, "compliance") in self._found:  # that is excused while the output only heads for rest
                moved, levels = self[name]
                distance = np.abs(levels[moved < np.append(times, math.inf)[1]] - terminal.rest)
                over[0] &= (np.diff(distance) > 0).any()
            if over.any():
                at, unit = np.argmax(over), terminal.compliance_unit
                yield (
                    f"At {times[at]:.6g} s: {name} was live with a compliance of {limits[at]:.6g} {unit}, "
                    f"over the bench file's {terminal.compliance:.6g} {unit}."
                )

    def _broken_limits(self, name: str, terminal: Terminal) -> Iterator[str]:
        changes = _changes(self._blocks[name])
        if name not in self._found and changes[1, 0] != 0:
            changes = np.insert(changes, 0, [changes[0, 0], 0.0, *changes[2:, 0]], axis=1)
        times, levels, clock_period, resolution, _ = changes
        period = np.where(clock_period > 0, clock_period, SOFTWARE_PERIOD)
        low, high = terminal.range or terminal.span
        unit, rounding = terminal.level_unit, _rounding(terminal)
        beyond = np.maximum(low - levels, levels - high)
        # An output that starts outside its range, as at 0 V after power-on, may be ramped straight into it.
        arriving = np.logical_and.accumulate(np.diff(beyond, prepend=math.inf) < 0)
        within = arriving | (beyond <= resolution / 2 + rounding)
        if (outside := np.flatnonzero(~within)).size:
            yield f"At {times[outside[0]]:.6g} s: {name} was at {levels[outside[0]]:.6g} {unit}, out of range."
        if terminal.rate < math.inf:
            steps, waited = np.abs(np.diff(levels)), np.diff(times)
            waited[:1] = math.inf  # it had been at its first level since before the trace
            reach = max(high, levels[0]) - min(low, levels[0])
            small = SMALL_STAIR if terminal.force == "voltage" else 0.0
            stair = np.where(clock_period[1:] > 0, math.inf, max(small, reach / FEWEST_STAIRS))
            allowed = np.minimum(terminal.rate * np.minimum(waited, period[1:]), stair)
            excess = np.nan_to_num(steps - allowed * (1 + 1e-6) - resolution[1:] - rounding)
            if excess.max(initial=0.0) > 0:
                at = np.argmax(excess)
                yield f"At {times[at + 1]:.6g} s: {name} stepped by {steps[at]:.4g} {unit}, over its slew limit."
        if terminal.max_away:
            # An output that never came back has been away until the end of the trace.
            flips = np.flatnonzero(np.diff(_away(changes, terminal), prepend=False, append=False))
            left, back = flips[::2], flips[1::2]
            seconds = np.append(times, max(self._end, times[-1]))[back] - times[left]
            if (too_long := seconds[seconds > terminal.max_away + 2 * period[left]]).size:
                yield f"{name} was away from rest for {too_long.max():.6g} s, over its max_away."


def where_left(folder: Path) -> tuple[float, dict[str, float]]:
    """The bench time by now, and the last level of each channel, for a trace whose writer has gone."""
    head: dict[str, Any] = {"now": 0.0, "wall": time.time()}
    levels: dict[str, float] = {}
    for head, body in _blocks(folder):
        if "channels" in head:
            levels.update(zip(head["channels"], np.frombuffer(body)[-len(head["channels"]) :].tolist(), strict=True))
    return head["now"] + max(time.time() - head["wall"], 0.0), levels


def _add(blocks: list[NDArray[np.float64]], new: NDArray[np.float64]) -> None:
    """Append rows to a channel's blocks.

    The new rows replace those that were planned for later, but none that had already happened when its block was
    written.
    """
    while blocks and blocks[-1][0, -1] > new[0, 0]:
        last = blocks.pop()
        if (kept := last[:, last[0] <= np.maximum(new[0, 0], last[4])]).size:
            blocks.append(kept)
            new[0] = np.maximum(new[0], kept[0, -1])
            break
    blocks.append(new)


def _changes(blocks: list[NDArray[np.float64]]) -> NDArray[np.float64]:
    rows = np.hstack(blocks)
    return rows[:, np.append(True, np.diff(rows[1]) != 0)]


def _largest(times: NDArray[np.float64], values: NDArray[np.float64], start: float, end: float) -> float:
    """The largest magnitude between `start` and `end`, of values that each hold from their time until the next."""
    during = (np.append(times[1:], math.inf) > start) & ((times < end) | (times <= start))
    return float(np.abs(values[during]).max(initial=0.0))


def _rounding(terminal: Terminal) -> float:
    """A difference between levels that is only arithmetic: a nanovolt, or that share of a current source's range."""
    return 1e-9 * (1.0 if terminal.force == "voltage" else max(map(abs, terminal.range or terminal.span)))


def _away(changes: NDArray[np.float64], terminal: Terminal) -> NDArray[np.bool_]:
    return ~(np.abs(changes[1] - terminal.rest) <= changes[3] + _rounding(terminal))


def _files(folder: Path) -> list[Path]:
    return sorted(folder.glob("trace.*"))


def _blocks(folder: Path) -> Iterator[tuple[dict[str, Any], bytes]]:
    for path in _files(folder):
        with path.open("rb") as file:
            while (line := file.readline()).endswith(b"\n"):
                head = json.loads(line)
                if len(body := file.read(head["bytes"])) == head["bytes"]:
                    yield head, body
