"""The environment of an open bench: logging it, bringing it to a set point, and stopping a run that has lost it."""

from __future__ import annotations

import logging
import math
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any

from labrc.bench.environment.gauge import Gauge
from labrc.bench.environment.goals import LONGEST_WAIT, Goal, Wait
from labrc.bench.environment.readers import InstrumentReader, ModelReader, Reader
from labrc.bench.environment.spare_inputs import SpareInputs
from labrc.common.criteria import Criterion
from labrc.common.text import format_duration
from labrc.errors import EnvironmentFailed, EnvironmentTripped, InstrumentError, Refused, Tripped, explain
from labrc.runfile.environment import waiting_in_words
from labrc.runfile.recorder import Recorder

if TYPE_CHECKING:
    from labrc.bench.rack import Rack

log = logging.getLogger(__name__)
_FIRST_READING_SECONDS = 2.0  # how long opening a bench waits for a thermometer on which nothing depends
_STILL_STABLE_SECONDS = 10.0  # for this long after a run saw a quantity stable, the next run takes it to be so


class EnvironmentWatch:
    """Logs the environment of an open bench, brings it to set points, and ends a run if it leaves its window.

    guarding:    whether something is being applied, so that a quantity outside its window ends the run.
    waiting_for: what the bench is waiting for, in words; "" if nothing.
    """

    def __init__(self, rack: Rack) -> None:
        self._rack, self._clock, self._quantities = rack, rack.clock, rack.file.environment.quantities
        self.guarding, self.waiting_for = False, ""
        self.gauges: dict[str, Gauge] = {}
        self.spare_inputs: SpareInputs | None = None
        self._readers: dict[str, Reader] = {}  # by instrument
        self._storing = threading.RLock()
        self._recorder: Recorder | None = None
        self._origin = 0.0
        self._missing: set[str] = set()  # the quantities whose latest reading is missing

    @property
    def due(self) -> float:
        """When `attend` next has a reading to take. This is for a simulated clock, which only waiting moves."""
        return min(
            (reader.due for reader in self._readers.values() if reader is not self.spare_inputs), default=math.inf
        )

    @property
    def activity(self) -> str:
        """What it is waiting for and how far that has got, for any thread to show; "" if it is not waiting."""
        latest = {name: (math.nan if g.trouble else g.value, g.quantity.unit) for name, g in self.gauges.items()}
        return self.waiting_for and waiting_in_words(self.waiting_for, latest)

    @property
    def with_a_rest(self) -> list[str]:
        """The quantities that return to a `rest` when a run ends."""
        return [name for name, quantity in self._quantities.items() if quantity.rest is not None]

    @property
    def identities(self) -> dict[str, Mapping[str, Any]]:
        readers = self._readers.items()
        return {name: each.driver.identity for name, each in readers if isinstance(each, InstrumentReader)}

    @contextmanager
    def opened(self) -> Iterator[None]:
        """Read the environment during the block. At its end, each quantity that was set goes to its `rest`, if any."""
        if not self._quantities:
            yield
            return
        self._rack.begin_surroundings()
        self.gauges = {name: Gauge(name, q, self._clock.now(), self._store) for name, q in self._quantities.items()}
        self._readers = self._make_readers()
        try:
            for reader in self._readers.values():
                reader.start()
            yield
        finally:
            try:
                self.guarding = False
                self._take_readings()
                self._remember()
                self._go_to_rest([name for name, gauge in self.gauges.items() if gauge.set_point is not None])
            finally:
                with self._storing:
                    self._recorder = None
                for reader in self._readers.values():
                    reader.close()
                self._readers, self.gauges, self.spare_inputs = {}, {}, None

    def await_first_readings(self) -> None:
        """Wait briefly for the first reading from each instrument.

        So a short run has a reading too, and a mistake in the bench file shows before anything is applied.
        """
        self._take_readings()
        deadline = time.monotonic() + _FIRST_READING_SECONDS
        for reader in self._readers.values():
            if isinstance(reader, InstrumentReader):
                reader.has_tried.wait(deadline - time.monotonic())
                if reader.refusal:
                    raise reader.refusal

    def store_in(self, recorder: Recorder, origin: float) -> None:
        """Log from now on. `origin` is the time on the rack's clock that is bench second 0."""
        with self._storing:
            self._recorder, self._origin = recorder, origin
            if identities := self.identities:
                recorder.update(environment_instruments=identities)
            for name, gauge in self.gauges.items():
                if gauge.read_at > -math.inf:
                    self._store(name, self._clock.now(), math.nan if gauge.trouble else gauge.value)
                    gauge.read_at = self._clock.now()

    def attend(self) -> None:
        """Take the readings that are due, and raise `Tripped` if the run cannot go on. It is quick."""
        if self._readers:
            self._take_readings()
            if self.guarding:
                self._judge()

    def before_applying(self, wait: Wait, *, first: bool) -> None:
        """Raise `Tripped` unless the environment is known to allow a level to be applied now.

        Before the `first` level of a run, it raises `Refused` in place of that.
        """
        self._take_readings()
        try:
            for name, gauge in self.gauges.items():
                if gauge.quantity.window and math.isnan(gauge.value):
                    self.value(name, wait)
            self._judge()
        except Tripped as error:
            if first:
                raise Refused(str(error)) from error
            raise

    def value(self, name: str, wait: Wait) -> float:
        """A recent reading. It waits for one if need be, and raises `Tripped` if none comes."""
        gauge = self.gauges[name]
        self._take_readings()
        while not gauge.is_fresh(self._clock.now()):
            self._raise_if_dead(gauge)
            wait(min(gauge.quantity.interval, 0.25))
            self._take_readings()
        return gauge.value

    def reach(self, goal: Goal, wait: Wait) -> bool:
        """Bring the environment to a goal's set points, or wait for its condition.

        Returns False if the goal's own timeout comes first. After a failure or a stop, any ramp stops where it is.
        """
        try:
            if goal.condition:
                return self._meet(goal, wait)
            if goal.timeout == 0:
                for name, level in goal.set_points.items():
                    self._aim(self.gauges[name], level, wait)
                return False
            self._settle(goal.set_points, wait)
            return True
        except BaseException:
            for name in goal.set_points:
                self._stop_ramp(name)
            raise
        finally:
            self._announce("")

    def rescue(self) -> None:
        """After the bench's owner has died: put out a lamp, and whatever else has a `rest`."""
        if resting := self.with_a_rest:
            with self.opened():
                self.await_first_readings()
                self._go_to_rest(resting)

    def _go_to_rest(self, names: list[str]) -> None:
        """Bring each of these quantities to its `rest`, if it has one. One that fails does not stop the others."""
        failures = []
        for name in names:
            if (rest := self._quantities[name].rest) is not None:
                reader, gauge = self._reader_of(name), self.gauges[name]
                try:
                    gauge.aim_at(rest)
                    reader.set(name, rest)
                    while reader.is_ramping(name):
                        reader.give_up_if_stuck(name)
                        self._clock.wait_until(self._clock.now() + reader.interval)
                        reader.attend()
                except Exception as error:
                    gauge.aim_at(None)  # so that closing does not try it all again
                    failures.append(f"{name} failed to return to {gauge.quantity.in_words(rest)}: {explain(error)}")
        if failures:
            raise InstrumentError(" ".join(failures))

    def _aim(self, gauge: Gauge, level: float, wait: Wait) -> float:
        """Send a set point, and give the value from which its ramp starts."""
        start = self.value(gauge.name, wait)
        self._reader_of(gauge.name).set(gauge.name, level)
        gauge.aim_at(level)
        return start

    def _settle(self, set_points: Mapping[str, float], wait: Wait) -> None:
        gauges, deadlines = [self.gauges[name] for name in set_points], {}
        for gauge, level in zip(gauges, set_points.values(), strict=True):
            quantity, start = gauge.quantity, self._aim(gauge, level, wait)
            self._recall_stability(gauge)
            allowed = abs(level - start) / quantity.rate + (quantity.stable or 0.0) + quantity.give_up
            deadlines[gauge.name] = self._clock.now() + allowed, allowed
        self._announce(f"{Goal(set_points).in_words(self._quantities)} to be stable")
        while unsettled := [
            g for g in gauges if g.seconds_until_stable() or self._reader_of(g.name).is_ramping(g.name)
        ]:
            for gauge in unsettled:
                self._raise_if_dead(gauge)
                if self._clock.now() > deadlines[gauge.name][0]:
                    raise EnvironmentFailed(self._why_unsettled(gauge, deadlines[gauge.name][1]))
            # In real time it looks often. A simulation goes on in steps that cannot pass the moment of stability.
            shortest = min(gauge.quantity.interval for gauge in unsettled)
            least = min(min(gauge.seconds_until_stable(), gauge.quantity.patience) for gauge in unsettled)
            wait(min(shortest, 0.25) if self._clock.realtime else max(shortest, least))
            self._take_readings()
        for gauge in gauges:
            gauge.was_stable = True

    def _why_unsettled(self, gauge: Gauge, allowed: float) -> str:
        quantity, diagnosis = gauge.quantity, self._reader_of(gauge.name).diagnosis(gauge.name)
        return (
            f"{gauge.name} did not become stable at {quantity.in_words(gauge.set_point or 0.0)} in "
            f"{format_duration(allowed)}: it had to stay within {quantity.in_words(quantity.tolerance or 0.0)} for "
            f"{format_duration(quantity.stable or 0.0)}, and now {gauge.in_words()}. {diagnosis}{' ' * bool(diagnosis)}"
            f"Check what controls it, or allow more with `tolerance` or `give_up` in [environment.{gauge.name}]."
        )

    def _meet(self, goal: Goal, wait: Wait) -> bool:
        criterion = Criterion(goal.condition)
        deadline = self._clock.now() + (LONGEST_WAIT if goal.timeout is None else goal.timeout)
        units = {name: self._quantities[name].unit for name in criterion.names}
        step = 0.25 if self._clock.realtime else min(self._quantities[name].interval for name in units)
        while unmet := criterion.unmet({name: self.value(name, wait) for name in units}, units):
            if (left := deadline - self._clock.now()) <= 1e-9:
                if goal.timeout is not None:
                    return False
                raise EnvironmentFailed(
                    f"After {format_duration(LONGEST_WAIT)}, {unmet[0]}. Check the condition, and whatever should "
                    "bring it about."
                )
            self._announce(goal.condition)
            wait(min(step, left))
        return True

    def _stop_ramp(self, name: str) -> None:
        gauge = self.gauges[name]
        if gauge.set_point is None or gauge.was_stable or gauge.quantity.rest is not None:
            return
        gauge.aim_at(None)
        try:
            self._reader_of(name).stop(name)
            log.warning("The set point of %s has been stopped where its ramp had got to.", name)
        except Exception as error:
            log.warning("The ramp of %s could not be stopped, so stop it at the instrument. %s", name, explain(error))

    def _judge(self) -> None:
        for gauge in self.gauges.values():
            quantity = gauge.quantity
            if quantity.window or gauge.set_point is not None:
                self._raise_if_dead(gauge)
            if quantity.window and gauge.is_outside_window:
                raise EnvironmentTripped(
                    f"{gauge.name} is {quantity.in_words(gauge.value)}, outside the bench file's window of "
                    f"{quantity.window[0]:g} to {quantity.in_words(quantity.window[1])}, so nothing may be applied. "
                    "Bring it back into the window first."
                )
            if gauge.has_strayed and gauge.was_stable:
                gauge.was_stable = False
                log.warning("%s, and so no longer within its tolerance of the set point.", gauge.in_words())

    def _raise_if_dead(self, gauge: Gauge) -> None:
        spare = self._reader_of(gauge.name) is self.spare_inputs  # it is only overdue while a shot has no room for it
        if gauge.is_dead(now := self._clock.now()) and (gauge.trouble or not spare):
            raise EnvironmentTripped(
                f"{gauge.name} has had no reading for {format_duration(now - gauge.good_at)}, and the run depends on "
                f"it: {gauge.trouble or 'its instrument does not answer'}. Check the sensor and its instrument."
            )

    def _take_readings(self) -> None:
        for reader in self._readers.values():
            reader.attend()

    def _store(self, name: str, time: float, value: float) -> None:
        with self._storing:
            if not self._recorder:
                return
            with suppress(OSError):  # a full disk is the run's to report
                self._recorder.environment(name, self._quantities[name].unit, time - self._origin, value)
            if math.isnan(value) and name not in self._missing:
                log.warning("The readings of %s are missing: %s.", name, self.gauges[name].trouble)
            self._missing = self._missing | {name} if math.isnan(value) else self._missing - {name}

    def _announce(self, text: str) -> None:
        if text != self.waiting_for and self._recorder:
            self.waiting_for = text
            with suppress(OSError):
                self._recorder.update(waiting_for=text)

    def _remember(self) -> None:
        """Leave the last values for the next dry run, and what is stable for the next run."""
        if self._rack.has_hardware:
            read = {name: gauge for name, gauge in self.gauges.items() if not gauge.trouble}
            stable = {name: g.set_point for name, g in read.items() if g.was_stable and not g.seconds_until_stable()}
            values = {name: gauge.value for name, gauge in read.items()}
            self._rack.environment_record().try_write({"values": values, "stable": stable, "time": time.time()})

    def _recall_stability(self, gauge: Gauge) -> None:
        """Count a quantity as stable at once, if the last run has just seen it stable at the same set point.

        So runs that follow each other at one set point wait for it only once.
        """
        if self._rack.has_hardware and self._clock.realtime and gauge.quantity.rest is None:
            last = self._rack.environment_record().read()
            same = last.get("stable", {}).get(gauge.name) == gauge.set_point
            is_near = abs(gauge.value - (gauge.set_point or 0.0)) <= (gauge.quantity.tolerance or 0.0)
            if same and is_near and 0 <= time.time() - last["time"] <= _STILL_STABLE_SECONDS:
                gauge.near_since = -math.inf

    def _reader_of(self, name: str) -> Reader:
        return next(reader for reader in self._readers.values() if name in reader.gauges)

    def _make_readers(self) -> dict[str, Reader]:
        rack, readers = self._rack, dict[str, Reader]()
        if spare := {name: self.gauges[name] for name in rack.file.spare_inputs}:
            readers[""] = self.spare_inputs = SpareInputs(spare, self._clock, rack.file.spare_inputs)
        for instrument in dict.fromkeys(q.instrument for name, q in self._quantities.items() if name not in spare):
            gauges = {name: self.gauges[name] for name in rack.file.environment.of(instrument)}
            if rack.surroundings and instrument not in rack.reachable_environment_drivers:
                readers[instrument] = ModelReader(gauges, self._clock, rack.surroundings)
            else:
                readers[instrument] = InstrumentReader(gauges, self._clock, rack.environment_drivers[instrument])
        return readers
