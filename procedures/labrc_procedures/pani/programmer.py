"""Write and verify: pulse one memristor, read it, and size the next pulse from what it did."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from labrc import Table
from labrc.learning import Array, WeightReach
from labrc_procedures.pani.board import DEPRESS, POTENTIATE, BoardProcedure, Pulse, ShotDropped, in_compliance
from labrc_procedures.pani.memristor import Memristor

LONGEST_PULSE, SHORTEST_PULSE = 200.0, 0.1  # s
_FIRST_PULSE = 15.0  # s, for a device whose speed is not known yet
# The pairs of readings that give the noise of a single memristor. On a board, one pair from each device is enough.
_PAIRS_OF_A_SINGLE = 6
_TICK = 2.0  # s: the step of pulse length in which changes are forecast
_TIMES = np.arange(0.0, 900.0, _TICK)
_LEAST_RATE = {POTENTIATE: 2e-9, DEPRESS: 1e-10}  # S/s. A device that has slowed to this is as far as it goes

Terms = Sequence[tuple[Memristor, int]]  # devices and their signs: one for a conductance, two for a weight


def pulse_table() -> Table:
    return Table(time="s", device="", level="V", seconds="s", before="S", after="S")


class Stuck(Exception):
    """Raised when writing or training cannot go on. Its message gives the reason."""


class Programmer:
    """Writes conductances and weights by pulsing and reading in turn, and keeps an estimate of each device.

    It reads every device twice to begin with, which also measures the noise. Pulses are recorded in `table`. `budget`
    is the most bench time, in seconds.
    """

    def __init__(self, procedure: BoardProcedure, names: Sequence[str], table: Table, budget: float) -> None:
        self.procedure, self.board, self.table, self.budget = procedure, procedure.board, table, budget
        first, second = self._read_twice(list(names) * (_PAIRS_OF_A_SINGLE if self.board.is_single else 1))
        scatter = np.sqrt(np.mean((first - second) ** 2 / (first**2 + second**2 + 1e-14)))
        self.noise = max(float(scatter), 0.003 if len(names) > 5 else 0.01)  # a few pairs may agree by chance
        first, second = first[-len(names) :], second[-len(names) :]
        self.devices = {name: Memristor(name, float(g), self.noise) for name, g in zip(names, first, strict=True)}
        for device, reading in zip(self.devices.values(), second, strict=True):
            device.read(float(reading))
        self.after_pulses: Callable[[Mapping[str, float]], None] = lambda readings: None
        self._failures = 0
        procedure.read_again = self.read_all

    @property
    def unresponsive(self) -> list[str]:
        return [name for name, device in self.devices.items() if device.responds is False]

    @property
    def has_live_device(self) -> bool:
        """Whether pulses have been seen to move any device."""
        return any(device.has_moved for device in self.devices.values())

    def find_live_device(self) -> None:
        """Give the devices a test pulse in turn, until one is known to respond."""
        for device in self.devices.values():
            if not self.has_live_device:
                self._test(device)

    def require_responsive_device(self) -> None:
        if len(self.unresponsive) == len(self.devices):
            raise Stuck("Training has stopped.")

    def complaint(self) -> str:
        """A sentence on the devices that do not respond, or nothing."""
        if not (dead := self.unresponsive):
            return ""
        if len(dead) == len(self.devices) > 1:
            who = f"The devices do not respond to pulses, not one of the {len(dead)}."
        else:
            who = f"{', '.join(dead)} {'does' if len(dead) == 1 else 'do'} not respond to pulses."
        return f"{who} Check the contacts, and whether the electrolyte has dried out."

    def pair(self, weight: str) -> Terms:
        return (self.devices[weight + "p"], 1), (self.devices[weight + "n"], -1)

    def weights(self) -> Array:
        return self.procedure.feedback * np.array([value(self.pair(name)) for name in self.board.weights])

    def spreads(self) -> Array:
        """The standard deviation of each weight's estimate."""
        variances = [sum(device.variance for device, _ in self.pair(name)) for name in self.board.weights]
        return self.procedure.feedback * np.sqrt(variances)

    def reach(self, present: Array) -> WeightReach:
        """How far and how fast the weights can move from `present`."""
        tables = []
        for name, weight in zip(self.board.weights, present, strict=True):
            down, up = (np.cumsum(_best_ticks(self.pair(name), way)[0]) for way in (-1, 1))
            changes = self.procedure.feedback * np.concatenate([-down[::-1], [0.0], up])
            tables.append((weight + changes, _TICK * np.abs(np.arange(-len(down), len(up) + 1))))

        def seconds(weights: Array) -> Array:
            return np.sum([np.interp(column, *table) for column, table in zip(weights.T, tables, strict=True)], axis=0)

        low, high = np.array([(weights[0], weights[-1]) for weights, _ in tables]).T
        return WeightReach(present, low, high, seconds)

    def read_all(self) -> None:
        names = list(self.devices)
        for device, reading in zip(
            self.devices.values(), self._checked(names, self.board.play(read=names)), strict=True
        ):
            device.read(float(reading))

    def write_weights(self, targets: Array, tolerance: float) -> None:
        """Write each weight in turn. It returns early if a device fails, since the targets may then be out of reach."""
        feedback, dead = self.procedure.feedback, self.unresponsive
        for name, target in zip(self.board.weights, targets, strict=True):
            self.write(self.pair(name), target / feedback, tolerance / feedback)
            if self.unresponsive != dead:
                return

    def write(self, terms: Terms, target: float, tolerance: float) -> None:
        """Bring the signed sum of these conductances to `target`, or as near as it will come."""
        for _ in range(16):
            error = target - value(terms)
            if abs(error) <= tolerance or not (planned := _next_pulse(terms, error)):
                return
            device, level, seconds = planned
            if (reading := self._pulse(device, level, seconds)) is None:
                continue
            if not device.pulsed(level, seconds, reading):
                self.test([device])

    def pulse_all(self, pulses: Sequence[Pulse]) -> None:
        """Give these pulses as they are, one to a device, and then read every device."""
        suspects, readings = [], self._play(pulses, list(self.devices))
        for pulse in pulses if readings else ():
            if not self.devices[pulse.device].pulsed(pulse.level, pulse.seconds, readings.pop(pulse.device)):
                suspects.append(self.devices[pulse.device])
        for name, reading in readings.items():
            self.devices[name].read(reading)
        self.test(suspects)

    def test(self, devices: Iterable[Memristor]) -> None:
        """Give these devices a test pulse, to find out whether they still respond.

        Two that do not respond suggest a common cause, so then all the devices are tested.
        """
        for device in devices:
            self._test(device)
        if self._failures >= 2:
            for device in self.devices.values():
                self._test(device)
            self._failures = 0

    def _read_twice(self, names: Sequence[str]) -> list[Array]:
        """Read the devices twice, and begin again if a break comes in between.

        Otherwise the drift during the break would be taken for noise.
        """

        def begin_again() -> None:
            raise ShotDropped

        self.procedure.read_again = begin_again
        while True:
            with suppress(ShotDropped):
                return [self._checked(names, self.board.play(read=names)) for _ in range(2)]

    def _test(self, device: Memristor) -> None:
        while device.responds is not False:
            level, seconds = device.test_pulse()
            if (reading := self._pulse(device, level, seconds)) is not None:
                device.tested(level, seconds, reading)
                if not device.responds:
                    self._failures += 1
                    self.procedure.log(
                        f"{device.name} does not respond: {level:g} V for {seconds:g} s left it as it was."
                    )
                return

    def _pulse(self, device: Memristor, level: float, seconds: float) -> float | None:
        return self._play([Pulse(device.name, level, seconds)], [device.name]).get(device.name)

    def _play(self, pulses: Sequence[Pulse], names: Sequence[str]) -> dict[str, float]:
        """Play and record the pulses, and return the conductances of `names` after them.

        The result is empty after a break, when all the devices have been read again instead.
        """
        if self.board.seconds + sum(pulse.seconds for pulse in pulses) > self.budget:
            raise Stuck(f"The {self.budget:g} s that max_time allows are used up.")
        try:
            readings = dict(zip(names, self._checked(names, self.board.play(pulses, names)).tolist(), strict=True))
        except ShotDropped:
            return {}
        self.procedure.record(
            self.table,
            time=self.procedure.bench.seconds,
            device=[pulse.device for pulse in pulses],
            level=[pulse.level for pulse in pulses],
            seconds=[pulse.seconds for pulse in pulses],
            before=[self.devices[pulse.device].conductance for pulse in pulses],
            after=[readings[pulse.device] for pulse in pulses],
        )
        self.after_pulses(readings)
        return readings

    @staticmethod
    def _checked(names: Sequence[str], readings: Array) -> Array:
        if shorted := [name for name, reading in zip(names, readings, strict=True) if np.isnan(reading)]:
            raise Stuck(in_compliance(list(dict.fromkeys(shorted))))
        return readings


