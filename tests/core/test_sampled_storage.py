"""Sampled shots in the run file: short ones through the journal, and long ones written once."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import h5py
import numpy as np
import pytest

import labrc
from labrc.bench import stored_shot
from labrc.runfile import blocks, sample_recorder, writer
from labrc.runfile.late_readings import add_late_readings
from labrc.shot import long_response
from labrc.shot.signals import _Constant

COUNT = 40_000
BENCH = """
[device]
model = "rc"
noise = 0.01
[instruments.daq]
driver = "simulated"
[terminals]
source = { drive = true, range = [-2.0, 2.0], slew = 1e4 }
load = { read = true, quantity = "voltage" }
"""
PROCEDURE = f"""
import os
import numpy as np
import labrc

class Listen(labrc.Procedure):
    default_bench = "rc.toml"

    def plan(self):
        levels = float(os.environ.get("VOLTS", 1.0)) * np.sin(np.arange({COUNT}) / 50)
        self.stimulus = labrc.sampled({{"source": levels}}, 10e3, "load", sense={{"load": labrc.Sense(range=0.5)}})
        return labrc.Plan(self.stimulus, 3)

    def execute(self):
        total = 0.0
        for self.shot in range(3):
            total += sum(np.nansum(block["load"]) for block in self.bench.play(self.stimulus, self.see).blocks(1000))
        self.report(total=total)

    def see(self, piece, rows):
        if self.shot == 1 and rows.start and "DIE" in os.environ:
            np.save("seen.npy", piece.raw["load"])
            os._exit(9)
