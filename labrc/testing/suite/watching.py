"""What comes back from the device ends a shot in time: conditions, and trips at every moment."""

from __future__ import annotations

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np
import pytest

from labrc.bench import player
from labrc.bench.bench import Bench
from labrc.bench.tracks import CompiledShot
from labrc.errors import Tripped
from labrc.shot.conditions import Above, Below
from labrc.shot.schedule import edge_seconds
from labrc.shot.stimulus import Stimulus
from labrc.shot.trips import find_trip
from labrc.testing.suite.base import STEP_SECONDS, Base, Signal, carry_on

TRIP_SECONDS = 1.0
LONG_SECONDS, ONSET_SECONDS = 8.0, 1.3
HUGE = 1e30


class Watching(Base):
    def test_a_condition_ends_a_shot_within_the_declared_overshoot(self, opened: Bench, signal: Signal) -> None:
        name, rest, meeting = signal.terminal, opened.terminals[signal.terminal].rest, 2
        held, *stairs = np.linspace(rest, signal.level, 12)[1:].tolist()
        rising = Stimulus(
            {name: stairs}, STEP_SECONDS, signal.meter, np.arange(10) >= meeting, until=Below(signal.meter, HUGE)
        )
        opened.hold({name: held})
        if not (shot := self.accepted("conditions", opened, rising)):
            return
        response = opened.play(rising)
        assert response.ended == "condition"
        self.assert_stands(opened, {name: held})
        ends = np.cumsum(shot.edge + shot.hold)
        last = min(int(np.searchsorted(ends, ends[meeting] + shot.overshoot_seconds - 1e-9)), len(stairs) - 1)
        assert 1 <= len(response) <= last - meeting + 1
        if changes := self.changes(opened, name):
            reached = np.abs(changes[1] - rest).max() / abs(held - rest) - 2
            assert meeting - 0.5 < reached < last + 0.5, f"it went on to step {reached:.1f}, and declared {last}"
        unmet = opened.play(signal.steps(3, until=Above(signal.meter, HUGE)))
        assert (unmet.ended, len(unmet)) == ("complete", 3)

    def test_a_trip_acts_within_a_second_in_a_long_step(self, tripping: Bench, signal: Signal) -> None:
        stimulus = signal.steps(1, self._long(tripping, signal))
        shot = tripping.compile(stimulus)
        self.expect("watching", not shot.unwatched)
        if shot.unwatched:
            self._assert_limited(tripping, signal, shot, stimulus)
        else:
            self._assert_trips_in_time(tripping, signal, lambda: tripping.play(stimulus))

    def test_a_trip_acts_within_a_second_while_a_level_is_held(self, tripping: Bench, signal: Signal) -> None:
        seconds = self._long(tripping, signal)
        for waits in (1, 80):

            def hold(waits: int = waits) -> None:
                tripping.hold({signal.terminal: signal.level})
                for _ in range(waits):
                    tripping.wait(seconds / waits)

            self._assert_trips_in_time(tripping, signal, hold)

    def test_an_unread_pulse_trips_or_is_limited(self, tripping: Bench, signal: Signal) -> None:
        for seconds in (STEP_SECONDS, 0.0):
            pulse = signal.steps(1, seconds, read=())
            shot = tripping.compile(pulse) if seconds else self.accepted("trips in short pulses", tripping, pulse)
            if shot and shot.unwatched:
                self._assert_limited(tripping, signal, shot, pulse)
            elif shot:
                with pytest.raises(Tripped, match=repr(signal.meter)):
                    tripping.play(pulse)
            self.assert_stands(tripping, {})
            carry_on(tripping)

    def _long(self, bench: Bench, signal: Signal) -> float:
        return min(LONG_SECONDS, 0.7 * (bench.terminals[signal.terminal].max_away or math.inf))

    def _assert_limited(self, bench: Bench, signal: Signal, shot: CompiledShot, stimulus: Stimulus) -> None:
        """Assert that a shot whose trip cannot be watched has its compliance lowered to the trip, and says so."""
        trip = bench.terminals[signal.meter].trip_current or math.inf
        assert shot.schedule.compliance_of(signal.meter).max() <= trip
        assert f"trip of {signal.meter}" in shot.remarks(on_hardware=False)
        with suppress(Tripped):  # a reading in compliance trips too
            bench.play(stimulus)

    def _assert_trips_in_time(self, bench: Bench, signal: Signal, act: Callable[[], object]) -> None:
        """Assert that `act` trips, and that the output is at rest within `TRIP_SECONDS` of the onset, ramps apart.

        A resistor never fails, so the readings are over the trip throughout, and only count from the onset.
        """
        clock, terminal = bench.rack.clock, bench.terminals[signal.terminal]
        # A simulation may know that nothing will change after its first look.
        onset = clock.now() + ONSET_SECONDS * bench.rack.has_hardware
        with pytest.MonkeyPatch.context() as patch, pytest.raises(Tripped, match=repr(signal.meter)):
            patch.setattr(player, "find_trip", lambda *both: find_trip(*both) if clock.now() >= onset else None)
            act()
        changes = self.changes(bench, signal.terminal)
        at_rest = changes[0][-1] if changes else clock.now()
        late = at_rest - onset - 2 * edge_seconds(bench.terminals, {signal.terminal: signal.level - terminal.rest})
        assert late <= TRIP_SECONDS, f"the trip took {late:.2f} s"
        self.assert_stands(bench, {})
        carry_on(bench)