def value(terms: Terms) -> float:
    """The signed sum of these devices' estimated conductances, in siemens."""
    return sum(sign * device.conductance for device, sign in terms)


def _level(sign: float) -> float:
    return POTENTIATE if sign > 0 else DEPRESS


def _best_ticks(terms: Terms, way: float) -> tuple[Array, NDArray[np.intp]]:
    """The change of conductance from each `_TICK` of pulsing, largest first, and which term each tick is spent on.

    A device slows as it goes, so taking the best ticks first is the quickest way to share a change between two.
    """
    parts = []
    for device, sign in terms:
        part = np.abs(np.diff(device.forecast(level := _level(way * sign), _TIMES)))
        parts.append(part * (part > _LEAST_RATE[level] * _TICK))
    gains = np.concatenate(parts)
    order = np.argsort(-gains, kind="stable")[: np.count_nonzero(gains)]
    return gains[order], order // (len(_TIMES) - 1)


def _next_pulse(terms: Terms, error: float) -> tuple[Memristor, float, float] | None:
    """The device, level and length of the next pulse, or None if no device can move the right way.

    It is the larger part of the quickest way to remove `error`, made a little short so as not to overshoot.
    """
    gains, spent = _best_ticks(terms, error)
    if not len(gains):
        return None
    used = np.clip((abs(error) - (np.cumsum(gains) - gains)) / gains, 0.0, 1.0)
    chosen = int(np.argmax(np.bincount(spent, used * gains)))
    device, sign = terms[chosen]
    level, seconds = _level(error * sign), _TICK * float(used[spent == chosen].sum())
    seconds = min(0.9 * seconds, LONGEST_PULSE) if level in device.tried else min(0.8 * seconds, _FIRST_PULSE)
    return device, level, max(round(seconds, 1), SHORTEST_PULSE)
