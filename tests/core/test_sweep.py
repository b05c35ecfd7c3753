import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import psutil
import pytest

import labrc
from labrc import registry
from labrc.batch.sweeps.gather import _means
from support.processes import started, wait_for

PROBE = '''
import os, pathlib, time
from pymeasure.experiment import FloatParameter, Parameter
import labrc

HERE = pathlib.Path(__file__).parent


class Probe(labrc.Procedure):
    """A point misbehaves while a file beside this one tells it to."""

    volts = FloatParameter("Level", units="V", default=0.1)
    label = Parameter("Label", default="a")
    default_bench = "sim-dnpu"
    results = (labrc.Result("current", "A"), labrc.Result("draws"), labrc.Result("word"))

    def plan(self):
        return labrc.Plan(labrc.plateaus({self.bench.driven[0]: [self.volts]}, read=self.bench.readable[0]))

    def execute(self):
        current = self.bench.play(self.plan().parts[0].stimulus).matrix()[0, 0]
        if (HERE / f"fail{self.volts}").exists():
            raise RuntimeError("told to fail")
        if (HERE / f"die{self.volts}").exists():
            os._exit(3)
        if (wait := HERE / f"wait{self.volts}").exists():
            wait.unlink()
            (HERE / "pid").write_text(str(os.getpid()))
            (HERE / "pid").rename(HERE / "waiting")
            time.sleep(300)
        self.report(current=current, draws={"first": self.rng.random(), "second": self.rng.random()}, word=self.label)
'''
GRID = ("probe.py", "--vary", "volts=0.1..0.3:3", "--vary", "sim.seed=1..2")


@pytest.fixture
def drawn():
    """Only a test that asks for this spends time on pictures."""


@pytest.fixture(autouse=True)
def probe(request, monkeypatch):
    Path("probe.py").write_text(PROBE)
    if "drawn" not in request.fixturenames:
        monkeypatch.setattr("labrc.commands.options.save_picture", lambda *_: None)


def table(folder="sweep-Probe", name="points"):
    return labrc.open_run(f"{folder}/sweep.h5").table(name)


def files(folder="sweep-Probe"):
    return {path.name: path.read_bytes() for path in Path(folder, "points").glob("*.h5")}


def assert_as_in_turn(cli, folder):
    cli("sweep", *GRID, "--jobs", 1, "--out", "in-turn")
    for column in ("volts", "sim.seed", "seed", "current", "draws.first", "status"):
        assert table(folder)[column].tolist() == table("in-turn")[column].tolist()


def test_a_sweep_gathers_points_and_means(cli, drawn):
    cli("sweep", *GRID, "--jobs", 1)
    points, means = table(), table(name="means")
    assert points["volts"].tolist() == [0.1, 0.1, 0.2, 0.2, 0.3, 0.3]
    assert (points.units["volts"], means.units["current error"]) == ("V", "A")
    assert len(set(points["draws.first"])) == 6
    pairs = points["current"].reshape(3, 2)
    assert means["current"] == pytest.approx(pairs.mean(axis=1), rel=1e-12, abs=0)
    assert means["current error"] == pytest.approx(np.ptp(pairs, axis=1) / 2, rel=1e-12, abs=0)
    alone = labrc.run("probe.py", volts=0.3, sim={"seed": 2}, seed=int(points["seed"][-1]))
    assert alone.results == labrc.open_run(f"sweep-Probe/{points['file'][-1]}").results
    assert json.loads(cli("show", "sweep-Probe/sweep.h5", "--json").stdout)["results"]["finished"] == 6
    assert Path("sweep-Probe/sweep.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("vary", "plot"),
    [
        (["seed=1..2"], ("Line", "points", ("seed", "draws.first", "draws.second"))),
        (["volts=0.1,0.2", 'label="a,b",../c'], ("HeatMap", "means", ("volts", "label", "draws.first"))),
        (["volts=0.1,0.2", "label=a", "sim.noise=0"], ("Line", "means", ("volts", "draws.first", "setting"))),
    ],
)
def test_the_plot_suits_the_grid(cli, vary, plot):
    cli("sweep", "probe.py", *(f"--vary={each}" for each in vary), "--result", "draws", "--jobs", 1)
    run = labrc.open_run("sweep-Probe/sweep.h5")
    first = run.plots[0]
    assert (type(first).__name__, first.table_name, first.columns) == plot
    assert set(first.columns) <= set(run.table(first.table_name))
    assert len(files()) == run.results["points"]


