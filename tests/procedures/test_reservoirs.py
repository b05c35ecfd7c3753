import zipfile

import numpy as np
import pytest

import labrc
from labrc import LabrcError, Refused, registry
from labrc.batch.sweeps.grid import SweepGrid, SweepPoint
from labrc.procedure.job import Job
from labrc_procedures.reservoir.parity import parities


def results(procedure, **settings):
    return labrc.run(procedure, seed=1, **settings).results


def test_parity_leaves_the_present_bit_out():
    bits = np.array([1, 1, -1, 1, -1, -1, 1, -1, 1, -1.0])
    last = parities(bits)[-1]
    assert last[:6].tolist() == [bits[-1 - order : -1].prod() for order in range(2, 8)]
    assert last[6:].tolist() == [bits[-4 - delay : -1 - delay].prod() for delay in range(5)]


def test_the_joint_readout_beats_the_papers_and_both_beat_the_control():
    paper, joint = (results("parity", readout=readout, test_bits=300) for readout in ("paper", "joint"))
    assert paper["accuracy"]["3"] > 0.98
    assert 0.85 < paper["accuracy"]["4"] < joint["accuracy"]["5"]
    assert joint["accuracy"]["5"] >= 0.95
    assert joint["memory_bits"] >= 3.7
    assert list(joint["control_accuracy"].values()) == pytest.approx([0.75, 0.75, 0.69, 0.69, 0.66, 0.66], abs=0.08)
    assert paper["beats_control"] is joint["beats_control"] is True
    assert 4 <= paper["highest_order"] < joint["highest_order"]


@pytest.mark.parametrize(
    ("change", "works"), [({"nonlinearity": 0}, False), ({"drift": 0.05}, False), ({"scatter": 0.05}, True)]
)
def test_parity_needs_the_nonlinearity_and_the_chain_that_it_was_trained_on(change, works):
    found = results("parity", test_bits=200, sim={"oscillators": 100, **change})
    assert found["accuracy"]["3"] > 0.95 if works else found["accuracy"]["3"] < 0.7
    assert found["beats_control"] is works
    assert found["trained_at"] == pytest.approx(
        registry.load("devices", "duffing").Settings(model="").drift_at, abs=0.01
    )


@pytest.mark.parametrize(
    ("gate", "inputs"),
    [
        *((gate, 4) for gate in ("AND", "OR", "NOR", "XNOR", "adder", "multiplier", "composed")),
        ("XOR", 6),
        ("NAND", 10),
    ],
)
def test_the_network_computes_logic(gate, inputs):
    run = labrc.run("logic-gates", seed=1, gate=gate, inputs=inputs)
    truth = run.table("truth")
    assert run.results["error_free"] is True
    limit = {"XNOR": 11 / 16, "XOR": 42 / 64, "adder": 9 / 16, "multiplier": 14 / 16}.get(gate, 1)
    assert run.results["control_accuracy"] == pytest.approx(limit)
    assert run.results["solved"] is run.results["beats_control"] is (limit < 1)
    assert ((truth["lowest"] > 0.5) == truth["target"]).all()
    assert ("fed back" in run.results["errors"]) == (gate == "composed")
    if gate in ("adder", "multiplier"):
        bits, (first, second) = truth["target"].reshape(-1, 16), np.divmod(np.arange(16), 4)
        assert (2 ** np.arange(len(bits))[::-1] @ bits == (first + second if gate == "adder" else first * second)).all()


def test_a_gate_and_its_complement_have_mirrored_readouts():
    plain, inverted = (labrc.run("logic-gates", seed=1, gate=gate, inputs=5).table("truth") for gate in ("AND", "NAND"))
    np.testing.assert_allclose(plain["mean"] - 0.5, 0.5 - inverted["mean"], atol=0.05)


def test_a_gate_that_fails_is_reported_unsolved():
    assert results("logic-gates", gate="XOR", inputs=3, method="paper")["solved"]
    assert not results("logic-gates", gate="NAND", inputs=10, method="paper")["error_free"]
    broken = results("logic-gates", gate="XOR", sim={"fault": "open@2"})
    assert (broken["errors"]["training"], broken["solved"], broken["beats_control"]) == (0, False, False)


