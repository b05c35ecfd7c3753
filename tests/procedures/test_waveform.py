from pathlib import Path

import numpy as np
import pytest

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
