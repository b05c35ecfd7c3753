import hashlib
import json
from pathlib import Path

import numpy as np
import pytest

import labrc

TEXT = "Cooldown 3\nTime (ms),V_G (mV),I_D (nA),state\n"
TEXT += "0,0,1,off\n100,500,,on\n250,500,9.9e37,on\n300,0,4,=off\nEnd of run\n"


@pytest.fixture
def imported(cli):
    def run(text, *flags, status=0):
        Path("in.csv").write_text(text)
        result = cli("import", "in.csv", "--out", "run.h5", *flags, status=status)
        assert Path("run.h5").exists() == (status == 0)
        return result.output if status else labrc.open_run("run.h5")

    return run


def test_with_no_flags_every_column_is_kept_with_its_source(imported):
    run = imported(TEXT)
    table = run.table("imported")
    assert table.units == {"Time": "ms", "V_G": "mV", "I_D": "nA", "state": ""}
    assert table["state"].tolist() == ["off", "on", "on", "=off"]
    assert (run.status, run.shots, run.simulated) == ("finished", 0, False)
    checksum = hashlib.sha256(source := Path("in.csv").read_bytes()).hexdigest()
    assert run.facts["imported_from"]["sha256"] == checksum
    assert run.stored_file(checksum) == source
    assert run.table("header")["text"].tolist() == ["Cooldown 3", "Time (ms),V_G (mV),I_D (nA),state", "End of run"]
    assert "Line 7 is not data" in " ".join(run.table("log")["text"])


def test_columns_become_a_shot_in_si_units(imported):
    shot = imported(TEXT, "--time", "1", "--drive", "gate=V_G (mV)", "--read", "drain=i_d", "--hold", "drain=-1").shot(
        0
    )
    assert shot.stimulus["gate"].tolist() == [0, 0.5, 0.5, 0]
    assert shot.stimulus["drain"].tolist() == [-1] * 4
    np.testing.assert_allclose(shot.stimulus.duration, [0, 0.1, 0.15, 0.05])
    np.testing.assert_allclose(shot.response.time, [0, 0.1, 0.25, 0.3])
    np.testing.assert_array_equal(shot.response.raw["drain"][[0, 3]], [1e-9, 4e-9])
    assert shot.response.flags["drain"][1]


def test_an_overflow_code_is_flagged(imported):
    assert imported("V,I\n0,1e-6\n1,9.91E+37\n", "--read", "I").shot(0).response.flags["I"].tolist() == [False, True]


def test_an_imported_run_shows_exports_and_replays(imported, cli):
    imported(TEXT, "--drive", "gate=V_G", "--read", "drain=I_D")
    assert json.loads(cli("show", "run.h5", "--json").stdout)["readings"] == 4
    assert cli("export", "run.h5", "--table", "readings").stdout.startswith("time (s),shot")
    cli("replay", "run.h5", "--bench", "sim-sefet", "--out", "again.h5")
    assert labrc.open_run("again.h5").bench_seconds == pytest.approx(0.322)


def test_it_is_drawn(imported, cli):
    imported(TEXT, "--drive", "V_G", "--read", "I_D", "--plot", "run.png")
    assert Path("run.png").read_bytes().startswith(b"\x89PNG")


def test_patterns_and_several_columns_after_one_flag(imported):
    run = imported(
        "t[s] 8_V[V] 8_I[A] 9_V[V] 10_V[V]\n1 1 2 3 4\n2 5 6 7 8\n", "--drive", "8_V", "--read", "*_V", "8_I"
    )
    assert list(run.shot(0).response.raw) == ["e9_V", "e10_V", "e8_I"]
    assert [run.table("readings").units[name] for name in ("e9_V", "e8_I")] == ["V", "A"]


def test_shots_begin_at_a_new_label_and_where_the_clock_restarts(imported):
    rows = ["loop,t_s,V,I", *(f"{loop},{t},1,2" for loop, t in [(0, 1), (0, 2), (1, 3), (1, 4), (1, 1), (1, 2)])]
    run = imported("\n".join(rows), "--drive", "V", "--read", "I", "--shot", "loop", "--unit", "I=mA")
    assert [len(shot.response) for shot in run.iter_shots()] == [2, 2, 2]
    assert run.table("readings")["time"].tolist() == [1, 2, 3, 4, 5, 6]
    assert run.table("readings")["I"][0] == 2e-3


