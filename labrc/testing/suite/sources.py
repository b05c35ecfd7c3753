"""Compliance, the two flags of a reading, and sources that force a current."""

from __future__ import annotations

import numpy as np
import pytest

from labrc.bench.bench import Bench
from labrc.errors import Refused
from labrc.shot.conditions import InCompliance
from labrc.shot.stimulus import Sense, Stimulus
from labrc.testing.suite.base import STEP_SECONDS, Base, Signal


class Sources(Base):
    def test_the_device_feels_a_compliance_and_the_reading_is_kept(self, closed: Bench, signal: Signal) -> None:
        name, limit = signal.terminal, signal.size / 3
        limited = signal.steps(2, sense={name: Sense(compliance=limit)})
        with closed:
            if not self.accepted("compliance", closed, limited) or signal.meter != name:
                return
            response = closed.play(limited)
        self.judge(closed)
        assert response.in_compliance[name].all() and not response.clipped[name].any()
        assert np.isnan(response[name]).all()
        assert np.abs(response.unclipped(name)) == pytest.approx(limit, rel=0.05)
        rest, felt = abs(closed.terminals[name].rest), self.largest_felt(closed, name)
        assert felt is None or felt <= rest + 0.9 * max(abs(signal.level) - rest, 0) + 1e-3 * rest, "it was not felt"

    def test_a_clipped_reading_is_not_called_in_compliance(self, signal: Signal) -> None:
        with self.opened_with(signal.meter, full_scale=signal.size / 3) as bench:
            response = bench.play(signal.steps(2))
        assert response.clipped[signal.meter].all() and not response.in_compliance[signal.meter].any()
        assert np.isnan(response.unclipped(signal.meter)).all()

    def test_each_step_and_each_part_keeps_its_own_compliance(self, opened: Bench, signal: Signal) -> None:
        name, low, high = signal.terminal, signal.size / 4, signal.size / 2
        seconds = 2 * STEP_SECONDS  # changing a compliance may take a part of it
        limits = [high, np.nan, low, high]
        joined = signal.steps(1, seconds, sense={name: Sense(compliance=high)}) + signal.steps(1, seconds)
        joined += signal.steps(2, seconds, compliance={name: [low, high]})
        if not self.accepted("compliance for each step", opened, joined) or signal.meter != name:
            return
        response = opened.play(joined)
        assert response.in_compliance[name].tolist() == [True, False, True, True]
        sizes = np.abs(response.unclipped(name))
        assert np.delete(sizes, 1) == pytest.approx(np.delete(limits, 1), rel=0.05)
        assert sizes[1] > 1.05 * high
        response = opened.play(
            signal.steps(3, seconds, compliance={name: [np.nan, low, low]}, until=InCompliance(name))
        )
        assert response.ended == "condition" and response.in_compliance[name].tolist()[:2] == [False, True]
        opened.hold({name: signal.level})
        opened.play(signal.steps(1, seconds, compliance={name: low}))
        assert abs(opened.read(name)) > 1.05 * high, "the held level has kept the shot's compliance"

    def test_levels_are_in_the_unit_that_a_source_forces(self, opened: Bench) -> None:
        name, level, _ = self.moved(opened)
        terminal = opened.terminals[name]
        with pytest.raises(Refused):
            opened.hold({name: f"{level} {terminal.compliance_unit}"})
        with pytest.raises(Refused, match=f" {terminal.level_unit} is outside the range"):
            opened.check(Stimulus({name: 2 * terminal.span[1] - terminal.span[0]}))
        opened.hold({name: f"{level!r} {terminal.level_unit}"})
        self.assert_stands(opened, {name: level})
        if terminal.force == "current" and terminal.is_read:
            currents = [terminal.rest + (level - terminal.rest) / 3, level]
            volts = opened.play(Stimulus({name: currents}, STEP_SECONDS, name)).unclipped(name)
            assert np.sign(volts[1] - volts[0]) == np.sign(level - terminal.rest), f"{currents} A gave {volts} V"
            assert np.abs(volts).max() <= 1.01 * (terminal.compliance or 0.0)
