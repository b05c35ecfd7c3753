"""A Lake Shore 336 on a raw socket, in front of the simulated environment."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from labrc.hardware import Emulation
from labrc_sim.emulators.scpi.grammar import ScpiError
from labrc_sim.emulators.scpi.instrument import ScpiInstrument
from labrc_sim.emulators.scpi.server import serve
from labrc_sim.surroundings import Surroundings

INPUTS = "ABCD"
_QUIET_SECONDS = 0.05
_HOTTEST = (0.0, 120.0, 350.0, 700.0)  # K, that the cryostat reaches on each heater range
_INVALID, _SENSOR_OVER_RANGE = 1, 128
_OUT_OF_RANGE = -222


@dataclass
class _Loop:
    """One output's control loop. Its set point moves from `start` to `target` from the time `since` on."""

    quantity: str | None = None
    sensor: int = 0  # counted from 1; 0 is none
    heater: int = 0
    ramping: bool = False
    rate: float = 10.0  # K/min
    start: float = 400.0  # K: wherever the last user left it
    target: float = 400.0
    since: float = 0.0
    fault: int = 0

    @property
    def kelvin_per_second(self) -> float:
        return self.rate / 60 if self.ramping and self.rate else math.inf

    def set_point(self, now: float) -> float:
        reach = math.inf if self.kelvin_per_second == math.inf else self.kelvin_per_second * (now - self.since)
        return min(max(self.target, self.start - reach), self.start + reach)


