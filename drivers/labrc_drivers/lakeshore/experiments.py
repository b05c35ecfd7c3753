"""How an acceptance test finds out what a Lake Shore does where its manual is silent.

Nothing is heated. A set point is moved only while its heater is off, and is then put back.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from labrc.instrument import Experiments, Observation
from labrc_drivers.lakeshore.connection import FASTEST, SLOWEST, ZERO_OF_UNIT, Connection, Loop
from labrc_drivers.visa import NoReply

_HASTY_QUERIES = 20
_RAMP_SECONDS, _LOOK_AFTER_SECONDS = 20.0, 1.0


class _Ramp(NamedTuple):
    """What was seen of a ramp down to half the `temperature`, and of one back up. In kelvin.

    first_set_point:  what SETP? gave at the start of the way down.
    is_still_ramping: soon after the start of the way up, which only takes time if it starts from the old set point.
    """

    temperature: float
    first_set_point: float
    is_still_ramping: bool


def experiments(controller: Connection, inputs: Sequence[str], find_loop: Callable[[], Loop] | None) -> Experiments:
    """The experiments on a Lake Shore, by the names of their assumptions.

    `inputs` are those that the bench file reads. `find_loop` is None if it has no set point.
    """

    def with_a_ramp(judge: Callable[[_Ramp], Observation]) -> Observation:
        if not find_loop:
            return Observation(None, "The bench file gives it no set point, so labrc starts no ramp on it.")
        seen = _watch_a_ramp(controller, find_loop())
        return Observation(None, seen) if isinstance(seen, str) else judge(seen)

    return {
        "lakeshore-needs-quiet": partial(_needs_quiet, controller),
        "lakeshore-ramps-from-old-set-point": partial(with_a_ramp, _ramps_from_old_set_point),
        "lakeshore-shows-moving-set-point": partial(with_a_ramp, _shows_moving_set_point),
        "lakeshore-shows-stale-reading": Observation(
            None, "It takes a sensor that fails. Unplug a spare one, and see whether KRDG? keeps its last value."
        ),
        "lakeshore-prefers-celsius": partial(_prefers_celsius, controller, inputs),
    }


def _needs_quiet(controller: Connection) -> Observation:
    controller.ask("*ESE?")
    for count in range(_HASTY_QUERIES):
        try:
            controller.ask("*ESE?", at_once=True)
        except NoReply:
            controller.ask("*ESE?")
            return Observation(True, f"With no pause between queries it lost number {count + 1}, and then answered.")
    return Observation(False, f"It answered {_HASTY_QUERIES} queries with no pause between them.")


def _prefers_celsius(controller: Connection, inputs: Sequence[str]) -> Observation:
    in_celsius = [sensor for sensor in inputs if ZERO_OF_UNIT.get(controller.unit_of(sensor))]
    return Observation(bool(in_celsius), f"Of the inputs in use, Celsius is set on {', '.join(in_celsius) or 'none'}.")


def _ramps_from_old_set_point(ramp: _Ramp) -> Observation:
    return Observation(
        ramp.is_still_ramping,
        f"{_LOOK_AFTER_SECONDS:g} s after the set point was changed from {ramp.temperature / 2:.4g} K to the present "
        f"{ramp.temperature:.4g} K, it was {'still' if ramp.is_still_ramping else 'not'} ramping.",
    )


def _shows_moving_set_point(ramp: _Ramp) -> Observation:
    evidence = f"At the start of a ramp to {ramp.temperature / 2:.4g} K, SETP? gave {ramp.first_set_point:.4g} K."
    return Observation(ramp.first_set_point > 0.75 * ramp.temperature, evidence)


def _watch_a_ramp(controller: Connection, loop: Loop) -> _Ramp | str:
    """Ramp the set point of an idle loop down and up, and give what was seen, or why that cannot be done."""
    n, clock = loop.number, controller.clock
    heater, is_ramping = controller.ask(f"RANGE? {n}", f"RAMPST? {n}")
    if int(heater) or int(is_ramping):
        return f"Loop {n} is in use. Switch its heater off, let its ramp end, and repeat the test."
    if (kelvin := float(controller.ask(f"KRDG? {loop.sensor}")[0])) <= 0:
        return f"Input {loop.sensor}, on which loop {n} regulates, gives no temperature."
    old_ramp, old_set_point = controller.ask(f"RAMP? {n}", f"SETP? {n}")
    whole, half = kelvin - loop.zero, kelvin / 2 - loop.zero
    rate = min(max(60 * (whole - half) / _RAMP_SECONDS, SLOWEST), FASTEST)

    def start_ramp(origin: float, target: float) -> None:
        controller.tell(f"RAMP {n},0,{SLOWEST}", f"SETP {n},{origin:.3f}")
        controller.tell(f"RAMP {n},1,{rate:.1f}", f"SETP {n},{target:.3f}")

    try:
        start_ramp(whole, half)
        first_set_point = float(controller.ask(f"SETP? {n}")[0]) + loop.zero
        start_ramp(half, whole)
        clock.wait_until(clock.now() + _LOOK_AFTER_SECONDS)
        return _Ramp(kelvin, first_set_point, bool(int(controller.ask(f"RAMPST? {n}")[0])))
    finally:
        is_on, old_rate = map(float, old_ramp.split(","))
        controller.tell(f"RAMP {n},0,{SLOWEST}", f"SETP {n},{float(old_set_point):.3f}")
        controller.tell(f"RAMP {n},{is_on:.0f},{old_rate:.1f}")
