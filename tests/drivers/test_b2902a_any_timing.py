"""Shots of any length and timing on the B2902A: exact pulses, joins that do no harm, and readings within 2 s."""

import numpy as np
import pytest

import labrc
from labrc import Sense, Stimulus
from labrc_drivers.b2902a.lists import B2900Timing
from support import smus
from support.sefet import assert_safe, bench_file, emulated
from support.smus import TRANSISTOR, b2902a, on_b2902a, text_of

either_way = pytest.mark.parametrize("rule_out", ["", "all"])
QUICK = dict.fromkeys(("gate", "drain"), Sense(integration=2e-4, settle=1e-4))
UNWATCHED = ("trip_clipping = true", "")  # so that hours pass without a poll


def pulses(volts, width, gap):
    on, off = {"gate": volts, "drain": 0.0}, {"gate": 0.0, "drain": -1.0}
    return labrc.pulse_stream(on, off, width=width, gap=gap, read="drain")


def cycles(count, **options):
    levels, measured = np.tile([1.5, 0.1, -1.5, 0.1], count), np.tile([False, True], 2 * count)
    return Stimulus({"drain": levels}, 1e-3, "drain", measured, sense=QUICK, **options)


def monitor(count, interval=0.1):
    return Stimulus({"drain": -1.0}, np.full(count, interval), "drain")


def sweeps(count):
    return Stimulus({"gate": np.tile(np.abs(np.linspace(-1, 1, 201))[1:], count), "drain": -1.0}, read="drain")


def widths(name, *levels):
    times, taken = assert_safe()[name]
    return np.diff(times)[np.isin(taken[:-1], levels)]


def program_of(bench, stimulus):
    return bench.compile(stimulus).programs["smu"]


def play_live(bench, stimulus):
    """The response, once it is known that no reading waited for more than 2 s and that the estimate was fair."""
    clock = bench.rack.clock
    waits, start, estimate = [], clock.now(), bench.check(stimulus)
    response = bench.play(stimulus, lambda piece, _: waits.append(clock.now() - piece.time[0]))
    assert len(response) == np.count_nonzero(stimulus.measured)
    assert max(waits) - (clock.now() - bench.seconds + response.start) < 2
    assert clock.now() - start == pytest.approx(estimate, rel=0.05, abs=0.2)
    return response


@either_way
@pytest.mark.parametrize(
    ("count", "width", "gap"),
    [(100, 1e-3, 0.05), (1, 1e-3, 10.0), (50, 57e-6, 0.03), (20, 0.060001, 0.06), (4, 1 / 3, 0.5), (2, 5.0, 0.03)],
)
def test_every_pulse_is_right_to_the_microsecond(count, width, gap, rule_out):
    with emulated(rule_out=rule_out) as bench:
        response = play_live(bench, pulses(np.repeat([1.0, -1.0], count), width, gap))
    assert widths("gate", 1, -1) == pytest.approx([round(width, 6)] * 2 * count, abs=1e-9)
    assert len(response.notes["gaps"]) < 12


def test_pulse_mode_reads_as_the_simulation_does():
    stimulus = pulses([3.0, 2.0, 3.0], 0.100001, 0.2)
    with emulated(noise=0) as bench, labrc.open_bench("sim-sefet", sim={"noise": 0}) as model:
        assert any(e.stretch.details.sources[0].pulse for e in program_of(bench, stimulus).details.entries)
        assert bench.play(stimulus)["drain"] == pytest.approx(model.play(stimulus)["drain"], rel=0.01)


@either_way
def test_a_fast_train_pauses_at_rest_and_is_not_loaded_again(rule_out):
    with emulated(rule_out=rule_out) as bench:
        program, response = program_of(bench, cycles(1500)), play_live(bench, cycles(1500))
    assert program.returns_by_itself
    assert min(gap["seconds"] for gap in response.notes["gaps"]) < 0.03, "the same list is started again"
    assert widths("drain", 1.5, 0.1, -1.5) == pytest.approx([1e-3] * 6000, abs=1e-9)
    assert widths("drain", 0)[1:] == pytest.approx([gap["seconds"] for gap in response.notes["gaps"]], abs=1e-5)


def test_joins_in_a_hold_take_no_time():
    with emulated() as bench:
        response = play_live(bench, monitor(300))
        assert not program_of(bench, monitor(300)).returns_by_itself
    assert np.diff(response.time) == pytest.approx(0.1, abs=1e-6)
    assert len(response.notes["gaps"]) > 10 and not response.late_steps
    assert list(assert_safe()["drain"][1]) == [0, -1, 0]


def test_a_hold_makes_up_for_a_join_that_came_late(monkeypatch):
    with emulated() as bench:
        clock = bench.rack.clock
        wait_until = clock.wait_until
        monkeypatch.setattr(clock, "wait_until", lambda time, stop=None: wait_until(time + 0.012 * bool(stop), stop))
        assert bench.play(monitor(300)).time[-1] == pytest.approx(30, abs=0.03)


def test_beside_another_instrument_a_late_join_in_a_hold_flags_its_readings_and_the_shot_goes_on():
    terminals = {"gate": on_b2902a("other"), "drain": on_b2902a()}
    text = text_of({"smu": b2902a(), "other": b2902a(2)}, terminals, TRANSISTOR)
    with smus.emulated(text) as bench:
        clock = bench.rack.clock
        response = bench.play(
            Stimulus({"gate": 1.0, "drain": -1.0}, np.full(40, 0.5), "drain"),
            lambda _, rows: rows.start == 0 and clock.wait_until(clock.now() + 2.5),
        )
    flags = response.flags["drain"]
    assert len(response) == 40 and flags.any() and not flags[-1]


