"""dnpu-gate, dnpu-vc, dnpu-validate and dnpu-modes, on the simulated bench."""

from itertools import combinations
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.learning import binary_labellings, parted_by_a_line
from labrc.procedure.job import Job
from labrc_procedures.dnpu.capacity import POINTS
from labrc_procedures.dnpu.gate import GATES

SIM = registry.read_toml("benches", "sim-dnpu")
ROUGH = {"drift": 0.05, "flicker": 0.01, "mains": 0.3e-9, "settling": 1e-3}
EIGHT = """
[device]
model = "dnpu"
[instruments.daq]
driver = "simulated"
[defaults]
slew = 500.0
settle = 0.002
range = [-1.1, 0.6]
[terminals]
e0 = { drive = true }
e1 = { drive = true, range = [-0.7, 0.3] }
e2 = { drive = true }
e4 = { drive = true, range = [0.1, 0.9], rest = 0.2 }
e6 = { drive = true, range = [-0.6, 1.0] }
e8 = { drive = true }
e10 = { drive = true }
e3 = { read = true }
"""


def run(procedure, **options):
    return labrc.run(f"dnpu-{procedure}", **{"seed": 1} | options)


def bench_file(text):
    Path("bench.toml").write_text(text)
    return "bench.toml"


@pytest.mark.parametrize("gate", GATES)
def test_a_gate_has_its_truth_table_when_applied_by_hand(gate):
    results = run("gate", gate=gate, fresh_sweeps=20).results
    assert results["solved"]
    assert results["beats_control"] == (gate in ("xor", "xnor")) == (results["control_accuracy"] == 0)
    with labrc.open_bench("sim-dnpu", sim={"noise": 0}) as bench:
        levels = results["control_voltages"] | {"e0": [-1, -1, 1, 1], "e6": [-1, 1, -1, 1]}
        current = bench.play(labrc.plateaus(levels, read="e3"))["e3"]
    assert "".join(str(int(high)) for high in current > results["threshold"]) == GATES[gate]


def test_a_generation_is_one_shot_and_the_search_stops_early():
    done = run("gate")
    generations = done.table("evolution").rows
    assert generations < 25
    assert done.table("evolution")["margin"][-1] >= 5
    assert np.count_nonzero(done.table("shots")["readings"] == 25 * 4) == generations


@pytest.mark.parametrize("fault", ["ohmic", "open", "short"])
def test_a_broken_device_is_no_xor(fault):
    results = run("gate", sim={"fault": fault}, attempts=1, generations=10).results
    assert not results["solved"] and not results["beats_control"]
    assert results["fresh_accuracy"] < 0.5


@pytest.mark.parametrize("method", ["ga", "shape"])
def test_resistors_that_make_a_gate_get_no_credit_for_it(method):
    done = run("gate", gate="or", method=method, sim={"fault": "ohmic"} | ROUGH, fresh_sweeps=20, attempts=1)
    assert done.results["fresh_accuracy"] == done.results["control_accuracy"] == 1
    assert not any(done.results[name] for name in ("solved", "beats_control", "nonlinear"))
    again = run("validate", source=done.path, sim={"fault": "ohmic"}, grid=3, fresh_sweeps=20).results
    assert not again["still_works"] and not again["beats_control"]


def test_a_straight_line_parts_as_many_labellings_as_covers_theorem_says():
    for count in range(3, 11):
        assert parted_by_a_line(POINTS[:count], binary_labellings(count)).sum() == count * (count - 1) // 2
    in_line = np.array([[0.0, 0.0], [0.1, 0.3], [0.2, 0.6]])
    assert parted_by_a_line(in_line, binary_labellings(3)).tolist() == [True, False, True]


def test_a_genome_that_clips_does_not_win():
    done = run("gate", bench=bench_file(SIM.replace("full_scale = 400e-9", "full_scale = 40e-9")))
    assert done.table("readings")["e3_flag"].mean() > 0.2
    assert done.results["solved"]
    assert np.isfinite(done.table("check")["current"]).all()


