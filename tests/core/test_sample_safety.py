"""Corners of holding, parking and storing in which a sample or a reading could come to harm."""

import time
from dataclasses import replace

import numpy as np
import pytest

from labrc import Aborted, Above, Refused, Response, Sense, Stimulus, Tripped
from labrc.bench.live import Live
from labrc.bench.player import Player
from labrc.hardware.emulation import read_trace
from labrc.testing.suite.base import carry_on
from support import witness
from support.random_benches import AMPLIFIED, CDAQ, PXI, on, on_cdaq, on_keithley
from support.witness import LIMITS, keithley, on_keithleys, simulated, witness_of


@pytest.fixture(autouse=True)
def installed(tmp_path, monkeypatch, request):
    witness.install(tmp_path / "site", monkeypatch, request)


def interrupt(*_):
    raise ZeroDivisionError


@pytest.mark.parametrize("build", [simulated, on_keithleys])
@pytest.mark.parametrize("seconds", [600.0, 0.1])
def test_a_short_that_sets_in_while_a_level_is_held_trips_within_a_second(build, seconds):
    with build({"fault": "short@7"}, a={"trip_current": 1e-4}, b={}) as bench:
        bench.hold(a=0.5)
        with pytest.raises(Tripped):
            for _ in range(100):
                bench.wait(seconds)
        assert 7 <= bench.rack.clock.now() <= 8 and not bench.baseline


def test_a_hold_that_fails_after_its_ramp_goes_back_to_rest(monkeypatch):
    def refuse(*_):
        raise Refused("The meter cannot look.")

    with simulated(a={"trip_current": 1e-4}) as bench:
        monkeypatch.setattr(Live, "_look", refuse)
        with pytest.raises(Refused, match="cannot look"):
            bench.hold(a=0.5)
        levels = witness_of(bench).levels["a"]
        assert (max(levels), levels[-1]) == (0.5, 0.0)


def test_going_back_to_rest_is_never_refused_for_max_away():
    with simulated(overhead=0.1, a={"max_away": 2.0}) as bench:
        bench.hold(a=0.5)
        bench.wait(1.85)
        bench.rest()
        assert witness_of(bench).levels["a"][-1] == 0


def test_a_slow_terminal_does_not_keep_another_beyond_its_max_away_in_parking():
    terminals = {"a": {"max_away": 2.0, "slew": 10.0}, "b": {"slew": 0.2}}
    for build in (simulated, on_keithleys):
        with build(**terminals) as bench:
            bench.hold(b=1.0)
            with pytest.raises(ZeroDivisionError):
                bench.play(Stimulus({"a": [1.0] * 3}, 0.2, "a", until=Above("a", 1.0)), interrupt)
        if bench.rack.emulate:
            assert not read_trace(bench.rack.file).violations(bench.terminals)
        else:
            device = witness_of(bench)
            assert np.dot(device.seconds, np.array(device.levels["a"]) != 0) < 1.0


def test_a_trip_on_a_simulated_ramp_turns_back_where_it_is():
    with simulated(a={"slew": 0.2, "trip_current": 1e-5}) as bench:
        with pytest.raises(Tripped):
            bench.play(Stimulus({"a": 2.0}, 1.0))
        assert max(witness_of(bench).levels["a"]) <= 0.25


def test_a_held_level_is_limited_while_its_instrument_cannot_look(monkeypatch):
    with simulated(a={"trip_current": 1e-4}) as bench:
        bench.hold(a=0.5)
        (instrument,) = bench.rack.instruments.values()
        sighted = instrument.compile
        monkeypatch.setattr(instrument, "compile", lambda track: replace(sighted(track), blind=True))
        assert bench.compile(Stimulus({}, 600.0)).schedule.sense["a"].compliance == 1e-4
        assert not bench.compile(Stimulus({}, read="a")).unwatched


