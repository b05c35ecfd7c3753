"""What a run may wait for: set points that have become stable, or a condition such as `T<78`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from labrc.common.criteria import Criterion
from labrc.common.quantities import to_number
from labrc.common.text import format_duration
from labrc.errors import Refused, unknown
from labrc.instrument.environment import Quantity

Wait = Callable[[float], None]  # lets so many bench seconds pass, while watching for trips and for a stop
LONGEST_WAIT = 12 * 3600.0  # for a condition that has to be met


@dataclass(frozen=True)
class Goal:
    """A state of the environment to wait for: either `set_points`, or a `condition`.

    With a `timeout` in seconds, it is no failure if the goal is not met in that time.

    Set points with a `timeout` of 0 are only sent, and not waited for.
    """

    set_points: Mapping[str, float] = field(default_factory=dict)
    condition: str = ""
    timeout: float | None = None

    @property
    def kind(self) -> str:
        """The kind of event under which the run file stores this goal."""
        return "wait_until" if self.condition else "set"

    @property
    def details(self) -> dict[str, Any]:
        if self.condition:
            return {"condition": self.condition, "timeout": self.timeout}
        return {"set_points": dict(self.set_points)} | ({} if self.timeout is None else {"timeout": self.timeout})

    def in_words(self, quantities: Mapping[str, Quantity]) -> str:
        levels = (f"{name} = {quantities[name].in_words(level)}" for name, level in self.set_points.items())
        return self.condition or ", ".join(levels)


def quantity_named(quantities: Mapping[str, Quantity], name: str, parameter: str | None = None) -> Quantity:
    if not quantities:
        raise Refused(
            f"This bench knows no {name!r}, since its file has no [environment.{name}] table. Add one, or try "
            "--bench sim-cryostat.",
            parameter=parameter,
        )
    if name not in quantities:
        raise unknown("quantity of the environment called", name, quantities, parameter=parameter)
    return quantities[name]


def checked_set_points(quantities: Mapping[str, Quantity], given: Mapping[str, Any]) -> Goal:
    """The goal for set points given as numbers, texts such as "80 K" or Pint quantities, or `Refused`."""
    levels = {}
    for name, value in given.items():
        quantity = quantity_named(quantities, name, "set")
        if not (quantity.has_set_point and quantity.range):
            raise Refused(
                f"{name} has no set point, since [environment.{name}] has no key `set`. If you change it by hand, as "
                f'with a dipstick, wait for it with a condition such as --when "{name}<{value}".',
                parameter="set",
            )
        try:
            if isinstance(value, bool):
                raise TypeError("that is no level")
            levels[name] = level = to_number(value, quantity.unit)
        except (ValueError, TypeError) as error:
            message = f"{name} cannot be set to {value!r}: {error}. Give one value, in {quantity.unit}."
            raise Refused(message, parameter="set") from None
        if not quantity.range[0] <= level <= quantity.range[1]:
            raise Refused(
                f"{name} cannot be set to {quantity.in_words(level)}: the bench file allows {quantity.range[0]:g} to "
                f"{quantity.in_words(quantity.range[1])}. Ask for a value in that range.",
                parameter="set",
            )
    return Goal(levels)


def checked_condition(quantities: Mapping[str, Quantity], text: str, timeout: float | None = None) -> Goal:
    criterion = Criterion(text, "A condition on the environment")
    for comparison in criterion.comparisons:
        comparison.limit(quantity_named(quantities, comparison.name, "when").unit)
        if comparison.sign == "=":
            raise Refused(f"A reading is never exactly {comparison.typed}. Compare it with < or >.", parameter="when")
    return Goal(condition=str(criterion), timeout=timeout)


def goals_of_a_run(quantities: Mapping[str, Quantity], set_points: Mapping[str, Any], when: str) -> tuple[Goal, ...]:
    """What --set and --when ask for before the first shot."""
    goals = [checked_set_points(quantities, set_points)] if set_points else []
    for name, level in goals[0].set_points.items() if goals else ():
        if (window := (quantity := quantities[name]).window) and not window[0] <= level <= window[1]:
            raise Refused(
                f"Nothing could be measured at {name} = {quantity.in_words(level)}, which is outside the bench file's "
                f"window of {window[0]:g} to {quantity.in_words(window[1])}. Ask for a value inside it.",
                parameter="set",
            )
    if not when:
        return tuple(goals)
    awaited, levels = checked_condition(quantities, when), goals[0].set_points if goals else {}
    for each in Criterion(awaited.condition).comparisons:
        if each.name in levels and not each.holds(levels[each.name], quantities[each.name].unit):
            raise Refused(
                f"{each} would never come, since {each.name} is set to {levels[each.name]:g}. Drop one of the two.",
                parameter="when",
            )
    return (*goals, awaited)


def facts_of(goals: Iterable[Goal]) -> dict[str, Any]:
    """A run's goals as the facts `set` and `when` of its run file."""
    return {"when" if goal.condition else "set": goal.condition or dict(goal.set_points) for goal in goals}


def expected_wait(
    quantities: Mapping[str, Quantity], goal: Goal, present: Mapping[str, float]
) -> tuple[float, dict[str, str]]:
    """The seconds that a goal will take at least, and what a dry run says of it.

    A ramp from a value that is not among the `present` ones is counted from the far end of its range.
    """
    if goal.condition:
        return 0.0, {"waits": f"at rest until {goal.condition}, which is not counted in the bench time"}
    longest, remarks = 0.0, {}
    for name, level in goal.set_points.items():
        quantity = quantities[name]
        start = present.get(name, max(quantity.range or (level,), key=lambda end: abs(end - level)))
        ramp, stable = abs(level - start) / quantity.rate, quantity.stable or 0.0
        origin = quantity.in_words(round(start, 1)) + ("" if name in present else " at worst")
        way = f"ramps from {origin} to" if quantity.rate < math.inf else "steps to"
        time = f" in {format_duration(ramp)}" if ramp else ""
        remarks[name] = (
            f"{way} {quantity.in_words(level)}{time}, and must then stay within "
            f"{quantity.in_words(quantity.tolerance or 0.0)} for {format_duration(stable)}. Any lag comes on top"
        )
        longest = max(longest, ramp + stable)
    return longest, remarks
