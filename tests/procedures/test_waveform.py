from pathlib import Path

import numpy as np
import pytest
from scipy.io import wavfile

import labrc


def play(text, bench="sim-sefet", **parameters):
    Path("wave.csv").write_text(text)
    return labrc.run("waveform", bench=bench, table="wave.csv", out="run.h5", **parameters)


def test_times_and_levels_in_the_users_own_form():
    run = play(
        "Pulses\nTime (ms);GATE (mV);note\n0;0;rest\n500;3000,5;write\n2000;0;read\n", hold="drain=-1", read="drain"
    )
    shot = run.shot(0)
    assert shot.stimulus["gate"].tolist() == [0, 3.0005, 0]
    np.testing.assert_allclose(run.table("trace")["time"], [0.5, 2, 3.5])
    np.testing.assert_array_equal(run.table("trace")["drain_current"], shot.response["drain"])
    assert "'note' holds no levels" in " ".join(run.table("log")["text"])


def test_edges_at_the_slew_limit_do_not_shift_the_times():
    run = play("t,V\n0,1\n0.1,-1\n0.2,0.5\n", "sim-dnpu", terminal="e6", repeats=2)
    assert run.shots == 2
    np.testing.assert_allclose(run.shot(1).response.time, [0.1, 0.2, 0.3])
    assert run.shot(1).stimulus["e6"].tolist() == [1, -1, 0.5]


def test_a_pulse_too_short_to_read_is_played_and_counted():
    run = play("duration,gate\n0.001,3\n1,0\n")
    assert (run.shot(0).stimulus.measured.tolist(), run.results["unread"]) == ([False, True], 1)


def test_a_column_chooses_the_rows_to_read():
    assert play("duration,gate,read\n1,3,0\n1,0,1\n").table("trace")["gate"].tolist() == [0]


@pytest.mark.parametrize("bench", ["sim-pani", "sim-nanowire", "sim-duffing"])
def test_a_bare_table_plays_on_any_bench(bench):
    assert play("0 0.3\n0.05 0.2\n", bench).readings == 2


@pytest.mark.parametrize(
    ("text", "bench", "words"),
    [
        ("t,gate\n0,1\n1,50\n", "sim-sefet", "line 3, column 'gate': 50 V is outside"),
        ("t,gaet\n0,1\n1,2\n", "sim-sefet", "'gaet' names no terminal"),
        ("t,gate,darin\n0,1,1\n1,2,1\n", "sim-sefet", "'darin' names no terminal"),
        ("t,gate\n0,1\n1,\n2,1\n", "sim-sefet", "line 3.*empty"),
        ("t,gate\n0,1\n1,1\n1,2\n", "sim-sefet", "line 4.*must rise"),
        ("t,gate (mA)\n0,1\n1,1\n", "sim-sefet", "a voltage is needed"),
        ("t,gate\n0,1\n0.001,1\n", "sim-sefet", "line 2.*a reading takes"),
        ("gate,drain\n0,1\n", "sim-sefet", "`time` or `duration`"),
        ("t,e0\n0,1\n1e-5,0\n1,0\n", "sim-dnpu", "line 2.*slew"),
        ("t,e0\n" + "".join(f"{i}e-4,{0.5 * (i > 5)}\n" for i in range(9)), "sim-dnpu", "line 8.*slew"),
    ],
)
def test_refusals_name_the_line_and_apply_nothing(text, bench, words):
    with pytest.raises(labrc.Refused, match=words) as refusal:
        play(text, bench)
    assert refusal.value.parameter == "table"
    assert not Path("run.h5").exists()


@pytest.mark.parametrize("heading", ["x1h3p", "X1H3P", "x1h3p_V", "x1h3p (V)"])
def test_a_column_for_a_terminal_of_another_wiring_takes_that_wiring(heading):
    assert play(f"time,{heading}\n0,0.3\n1,0.2\n", bench="sim-pani").facts["wiring"] == "2-3-1"


def tone(rate, count=800, volts=0.2):
    return volts * np.sin(2 * np.pi * 46 * np.arange(count) / rate)


def even_table(rate, digits=".6f", volts=0.2):
    return "time,e0\n" + "".join(
        f"{i / rate:{digits}},{level!r}\n" for i, level in enumerate(tone(rate, 800, volts).tolist())
    )


def bench_with_a_timebase():
    text = labrc.open_bench("sim-dnpu").rack.file.text.replace('"simulated"', '"simulated"\ntimebase = 1e6')
    Path("card.toml").write_text(text)
    return "card.toml"