def test_a_failed_point_loses_no_other_and_only_what_is_missing_is_run_again(cli):
    Path("fail0.2").touch()
    assert "told to fail" in cli("sweep", "probe.py", "--vary", "volts=50,0.1,0.2,0.3", "--jobs", 1, status=1).stderr
    assert table()["status"].tolist() == ["failed", "finished", "failed", "finished"]
    assert "outside the range" in table()["cause"][0]
    before = files()
    Path("fail0.2").unlink()
    assert "2 done before" in cli("sweep", "probe.py", "--vary", "volts=0.4..0.1:4", "--jobs", 1).stderr
    assert len(files()) == len(before) + 2
    assert before.items() <= files().items()
    assert labrc.open_run("sweep-Probe/earlier/sweep-1.h5").status == "failed"


def test_other_settings_or_code_are_other_points(cli):
    again = ("sweep", "probe.py", "--vary", "volts=0.1", "--jobs", 1)
    cli(*again)
    assert "1 done" in cli(*again, "--label", "a", "--note", "a note changes nothing").stderr
    for change in (("--label", "b"), ("--seed", 3), ("--sim", "noise=0"), ("--sample", "B7")):
        assert "0 done" in cli(*again, *change).stderr
    Path("probe.py").write_text(PROBE.replace("current=current", "current=-current"))
    assert "0 done" in cli(*again).stderr


def test_a_point_is_done_whichever_flags_led_to_it(cli):
    cli("sweep", "probe.py", "--volts", 0.2, "--vary", "sim.seed=1..2", "--jobs", 1)
    assert "2 done before" in cli("sweep", *GRID, "--jobs", 1).stderr
    assert "6 done before" in cli("sweep", "probe.py", *GRID[3:], *GRID[1:3], "--jobs", 1).stderr
    assert len(files()) == len(set(table()["file"])) == 6


def test_an_earlier_picture_goes_with_its_table(cli):
    cli("sweep", "probe.py", "--vary", "volts=0.1")
    Path("sweep-Probe/sweep.png").touch()
    cli("sweep", "probe.py", "--vary", "volts=0.2", "--plot", "elsewhere.png")
    assert [path.as_posix() for path in Path("sweep-Probe").rglob("*.png")] == ["sweep-Probe/earlier/sweep-1.png"]


def test_instruments_take_one_point_at_a_time_and_stop_at_a_failure(cli):
    Path("lab.toml").write_text(registry.read_toml("templates", "dnpu"))
    sweep = ("sweep", "probe.py", "--bench", "lab.toml", "--emulate", "--vary")
    assert "At volts=50" in cli(*sweep, "volts=0.1,50", status=2).stderr
    assert "one point at a time" in cli(*sweep, "volts=0.1,0.2", "--jobs", 2, status=2).stderr
    assert not Path("sweep-Probe").exists()
    Path("fail0.2").touch()
    cli(*sweep, "volts=0.1,0.2,0.3", status=1)
    assert table()["status"].tolist() == ["finished", "failed", "missing"]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("--vary volt=1", "Did you mean 'volts'"),
        ("--vary sim.nois=1", "Did you mean 'noise'"),
        ("--vary volts=0.1,high", "cannot be 'high'"),
        ("--vary volts", "NAME=A,B,C"),
        ("--vary volts=0.1..0.5", "how many values"),
        ("--vary seed=-1", "whole numbers"),
        ("--vary seed=1..1e12", "at most 100,000"),
        ("--vary seed=1..1000 --vary sim.seed=1..1000", "at most 100,000"),
        ("--vary volts=0.1 --volts 0.2", "given twice"),
        ("--vary volts=0.1 --result curent", "Did you mean 'current'"),
        ("--vary volts=0.1 --out probe.py", "needs a folder"),
    ],
)
def test_a_bad_sweep_is_refused_before_it_starts(cli, words, cause):
    assert cause in cli("sweep", "probe.py", *words.split(), status=2).stderr
    assert not Path("sweep-Probe").exists()


