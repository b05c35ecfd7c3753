import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import labrc
from labrc.files.tables import csv_writer, read_table, write_csv


def cells():
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(), min_size=1, max_size=20), st.booleans())
def test_every_digit_comes_back(numbers, decimal_comma):
    numbers = [0.5, *numbers]
    Path("out.csv").unlink(missing_ok=True)
    write_csv("out.csv", {"n": range(len(numbers)), "I": numbers}, {"I": "µA"}, decimal_comma=decimal_comma)
    form = {"sep": ";", "decimal": ","} if decimal_comma else {}
    np.testing.assert_allclose(pd.read_csv("out.csv", dtype=float, **form)["I (µA)"], numbers, rtol=1e-9)
    np.testing.assert_array_equal(read_table(Path("out.csv").read_bytes(), "out.csv").columns["I"], numbers)


def test_text_is_never_a_formula():
    texts = ["=1+1", "+1", "-x", "@A1", "\t=1", " =1", 'a,"b"\nc', "plain"]
    write_csv("out.csv", {"=name": texts, "x": [-1.5] * 8})
    assert [row[0] for row in cells()] == ["'=name", *(f"'{text}" for text in texts[:6]), *texts[6:]]
    assert cells()[1][1] == "-1.5"


def test_vectors_complex_numbers_flags_and_blocks(monkeypatch):
    monkeypatch.setattr(csv_writer, "_BLOCK_CELLS", 5)
    table = {"v": [[1, 2], [3, 4]], "z": [1 + 2j, 3j], "ok": [True, False], "U (V)": [5, 6]}
    write_csv("out.csv", table, {"v": "V", "U (V)": "V"})
    assert cells() == [["v_0 (V)", "v_1 (V)", "z_real", "z_imag", "ok", "U (V)"], [*"121215"], [*"340306"]]


def test_a_gap_in_a_lone_column_stays_a_row():
    write_csv("out.csv", {"x": [1.0, np.nan, 3.0]})
    assert len(pd.read_csv("out.csv")) == 3


def test_the_command(cli):
    run = labrc.run("iv-sweep", points=5, out="run.h5")
    cli("export", "run.h5", "--table", "curve", "--out", "out.csv")
    assert [float(row[1]) for row in cells()[1:]] == run.table("curve")["current"].tolist()
    assert cli("export", "run.h5").stdout.startswith("voltage (V),current (A)")
    assert "Did you mean 'curve'" in cli("export", "run.h5", "--table", "curves", status=2).output
    assert "never overwrites" in cli("export", "run.h5", "--out", "run.h5", status=2).output


def test_a_failure_leaves_no_half_table():
    with pytest.raises(ValueError, match="length"):
        write_csv("out.csv", {"a": [1, 2], "b": [1, 2, 3]})
    assert not Path("out.csv").exists()


@pytest.mark.parametrize("name", ["in.csv", "notes.txt", "bench.toml"])
def test_it_replaces_no_file(cli, name):
    labrc.run("iv-sweep", points=5, out="run.h5")
    Path(name).write_text("a,b\n1.5,2\n")
    assert "already exists" in cli("export", "run.h5", "--out", name, status=2).output
    assert Path(name).read_text() == "a,b\n1.5,2\n"


def test_the_bench_check_replaces_no_report(cli):
    Path("report.json").write_text("{}")
    assert "already exists" in cli("bench", "check", "sim-dnpu", "--out", "report.json", status=2).output
    assert Path("report.json").read_text() == "{}"


@pytest.mark.parametrize("suffix", [".mat", ".XLSX", ".xls", ".npy", ".h5", ".parquet", ".json", ".csv.gz", ".7z"])
def test_it_writes_no_csv_under_the_name_of_another_format(suffix):
    with pytest.raises(labrc.Refused, match="another format"):
        write_csv(f"out{suffix}", {"x": [1.5]})
    assert not list(Path().iterdir())


@pytest.mark.parametrize(("name", "line"), [("a.tsv", "1.5\t2"), ("a.dat", "1.5,2"), ("gate_0.5V", "1.5,2")])
def test_the_names_of_text_files_are_taken(name, line):
    write_csv(name, {"x": [1.5], "y": [2]})
    assert Path(name).read_text().splitlines()[1] == line


def test_an_imported_run_gives_its_data(cli):
    Path("in.csv").write_text("Sample B12\na,b\n1.5,2\n2.5,3\n")
    cli("import", "in.csv", "--out", "run.h5")
    assert cli("export", "run.h5").stdout.split() == ["a,b", "1.5,2", "2.5,3"]
