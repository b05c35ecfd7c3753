"""The stimuli, holds and waits of a recorded run, played on another bench."""

from __future__ import annotations

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from labrc.bench.environment.goals import Goal, checked_set_points, expected_wait
from labrc.errors import Refused, WrongWiring, is_misfit
from labrc.figures.choosing import reading_name
from labrc.procedure.job import Job
from labrc.procedure.plan import Estimate, Plan
from labrc.procedure.procedure import Procedure
from labrc.replaying.jobs import link_to
from labrc.runfile.declarations import Line, Result, Table
from labrc.runfile.run import Run
from labrc.runfile.stored_shots import Event, Shot
from labrc.runfile.timeline import Hold, Waited, iter_timeline
from labrc.shot.response import Response
from labrc.shot.schedule import Levels
from labrc.shot.signals import BLOCK, stretches
from labrc.shot.stimulus import Stimulus

_MOST_OVERLAYS = 3
_IDLE_SECONDS = 1.0  # a longer gap between the calls of a notebook is no overhead of its instruments


@dataclass(frozen=True)
class _Action:
    """One thing to do again: go to the baseline, and there play the shot, or else wait."""

    wiring: str  # the recorded one
    baseline: Levels
    shot: Shot | None = None
    wait: float = 0.0
    device: int | None = None  # the number of a device that is mounted first
    set_points: Mapping[str, float] = field(default_factory=dict)  # of the environment, which are reached first


def _actions(run: Run) -> Iterator[_Action]:
    """The shots, holds, waits, mounts and set points of a recorded run, in order, as actions to do again.

    A level that a notebook left on between its cells acted on the device for that time, so that is a wait too.
    """
    wiring, clock = run.facts.get("wiring", ""), 0.0
    held: Levels = {}
    for entry in iter_timeline(run):
        if isinstance(entry, Event):
            wiring = entry.details["wiring"] if entry.kind == "rewire" else wiring
            if entry.kind == "mount":
                yield _Action(wiring, held, device=entry.details["number"])
            if entry.kind == "set" and "cut_by" not in entry.details:
                yield _Action(wiring, held, set_points=entry.details["set_points"])
            clock = math.inf if entry.kind in ("rewire", "mount", "ask", "set") else clock  # no idle time
            continue
        end = clock if entry.end is None else entry.end
        if isinstance(entry, Hold):
            start = end - entry.ramp_seconds
        else:
            start = entry.response.start if isinstance(entry, Shot) else end - entry.seconds
        if held and run.procedure == "connect" and start - clock > _IDLE_SECONDS:
            yield _Action(wiring, held, wait=start - clock)
        clock = end
        if isinstance(entry, Hold):
            yield _Action(wiring, held := entry.levels)
        elif isinstance(entry, Waited):
            yield _Action(wiring, held, wait=entry.seconds)
        elif entry.complete:
            yield _Action(wiring := entry.wiring, held, entry)


