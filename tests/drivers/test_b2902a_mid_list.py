"""A B2902A that gives its readings in the middle of a list, one that does not, and what the dry run says of either."""

import numpy as np
import pytest

import labrc
from labrc import Above, InstrumentError, Stimulus, Tripped
from labrc.bench.checkup import check_bench
from labrc.testing.crash import kill_mid_shot
from labrc_sim.emulators.b2902a.data import DataCommands
from labrc_sim.emulators.scpi.grammar import ScpiError
from support import smus
from support.sefet import assert_safe, bench_file, emulated, stopped_after
from support.smus import TRANSISTOR, b2902a, on_b2902a, one_b2902a, safe_trace, text_of

ANSWERS = "buffer_waits_for_list"
either_way = pytest.mark.parametrize("rule_out", ["", ANSWERS])
MAX_AWAY = ("compliance = 1e-3", "compliance = 1e-3\nmax_away = 30")
STATED = ("timeout = 30.0", "timeout = 30.0\nanswers_mid_list = true")
LEVEL = Stimulus({"drain": np.full(100, -1.0)}, 0.1, "drain")


def longest_wait(bench, stimulus):
    clock, waits = bench.rack.clock, []
    response = bench.play(stimulus, lambda piece, _: waits.append(clock.now() - piece.time[0]))
    assert len(response) == np.count_nonzero(stimulus.measured)
    return max(waits) - (clock.now() - bench.seconds + response.start)


def remarks(bench, stimulus):
    return bench.compile(stimulus).remarks(on_hardware=True)


def test_a_level_under_max_away_ends_on_the_timer_and_is_read_live():
    with emulated(MAX_AWAY, rule_out=ANSWERS) as bench:
        assert remarks(bench, LEVEL).keys() == {"trip of gate"}
        assert longest_wait(bench, LEVEL) < 0.5
    times, levels = assert_safe()["drain"]
    assert list(levels) == [0, -1, 0] and times[2] - times[1] == pytest.approx(10, abs=1e-9)


@pytest.mark.parametrize("rule_out", ["", "abort_holds_level,held_level_is_no_setting"])
@pytest.mark.parametrize("levels", [np.full(100, -1.0), np.round(np.linspace(-0.1, -1, 100), 6)], ids=["hold", "sweep"])
def test_one_that_does_not_answer_is_read_live_too_and_always_has_a_return_on_its_timer(levels, rule_out):
    stimulus = Stimulus({"drain": levels}, 0.1, "drain")
    with emulated(MAX_AWAY, rule_out=rule_out, noise=0) as bench:
        assert not {"live readings", "if the PC dies"} & remarks(bench, stimulus).keys()
        assert longest_wait(bench, stimulus) < 2
    times, taken = assert_safe()["drain"]
    assert list(taken) == [0, *dict.fromkeys(levels), 0]
    assert times[-1] - times[1] == pytest.approx(10, abs=0.02 if levels[0] == levels[-1] else 0.1)


def test_with_no_host_and_no_guardian_that_timer_ends_the_level():
    trace = kill_mid_shot(
        bench_file(MAX_AWAY), Stimulus({"drain": -1.0}, np.full(50, 0.5), "drain"), after=2.6, guardian=False
    )
    times, levels = trace["drain"]
    assert list(levels) == [0, -1, 0] and times[2] - times[1] < 30  # its max_away


def test_a_pc_that_misses_that_timer_voids_the_shot():
    with emulated(MAX_AWAY) as bench, pytest.raises(InstrumentError, match="ended the level by itself"):
        clock = bench.rack.clock
        bench.play(LEVEL, lambda _, rows: rows.start == 0 and clock.wait_until(clock.now() + 20))
    assert np.diff(assert_safe()["drain"][0])[1] == pytest.approx(10, abs=0.02)


@pytest.mark.parametrize("stated", [[], [STATED]])
def test_more_readings_than_one_start_holds_end_on_the_timer_too(stated):
    night = Stimulus({"drain": -1.0}, np.full(110_000, 0.1), "drain")
    bench = emulated(("compliance = 1e-3", "compliance = 1e-3\nmax_away = 30000"), *stated)
    assert remarks(bench, night).keys() == {"trip of gate"}


def test_the_dry_run_says_how_long_readings_wait_unless_the_bench_file_knows_better():
    wave = labrc.sampled({"drain": -1.0}, 1000, "drain", seconds=10)
    remark = remarks(emulated(), wave)["live readings"]
    assert "10 s" in remark and "unless" in remark
    assert "live readings" not in remarks(emulated(STATED), wave)
    with emulated() as bench:
        assert "unless" not in remarks(bench, wave)["live readings"]


