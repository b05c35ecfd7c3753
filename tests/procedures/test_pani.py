from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import Refused
from labrc.learning import LabelledExamples
from labrc.procedure.job import Job
from labrc.procedure.runner import Runner
from labrc_procedures.pani.board import Board
from labrc_procedures.pani.lines import right_by_best_line
from support.cdaq import assert_safe
from support.pani import NOMINAL, stop_at, template


def train(seed=0, sim=None, **parameters):
    return labrc.run("pani-train", seed=seed, sim={"seed": seed, **(sim or {})}, **parameters)


def writes(shot):
    return any(np.isin(levels, (0.6, -0.2)).any() for levels in shot.stimulus.levels.values())


@pytest.mark.parametrize(("task", "minutes"), [("xor", 8), ("triangle", 25)])
def test_write_verify_solves_the_task_in_minutes(task, minutes):
    runs = [train(seed, task=task) for seed in range(5)]
    assert all(run.results["solved"] and run.results.get("square", 1) >= 0.9 for run in runs)
    for results in (run.results for run in runs):
        assert results["beats_control"] is True and results["right"] > results["control_right"] + 0.1
        assert results.get("square", 1) > results.get("control_square", 0) + 0.1
    assert np.median([run.bench_seconds for run in runs]) < 60 * minutes
    assert all(run.results["pulses"] == run.table("pulses").rows for run in runs)


def test_solved_is_what_the_last_shot_measured():
    run = train()
    last = run.shot(run.shots - 1)
    inputs = last.stimulus["x1"] > 0.2, last.stimulus["x2"] > 0.2
    assert list(last.response["y"] > 0.2) == list(np.logical_xor(*inputs)) == [False, True, True, False] * 10
    assert run.results["control_right"] == 0.75


def test_one_reading_of_each_example_can_pass_the_check_but_cannot_beat_the_control():
    run = train(check_readings=1)
    assert len(run.shot(run.shots - 1).response["y"]) == 4
    assert (run.results["solved"], run.results["beats_control"]) == (True, False)


def test_a_failed_check_is_reported_and_not_taken_again(monkeypatch):
    apply, maps = Board.apply, []

    def fading(board, inputs):
        """The map of the square, which comes after training, leaves the board with nothing."""
        maps.append(len(inputs) == 21 * 21)
        return apply(board, inputs) * (not any(maps))

    monkeypatch.setattr(Board, "apply", fading)
    run = train()
    assert maps[-2:] == [True, False] and sum(maps) == 1
    assert not any(map(writes, run.iter_shots(run.shots - 2)))
    assert (run.results["solved"], run.results["beats_control"]) == (False, False)
    assert "failed the check" in run.results["verdict"]


@pytest.mark.parametrize("fault", ["none", "ohmic"])
def test_a_board_that_is_right_from_the_start_is_credited_only_if_it_responds(fault):
    starts = {"x1h1p": 0.5, "x2h1p": 0.5, "x1h2p": 0.15, "x2h2p": 0.15, "h1yp": 0.5, "h2yn": 0.5}
    own = {name: {"start": start} for name, start in starts.items()}
    run = train(sim=NOMINAL | {"start": 0.0, "own": own, "fault": fault})
    assert (run.table("history")["wrong"][0], run.results["right"]) == (0, 1)
    assert run.results["solved"] == run.results["beats_control"] == (fault == "none")


def test_a_resistor_that_is_at_its_target_is_not_called_programmed():
    sim = NOMINAL | {"start": 0.5}
    alive, dead = (
        labrc.run("pani-program", sim=sim | {"fault": fault}, weights="x1h1=0").results for fault in ("none", "ohmic")
    )
    assert (alive["programmed"], dead["programmed"]) == (True, False)
    assert "do not respond" in dead["verdict"]


def test_the_drawn_lines_are_where_the_hidden_neurons_are_half_on():
    run = train(sim=NOMINAL)
    plane, weights = run.table("plane"), run.results["weights"]
    for neuron in ("h1", "h2"):
        ends = plane["what"] == f"{neuron} half on"
        sums = weights["x1" + neuron] * plane["x1"][ends] + weights["x2" + neuron] * plane["x2"][ends]
        assert sums == pytest.approx([4.5, 4.5], abs=0.25)
    assert list(run.table("before_and_after")["after"].round()) == [0, 1, 1, 0]


