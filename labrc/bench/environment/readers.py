"""Getting the readings of the environment, and passing set points on: to an instrument, or to the model."""

from __future__ import annotations

import logging
import math
import threading
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from labrc.bench.environment.gauge import Gauge
from labrc.common.clock import Clock
from labrc.errors import InstrumentError, Refused, explain
from labrc.instrument.environment import EnvironmentInstrument, Measured, Surroundings

log = logging.getLogger(__name__)


class Reader:
    """Reads a group of gauges together. `due` is the time of their next reading, on the rack's clock."""

    def __init__(self, gauges: Mapping[str, Gauge], clock: Clock) -> None:
        self.gauges, self.clock = gauges, clock
        self.interval = min(gauge.quantity.interval for gauge in gauges.values())
        self.due = clock.now()

    def start(self) -> None:
        """Begin to read."""

    def attend(self) -> None:
        """Take the readings that are due, unless a thread does. It never waits for real time."""

    def set(self, name: str, level: float) -> None:
        raise NotImplementedError

    def stop(self, name: str) -> None:
        """Stop this quantity's ramp where it is."""

    def is_ramping(self, name: str) -> bool:
        """Whether this program still has to move the set point."""
        return False

    def give_up_if_stuck(self, name: str) -> None:
        """End this program's ramp and raise `InstrumentError`, if it has stood still for the quantity's `patience`."""

    def diagnosis(self, name: str) -> str:
        return ""

    def close(self) -> None:
        """Stop reading. It does not wait for an instrument that is slow."""


