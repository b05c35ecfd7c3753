"""The stimuli of a recorded run, played on another bench."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from labrc.errors import Refused, WrongWiring, is_misfit
from labrc.procedure.job import Job
from labrc.procedure.plan import Estimate, Plan
from labrc.procedure.procedure import Procedure
from labrc.replaying.jobs import link_to
from labrc.runfile.declarations import Line, Result, Table
from labrc.runfile.run import Run, Shot

_MOST_OVERLAYS = 3


class Comparison(Procedure):
    """Play the stimuli of a recorded run, and compare the readings with the recorded ones."""

    recording: Run

    def plan(self) -> Plan:
        self.units: dict[str, str] = {}
        self.wiring_of: dict[int, str] = {}
        spans: dict[str, dict[str, tuple[float, float]]] = {}
        samples: dict[str, Shot] = {}
        counts: dict[str, int] = {}
        seconds: dict[str, float] = {}
        for shot in self.shots():
            wiring, each = self.place(shot)
            self.wiring_of[shot.number] = wiring
            samples.setdefault(wiring, shot)
            counts[wiring], seconds[wiring] = counts.get(wiring, 0) + 1, seconds.get(wiring, 0.0) + each
            for name, levels in shot.stimulus.levels.items():
                low, high = spans.setdefault(wiring, {}).get(name, (np.inf, -np.inf))
                spans[wiring][name] = min(low, levels.min()), max(high, levels.max())
            self.units |= {name: self.bench.wirings[wiring][name].unit for name in shot.stimulus.read}
        if not samples:
            raise Refused(f"{self.recording.path} holds no whole shot. Import a file with --drive and --read for that.")
        self.declare()
        plans = [
            Plan(shot.stimulus, counts[key], spans=spans.get(key), wiring=key, seconds=seconds[key])
            for key, shot in samples.items()
        ]
        return sum(plans[1:], plans[0])

    def shots(self) -> Iterator[Shot]:
        return (shot for shot in self.recording.iter_shots() if shot.complete)

    def place(self, shot: Shot) -> tuple[str, float]:
        """A wiring that takes the shot, the recorded one if it can, and the shot's duration there."""
        refusals = []
        for wiring in sorted(self.bench.wirings, key=lambda name: (name != shot.wiring, name != self.bench.wiring)):
            try:
                seconds = self.bench.check(shot.stimulus, wiring)
                for name in shot.stimulus.read:
                    if self.bench.wirings[wiring][name].width != np.prod(shot.response.raw[name].shape[1:]):
                        raise WrongWiring(
                            f"Terminal {name!r} has another width on this bench. Choose one that matches."
                        )
            except Refused as refusal:
                if not is_misfit(refusal):
                    raise Refused(f"Shot {shot.number}: {refusal}") from refusal
                refusals.append(refusal)
            else:
                return wiring, seconds
        raise Refused(f"Shot {shot.number}: {min(refusals, key=lambda refusal: isinstance(refusal, WrongWiring))}")

    def declare(self) -> None:
        kinds = ("recorded", "now", "difference")
        columns = {f"{name}_{kind}": unit for name, unit in self.units.items() for kind in kinds}
        self.comparison = Table(reading="", **columns)
        units = dict.fromkeys(self.units.values())
        differences = [tuple(f"{n}_difference" for n in self.units if self.units[n] == unit) for unit in units]
        self.plots = (
            *(Line(self.comparison, "reading", ys, title="This bench minus the recording") for ys in differences),
            *(
                Line(self.comparison, "reading", (f"{name}_recorded", f"{name}_now"), title=name)
                for name in list(self.units)[:_MOST_OVERLAYS]
            ),
        )
        self.results = (
            Result("rms_difference", " or ".join(units)),
            Result("largest_difference", " or ".join(units)),
            Result("relative_difference", about="The RMS difference as a share of the RMS recorded reading"),
            Result("left_out", about="Readings that were flagged in either run"),
        )

    def execute(self) -> None:
        mounts = [event for event in self.recording.iter_events() if event.kind == "mount"]
        sums = {name: np.zeros(3) for name in self.units}  # count, squared differences, squared readings
        largest, left_out, done = dict.fromkeys(self.units, np.nan), 0, 0
        for shot in self.shots():
            while mounts and mounts[0].shot <= shot.number:
                self.mount(mounts.pop(0).details["number"])
            self.bench.rewire(self.wiring_of[shot.number])
            response = self.bench.play(shot.stimulus)
            row: dict[str, Any] = dict.fromkeys(self.comparison.units, np.nan)
            for name in shot.stimulus.read if len(response) else ():
                then, now = shot.response[name], response[name]
                change = (now - then)[good := np.isfinite(now - then)]
                sums[name] += change.size, np.sum(change**2), np.sum(then[good] ** 2)
                largest[name] = np.fmax.reduce(np.abs(change), initial=largest[name])
                left_out += int(np.count_nonzero(~good))
                for kind, values in (("recorded", then), ("now", now), ("difference", now - then)):
                    row[f"{name}_{kind}"] = values if values.ndim == 1 else np.sqrt(np.mean(values**2, axis=1))
            self.record(self.comparison, **row | {"reading": done + np.arange(len(response))})
            done += len(response)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.report(
                rms_difference={name: np.sqrt(total[1] / total[0]) for name, total in sums.items()},
                largest_difference=largest,
                relative_difference={name: np.sqrt(total[1] / total[2]) for name, total in sums.items()},
                left_out=left_out,
            )


class ComparisonJob(Job):
    def __init__(self, source: Run, bench: str | Path, **settings: Any) -> None:
        self._recording = source
        super().__init__(Comparison, bench=bench, **settings)
        self.name = "replay"

    def facts(self) -> dict[str, Any]:
        return super().facts() | {"source": link_to(self._recording, "comparison")}

    def _choose_bench(self, bench: Any, sim: Any, emulate: bool, wiring: str | None) -> Estimate:
        assert isinstance(self.procedure, Comparison)
        self.procedure.recording = self._recording
        estimate = super()._choose_bench(bench, sim, emulate, wiring)
        self.bench.wiring = next(iter(self.procedure.wiring_of.values()))
        return estimate
