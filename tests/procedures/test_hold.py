"""--hold for a whole run, and what the readers of a run file make of held levels and conditions."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused, registry
from labrc.learning import SurrogateNetwork
from labrc.procedure import Job
from labrc.replaying.scoring import score_run
from labrc.runfile import held_now
from labrc.testing import assert_replays
from labrc_sim.surrogates import bench_from_run
from labrc_sim.twins.history import History
from labrc_sim.twins.sefet import Transistor
from labrc_sim.twins.twin import Twin
from support.sources import current_source_bench

QUIET = {"noise": 0}


def quick(name, **parameters):
    return labrc.run(name, seed=1, **{**registry.load("procedures", name).quick, **parameters})


@pytest.mark.parametrize("held", ["e0", "e5"])
@pytest.mark.parametrize("name", ["dnpu-gate", "dnpu-vc", "dnpu-modes", "dnpu-sample"])
def test_a_dnpu_procedure_works_round_a_held_electrode(name, held):
    run = quick(name, hold=f"{held}=200 mV", **({"controls": "0,2"} if name == "dnpu-modes" else {}))
    for shot in run.iter_shots():
        assert shot.baseline == {held: 0.2}
        assert held not in {*shot.stimulus.levels, *shot.stimulus.read}
    assert_replays(run.path)


def test_a_mode_that_a_hold_rules_out_is_refused_for_that():
    with pytest.raises(Refused, match="No wiring of sim-dnpu has 9 controls"):
        Job("dnpu-modes", {"hold": "e5=0.2", "controls": "0,9"})


def test_a_held_control_leaves_the_other_one():
    shared, *wirings = registry.read_toml("benches", "sim-dnpu").split("[wirings.")
    Path("one.toml").write_text(shared + "".join(f"[wirings.{text}" for text in wirings if text.startswith("tuneable")))
    electrodes = Job("dnpu-sample", {"hold": "e1=0.3"}, bench="one.toml").procedure.electrodes
    assert (electrodes.inputs, electrodes.controls, len(electrodes.outputs)) == (("e0", "e6"), ("e7",), 8)


def test_a_validation_restores_the_hold_of_its_source():
    source = labrc.run("dnpu-gate", gate="and", hold="e2=0.8", seed=1)
    check = quick("dnpu-validate", source=source.path)
    assert check.facts["hold"] == {"e2": 0.8} and check.results["still_works"]
    assert_replays(check.path)
    with pytest.raises(Refused, match="'e1' is held for the whole run"):
        Job("dnpu-validate", {"source": source.path, "hold": "e1=0.1"})


def test_training_through_a_surrogate_restores_the_hold_of_its_samples():
    pytest.importorskip("torch")
    bench_from_run(quick("dnpu-sample", hold="e5=0.4"), Path("twin.toml"), epochs=1)
    assert SurrogateNetwork.from_bytes(Path("twin.npz").read_bytes(), "").held == {"e5": 0.4}
    assert Job("dnpu-vowels", {"surrogate": "twin.toml"}).bench.held_for_the_run == {"e5": 0.4}
    assert Job("dnpu-vowels", {"surrogate": "twin.toml"}, bench="twin.toml").bench.held_for_the_run == {}


@pytest.mark.parametrize(
    ("name", "parameters"),
    [
        ("transfer", {"hold": "gate=1"}),
        ("retention", {"hold": "gate=1"}),
        ("pulse-train", {"hold": "drain=-1"}),
        ("pulse-stream", {"hold": "drain=-1"}),
        ("pani-kinetics", {"hold": "x2=0.3"}),
        ("pani-train", {"hold": "x1h1p=0.3"}),
        ("dnpu-gate", {"hold": "e0=0.3", "inputs": "e0,e6"}),
        ("logic-gates", {"hold": "in0=0.3", "terminals": "in0,in1"}),
    ],
)
def test_a_terminal_that_the_procedure_needs_cannot_be_held(name, parameters):
    with pytest.raises(Refused, match="is held for the whole run") as refusal:
        Job(name, parameters)
    assert refusal.value.parameter == "hold"


def test_a_held_terminal_is_no_output_and_no_input():
    logic = Job("logic-gates", {"hold": "e0=0.3"}, bench="sim-dnpu", wiring="free").procedure
    assert "e0" not in [*logic.sources, *logic.outputs]
    transistor = Job(
        "retention",
        {"hold": "e5=0.3", "amplitude": 1, "reset_voltage": -1, "read_voltages": "0.5"},
        bench="sim-dnpu",
        wiring="free",
    ).procedure
    assert transistor.drain == "e0"


def test_a_queue_and_a_sweep_hold_and_vary_a_level(cli):
    Path("q.toml").write_text('out = "q"\n[[step]]\nrun = "logic-gates"\nparameters = { hold = "in9=0.5", steps = 20 }')
    cli("queue", "q.toml")
    assert labrc.open_run(next(Path("q").glob("*.h5"))).shot(0).baseline == {"in9": 0.5}
    cli("sweep", "logic-gates", "--steps", 20, "--vary", "hold=in9=0.1,in9=200mV", "--jobs", 1, "--out", "s")
    assert sorted(labrc.open_run(path).facts["hold"]["in9"] for path in Path("s/points").glob("*.h5")) == [0.1, 0.2]


@pytest.fixture
def notebook():
    """The transistor is written by a held level alone, and one shot ends on its condition."""
    with labrc.connect("sim-sefet", sim=QUIET, seed=0, out="notebook.h5") as bench:
        for volts, seconds in [(4, 3), (-2, 0.5), (3, 2), (2, 4)] * 3:
            bench.hold(gate=volts)
            bench.wait(seconds)
            bench.hold(gate=None, drain=-1)
            bench.play(labrc.Stimulus({}, np.full(8, 0.5), "drain"))
            bench.rest()
            reached = bench.play(
                labrc.sweep("drain", 0, -2, 20, dwell=1, read="drain", until=labrc.Below("drain", -1e-9))
            )
            assert reached.ended == "condition"
    return bench.run


def test_another_bench_holds_and_waits_as_the_recording_did(notebook):
    again = labrc.replay(notebook.path, bench="sim-sefet", sim=QUIET)
    assert again.results["relative_difference"]["drain"] < 1e-9
    assert again.bench_seconds == pytest.approx(notebook.bench_seconds)


def test_a_hold_for_the_run_is_replayed_across_wirings():
    run = quick("dnpu-modes", hold="e7=0.5", sim=QUIET, controls="1,8")
    assert len({shot.wiring for shot in run.iter_shots()}) > 1
    again = labrc.replay(run.path, bench="sim-dnpu", sim=QUIET)
    assert all(shot.baseline == {"e7": 0.5} for shot in again.iter_shots())
    assert max(again.results["largest_difference"].values()) < 1e-15


def test_shots_that_end_at_different_steps_are_compared_as_far_as_both_go():
    with labrc.connect("sim-sefet", sim={"fault": "ohmic", **QUIET}) as bench:
        bench.play(labrc.sweep("drain", 0, 1, 11, read="drain", until=labrc.Above("drain", 4.5e-6)))
    again = labrc.replay(bench.run.path, bench="sim-sefet", sim={"fault": "open"})
    assert (again.table("comparison").rows, again.results["left_out"]) == (6, 5)


def test_a_replay_refuses_beforehand_what_the_other_bench_cannot_hold(notebook):
    with pytest.raises(Refused, match="forced a voltage in the recording"):
        labrc.replay(notebook.path, bench=current_source_bench())
    Path("brief.toml").write_text(
        registry.read_toml("benches", "sim-sefet").replace("[defaults]", "[defaults]\nmax_away = 2.0")
    )
    with pytest.raises(Refused, match="The recording holds terminal 'gate'"):
        labrc.replay(notebook.path, bench="brief.toml")


def test_a_twin_is_fitted_to_what_was_held_and_really_played(notebook):
    history = History.of(notebook, 10_000)
    assert history.seconds[history.levels["gate"] == 4].sum() == pytest.approx(9, rel=1e-3)
    assert history.seconds.sum() == pytest.approx(notebook.bench_seconds, rel=1e-3)
    trial = Twin.of(notebook, "sefet").fit.trial
    assert trial.error < 0.01 * trial.spread


def test_a_twin_knows_the_compliance_of_each_step():
    """The gate's source cannot give its leakage in the first pulses, so they write less than the later ones."""
    with labrc.connect("sim-sefet", sim={"spread": 0, **QUIET}) as bench:
        for limit in (1e-12, None):
            limits = {"gate": np.tile([limit or np.nan, np.nan], 4)}
            bench.play(
                labrc.Stimulus({"gate": [4, 0] * 4, "drain": [0, -1] * 4}, 1.0, "drain", [0, 1] * 4, compliance=limits)
            )
    model = Transistor(History.of(bench.run, 100))
    measured = model.history.readings["drain"]
    assert abs(measured[4]) > 2 * abs(measured[3])
    assert model.simulate({}, 0.0, 0)["drain"] == pytest.approx(measured, rel=1e-3)


