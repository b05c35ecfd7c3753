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

    level: float
    target: float
    moved_at: float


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
            else:
                start = self._ramps[name].level if name in self._ramps else gauge.value
                self._ramps[name] = _Ramp(level if math.isnan(start) else start, level, self.clock.now())

    def stop(self, name: str) -> None:
        with self._talking:
            self._ramps.pop(name, None)
            if (also := self.driver.stop(name)) and name not in self._stopped:
                log.warning("%s: %s", name, also)
            self._stopped.add(name)

    def is_ramping(self, name: str) -> bool:
        return name in self._ramps and self._ramps[name].level != self._ramps[name].target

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

        A ramp stands still while its sensor is silent, and never makes up for time that it has lost.
        """
        now = self.clock.now()
        for name, ramp in self._ramps.items():
            gauge, seconds, ramp.moved_at = self.gauges[name], min(now - ramp.moved_at, 2 * self.interval), now
            if ramp.level != ramp.target and not gauge.trouble:
                reach, (low, high) = gauge.quantity.rate * seconds, gauge.quantity.range or (ramp.target, ramp.target)
                level = min(max(ramp.target, ramp.level - reach), ramp.level + reach)
                self._send(name, min(max(level, low), high))
                ramp.level = level

    def _send(self, name: str, level: float) -> None:
        quantity: Any = self.gauges[name].quantity
        self.driver.set(name, (level - quantity.offset) / quantity.gain)
