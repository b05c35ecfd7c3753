"""Where the outputs are. A C Series module cannot say, and a ramp that starts from a wrong guess begins with a step."""

from __future__ import annotations

import logging
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from labrc import Refused, Setup
from labrc.common import CrashSafeRecord
from labrc.hardware import file_name
from labrc_drivers.daq.channels import by_device, device_of, internal_channel
from labrc_drivers.restart import boot_time, level_after_restart, same_boot

TOLERANCE = 0.02  # V, between an output and the input that reads it back

log = logging.getLogger("labrc.daq")


class LastLevels:
    """For each output, the lowest and highest level that it may have. It is on disk before it becomes true.

    A read-back wire is proven once it has been seen to follow its output. Until then it may be loose, and is believed
    only as far as it agrees with the record. Even a proven one is not believed outside its terminal's range, where
    only a loose wire is likely to drift, and where a ramp that began there would harm the device. A card's
    internal channel cannot come loose, and needs no proof.
    """

    def __init__(self, setup: Setup, devices: Iterable[str]) -> None:
        self._setup, self._boot, path = setup, boot_time(), setup.record.path
        # Each device has a record of its own, since another bench file may use it with other modules.
        self._records = {
            name: CrashSafeRecord(path and path.with_name(f"{file_name(name)}.levels")) for name in devices
        }
        stored = {device: record.read() for device, record in self._records.items()}

        def table(key: str) -> dict[str, Any]:
            return {f"{name}/{line}": value for name in stored for line, value in stored[name].get(key, {}).items()}

        self._boots: dict[str, float] = table("boots")  # when the PC that noted each span had started
        self.spans: dict[str, Sequence[float]] = table("spans")
        self._proven: dict[str, str] = table("proven")

    def note(self, outputs: Sequence[str], levels: NDArray[np.float64]) -> None:
        """Record, also on disk, that the outputs are at one of these rows of levels."""
        self.spans |= zip(outputs, np.column_stack([levels.min(axis=0), levels.max(axis=0)]).tolist(), strict=True)
        self._boots |= dict.fromkeys(outputs, self._boot)
        tables: dict[str, Mapping[str, Any]] = {"spans": self.spans, "proven": self._proven, "boots": self._boots}
        for device in by_device(outputs):
            self._records[device].try_write({key: _of_device(device, table) for key, table in tables.items()})

    def judge(self, output: str, wire: str, follows: bool) -> None:
        """Count this read-back wire as proven if it `follows` its output, and otherwise as no longer proven."""
        if follows:
            self._proven[output] = wire
        else:
            self._proven.pop(output, None)

    def away(self, levels: Mapping[str, float]) -> bool:
        """Whether any output may be elsewhere than at its level here."""
        return any(end != level for output, level in levels.items() for end in self.spans.get(output, ()))

    def best(self, name: str, terminal: Any, output: str, seen: tuple[str, float] | None, *, must_park: bool) -> float:
        """The level to ramp from. An output that was never used is at 0 V, as after power-on.

        `seen` is the input that reads it back, and the volts there. If that and the record disagree and neither can be
        trusted, it refuses, unless it `must_park`.
        """
        low, high = self.spans.get(output, (0.0, 0.0))
        restarted = not same_boot(self._boots.get(output, self._boot), self._boot)
        if seen:
            wire, measured = seen
            if restarted and abs(measured) <= TOLERANCE:
                return 0.0
            if high - low <= TOLERANCE and abs(measured - (low + high) / 2) <= TOLERANCE:
                return (low + high) / 2 if low == high else measured
            if wire in (self._proven.get(output), internal_channel(output)):
                lowest, highest = min(low, terminal.span[0], 0.0), max(high, terminal.span[1], 0.0)
            else:
                lowest, highest = low, high
            if lowest - TOLERANCE <= measured <= highest + TOLERANCE:
                return min(max(measured, lowest), highest)
            if not must_park:
                inside = wire == internal_channel(output)
                what_to_check = f"{output} with a voltmeter" if inside else f"the wire from {output} to {wire}"
                raise Refused(
                    f"Terminal {name!r} was left at {(low + high) / 2:.3g} V, but {wire} reads back {measured:.2g} V, "
                    f"so a ramp could begin with a jump. Check {what_to_check}. If that reading is true, "
                    'disconnect the sample and run `labrc bench check` once with slew = "step" on this terminal.'
                )
            log.warning(
                "The read-back of %s shows %.3g V, and is ignored: it may be loose. Check %s.", name, measured, wire
            )
        if restarted:
            what = f"{output} (terminal {name!r})"
            return level_after_restart(self._setup, what, (low + high) / 2, must_park=must_park)
        if high - low > TOLERANCE:
            log.warning(
                "%s was left between %.3g and %.3g V. Ramping from the middle may begin with a step of %.3g V.",
                *(name, low, high, (high - low) / 2),
            )
        return (low + high) / 2


def _of_device(device: str, table: Mapping[str, Any]) -> dict[str, Any]:
    return {output.partition("/")[2]: value for output, value in table.items() if device_of(output) == device}