def test_the_shared_search_labels_seven_points_in_few_sweeps_on_a_rough_bench():
    done = run("vc", sim={"noise": 0.03} | ROUGH)
    results, table = done.results, done.table("labellings")
    assert results["capacity"] == 1
    assert results["beats_control"] and results["control_capacity"] == 1 / 3
    assert results["sweeps"] <= 60
    assert list(table["labelling"]) == [f"{number:07b}" for number in range(1, 127)]
    assert (table["confidence_bound"] > 0.78).all()
    counted = 7 * (results["sweeps"] + results["check_sweeps"])
    assert done.readings == pytest.approx(counted, abs=2 * 16)  # the rest is the closing reference shot


def test_the_table_of_labellings_is_enough_to_apply_each():
    table = run("vc", points=5).table("labellings")
    with labrc.open_bench("sim-dnpu", wiring="tuneable", sim={"noise": 0}) as bench:
        for row, digits in enumerate(table["labelling"]):
            levels = {name: table[f"{name}_voltage"][row] for name in ("e1", "e7")}
            response = bench.play(
                labrc.plateaus(levels | {"e0": POINTS[:5, 0], "e6": POINTS[:5, 1]}, read=bench.readable)
            )
            output = sum(table[f"{name}_weight"][row] * response.raw[name] for name in bench.readable)
            assert "".join(str(int(high)) for high in output > table["threshold"][row]) == digits


def test_the_direct_mode_labels_five_points():
    results = run("vc", points=5, controls=9).results
    assert results["capacity"] == 1
    assert results["untuned_capacity"] < 0.5


@pytest.mark.parametrize("options", [{}, {"controls": 0, "method": "paper"}], ids=["shared", "paper"])
def test_resistors_get_no_credit_for_their_noise(options):
    results = run("vc", sim={"fault": "ohmic"}, max_sweeps=30, **options).results
    assert results["training_capacity"] > results["capacity"]
    assert results["capacity"] <= results["control_capacity"] and not results["beats_control"]


def test_resistors_get_no_credit_for_a_slow_amplifier():
    sim = {"fault": "ohmic", "settling": 0.01, "noise": 0.001}
    assert run("vc", sim=sim, max_sweeps=30, tolerance=10).results["capacity"] < 0.4


def test_the_papers_method_spends_every_generation_on_every_labelling():
    results = run("vc", points=4, method="paper", generations=3).results
    assert results["sweeps"] >= 7 * 3 * 25
    assert results["training_capacity"] == 1


def test_no_three_default_points_are_in_line():
    assert min(abs(np.linalg.det([b - a, c - a])) for a, b, c in combinations(POINTS, 3)) > 1e-3


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n0.1,-1\n-0.5,0.25\n1,1\n",
        "0.1,-1\n-0.5,0.25\n1,1\n",
        "My points\nE6 (mV);E0 (V);note\n-1000;0,1;a\n\n250;-0,5;b\n1000;1;c\n",
        "e6_mV,e0_mV\n-1000,100\n250,-500\n1000,1000\n",
        "point,e0_voltage (V),e6_voltage (V)\n1,0.1,-1\n2,-0.5,0.25\n3,1,1\n",
    ],
)
def test_own_points(text):
    Path("points.csv").write_text(text)
    volts = Job("dnpu-vc", {"points_file": "points.csv"}).procedure.volts
    np.testing.assert_allclose(volts, [[0.1, -1], [-0.5, 0.25], [1, 1]])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("x,y\n0,1\n1,0\n0,1\n", "line 4.*repeats"),
        ("x,y\n0,1\n", "holds 1 point"),
        ("x,y\n" + "".join(f"0,0.{n}1\n" for n in range(11)), "holds 11 point"),
        ("x,y,z\n0,1,2\n1,0,2\n", "Give two"),
        ("x,y\n0,1\n5,0\n", "outside the range"),
    ],
)
def test_bad_points_are_refused(text, reason):
    Path("points.csv").write_text(text)
    with pytest.raises(labrc.Refused, match=reason):
        Job("dnpu-vc", {"points_file": "points.csv"})


