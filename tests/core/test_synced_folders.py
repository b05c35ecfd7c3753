"""What backup and sync programs, and people who tidy up, do to a run: afterwards, and while it is going."""

import json
import os
import shutil
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import labrc
from labrc.procedure.remote_control import send_command
from labrc.runfile import writer as writer_module
from labrc.runfile.contents import RunContents
from labrc.runfile.writer import RunWriter
from support.processes import wait_for
from support.runs import assert_same_run
from support.stairs import Stairs
from support.tracer import read_trace, write_bench

pytestmark = pytest.mark.usefixtures("tracer")
RUN, JOURNAL, LOCK, CONTROL = (Path(f"data/run.h5{end}") for end in ("", ".journal", ".lock", ".control"))


@pytest.fixture
def copies(monkeypatch):
    """The bytes of a run's file and journal after 200 rows, after 400, and at its end with 500."""
    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 3600)
    writer = RunWriter(RUN, {"procedure": "test"})
    table, files, journals = writer.table("tables/t", {"x": ""}), {}, {}
    for stage, rows in (("early", range(200)), ("late", range(200, 400)), ("final", range(400, 500))):
        for row in rows:
            table.append({"x": float(row)})
        while writer._reader.read_into(stretch := RunContents()):
            writer._file.absorb(stretch)
        files[stage], journals[stage] = RUN.read_bytes(), JOURNAL.read_bytes()
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", lambda *_, **__: None)  # which keeps the journal
        writer.close("finished")
    files["final"], journals["final"] = RUN.read_bytes(), JOURNAL.read_bytes()
    shutil.rmtree("data")
    Path("data").mkdir()
    half = len(files["final"]) // 2
    files |= {"half": files["final"][:half], "reserved": files["final"][:half] + bytes(half), "empty": b""}
    journals["half"] = journals["final"][: len(journals["early"])]
    journals["reserved"] = journals["half"].ljust(len(journals["final"]), b"\0")
    return files, journals | {"empty": b"", "text": b"not a journal" * 1000}


IN_FILE = {"early": 200, "late": 400, "final": 500, "half": 0, "reserved": 0, "empty": 0}
IN_JOURNAL = IN_FILE | {"half": 200, "reserved": 200, "text": 0}


def test_every_pair_shows_all_that_it_holds_and_keeps_it(copies):
    files, journals = copies
    for file, journal in [(f, j) for f in files for j in journals]:
        RUN.write_bytes(files[file])
        JOURNAL.write_bytes(journals[journal])
        LOCK.touch()
        CONTROL.write_text('["stop", ""]\n')
        rows = max(IN_FILE[file], IN_JOURNAL[journal])
        for repair in (False, True, True):
            if not rows:
                with pytest.raises(labrc.Refused):
                    labrc.open_run(RUN, repair=repair)
                continue
            run = labrc.open_run(RUN, repair=repair)
            assert run.table("t")["x"].tolist() == list(range(rows)), (file, journal)
            assert run.status == ("finished" if rows == 500 else "interrupted"), (file, journal)
        if file == "final" or IN_FILE[file] > IN_JOURNAL[journal] or (file in ("half", "reserved") and rows < 500):
            assert RUN.read_bytes() == files[file], (file, journal)


def test_a_copy_that_was_repaired_early_takes_the_later_journal(copies):
    for stage, rows in (("early", 200), ("late", 400), ("early", 400), ("final", 500)):
        JOURNAL.write_bytes(copies[1][stage])
        assert labrc.open_run(RUN).table("t").rows == rows
        with h5py.File(RUN) as file:
            assert len(file["tables/t/x"]) == rows


def test_a_journal_replaces_no_file_of_another_kind(copies):
    with h5py.File(RUN, "w") as file:
        file["theirs"] = [1, 2]
    JOURNAL.write_bytes(copies[1]["final"])
    theirs = RUN.read_bytes()
    assert labrc.open_run(RUN).table("t").rows == 500
    assert RUN.read_bytes() == theirs
    for number, kept in enumerate(("run.h5.damaged", "run.h5-2.damaged")):
        RUN.write_text(f"notes {number}")
        JOURNAL.write_bytes(copies[1]["final"])
        assert labrc.open_run(RUN).table("t").rows == 500
        assert Path("data", kept).read_text() == f"notes {number}"


