import csv
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import labrc
from labrc.tables import csv_writer, read_table, write_csv


def cells():
    with Path("out.csv").open(encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.floats(), min_size=1, max_size=20), st.booleans())
def test_every_digit_comes_back(numbers, decimal_comma):
    numbers = [0.5, *numbers]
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


def test_it_replaces_neither_a_bench_file_nor_the_imported_measurement(cli):
    for name in ("in.csv", "bench.toml"):
        Path(name).write_text("a,b\n1.5,2\n")
    cli("import", "in.csv", "--out", "run.h5")
    assert "imported from" in cli("export", "run.h5", "--out", "in.csv", status=2).output
    Path("bench.toml").write_text("name = 'lab'")
    assert "not a table" in cli("export", "run.h5", "--out", "bench.toml", status=2).output