@pytest.mark.parametrize(
    "times",
    [("23:59:59", "00:00:01.5"), ("2024-03-31T01:59:59+01:00", "2024-03-31T03:00:01.5+02:00"), (1.7e9, 1.7e9 + 2.5)],
)
def test_clocks_and_dates(imported, times):
    run = imported("when,I\n" + "".join(f"{time},1.5\n" for time in times), "--time", "when", "--read", "I")
    assert run.table("readings")["time"].tolist() == [0, 2.5]


def test_brains_py_samples_need_no_flags(imported):
    shot = imported("# Input 0, Input 1, Output 0\n0.1 0.2 3.0\n0.4 0.5 6.0\n").shot(0)
    assert list(shot.stimulus.levels) == ["Input_0", "Input_1"]
    assert shot.response["Output_0"].tolist() == [3e-9, 6e-9]


@pytest.mark.parametrize(
    ("text", "flags", "words"),
    [
        (TEXT, ("--read", "I_DD"), "Did you mean 'I_D'"),
        (TEXT, ("--drive", "I_D", "--read", "V_G"), "where a voltage is needed"),
        ("V,I\n1,2\n,3\n", ("--drive", "V", "--read", "I"), "line 3, column 'V': the cell is empty"),
        (TEXT, ("--read", "Time"), "a current or a voltage is needed"),
        (TEXT, ("--drive", "V_G"), "Add --read"),
        (TEXT, ("--read", "time=I_D"), "cannot name a terminal"),
        (TEXT, ("--read", "I_D", "--hold", "drain"), "NAME=VOLTS"),
        ("t,I\n01/02/2024 10:00:00,1.5\n", ("--time", "t", "--read", "I"), "one way only"),
        ("t,I\n3,1\n2,1\n1,1\n", ("--time", "t", "--read", "I"), "line 3, column 't': the time goes back"),
    ],
)
def test_refusals_leave_no_file(imported, text, flags, words):
    assert words in imported(text, *flags, status=2)


def test_a_run_is_never_overwritten(imported, cli):
    imported(TEXT)
    assert "already exists" in cli("import", "in.csv", "--out", "run.h5", status=2).output


def test_a_keithley_buffer_gives_its_units_and_fractions_of_seconds(imported):
    text = "Style,Standard\nCount,3\nReading,Unit,Value,Unit,Time,Fractional Seconds\n"
    text += (
        "0.5,Volt DC,1,Volt DC,14:06:40,.25\n0.6,Volt DC,2,Volt DC,14:06:40,.75\n0.7,Volt DC,3,Volt DC,14:06:41,.5\n"
    )
    run = imported(text, "--time", "Time", "--drive", "Value", "--read", "Reading")
    assert run.table("readings").units["Reading"] == "V"
    assert run.table("readings")["time"].tolist() == [0, 0.5, 1.25]
    assert "no unit" not in " ".join(run.table("log")["text"])


def test_a_clock_too_coarse_for_the_rows_is_remarked_on(imported):
    run = imported("t (s),V,I\n0,1,1\n0,2,2\n1,3,3\n1,4,4\n", "--drive", "V", "--read", "I")
    assert "2 rows have the time of the row before" in " ".join(run.table("log")["text"])


def test_cells_with_their_own_units_say_what_was_read(imported):
    run = imported("a,b\n1,20 mV\n2,1.5 V\n", "--drive", "a", "--read", "b")
    assert (run.table("readings").units["b"], run.table("readings")["b"].tolist()) == ("V", [0.02, 1.5])


@pytest.mark.filterwarnings("error")
def test_an_infinite_resistance_raises_no_warning(imported):
    assert imported("V,I,R\n0,0,nan\n0.1,0,inf\n0.2,2e-6,1e5\n").table("imported")["R"][1] == np.inf


@pytest.mark.parametrize(
    ("first", "flags", "said"),
    [
        ("", "--drive top=V --read top=I", "3 of 3 readings are empty in 'I'"),
        ("1", "--drive top=V --read top=I", "2 of 3 readings are empty in 'I'"),
        ("", "", "3 of 3 cells are empty in 'I'"),
    ],
)
def test_empty_readings_are_counted(cli, first, flags, said):
    Path("gaps.csv").write_text(f"V (V),I (A)\n0,{first}\n1,\n2,\n")
    assert said in cli("import", "gaps.csv", "--out", "gaps.h5", *flags.split()).output


@pytest.mark.parametrize("name", ["a.xlsx", "a.mat"])
def test_an_export_of_a_simulated_run_comes_back_as_simulated(cli, name):
    cli("export", labrc.run("iv-sweep", points=3).path, "--out", name)
    assert [run.simulated for run in labrc.import_files(name, "back")] == [True]
