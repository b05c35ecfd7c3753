"""What labrc relies on in every instrument, as tests for pytest.

    from labrc.testing.contract import Contract

    class TestMyBench(Contract):
        bench = "my-bench.toml"
        emulate = True

Without `emulate`, a hardware file drives the real instrument. The levels are those of `labrc bench check`, close to
rest; even so, use a resistor in place of a sample. With `emulate`, each test also judges the trace of the outputs.
"""

from __future__ import annotations

import json
import threading
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import pytest

from labrc.bench.bench import Bench, open_bench
from labrc.bench.bench_file import BenchFile
from labrc.bench.control import Control
from labrc.bench.probing import meters_for, probe_levels
from labrc.errors import Refused
from labrc.hardware.emulation import read_trace
from labrc.hardware.trace import Trace
from labrc.shot.response import Response
from labrc.shot.schedule import edge_seconds
from labrc.shot.stimulus import Stimulus
from labrc.testing.crash import kill_mid_shot

STOP_SECONDS = 0.5


class Contract:
    """bench: the name of a bench, the path of a bench file, or its text.
    terminal: the one to move; by default the first that `labrc bench check` would.
    """

    bench: ClassVar[str | Path]
    emulate: ClassVar[bool] = False
    wiring: ClassVar[str | None] = None
    sim: ClassVar[Mapping[str, Any]] = {}
    terminal: ClassVar[str | None] = None

    def __init_subclass__(cls) -> None:
        if not cls.emulate:  # only an emulator can tell what happened after a kill
            cls.test_a_killed_owner_leaves_the_outputs_at_rest = None  # type: ignore[method-assign,assignment]

    @pytest.fixture
    def closed(self) -> Bench:
        is_text = isinstance(self.bench, str) and "\n" in self.bench
        file = BenchFile(str(self.bench), "the contract's bench") if is_text else self.bench
        control = Control(ask=lambda _: "")
        return open_bench(file, wiring=self.wiring, sim=self.sim, emulate=self.emulate, control=control)

    @pytest.fixture
    def opened(self, closed: Bench) -> Iterator[Bench]:
        with closed:
            yield closed
        self._judge(closed)

    def stimulus(self, bench: Bench, steps: int = 6, seconds: float = 0.0, **options: Any) -> Stimulus:
        """One terminal between two levels near rest, in steps that are long enough to be read."""
        movable = [name for name in bench.driven if len(set(probe_levels(bench.terminals[name]))) > 1]
        name = self.terminal or next(iter(movable or bench.readable))
        meters = meters_for(bench, name)
        least = max((bench.terminals[meter].settle + bench.terminals[meter].integration for meter in meters), default=0)
        low, high = probe_levels(bench.terminals[name])
        pattern = [high, low, bench.terminals[name].rest]
        levels = {name: np.resize(pattern, steps)} if bench.terminals[name].is_driven else {}
        duration = np.full(steps, seconds and max(seconds, 2 * least))
        options.setdefault("read", meters)
        return Stimulus(levels, duration, **options)

    def test_check_needs_no_connection(self, closed: Bench) -> None:
        stimulus = self.stimulus(closed, seconds=0.2)
        assert closed.check(stimulus) >= closed.limits().schedule(stimulus).seconds * 0.999

    def test_open_says_what_it_found_and_can_be_repeated(self, closed: Bench) -> None:
        for _ in range(2):
            with closed:
                assert json.loads(json.dumps(closed.identities)).keys() == closed.rack.file.drivers.keys()
                closed.play(self.stimulus(closed))
            self._judge(closed)

    def test_each_read_step_gives_one_reading_in_order(self, opened: Bench) -> None:
        stimulus = self.stimulus(opened, measured=[True, False, True, True, False, True])
        response = opened.play(stimulus)
        assert len(response) == (4 if stimulus.read else 0)
        assert (np.diff(response.time) >= 0).all(), f"the times go backwards: {response.time}"
        assert (response.time <= opened.seconds - response.start + 1e-6).all(), "a reading is timed after the shot"
        json.dumps(dict(response.notes))
        for name in stimulus.read:
            width = opened.terminals[name].width
            assert response.raw[name].shape == ((4,) if width == 1 else (4, width))
            assert response.flags[name].dtype == bool
            assert np.isfinite(response.raw[name][~response.flags[name]]).all(), f"{name} is not a number, unflagged"

    def test_a_shot_may_read_nothing(self, opened: Bench) -> None:
        assert len(opened.play(self.stimulus(opened, seconds=0.2, read=()))) == 0

    def test_steps_last_as_asked_and_as_estimated(self, opened: Bench) -> None:
        stimulus = self.stimulus(opened, seconds=0.5)
        response = opened.play(stimulus)
        seconds, asked = opened.seconds - response.start, stimulus.duration
        assert seconds >= asked.sum() * 0.999, f"{asked.sum()} s of steps took only {seconds} s"
        assert seconds == pytest.approx(opened.check(stimulus), rel=0.25)
        if len(response):
            assert response.time[-1] - response.time[0] >= asked[1:].sum() * 0.95

    def test_a_stop_is_heard_in_time_and_the_next_shot_works(self, opened: Bench) -> None:
        rack, stop = opened.rack, threading.Event()
        schedule = opened.limits().schedule(stimulus := self.stimulus(opened, steps=60, seconds=0.2))
        start = rack.seconds
        moment = start if rack.file.simulated else start + 2.5 * stimulus.duration[0]
        # It goes by the bench's clock, which under emulation runs faster than any timer.
        stop.is_set = lambda: rack.seconds >= moment  # type: ignore[method-assign]
        timer = threading.Timer(moment - start, stop.set)
        if not rack.simulated:
            timer.start()
        response = Response.join(list(rack.play(schedule, stop)), schedule.read)
        rack.park()
        timer.cancel()
        ramp = edge_seconds(opened.terminals, {name: np.ptp(levels) for name, levels in stimulus.levels.items()})
        late = rack.seconds - moment - ramp - (stimulus.duration[0] if rack.emulate else 0)
        assert late <= STOP_SECONDS, f"it took {late:.2f} s to stop"
        assert len(response) < len(stimulus)
        self._judge(opened)
        opened.play(self.stimulus(opened))

    def test_a_shot_may_be_dropped_at_any_yield(self, opened: Bench) -> None:
        schedule = opened.limits().schedule(self.stimulus(opened, steps=9, seconds=0.2))
        with closing(opened.rack.play(schedule, threading.Event())) as pieces:
            next(pieces, None)
        opened.rack.park()
        self._judge(opened)
        stimulus = self.stimulus(opened)
        assert len(opened.play(stimulus)) == np.count_nonzero(stimulus.measured)

    def test_parking_at_rest_is_harmless(self, opened: Bench) -> None:
        opened.rack.park()
        opened.rack.park()
        stimulus = self.stimulus(opened)
        assert len(opened.play(stimulus)) == np.count_nonzero(stimulus.measured)

    def test_hardware_has_one_owner_at_a_time(self, opened: Bench) -> None:
        second = open_bench(opened.rack.file, wiring=opened.wiring, emulate=self.emulate)
        if opened.rack.file.simulated:
            with second:
                assert second.rack.seconds == 0
        else:
            with pytest.raises(Refused, match="is in use by"):
                second.__enter__()

    def test_a_killed_owner_leaves_the_outputs_at_rest(self, closed: Bench) -> None:
        short = self.stimulus(closed, steps=1)
        seconds = min(terminal.max_away or 30.0 for terminal in closed.terminals.values()) * 0.9
        hold = Stimulus(short.levels, seconds, short.read)
        trace = kill_mid_shot(closed.rack.file, hold, after=min(1.5, seconds / 2), wiring=closed.wiring, sim=self.sim)
        assert any(trace.largest_step(name) for name in hold.levels), "the shot never began"
        self._judge(closed, trace)

    def _judge(self, bench: Bench, trace: Trace | None = None) -> None:
        if bench.rack.emulate:
            trace = trace or read_trace(bench.rack.file)
            assert not (broken := trace.violations(bench.terminals)), broken
            assert not (away := trace.away(bench.terminals)), f"not at rest: {away}"
