"""Finding runs, the index behind that, and corrections."""

import json
import os
import shutil
from datetime import date, timedelta
from pathlib import Path

import pytest

import labrc
from labrc import Refused
from labrc.common.folders import cache_folder
from labrc.runfile import index


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    folder, quick = tmp_path_factory.mktemp("runs"), {"points": 5, "bench": "sim-cryostat"}
    for name, kelvin in (("cold", 80), ("warm", 290)):
        labrc.run("iv-sweep", out=folder / f"a/{name}.h5", sample="X[1]", sim={"T": kelvin}, stop=kelvin / 400, **quick)
    labrc.run("monitor", out=folder / "b/c/long.h5", sample="x2", duration=1, meta={"wafer": "007", "length": 5})
    return folder


@pytest.fixture(autouse=True)
def data(measured):
    shutil.copytree(measured, "data")


@pytest.fixture
def opened(monkeypatch):
    """The names of the files that searches have opened."""
    names, read = [], index._read
    monkeypatch.setattr(index, "_read", lambda path: names.append(path.stem) or read(path))
    return names


def found(**wanted):
    return [Path(path).stem for path in labrc.find("data", **wanted)["path"]]


@pytest.mark.parametrize(
    ("wanted", "names"),
    [
        ({}, ["cold", "warm", "long"]),
        ({"sample": "x[1]"}, ["cold", "warm"]),
        ({"sample": "X"}, []),
        ({"sample": "X*", "procedure": "mon*"}, ["long"]),
        ({"status": "failed"}, []),
        ({"where": "T<100"}, ["cold"]),
        ({"where": "T=80"}, ["cold"]),
        ({"where": "T.high>-100 degC"}, ["warm"]),
        ({"where": ["stop>500mV", "peak_current>1nA"]}, ["warm"]),
        ({"where": "wafer=007 and 4<length<=5"}, ["long"]),
        ({"where": "wafer=7"}, []),
        ({"where": "simulated=no"}, []),
        ({"where": "parameters.points=5"}, ["cold", "warm"]),
        ({"text": "007 MONITOR"}, ["long"]),
        ({"since": "2d", "until": "today"}, ["cold", "warm", "long"]),
        ({"until": date.today() - timedelta(days=2)}, []),
        ({"since": "2999-01-01T12:00"}, []),
        ({"sample": "'; DROP TABLE runs; --"}, []),
    ],
)
def test_runs_are_found_by_what_they_were(wanted, names):
    assert found(**wanted) == names


def test_the_table_has_every_value_with_its_unit():
    table = labrc.find("data")
    assert table["T"][:2].tolist() == pytest.approx([80, 290], abs=0.1) and table["wafer"][2] == "007"
    assert {name: table.attrs["units"][name] for name in ("T", "stop", "mean")} == {"T": "K", "stop": "V", "mean": "A"}
    assert labrc.open_run(table["path"][0]).results["peak_current"] == table["peak_current"][0]
    assert table["started"].is_monotonic_increasing


def test_the_command_prints_a_table_paths_or_json(cli):
    lines = cli("find", "data", "--where", "T<100", "--show", "stop").stdout.splitlines()
    assert len(lines) == 2 and all(word in lines[1] for word in ("(simulated)", " K", "200 mV", "cold.h5"))
    assert cli("find", "data", "--sample", "x2", "--paths").stdout == f"{Path('data/b/c/long.h5')}\n"
    (run,) = json.loads(cli("find", "data", "--procedure", "monitor", "--json").stdout)
    assert Path(run["path"]).exists() and run["meta"] == {"wafer": "007", "length": 5}
    assert json.loads(cli("find", "data", "--sample", "none", "--json").stdout) == []


@pytest.mark.parametrize(
    ("wanted", "message"),
    [
        ({"where": "peak_curent>0"}, "Did you mean 'peak_current'"),
        ({"where": "stop>5 nA"}, "Give a number in V"),
        ({"where": "__import__('os').system('x')"}, "compares a name with a value"),
        ({"since": "31.1.2027"}, "such as 2027-01-31"),
        ({"status": "finish"}, "Did you mean 'finished'"),
    ],
)
def test_a_mistaken_search_is_refused(wanted, message):
    with pytest.raises(Refused, match=message):
        found(**wanted)


def test_only_new_and_changed_files_are_opened_again(opened):
    found()
    opened.clear()
    Path("data/a").rename("data/moved")
    Path("data/b/c/long.h5").unlink()
    labrc.run("monitor", out="data/b/c/long.h5", sample="new", duration=1)
    table = labrc.find("data")
    assert opened == ["long"] and table["sample"].tolist() == ["X[1]", "X[1]", "new"]
    assert all(map(os.path.exists, table["path"]))


def test_a_running_run_is_seen_as_it_is_now():
    with labrc.connect("sim-dnpu", out="data/now.h5"):
        assert found(status="running") == ["now"]
    assert found(status="running") == [] and "now" in found(status="finished")


def test_damaged_files_are_stepped_over_and_a_damaged_index_is_rebuilt(cli):
    Path("data/half.h5").write_bytes(Path("data/a/cold.h5").read_bytes()[:5000])
    Path("data/text.h5").write_text("not a run")
    result = cli("find", "data", "--paths")
    assert len(result.stdout.splitlines()) == 3 and "Stepped over 2 files" in result.stderr
    (file,) = cache_folder().glob("*.sqlite")
    file.write_bytes(b"rubbish" * 1000)
    assert found() == ["cold", "warm", "long"] and file.read_bytes().startswith(b"SQLite")


def test_a_correction_shows_everywhere_and_leaves_the_measured_file_alone(cli):
    before = (path := Path("data/b/c/long.h5")).read_bytes()
    found()
    cli("correct", path, "--sample", "Y2", "--add-note", "probe slipped", "--meta", "wafer=W1", "--meta", "length=")
    (run,) = labrc.correct(path, add_note="twice")
    assert (run.facts["sample"], run.facts["note"], run.meta) == ("Y2", "probe slipped\ntwice", {"wafer": "W1"})
    assert path.read_bytes() == before and found(sample="y2") == found(where="wafer=W1") == ["long"]
    assert "its sample was recorded as 'x2'" in cli("show", path).stdout


def test_corrections_that_were_left_behind_are_pointed_out_and_never_given_to_another_run(cli):
    labrc.correct("data/a/cold.h5", sample="right")
    Path("data/a/cold.h5").rename("data/cold.h5")
    assert "Move it to" in cli("find", "data").stderr
    Path("data/a/warm.h5").rename("data/a/cold.h5")
    assert labrc.open_run("data/a/cold.h5").facts["sample"] == "X[1]"


def test_a_fact_with_a_unit_is_compared_as_a_quantity():
    for name, thick in {"thin": "5nm", "thick": "0.01 um", "other": "3 V"}.items():
        labrc.run("iv-sweep", points=3, sample=name, meta={"thick": thick}, out=f"films/{name}.h5")
    for where, samples in {"thick>7nm": ["thick"], "thick<7nm": ["thin"], "thick=10nm": ["thick"]}.items():
        assert labrc.find("films", where=where)["sample"].tolist() == samples
    with pytest.raises(labrc.Refused, match="thick has a unit"):
        labrc.find("films", where="thick>7")


def test_a_fact_may_be_a_word_in_one_run_and_a_number_in_another():
    labrc.correct("data/a/cold.h5", meta={"wafer": "W12"})
    labrc.correct("data/a/warm.h5", meta={"wafer": 12})
    assert [found(where=f"wafer{test}") for test in ("=W12", "!=W12", "=12")] == [["cold"], ["warm", "long"], ["warm"]]
