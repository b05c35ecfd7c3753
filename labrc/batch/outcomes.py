"""How far a sweep has come, as plain values that a window can show and another process can send."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

# From the worst verdict to the best. A device with several points gets the worst that any of them has.
VERDICTS = {
    "short": "Devices that are shorted",
    "open": "Devices that are open",
    "tripped": "Devices whose run ended on a trip",
    "error": "Devices whose run failed for another cause",
    "missing": "Devices that are still to be measured",
    "fail": "Devices that were measured, and do not meet the condition",
    "skipped": "Devices that the operator skipped. They do not count in the yield",
    "pass": "",
}
VERDICT_COLOURS = {
    "pass": "#009e73",
    "fail": "#d55e00",
    "open": "#0072b2",
    "short": "#000000",
    "tripped": "#cc79a7",
    "error": "#e69f00",
    "skipped": "#888888",
    "missing": "#cccccc",
}


def worst_verdict(verdicts: Iterable[str]) -> str:
    """The verdict on a device whose points have these verdicts."""
    return min(verdicts, key=list(VERDICTS).index, default="missing")


@dataclass(frozen=True)
class PointOutcome:
    """One point of a sweep.

    device:  its name in the chip's list, or "".
    setting: what else is varied, in words.
    file:    its run file, if it was measured to the end.
    results: its main results, in words.
    """

    device: str
    setting: str
    verdict: str = "missing"
    cause: str = ""
    file: str = ""
    results: str = ""

    @property
    def label(self) -> str:
        return ", ".join(filter(None, (self.device, self.setting)))


@dataclass
class SweepOutcomes:
    """The outcome of each point of a sweep so far, and the map of its chip.

    points: in the order in which they are measured.
    cells:  the column and the row of each device on the chip's map, counted from 0 at the top left.
    """

    points: list[PointOutcome] = field(default_factory=list)
    cells: dict[str, tuple[int, int]] = field(default_factory=dict)

    @property
    def ended(self) -> int:
        """How many points have a verdict."""
        return sum(point.verdict != "missing" for point in self.points)

    def verdicts(self) -> dict[str, str]:
        """The verdict on each device of a chip, by its name. It is empty if the sweep is not over a chip."""
        verdicts: dict[str, str] = {}
        for point in self.points if self.cells else ():
            verdicts[point.device] = worst_verdict([point.verdict, verdicts.get(point.device, "pass")])
        return verdicts
