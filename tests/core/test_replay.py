import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

import labrc
from support import stairs
from support.runs import assert_same_run
from support.stairs import Stairs
from support.tracer import read_trace, write_bench

pytestmark = pytest.mark.usefixtures("tracer")


def edited(old, new):
    source = Path(stairs.__file__).read_text()
    assert old in source
    Path("edited.py").write_text(source.replace(old, new))
    return "edited.py"


def broken_run(driver="tracer", mishap="bug", **settings):
    with pytest.raises((ZeroDivisionError, labrc.InstrumentError)):
        labrc.run(Stairs, bench=write_bench(driver=driver, **settings), out="old.h5", seed=1, mishap=mishap)
    Path("mended").touch()
    Path("box.trace").unlink()


def test_a_replay_touches_no_instrument_and_asks_nobody():
    run = labrc.run(Stairs, bench=write_bench(), mishap="ask", ask=lambda _: "done")
    Path("box.trace").unlink()
    again = labrc.replay(run.path, procedure=Stairs)
    assert_same_run(run, again)
    assert again.results["answer"] == "done"
    assert again.facts["source"]["id"] == run.facts["id"]
    assert not len(read_trace())


def test_an_analysis_parameter_can_change(cli):
    run = labrc.run(Stairs, bench=write_bench(), out="run.h5")
    printed = cli("replay", "run.h5", "--procedure", stairs.__file__, "--gain", 2, "--out", "new.h5").stdout
    assert "total was" in printed
    assert labrc.open_run("new.h5").results["total"] == 2 * run.results["total"]


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (
            "uniform(1.0, 1.5, 3) + [0, 0.25 * (shot == 2), 0]",
            "Shot 2 differs from the recording: at step 1, terminal 'a'",
        ),
        ("uniform(1.0, 1.5, 3)[: 3 - (shot == 3)]", "Shot 3 differs from the recording: it had 3 steps"),
    ],
)
def test_one_changed_line_names_the_shot(cli, new, words):
    labrc.run(Stairs, bench=write_bench(), out="run.h5")
    assert words in cli("replay", "run.h5", "--procedure", edited("uniform(1.0, 1.5, 3)", new), status=1).stderr


@pytest.mark.parametrize(("shots", "words"), [(3, "asks for nothing more"), (5, "recording has ended")])
def test_fewer_or_more_shots_diverge(shots, words):
    run = labrc.run(Stairs, bench=write_bench())
    with pytest.raises(labrc.Diverged, match=words):
        labrc.replay(run.path, procedure=Stairs, shots=shots)


def test_a_run_file_never_names_the_code_to_run(cli):
    Path("trap.py").write_text("open('sprung', 'w')")
    labrc.run(Stairs, bench=write_bench(), out="run.h5")
    assert "--procedure" in cli("replay", "run.h5", status=2).stderr
    with h5py.File("run.h5", "r+") as file:
        file.attrs["origin"] = '{"installed": "trap.py", "class": "X", "file": "trap.py", "sha256": null}'
        file.attrs.update(procedure="trap.py", status="failed")
    for command in ("replay", "resume"):
        cli(command, "run.h5", status=2)
    assert not Path("sprung").exists()


def test_a_replay_needs_neither_the_driver_nor_the_input_file():
    class Reads(Stairs):
        def prepare(self):
            self.gain = float(self.load("gain.txt"))

    Path("gain.txt").write_text("3")
    run = labrc.run(Reads, bench=write_bench())
    Path("gain.txt").unlink()
    del labrc.registry.entries("instruments")["tracer"]
    assert labrc.replay(run.path, procedure=Reads).results == run.results


def test_recorded_stimuli_on_another_bench(cli):
    run = labrc.run("iv-sweep", out="run.h5", sim={"noise": 0})
    same = labrc.replay(run.path, bench="sim-dnpu", sim={"noise": 0})
    other = labrc.replay(run.path, bench="sim-dnpu", sim={"noise": 0, "seed": 5})
    assert same.results["rms_difference"] == {"e3": 0}
    difference = other.shot(0).response["e3"] - run.shot(0).response["e3"]
    assert other.results["rms_difference"]["e3"] == pytest.approx(np.sqrt(np.mean(difference**2)))
    narrow = labrc.registry.read_toml("benches", "sim-dnpu").replace("[-1.1, 1.1]", "[-0.5, 0.5]")
    Path("narrow.toml").write_text(narrow)
    assert "outside the range" in cli("replay", "run.h5", "--bench", "narrow.toml", "--out", "no.h5", status=2).stderr
    assert not Path("no.h5").exists()


def test_a_failed_run_resumes_and_the_old_file_stays():
    broken_run()
    before = Path("old.h5").read_bytes()
    assert_same_run(
        labrc.resume("old.h5", procedure=Stairs), labrc.run(Stairs, bench="bench.toml", seed=1, mishap="bug")
    )
    assert Path("old.h5").read_bytes() == before