"""
LONG = """
from labrc.runfile import blocks, sample_recorder
sample_recorder.WRITTEN_ONCE, blocks._CHUNK_BYTES = 1000, 20_000
"""


@pytest.fixture(autouse=True)
def bench_file():
    Path("rc.toml").write_text(BENCH)


@pytest.fixture
def long(monkeypatch):
    """A few thousand samples count as a long shot, of several chunks."""
    monkeypatch.setattr(sample_recorder, "WRITTEN_ONCE", 1000)
    monkeypatch.setattr(blocks, "_CHUNK_BYTES", 20_000)
    for module in (stored_shot, long_response):
        monkeypatch.setattr(module, "IN_MEMORY", 1000)


def stimulus(count=COUNT):
    return labrc.sampled(
        {"source": np.sin(np.arange(count) / 50)}, 10e3, "load", sense={"load": labrc.Sense(range=0.5)}
    )


def recorded(bench, count=COUNT):
    pieces = []
    response = bench.play(stimulus(count), lambda piece, rows: pieces.append(piece))
    return response, labrc.Response.join(pieces, ["load"])


def assert_same(response, expected):
    assert len(response) == len(expected)
    np.testing.assert_array_equal(response.raw["load"][:], expected.raw["load"][:])
    np.testing.assert_array_equal(response.status["load"][:], expected.status["load"][:])
    np.testing.assert_array_equal(response.time[:], expected.time[:])


def test_a_long_response_is_read_from_the_run_file_during_the_run_and_after_it(long):
    with labrc.connect("rc.toml", out="run.h5", seed=1) as bench:
        response, expected = recorded(bench)
        assert isinstance(response["load"], labrc.Signal)
        assert 0 < expected.flags["load"].sum() == response.flags["load"].sum() < COUNT
        for live in (response, bench.run.shot(0).response):
            assert_same(live, expected)
        assert Path("run.h5.journal").stat().st_size < 4 * COUNT, "neither levels nor readings are written twice"
    for finished in (response, labrc.open_run("run.h5").shot(0).response):
        assert_same(finished, expected)
        np.testing.assert_array_equal(finished["load"][2400:2600], expected["load"][2400:2600])
    with h5py.File("run.h5") as file:
        np.testing.assert_array_equal(file["samples/0/load"], expected.raw["load"])
        np.testing.assert_array_equal(file["samples/0/load.status"], expected.status["load"])
        np.testing.assert_array_equal(file["samples/0/source.level"], stimulus()["source"])
        assert dict(file["samples/0/load"].attrs) == {"units": "V", "rate": 10e3, "start": expected.time[0]}


def test_with_no_run_file_a_long_response_is_kept_in_temporary_files(long):
    with labrc.open_bench("rc.toml") as bench:
        assert_same(*recorded(bench))


def test_the_table_of_samples_spans_shots_and_is_exported(long):
    with labrc.connect("rc.toml", out="run.h5") as bench:
        (_, first), (_, second) = recorded(bench, 300), recorded(bench, 3000)
    table = bench.run.table("samples")
    np.testing.assert_array_equal(
        table.read("load", 290, 310), np.append(first.raw["load"][290:], second.raw["load"][:10])
    )
    assert (np.diff(table["time"]) > 0).all()
    subprocess.run([sys.executable, "-m", "labrc", "export", "run.h5", "--out", "run.csv"], check=True)
    assert Path("run.csv").read_text().startswith("time (s),shot,shot_time (s),source.level (V),load (V),load_flag")
    rows = np.loadtxt("run.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(rows, np.column_stack([table[name] for name in table]))


@pytest.mark.parametrize(("is_long", "copied_every"), [(False, 1.0), (True, 1.0), (True, 1000)])
def test_a_kill_loses_no_reading_and_the_run_resumes_and_replays(is_long, copied_every, request, monkeypatch):
    """With 1000 s between two copies from the journal, the file has nothing but samples when the kill comes."""
    Path("listen.py").write_text(PROCEDURE)
    script = LONG * is_long + f"from labrc.runfile import writer; writer.MIRROR_SECONDS = {copied_every}\n"
    script += "import labrc; labrc.run('listen.py', out='killed.h5', seed=3)"
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"DIE": "1"}, check=False).returncode == 9
    if is_long:
        request.getfixturevalue("long")
    whole = labrc.run("listen.py", out="whole.h5", seed=3)
    for repair in (False, True):
        cut = labrc.open_run("killed.h5", repair=repair).shot(-1)
        assert (cut.number, cut.complete, len(cut.response)) == (1, False, 32768)
        np.testing.assert_array_equal(cut.response.raw["load"][16384:], np.load("seen.npy"))
        assert cut.response.start == pytest.approx(whole.shot(1).response.start)
    assert sorted(path.name for path in Path().glob("killed*")) == ["killed.h5"]
    resumed = labrc.resume("killed.h5", procedure="listen.py")
    assert resumed.results == whole.results == labrc.replay("whole.h5", procedure="listen.py").results
    assert_same(resumed.shot(2).response, whole.shot(2).response)
    with h5py.File("whole.h5") as file:
        assert "source.level" not in file["samples/2"], "the levels of a stimulus are stored once"
    monkeypatch.setenv("VOLTS", "0.9")
    with pytest.raises(labrc.Diverged, match="at sample 1, terminal 'source' was"):
        labrc.replay("whole.h5", procedure="listen.py")


def test_long_samples_are_compared_on_another_bench(long):
    with labrc.connect("rc.toml", out="run.h5", sim={"noise": 0}) as bench:
        recorded(bench)
    compared = labrc.replay("run.h5", bench="rc.toml", sim={"noise": 0})
    assert (compared.results["rms_difference"], compared.table("comparison").rows) == ({"load": 0.0}, COUNT)


def test_samples_outlive_another_programs_replacing_the_file(long):
    with labrc.connect("rc.toml", out="run.h5") as bench:
        early, before = recorded(bench)
        os.utime("run.h5", (1, 1))
        with suppress(PermissionError):  # Windows forbids it
            Path("run.h5").unlink()
        _, after = recorded(bench)
    run = labrc.open_run("run.h5")
    assert run.status == "finished"
    for response, expected in ((early, before), (run.shot(0).response, before), (run.shot(1).response, after)):
        assert_same(response, expected)


def test_samples_that_were_written_over_fail_the_run(long, monkeypatch):
    monkeypatch.setattr(writer, "MIRROR_SECONDS", 1000)
    bench = labrc.connect("rc.toml", out="run.h5")
    recorded(bench)
    os.truncate("run.h5", 100_000)
    with pytest.raises(labrc.LabrcError, match=r"wrote over run\.h5 during"):
        bench.close()
    run = labrc.open_run("run.h5")
    assert run.status == "interrupted"
    assert "samples are missing" in run.cause


def test_a_copy_that_lacks_samples_gives_the_part_before_them_and_destroys_nothing(long):
    with labrc.connect("rc.toml", out="run.h5") as bench:
        _, expected = recorded(bench, 2000)
        shutil.copy("run.h5", "copy.h5")
        recorded(bench)
        shutil.copy("run.h5.journal", "copy.h5.journal")
    run = labrc.open_run("copy.h5")
    assert (run.status, run.readings) == ("interrupted", 2000)
    assert_same(run.shot(0).response, expected)
    assert len(list(Path().glob("copy.h5*.damaged"))) == 2


def test_samples_that_an_instrument_still_held_are_added_to_the_cut_shot(long):
    def fail(piece, rows):
        raise labrc.InstrumentError("The link is lost.")

    with suppress(labrc.InstrumentError), labrc.connect("rc.toml", out="run.h5") as bench:
        _, whole = recorded(bench, 2000)
        bench.play(stimulus(), fail)
    before = bench.run.shot(1).response.rows(slice(None))
    held = labrc.Response(np.arange(5.0), {"load": np.arange(5.0)}, {"load": np.array([0, 0, 0, 0, 2], np.uint8)})
    label = json.dumps([str(Path("run.h5").absolute()), bench.run.facts["id"], 1])
    assert add_late_readings(label, len(before) - 2, held) == 3
    assert_same(bench.run.shot(0).response, whole)
    after = bench.run.shot(1).response
    assert_same(after.rows(slice(-3)), before)
    assert (after.raw["load"][-3:].tolist(), after.in_compliance["load"][-2:].tolist()) == ([2, 3, 4], [False, True])


def test_a_stop_is_heard_while_long_levels_are_being_stored():
    control, checked = labrc.bench.Control(), []

    def levels(first, stop):
        if checked:
            control.stop()
        return np.zeros(stop - first)

    checked.append(labrc.sampled({"source": labrc.Signal(levels, 5_000_000)}, 10e3, "load"))
    with labrc.connect("rc.toml", out="run.h5", control=control) as bench, pytest.raises(labrc.Aborted):
        bench.play(checked[0])
    assert not bench.applied
    assert Path("run.h5").stat().st_size < 5e6


def test_a_constant_column_of_bytes_can_be_summed():
    assert _Constant(np.uint8(2), 10**7).sum() == 2 * 10**7