@pytest.mark.parametrize(("rate", "digits"), [(10e3, ".4f"), (44100, ".6f"), (3000, "g"), (400, "")])
def test_an_evenly_spaced_table_is_played_sample_for_sample_at_its_own_rate(rate, digits):
    run = play(even_table(rate, digits), "sim-dnpu", hold="e1=0.3")
    shot, trace = run.shot(0), run.table("trace")
    assert (shot.stimulus.rate, run.readings, run.results["unread"]) == (rate, 800, 0)
    np.testing.assert_array_equal(trace["e0"], tone(rate))
    np.testing.assert_array_equal(trace["e3_current"], shot.response["e3"])
    np.testing.assert_allclose(np.diff(trace["time"]), 1 / rate)


def test_a_slow_even_table_is_still_read_at_the_end_of_each_row():
    run = play(even_table(100), "sim-dnpu")
    assert run.shot(0).response.rate is None
    np.testing.assert_allclose(run.table("trace")["time"], np.arange(1, 801) / 100)


def test_the_user_may_choose_steps_or_samples():
    Path("wave.csv").write_text(even_table(100))
    assert labrc.run("waveform", table="wave.csv", play_as="samples").shot(0).response.rate == 100
    with pytest.raises(labrc.Refused, match="evenly spaced"):
        play("t,e0\n0,0\n1,0.1\n3,0\n", "sim-dnpu", play_as="samples")
    with pytest.raises(labrc.Refused, match="a reading takes"):
        play(even_table(10e3), "sim-dnpu", play_as="steps")


def test_a_wav_file_plays_scaled_and_replays_without_the_file():
    sound = np.round(tone(8000, volts=32767)).astype(np.int16)
    wavfile.write("speech.WAV", 8000, np.column_stack([0 * sound, sound]))
    with pytest.raises(labrc.Refused, match="2 channels"):
        labrc.run("waveform", table="speech.WAV")
    run = labrc.run("waveform", table="speech.WAV", channel=2, amplitude="300 mV", offset=0.1, terminal="e6")
    np.testing.assert_allclose(run.shot(0).stimulus["e6"], 0.1 + 0.3 * sound / 32768)
    Path("speech.WAV").unlink()
    assert labrc.replay(run.path).table("trace").rows == 800


def test_a_rate_that_the_bench_lacks_is_refused_unless_resampling_is_asked_for():
    wavfile.write("speech.wav", 44100, tone(44100).astype(np.float32))
    with pytest.raises(labrc.Refused, match="nearest rate that it has is 43478") as refusal:
        labrc.run("waveform", table="speech.wav", bench=bench_with_a_timebase())
    assert refusal.value.parameter == "resample"
    run = labrc.run("waveform", table="speech.wav", bench="card.toml", resample=True)
    assert (run.shot(0).response.rate, run.readings) == (1e6 / 23, 789)
    assert labrc.run("waveform", table="speech.wav", bench="card.toml", rate="10 kHz").readings == 181


def test_a_float_wav_file_beyond_full_scale_is_refused():
    wavfile.write("loud.wav", 8000, np.array([0, 0.5, -10, 0], np.float32))
    with pytest.raises(labrc.Refused, match=r"peaks at 10 times.*Normalise"):
        labrc.run("waveform", table="loud.wav", amplitude=0.001)


@pytest.mark.parametrize("resample", [False, True])
def test_a_given_rate_is_never_replaced(resample):
    wavfile.write("speech.wav", 44100, tone(44100).astype(np.float32))
    with pytest.raises(labrc.Refused, match="nearest rate that it has is 30303") as refusal:
        labrc.run("waveform", table="speech.wav", bench=bench_with_a_timebase(), rate=30e3, resample=resample)
    assert refusal.value.parameter == "rate"


def test_resampling_says_what_it_removes_and_may_not_remove_most():
    low, high = np.sin(2 * np.pi * np.outer([100, 8000], np.arange(4410) / 44100)).astype(np.float32)
    wavfile.write("mixed.wav", 44100, 0.6 * low + 0.2 * high)
    log = " ".join(labrc.run("waveform", table="mixed.wav", rate=10e3).table("log")["text"])
    assert "resampled from 44100 to 10000 samples a second. That removes 10.0 %" in log
    wavfile.write("high.wav", 44100, high)
    with pytest.raises(labrc.Refused, match=r"removes (99\.\d|100\.0) %"):
        labrc.run("waveform", table="high.wav", rate=10e3)


@pytest.mark.parametrize("play_as", ["steps", "samples"])
def test_the_current_range_reaches_the_shot(play_as):
    run = play("t,gate\n0,0.1\n1,0.2\n", read="drain", current_range=1e-3, play_as=play_as)
    assert run.shot(0).stimulus.sense["drain"].range == 1e-3