def test_a_bench_file_that_promises_too_much_is_refused_at_rest():
    with pytest.raises(InstrumentError, match="Remove answers_mid_list"), emulated(STATED):
        pass
    assert not assert_safe()["drain"][1].any()


@pytest.mark.parametrize("answer", ["rejects", "gives nothing"])
def test_an_instrument_that_answers_in_another_way_is_not_asked_again(answer, monkeypatch):
    def busy(commands, *_):
        if answer == "rejects":
            raise ScpiError(-221)
        return commands._send([np.empty((0, 6))])

    monkeypatch.setattr(DataCommands, "_part_of_run", busy)
    with emulated(rule_out=ANSWERS) as bench:
        assert longest_wait(bench, LEVEL) < 2


@either_way
def test_bench_check_says_which_kind_it_is(rule_out):
    report = check_bench(bench_file(), emulate=True, sim={"rule_out": rule_out})
    assert report.passed
    assert any("answers_mid_list = true" in finding.text for finding in report.findings) == bool(rule_out)


@either_way
def test_a_fast_train_keeps_its_spacing(rule_out):
    options = {"width": 1e-3, "gap": 0.05, "mixed": "", "frequencies": ""}
    labrc.run("pulse-train", bench=bench_file(), emulate=True, sim={"rule_out": rule_out}, **options)
    times, levels = assert_safe()["gate"]
    late = np.diff(times[np.abs(levels) == 1]) - 0.051
    assert len(late) == 199 and np.abs(np.delete(late, 99)).max() < 1e-6
    assert late[99] < (1e-6 if rule_out else 0.02), "a new list, where the pulses change their sign"


@either_way
def test_fast_steps_beside_another_instrument_are_read_live_and_need_not_fit_one_list(rule_out):
    text = text_of(
        {"smu": b2902a(), "other": b2902a(2)}, {"gate": on_b2902a("other"), "drain": on_b2902a()}, TRANSISTOR
    )
    levels = {"gate": np.linspace(0.1, 1, 3000), "drain": np.linspace(-0.1, -1, 3000)}
    read = np.arange(3000) % 300 == 0
    with smus.emulated(text, rule_out=rule_out) as bench:
        assert longest_wait(bench, stimulus := Stimulus(levels, np.where(read, 0.125, 0.005), "drain", read)) < 2
        assert "gaps" in remarks(bench, stimulus)
    trace = safe_trace(bench)
    (gate_times, gate), (drain_times, drain) = trace["gate"], trace["drain"]
    assert gate[1:-1] == pytest.approx(levels["gate"]) and drain[1:-1] == pytest.approx(levels["drain"])
    assert np.abs(gate_times - drain_times)[1:].max() < 0.05


def test_a_stop_keeps_each_streamed_reading_once():
    with emulated(rule_out=ANSWERS, noise=0) as bench:
        assert len(stopped_after(5.0, bench, LEVEL)) in (47, 48, 49)


def test_the_run_lowers_the_compliance_and_judges_conditions_as_the_dry_run_has_said():
    train = Stimulus(
        {"drain": [3.0, 0.1] * 40}, [1e-3, 0.05] * 40, "drain", [False, True] * 40, until=Above("drain", 1)
    )
    closed = smus.emulated(one_b2902a(trip_current=1e-4))
    with smus.emulated(one_b2902a(trip_current=1e-4), rule_out=ANSWERS) as bench:
        assert remarks(bench, train) == remarks(closed, train)
        with pytest.raises(Tripped):
            bench.play(Stimulus({"drain": np.full(100, 3.0)}, 0.1, "drain"))
    assert safe_trace(bench).largest_current("drain") == pytest.approx(1e-4)


def test_uneven_readings_in_a_short_pulse_are_taken_within_their_steps():
    steps = np.array([0.03, 0.031, 0.05, 0.12])
    stimulus = Stimulus({"gate": 1.0, "drain": -1.0}, steps + 1e-6, "drain")
    with emulated() as bench:
        assert "earlier" in remarks(bench, stimulus)["uneven readings"]
        time = bench.play(stimulus).time
    assert (np.cumsum(steps) - steps + 0.022 <= time).all() and (time <= np.cumsum(steps)).all()
    assert np.diff(assert_safe()["gate"][0])[1] == pytest.approx(steps.sum() + 4e-6, abs=1e-9)


def test_a_stop_under_max_away_keeps_the_readings_of_every_stretch():
    with emulated(MAX_AWAY, noise=0) as bench:
        assert len(stopped_after(5.0, bench, LEVEL)) in (47, 48, 49)
    assert assert_safe().final("drain") == 0
