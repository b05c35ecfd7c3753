"""The B2902A between its lists: held levels, a compliance for each step, conditions and trips."""

import numpy as np
import pytest

import labrc
from labrc import Above, Refused, Stimulus, Tripped
from labrc.testing.crash import kill_mid_shot
from support.sefet import bench_text
from support.smus import OHMS, emulated, one_b2902a, one_keithley, safe_trace

either_way = pytest.mark.parametrize("rule_out", ["", "all"])
SWEEP = np.round(np.linspace(0.1, 2, 20), 6)


def widths(trace, level):
    times, levels = trace["drain"]
    return np.diff(times)[levels[:-1] == level]


@either_way
def test_a_held_level_has_no_glitch_between_shots_or_after_a_condition(rule_out):
    with emulated(one_b2902a(), rule_out=rule_out) as bench:
        bench.hold(drain=0.5)
        bench.play(Stimulus({"drain": [1.0, 2.0]}, 0.5, "drain", compliance={"drain": [1e-4, 1e-3]}))
        assert bench.read("drain") == pytest.approx(0.5 / OHMS, rel=1e-3)
        bench.play(Stimulus({"drain": [1.5, 3.0]}, 0.5, "drain", until=Above("drain", 0.0)))
        bench.hold(drain=-0.5)
    assert list(safe_trace(bench)["drain"][1]) == [0, 0.5, 1, 2, 0.5, 1.5, 0.5, -0.5, 0]


@either_way
def test_long_steps_keep_their_length_and_the_device_feels_each_compliance(rule_out):
    limits = [1e-5, 1e-3, 1e-4, 1e-4]
    with emulated(one_b2902a(), rule_out=rule_out) as bench:
        response = bench.play(Stimulus({"drain": [1.0, 2.0, 3.0, 0.5]}, 0.5, "drain", compliance={"drain": limits}))
    assert response.unclipped("drain") == pytest.approx([1e-5, 2e-4, 1e-4, 5e-5], rel=1e-3)
    assert [gap["in_step"] for gap in response.notes["gaps"]] == [1, 1]
    assert not response.late_steps
    trace = safe_trace(bench)
    times = trace["drain"][0][1:]
    assert np.diff(times) == pytest.approx([0.5] * 4, abs=0.003)
    for begin, end, limit in zip(times, times[1:], limits, strict=False):
        assert trace.largest_current("drain", begin + 1e-6, end - 1e-6) <= limit * 1.001


def test_short_pulses_stay_exact_when_the_compliance_changes_between_them():
    stimulus = Stimulus({"drain": [2.0, 0.0, -2.0, 0.0]}, 0.001, compliance={"drain": [1e-5, 1e-5, 1e-4, 1e-4]})
    with emulated(one_b2902a(max_away=0.002)) as bench:
        assert bench.play(stimulus).late_steps == [1]
    trace = safe_trace(bench)
    assert [*widths(trace, 2), *widths(trace, -2)] == pytest.approx([0.001] * 2, abs=1e-9)
    assert trace.largest_current("drain", end=trace["drain"][0][2]) == pytest.approx(1e-5)
    assert trace.largest_current("drain") == pytest.approx(1e-4)


@pytest.mark.parametrize("rule_out", ["", "one_compliance", "all"])
def test_a_train_with_a_compliance_for_each_polarity_needs_no_gaps_if_the_instrument_has_both(rule_out):
    levels, quick = np.tile([2.0, 0.1, -2.0, 0.1], 10), {"drain": labrc.Sense(1e-3, 2e-4, settle=1e-4)}
    limits = {"drain": np.where(levels < 0, 1.5e-4, 2e-5)}
    train = Stimulus({"drain": levels}, 1e-3, "drain", sense=quick, compliance=limits, split=True)
    with emulated(one_b2902a(), rule_out=rule_out) as bench:
        response = bench.play(train)
        assert bench.play(Stimulus({"drain": [3.0, -3.0]}, 0.1, "drain"))["drain"] == pytest.approx(
            [3e-4, -3e-4], rel=1e-3
        )
    assert response.unclipped("drain") == pytest.approx([2e-5, 1e-5, -1.5e-4, 1e-5] * 10, rel=2e-3)
    assert list(response.in_compliance["drain"]) == [True, False] * 20
    assert len(response.notes["gaps"]) == (0 if rule_out else 20)
    assert widths(safe_trace(bench), -2) == pytest.approx([1e-3] * 10, abs=1e-9)


def test_a_change_that_would_stretch_a_pulse_is_refused():
    with pytest.raises(Refused, match=r"step 1, which is a pulse of 0\.001 s"):
        emulated(one_b2902a()).check(Stimulus({"drain": [2.0, 0.1]}, 0.001, compliance={"drain": [1e-3, 1e-5]}))


def test_a_step_of_a_fast_sweep_that_a_change_lengthens_is_reported_and_counts_for_max_away():
    limits = {"drain": np.where(SWEEP < 1, 1e-3, 1e-4)}
    with emulated(one_b2902a()) as bench:
        response = bench.play(stimulus := Stimulus({"drain": SWEEP}, 0.03, "drain", compliance=limits))
    (gap,) = response.notes["gaps"]
    assert response.late_steps == [gap["after_step"]] == [8]
    assert widths(safe_trace(bench), SWEEP[8]) == pytest.approx([0.03 + gap["seconds"]], abs=0.002)
    tight = emulated(one_b2902a(max_away=0.65))
    tight.check(Stimulus({"drain": SWEEP}, 0.03, "drain"))
    with pytest.raises(Refused, match="max_away"):
        tight.check(stimulus)