@pytest.mark.parametrize(
    ("procedure", "parameters", "reason"),
    [
        ("gate", {"inputs": "e0"}, "Give two"),
        ("gate", {"inputs": "e0,e0"}, "named twice"),
        ("gate", {"inputs": "e0,E66"}, "Did you mean 'e6'"),
        ("gate", {"outputs": "e3,e4"}, "one output"),
        ("gate", {"levels": "0.0,2.0"}, "outside the range"),
        ("gate", {"levels": "1,1"}, "two different"),
        ("gate", {"fresh_sweeps": 5}, "from 20"),
        ("vc", {"points": 40}, "up to 10"),
        ("vc", {"controls": 10}, "No wiring"),
        ("vc", {"show": "0101"}, "7 digits"),
        ("modes", {"controls": "1.5"}, "whole numbers"),
        ("modes", {"converters": "0"}, "full scales"),
        ("validate", {"source": "missing.h5"}, "no file"),
        ("validate", {"show": "0001"}, "no classifier"),
    ],
)
def test_refusals(procedure, parameters, reason):
    with pytest.raises(labrc.Refused, match=reason):
        Job(f"dnpu-{procedure}", parameters)


@pytest.mark.parametrize(
    ("procedure", "parameters", "wiring", "controls", "outputs"),
    [
        ("gate", {}, "direct", 9, 1),
        ("gate", {"inputs": "e1,e7"}, "direct", 9, 1),
        ("gate", {"inputs": "e3,e9"}, "free", 9, 1),
        ("vc", {}, "tuneable", 2, 8),
        ("vc", {"controls": 0}, "fixed", 0, 10),
        ("vc", {"controls": 3}, "free", 3, 7),
        ("vc", {"controls": 9}, "direct", 9, 1),
    ],
)
def test_the_wiring_follows_from_the_mode(procedure, parameters, wiring, controls, outputs):
    job = Job(f"dnpu-{procedure}", parameters)
    chosen = job.procedure.electrodes
    assert (job.bench.wiring, len(chosen.controls), len(chosen.outputs)) == (wiring, controls, outputs)
    assert len({*chosen.inputs, *chosen.controls, *chosen.outputs}) == 12


def test_eight_electrodes_with_uneven_ranges():
    bench = bench_file(EIGHT)
    gate = run("gate", bench=bench, gate="nand")
    assert gate.results["electrodes"]["inputs"] == ["e0", "e6"]
    assert run("validate", bench=bench, source=gate.path, grid=3).results["still_works"]
    assert run("vc", bench=bench, points=3).results["capacity"] == 1
    assert list(run("modes", bench=bench, points=3, samples=20).results["capacity"]) == ["0", "5"]
    with pytest.raises(labrc.Refused, match="--source"):
        Job("dnpu-validate", bench=bench)
    with pytest.raises(labrc.Refused, match="has no electrode 'e5'"):
        Job("dnpu-validate", {"source": run("gate").path}, bench=bench)


@pytest.mark.parametrize("sim", [{"fault": "ohmic@3"}, {"fault": "open@3"}, {"drift": 1000}], ids=str)
def test_a_run_stops_when_the_device_changes(sim):
    with pytest.raises(labrc.DeviceChanged, match="nitrogen"):
        run("vc", out="cut.h5", controls=9, sim=sim, reference_interval=2)
    cut = labrc.open_run("cut.h5")
    assert cut.status == "failed"
    assert cut.bench_seconds < 8
    assert "capacity" not in cut.results
    assert cut.table("drift")["change"][-1] > 0.2


def test_a_change_during_the_last_check_is_noticed():
    end = run("gate").bench_seconds
    with pytest.raises(labrc.DeviceChanged):
        run("gate", sim={"fault": f"ohmic@{end - 0.2:.3f}"})


def test_noise_alone_does_not_stop_a_run():
    done = run("vc", sim={"noise": 0.1}, tolerance=0, reference_interval=0, max_sweeps=60)
    assert done.table("drift").rows > 5


