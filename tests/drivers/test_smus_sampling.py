"""Sampled shots on the timers of source-measure units."""

import numpy as np
import pytest

import labrc
from labrc import Above, Refused, Sense
from support.keithley import one
from support.smus import OHMS, VOLTS, b2902a, emulated, safe_trace, text_of

INSTRUMENTS = {
    "b2902a": (b2902a(), 1),
    "2600": ({"driver": "keithley2600", "address": "GPIB0::26::INSTR", "timeout": 30.0}, "a"),
}
each_smu = pytest.mark.parametrize(("model", "rule_out"), [("b2902a", ""), ("b2902a", "all"), ("2600", "")])


def bench_of(model, rule_out="", **keys):
    table, channel = INSTRUMENTS[model]
    return emulated(
        text_of({"smu": table}, {"drain": VOLTS | {"drive": channel, "read": channel} | keys}), rule_out=rule_out
    )


def assert_played(bench, levels, rate, response, within=1e-9):
    assert response["drain"] == pytest.approx(levels / OHMS, rel=1e-3, abs=3e-9)
    assert response.time == pytest.approx(np.arange(len(levels)) / rate)
    times, taken = safe_trace(bench)["drain"]
    moves = np.flatnonzero(np.abs(np.diff(levels, prepend=0.0)) > 1e-9)
    assert taken[1 : len(moves) + 1] == pytest.approx(levels[moves], abs=1e-6)
    assert times[1 : len(moves) + 1] - times[1] == pytest.approx((moves - moves[0]) / rate, abs=within)


@each_smu
def test_any_wave_that_fits_a_list_plays_at_the_fastest_rate(model, rule_out):
    levels = np.random.default_rng(1).uniform(-1, 1, 1900)
    with bench_of(model, rule_out) as bench:
        rate = bench.nearest_rate(1e12, read="drain", drive="drain")
        response = bench.play(labrc.sampled({"drain": levels}, rate, "drain"))
    assert rate == {"b2902a": 50e3, "2600": 5e3}[model]
    assert_played(bench, levels, rate, response)


@each_smu
@pytest.mark.parametrize("wave", [np.sin, np.cos])
def test_a_computed_wave_repeats_beyond_the_length_of_a_list(model, rule_out, wave):
    levels = wave(2 * np.pi * 46 * np.arange(6000) / 1000)
    with bench_of(model, rule_out) as bench:
        response = bench.play(labrc.sampled({"drain": levels}, 1000, "drain"))
    assert_played(bench, levels, 1000, response)


def test_slow_samples_come_in_live_from_a_b2902a_that_does_not_stream():
    levels, pieces = np.linspace(0.1, 1, 30), []
    with bench_of("b2902a") as bench:
        response = bench.play(labrc.sampled({"drain": levels}, 2, "drain"), lambda piece, _: pieces.append(len(piece)))
    assert max(pieces) <= 4
    assert_played(bench, levels, 2, response, within=0.005)


@each_smu
def test_a_condition_ends_it_within_the_declared_overshoot(model, rule_out):
    stimulus = labrc.sampled({"drain": np.linspace(0, 2, 1500)}, 1000, "drain", until=Above("drain", 0.2 / OHMS))
    with bench_of(model, rule_out) as bench:
        response, overshoot = bench.play(stimulus), bench.compile(stimulus).overshoot_seconds
    assert response.ended == "condition" and len(response) <= 151 + 1000 * overshoot
    assert len(response) < 1000 or (model, rule_out) == ("b2902a", "")
    safe_trace(bench)


@pytest.mark.parametrize("model", INSTRUMENTS)
@pytest.mark.parametrize(
    ("levels", "options", "cause"),
    [
        (np.zeros(10), {"rate": 3000}, r"nearest rate that it has is 3003\.003"),
        (np.linspace(0, 1, 5000), {"rate": 1000}, "without a gap"),
        (0.1, {"rate": 1000, "samples": 10**8}, "without a gap"),
        (0.1, {"rate": 1000, "samples": 10, "sense": {"drain": Sense(range=0)}}, "Fix the range"),
    ],
)
def test_what_the_timer_cannot_keep_is_refused(model, levels, options, cause):
    with pytest.raises(Refused, match=cause):
        bench_of(model).check(labrc.sampled({"drain": levels}, read="drain", **options))


def test_an_instrument_that_the_pc_times_is_refused():
    with pytest.raises(Refused, match="Play steps"):
        emulated(one("2450")).check(labrc.sampled({"drain": 0.1}, 10, "drain", samples=5))
