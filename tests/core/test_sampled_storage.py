"""Sampled shots in the run file: short ones through the journal, and long ones written once."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import labrc
from labrc.bench import stored_shot
from labrc.runfile import blocks, sample_recorder, writer
from labrc.shot import long_response

COUNT = 9000
PROCEDURE = f"""
import os
import numpy as np
import labrc

class Listen(labrc.Procedure):
    default_bench = "sim-dnpu"

    def plan(self):
        levels = float(os.environ.get("VOLTS", 1.0)) * np.sin(np.arange({COUNT}) / 50)
        self.stimulus = labrc.sampled({{"e0": levels, "e1": 0.3}}, 10e3, "e3", sense={{"e3": labrc.Sense(range=2e-9)}})
        return labrc.Plan(self.stimulus, 3)

    def execute(self):
        total = 0.0
        for self.shot in range(3):
            total += sum(np.nansum(block["e3"]) for block in self.bench.play(self.stimulus, self.see).blocks(1000))
        self.report(total=total)

    def see(self, piece, rows):
        if self.shot == 1 and rows.stop >= 4000 and "DIE" in os.environ:
            np.save("seen.npy", piece.raw["e3"])
            os._exit(9)
"""
LONG = """
from labrc.runfile import blocks, sample_recorder
sample_recorder.WRITTEN_ONCE, blocks._CHUNK_BYTES = 1000, 20_000
"""


@pytest.fixture
def long(monkeypatch):
    """A few thousand samples count as a long shot, of several chunks."""
    monkeypatch.setattr(sample_recorder, "WRITTEN_ONCE", 1000)
    monkeypatch.setattr(blocks, "_CHUNK_BYTES", 20_000)
    for module in (stored_shot, long_response):
        monkeypatch.setattr(module, "IN_MEMORY", 1000)


def stimulus(count=COUNT):
    return labrc.sampled({"e0": np.sin(np.arange(count) / 50)}, 10e3, "e3", sense={"e3": labrc.Sense(range=2e-9)})


def recorded(bench, count=COUNT):
    pieces = []
    response = bench.play(stimulus(count), lambda piece, rows: pieces.append(piece))
    return response, labrc.Response.join(pieces, ["e3"])


def assert_same(response, expected):
    assert len(response) == len(expected)
    np.testing.assert_array_equal(response.raw["e3"][:], expected.raw["e3"][:])
    np.testing.assert_array_equal(response.status["e3"][:], expected.status["e3"][:])
    np.testing.assert_array_equal(response.time[:], expected.time[:])


def test_a_long_response_is_read_from_the_run_file_during_the_run_and_after_it(long):
    with labrc.connect("sim-dnpu", out="run.h5", seed=1) as bench:
        response, expected = recorded(bench)
        assert isinstance(response["e3"], labrc.Signal)
        assert 0 < expected.flags["e3"].sum() == response.flags["e3"].sum() < COUNT
        for live in (response, bench.run.shot(0).response):
            assert_same(live, expected)
        assert Path("run.h5.journal").stat().st_size < 8 * COUNT, "neither levels nor readings are written twice"
    for finished in (response, labrc.open_run("run.h5").shot(0).response):
        assert_same(finished, expected)
        np.testing.assert_array_equal(finished["e3"][2400:2600], expected["e3"][2400:2600])
    with h5py.File("run.h5") as file:
        np.testing.assert_array_equal(file["samples/0/e3"], expected.raw["e3"])
        np.testing.assert_array_equal(file["samples/0/e3.status"], expected.status["e3"])
        np.testing.assert_array_equal(file["samples/0/e0.level"], stimulus()["e0"])
        assert dict(file["samples/0/e3"].attrs) == {"units": "A", "rate": 10e3, "start": expected.time[0]}


def test_with_no_run_file_a_long_response_is_kept_in_temporary_files(long):
    with labrc.open_bench("sim-dnpu") as bench:
        assert_same(*recorded(bench))


def test_the_table_of_samples_spans_shots_and_is_exported(long):
    with labrc.connect("sim-dnpu", out="run.h5") as bench:
        (_, first), (_, second) = recorded(bench, 300), recorded(bench, 3000)
    table = bench.run.table("samples")
    np.testing.assert_array_equal(table.read("e3", 290, 310), np.append(first.raw["e3"][290:], second.raw["e3"][:10]))
    assert (np.diff(table["time"]) > 0).all()
    subprocess.run([sys.executable, "-m", "labrc", "export", "run.h5", "--out", "run.csv"], check=True)
    assert Path("run.csv").read_text().startswith("time (s),shot,shot_time (s),e0.level (V),e3 (A),e3_flag")
    rows = np.loadtxt("run.csv", delimiter=",", skiprows=1)
    np.testing.assert_array_equal(rows, np.column_stack([table[name] for name in table]))


@pytest.mark.parametrize("is_long", [False, True])
def test_a_kill_loses_no_reading_and_the_run_resumes_and_replays(is_long, request, monkeypatch):
    Path("listen.py").write_text(PROCEDURE)
    script = LONG * is_long + "import labrc; labrc.run('listen.py', out='killed.h5', seed=3)"
    assert subprocess.run([sys.executable, "-c", script], env=os.environ | {"DIE": "1"}, check=False).returncode == 9
    if is_long:
        request.getfixturevalue("long")
    whole = labrc.run("listen.py", out="whole.h5", seed=3)
    for repair in (False, True):
        cut = labrc.open_run("killed.h5", repair=repair).shot(-1)
        assert (cut.number, cut.complete, len(cut.response)) == (1, False, 4000)
        np.testing.assert_array_equal(cut.response.raw["e3"][-2000:], np.load("seen.npy"))
        assert cut.response.start == pytest.approx(whole.shot(1).response.start)
    assert sorted(path.name for path in Path().glob("killed*")) == ["killed.h5"]
    resumed = labrc.resume("killed.h5", procedure="listen.py")
    assert resumed.results == whole.results == labrc.replay("whole.h5", procedure="listen.py").results
    assert_same(resumed.shot(2).response, whole.shot(2).response)
    with h5py.File("whole.h5") as file:
        assert "e0.level" not in file["samples/2"], "the levels of a stimulus are stored once"
    monkeypatch.setenv("VOLTS", "0.9")
    with pytest.raises(labrc.Diverged, match="at sample 1, terminal 'e0' was"):
        labrc.replay("whole.h5", procedure="listen.py")


def test_long_samples_are_compared_on_another_bench(long):
    with labrc.connect("sim-dnpu", out="run.h5", sim={"noise": 0}) as bench:
        recorded(bench)
    compared = labrc.replay("run.h5", bench="sim-dnpu", sim={"noise": 0})
    assert (compared.results["rms_difference"], compared.table("comparison").rows) == ({"e3": 0.0}, COUNT)


def test_samples_outlive_another_programs_replacing_the_file(long):
    if sys.platform == "win32":  # which forbids that, but lets the file be touched
        disturb = os.utime
    else:
        disturb = os.unlink
    with labrc.connect("sim-dnpu", out="run.h5") as bench:
        early, before = recorded(bench)
        os.utime("run.h5", (1, 1))
        disturb("run.h5")
        _, after = recorded(bench)
    run = labrc.open_run("run.h5")
    assert run.status == "finished"
    for response, expected in ((early, before), (run.shot(0).response, before), (run.shot(1).response, after)):
        assert_same(response, expected)


def test_samples_that_were_written_over_fail_the_run(long, monkeypatch):
    monkeypatch.setattr(writer, "MIRROR_SECONDS", 1000)
    bench = labrc.connect("sim-dnpu", out="run.h5")
    recorded(bench)
    os.truncate("run.h5", 100_000)
    with pytest.raises(labrc.LabrcError, match=r"wrote over run\.h5 during"):
        bench.close()
    run = labrc.open_run("run.h5")
    assert run.status == "interrupted"
    assert "samples are missing" in run.cause


def test_a_copy_that_lacks_samples_gives_the_part_before_them_and_destroys_nothing(long):
    with labrc.connect("sim-dnpu", out="run.h5") as bench:
        _, expected = recorded(bench, 2000)
        shutil.copy("run.h5", "copy.h5")
        recorded(bench)
        shutil.copy("run.h5.journal", "copy.h5.journal")
    run = labrc.open_run("copy.h5")
    assert (run.status, run.readings) == ("interrupted", 2000)
    assert_same(run.shot(0).response, expected)
    assert len(list(Path().glob("copy.h5*.damaged"))) == 2