@pytest.mark.parametrize(
    ("inputs", "classes", "right"),
    [([[0, 0], [0, 1], [1, 0], [1, 1]], [1, 1, 1, 0], 4), ([[0, 1], [0, 1], [1, 1]], [0, 1, 1], 2)],
)
def test_the_control_is_the_best_straight_line(inputs, classes, right):
    assert right_by_best_line(LabelledExamples(np.array(inputs), np.array(classes))).sum() == right


def test_the_measured_outputs_correct_a_wrong_feedback_resistance():
    assert train(sim={"feedback": 1.3e6, "threshold": 4.9}).results["solved"]


@pytest.mark.parametrize(
    ("fault", "rule"), [("ohmic", "write-verify"), ("open", "write-verify"), ("ohmic", "sign"), ("ohmic", "gradient")]
)
def test_dead_devices_are_reported_within_fifteen_minutes(fault, rule):
    run = train(sim={"fault": fault}, rule=rule)
    assert not run.results["solved"] and run.results["beats_control"] is False
    assert "devices do not respond" in run.results["verdict"]
    assert len(run.results["unresponsive"]) == 12
    assert run.bench_seconds < 15 * 60


@pytest.mark.parametrize(("weight", "neuron"), [("x1h1", "h1"), ("h2y", "y")])
def test_a_swapped_pair_stops_the_training_and_its_neuron_is_named(monkeypatch, weight, neuron):
    play, swap = Board.play, {weight + "p": weight + "n", weight + "n": weight + "p"}

    def miswired(board, pulses=(), read=()):
        pulses = [replace(pulse, device=swap.get(pulse.device, pulse.device)) for pulse in pulses]
        return play(board, pulses, [swap.get(name, name) for name in read])

    monkeypatch.setattr(Board, "play", miswired)
    results = train(7002).results
    assert not results["solved"]
    assert f"neuron {neuron} does not follow" in results["verdict"]
    assert results["steps"] < 8


def test_a_short_is_never_pulsed():
    results = train(sim={"fault": "short"}).results
    assert (results["solved"], results["pulses"]) == (False, 0)
    assert "short circuit" in results["verdict"]


def test_a_dry_device_is_named_and_worked_around():
    results = train(1001, sim={"dried": "x1h1p"}).results
    assert (results["solved"], results["unresponsive"]) == (True, ["x1h1p"])
    assert "x1h1p does not respond" in results["verdict"]


def test_the_sign_rule_gives_the_papers_pulses_in_opposite_pairs():
    runs = (train(seed, rule="sign", max_steps=40) for seed in range(20))
    pulses = next(runs).table("pulses")
    assert any(run.results["solved"] for run in runs)  # it converges from only half of the starts
    assert set(zip(pulses["level"], pulses["seconds"], strict=True)) == {(0.6, 100), (-0.2, 10)}
    assert (pulses["level"][0::2] != pulses["level"][1::2]).all()


def test_the_gradient_rule_steps_by_the_papers_rate_and_derivative():
    own = {name: {"start": 0.6} for name in ("x1h1p", "x2h1p", "h1yp")}  # an OR gate, so only (1, 1) is wrong
    weights = train(sim=NOMINAL | {"start": 0.2, "own": own}, rule="gradient", max_steps=1).table("weights")["weight"]
    before, after = weights.reshape(2, 6)
    assert after[0] - before[0] == pytest.approx(-2 * 0.5 * 0.5 * before[4] / 4, abs=0.25)


def test_max_time_stops_it():
    run = train(task="triangle", max_time=100)
    assert not run.results["solved"]
    assert "max_time" in run.results["verdict"]
    assert run.bench_seconds < 110


