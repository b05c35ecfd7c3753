"""However a shot, a wait or a program ends, the outputs go to rest."""

from __future__ import annotations

import math

import numpy as np
import pytest

from labrc.bench.bench import Bench
from labrc.errors import Aborted
from labrc.shot.schedule import edge_seconds
from labrc.shot.stimulus import Stimulus
from labrc.testing.crash import kill_mid_shot, kill_while_holding
from labrc.testing.suite.base import STEP_SECONDS, Base, at_bench_time, carry_on

STOP_SECONDS = 0.5


class Endings(Base):
    def test_a_stop_is_heard_in_time_and_the_next_shot_works(self, opened: Bench) -> None:
        clock, stimulus = opened.rack.clock, self.stimulus(opened, steps=20, seconds=STEP_SECONDS)
        moment = clock.now() + 2.5 * stimulus.duration[0]
        with at_bench_time(opened, moment, carry_on(opened).stop) as stopped, pytest.raises(Aborted):
            opened.play(stimulus)
        if opened.rack.has_hardware:  # a simulation computes many steps at once, which takes no real time
            ramp = edge_seconds(opened.terminals, {name: np.ptp(levels) for name, levels in stimulus.levels.items()})
            late = clock.now() - stopped[0] - ramp
            assert late <= STOP_SECONDS, f"it took {late:.2f} s to stop"
        self._assert_rests_and_works(opened)

    def test_a_stop_or_a_failure_clears_the_baseline(self, opened: Bench) -> None:
        def fail(*_: object) -> None:
            raise ZeroDivisionError

        name, level, _ = self.moved(opened)
        opened.hold({name: level})
        with at_bench_time(opened, opened.rack.clock.now() + 0.3, carry_on(opened).stop), pytest.raises(Aborted):
            opened.wait(1.0)
        self._assert_rests_and_works(opened)
        opened.hold({name: level})
        if (long := self.stimulus(opened, steps=9, seconds=STEP_SECONDS)).read:
            with pytest.raises(ZeroDivisionError):
                opened.play(long, fail)
            self._assert_rests_and_works(opened)
        opened.hold({name: level})  # for closing to clear

    def test_halting_and_parking_at_rest_are_harmless(self, opened: Bench) -> None:
        for instrument in [*opened.rack.instruments.values()] * 2:
            instrument.halt()
            instrument.park({})
        self._assert_rests_and_works(opened)

    def _assert_rests_and_works(self, bench: Bench) -> None:
        self.assert_stands(bench, {})
        carry_on(bench)
        stimulus = self.stimulus(bench, steps=3)
        assert len(bench.play(stimulus)) == np.count_nonzero(stimulus.measured)


class Kills(Base):
    def test_a_killed_owner_leaves_the_outputs_at_rest(self, closed: Bench) -> None:
        short = self.stimulus(closed, steps=1)
        seconds = min(terminal.max_away or 30.0 for terminal in closed.terminals.values()) * 0.9
        hold = Stimulus(short.levels, seconds, short.read)
        trace = kill_mid_shot(closed.rack.file, hold, after=min(1.5, seconds / 2), wiring=closed.wiring)
        assert any(trace.largest_step(name) for name in hold.levels), "the shot never began"
        self.judge(closed, trace)

    def test_an_owner_that_is_killed_while_holding_leaves_them_at_rest(self, closed: Bench) -> None:
        name, level, _ = self.moved(closed)
        trace = kill_while_holding(closed.rack.file, {name: level}, wiring=closed.wiring)
        held, rest = trace.at(name, trace["killed"][0][0]), closed.terminals[name].rest
        assert math.isclose(held - rest, level - rest, rel_tol=0.02), "the level was not held"
        self.judge(closed, trace)
