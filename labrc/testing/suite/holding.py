"""The baseline: holding it, playing from it, leaving it for whoever touches the sample, and `max_away`."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
import pytest

from labrc.bench.bench import Bench
from labrc.errors import Refused
from labrc.shot.stimulus import Stimulus
from labrc.testing.suite.base import STEP_SECONDS, Base, Signal, carry_on

MAX_AWAY = 6.0


class Holding(Base):
    def test_a_held_level_stays_through_waits_readings_and_shots(self, opened: Bench, signal: Signal) -> None:
        name, rest, clock = signal.terminal, opened.terminals[signal.terminal].rest, opened.rack.clock
        levels = {"rest": rest, "held": (rest + signal.level) / 2, "shot": signal.level}
        opened.hold({name: levels["held"]})
        self.assert_stands(opened, {name: levels["held"]})
        before = opened.seconds
        opened.wait(1.0)
        assert 1.0 - 1e-9 <= opened.seconds - before <= 1.2
        began = clock.now()
        assert np.isfinite(opened.read(signal.meter)).all()
        opened.play(signal.steps(2))
        self.assert_stands(opened, {name: levels["held"]})
        assert self.visited(opened, name, began, levels) in (None, ["held", "shot", "held"])
        opened.hold({name: signal.level})
        assert np.abs(opened.read(signal.meter)).max() > signal.size / 4, "the meter does not see the held level"
        opened.rest()
        self.assert_stands(opened, {})

    def test_whoever_touches_the_sample_finds_it_at_rest(self, closed: Bench, monkeypatch: pytest.MonkeyPatch) -> None:
        file, wiring = self.file(), closed.wiring
        file.wirings["the same again"] = dict(file.wirings[wiring])  # so that no cable has to move
        bench = self.bench_for(file)
        name, level, _ = self.moved(bench)
        control, hands = carry_on(bench), list[str]()

        def touch(text: str, **_: object) -> str:
            hands.append(text)
            self.assert_stands(bench, {})
            return ""

        def wait_out_pause() -> None:
            if control.paused and bench.rack.has_hardware:
                touch("paused")
            control.paused = False

        def pause() -> None:
            control.paused = True
            bench.wait(0.0)

        occasions: dict[str, Callable[[], object]] = {
            "ask": lambda: bench.ask("Touch it."),
            "mount": lambda: bench.mount(0),
            "rewire": lambda: bench.rewire("the same again"),
            "rewire back": lambda: bench.rewire(wiring),
        } | ({"pause": pause} if bench.rack.has_hardware else {})
        with bench:
            monkeypatch.setattr(bench.session, "request", touch)
            monkeypatch.setattr(control, "checkpoint", wait_out_pause)
            bench.hold({name: level})
            for occasion, act in occasions.items():
                bench.wait(0.05)
                began, asked = bench.rack.clock.now(), len(hands)
                act()
                self.assert_stands(bench, {name: level})
                visited = self.visited(bench, name, began, {"rest": bench.terminals[name].rest, "held": level})
                assert visited in (None, ["held", "rest", "held"]), occasion
                assert len(hands) > asked or (occasion != "ask" and not bench.rack.has_hardware), occasion
        self.judge(bench)

    def test_max_away_counts_across_holds_waits_and_shots(self, closed: Bench) -> None:
        name, level, _ = self.moved(closed)
        limit = min(closed.terminals[name].max_away or MAX_AWAY, MAX_AWAY)
        with self.opened_with(name, max_away=limit) as bench:
            step = Stimulus({name: level}, 0.6 * limit)
            bench.hold({name: level})
            bench.wait(0.5 * limit)
            for too_long in (lambda: bench.check(step), lambda: bench.play(step), lambda: bench.wait(0.6 * limit)):
                with pytest.raises(Refused, match="max_away"):
                    too_long()
            with pytest.raises(Refused, match="max_away"):
                for _ in range(int(limit / STEP_SECONDS)):
                    bench.play(Stimulus({name: level}, STEP_SECONDS))
            bench.rest()
            bench.wait(0.1)
            bench.play(step)