@pytest.mark.parametrize(
    "source",
    [{"procedure": "gate"}, {"procedure": "vc", "points": 5}, {"procedure": "vc", "controls": 0, "points": 5}],
    ids=str,
)
def test_validation_tells_the_same_device_from_another(source):
    path = run(**source).path
    same, other = (run("validate", seed=2, source=path, sim={"seed": seed}, grid=5, fresh_sweeps=20) for seed in (0, 1))
    assert (same.results["still_works"], same.results["lost"]) == (True, 0)
    assert same.results["beats_control"]
    assert not other.results["still_works"] and not other.results["beats_control"]
    assert other.results["capacity"] < other.results["source_capacity"] == 1
    assert same.table("plane").rows == 25


def test_the_example_maps_xor():
    done = run("validate", grid=23)
    assert done.results["still_works"]
    plane = done.table("plane")
    x, y = plane["e0_voltage"], plane["e6_voltage"]
    corners = np.isclose(np.abs(x), 1) & np.isclose(np.abs(y), 1)
    assert plane["label"][corners].tolist() == (x * y < 0)[corners].tolist() != []


def test_a_source_with_nothing_frozen_is_refused():
    for source, reason in [
        (labrc.run("iv-sweep", points=3), "holds no checked controls"),
        (run("gate", sim={"fault": "short"}, attempts=1, generations=1), "found no controls"),
    ]:
        with pytest.raises(labrc.Refused, match=reason):
            Job("dnpu-validate", {"source": source.path})


def test_modes_goes_through_the_wirings_and_sizes_the_converters():
    done = run("modes", points=5, samples=50, max_sweeps=20)
    modes, ranges = done.table("capacities"), done.table("ranges")
    assert modes["controls"].tolist() == [0, 1, 2, 4, 6, 9]
    assert "free" not in modes["wiring"]
    assert modes["capacity"][2] == 1 > modes["capacity"][-1]
    assert done.results["beats_control"]
    assert 5 < done.results["rank"] <= 10
    assert done.table("correlation").rows == 100
    sized = np.isfinite(ranges["needed"])
    assert set(ranges["needed"][sized]) == {40e-9, 400e-9}
    assert (ranges["peak"][sized] < ranges["needed"][sized]).all()
    assert (~sized == (ranges["clipped"] > 0)).all()


@pytest.mark.parametrize(("fault", "rank"), [("ohmic", 2), ("open", 0), ("short", 0)])
def test_the_rank_of_a_broken_device(fault, rank):
    results = run("modes", sim={"fault": fault}, controls="0", points=4).results
    assert results["rank"] == rank and not results["beats_control"]


def test_validation_of_vowels(dataset):
    dataset("hillenbrand")
    source = run("vowels", clones=2, generations=1, copies=1)
    same, other = (run("validate", seed=2, source=source.path, sim={"seed": seed}, grid=5).results for seed in (0, 1))
    assert same["still_works"]
    assert same["control_accuracy"] == source.results["control_accuracy"] and not same["beats_control"]
    assert same["fresh_accuracy"] == pytest.approx(source.results["accuracy"], abs=0.03)
    assert not other["still_works"]


def test_the_inputs_never_go_beyond_the_levels_that_were_asked_for():
    gate = labrc.run("dnpu-gate", levels=[-0.1, 0.2], generations=1, attempts=1)
    for run in (gate, labrc.run("dnpu-validate", source=gate.path, grid=5)):
        levels = np.array([run.table("steps")[name] for name in ("e0", "e6")])
        assert (levels.min(), levels.max()) == (-0.1, 0.2)


def test_points_named_for_other_electrodes_are_refused():
    Path("points.csv").write_text("e1,e7\n0,0\n0.5,0.5\n")
    with pytest.raises(labrc.Refused, match="--inputs"):
        labrc.run("dnpu-vc", points_file="points.csv")


def test_the_modes_share_points_that_all_their_ranges_allow():
    Path("narrow.toml").write_text(SIM.replace("e0 = { drive", "e0 = { range = [-0.7, 0.7], drive", 1))  # in direct
    volts = Job("dnpu-modes", {"controls": "0,9"}, bench="narrow.toml").procedure.volts
    np.testing.assert_allclose(np.abs(volts).max(axis=0), [0.7 / 1.1, 1])