def test_the_pc_times_slow_uneven_steps():
    ends = np.geomspace(0.1, 39_600, 24)
    with emulated(UNWATCHED) as bench:
        response = play_live(bench, Stimulus({"drain": -1.0}, np.diff(ends, prepend=0), "drain"))
    assert response.time == pytest.approx(ends, abs=0.002)


def test_a_sweep_of_more_points_than_a_list_holds_plays_every_level():
    stimulus = Stimulus({"gate": np.random.default_rng(1).uniform(-1, 1, 6000)}, 1e-3)
    with emulated() as bench:
        response = bench.play(stimulus)
    times, levels = assert_safe()["gate"]
    assert levels[levels != 0] == pytest.approx(stimulus["gate"])
    lengthened = np.flatnonzero(np.abs(np.diff(times)[levels[:-1] != 0] - 1e-3) > 1e-9)
    assert len(response.late_steps) == len(response.notes["gaps"]) > 1 and set(lengthened) <= set(response.late_steps)


def test_a_pattern_is_repeated_by_the_trigger_count():
    stimulus = Stimulus({"gate": np.tile([1.0, 2.0, -1.0, 0.0], 2000)}, np.tile([1e-3, 2e-3, 1e-3, 3e-3], 2000))
    with emulated() as bench:
        assert not bench.play(stimulus).notes["gaps"]
    assert widths("gate", 1, 2, -1) == pytest.approx([1e-3, 2e-3, 1e-3] * 2000, abs=1e-9)


def test_sweeps_come_in_live():
    with emulated() as bench:
        play_live(bench, sweeps(2))


@pytest.mark.parametrize("name", ["parity", "spoken-digits"])
def test_the_reservoir_tasks_are_accepted(name, cli):
    cli("run", name, "--bench", bench_file(), "--emulate", "--dry-run")


def test_a_script_is_warned_once_of_steps_that_a_gap_has_delayed(caplog):
    with labrc.connect(bench_file(), emulate=True) as bench:
        for _ in range(2):
            assert bench.play(pulses(np.repeat([3.0, -3.0], 100), 1e-3, 0.025)).late_steps
    assert caplog.text.count("markedly longer") == 1


def test_a_terminal_with_max_away_waits_at_rest():
    stimulus = pulses(np.ones(10), 0.1, 0.4)
    with emulated() as bench:
        assert not program_of(bench, stimulus).returns_by_itself, "a dead PC would leave the read voltage on"
    with emulated(("compliance = 1e-3", "compliance = 1e-3\nmax_away = 0.4")) as bench:
        assert program_of(bench, stimulus).returns_by_itself
        assert play_live(bench, stimulus).notes["gaps"]
    assert widths("drain", -1) == pytest.approx([0.4] * 10, abs=1e-9)


def test_each_polarity_of_a_fast_train_has_its_own_compliance():
    stimulus = Stimulus({"drain": [2.0, -2.0] * 3}, 1e-3, compliance={"drain": [1e-8, 1e-7] * 3})
    with emulated(noise=0) as bench:
        bench.play(stimulus)
    assert widths("drain", 2, -2) == pytest.approx([1e-3] * 6, abs=1e-9)
    trace = assert_safe()
    times, levels = trace["drain"]
    felt = [trace.largest_current("drain", time + 1e-6, time + 9e-4) for time in times[levels != 0]]
    assert felt == pytest.approx([1e-8, 1e-7] * 3)


def test_a_sweep_of_100_ms_a_step_keeps_its_pace_and_stops_at_the_step_that_meets_its_condition():
    levels = np.round(np.linspace(0.1, 2, 20), 6)
    with emulated(noise=0) as bench:
        currents = bench.play(Stimulus({"drain": levels}, 0.1, "drain"))["drain"]
    with emulated(noise=0) as bench:
        response = bench.play(
            Stimulus({"drain": levels}, 0.1, "drain", until=labrc.Above("drain", currents[7:9].mean()))
        )
    assert list(assert_safe()["drain"][1]) == [0, *levels[:9], 0]
    assert np.diff(response.time) == pytest.approx(0.1, abs=0.002)


@pytest.mark.parametrize(
    "shot",
    [
        lambda size: cycles(size // 4),
        monitor,
        lambda size: sweeps(size // 200),
        lambda size: Stimulus({"gate": np.random.default_rng(1).random(size)}, 1e-3),
    ],
)
def test_planning_looks_at_each_step_only_a_few_times(shot, monkeypatch):
    fit, points = B2900Timing.fit, []
    monkeypatch.setattr(B2900Timing, "fit", lambda self, each: points.append(len(each.times)) or fit(self, each))
    emulated().check(shot(40_000))
    assert 0 < sum(points) < 12 * 40_000


def test_a_sweep_with_no_dwell_names_the_steps_that_a_gap_has_lengthened(cli):
    words = "run", "iv-sweep", "--bench", bench_file(), "--emulate", "--cycles", 2
    assert "held up" in cli(*words, "--dry-run").output
    assert "first step" in cli(*words, "--out", "sweep.h5").output
    shot = labrc.open_run("sweep.h5").shot(-1)
    uneven = np.flatnonzero(np.diff(shot.response.time) > 0.045)
    assert len(uneven) and shot.response.late_steps == pytest.approx(uneven + 0.5, abs=0.5)