def test_a_read_only_copy_is_not_taken_for_a_running_one(copies, monkeypatch):
    def denied(*_, **__):
        raise PermissionError(13, "Permission denied")

    RUN.write_bytes(copies[0]["final"])
    JOURNAL.write_bytes(copies[1]["early"])
    LOCK.touch()
    monkeypatch.setattr("filelock.FileLock.acquire", denied)
    run = labrc.open_run(RUN)
    assert (run.status, run.table("t").rows) == ("finished", 500)


def meddled(meddle, **settings):
    """A run of four shots, with `meddle` called after two."""

    class Meddled(Stairs):
        def go_wrong(self):
            meddle(self)

    return labrc.run(Meddled, bench=write_bench(), out=RUN, seed=1, **settings)


def test_no_command_rebuilds_a_finished_run_from_an_old_journal(cli):
    run = meddled(lambda _: shutil.copy(JOURNAL, "old"))
    shutil.copy("old", JOURNAL)
    before = RUN.read_bytes()
    assert json.loads(cli("show", RUN, "--json").stdout)["readings"] == run.readings == 12
    assert len(cli("export", RUN).stdout.splitlines()) == 5
    assert "is finished" in cli("resume", RUN, status=2).stderr
    assert_same_run(run, labrc.replay(RUN, procedure=Stairs))
    assert RUN.read_bytes() == before


def replace_by_copy(path):
    shutil.copy(path, "copy")
    Path("copy").replace(path)


def delete_everything_and_look():
    for path in (LOCK, JOURNAL):
        path.unlink()
    assert labrc.open_run(RUN).status == "running"


def delete_the_lock_and_look():
    LOCK.unlink()
    assert labrc.open_run(RUN).status == "running"


def repair_from_another_computer():
    LOCK.unlink()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABRC_HOME", str(Path("elsewhere").absolute()))
        labrc.open_run(RUN)


MEDDLING = {
    "journal replaced": lambda: replace_by_copy(JOURNAL),
    "journal deleted": JOURNAL.unlink,
    "journal moved": lambda: JOURNAL.rename("elsewhere"),
    "file replaced": lambda: replace_by_copy(RUN),
    "file deleted": RUN.unlink,
    "file emptied": lambda: RUN.write_bytes(b""),
    "lock replaced": lambda: replace_by_copy(LOCK),
    "lock deleted": delete_the_lock_and_look,
    "repaired": repair_from_another_computer,
    "folder deleted": lambda: shutil.rmtree("data"),
    "folder renamed": lambda: Path("data").rename("renamed"),
}


@contextmanager
def unless_windows_forbids():
    """It protects open files by itself."""
    try:
        yield
    except PermissionError:
        assert sys.platform == "win32"


@pytest.mark.parametrize("period", [0.01, 3600])
@pytest.mark.parametrize("how", MEDDLING)
def test_a_run_keeps_everything(monkeypatch, how, period):
    def meddle(_):
        time.sleep(0.03)
        with unless_windows_forbids():
            MEDDLING[how]()
        time.sleep(0.06)

    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", period)
    run = meddled(meddle)
    assert run.status == "finished"
    assert_same_run(run, labrc.run(Stairs, bench="bench.toml", seed=1))
    assert [path.name for path in run.path.parent.iterdir()] == ["run.h5"]
    if sys.platform == "linux":
        assert run.path.parent.name == ("renamed" if how == "folder renamed" else "data")


def test_a_deleted_journal_is_put_back_for_readers_and_for_a_crash(monkeypatch):
    def meddle(procedure):
        with unless_windows_forbids():
            delete_everything_and_look()
        procedure.bench.play(procedure.stimulus([1.0]))
        shutil.copy(JOURNAL, "crashed.h5.journal")

    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 0.05)
    meddled(meddle)
    assert labrc.open_run("crashed.h5").readings == 7


def test_a_run_gives_way_to_another_that_took_its_name():
    other = labrc.run("monitor", out="other.h5").path.read_bytes()

    def meddle(_):
        Path("copy").write_bytes(other)
        try:
            Path("copy").replace(RUN)
        except PermissionError:
            RUN.write_bytes(other)

    run = meddled(meddle)
    assert (run.status, run.readings, run.path.name) == ("finished", 12, "run-2.h5")
    assert RUN.read_bytes() == other


