"""An instrument that says it samples does so exactly, and one that does not is refused before any level."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
import pytest

from labrc.bench.bench import Bench
from labrc.errors import Aborted, Refused, Tripped
from labrc.instrument.protocol import abilities_of
from labrc.shot.conditions import Below
from labrc.shot.sampled import Sampled, same_rate
from labrc.shot.schedule import edge_seconds
from labrc.testing.suite.base import Base, Signal, at_bench_time, carry_on
from labrc.testing.suite.endings import STOP_SECONDS
from labrc.testing.suite.watching import HUGE

RATE = 100.0  # or the nearest that the instrument has
_FEWEST_SAMPLES = 20


class Sampling(Base):
    def test_samples_are_played_exactly_or_refused(
        self, closed: Bench, signal: Signal, request: pytest.FixtureRequest
    ) -> None:
        if rate := self._rate(closed, signal):
            opened = request.getfixturevalue("opened")
            self._only_read_and_only_driven(opened, signal, rate)
            self._a_lacking_rate_is_refused_or_resampled(opened, signal, rate)
            self._one_for_one_from_the_baseline(opened, signal, rate)

    def test_a_condition_or_a_stop_ends_samples(
        self, closed: Bench, signal: Signal, request: pytest.FixtureRequest
    ) -> None:
        if rate := self._rate(closed, signal):
            opened = request.getfixturevalue("opened")
            self._a_condition_ends_them_as_declared(opened, signal, rate)
            self._a_stop_ends_them_and_steps_work_afterwards(opened, signal, rate)

    def test_a_trip_ends_samples(self, closed: Bench, signal: Signal, request: pytest.FixtureRequest) -> None:
        if not (rate := self._rate(closed, signal)):
            return
        tripping = request.getfixturevalue("tripping")
        count = max(round(self._longest(tripping, signal, 5.0) * rate), _FEWEST_SAMPLES)
        stimulus, began = Sampled({signal.terminal: signal.level}, rate, signal.meter, samples=count), tripping.seconds
        shot = tripping.compile(stimulus)
        with pytest.raises(Tripped, match=repr(signal.meter)):
            tripping.play(stimulus)
        if not shot.unwatched:
            assert tripping.seconds - began < shot.seconds - stimulus.seconds / 2 + 1.0
        self.assert_stands(tripping, {})
        carry_on(tripping)

    def _one_for_one_from_the_baseline(self, opened: Bench, signal: Signal, rate: float) -> None:
        name, rest = signal.terminal, opened.terminals[signal.terminal].rest
        stimulus = self._triangle(opened, signal, rate, 0.6)
        opened.hold({name: (held := (rest + signal.level) / 2)})
        shot, response = opened.compile(stimulus), opened.play(stimulus)
        assert (len(response), response.rate, response.ended) == (len(stimulus), stimulus.rate, "complete")
        assert np.diff(response.time) == pytest.approx(1 / stimulus.rate)
        assert np.isfinite(response[signal.meter]).all()
        assert opened.seconds - response.start >= stimulus.seconds * (1 - 1e-6)
        assert shot.seconds >= stimulus.seconds
        self.assert_stands(opened, {name: held})
        if changes := self.changes(opened, name):
            # The triangle has one sample at its peak, which gives the time of all the others.
            (times, levels), peak = changes, int(np.abs(stimulus[name] - rest).argmax())
            top = len(levels) - 1 - np.abs(levels - rest)[::-1].argmax()
            middles = times[top] + (np.arange(len(stimulus)) - peak + 0.5) / stimulus.rate
            played = levels[np.searchsorted(times, middles) - 1]
            assert played == pytest.approx(stimulus[name], abs=0.02 * abs(signal.level - rest))

    def _only_read_and_only_driven(self, opened: Bench, signal: Signal, rate: float) -> None:
        response = opened.play(Sampled({}, opened.nearest_rate(rate, signal.meter), signal.meter, samples=30))
        assert len(response[signal.meter]) == 30
        unread = Sampled({signal.terminal: signal.level}, opened.nearest_rate(rate, (), signal.terminal), samples=5)
        assert len(opened.play(unread)) == opened.compile(unread).schedule.reading_count

    def _a_lacking_rate_is_refused_or_resampled(self, opened: Bench, signal: Signal, rate: float) -> None:
        levels = {signal.terminal: signal.level}
        for asked in (rate * 1.0123457, 1e12):
            nearest = opened.nearest_rate(asked, signal.meter, signal.terminal)
            assert same_rate(opened.nearest_rate(nearest, signal.meter, signal.terminal), nearest)
            if not same_rate(nearest, asked):
                with pytest.raises(Refused, match=f"{nearest:.12g}".replace("+", r"\+")):
                    opened.play(Sampled(levels, asked, signal.meter, samples=10))
        response = opened.play(Sampled(levels, rate * 1.0123457, signal.meter, samples=10, resample=True))
        assert response.rate == pytest.approx(opened.nearest_rate(rate * 1.0123457, signal.meter, signal.terminal))

    def _a_condition_ends_them_as_declared(self, opened: Bench, signal: Signal, rate: float) -> None:
        stimulus = self._triangle(opened, signal, rate, 2.0, until=Below(signal.meter, HUGE))
        try:
            overshoot = opened.compile(stimulus).overshoot_seconds
        except Refused:
            return
        response = opened.play(stimulus)
        assert response.ended == "condition"
        assert 1 <= len(response) <= 2 + math.ceil(overshoot * stimulus.rate)
        self.assert_stands(opened, {})

    def _a_stop_ends_them_and_steps_work_afterwards(self, opened: Bench, signal: Signal, rate: float) -> None:
        stimulus = self._triangle(opened, signal, rate, 4.0)
        clock = opened.rack.clock
        moment = clock.now() + opened.check(stimulus) - 0.7 * stimulus.seconds
        with at_bench_time(opened, moment, carry_on(opened).stop) as stopped, pytest.raises(Aborted):
            opened.play(stimulus)
        if opened.rack.has_hardware:
            ramp = edge_seconds(opened.terminals, {signal.terminal: np.ptp(stimulus[signal.terminal])})
            assert clock.now() - stopped[0] - 2 * ramp <= STOP_SECONDS
        self.assert_stands(opened, {})
        carry_on(opened)
        assert len(opened.play(signal.steps(2))) == 2

    def _rate(self, bench: Bench, signal: Signal) -> float | None:
        """The rate at which to sample the signal, or None if no one instrument says that it samples these terminals.

        In that case it asserts that the bench refuses a sampled stimulus.
        """
        rack, drivers = bench.rack, {bench.terminals[signal.terminal].instrument, bench.terminals[signal.meter].reader}
        on_one_clock = len({rack.instrument_of[driver] for driver in drivers}) == 1
        if on_one_clock and all(abilities_of(rack.drivers[driver]).samples for driver in drivers):
            return bench.nearest_rate(RATE, signal.meter, signal.terminal)
        with pytest.raises(Refused, match="sample"):
            bench.check(Sampled({signal.terminal: signal.level}, RATE, signal.meter, samples=10))
        return None

    def _longest(self, bench: Bench, signal: Signal, seconds: float) -> float:
        return min(seconds, 0.5 * (bench.terminals[signal.terminal].max_away or math.inf))

    def _triangle(self, bench: Bench, signal: Signal, rate: float, seconds: float, **options: Any) -> Sampled:
        """Samples from rest to the signal's level and back, within the slew limit. One stands out as the peak."""
        terminal = bench.terminals[signal.terminal]
        reach, count = signal.level - terminal.rest, round(self._longest(bench, signal, seconds) * rate / 2)
        count = max(count, _FEWEST_SAMPLES // 2, math.ceil(2 * abs(reach) / terminal.rate * rate))
        tip = min(0.1, 0.9 * terminal.rate / rate / abs(reach))
        rising = np.linspace(0, 1 - tip, count)
        shares = np.concatenate([rising, [1.0], rising[::-1]])
        return Sampled({signal.terminal: terminal.rest + reach * shares}, rate, signal.meter, **options)