def test_resume_refuses_what_has_changed(cli):
    broken_run()
    resume = ("resume", "old.h5", "--out", "new.h5", "--procedure")
    write_bench("other.toml", limits="max_away = 5")
    assert "max_away: was not set, now 5" in cli(*resume, stairs.__file__, "--bench", "other.toml", status=2).stderr
    changed = edited("uniform(1.0, 1.5, 3)", "uniform(1.0, 1.4, 3)")
    assert "uniform(1.0, 1.4, 3)" in cli(*resume, changed, status=2).stderr
    assert "Shot 0 differs" in cli(*resume, changed, "--changed-procedure", status=2).stderr
    assert not list(Path().glob("new*"))
    cli(*resume, edited("import time\n", "import time  # only a comment\n"))
    assert "is finished" in cli("resume", "new.h5", status=2).stderr


class Careful(Stairs):
    def go_wrong(self):
        self.bench.play(self.stimulus([1.0, 1.75, 1.0]))

    def recover(self):
        self.bench.play(self.stimulus([0.4]))
        if Path("drifted").exists() and not self.seam.insist:
            raise labrc.Refused("The device has drifted.")
        self.report(last=self.seam.last.number, cut=len(self.seam.cut.response))


def test_hardware_resumes_with_a_seam_and_measures_nothing_twice(monkeypatch):
    with pytest.raises(labrc.InstrumentError):
        labrc.run(Careful, bench=write_bench(driver="hardware", settings="fail_at_level = 1.75"), out="old.h5")
    Path("box.trace").unlink()
    with pytest.raises(labrc.Refused, match="only --bench reaches"):
        labrc.resume("old.h5", procedure=Careful)
    from support.tracer import Hardware

    play = Hardware.play

    def with_the_cable_back(self, track):
        self.settings = Hardware.Settings()
        return play(self, track)

    monkeypatch.setattr(Hardware, "play", with_the_cable_back)
    with monkeypatch.context() as patch, pytest.raises(labrc.Refused, match="had the model 'tracer'"):
        opened = Hardware.open
        patch.setattr(Hardware, "open", lambda self, terminals: opened(self, terminals) | {"model": "other"})
        labrc.resume("old.h5", procedure=Careful, bench="bench.toml")
    Path("drifted").touch()
    with pytest.raises(labrc.Refused, match="drifted"):
        labrc.resume("old.h5", procedure=Careful, bench="bench.toml", out="refused.h5")
    run = labrc.resume("refused.h5", procedure=Careful, bench="bench.toml", insist=True)
    assert [shot.complete for shot in run.iter_shots()] == [True, True, False, True, True, True, True, True]
    assert (run.results["last"], run.results["cut"]) == (1, 1)
    assert [(event.shot, event.kind) for event in run.events] == [
        (2, "notes"),
        (3, "seam"),
        (4, "seam"),
        (5, "recovered"),
    ]
    assert len(read_trace()) == 2 * 2 + 3 * 4  # two recoveries and three shots, each with its return to rest
    assert (np.diff(run.table("shots")["start"]) > 0).all()
    assert_same_run(run, labrc.replay(run.path, procedure=Careful))


def test_a_crash_during_a_resume_loses_nothing(monkeypatch):
    broken_run()

    def crash(self, table, **_):
        shutil.copy("new.h5.journal", "crashed.h5.journal")
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Stairs, "record", crash)
        labrc.resume("old.h5", procedure=Stairs, out="new.h5")
    assert labrc.open_run("crashed.h5").shots == 1
    run = labrc.resume("crashed.h5", procedure=Stairs)
    assert (run.shots, Path(run.facts["source"]["path"]).name) == (4, "old.h5")


def test_a_divergence_cannot_be_swallowed():
    class Swallows(Stairs):
        def execute(self):
            with pytest.raises(labrc.Diverged):
                super().execute()

    run = labrc.run(Stairs, bench=write_bench())
    with pytest.raises(labrc.Diverged):
        labrc.replay(run.path, procedure=Swallows, shots=5)


def test_a_change_in_what_is_recorded_is_found(monkeypatch):
    broken_run()
    record = Stairs.record
    monkeypatch.setattr(
        Stairs, "record", lambda self, table, shot, current: record(self, table, shot=shot, current=-current)
    )
    with pytest.raises(labrc.Refused, match="column 'current' of table 'totals'"):
        labrc.resume("old.h5", procedure=Stairs)


def test_a_limit_of_the_recorded_wiring_is_not_dodged_through_another():
    run = labrc.run("iv-sweep")
    wiring = "[wirings.direct]"
    before, after = labrc.registry.read_toml("benches", "sim-dnpu").split(wiring)
    narrow = after.replace("e0 = { drive = true", "e0 = { range = [-0.5, 0.5], drive = true", 1)
    Path("narrow.toml").write_text(before + wiring + narrow)
    with pytest.raises(labrc.Refused, match="outside the range"):
        labrc.replay(run.path, bench="narrow.toml")
