"""A rack with no instruments: for a procedure that brings its own, and for a recording whose drivers are absent."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from labrc.bench.bench_file import BenchFile
from labrc.bench.rack import Rack
from labrc.shot.schedule import Schedule
from labrc.shot.terminal import Terminal


class _NoFile(BenchFile):
    def __init__(self, name: str, wirings: dict[str, dict[str, Terminal]]) -> None:
        self.name = self.source = name
        self.text, self.about, self.path, self.wirings = "", "", None, wirings
        self.sim, self.device, self.drivers, self.driver_names, self.settings = {}, {}, {}, {}, {}


class Unwired(Rack):
    def __init__(self, name: str = "", wirings: dict[str, dict[str, Terminal]] | None = None) -> None:
        super().__init__(_NoFile(name, wirings or {"default": {}}))

    @property
    def simulated(self) -> bool:
        return False

    def check(self, schedule: Schedule) -> float:
        return schedule.seconds

    def open(self, wiring: str) -> dict[str, Mapping[str, Any]]:
        return {}