def test_no_model_is_fitted_to_a_forced_current():
    run = labrc.run("iv-sweep", bench=current_source_bench(), terminal="drain")
    with pytest.raises(Refused, match="forced a current"):
        Twin.of(run, "sefet")


def test_shots_under_different_held_levels_are_not_scored_as_one_stream():
    with labrc.connect("sim-nanowire") as bench:
        for bias in (0.0, 1.0):
            bench.hold(in1=bias)
            bench.play(labrc.Stimulus({"in0": np.random.default_rng(0).random(300)}, read="nodes"))
    with pytest.raises(Refused, match="held other levels"):
        score_run(bench.run)


def test_a_run_that_is_holding_says_so(cli):
    with labrc.connect("sim-sefet", out="live.h5") as bench:
        bench.hold(gate=0.3)
        assert "gate = 300 mV" in cli("show", "live.h5").stdout
        bench.rest()
        assert held_now(bench.run) == {}


def test_the_status_of_readings_is_exported(cli):
    with labrc.connect("sim-sefet", sim={"fault": "short"}, out="short.h5") as bench:
        bench.read("drain")
        bench.hold(drain=1)
        bench.read("drain")
    header, *rows = (line.split(",") for line in cli("export", "short.h5").stdout.splitlines())
    assert [row[header.index("drain.status")] for row in rows] == ["0", "2"]


def test_a_wait_that_a_trip_cut_short_is_replayed_for_as_long_as_it_lasted():
    text = registry.read_toml("benches", "sim-sefet")
    Path("trips.toml").write_text(text.replace("compliance = 1e-3", "compliance = 1e-3\ntrip_current = 5e-4"))
    with pytest.raises(labrc.Tripped), labrc.connect("trips.toml", sim={"fault": "short@5"}, out="cut.h5") as bench:
        bench.hold(drain=-1)
        bench.read("drain")
        bench.wait(600)
    assert 5 <= labrc.replay("cut.h5", bench="sim-sefet").bench_seconds < 7