class Comparison(Procedure):
    """Play the stimuli of a recorded run, and compare the readings with the recorded ones."""

    several_devices = True
    recording: Run

    def plan(self) -> Plan:
        """Choose a wiring for each recorded action, check it against this bench, and add up the cost."""
        self.units: dict[str, str] = {}
        self.limited: set[str] = set()  # the terminals that may be in compliance
        self.wirings: list[str] = []  # of each action
        spans: dict[str, dict[str, tuple[float, float]]] = {}
        samples: dict[str, Stimulus] = {}
        counts: dict[str, int] = {}
        seconds: dict[str, float] = {}
        away: dict[str, float] = {}  # for how long each held terminal has been held
        before: Levels = {}
        present = self.bench.rack.environment_now()
        for action in _actions(self.recording):
            wiring, each = self.place(action)
            goal, quantities = self.goal_of(action), self.bench.environment
            each += expected_wait(quantities, goal, present)[0]
            present |= goal.set_points
            terminals = self.bench.wirings[wiring]
            if self.wirings[-1:] != [wiring] or action.device is not None:
                before, away = {}, {}
            if action.baseline != before:
                each += self.bench.limits(wiring).ramp(before, before := action.baseline).seconds
            self.wirings.append(wiring)
            counts[wiring] = counts.get(wiring, 0) + (action.shot is not None)
            seconds[wiring] = seconds.get(wiring, 0.0) + each
            away = {name: away.get(name, 0.0) + each for name in action.baseline}
            for name in [name for name in away if away[name] > (terminals[name].max_away or math.inf)]:
                raise Refused(
                    f"The recording holds terminal {name!r} for {away[name]:.4g} s or more, and max_away allows "
                    f"{terminals[name].max_away:g} s on this bench. Choose another bench."
                )
            for name, levels in [
                *action.baseline.items(),
                *(action.shot.stimulus.levels.items() if action.shot else ()),
            ]:
                low, high = spans.setdefault(wiring, {}).get(name, (np.inf, -np.inf))
                spans[wiring][name] = min(low, np.min(levels)), max(high, np.max(levels))
            if shot := action.shot:
                samples.setdefault(wiring, shot.stimulus)
                self.units |= {name: terminals[name].unit for name in shot.stimulus.read}
                self.limited |= {
                    name
                    for name in shot.stimulus.read
                    if terminals[name].compliance or shot.response.in_compliance[name].any()
                }
        if not samples:
            raise Refused(f"{self.recording.path} holds no whole shot. Import a file with --drive and --read for that.")
        self.declare()
        plans = [
            Plan(samples.get(key, Stimulus({})), counts[key], spans=spans.get(key), wiring=key, seconds=seconds[key])
            for key in counts
        ]
        return sum(plans[1:], plans[0])

    def place(self, action: _Action) -> tuple[str, float]:
        """A wiring that takes the action, the recorded one if it can, and the action's duration there."""
        refusals, last = [], self.wirings[-1] if self.wirings else self.bench.wiring
        what = f"Shot {action.shot.number}" if action.shot else "A level that the recording held"
        for wiring in sorted(self.bench.wirings, key=lambda name: (name != action.wiring, name != last)):
            try:
                self.check_terminals(action, wiring)
                if action.shot:
                    return wiring, self.bench.compile(action.shot.stimulus, wiring, action.baseline).seconds
                self.bench.limits(wiring).ramp({}, action.baseline)
            except Refused as refusal:
                if not is_misfit(refusal):
                    raise Refused(f"{what}: {refusal}") from refusal
                refusals.append(refusal)
            else:
                return wiring, action.wait
        raise Refused(f"{what}: {min(refusals, key=lambda refusal: isinstance(refusal, WrongWiring))}")

    def goal_of(self, action: _Action) -> Goal:
        """The goal for the environment in an action: those of its recorded set points that this bench has."""
        own = self.bench.environment
        return checked_set_points(
            own, {n: v for n, v in action.set_points.items() if n in own and own[n].has_set_point}
        )

    def check_terminals(self, action: _Action, wiring: str) -> None:
        """Raise `WrongWiring` if a terminal of the action is of another kind in this wiring than in the recording.

        Recorded volts must not be played as amperes, nor a vector be compared with a single reading.
        """
        terminals, shot = self.bench.wirings[wiring], action.shot
        recorded = self.recording.facts.get("wirings", {}).get(action.wiring, {})
        for name in terminals.keys() & {*action.baseline, *(shot.stimulus.levels if shot else ())}:
            if (force := recorded.get(name, {}).get("force", "voltage")) != terminals[name].force:
                raise WrongWiring(
                    f"Terminal {name!r} forced a {force} in the recording, and forces a {terminals[name].force} on "
                    "this bench. Choose one that matches."
                )
        for name in terminals.keys() & set(shot.stimulus.read) if shot else ():
            if shot and terminals[name].width != np.prod(shot.response.raw[name].shape[1:]):
                raise WrongWiring(f"Terminal {name!r} has another width on this bench. Choose one that matches.")

    def declare(self) -> None:
        """Declare the table, plots and results, which depend on the terminals that the recording read."""
        kinds = ("recorded", "now", "difference")
        columns = {f"{name}_{kind}": unit for name, unit in self.units.items() for kind in kinds}
        marks = {
            name: (f"{name}_recorded_in_compliance", f"{name}_now_in_compliance")
            for name in self.units
            if name in self.limited
        }
        self.comparison = Table(reading="", **columns, **{column: "" for pair in marks.values() for column in pair})
        units = dict.fromkeys(self.units.values())
        differences = [tuple(f"{n}_difference" for n in self.units if self.units[n] == unit) for unit in units]
        self.plots = (
            *(Line(self.comparison, "reading", ys, title="This bench minus the recording") for ys in differences),
            *(
                Line(
                    self.comparison,
                    "reading",
                    (f"{name}_recorded", f"{name}_now"),
                    title=name,
                    y_name=reading_name([name], self.units[name]),
                    marks=marks.get(name, ""),
                )
                for name in list(self.units)[:_MOST_OVERLAYS]
            ),
        )
        self.results = (
            Result("rms_difference", " or ".join(units)),
            Result("largest_difference", " or ".join(units)),
            Result("relative_difference", about="The RMS difference as a share of the RMS recorded reading"),
            Result(
                "left_out",
                about="Readings that were flagged in either run, cut off by a condition, or in a cut shot",
            ),
            Result(
                "recorded_at", about="The recording's environment. Only set points that this bench has are repeated"
            ),
        )

    def execute(self) -> None:
        """Do each recorded action again, record the old and new readings side by side, and report their differences."""
        sums = {name: np.zeros(3) for name in self.units}  # count, squared differences, squared readings
        largest, left_out, done = dict.fromkeys(self.units, np.nan), 0, 0
        for cut in (shot for shot in self.recording.iter_shots() if not shot.complete):
            left_out += len(cut.response) * len(cut.stimulus.read)
        for action, wiring in zip(_actions(self.recording), self.wirings, strict=False):
            self.go_to(action, wiring)
            if not (shot := action.shot):
                continue
            played = self.bench.play(shot.stimulus)
            shared = min(len(played), len(shot.response))  # a condition may end the two at different steps
            left_out += abs(len(played) - len(shot.response)) * len(shot.stimulus.read)
            for first, stop in stretches(0, shared if shot.stimulus.read else 0, 4 * BLOCK):
                recorded, response = shot.response.rows(slice(first, stop)), played.rows(slice(first, stop))
                row: dict[str, Any] = {name: np.nan if unit else False for name, unit in self.comparison.units.items()}
                for name in shot.stimulus.read:
                    then, now = recorded[name], response[name]
                    change = (now - then)[good := np.isfinite(now - then)]
                    sums[name] += change.size, np.sum(change**2, dtype=float), np.sum(then[good] ** 2, dtype=float)
                    largest[name] = np.fmax.reduce(np.abs(change), initial=largest[name])
                    left_out += int(np.count_nonzero(~good))
                    row |= self.columns_of(name, recorded, response)
                self.record(self.comparison, **row | {"reading": done + np.arange(len(response))})
                done += len(response)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.report(
                rms_difference={name: np.sqrt(total[1] / total[0]) for name, total in sums.items()},
                largest_difference=largest,
                relative_difference={name: np.sqrt(total[1] / total[2]) for name, total in sums.items()},
                left_out=left_out,
            )
        if logs := self.recording.environment:
            self.report(recorded_at={name: log.in_words() for name, log in logs.items()})

    def go_to(self, action: _Action, wiring: str) -> None:
        """Do all of an action but its shot: rewire, mount, hold, reach the set points, and wait."""
        if wiring != self.bench.wiring:
            if self.bench.baseline:
                self.bench.rest()
            self.bench.rewire(wiring)
        if action.device is not None:
            self.mount(action.device)
        if action.baseline != self.bench.baseline:
            self.bench.hold({**dict.fromkeys(self.bench.baseline), **action.baseline})
        if set_points := self.goal_of(action).set_points:
            self.bench.set(set_points)
        if action.wait:
            self.bench.wait(action.wait)

    def columns_of(self, name: str, recorded: Response, now: Response) -> dict[str, Any]:
        """One terminal's columns of the table: the recorded readings, the new ones, and their difference.

        Readings in compliance are shown and marked, but give no difference. A vector is shown as its RMS.
        """
        kinds = {
            "recorded": recorded.unclipped(name),
            "now": now.unclipped(name),
            "difference": now[name] - recorded[name],
        }
        columns = {f"{name}_{kind}": v if v.ndim == 1 else np.sqrt(np.mean(v**2, axis=1)) for kind, v in kinds.items()}
        if name in self.limited:
            columns[f"{name}_recorded_in_compliance"] = recorded.in_compliance[name]
            columns[f"{name}_now_in_compliance"] = now.in_compliance[name]
        return columns


class ComparisonJob(Job):
    """The job that plays the stimuli of a recorded run on another bench, as `labrc replay --bench` does."""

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
        self.bench.wiring = self.procedure.wirings[0]
        return estimate
