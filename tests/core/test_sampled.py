"""Sampled shots on simulated benches: what is played, what is refused, and what comes back."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.shot import Limits, Terminal, as_steps

RATE = 10e3
BENCH = """
[device]
model = "dnpu"
noise = 0.0
[instruments.daq]
driver = "simulated"
{instrument}
[defaults]
range = [-1.1, 1.1]
slew = 500.0
drive = true
[terminals]
e0 = {{ {e0} }}
e1 = {{}}
e3 = {{ drive = false, read = true {e3} }}
"""


def sine(count=2000, hertz=46.0, volts=0.5, rate=RATE):
    return volts * np.sin(2 * np.pi * hertz * np.arange(count) / rate)


def bench_file(instrument="", e0="", e3=""):
    Path("bench.toml").write_text(BENCH.format(instrument=instrument, e0=e0, e3=e3 and f", {e3}"))
    return "bench.toml"


def limits(**keys):
    table = {"instrument": "x", "drive": True, "range": (-1.0, 1.0), "slew": 1000.0}
    return Limits({name: Terminal.parse(table | more, name) for name, more in keys.items()})


def test_each_sample_is_answered_by_one_reading_at_its_own_time():
    levels = sine()
    with labrc.connect("sim-dnpu", sim={"noise": 0}, out="run.h5") as bench:
        response = bench.play(labrc.sampled({"e0": levels, "e1": 0.3}, rate=RATE, read="e3"))
        steps = bench.play(labrc.Stimulus({"e0": levels, "e1": 0.3}, read="e3"))
    np.testing.assert_allclose(response["e3"], steps["e3"], atol=1e-3 * np.ptp(steps["e3"]))
    np.testing.assert_allclose(response.time, 0.3 / 500 + np.arange(2000) / RATE)
    stored = bench.run.shot(0)
    assert (stored.stimulus.rate, stored.response.rate, stored.stimulus.constants) == (RATE, RATE, {"e1": 0.3})
    np.testing.assert_array_equal(stored.stimulus["e0"], levels)
    np.testing.assert_array_equal(stored.response.raw["e3"], response.raw["e3"])
    np.testing.assert_array_equal(stored.response.time, response.time)
    assert (bench.run.readings, bench.run.shot(1).response.rate) == (4000, None)


@pytest.mark.parametrize("name", sorted(registry.entries("benches")))
def test_it_plays_on_every_simulated_bench(name):
    with labrc.open_bench(name) as bench:
        source, meter = bench.driven[0], bench.readable[0]
        levels = bench.terminals[source].rest + 0.05 + sine(200, 5, 0.02, 1e3)
        stimulus = labrc.sampled({source: levels}, 1e3, meter)
        response = bench.play(stimulus)
        assert len(response) == 200
        assert np.isfinite(response.raw[meter]).all()
        assert bench.seconds == pytest.approx(bench.check(stimulus))


def test_nothing_is_inserted_but_ramps_within_the_slew_limit():
    levels = np.array([0.5, 0.55, 0.45, 0.35])
    stimulus = labrc.sampled({"a": levels, "b": -0.2, "sharp": 1.0}, RATE)
    schedule = limits(a={}, b={}, sharp={"slew": "step"}).schedule(stimulus, {"b": 0.1})
    samples = schedule.samples
    played = samples.render(-1, samples.ticks + 1)
    assert (samples.lead_in, samples.lead_out) == (5, 4)
    np.testing.assert_array_equal(played[6:10, 0], levels)
    np.testing.assert_array_equal(played[[0, 1, -2, -1]], [[0, 0.1, 0]] * 4)
    assert np.abs(np.diff(played[:, :2], axis=0)).max() <= 1000 / RATE + 1e-12
    assert played[:, 2].sum() == 4
    np.testing.assert_array_equal(np.vstack([samples.render(tick, tick + 1) for tick in range(-1, 14)]), played)
    np.testing.assert_array_equal(as_steps(schedule)["a"], [*levels, 0])


@pytest.mark.parametrize(
    ("levels", "options", "words"),
    [
        ({"e0": [0, 0.01, 0.2]}, {}, "from sample 1 to the next.*1900 V/s.*slew allows 500.*by 0.26"),
        ({"e0": np.linspace(0, 1.2, 1000)}, {}, "At sample 999, 1.2 V is outside the range"),
        ({"e0": [0, np.nan]}, {}, "Sample 1 .* is nan"),
        ({"e0": np.nan}, {"seconds": 1}, "not a voltage"),
        ({"e0": [0, 0], "e1": [0, 0, 0]}, {}, "equally long"),
        ({"e0": np.zeros((5, 2))}, {}, "one column"),
        ({"e0": []}, {}, "at least one sample"),
        ({"e0": [1j, 0]}, {}, "real numbers"),
        ({"e0": np.sin}, {"seconds": 1}, "labrc.Signal"),
        ({"e0": [0, 0]}, {"rate": 1e-320}, "rate cannot be"),
        ({"e0": 0.1}, {}, "Give `seconds`"),
        ({"e0": 0.1}, {"seconds": 1e9}, "at most 10,000,000,000 values"),
        ({"e0": 0.1}, {"seconds": -1}, "cannot last"),
        ({"e0": "1 mA"}, {"seconds": 1}, "needs V, not A"),
        ({"gate": [0, 0]}, {}, "no terminal .gate"),
        ({"e3": [0, 0]}, {}, "not wired to a source"),
        ({"e0": [0, 0]}, {"rate": 0}, "rate cannot be 0"),
        ({"e0": [0, 0]}, {"sense": {"e3": labrc.Sense(integration=0.02)}}, "neither settle nor integrate"),
    ],
)
def test_what_cannot_be_played_is_refused_before_any_level(levels, options, words):
    with labrc.open_bench("sim-dnpu") as bench, pytest.raises(labrc.Refused, match=words):
        bench.play(labrc.sampled(levels, **{"rate": RATE, "read": "e3", **options}))
    assert not bench.applied


def test_a_rate_that_is_lacking_is_refused_or_resampled_on_request():
    levels = sine(4410, 46, rate=44100)
    with labrc.connect(bench_file("timebase = 1e6"), out="run.h5") as bench:
        assert bench.nearest_rate(44100, read="e3", drive="e0") == 1e6 / 23
        with pytest.raises(labrc.Refused, match=r"nearest rate that it has is 43478\.2608696"):
            bench.play(labrc.sampled({"e0": levels}, 44100, "e3"))
        assert len(bench.play(labrc.sampled({"e0": levels}, 43478.2608696, "e3"))) == 4410
        response = bench.play(labrc.sampled({"e0": levels}, 44100, "e3", resample=True))
    assert (response.rate, len(response)) == (1e6 / 23, 4348)
    played = bench.run.shot(1).stimulus["e0"]
    np.testing.assert_allclose(played[30:-30], sine(4348, 46, rate=1e6 / 23)[30:-30], atol=1e-4)


@pytest.mark.parametrize("rate", [3000.0, 10007.0, 48000.0])
def test_resampling_keeps_a_tone_and_folds_nothing_back(rate):
    levels = sine(8000, 700) + sine(8000, 2600, 0.3) * (rate < RATE)
    new = labrc.sampled({"a": levels}, RATE).resampled(rate)
    inner = slice(len(new) // 20, -len(new) // 20)
    np.testing.assert_allclose(new["a"][inner], sine(len(new), 700, rate=rate)[inner], atol=3e-4)


def test_a_trip_ends_the_shot_at_its_sample_and_keeps_the_readings():
    ramp = np.linspace(0, 1.1, 5000)
    with labrc.open_bench(bench_file()) as bench:
        sizes = np.abs(bench.play(labrc.sampled({"e0": ramp}, RATE, "e3")).raw["e3"])
    trip = sizes.max() / 2
    with labrc.connect(bench_file(e3=f"trip_current = {trip}"), out="run.h5") as bench:
        bench.hold(e1=0.001)
        with pytest.raises(labrc.Tripped, match="trip_current"):
            bench.play(labrc.sampled({"e0": ramp}, RATE))  # it is watched even if nobody asks to read it
        assert bench.baseline == {}
    shot = bench.run.shot(0)
    stored = np.abs(shot.response.raw["e3"])
    assert not shot.complete
    assert stored[:-1].max() <= trip < stored[-1]


def test_a_condition_ends_a_shot_on_a_device_with_memory_within_the_stated_overshoot():
    with labrc.connect("sim-sefet", out="run.h5") as bench:
        until = labrc.Above("drain", 1e-9, magnitude=True)
        stimulus = labrc.sampled({"gate": 3.0, "drain": np.linspace(0, -1, 30000)}, RATE, "drain", until=until)
        response, overshoot = bench.play(stimulus), bench.compile(stimulus).overshoot_seconds
    after = len(response) - 1 - np.flatnonzero(until.met(response))[0]
    assert (response.ended, bench.run.shot(0).response.ended) == ("condition", "condition")
    assert after <= round(overshoot * RATE) < 30


def test_max_away_is_judged_on_the_longest_unbroken_run_of_samples():
    def pulses(width):
        levels = np.zeros(200_000)
        levels[100:200] = levels[65_000 : 65_000 + width] = levels[-300:] = 0.01
        return labrc.sampled({"e0": levels}, RATE, "e3")

    bench = labrc.open_bench(bench_file(e0="max_away = 0.1"))
    assert bench.compile(pulses(1000)).longest_away == {"e0": pytest.approx(0.1)}
    for stimulus in (pulses(1001), labrc.sampled({"e0": 0.01}, RATE, seconds=0.1)):
        with pytest.raises(labrc.Refused, match="max_away"):
            bench.check(stimulus)


def test_it_runs_from_the_baseline_to_the_baseline():
    with labrc.connect(bench_file(), out="run.h5") as bench:
        bench.hold(e0=0.8)
        expected = bench.read("e3")
        response = bench.play(labrc.sampled({}, "10 kS/s", "e3", seconds="20 ms"))
        assert bench.baseline == {"e0": 0.8}
    assert (len(response), response.time[0]) == (200, 0.0)
    np.testing.assert_allclose(response["e3"], expected, rtol=1e-3)
    assert bench.run.shot(1).baseline == {"e0": 0.8}


def test_a_stop_is_heard_in_a_shot_of_hours():
    control = labrc.bench.Control()
    with labrc.connect("sim-dnpu", out="run.h5", control=control) as bench, pytest.raises(labrc.Aborted):
        bench.play(labrc.sampled({"e0": 0.2}, RATE, "e3", seconds=36000), lambda piece, rows: control.stop("Enough."))
    shot = bench.run.shot(0)
    assert not shot.complete
    assert 0 < len(shot.response) <= 20_000 < len(shot.stimulus) == 360_000_000


def test_a_signal_is_computed_a_slice_at_a_time():
    asked = []

    def counting(first, stop):
        asked.append(stop - first)
        return np.arange(first, stop)

    signal = 2 * labrc.Signal(counting, 10**12) + 1
    assert signal[5:8].tolist() == [11, 13, 15]
    assert signal[-1] == 2 * 10**12 - 1
    assert signal[10:0:-4].tolist() == [21, 13, 5]
    assert signal[:: 10**11].tolist() == list(range(1, 2 * 10**12, 2 * 10**11))
    assert max(asked) < 10