def test_a_dry_run_leaves_nothing(cli):
    assert "points to run  6" in cli("sweep", *GRID, "--dry-run").stdout
    assert not Path("sweep-Probe").exists()


def test_all_cores_give_the_same_table_and_outlive_a_dead_worker(cli):
    Path("die0.4").touch()
    words = [word.replace("0.3:3", "0.4:4").replace("1..2", "1") for word in GRID]
    with started("sweep", *words, "--jobs=2", "--out=cores") as sweep:
        assert sweep.wait() == 1
    assert table("cores")["status"].tolist() == ["finished"] * 3 + ["interrupted"]
    assert "worker process died" in table("cores")["cause"][-1]
    assert labrc.open_run("cores/sweep.h5").results["failed"] == 1
    cli("sweep", *GRID, "--jobs", 1, "--out", "cores")
    assert_as_in_turn(cli, "cores")


@pytest.mark.posix
def test_ctrl_c_keeps_what_is_done(cli):
    Path("wait0.2").touch()
    with started("sweep", *GRID, "--jobs=1") as sweep:
        wait_for(Path("waiting").exists, sweep)
        sweep.send_signal(signal.SIGINT)
        assert sweep.wait() == 130
    assert table()["status"].tolist() == ["finished"] * 2 + ["aborted"] + ["missing"] * 3
    assert labrc.open_run("sweep-Probe/sweep.h5").results == {"points": 6, "finished": 2, "missing": 4, "failed": 0}
    assert "2 done before" in cli("sweep", *GRID, "--jobs", 1).stderr


def test_a_dask_cluster_gives_the_same_table_though_a_worker_is_killed(cli, tmp_path):
    pytest.importorskip("distributed")
    Path("wait0.2").touch()
    with ExitStack() as stack:

        def start(*words):
            process = stack.enter_context(subprocess.Popen([sys.executable, "-m", "dask", *words]))
            stack.callback(process.kill)
            return process

        local = ("--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0")
        start("scheduler", *local, "--port=0", "--scheduler-file=scheduler.json")
        card = Path("scheduler.json")
        wait_for(lambda: card.exists() and card.read_text().endswith("\n}"))
        address = json.loads(card.read_text())["address"]
        options = (*local, "--no-nanny", "--nthreads=1", f"--local-directory={tmp_path / 'scratch'}")
        for _ in range(2):
            start("worker", address, *options)
        sweep = stack.enter_context(started("sweep", *GRID, "--scheduler", address, "--out=cluster"))
        wait_for(Path("waiting").exists, sweep)
        psutil.Process(int(Path("waiting").read_text())).kill()
        assert sweep.wait() == 0
    assert_as_in_turn(cli, "cluster")
    assert len(files("cluster")) == 6


def test_a_point_that_trips_fails_alone_in_a_simulation(cli):
    bench = registry.read_toml("benches", "sim-dnpu").replace("[defaults]", "[defaults]\ntrip_current = 1e-9")
    Path("tripping.toml").write_text(bench, encoding="utf-8")
    cli("sweep", "probe.py", "--vary", "volts=-1,0", "--bench", "tripping.toml", "--jobs", 1, status=1)
    assert table()["status"].tolist() == ["failed", "finished"]
    assert "trip" in table()["cause"][0]


def test_a_mean_says_how_many_values_it_rests_on_if_some_are_not_finite():
    points = {"life": np.array([10, np.inf, np.nan]), "current": np.ones(3)}
    means = _means(points, np.ones(3, bool), [], list(points))
    assert (means["life"][0], means["life count"][0], means["runs"][0]) == (10, 1, 3)
    assert "current count" not in means
