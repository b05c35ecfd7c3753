"""The cDAQ plays the times that were asked for, to one tick, or refuses."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import labrc
from labrc import Refused, Stimulus
from labrc_drivers.daq.waveform import Timing, Waveform
from support.cdaq import assert_safe, bench_file, emulated

TICK = 1e-4


def play_table(seconds, levels, *edits):
    """Rows of this length, and then a long one at rest, which is read. Gives the run and the trace of e0."""
    rows = [f"{seconds!r},{level!r}" for level in np.asarray(levels).tolist()]
    Path("table.csv").write_text("\n".join(["duration,e0", *rows, "0.01,0"]))
    run = labrc.run("waveform", bench=bench_file(*edits), emulate=True, table="table.csv", sim={"noise": 0})
    return run, assert_safe(emulated(*edits))


def test_rows_of_10_ms_are_read_every_10_ms():
    run, _ = play_table(0.01, [0.0, 0.11] * 10)
    np.testing.assert_allclose(run.shot(0).response.time, 0.01 * np.arange(1, 22), atol=1e-9)


def test_a_lock_in_at_the_asked_frequency_finds_the_whole_sine():
    hertz, periods = 10, 30
    _, trace = play_table(0.005, 0.5 * np.sin(2 * np.pi * hertz * 0.005 * np.arange(20 * periods)))
    times = TICK * np.arange(round(periods / hertz / TICK))
    played = trace.at("e0", trace["e0"][0][1] + times + TICK / 2)
    assert 2 * abs(np.mean(played * np.exp(2j * np.pi * hertz * times))) == pytest.approx(0.5, rel=0.01)


@pytest.mark.parametrize(
    ("seconds", "volts"),
    [(3e-4, 0.06), (2.5e-4, 0.06), (5e-4, 0.11), (5e-4, 0.24), (5e-4, 0.25)],
    ids=["3 ticks", "2.5 ticks", "5 ticks", "mostly edge", "all edge"],
)
def test_short_rows_keep_their_times_and_reach_their_levels(seconds, volts):
    run, trace = play_table(seconds, [volts, 0.0] * 200)
    times, levels = trace["e0"]
    rises = times[1:][(levels[:-1] == 0) & (levels[1:] > 0)]
    assert np.abs(rises - rises[0] - 2 * seconds * np.arange(200)).max() <= TICK * 1.001
    assert np.count_nonzero(np.abs(levels - volts) < 2e-4) == 200
    assert run.shot(0).response.time[-1] == pytest.approx(400 * seconds + 0.01, abs=1e-9)


def test_a_table_whose_levels_fall_between_the_ticks_is_refused():
    with pytest.raises(Refused, match=r"Step 1 .*cannot play"):
        play_table(2.5e-4, [0.125, 0.0] * 5)


@given(st.integers(0, 999), st.sampled_from([1000, 3125, 10_000]))
def test_every_sample_lies_on_the_ideal_waveform(seed, rate):
    rng = np.random.default_rng(seed)
    stimulus = Stimulus({"e0": rng.uniform(-1, 1, 300)}, rng.uniform(1, 4, 300) / rate)
    schedule = labrc.open_bench("sim-dnpu").limits().schedule(stimulus, {"e0": 0.3})
    wave = Waveform(schedule, Timing(rate, delay=1.5))
    corners = np.column_stack([schedule.ends - schedule.hold, schedule.ends]).ravel()
    ideal = np.interp(np.arange(wave.samples) / rate, [0, *corners], [0.3, *np.repeat(schedule["e0"], 2)])
    assert wave.render(0, wave.samples)[:, 0] == pytest.approx(ideal, abs=1e-6)
    assert ideal[-1] == 0.3