@pytest.mark.parametrize("gate", ["NAND", "XOR", "multiplier"])
def test_resistors_solve_no_gate(gate):
    found = results("logic-gates", gate=gate, steps=100, sim={"fault": "ohmic"})
    assert found["accuracy"] <= found["control_accuracy"]
    assert found["solved"] is found["beats_control"] is False


def test_one_noisy_weight_can_be_ignored_if_it_is_always_the_same():
    once, anew = (
        results("logic-gates", method="paper", sim={"sigma": 1e4, "noisy_choice": choice})
        for choice in ("once", "each_update")
    )
    assert (once["solved"], anew["solved"]) == (True, False)


def test_logic_runs_on_a_dopant_network():
    assert results("logic-gates", bench="sim-dnpu", wiring="fixed", gate="XOR", steps=100, low=-0.3, high=0.3)["solved"]


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({}, {"detected": True, "recovered": True, "false_alarms": 0, "beats_control": True}),
        ({"dead_nodes": 0}, {"detected": False, "broken": False, "working": True}),
        ({"dead_nodes": 0, "sim": {"dead": 60, "dead_at": 2}}, {"broken": True, "detected": True, "recovered": True}),
        ({"dead_nodes": 5, "method": "paper"}, {"detected": True, "recovered": True}),
        ({"sim": {"fault": "ohmic"}}, {"trained": False, "broken": False, "missed": False, "detected": False}),
        ({"sim": {"fault": "open", "nodes": 400}, "steps": 20}, {"trained": False, "beats_control": False}),
        ({"dead_nodes": 50, "detector": "paper"}, {"detected": True, "recovered": True, "false_alarms": 0}),
        ({"dead_nodes": 0, "detector": "paper", "sim": {"dead": 3, "dead_at": 2}}, {"detected": False}),
        ({"dead_nodes": 0, "sim": {"dead": 3, "dead_at": 2}}, {"broken": False, "detected": True, "false_alarms": 1}),
        ({"dead_nodes": 99}, {"detected": True, "recovered": False}),
    ],
)
def test_faults_are_detected_and_retrained(settings, expected):
    found = results("fault-recovery", **settings)
    assert {name: found[name] for name in expected} == expected


def test_the_benchmark_tells_a_device_with_memory_from_one_without():
    settings = {"steps": 1500, "delays": 10, "streams": 30}
    network = results("reservoir-benchmark", sim={"weights": "normal", "radius": 0.9, "input_scale": 0.1}, **settings)
    assert 8 < network["memory_capacity"] <= network["control_memory_capacity"] == pytest.approx(10)
    sefet = results("reservoir-benchmark", bench="sim-sefet", **settings)
    assert 0.3 < sefet["memory_capacity"] < 1 <= sefet["control_memory_capacity"]
    assert sefet["control_narma_nrmse"] == pytest.approx(network["control_narma_nrmse"])
    assert sefet["control_narma_nrmse"] < sefet["narma_nrmse"]
    assert sefet["beats_control"] is False
    dopants = results("reservoir-benchmark", bench="sim-dnpu", wiring="fixed", **settings)
    assert dopants["memory_capacity"] < 0.15
    assert dopants["kernel_rank"] > dopants["generalisation_rank"] == 0


def test_a_network_with_memory_beats_the_delay_line_on_second_order_narma():
    found = results(
        "reservoir-benchmark",
        order=2,
        steps=400,
        streams=3,
        hold="in1=1",
        sim={"weights": "normal", "radius": 0.5, "input_scale": 0.3},
    )
    assert found["narma_nrmse"] < found["control_narma_nrmse"]
    assert found["beats_control"] is True


def test_a_resistor_scores_the_memory_of_chance():
    found = results("reservoir-benchmark", sim={"fault": "ohmic"}, steps=400, delays=100, streams=3)
    assert found["memory_capacity"] == pytest.approx(found["chance_memory_capacity"], rel=0.4)