@pytest.mark.parametrize(
    "text",
    [
        "x1,x2,class\n0,0,0\n0,1,0\n1,0,1\n1,1,0\n",
        "0 0 0\n0 1 0\n1 0 1\n1 1 0\n",
        "My gate\n\nLabel;X2;X1\n0;0,0;0,0\n0;1,0;0,0\n1;0,0;1,0\n0;1,0;1,0\n",
        "x,y,class\n0,0,0\n0,1,0\n1,0,1\n1,1,0\n",
        "X,Y,Z\n0,0,0\n0,1,0\n1,0,1\n1,1,0\n",
        "y,a,b\n0,0,0\n0,0,1\n1,1,0\n0,1,1\n",
        "x1 (mV),x2 (mV),y\n0,0,0\n0,400,0\n400,0,1\n400,400,0\n",
    ],
)
def test_the_users_own_table_is_learned(text):
    Path("gate.csv").write_text(text)
    run = train(task="gate.csv")
    last = run.shot(run.shots - 1)
    on = last.response["y"] > 0.2
    assert (set(last.stimulus["x1"][on]), set(last.stimulus["x2"][on])) == ({0.4}, {0.0})
    assert (run.results["solved"], run.results["beats_control"]) == (True, False), "one neuron can do this gate"


def test_a_table_that_no_weights_fit_is_said_so_before_any_pulse():
    Path("stripes.csv").write_text("".join(f"{x / 8},{x / 8},{x % 2}\n" for x in range(9)))
    results = train(task="stripes.csv").results
    assert (results["solved"], results["pulses"]) == (False, 0)
    assert "of the 9 examples" in results["verdict"]


def test_nand_is_refused_for_want_of_a_bias_unless_less_is_asked():
    Path("nand.csv").write_text("a,b,class\n0,0,1\n0,1,1\n1,0,1\n1,1,0\n")
    with pytest.raises(Refused, match=r"3 of the 4.*no bias"):
        train(task="nand.csv")
    assert train(task="nand.csv", accuracy=0.75).results["solved"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b,class\n0,0,0\n0,2,1\n", "line 3.*from 0 to 1"),
        ("a,b,class\n0,0,0\n0,1,2\n", "line 3.*0 or 1"),
        ("a,b,class\n0,0,1\n0,1,1\n", "both classes"),
        ("a,b,c,class\n0,0,0,0\n0,1,1,1\n", "one for each"),
        ("a,b,class\n" + "0,0,0\n1,1,1\n" * 501, "at most 1,000"),
        ("a,b,class\n0,0.5,0\n0,0.5,1\n1,1,1\n", r"both classes for the inputs \(0, 0.5\)"),
    ],
    ids=["input", "class", "one class", "columns", "size", "contradiction"],
)
def test_a_bad_table_is_refused(text, message):
    Path("bad.csv").write_text(text)
    with pytest.raises(Refused, match=message) as refusal:
        train(task="bad.csv")
    assert refusal.value.parameter == "task"


@pytest.mark.parametrize(
    ("procedure", "parameters", "message"),
    [
        ("pani-train", {"task": "xro"}, "xor, triangle or a file"),
        ("pani-train", {"task": "triangle", "wiring": "2-2-1"}, "2-3-1 board"),
        ("pani-train", {"bench": "sim-dnpu"}, "perceptron board"),
        ("pani-train", {"rule": "sign", "potentiation": 4000}, "max_away"),
        ("pani-train", {"feedback": 2}, "ohm"),
        ("pani-program", {"conductances": "x1h1p=5"}, "from 0 to 0.0001 S"),
        ("pani-program", {"weights": "x1h1=5", "conductances": "x1h1n=1e-6"}, "not both"),
        ("pani-program", {"weights": "x1h9=5"}, "no weight"),
        ("pani-kinetics", {"depression": "10"}, "as many"),
        ("pani-kinetics", {"device": "y"}, "no memristor"),
    ],
)
def test_bad_parameters_are_refused(procedure, parameters, message):
    with pytest.raises(Refused, match=message):
        labrc.run(procedure, **parameters)


@pytest.mark.parametrize("procedure", ["pani-train", "pani-program", "pani-kinetics"])
@pytest.mark.parametrize(
    ("edits", "message"),
    [
        ([("rest = 0.2 ", "rest = 0.0 "), ("reference = 0.2", "reference = 0.0")], "does not keep its state"),
        ([("route = 9 ", "route = 1 ")], "both have route 1"),
    ],
    ids=["rest", "route"],
)
def test_a_bench_that_would_erase_or_miss_a_memristor_is_refused(procedure, edits, message):
    with pytest.raises(Refused, match=message):
        labrc.run(procedure, bench=template("pani", *edits), emulate=True)


def test_kinetics_does_not_pulse_a_short():
    run = labrc.run("pani-kinetics", sim={"fault": "short"})
    assert "short circuit" in run.results["verdict"]
    assert not any(map(writes, run.iter_shots()))