def test_a_terminal_at_rest_gets_the_compliance_of_a_shot_and_then_its_own_again():
    with on_keithleys(a={}, b={"rest": 1.0}) as bench:
        bench.play(Stimulus({"a": 1.0}, 0.2, "a", sense={"b": Sense(compliance=1e-5)}))
        bench.play(Stimulus({"a": 0.5}, 0.2, "a"))
    trace = read_trace(bench.rack.file)
    times, limits = trace.series("b", "compliance")
    during = trace["a"][0][np.isin(trace["a"][1], (1.0, 0.5))] + 0.1
    assert limits[np.searchsorted(times, during) - 1].tolist() == [1e-5, 1e-3]


def test_a_watcher_that_fails_while_a_shot_is_wound_up_loses_no_reading():
    class Listener:
        taken = 0

        def take(self, piece):
            self.taken += len(piece)
            interrupt()

    with simulated(a={}) as bench:
        listener, shot = Listener(), bench.compile(Stimulus({}, read="a"))
        player = Player(shot, bench._backend._access, None, None, listener)
        player._unstored = [Response(np.zeros(1))] * 3
        player._store_what_is_left(Exception)
    assert listener.taken == 3


def test_a_reading_is_flagged_if_the_pc_had_not_yet_set_the_other_instrument():
    levels = np.linspace(0.1, 1.0, 10)

    def stall(_, rows):
        if rows.start <= 1 < rows.stop:
            bench.rack.clock.wait_until(bench.rack.clock.now() + 0.7)

    terminals = {"a": LIMITS | on_cdaq(0) | {"slew": 500.0}, "b": LIMITS | on_keithley("k"), "out": AMPLIFIED}
    with witness.bench_of({"daq": CDAQ, "k": keithley("k")}, terminals) as bench:
        response = bench.play(Stimulus({"b": levels}, 0.2, "out"), stall)
    good = ~response.flags["out"]
    assert 3 <= good.sum() < 10
    assert response["out"][good] == pytest.approx(levels[good] / witness.OHMS / 1000, abs=3e-9)
    assert response.late_steps and response.notes["skew"]["k"] > 0.4


@pytest.mark.parametrize("limit", [{"trip_current": 1e-4}, {"max_away": 2.0}], ids=["trip", "max_away"])
def test_a_level_that_is_held_while_the_program_is_idle_is_watched(limit):
    with on_keithleys({"realtime": True, "fault": "short@6"}, a=limit, b={}) as bench:
        bench.hold(a=0.5)
        deadline = time.monotonic() + 30
        while bench.baseline and time.monotonic() < deadline:
            time.sleep(0.05)
        assert not read_trace(bench.rack.file).away(bench.terminals)
        with pytest.raises(Tripped, match=next(iter(limit))):
            bench.read("a")


def test_a_pause_while_the_program_computes_goes_to_rest_and_the_level_returns():
    with on_keithleys({"realtime": True}, a={}) as bench:
        control = carry_on(bench)
        bench.hold(a=0.5)
        control.paused, deadline = True, time.monotonic() + 10
        while (away := read_trace(bench.rack.file).away(bench.terminals)) and time.monotonic() < deadline:
            time.sleep(0.05)
        control.paused = False
        assert not away
        assert bench.read("a") == pytest.approx(0.5 / witness.OHMS)


def test_readings_that_are_fetched_after_a_halt_keep_the_times_of_their_steps():
    seen = []

    def stall_and_stop(piece, _):
        seen.extend(piece.time)
        if len(seen) == 1:
            bench.rack.clock.wait_until(bench.rack.clock.now() + 0.7)
            control.stop()

    with witness.bench_of({"smu": PXI}, {"a": LIMITS | on("smu", 0)}) as bench, pytest.raises(Aborted):
        control = carry_on(bench)
        bench.play(Stimulus({"a": np.linspace(0.1, 1.0, 10)}, 0.2, "a"), stall_and_stop)
    assert seen == pytest.approx([0.2, 0.4, 0.6, 0.8], abs=0.01)
