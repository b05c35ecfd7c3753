import json
import subprocess
import sys
from pathlib import Path

import pytest

import labrc
from labrc import registry


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("run iv-swep", "Did you mean 'iv-sweep'"),
        ("run iv-sweep --stpo 1", "Did you mean '--stop'"),
        ("run iv-sweep --bnech sim-dnpu", "Did you mean '--bench'"),
        ("run iv-sweep --bench sim-dpnu", "Did you mean 'sim-dnpu'"),
        ("run iv-sweep --sim nosie=0.1", "Did you mean 'noise'"),
        ("run iv-sweep --sim fault=broken", "open, short or ohmic"),
        ("run iv-sweep --sim slew=1e9", "no key 'slew'"),
        ("run iv-sweep --terminal e66", "Did you mean 'e6'"),
        ("run iv-sweep --stop 500", "outside the range"),
        ("run iv-sweep --stop nan", "Give a number"),
        ("run iv-sweep --points 2.5", "whole number"),
        ("run iv-sweep --points 1e12", "up to 1000000"),
        ("run iv-sweep --cycles 1e9", "at most 1,000,000 steps"),
        ("run iv-sweep --stop", "needs a value"),
        ("run iv-sweep --seed -1", "seed cannot"),
        ("run iv-sweep --plot nowhere/a.png", "folder that exists"),
        ("run monitor --duration 1e9 --interval 1e-3", "at most 1,000,000 steps"),
        ("shwo x", "Did you mean 'show'"),
    ],
)
def test_mistakes_are_refused_with_nothing_left(cli, words, message):
    assert message in cli(*words.split(), status=2).stderr
    assert not list(Path().iterdir())


def test_python_suggests_a_parameter_too():
    with pytest.raises(labrc.Refused, match="Did you mean 'points'"):
        labrc.run("iv-sweep", point=3)


def test_run_then_show(cli):
    printed = cli("run", "iv-sweep", "--start", "-1e-1", "--points=5", "--out", "a b/é.h5", "--sample", "[red]7").stdout
    assert "simulated" in printed
    assert "[red]7" in printed
    shown = json.loads(cli("show", "a b/é.h5", "--json").stdout)
    assert (shown["procedure"], shown["bench"], shown["status"]) == ("iv-sweep", "sim-dnpu", "finished")
    assert (shown["simulated"], shown["shots"], shown["readings"], shown["parameters"]["start"]) == (True, 1, 5, -0.1)


def test_a_dry_run_gives_the_true_bench_time_and_leaves_nothing(cli):
    printed = cli("run", "monitor", "--duration", 300, "--hold", "e0=0.5", "--dry-run").stdout
    assert "5.0 min" in printed
    assert "+0.5 V" in printed
    assert not list(Path().iterdir())
    assert labrc.run("monitor", duration=300).bench_seconds == pytest.approx(300, abs=0.1)


def test_no_command_touches_an_existing_run(cli):
    path = labrc.run("monitor", out="run.png").path
    before = path.read_bytes(), path.stat().st_mtime_ns
    for words in (
        "run monitor --out run.png",
        "run monitor --plot run.png",
        "show run.png --plot run.png",
        "replay run.png --out run.png",
        "export run.png --table trace --out run.png",
    ):
        assert "never overwrites" in cli(*words.split(), status=2).stderr
    assert (path.read_bytes(), path.stat().st_mtime_ns) == before
    assert list(Path().iterdir()) == [path]


def test_default_names_are_unique_sorted_and_stay_in_their_folder():
    paths = [labrc.run("monitor", sample="../a:b", duration=1).path for _ in range(3)]
    assert sorted(Path().iterdir()) == paths


def test_list_shows_everything_installed(cli):
    printed = cli("list").stdout
    assert all(name in printed for group in ("procedures", "benches") for name in registry.entries(group))
    assert "(broken)" not in printed


def test_help_loads_nothing_heavy():
    code = "import sys; from labrc.cli import cli; cli(['--help'], standalone_mode=False); print(*sys.modules)"
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert "cannot be loaded" not in printed
    assert not {"numpy", "pymeasure", "PyQt5", "pydantic", "h5py"} & set(printed.split())


def test_a_procedure_file_finds_its_own_simulated_bench(cli):
    Path("mine.py").write_text(
        """
import numpy as np
from pymeasure.experiment import BooleanParameter, FloatParameter
import labrc
from labrc import Line, Plan, Table, plateaus

class TransferCurve(labrc.Procedure):
    stop = FloatParameter("Highest gate voltage", units="V", default=4.0)
    flip = BooleanParameter("Flip", default=False)
    curve = Table(gate="V", current="A")
    plots = (Line(curve, x="gate", y="current"),)

    def plan(self):
        return Plan(self.sweep())

    def sweep(self):
        return plateaus({"gate": np.linspace(0, self.stop, 11), "drain": -1.0}, dwell=0.05, read="drain")

    def execute(self):
        sweep = self.sweep()
        self.record(self.curve, gate=sweep["gate"], current=self.bench.play(sweep)["drain"])
"""
    )
    cli("run", "mine.py", "--flip", "--stop", 2, "--out", "run.h5")
    run = labrc.open_run("run.h5")
    assert (run.facts["bench"], run.table("curve")["gate"][-1], run.parameters["flip"]) == ("sim-sefet", 2, True)
