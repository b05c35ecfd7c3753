"""Times are kept or else flagged, by one instrument and by several together."""

from __future__ import annotations

import numpy as np
import pytest

from labrc.bench.bench import Bench
from labrc.instrument.protocol import abilities_of
from labrc.shot.response import MISTIMED, Response
from labrc.shot.stimulus import Stimulus
from labrc.testing.suite.base import STEP_SECONDS, Base

ODD_SECONDS = 0.234_567  # a whole number of no clock's ticks
TICK = 2e-4  # s, the coarsest that an instrument's own clock may have
PC_JITTER = 0.02  # s
STALL_SECONDS = 0.6


class Timing(Base):
    def test_steps_last_as_asked_and_as_estimated(self, opened: Bench) -> None:
        stimulus = self.stimulus(opened, seconds=0.5)
        before = opened.rack.clock.now()
        response = opened.play(stimulus)
        seconds, asked = opened.rack.clock.now() - before, stimulus.duration
        assert seconds >= asked.sum() * 0.999, f"{asked.sum()} s of steps took only {seconds} s"
        assert seconds == pytest.approx(opened.check(stimulus), rel=0.25)
        if len(response):
            assert response.time[-1] - response.time[0] >= asked[1:].sum() * 0.95

    def test_times_are_kept_to_a_tick_and_do_not_drift(self, opened: Bench) -> None:
        stimulus = self.stimulus(opened, steps=30, seconds=ODD_SECONDS)
        name, far, _ = self.moved(opened)
        own_clock = abilities_of(opened.rack.drivers[opened.terminals[name].instrument]).own_clock
        if stimulus.levels and not own_clock and opened.terminals[name].slew != "step":
            # A ramp that the PC times lasts as long as its calls do, which is no error of the steps.
            stimulus = Stimulus({name: far}, stimulus.duration, stimulus.read)
        shot, response = opened.compile(stimulus), opened.play(stimulus)
        assert np.abs(np.cumsum(shot.hold[:-1] - stimulus.duration)).max() <= TICK, "the holds are not as asked"
        assert not response.late_steps
        if len(response):
            error = response.time - np.cumsum(shot.edge + shot.hold)[:-1]
            assert np.ptp(error[1:]) <= (2 * TICK if own_clock and len(shot.programs) == 1 else PC_JITTER), error
            assert np.abs(error).max() <= 0.1, f"the readings are not at the ends of their steps: {error}"

    def test_a_step_that_the_pc_makes_late_is_flagged(self, opened: Bench) -> None:
        stimulus, clock = self.stimulus(opened, steps=9, seconds=STEP_SECONDS), opened.rack.clock

        def stall(_: Response, rows: slice) -> None:
            if rows.start <= 1 < rows.stop:
                clock.wait_until(clock.now() + STALL_SECONDS)

        shot, began = opened.compile(stimulus), clock.now()
        response = opened.play(stimulus, stall)
        assert len(response) == np.count_nonzero(stimulus.measured)
        longest = [np.diff(response.time).max(initial=0.0)]
        for name in stimulus.levels:
            if changes := self.changes(opened, name):
                longest.append(np.diff(changes[0][changes[0] > began]).max(initial=0.0))
        if max(longest) > (shot.edge + shot.hold).max() + STALL_SECONDS / 3:
            mistimed = any((status & MISTIMED).any() for status in response.status.values())
            assert response.late_steps or mistimed, f"a step took {max(longest):.3g} s, and nothing says so"

    def test_instruments_share_a_shot_and_their_skew_is_stored(self, opened: Bench) -> None:
        stimulus, terminals = self.stimulus(opened, seconds=STEP_SECONDS), opened.terminals
        response = opened.play(stimulus)
        used = {terminals[name].instrument for name in stimulus.levels}
        used |= {terminals[name].reader for name in response.raw}
        skew = response.notes.get("skew", {})
        assert (len(skew) > 1) == (len(used) > 1), f"the shot used {used}, and its skew is {skew}"
        assert all(0 <= seconds < STEP_SECONDS for seconds in skew.values()), skew
        for name, times in response.times.items():
            assert (times <= response.time + 1e-9).all(), f"{name} was read after its row's time"
            assert (times > response.time - STEP_SECONDS).all(), f"{name} was read in another step"
        assert not any((status & MISTIMED).any() for status in response.status.values())