@pytest.mark.parametrize(("period", "file_too"), [(0.01, True), (3600, True), (3600, False)])
def test_an_older_copy_written_over_the_journal_fails_the_run_with_that_cause(monkeypatch, period, file_too):
    def meddle(procedure):
        old = JOURNAL.read_bytes()
        procedure.bench.play(procedure.stimulus([1.0]))
        JOURNAL.write_bytes(old)
        if file_too:
            RUN.write_bytes(b"")
        time.sleep(0.1)

    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", period)
    with pytest.raises(labrc.LabrcError, match="wrote over"):
        meddled(meddle)
    run = labrc.open_run(RUN)
    assert run.status != "finished"
    assert "wrote over" in run.cause
    assert (run.shots, run.readings) == (2, 6)
    assert read_trace()[-1, 1] == 0.2


@pytest.mark.parametrize("how", ["deleted", "replaced", "folder renamed"])
def test_stop_gets_through_whatever_became_of_the_control_file(monkeypatch, how):
    def meddle(_):
        with unless_windows_forbids():
            ({"deleted": CONTROL.unlink, "replaced": lambda: replace_by_copy(CONTROL)} | MEDDLING)[how]()
        wait_for(lambda: send_command(RUN, "stop"), seconds=10)
        wait_for(lambda: False, seconds=10)

    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 0.01)
    with pytest.raises(KeyboardInterrupt, match="operator"):
        meddled(meddle)


def test_a_reader_follows_a_run_into_its_renamed_folder():
    readers = []

    def meddle(_):
        readers.append(labrc.open_run(RUN))
        with unless_windows_forbids():
            Path("data").rename("renamed")

    meddled(meddle)
    assert readers[0].refresh()
    assert (readers[0].status, readers[0].readings) == ("finished", 12)


def test_a_file_copied_in_its_first_shot_gives_that_shot(monkeypatch):
    class Copied(Stairs):
        def execute(self):
            def copy(*_):
                writer = self._open_recording.writer
                writer._mirror_up_to(writer._journal.size)
                shutil.copy(RUN, "copy.h5")

            self.bench.play(self.stimulus([1.0]), copy)

    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 3600)
    labrc.run(Copied, bench=write_bench(), out=RUN)
    run = labrc.open_run("copy.h5")
    assert (run.status, run.shot(0).complete) == ("interrupted", False)
    np.testing.assert_array_equal(run.shot(0).response["a"], [1e-6])


@pytest.mark.parametrize(
    "command", [["show"], ["export"], ["score"], ["replay"], ["resume"], ["fit", "--out", "t.toml"]]
)
def test_what_is_no_run_is_refused_by_every_command(cli, command):
    Path("folder.h5").mkdir()
    Path("empty.h5").touch()
    Path("text.csv").write_text("a,b\n1,2\n")
    Path("lone.h5.journal").write_bytes(b"labrc journal 1\n")
    with h5py.File("odd.h5", "w") as file:
        file.attrs["labrc_format"] = "one"
    for name in (".", "", "..", os.sep, "folder.h5"):
        assert "folder" in cli(*command, name, status=2).stderr
    for name in ("empty.h5", "text.csv", "odd.h5", "lone.h5", "lone.h5.journal", "text.csv/run.h5", "no/run.h5"):
        assert cli(*command, name, status=2).stderr.startswith("labrc: ")


@pytest.mark.parametrize("mirrored", [True, False])
def test_a_file_emptied_just_before_a_write_that_restores_its_length_is_rebuilt(monkeypatch, mirrored):
    monkeypatch.setattr(writer_module, "MIRROR_SECONDS", 3600)
    writer = RunWriter(RUN, {"procedure": "test"})
    writer.table("tables/t", {"x": ""}).append({"x": np.arange(500.0)})
    if mirrored:
        writer._mirror_up_to(writer._journal.size)
    assert any(RUN.read_bytes()[:16])
    raw, check = writer._file._raw, writer._file._raw._check_contents
    with monkeypatch.context() as patch:
        patch.setattr(raw, "_check_contents", lambda: (check(), RUN.write_bytes(b"")))
        raw.truncate(RUN.stat().st_size)
    raw.note_write()
    writer.close("finished")
    assert labrc.open_run(RUN).table("t")["x"].tolist() == list(range(500))
