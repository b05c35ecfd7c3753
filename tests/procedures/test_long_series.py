"""monitor and retention: how long they may be, and how they go on after a break."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused
from labrc.procedure import Job
from labrc.testing import assert_replays
from labrc_procedures.synapse.retention import Retention
from support.breaks import cut_after, keep_the_sample
from support.pani import template
from support.runs import assert_same_run
from support.sefet import assert_safe, bench_file

DECAY = {"read_voltages": "0.01", "amplitude": 3, "reset_voltage": -3, "duration": 100, "interval": 2.0}
DECAY |= {"compliance": 1e-3, "reset_compliance": 1e-3}
DIE = Path(__file__).parents[1] / "support" / "die.py"


@pytest.fixture
def later(monkeypatch):
    """Stops the wall clock so many seconds after a run's end, by the emulator's clock, which runs far ahead."""

    def set_clock(path, seconds):
        run = labrc.open_run(path)
        monkeypatch.setattr(time, "time", lambda now=run.facts["clock_origin"] + run.bench_seconds + seconds: now)
        return path

    return set_clock


def start(procedure, **parameters):
    return labrc.run(procedure, bench=template("keithley2400"), emulate=True, seed=0, out="1.h5", **parameters)


def test_a_monitor_that_is_cut_twice_takes_each_reading_once_at_its_true_time(later):
    with cut_after(4):
        start("monitor", duration=12, interval=1)
    with cut_after(3):
        labrc.resume(later("1.h5", 100), out="2.h5")
    run = labrc.resume(later("2.h5", 1000))
    trace = run.table("trace")
    steps = np.ones(12) + np.bincount([4, 7], [100, 1000], 12)
    assert trace["time"] == pytest.approx(np.cumsum(steps), abs=0.3)
    assert trace["gap"] == pytest.approx(np.where(steps > 1, steps, 0), abs=0.2)
    np.testing.assert_array_equal(trace["current"], run.table("readings")["drain"])
    np.testing.assert_array_equal(trace["time"][:7], labrc.open_run("2.h5").table("trace")["time"])
    assert (run.results["gaps"], run.results["gap_seconds"]) == (2, trace["gap"].sum())
    assert run.results["drift"] == pytest.approx(np.polyfit(trace["time"], trace["current"], 1)[0], rel=1e-6, abs=0)
    assert run.plots[0].gaps == "gap"
    assert_same_run(labrc.replay(run.path), run)


def test_a_resume_that_gains_no_reading_lengthens_the_gap(later):
    with cut_after(4):
        start("monitor", duration=8, interval=1)
    with cut_after(0):
        labrc.resume(later("1.h5", 100), out="2.h5")
    run = labrc.resume(later("2.h5", 50))
    assert (run.results["gaps"], run.results["gap_seconds"]) == (1, pytest.approx(151, abs=0.3))
    assert_replays(run.path)


def test_a_resume_that_is_refused_lengthens_the_gap(later, monkeypatch):
    def crossed(self):
        self.bench.play(labrc.Stimulus({"drain": 0.0}))
        return "The cables are crossed."

    with cut_after(10):
        start("retention", **DECAY)
    with monkeypatch.context() as patch, pytest.raises(Refused, match="crossed"):
        patch.setattr(Retention, "startup", lambda self: None)
        patch.setattr(Retention, "cable_fault", crossed)
        labrc.resume(later("1.h5", 100), out="2.h5")
    run = labrc.resume(later("2.h5", 50))
    assert run.results["gap_seconds"] == pytest.approx(152, abs=0.3)
    assert_replays(run.path)


@pytest.mark.parametrize(
    ("procedure", "parameters", "table", "shots"),
    [("monitor", {"duration": 5}, "trace", 2), ("retention", DECAY, "decays", 5)],
)
def test_a_cut_before_the_first_reading_begins_again_with_no_gap(procedure, parameters, table, shots, later):
    with cut_after(0):
        start(procedure, **parameters)
    run = labrc.resume(later("1.h5", 100))
    rows = run.table(table)
    assert (len(list(run.iter_shots())), rows.rows, rows["gap"].any()) == (shots, 50, False)
    assert rows["time"][0] < 3 and "gaps" not in run.results
    assert_replays(run.path)


def test_a_kill_after_the_last_reading_leaves_nothing_to_measure():
    words = ["run", "monitor", "--duration=1", "--bench", template("keithley2400"), "--emulate", "--out=1.h5"]
    subprocess.run([sys.executable, DIE, "0", *words], check=False)
    run = labrc.resume("1.h5")
    assert (len(list(run.iter_shots())), run.table("trace").rows, "gaps" in run.results) == (1, 10, False)
    assert_replays(run.path)


def test_a_decay_goes_on_without_a_reset_and_is_fitted_on_its_true_times(later, monkeypatch):
    sim = {"noise": 0}  # and the read voltage is so small that the decay has the same pace without it
    whole = labrc.run("retention", bench=template("keithley2400"), emulate=True, sim=sim, **DECAY)
    sample = keep_the_sample(monkeypatch, "keithley2400.toml", **sim)

    def resume(path, out):
        sample.apply({"drain": np.zeros(1)}, np.array([20.0]), np.zeros(1, bool), [])
        return labrc.resume(later(path, 20), out=out)

    with cut_after(8):
        start("retention", sim=sim, **DECAY)
    with cut_after(8):
        resume("1.h5", "2.h5")
    run = resume("2.h5", "3.h5")
    decays = run.table("decays")
    assert decays["time"] == pytest.approx(np.cumsum(2 + np.bincount([8, 16], [20, 20], 50)), abs=0.3)
    assert run.results["gaps"] == 2 and np.flatnonzero(decays["gap"]).tolist() == [8, 16]
    assert run.results["decay_seconds"] == pytest.approx(whole.results["decay_seconds"], rel=0.05)
    assert [set(shot.stimulus["drain"]) for shot in run.iter_shots()] == [{-3}, {3, 0.01}, {0.01}, {0.01}, {-3}]
    assert_same_run(labrc.replay(run.path), run)


def test_a_transistor_has_its_cables_probed_and_its_later_decays_reset(later):
    with cut_after(24 + 20 + 7):  # the probe, the first decay, and some of the second
        labrc.run("retention", bench=bench_file(), emulate=True, out="1.h5", read_voltages="-1,1,-1", duration=5)
    cut = labrc.open_run("1.h5")
    run = labrc.resume(later("1.h5", 60))
    decays = run.table("decays")
    assert decays["read_voltage"].tolist() == [-1] * 20 + [1] * 20 + [-1] * 20
    assert (run.table("times")["gap_seconds"] > 60).tolist() == [False, True, False]
    assert decays["time"][40:] == pytest.approx(decays["time"][:20]) and run.results["gaps"] == 1
    probe, rest, reset, *_ = [shot.stimulus["gate"] for shot in run.iter_shots()][len(list(cut.iter_shots())) :]
    assert 0 < np.abs(probe).max() <= 0.1 and not rest.any() and reset.tolist() == [-3]
    assert_safe()
    assert_replays(run.path)


@pytest.mark.parametrize(("procedure", "parameters"), [("monitor", {}), ("retention", {"read_voltages": "-1"})])
def test_a_simulation_resumes_bit_for_bit(procedure, parameters):
    with cut_after(30):
        labrc.run(procedure, seed=0, out="1.h5", **parameters)
    assert_same_run(labrc.resume("1.h5"), labrc.run(procedure, seed=0, **parameters))


@pytest.mark.parametrize(
    ("procedure", "interval", "hours", "longest"), [("monitor", 0.1, 16, 100_000), ("retention", 10, 12, 9_999_910)]
)
def test_a_night_fits_and_a_refusal_says_what_would(procedure, interval, hours, longest):
    assert Job(procedure, {"interval": interval, "duration": hours * 3600}).estimate.seconds >= hours * 3600
    with pytest.raises(Refused, match=f"Shorten duration to {longest} s"):
        Job(procedure, {"interval": interval, "duration": longest + interval})
    assert Job(procedure, {"interval": interval, "duration": longest}).estimate.seconds >= longest
