"""The simulated environment of a bench: a cryostat, a dipstick, a lamp, or whatever else its file declares.

Each quantity follows a goal with one time constant. The goal is the set point, which moves along its ramp; with none,
it is where the quantity drifts by itself, as when a dipstick is lowered.
"""

from __future__ import annotations

import math
import time
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from labrc.common import Clock, CrashSafeRecord
from labrc.instrument import Quantity

if TYPE_CHECKING:
    from labrc.hardware import TraceWriter

ROOM, NITROGEN = 295.0, 77.0  # K
_ZERO_IN_KELVIN = {"K": 0.0, "degC": 273.15, "°C": 273.15, "C": 273.15}
_LAG, _NOISE = 30.0, 0.002  # of a temperature, in s and K


@dataclass
class Course:
    """How one quantity changes with time.

    From `since` on, the goal moves from `goal` to `target` at `rate`, and the quantity follows it from `value`.
    """

    since: float
    value: float
    goal: float
    target: float
    rate: float
    lag: float
    controlled: bool = False

    @property
    def ramp_seconds(self) -> float:
        return abs(self.target - self.goal) / self.rate

    def goal_at(self, seconds: ArrayLike) -> Any:
        if not self.ramp_seconds:
            return np.full(np.shape(seconds), self.target)
        return np.interp(
            np.asarray(seconds, float), [self.since, self.since + self.ramp_seconds], [self.goal, self.target]
        )

    def at(self, seconds: ArrayLike) -> Any:
        if not self.lag:
            return self.goal_at(seconds)
        elapsed = np.maximum(np.asarray(seconds) - self.since, 0.0)
        ramping, behind = np.minimum(elapsed, self.ramp_seconds), 0.0
        if self.ramp_seconds:
            behind = math.copysign(self.rate * self.lag, self.target - self.goal)
        start = self.value - (self.goal if self.ramp_seconds else self.target)
        error = (start + behind) * np.exp(-ramping / self.lag) - behind
        return self.goal_at(seconds) + error * np.exp((ramping - elapsed) / self.lag)