class LakeShore336(ScpiInstrument):
    """An emulated Lake Shore 336.

    Its inputs show the bench file's quantities, and each loop regulates on the input of its own quantity.
    """

    identity = "LSCI,MODEL336,LSA2EMU/LSA2EMU,2.9"
    query_seconds = write_seconds = 0.0  # it is read beside the shots, and takes none of their time

    def __init__(self, emulation: Emulation, name: str) -> None:
        super().__init__(emulation.clock)
        self._commands = [each for each in self._commands if not each.header.fullmatch(":SYST:ERR")]
        self._emulation, self._model = emulation, _model_of(emulation)
        self._needs_quiet = emulation.assumes(
            "lakeshore-needs-quiet", "A Lake Shore loses a message that comes within 50 ms of the one before."
        )
        self._ramps_from_old = emulation.assumes(
            "lakeshore-ramps-from-old-set-point", "A ramp starts from the old set point, not from the temperature."
        )
        self._shows_moving = emulation.assumes(
            "lakeshore-shows-moving-set-point", "During a ramp, SETP? gives the moving value and not the one asked for."
        )
        self._shows_stale = emulation.assumes(
            "lakeshore-shows-stale-reading", "An input whose sensor has failed goes on giving its last temperature."
        )
        is_celsius = emulation.assumes(
            "lakeshore-prefers-celsius", "Someone has left the inputs on Celsius, which the set points then follow."
        )
        self._zero = 273.15 * is_celsius
        emulation.offer("heater-open")
        quantities = emulation.file.environment.of(name)
        self._inputs = {str(quantity.read).upper(): key for key, quantity in quantities.items()}
        self.loops = {number: _Loop() for number in range(1, 5)}
        for key, quantity in quantities.items():
            if quantity.has_set_point:
                self.loops[quantity.set] = _Loop(key, INPUTS.index(str(quantity.read).upper()) + 1)
        self.limits = dict.fromkeys(INPUTS, 0.0)
        self._shown: dict[str, tuple[float, int]] = {}  # the latest reading of each input, and its status
        self._heard_at, self._started = -math.inf, False
        self._add_commands()

    def handle(self, message: str) -> bytes | None:
        too_soon = self._needs_quiet and self.clock.now() - self._heard_at < _QUIET_SECONDS - 1e-6
        self._heard_at = self.clock.now()
        answer = None if too_soon else super().handle(message)
        return answer and answer + b"\r"

    def catch_up(self) -> None:
        loops = [loop for loop in self.loops.values() if loop.quantity]
        if not self._started:  # only now does the model know how the last run left it
            self._started = True
            for loop in loops:
                if (course := self._model.courses[str(loop.quantity)]).controlled:
                    loop.start, loop.target, loop.since, loop.heater = course.goal, course.target, course.since, 2
                    loop.ramping, loop.rate = course.goal != course.target, min(60 * course.rate, 100.0)
        too_hot = any(0 < self.limits[each] < self._model.value(name) for each, name in self._inputs.items())
        broken = self._emulation.strikes("heater-open")
        for loop in loops:
            if loop.heater and (too_hot or broken):
                loop.heater, loop.fault = 0, int(broken)
                self._regulate(loop)

    def _regulate(self, loop: _Loop) -> None:
        if loop.quantity and loop.heater:
            hottest, start = _HOTTEST[loop.heater], loop.set_point(self.clock.now())
            self._model.set(loop.quantity, min(loop.target, hottest), loop.kelvin_per_second, min(start, hottest))
        elif loop.quantity:
            self._model.release(loop.quantity)

    def _measure(self, sensor: str) -> tuple[float, int]:
        if sensor not in self._inputs:
            return 0.0, _INVALID
        (kelvin,) = self._model.readings(self._inputs[sensor], np.array([self.clock.now()]))
        stale = self._shown.get(sensor, (0.0, 0))[0] * self._shows_stale
        self._shown[sensor] = (stale, _SENSOR_OVER_RANGE) if math.isnan(kelvin) else (float(kelvin), 0)
        return self._shown[sensor]

    def _set_point(self, loop: _Loop, typed: float) -> None:
        now = self.clock.now()
        from_old = self._ramps_from_old or not loop.quantity
        loop.start = loop.set_point(now) if from_old else self._model.value(str(loop.quantity))
        loop.target, loop.since = _within(typed + self._zero, 0.0, 1500.0), now
        self._regulate(loop)

    def _set_ramp(self, loop: _Loop, is_on: float, rate: float) -> None:
        now = self.clock.now()
        loop.start, loop.since = loop.set_point(now), now
        loop.ramping, loop.rate = bool(is_on), round(_within(rate, 0.0, 100.0), 1)
        self._regulate(loop)

    def _set_heater(self, loop: _Loop, heater: float) -> None:
        loop.heater = int(_within(heater, 0, 3)) if loop.sensor else 0
        self._regulate(loop)

    def _take_fault(self, loop: _Loop) -> int:
        fault, loop.fault = loop.fault, 0
        return fault

    def _percent(self, loop: _Loop) -> str:
        share = min(loop.set_point(self.clock.now()) / _HOTTEST[loop.heater], 1.0) if loop.heater else 0.0
        return f"{100 * share:+06.1f}"

    def _add_commands(self) -> None:
        now, zero = self.clock.now, self._zero

        def of_loop(header: str, query: Callable[[_Loop], Any], write: Callable[..., None] | None = None) -> None:
            def loop_of(given: list[str]) -> _Loop:
                return self.loops[int(_within(_numbers(given[:1] or [""])[0], 1, 4))]

            def carry_out(_: int, given: list[str]) -> None:
                assert write
                if len(given) != write.__code__.co_argcount - 1:
                    raise ScpiError(-109)
                write(loop_of(given), *_numbers(given[1:]))

            self.command(f":{header}", carry_out if write else None, lambda _, given: query(loop_of(given)))

        def sensor_of(given: list[str]) -> str:
            if not given or given[0].upper() not in list(INPUTS):
                raise ScpiError(_OUT_OF_RANGE)
            return given[0].upper()

        def set_limit(_: int, given: list[str]) -> None:
            self.limits[sensor_of(given)] = _within(_numbers(given[1:2] or [""])[0], 0.0, 2999.0)

        def status(_: int, given: list[str]) -> str:
            return f"{self._measure(sensor_of(given))[1]:03}"

        self.command(":KRDG", query=lambda _, given: f"{self._measure(sensor_of(given))[0]:+08.3f}")
        self.command(":RDGST", query=status)
        self.command(":INTYPE", query=lambda _, given: sensor_of(given) and f"1,0,0,0,{2 if zero else 1}")
        self.command(":TLIMIT", set_limit, lambda _, given: f"{self.limits[sensor_of(given)]:+06.1f}")
        shown = (lambda loop: loop.set_point(now())) if self._shows_moving else (lambda loop: loop.target)
        of_loop("SETP", lambda loop: f"{shown(loop) - zero:+08.3f}", self._set_point)
        of_loop("RAMP", lambda loop: f"{int(loop.ramping)},{loop.rate:+06.1f}", self._set_ramp)
        of_loop("RAMPST", lambda loop: int(loop.set_point(now()) != loop.target))
        of_loop("RANGE", lambda loop: loop.heater, self._set_heater)
        of_loop("OUTMODE", lambda loop: f"{int(bool(loop.sensor))},{loop.sensor},0")
        of_loop("HTR", self._percent)
        of_loop("HTRST", self._take_fault)


def _numbers(given: list[str]) -> list[float]:
    try:
        return [float(each) for each in given]
    except ValueError:
        raise ScpiError(-104) from None


def _within(value: float, low: float, high: float) -> float:
    if not low <= value <= high:
        raise ScpiError(_OUT_OF_RANGE)
    return value


def _model_of(emulation: Emulation) -> Surroundings:
    model: Surroundings = emulation.surroundings
    return model


@contextmanager
def emulate(emulation: Emulation, name: str) -> Iterator[Mapping[str, Any]]:
    with serve(LakeShore336(emulation, name), emulation) as address:
        yield {"address": address, "backend": "@py"}
