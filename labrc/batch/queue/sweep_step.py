"""A step of a queue that is a whole sweep: over parameters, set points and the devices of a chip."""

from __future__ import annotations

import os
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic import Field

from labrc.batch.queue.steps import RunStep
from labrc.common.text import format_count
from labrc.runfile.paths import new_run_path, unused_path

if TYPE_CHECKING:
    from labrc.batch.sweeping import Sweep

_MOST_NAMED = 5  # devices, in the description of a step


class SweepStep(RunStep):
    """A step of a queue that is one `labrc sweep`. The keys that it shares with a run hold for each of its points.

    What it varies takes the place of a fixed parameter, set point or seed of the same name.
    """

    vary: dict[str, str | list[Any]] = Field(default={}, description="A list, or what follows NAME= in --vary.")
    devices: str | list[str] = Field(default="", description="A chip's CSV file, or the names of its devices.")
    passes: str = Field(default="", description="The condition on the results that a good device meets.")
    check_contact: bool = True
    prober: str = Field(default="", description="A Python file whose function moves the probes, as for --prober.")
    always_ask: bool = Field(default=False, description="Ask for the probes on a simulated or emulated bench too.")
    revisit: bool = Field(default=False, description="Go round all the devices at each set point.")

    def sweep(self, folder: Path, *, jobs: int | None = None, again: Sequence[str] = ()) -> Sweep:
        """The checked sweep, or `Refused`. It works in `folder`, and does only what is missing there.

        `again` names devices to measure anew.
        """
        # Only now, since they load PyMeasure, which the window starts without.
        from labrc.batch.sweeping import Sweep, SweepOptions
        from labrc.batch.sweeps.grid import SweepPoint

        settings = self.model_dump(include={"bench", "seed", "emulate", "wiring", "sample", "note", "meta"})
        settings["sim"] = {name: value for name, value in self.sim.items() if f"sim.{name}" not in self.vary}
        settings["seed"] = None if "seed" in self.vary else self.seed
        is_chip = bool(self.devices)
        options = SweepOptions(
            vary=self.vary,
            devices=self.devices or None,
            passes=self.passes or (),
            check_contact=self.check_contact or not is_chip,
            prober=self.prober if self.prober and is_chip else None,
            again=again,
            always_ask=self.always_ask and is_chip,
            revisit=self.revisit and is_chip,
            jobs=1 if self.pace else jobs,
            slow_motion=self.pace,
            out=folder,
        )
        return Sweep(SweepPoint(self.run, self._fixed_parameters(), settings), options)

    def new_folder(self) -> Path:
        """A folder under `out` that is not there yet, with a name that sorts by time."""
        name = new_run_path(self.out + os.sep, Path(self.title).stem, self.sample).stem.partition("_")[2]
        return unused_path(Path(self.out).absolute() / f"{datetime.now(UTC):%Y%m%dT%H%M%S}Z_sweep_{name}")

    def anchored(self, folder: Path, procedure: type | None = None) -> SweepStep:
        files = {"devices": self.devices, "prober": self.prober}
        whole = {
            key: os.path.normpath(folder.absolute() / name)
            for key, name in files.items()
            if name and isinstance(name, str)
        }
        step = super().anchored(folder, procedure).model_copy(update=whole)
        assert isinstance(step, SweepStep)
        return step

    @property
    def details(self) -> str:
        devices = self.devices
        if isinstance(devices, str):
            parts = [f"the devices in {Path(devices).name}"] * bool(devices)
        elif len(devices) > _MOST_NAMED:
            parts = [f"{format_count(len(devices), 'device')} from {devices[0]} to {devices[-1]}"]
        else:
            parts = [f"devices {', '.join(devices)}"] * bool(devices)
        for name, values in self.vary.items():
            parts.append(f"{name} = {values if isinstance(values, str) else ', '.join(map(str, values))}")
        fixed = self.model_copy(update={"parameters": {k: v for k, v in self.parameters.items() if k not in self.vary}})
        return "; ".join(filter(None, [*parts, super(SweepStep, fixed).details]))

    def _fixed_parameters(self) -> dict[str, Any]:
        from labrc.batch.sweeps.set_points import fixed_set_points
        from labrc.bench.bench_file import BenchFile

        fixed = {name: value for name, value in (self.parameters | self.waits).items() if name not in self.vary}
        if self.bench and fixed.get("set"):
            set_points = fixed_set_points(fixed, BenchFile.load(self.bench))
            fixed["set"] = {
                name: value for name, value in set_points.items() if not {name, f"set.{name}"} & {*self.vary}
            }
        return fixed
