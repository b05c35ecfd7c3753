"""Opening a bench, and what a shot gives back."""

from __future__ import annotations

import json

import numpy as np
import pytest

from labrc.bench.bench import Bench, open_bench
from labrc.errors import Refused
from labrc.testing.suite.base import STEP_SECONDS, Base


class Shots(Base):
    def test_check_needs_no_connection(self, closed: Bench) -> None:
        stimulus = self.stimulus(closed, seconds=STEP_SECONDS)
        assert closed.check(stimulus) >= closed.limits().schedule(stimulus).seconds * 0.999

    def test_open_says_what_it_found_and_can_be_repeated(self, closed: Bench) -> None:
        for _ in range(2):
            with closed:
                assert json.loads(json.dumps(closed.identities)).keys() == closed.rack.file.drivers.keys()
                closed.play(self.stimulus(closed))
            self.judge(closed)

    def test_hardware_has_one_owner_at_a_time(self, opened: Bench) -> None:
        second = open_bench(opened.rack.file, wiring=opened.wiring, emulate=self.emulate)
        if opened.rack.file.simulated:
            with second:
                assert second.seconds == 0
        else:
            with pytest.raises(Refused, match="is in use by"):
                second.__enter__()

    def test_each_read_step_gives_one_reading_in_order(self, opened: Bench) -> None:
        assert len(opened.play(self.stimulus(opened, seconds=STEP_SECONDS, read=()))) == 0
        stimulus = self.stimulus(opened, measured=[True, False, True, True, False, True])
        response = opened.play(stimulus)
        assert len(response) == (4 if stimulus.read else 0)
        assert (np.diff(response.time) >= 0).all(), f"the times go backwards: {response.time}"
        assert (response.time <= opened.seconds - response.start + 1e-6).all(), "a reading is timed after the shot"
        assert response.ended == "complete"
        json.dumps(dict(response.notes))
        for name in stimulus.read:
            width = opened.terminals[name].width
            assert response.raw[name].shape == ((4,) if width == 1 else (4, width))
            assert response.flags[name].dtype == bool
            assert np.isfinite(response.raw[name][~response.flags[name]]).all(), f"{name} is not a number, unflagged"