def test_the_carrier_is_not_mistaken_for_noise():
    assert (
        results("reservoir-benchmark", bench="sim-duffing", steps=100, streams=20, sim={"oscillators": 40})[
            "kernel_rank"
        ]
        > 15
    )


def test_clipped_readings_end_a_task_with_the_cause():
    with pytest.raises(LabrcError, match="clipped"):
        labrc.run("parity", bench="sim-dnpu", sim={"fault": "short"}, train_bits=20, test_bits=20)


def test_the_graded_chain_hears_digits(dataset):
    dataset("fsdd")
    run = labrc.run("spoken-digits", seed=1, takes=5)
    assert run.results["accuracy"] > 0.8 > 0.4 > run.results["control_accuracy"]
    assert run.results["beats_control"] is True
    assert run.results["log_mel_accuracy"] > 0.8
    assert run.table("counts")["count"].sum() == run.results["utterances"] == 300
    assert np.bincount(run.table("predictions")["fold"]).tolist() == [60] * 5


def test_an_unpacked_folder_is_the_same_data_and_a_sweep_sees_it_change(dataset, tmp_path):
    with zipfile.ZipFile(dataset("fsdd") / "free-spoken-digit-dataset.zip") as archive:
        archive.extractall("unpacked", [name for name in archive.namelist() if name.endswith(("_0.wav", "_1.wav"))])
    settings = {"takes": 2, "folds": 2, "segments": 1}
    assert results("spoken-digits", data="unpacked", **settings) == results("spoken-digits", **settings)
    base = SweepPoint("spoken-digits", {"data": "unpacked", **settings}, {"sim": {}, "seed": None})
    before = SweepGrid(base, ["seed=1"]).points[0].name
    (tmp_path / "unpacked" / "notes.txt").touch()
    assert SweepGrid(base, ["seed=1"]).points[0].name == before
    next((tmp_path / "unpacked").rglob("*.wav")).unlink()
    assert SweepGrid(base, ["seed=1"]).points[0].name != before


def test_a_slow_device_hears_the_digits_slowly():
    job = Job("spoken-digits", {"takes": 2, "folds": 2}, bench="sim-sefet")
    assert job.estimate.seconds == pytest.approx(120 * 3680 * 0.022, rel=0.01)
    assert job.estimate.spans["drain"] == (-1, -1)


@pytest.mark.parametrize("method", ["uniform", "paper"])
def test_the_uniform_chain_hears_digits_better_than_its_control(method, dataset):
    dataset("fsdd")
    found = results("spoken-digits", method=method, takes=4, folds=4, sim={"oscillators": 40})
    assert found["accuracy"] > found["control_accuracy"]
    assert found["beats_control"] is True


@pytest.mark.parametrize("method", ["graded", "uniform", "paper"])
def test_no_speech_run_passes_a_gigabyte(method):
    assert Job("spoken-digits", {"method": method}).estimate.file_bytes < 1e9


@pytest.mark.parametrize(
    ("procedure", "settings", "cause"),
    [
        ("parity", {"test_bits": 1_000_000}, "test_bits is at most"),
        ("parity", {"low": 1, "high": 0}, "must be below"),
        ("parity", {"amplitude": 9}, "outside the range"),
        ("spoken-digits", {"frame": 0.001, "method": "uniform"}, "1 GB"),
        ("spoken-digits", {"data": "absent.zip"}, "no file"),
        ("spoken-digits", {"data": "."}, "holds no recording"),
        ("fault-recovery", {"dead_nodes": 500}, "100 nodes"),
        ("logic-gates", {"bench": "sim-sefet", "inputs": 3}, "needs 3 input terminals"),
        ("fault-recovery", {"bench": "sim-dnpu", "dead_nodes": 3}, "can kill nodes"),
        ("reservoir-benchmark", {"steps": 100, "delays": 90}, "at least 140 steps"),
    ],
)
def test_bad_requests_are_refused(procedure, settings, cause):
    with pytest.raises(Refused, match=cause):
        labrc.run(procedure, **settings)
