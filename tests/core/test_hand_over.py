import json
import zipfile
from pathlib import Path

import numpy as np
import pytest
import scipy.io
from python_calamine import CalamineWorkbook

import labrc
from labrc.files import export, read_table
from labrc.files.exporting import mat, xlsx

WORDS = ["007", "=1+1", "<r><t>x</t></r>", "", " µA\n_x0041_"]
NUMBERS = [0.1 + 0.2, np.nan, np.inf, -1e-300, 4.0]


class Awkward(labrc.Procedure):
    rows = labrc.Table(x="V", word="", pair="A", z="ohm", big="", ok="", units="")
    never = labrc.Table(y="s")

    def plan(self):
        return labrc.Plan(labrc.Stimulus({"e0": 0.1}, 0.01))

    def execute(self):
        columns = {"x": NUMBERS, "word": WORDS, "pair": np.arange(10).reshape(5, 2), "z": np.arange(5) * 1j}
        self.record(self.rows, **columns, big=np.arange(5) + 2**60, ok=np.arange(5) > 2, units=np.arange(5))


@pytest.fixture
def run():
    return labrc.run(Awkward, bench="sim-dnpu", out="run.h5", sample="=B12", meta={"lot no.": "007"})


def sheets(path):
    book = CalamineWorkbook.from_path(path)
    return {name: book.get_sheet_by_name(name, load_merged_cells=False).to_python() for name in book.sheet_names}


def test_a_folder_has_all_of_a_run(cli):
    Path("pulses.csv").write_text("duration (s),gate (V)\n1,0\n1,3\n1,0\n")
    run = labrc.run("waveform", bench="sim-sefet", table="pulses.csv", read=["drain"], out="run.h5", sample="B21")
    labrc.correct("run.h5", sample="B12")
    cli("export", "run.h5", "--all", "--out", "paper")
    for name in run.tables:
        assert Path(f"paper/{name}.csv").read_bytes() == cli("export", "run.h5", "--table", name).stdout_bytes
    facts = json.loads(Path("paper/facts.json").read_bytes(), parse_constant=pytest.fail)
    assert (facts["sample"], facts["as_recorded"], facts["simulated"]) == ("B12", {"sample": "B21"}, True)
    assert facts["corrections"][0]["sample"] == "B12"
    assert Path("paper/bench.toml").read_bytes().decode() == run.facts["bench_file"]
    assert "class Waveform" in Path("paper/waveform.py").read_text(encoding="utf-8")
    assert Path("paper/inputs/pulses.csv").read_bytes() == Path("pulses.csv").read_bytes()
    assert Path("paper/figure.pdf").read_bytes().startswith(b"%PDF")
    assert "already exists" in cli("export", "run.h5", "--all", "--out", "paper", status=2).output


def test_a_workbook_has_every_digit_and_text_stays_text(run):
    found = sheets(export(run, "run.xlsx", all=True))
    columns = {column[0]: list(column[1:]) for column in zip(*found["rows"], strict=True)}
    assert columns["x (V)"] == [0.1 + 0.2, "", "inf", -1e-300, 4]
    assert columns["word"] == WORDS
    assert (columns["pair_1 (A)"][1], columns["z_imag (ohm)"][2], columns["big"][1]) == (3, 2, str(2**60 + 1))
    facts = {row[0]: row[1] for row in found["facts"]}
    assert (facts["sample"], facts["meta.lot no."], facts["simulated"]) == ("=B12", "007", "true")
    assert ["class Awkward(labrc.Procedure):"] in found["source"]
    with zipfile.ZipFile("run.xlsx") as archive:
        assert not any(b"<f>" in archive.read(name) for name in archive.namelist() if name.endswith(".xml"))


def test_a_long_table_goes_on_over_further_sheets(run, monkeypatch, caplog):
    monkeypatch.setattr(xlsx, "SHEET_ROWS", 2)
    found = sheets(export(run, "run.xlsx"))
    assert [row[1] for name in ("rows", "rows (2)", "rows (3)") for row in found[name][1:]] == WORDS
    assert "go on over 3 sheets" in caplog.text
    assert "go on over 3 sheets" in found["facts"][-1][1]


def test_a_workbook_that_would_be_too_large_leaves_nothing(run, monkeypatch):
    monkeypatch.setattr(xlsx, "MAX_CELLS", 10)
    with pytest.raises(labrc.Refused, match=r"Export to \.mat"):
        export(run, "run.xlsx")
    assert [path.name for path in Path().iterdir() if path.is_file() or path.suffix == ".tmp"] == ["run.h5"]


def test_a_mat_file_has_a_struct_for_each_table(run):
    found = scipy.io.loadmat(export("run.h5", "run.mat", all=True), simplify_cells=True)
    rows = found["rows"]
    np.testing.assert_array_equal(rows["x"], NUMBERS)
    assert ["".join(word) for word in rows["word"]] == WORDS
    assert (rows["pair"].dtype, rows["pair"].shape, rows["z"][2], rows["big"][1]) == (float, (5, 2), 2j, 2**60 + 1)
    assert (rows["units"]["x"], rows["headings"]) == ("V", {"units_2": "units"})
    assert found["facts"]["meta"] == {"lot_no": "007"}
    assert "class Awkward" in found["source"]
    assert found["figures"]["figure"].shape[2] == 3


def test_a_long_run_is_streamed_into_version_7_3(run, monkeypatch):
    monkeypatch.setattr(mat, "MOST_IN_MEMORY", 0)
    monkeypatch.setattr(mat, "_BLOCK_CELLS", 2)
    path = export(run, "run.mat", all=True)
    assert scipy.io.matlab.matfile_version(path) == (2, 0)
    sheet = read_table(path.read_bytes(), "run.mat")
    np.testing.assert_array_equal(sheet.columns["x"], NUMBERS)
    assert (sheet.text("word"), sheet.units["x"]) == (WORDS, "V")
    assert (sheet.columns["pair_1"][1], sheet.columns["z"][2], sheet.columns["big"][1]) == (3, 2j, 2**60 + 1)


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (("--all",), "needs --out"),
        (("--all", "--out", "all.csv"), "Name a folder"),
        (("--all", "--table", "rows", "--out", "all"), "not both"),
        (("--out", "taken.mat"), "already exists"),
        (("--out", "old.xls"), ".xlsx"),
    ],
)
def test_refusals(run, cli, flags, words):
    Path("taken.mat").write_text("mine")
    assert words in cli("export", "run.h5", *flags, status=2).output
    assert Path("taken.mat").read_text() == "mine"
