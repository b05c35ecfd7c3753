"""The probe that finds crossed gate and drain cables before the first pulse."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.procedure.job import Job
from labrc_procedures.sefet.mnist import Mnist
from labrc_procedures.sefet.transistor import TransistorProcedure
from support.sefet import bench_file, served

CROSSED = (
    ("drive = 1\nread = 1\nrange = [-5", "drive = 2\nread = 2\nrange = [-5"),
    ("drive = 2\nread = 2\nrange = [-2", "drive = 1\nread = 1\nrange = [-2"),
)
WORDS = {"words": "1111,0101,0011", "repeats": 1}


def largest_level(path):
    shots = labrc.open_run(path).iter_shots()
    return max(np.abs(levels).max() for shot in shots for levels in shot.stimulus.levels.values())


@pytest.mark.parametrize(
    ("procedure", "device"),
    [
        *((name, {}) for name in ("transfer", "pulse-train", "retention", "pulse-stream", "sefet-mnist")),
        ("transfer", {"g_off": 1e-3}),
    ],
)
def test_they_are_found_before_any_pulse(procedure, device, monkeypatch):
    monkeypatch.setattr(Mnist, "prepare", lambda _: None)
    with served(noise=0.02, **device) as (_, address), pytest.raises(labrc.LabrcError, match="crossed"):
        bench = bench_file(("<VISA address of the B2902A>", address), *CROSSED)
        labrc.run(procedure, bench=bench, out="crossed.h5", ask=lambda _: "")
    assert largest_level("crossed.h5") == 0.1


def test_the_plan_counts_the_probe_and_it_stays_within_the_levels_of_the_run():
    gentle = {"start": 0, "stop": 0.05, "gate_voltages": "", "reset_width": 0, "drain_voltages": -0.02, "points": 5}
    run = labrc.run("transfer", bench=bench_file(), emulate=True, **gentle)
    assert run.shots == run.facts["planned"]["shots"] == Job("transfer", gentle).estimate.shots + 1
    probe = run.shot(0).stimulus
    assert (set(probe["gate"]), set(probe["drain"])) == ({0, 0.05}, {0, -0.02})
    assert labrc.replay(run.path).shots == run.shots


def test_a_channel_that_is_off_beside_a_sound_gate_passes():
    sim = {"g_off": 0, "noise": 0}
    assert labrc.run("pulse-stream", bench=bench_file(), emulate=True, sim=sim, words="1", repeats=1).shots == 3


def test_a_sound_gate_needs_only_the_quick_probe():
    run = labrc.run("pulse-stream", bench=bench_file(), emulate=True, words="1", repeats=1)
    assert run.shots == 3
    assert run.shot(1).response.start - run.shot(0).response.start < 0.7


def test_a_gate_that_leaks_gets_the_slow_probe_too():
    sim = {"g_off": 2e-8, "leakage": 5e-8, "noise": 0}
    run = labrc.run("pulse-stream", bench=bench_file(), emulate=True, sim=sim, words="1", repeats=1)
    assert (run.shots, run.shot(1).stimulus.sense["gate"].range) == (4, 0)


def test_the_bench_file_may_forbid_the_probe():
    bench = bench_file(("insulated = true", "probe = 0"))
    assert Job("transfer", bench=bench).estimate.shots == Job("transfer").estimate.shots


def test_a_run_that_was_made_with_no_probe_replays_and_resumes_with_none(monkeypatch):
    facts = Job.facts
    with monkeypatch.context() as earlier, pytest.raises(labrc.InstrumentError):
        earlier.setattr(TransistorProcedure, "with_cable_check", lambda _, plan: plan)
        earlier.setattr(Job, "facts", lambda job: {k: v for k, v in facts(job).items() if k != "checks_cables"})
        earlier.setattr("labrc.procedure.job.refuse_larger_defaults", lambda *_: None)
        sim = {"inject": "drop@30"}
        labrc.run("pulse-stream", bench=bench_file(), emulate=True, out="old.h5", sim=sim, one=2, **WORDS)
    whole = labrc.resume("old.h5")
    assert not any(0.1 in shot.stimulus["gate"] for shot in whole.iter_shots())
    assert labrc.replay(whole.path).table("resets").rows == 3


def test_a_run_of_an_earlier_release_resumes_though_its_procedure_has_been_edited_since():
    shutil.copytree(Path(__file__).parents[2] / "data" / "format-1", ".", dirs_exist_ok=True)
    assert labrc.resume("killed.h5").table("curve").rows == 10