class ModelReader(Reader):
    """Reads gauges from the model of the environment, in a simulation or for an instrument that has no emulator.

    The model also knows the readings of the past, so those that are overdue are filled in.
    """

    def __init__(self, gauges: Mapping[str, Gauge], clock: Clock, model: Surroundings) -> None:
        super().__init__(gauges, clock)
        self._model, self._lock = model, threading.Lock()

    def attend(self) -> None:
        with self._lock:
            if (late := self.clock.now() - self.due) < 0:
                return
            times = self.due + self.interval * np.arange(late // self.interval + 1)
            self.due = float(times[-1]) + self.interval
            for name, gauge in self.gauges.items():
                for time, value in zip(times.tolist(), self._model.readings(name, times).tolist(), strict=True):
                    gauge.take(time, value)

    def set(self, name: str, level: float) -> None:
        self.attend()
        self._model.set(name, level, self.gauges[name].quantity.rate)

    def stop(self, name: str) -> None:
        self.attend()
        self._model.stop(name)


@dataclass
class _Ramp:
    """A set point that this program moves, for an instrument with no ramp of its own."""

    level: float  # NaN until there is a reading to start from
    target: float
    moved_at: float
    sent_at: float

    def needs_no_sensor(self, rest: float | None) -> bool:
        """Whether it only turns something down or off, from a known level to its `rest`."""
        return self.target == rest and not math.isnan(self.level) and (rest < self.level or rest == 0)


class InstrumentReader(Reader):
    """Reads gauges from an instrument, and sends it their set points.

    In real time it has a thread, so that a slow instrument holds nothing up.

    refusal: what shows that the bench file is wrong about this instrument, if its first reading has found that.
    """

    def __init__(self, gauges: Mapping[str, Gauge], clock: Clock, driver: EnvironmentInstrument) -> None:
        super().__init__(gauges, clock)
        self.driver = driver
        self.refusal: Refused | None = None
        self.has_tried = threading.Event()
        self._talking, self._closed = threading.RLock(), threading.Event()
        self._ramps: dict[str, _Ramp] = {}
        self._sent: dict[str, float] = {}  # the latest set point of each quantity
        self._stopped: set[str] = set()
        self._thread = threading.Thread(target=self._keep_reading, name="labrc-environment", daemon=True)

    def start(self) -> None:
        if self.clock.realtime:
            self._thread.start()

    def attend(self) -> None:
        now = self.clock.now()
        if not self.clock.realtime and now >= self.due:
            self._read()
        for gauge in self.gauges.values():
            if self.clock.realtime and gauge.is_dead(now) and now - gauge.read_at > gauge.quantity.patience:
                gauge.take(now, gauge.trouble or "its instrument does not answer")

    def set(self, name: str, level: float) -> None:
        gauge = self.gauges[name]
        with self._talking:
            self._stopped.discard(name)
            if self.driver.ramps_by_itself or gauge.quantity.rate == math.inf:
                self._send(name, level)
                return
            start = self._sent.get(name, gauge.value) if gauge.trouble else gauge.value
            start = self._ramps[name].level if name in self._ramps else start
            if start == level:  # there is nothing to ramp, but the instrument may still have another set point
                self._send(name, level)
            self._ramps[name] = _Ramp(start, level, now := self.clock.now(), now)

    def stop(self, name: str) -> None:
        with self._talking:
            if name in self._ramps and self._ramps[name].target != self.gauges[name].quantity.rest:
                del self._ramps[name]
            if (also := self.driver.stop(name)) and name not in self._stopped:
                log.warning("%s: %s", name, also)
            self._stopped.add(name)

    def is_ramping(self, name: str) -> bool:
        return (ramp := self._ramps.get(name)) is not None and ramp.level != ramp.target

    def give_up_if_stuck(self, name: str) -> None:
        gauge, ramp = self.gauges[name], self._ramps[name]
        if self.clock.now() - ramp.sent_at > self.interval + gauge.quantity.patience:
            with self._talking:
                del self._ramps[name]
            where = "cannot start" if math.isnan(ramp.level) else f"ended at {gauge.quantity.in_words(ramp.level)}"
            raise InstrumentError(
                f"Its ramp {where}, since {gauge.trouble or 'its instrument takes no set point'}. Bring it back at "
                "the instrument, and check the sensor."
            )

    def diagnosis(self, name: str) -> str:
        with self._talking, suppress(InstrumentError):
            return self.driver.diagnosis(name)
        return ""

    def close(self) -> None:
        self._closed.set()
        if self._thread.is_alive():
            self._thread.join(0.5)
        else:
            self.driver.close()

    def _keep_reading(self) -> None:
        try:
            while not self._closed.wait(max(self.due - self.clock.now(), 0.0)):
                self._read()
        finally:
            with self._talking:
                self.driver.close()

    def _read(self) -> None:
        asked = self.clock.now()
        self.due = max(self.due + self.interval, asked + self.interval / 2)
        try:
            with self._talking:
                self._advance_ramps()
                found: Mapping[str, Measured] = self.driver.read()
        except Exception as error:
            found = dict.fromkeys(self.gauges, explain(error).rstrip("."))
            if isinstance(error, Refused):
                self.refusal = error
        now = self.clock.now()
        for name, gauge in self.gauges.items():
            value, quantity = found.get(name, math.nan), gauge.quantity
            gauge.take(now, value if isinstance(value, str) else quantity.gain * value + quantity.offset)
            if gauge.set_point is not None and gauge.is_dead(now) and name not in self._stopped:
                with suppress(Exception):  # it is tried again with the next reading
                    self.stop(name)
        self.has_tried.set()

    def _advance_ramps(self) -> None:
        """Move on each set point that this program ramps.

        A ramp that needs its sensor stands still while that is silent. None makes up for time that it has lost.
        """
        now = self.clock.now()
        for name, ramp in self._ramps.items():
            gauge, seconds, ramp.moved_at = self.gauges[name], min(now - ramp.moved_at, 2 * self.interval), now
            if ramp.level != ramp.target and (not gauge.trouble or ramp.needs_no_sensor(gauge.quantity.rest)):
                reach, (low, high) = gauge.quantity.rate * seconds, gauge.quantity.range or (ramp.target, ramp.target)
                start = gauge.value if math.isnan(ramp.level) else ramp.level
                level = min(max(ramp.target, start - reach), start + reach)
                self._send(name, min(max(level, low), high))
                ramp.level, ramp.sent_at = level, self.clock.now()

    def _send(self, name: str, level: float) -> None:
        quantity: Any = self.gauges[name].quantity
        self.driver.set(name, (level - quantity.offset) / quantity.gain)
        self._sent[name] = level
