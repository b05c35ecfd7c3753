"""Readings that an instrument still held are added to the run that was cut short, and to no other."""

import json
import shutil
import time
from pathlib import Path

import numpy as np
import pytest
import xarray

import labrc
from labrc import Response, Stimulus
from labrc.runfile.late_readings import add_late_readings
from support.filebox import write_bench
from support.stairs import Stairs

pytestmark = pytest.mark.usefixtures("filebox")


class Unplugs(Stairs):
    def execute(self):
        def unplug(_, rows):
            if rows.stop == 2 and not hasattr(self, "seam"):
                Path("unplugged").touch()

        self.bench.play(Stimulus({"a": 0.5}, read="a"))
        self.record(self.totals, shot=0, current=1.0)
        self.report(total=2.0)
        self.bench.play(Stimulus({"a": [1.0] * 5}, read="a"), unplug if not Path("mended").exists() else None)

    def recover(self):
        self.log(f"{len(self.seam.cut.response)} readings, then a gap of {self.seam.gap}")


@pytest.fixture
def cut():
    with pytest.raises(labrc.InstrumentError):
        labrc.run(Unplugs, bench=write_bench(), out="cut.h5")
    Path("mended").touch()
    Path("unplugged").unlink()
    return labrc.open_run("cut.h5")


def label(run, shot):
    return json.dumps([str(run.path.absolute()), run.facts["id"], shot])


def held(count, name="a"):
    status = np.array([0] * (count - 1) + [2], np.uint8)
    return Response(np.arange(1.0, count + 1), {name: np.arange(1.0, count + 1)}, {name: status})


def test_the_missing_ones_are_added_once_and_all_else_stays(cut):
    before = {name: dict(cut.table(name)) for name in ("totals", "steps", "log")}
    facts = dict(cut.facts)
    assert add_late_readings(label(cut, 1), 1, held(3)) == 2
    assert add_late_readings(label(cut, 1), 1, held(3)) == 0
    run = labrc.open_run("cut.h5")
    assert run.facts | {"json_attributes": ""} == facts | {"json_attributes": ""} and run.events[-1].details == {
        "count": 2
    }
    np.testing.assert_equal({name: dict(run.table(name)) for name in before}, before)
    response = run.shot(1).response
    assert response.raw["a"].tolist() == [1e-6, 1e-6, 2.0, 3.0] and response.in_compliance["a"][-1]
    with xarray.open_dataset("cut.h5", group="readings", engine="h5netcdf") as readings:
        assert readings["a"].size == 5
    time.sleep(0.01)
    resumed = labrc.resume("cut.h5", procedure=Unplugs, bench="box.toml")
    assert any(text.startswith("4 readings, then a gap of") for text in resumed.table("log")["text"])


def test_a_killed_run_gets_them_too():
    def as_after_a_kill(_, rows):
        if rows.stop == 2:
            shutil.copy("live.h5.journal", "killed.h5.journal")

    with labrc.connect(write_bench(), out="live.h5") as bench:
        bench.play(Stimulus({"a": [1.0] * 5}, read="a"), as_after_a_kill)
    assert add_late_readings(label(labrc.open_run("killed.h5", repair=False), 0), 0, held(4)) == 2
    run = labrc.open_run("killed.h5")
    assert run.status == "interrupted" and run.shot(0).response.raw["a"].tolist() == [1e-6, 1e-6, 3.0, 4.0]


def test_they_are_not_counted_to_the_shot_before_a_killed_one():
    with labrc.connect(write_bench(), out="live.h5") as bench:
        bench.read("a")
        bench.play(
            Stimulus({"a": [1.0] * 5}, read="a"),
            lambda _, rows: rows.stop == 2 and shutil.copy("live.h5.journal", "killed.h5.journal"),
        )
    assert add_late_readings(label(labrc.open_run("killed.h5", repair=False), 1), 0, held(4)) == 2
    assert [len(shot.response) for shot in labrc.open_run("killed.h5").iter_shots()] == [1, 4]


@pytest.mark.parametrize(("shot", "first", "run_id"), [(0, 0, None), (1, 3, None), (1, 0, "another")])
def test_readings_that_do_not_follow_on_are_left_out(cut, shot, first, run_id):
    before = Path("cut.h5").read_bytes()
    named = label(cut, shot).replace(cut.facts["id"], run_id or cut.facts["id"])
    assert add_late_readings(named, first, held(4)) == 0 and Path("cut.h5").read_bytes() == before


def test_a_resume_is_told_how_long_the_break_was(cut, monkeypatch):
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 3600)
    resumed = labrc.resume("cut.h5", procedure=Unplugs, bench="box.toml")
    (seam,) = [event for event in resumed.events if event.kind == "seam"]
    assert 3600 < seam.details["gap"] < 3700
    again = labrc.replay(resumed.path, procedure=Unplugs)
    assert again.table("log")["text"][-1] == f"2 readings, then a gap of {seam.details['gap']}"


def test_the_dry_run_and_hold_say_what_a_dead_pc_leaves_on(cli, caplog):
    assert "would end the level on a" in cli("run", "iv-sweep", "--bench", write_bench(), "--dry-run").output
    assert "PC dies" not in cli("run", "iv-sweep", "--dry-run").output
    with labrc.open_bench("box.toml") as bench:
        bench.hold(a=1.0)
        bench.hold(a=2.0)
    assert caplog.text.count("If the whole PC dies") == 1