def test_program_writes_what_it_is_given():
    run = labrc.run("pani-program", sim={"noise": 0}, weights="x1h1=-7,h2y=8", conductances="x2h2p=5e-6,x2h2n=2e-7")
    assert run.results["programmed"]
    assert run.results["weights"] == pytest.approx({"x1h1": -7, "h2y": 8}, abs=0.3)
    assert [run.results["conductances"][name] for name in ("x2h2p", "x2h2n")] == pytest.approx([5e-6, 2e-7], abs=1.5e-7)


def test_pulses_are_sized_from_what_the_device_has_done():
    counts = []
    for tau in (10.0, 250.0):  # five times faster and slower than the first guess
        sim = NOMINAL | {"start": 0.9, "tau_down": tau}
        results = labrc.run("pani-program", sim=sim, conductances="x1h1p=1e-6").results
        assert results["programmed"]
        counts.append(results["pulses"])
    assert max(counts) <= 6


def test_program_admits_a_target_beyond_the_device():
    run = labrc.run("pani-program", seed=0, conductances="x1h1p=5e-5")
    assert not run.results["programmed"]
    assert "Not reached: x1h1p" in run.results["verdict"]
    assert run.bench_seconds < 1800


def test_kinetics_recovers_the_constants_of_the_device():
    truth = {"tau_slow": 300.0, "tau_fast": 25.0, "tau_down": 70.0, "threshold": 4.2, "width": 0.4}
    run = labrc.run("pani-kinetics", seed=0, sim=NOMINAL | truth | {"noise": 0.01})
    assert {name: run.results[name] for name in truth} == pytest.approx(truth, rel=0.08)
    changes = run.table("changes")
    ten = changes["pulse"] == "-0.2 V, 10 s"
    assert np.polyfit(changes["initial"][ten], changes["change"][ten], 1)[0] == pytest.approx(-0.133, abs=0.015)


def test_kinetics_fits_nothing_to_a_dry_device():
    results = labrc.run("pani-kinetics", seed=0, sim={"fault": "ohmic"}).results
    assert "does not respond" in results["verdict"]
    assert "tau_slow" not in results


def test_xor_trains_through_the_vendor_packages_with_no_violation():
    job = Job("pani-train", bench=template("pani"), emulate=True, seed=0)
    run = Runner(job).execute()
    assert run.results["solved"]
    assert assert_safe(job.bench).final("address") == 0
    assert all(shot.response.notes["timed_by"] == ["instrument"] for shot in run.iter_shots() if writes(shot))


@pytest.mark.parametrize(
    ("procedure", "parameters", "seconds"),
    [
        ("pani-train", {}, 30.0),
        ("pani-train", {"rule": "sign", "max_steps": 2}, 200.0),
        ("pani-program", {"conductances": "x1h1p=2e-6"}, 8.0),
    ],
)
def test_after_a_break_it_reads_again_before_any_write(procedure, parameters, seconds):
    runner = Runner(Job(procedure, parameters, bench=template("pani"), emulate=True, seed=0), "cut.h5")
    stop_at(runner.job.bench, seconds)
    with pytest.raises(labrc.Aborted):
        runner.execute()
    *whole, cut = labrc.open_run("cut.h5").iter_shots()
    assert writes(cut)
    assert not cut.complete
    run = labrc.resume("cut.h5", out="whole.h5", bench="pani.toml")
    first = next(shot for shot in run.iter_shots(len(whole)) if shot.complete)
    assert not writes(first)
    assert set(first.stimulus.read) >= set(cut.stimulus.levels)
    assert run.status == "finished"
    assert labrc.replay("whole.h5").results == run.results


@pytest.mark.parametrize(
    ("procedure", "parameters"),
    [
        ("pani-kinetics", {"device": "x1h3p"}),
        ("pani-program", {"weights": "x1h3=2"}),
        ("pani-program", {"conductances": "h3yp=2e-6"}),
    ],
)
def test_a_memristor_of_the_larger_board_takes_that_wiring(procedure, parameters):
    assert Job(procedure, parameters).bench.wiring == "2-3-1"
    with pytest.raises(Refused, match="not in the wiring '2-2-1'"):
        Job(procedure, parameters, wiring="2-2-1")