class Surroundings:
    """The simulated temperature and the like of one bench.

    Times are on the bench's clock. `spare_inputs` names, for some quantities, the terminal that carries each.
    """

    def __init__(
        self, quantities: Mapping[str, Quantity], spare_inputs: Mapping[str, str], clock: Clock, seed: int
    ) -> None:
        self.quantities, self._clock = quantities, clock
        self.spare_inputs = {terminal: name for name, terminal in spare_inputs.items()}
        self._noise = {name: np.random.default_rng([seed, 2, *name.encode()]) for name in quantities}
        thermometers = [name for name, quantity in quantities.items() if quantity.unit in _ZERO_IN_KELVIN]
        self._thermometer = "T" if "T" in thermometers else next(iter(thermometers), None)
        self.begin({})

    def begin(
        self, values: Mapping[str, float], memory: CrashSafeRecord | None = None, trace: TraceWriter | None = None
    ) -> None:
        self._memory, self._trace, now = memory, trace, self._clock.now()
        kept = memory.read() if memory else {}
        self.courses = {name: _first_course(q, values.get(name), now) for name, q in self.quantities.items()}
        self._dies = {name: now + at for name, q in self.quantities.items() if (at := q.simulated.dies_at) is not None}
        for name, quantity in self.quantities.items():
            if quantity.has_set_point and name in kept and name not in values and quantity.simulated.start is None:
                since = now - max(time.time() - kept[name]["since"], 0.0)
                self.courses[name] = Course(**{**kept[name], "since": since, "lag": self.courses[name].lag})

    def value(self, name: str, seconds: float | None = None) -> float:
        """The true value of a quantity, with no noise, at this bench second or else now."""
        return float(self.courses[name].at(self._clock.now() if seconds is None else seconds))

    def kelvin(self, seconds: float) -> float | None:
        """The sample's temperature; None if the bench has no thermometer."""
        if (name := self._thermometer) is None:
            return None
        return self.value(name, seconds) + _ZERO_IN_KELVIN[self.quantities[name].unit]

    def is_steady(self) -> bool:
        """Whether nothing will happen to any quantity until a set point is moved."""
        moving = (abs(self.value(name) - course.target) > 1e-3 for name, course in self.courses.items())
        return not (self._dies or any(moving))

    def readings(self, name: str, times: Any) -> Any:
        if self._trace:
            self._trace.write(times, {name: self.courses[name].at(times)})
        self._remember()
        return self._shown(name, times)

    def input_volts(self, terminal: str, times: Any) -> Any:
        """The voltage on a spare input at these times. A dead sensor is open, which drives the input to its rail."""
        quantity = self.quantities[name := self.spare_inputs[terminal]]
        return np.nan_to_num((self._shown(name, times) - quantity.offset) / quantity.gain, nan=1e3)

    def set(self, name: str, level: float, rate: float, start: float | None = None) -> None:
        """Ramp the set point to this level, from `start` or else from the present value."""
        now, value = self._clock.now(), self.value(name)
        goal = level if rate == math.inf else value if start is None else start
        self.courses[name] = Course(now, value, goal, level, min(rate, 1e300), self.courses[name].lag, controlled=True)
        self._remember()

    def stop(self, name: str) -> None:
        self.set(name, float(self.courses[name].goal_at(self._clock.now())), math.inf)

    def release(self, name: str) -> None:
        """Stop controlling a quantity, and leave it to drift."""
        value, simulated = self.value(name), self.quantities[name].simulated
        target = value if simulated.drifts_to is None else simulated.drifts_to
        self.courses[name] = Course(self._clock.now(), value, value, target, simulated.drift, self.courses[name].lag)
        self._remember()

    def _shown(self, name: str, times: Any) -> Any:
        quantity = self.quantities[name]
        noise = _NOISE * (quantity.unit in _ZERO_IN_KELVIN) if (own := quantity.simulated.noise) is None else own
        shown = self.courses[name].at(times) + noise * self._noise[name].standard_normal(len(times))
        return np.where(times >= self._dies.get(name, math.inf), np.nan, shown)

    def _remember(self) -> None:
        """Store the course of each quantity that has a set point, for the next program to continue from.

        An emulated controller keeps its set point when the program ends. The record goes by the time of day.
        """
        if self._memory:
            now = self._clock.now()
            self._memory.try_write(
                {
                    name: asdict(course)
                    | {"since": time.time(), "value": self.value(name, now), "goal": float(course.goal_at(now))}
                    for name, course in self.courses.items()
                    if self.quantities[name].has_set_point
                }
            )


def _first_course(quantity: Quantity, given: float | None, now: float) -> Course:
    simulated, zero = quantity.simulated, _ZERO_IN_KELVIN.get(quantity.unit)
    usual = quantity.rest if quantity.rest is not None else 0.0 if zero is None else ROOM - zero
    is_dipstick = zero is not None and not quantity.has_set_point
    if quantity.has_set_point and quantity.range:
        usual = min(max(usual, quantity.range[0]), quantity.range[1])
    if quantity.window and not quantity.window[0] <= usual <= quantity.window[1]:
        usual, is_dipstick = sum(quantity.window) / 2, False
    start = next(each for each in (given, simulated.start, usual) if each is not None)
    lag = _LAG * (zero is not None) if simulated.lag is None else simulated.lag
    if given is not None and quantity.has_set_point:  # an earlier run has left it there
        return Course(now, start, start, start, simulated.drift, lag, controlled=True)
    bottom = min(NITROGEN - (zero or 0.0), start) if is_dipstick else start
    return Course(
        now, start, start, bottom if simulated.drifts_to is None else simulated.drifts_to, simulated.drift, lag
    )