@either_way
@pytest.mark.parametrize("dwell", [0.0, 0.05, 0.2, 3.0])
def test_a_slow_sweep_stops_at_the_step_that_meets_its_condition(dwell, rule_out):
    stimulus = Stimulus({"drain": SWEEP}, dwell, "drain", until=Above("drain", 0.55 / OHMS))
    with emulated(one_b2902a(), rule_out=rule_out) as bench:
        response = bench.play(stimulus)
        assert bench.compile(stimulus).overshoot_seconds < max(dwell, 0.2)
    assert (response.ended, len(response)) == ("condition", 6)
    times, levels = safe_trace(bench)["drain"]
    assert list(levels) == [0, *SWEEP[:6], 0]
    if dwell >= 0.2:
        assert np.diff(times)[1:-1] == pytest.approx([dwell] * 5, abs=0.003)


def test_a_fast_sweep_stops_within_its_declared_overshoot():
    levels = np.round(np.linspace(0.01, 4, 400), 6)
    stimulus = Stimulus({"drain": levels}, 0.025, "drain", until=Above("drain", 0.505 / OHMS))
    with emulated(one_b2902a()) as bench:
        response, overshoot = bench.play(stimulus), bench.compile(stimulus).overshoot_seconds
    times, taken = safe_trace(bench)["drain"]
    assert response.ended == "condition" and len(response.late_steps) <= 2
    assert times[-1] - times[taken == 0.52] <= overshoot < 1.3


def test_write_and_verify_stops_between_its_pulses():
    levels = np.column_stack([SWEEP + 1, SWEEP / 4]).ravel()
    stimulus = Stimulus(
        {"drain": levels}, [0.001, 0.05] * 20, "drain", [False, True] * 20, until=Above("drain", 0.06 / OHMS)
    )
    with emulated(one_b2902a()) as bench:
        assert len(bench.play(stimulus)) == 3
    times, taken = safe_trace(bench)["drain"]
    assert np.diff(times)[taken[:-1] > 1] == pytest.approx([0.001] * 3, abs=1e-9)


def test_a_condition_on_pulses_of_either_sign_is_judged_as_they_pass_the_baseline():
    with emulated(one_b2902a()) as bench:
        response = bench.play(Stimulus({"drain": [1.0, -1.0] * 100}, 0.03, "drain", until=Above("drain", 0.0)))
    assert response.ended == "condition" and len(response) < 50
    trace = safe_trace(bench)
    assert [*widths(trace, 1), *widths(trace, -1)] == pytest.approx([0.03] * len(response), abs=1e-9)


def test_a_condition_on_pulses_with_no_place_to_stop_is_refused():
    overlapping = {"gate": [1.0, 1.0, -1.0, -1.0] * 25, "drain": [1.0, -1.0, -1.0, 1.0] * 25}
    with pytest.raises(Refused, match="could not stop"):
        emulated(bench_text()).check(Stimulus(overlapping, 0.03, "drain", until=Above("drain", 1.0)))


@pytest.mark.parametrize("held", [False, True])
@pytest.mark.parametrize("text", [one_b2902a(trip_current=1e-4), one_keithley(trip_current=1e-4)], ids=["b29", "2400"])
def test_a_short_trips_within_a_second_in_a_long_step(text, held):
    with emulated(text, fault="short@100") as bench:
        bench.hold(drain=0.1 * held)
        stimulus = Stimulus({"drain": 0.1}, 600.0, "drain")
        (program,) = bench.compile(stimulus).programs.values()
        with pytest.raises(Tripped, match="drain"):
            bench.play(stimulus)
    assert 0 < safe_trace(bench)["drain"][0][-1] - 100 < program.trip_seconds + 0.1 < 1


def test_an_unread_pulse_is_limited_to_the_trip_and_trips():
    with emulated(one_b2902a(trip_current=1e-4)) as bench, pytest.raises(Tripped, match="drain"):
        bench.play(Stimulus({"drain": 3.0}, 0.01))
    assert safe_trace(bench).largest_current("drain") == pytest.approx(1e-4)


def test_a_compliance_that_the_run_has_set_under_the_trip_is_no_trip():
    with emulated(one_b2902a(trip_current=1e-4)) as bench:
        response = bench.play(Stimulus({"drain": 3.0}, 5.0, "drain", sense={"drain": labrc.Sense(compliance=1e-5)}))
    assert response.in_compliance["drain"].all()


def test_a_kill_between_two_lists_ends_at_rest():
    file = emulated(one_b2902a()).rack.file
    trace = kill_mid_shot(file, Stimulus({"drain": SWEEP}, 1.0, "drain", until=Above("drain", 1.0)), after=1.5)
    assert trace.largest_step("drain") and trace.final("drain") == 0


@pytest.mark.parametrize("dwell", [0.0, 0.1])
def test_a_keithley_changes_its_compliance_in_the_time_that_the_dry_run_counts(dwell):
    stimulus = Stimulus({"drain": SWEEP}, dwell, "drain", compliance={"drain": [1e-3, 1e-5] * 10})
    with emulated(one_keithley()) as bench:
        response, shot = bench.play(stimulus), bench.compile(stimulus)
    assert list(response.in_compliance["drain"]) == [False, True] * 10 and not response.late_steps
    times = safe_trace(bench)["drain"][0]
    assert times[-1] - times[1] <= shot.seconds
