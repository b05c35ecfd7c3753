"""One channel: its two trigger machines, and the levels that its source has been given to play."""

from __future__ import annotations

import math
from collections.abc import Collection
from dataclasses import replace
from typing import Any

import numpy as np

from labrc_sim.emulators.b2902a.readings import ELEMENTS, Floats, Readings, other
from labrc_sim.emulators.b2902a.triggers import ENDLESS, MAX_ACTIONS, TURNAROUND, Layer, Machine
from labrc_sim.emulators.circuit import Line, Output
from labrc_sim.emulators.scpi.grammar import ScpiError

ACTIONS = ("TRAN", "ACQ")
ACTION_NODES = {":TRANsient": ("TRAN",), ":ACQuire": ("ACQ",), "[:ALL]": ACTIONS}
SOURCE_REACH = 1.05
_AUTOMATIC_WAIT = {"source": 0.0, "sense": 250e-6}  # s; Keysight gives 250 us for settling on the middle ranges


class Channel:
    """One emulated channel of a B2900.

    `levels[i]` is the set value from `times[i]` on, and `plans` counts how often they were worked out.
    """

    def __init__(self, line: Line, values: dict[str, Any]) -> None:
        self.line, self.values = line, values
        self.times, self.levels = np.zeros(1), np.zeros(1)
        self.plans, values["sense_open"] = 0, False
        self.trace: list[Floats] = []
        self.clear()

    def clear(self) -> None:
        self.machines = {action: Machine() for action in ACTIONS}
        self.readings: Readings | None = None
        self.running = False  # until the end of a run has been dealt with
        self.held = False  # whether an abort has left it at a level that a new setting does not change
        self._steps: Floats | None = None

    @property
    def end(self) -> float:
        return max(machine.end for machine in self.machines.values())

    @property
    def base(self) -> float:
        return self.values[f"{self.values['source']}.level"]

    def level_at(self, times: Any) -> Any:
        return self.levels[np.maximum(np.searchsorted(self.times, times, "right") - 1, 0)]

    def output(self) -> Output:
        """All that this channel's source will do if no further command comes."""
        values, source = self.values, self.values["source"]
        limit, off_at = float(values[f"{other(source)}.limit"]), self.end if self.running else math.inf
        output = Output(self.times, self.levels, limit, source == "CURR", values["output"])
        if sides := values.get(f"{other(source)}.sides"):  # a passive sample answers with the sign of the level
            output.compliance = np.select([self.levels > 0, self.levels < 0], sides, min(sides))
        if values["remote"] and values["sense_open"]:
            if source == "VOLT":
                output.levels = np.sign(self.levels) * SOURCE_REACH * values["VOLT.range"]
            else:
                output.compliance = values["VOLT.ranges"][-1] * SOURCE_REACH
        output.off_at, output.protected = off_at if values["auto_off"] else math.inf, values["protection"]
        return output

    def step_seconds(self) -> float:
        """How long one source step and its reading take, which is the pace of the automatic trigger."""
        busy = [self._trigger(action).delay + self._action_seconds(action) for action in ACTIONS]
        return max(busy) + 2 * TURNAROUND

    def check_start(self, now: float, actions: Collection[str]) -> None:
        for action in actions:
            if self.machines[action].end > now:
                raise ScpiError(-213)
            counts = [Layer.of(self.values, layer, action).count for layer in ("arm", "trigger")]
            if math.prod(counts) > MAX_ACTIONS and ENDLESS not in counts:
                raise ScpiError(-221)
        source = self.values["source"]
        if "TRAN" in actions:
            peak = np.abs(self._sweep()).max()
            fixed = self.values["sweep.ranging"] == "FIX" and not self.values[f"{source}.auto"]
            if fixed and peak > self.values[f"{source}.range"] * SOURCE_REACH:
                raise ScpiError(-221)

    def start(self, now: float, actions: Collection[str], step: float, zero: float) -> None:
        """Start the trigger machines of these actions, and work out the levels and readings that follow."""
        triggers = {action: self._trigger(action) for action in actions}
        for action, trigger in triggers.items():
            # The automatic trigger keeps the source and the meter in step.
            leader = next((layer for layer in triggers.values() if layer.source != "AINT"), None)
            if trigger.source == "AINT" and leader:
                trigger = replace(trigger, source=leader.source, timer=leader.timer)
            arm = Layer.of(self.values, "arm", action)
            self.machines[action] = Machine()
            self.machines[action].start(now, arm, trigger, self._action_seconds(action), step)
        if "TRAN" in actions:
            self._steps, self.held = self._sweep(), False
        if "ACQ" in actions:
            self.readings = Readings(self.line, self.values, self.values["functions"], zero)
        self.running = True
        self.plan(now, self.base if "TRAN" in actions else None)

    def measure_once(self, now: float, zero: float, functions: Collection[str]) -> None:
        if self.machines["ACQ"].end > now:
            raise ScpiError(-213)
        self.machines["ACQ"] = machine = Machine()
        seconds = self._action_seconds("ACQ")
        machine.start(
            now, Layer(), Layer(delay=self._wait("sense")), seconds, self._wait("sense") + seconds + TURNAROUND
        )
        self.readings = Readings(self.line, self.values, functions, zero)
        self.plan(now)

    def abort(self, now: float, actions: Collection[str] = ACTIONS) -> None:
        """Stop the trigger machines of these actions. The output stays where it is."""
        for action in actions:
            self.machines[action].abort(now)
        if "ACQ" in actions and self.readings:
            acquire = self.machines["ACQ"]
            acquire.triggers = acquire.triggers[: self.readings.done(now)]
        if "TRAN" in actions:
            self._steps = None
        self.running = self.end > now
        self.plan(now)

    def plan(self, now: float, level: float | None = None) -> None:
        """Work out the levels from `now` on, starting at `level` or else the present one."""
        times, levels = np.empty(0), np.empty(0)
        if self._steps is not None:
            source = self.machines["TRAN"]
            times = source.triggers + source.delay
            levels = np.resize(self._steps, len(times))  # with more triggers than values, the list starts over
            if self.values["shape"] == "PULS":
                edges = self.values["pulse.delay"] + np.array([0.0, self.values["pulse.width"]])
                times = (times[:, None] + edges).ravel()
                levels = np.column_stack([levels, np.full(len(levels), self.base)]).ravel()
            if self.end < math.inf and not self.values["continuous"]:
                times, levels = np.append(times, self.end), np.append(levels, self.base)
        self.plans += 1
        first = self.level_at(now) if level is None else level
        self.times, self.levels = np.append(now, times[times >= now]), np.append(first, levels[times >= now])
        if self.readings:
            self.readings.expect(self.machines["ACQ"].triggers, self.machines["ACQ"].delay)

    def finish(self, adopt_level: bool) -> None:
        """Close a run that has ended by itself. With `adopt_level`, a held last value becomes the fixed level."""
        if self._steps is not None and self.values["continuous"] and adopt_level:
            self.values[f"{self.values['source']}.level"] = float(self.levels[-1])
        self.running, self._steps = False, None

    def data(self, now: float) -> Floats:
        return self.readings.table(0, self.readings.done(now)) if self.readings else np.empty((0, len(ELEMENTS)))

    def feed_trace(self, now: float) -> None:
        """Add the new readings to the trace buffer. It fills across runs, and stops with no error when it is full."""
        if self.readings and (done := self.readings.done(now)) > self.readings.traced:
            first, self.readings.traced = self.readings.traced, done
            if self.values["trace.control"] == "NEXT":
                table = self.readings.table(first, done)
                table[:, ELEMENTS.index("TIME")] += self.readings.zero  # each run may have zeroed the stamps anew
                self.trace += list(table[: self.values["trace.points"] - len(self.trace)])
                if len(self.trace) >= self.values["trace.points"]:
                    self.values["trace.control"] = "NEV"

    def _trigger(self, action: str) -> Layer:
        layer = Layer.of(self.values, "trigger", action)
        wait = self._wait("source") + (self._wait("sense") if action == "ACQ" else 0.0)
        return replace(layer, delay=max(layer.delay, wait))

    def _wait(self, side: str) -> float:
        on, automatic, gain, offset = (self.values[f"{side}.wait.{key}"] for key in ("on", "auto", "gain", "offset"))
        return on * (automatic * gain * _AUTOMATIC_WAIT[side] + offset)

    def _action_seconds(self, action: str) -> float:
        if action == "ACQ":
            return self.values["aperture"]
        return self.values["pulse.delay"] + self.values["pulse.width"] if self.values["shape"] == "PULS" else 0.0

    def _sweep(self) -> Floats:
        """The levels that the source triggers step through."""
        values, source = self.values, self.values["source"]
        if values[f"{source}.mode"] == "FIX":
            return np.array([values[f"{source}.triggered"]])
        start, stop, points = values[f"{source}.start"], values[f"{source}.stop"], values["sweep.points"]
        if values[f"{source}.mode"] == "LIST":
            steps = np.array(values[f"{source}.list"])
            steps = np.roll(steps, 1 - values.get(f"{source}.list.start", 1))
        elif values["sweep.spacing"] == "LIN":
            steps = np.linspace(start, stop, points)
        elif start * stop > 0:
            steps = np.geomspace(start, stop, points)
        else:
            raise ScpiError(-221)
        steps = steps[::-1] if values["sweep.direction"] == "DOWN" else steps
        return np.append(steps, steps[::-1]) if values["sweep.stair"] == "DOUB" else steps
