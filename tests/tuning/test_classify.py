"""labrc.tune and dnpu-classify."""

from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc.learning import Examples, is_better, ring_examples
from labrc.learning.examples import InputScaling, linear_control
from labrc.procedure import Job
from labrc_procedures.dnpu.examples_file import read_examples

XOR = [[0, 0], [0, 1], [1, 0], [1, 1]], ["same", "other", "other", "same"]


def write_table(name, x, labels, heading="x,y,label"):
    rows = [",".join([*map(str, row), str(label)]) for row, label in zip(np.round(x, 4).tolist(), labels, strict=True)]
    Path(name).write_text("\n".join([heading, *rows, ""]))
    return name


def blobs(count, features, classes):
    rng = np.random.default_rng(0)
    labels = np.arange(count) % classes
    return 4 * rng.standard_normal((classes, features))[labels] + 0.3 * rng.standard_normal((count, features)), labels


def test_the_ring_is_solved_counted_honestly_and_validated():
    run = labrc.run("dnpu-classify", seed=1, out="ring.h5")
    results, lengths = run.results, [len(shot.stimulus) for shot in run.iter_shots()]
    assert results["accuracy"] >= 0.95 and results["beats_control"] and results["held_out"]
    assert 0.65 < results["control_accuracy"] < 0.8  # a line that cuts off one side of the ring
    assert results["untuned_accuracy"] < 0.9
    assert sum(lengths[: lengths.index(1000)]) == results["search_readings"] < 2500
    examples = run.table("examples")
    first_class_is_high = results["classes_rising"] == ["1", "0"]
    assert (
        ((examples["output"] > results["threshold"]) == first_class_is_high) == (examples["predicted"] == "0")
    ).all()
    again = labrc.run("dnpu-validate", source="ring.h5", grid=3).results
    assert again["still_works"] and again["beats_control"] and again["control_accuracy"] == results["control_accuracy"]
    assert not labrc.run("dnpu-validate", source="ring.h5", grid=3, sim={"seed": 7}).results["still_works"]


@pytest.mark.parametrize("more", [{}, {"controls": 2}, {"method": "ga"}], ids=str)
def test_resistors_do_not_beat_the_control_and_the_budget_holds(more):
    parameters = {"max_readings": 900, "test_share": 0.1} | more
    run = labrc.run("dnpu-classify", sim={"fault": "ohmic"}, seed=1, **parameters)
    assert not run.results["solved"] and not run.results["beats_control"]
    assert run.results["search_readings"] <= 900
    estimate = Job("dnpu-classify", parameters).estimate
    assert run.shots <= estimate.shots and run.bench_seconds <= estimate.seconds


@pytest.mark.parametrize("noise", [0, 0.01])
def test_resistors_do_not_solve_a_task_that_a_line_solves(noise):
    with labrc.open_bench("sim-dnpu", seed=1, sim={"fault": "ohmic", "noise": noise}) as bench:
        tuned = labrc.tune(bench, *blobs(60, 2, 2), inputs="e0,e6", output="e3", max_readings=700)
    assert tuned.accuracy == tuned.control_accuracy == 1
    assert not (tuned.solved or tuned.beats_control or tuned.nonlinear) and "does NOT beat" in repr(tuned)


def test_held_out_labels_play_no_part_in_the_search():
    x, labels = ring_examples(100)
    found = []
    for _ in range(2):
        with labrc.open_bench("sim-dnpu", seed=1) as bench:
            found.append(tuned := labrc.tune(bench, x, labels, inputs=["e0", "e6"], output="e3", max_readings=700))
        x = x.copy()
        inner = [row for row in tuned.check_rows if labels[row] == 0]
        x[inner] = 0.8 * x[inner][::-1]
    assert len(tuned.check_rows) == 20
    assert found[0].controls == found[1].controls and found[0].threshold == found[1].threshold


def test_a_truth_table_is_checked_on_itself_and_the_inputs_can_be_chosen():
    with labrc.connect("sim-dnpu", seed=1) as bench:
        tuned = labrc.tune(bench, *XOR)
        assert list(tuned.predict(XOR[0])) == XOR[1]
    assert (tuned.held_out, tuned.control_accuracy, len(tuned.inputs), len(tuned.controls)) == (False, 0.75, 2, 9)
    assert bench.run.results["accuracy"] == tuned.accuracy >= 0.95


@pytest.mark.parametrize(
    ("features", "classes", "parameters", "inputs", "outputs"),
    [
        (1, 2, {}, 1, 1),
        (4, 3, {}, 4, 1),
        (7, 3, {}, 2, 1),
        (7, 4, {"controls": 2, "inputs": "e0,e6"}, 2, 8),
        (2, 3, {"controls": 0}, 2, 10),
    ],
)
def test_any_number_of_features_and_classes(features, classes, parameters, inputs, outputs):
    heading = ",".join([*"abcdefg"[:features], "kind"])
    data = write_table("blobs.csv", *blobs(120, features, classes), heading)
    run = labrc.run("dnpu-classify", data=data, label="kind", seed=1, out="run.h5", **parameters)
    roles = run.results["electrodes"]
    assert (len(roles["inputs"]), len(roles["outputs"])) == (inputs, outputs)
    assert run.results["accuracy"] >= 0.9 and run.results["nonlinear"]
    assert not run.results["beats_control"]  # a line parts these too
    assert labrc.run("dnpu-validate", source="run.h5", grid=3).results["still_works"]


def test_voltages_are_applied_as_given_and_never_exceeded():
    x, labels = blobs(40, 2, 2)
    x = 300 * x / np.abs(x).max()
    data = write_table("volts.csv", x, labels, "e6 (mV),e0 (mV),label")
    run = labrc.run("dnpu-classify", data=data, inputs="e0,e6", seed=1)
    examples = run.table("examples")
    np.testing.assert_allclose(examples["inputs"], x[examples["row"] - 1, ::-1] / 1000, atol=1e-6)
    assert max(np.abs(shot.stimulus[name]).max() for shot in run.iter_shots() for name in ("e0", "e6")) <= 0.3


def test_a_short_ends_the_search_early():
    with labrc.open_bench("sim-dnpu", sim={"fault": "short"}) as bench, pytest.raises(labrc.LabrcError, match="short"):
        labrc.tune(bench, *ring_examples(200), inputs="e0,e6", output="e3")
    assert bench.seconds < 5


@pytest.mark.parametrize(
    ("x", "labels", "more", "cause"),
    [
        (XOR[0], [0, 1, 1], {}, "Give one each"),
        (XOR[0], [1, 1, 1, 1], {}, "two classes"),
        (XOR[0], [0, 1, None, 0], {}, "no label"),
        ([[0, np.nan], [1, 1]], [0, 1], {}, "NaN"),
        (np.eye(30), np.arange(30) / 7, {}, "different labels"),
        (*XOR, {"inputs": "e0,e1,e2"}, "3 inputs"),
        (*XOR, {"inputs": "e0,e3"}, "e3"),
        (*XOR, {"method": "gaa"}, "method"),
        (*XOR, {"goal": 95}, "goal"),
        (*XOR, {"max_readings": 10}, "at least"),
        ([[0, 0], [2, 2]], [0, 1], {"inputs": "e0,e6", "volts": True}, "outside the range"),
    ],
)
def test_bad_tasks_are_refused_before_any_level_is_applied(x, labels, more, cause):
    with labrc.open_bench("sim-dnpu") as bench, pytest.raises(labrc.Refused, match=cause):
        labrc.tune(bench, x, labels, output="e3", **more)
    assert bench.seconds == 0


def test_a_column_of_row_numbers_is_no_feature():
    file = read_examples(b",x,y,label\n0,.5,1,a\n1,.2,3,a\n2,.1,2,b\n3,.7,4,b\n", "saved.csv", "", [], [])
    assert file.examples.x.tolist() == [[0.5, 1], [0.2, 3], [0.1, 2], [0.7, 4]]
    assert file.examples.classes.tolist() == ["a", "b"]


def test_too_many_features_are_reduced_to_those_that_matter():
    ring, labels = ring_examples(2000)
    x = np.hstack([np.random.default_rng(1).uniform(-1, 1, (2000, 4)), ring])
    weights = np.abs(InputScaling.fit(Examples.checked(x, labels), np.arange(2000), 2).weights)
    assert weights[:4].max() < 0.1 * weights[4:].max()


def test_the_linear_control_finds_bands_and_luck_does_not_beat_it():
    x = np.random.default_rng(0).uniform(-1, 1, (600, 2))
    labels = np.array([2, 0, 1])[np.digitize(x @ [1, 2], [-1, 0.5])]
    assert np.mean(linear_control(x, labels).classify(x) == labels) > 0.98
    many = np.arange(600) % 60
    x[:, 0] += 3 * many
    assert np.mean(linear_control(x, many).classify(x) == many) > 0.95
    assert not is_better(np.arange(20) < 18, np.arange(20) < 14)
    assert is_better(np.arange(20) < 19, np.arange(20) < 14)


@pytest.mark.parametrize("gate", ["xor", "nand"])
def test_a_gate_can_be_found_by_shape(gate):
    run = labrc.run("dnpu-gate", gate=gate, method="shape", fresh_sweeps=20, seed=1)
    assert run.results["solved"] and run.results["margin"] >= 5


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1,1,Inner", "line 26.*spelt 'inner'"), ("1,1,outre", "line 26.*only example"), ("1,1,", "line 26.*no class")],
)
def test_a_slip_in_a_label_is_refused_with_its_line(row, cause):
    table = "x,y,label\n" + "0.5,0.1,inner\n0.7,0.9,outer\n" * 12 + row + "\n"
    with pytest.raises(labrc.Refused, match=cause):
        read_examples(table.encode(), "ring.csv", "", [], [])


@pytest.mark.parametrize("mark", ["NA", "N/A", "NaN", "#N/A"])
@pytest.mark.parametrize("classes", [("inner", "outer"), (0, 1)])
def test_a_mark_for_a_missing_value_is_no_class(mark, classes):
    table = "x,y,label\n" + "0.5,0.1,{}\n0.7,0.9,{}\n".format(*classes) * 12 + f"1,1,{mark}\n" * 3
    with pytest.raises(labrc.Refused, match=r"line 26.*no class"):
        read_examples(table.encode(), "ring.csv", "", [], [])


def test_the_columns_of_a_data_frame_are_matched_by_name():
    x, labels = blobs(40, 2, 2)
    table = pytest.importorskip("pandas").DataFrame(x, columns=["width", "height"])
    with labrc.connect("sim-dnpu", seed=1) as bench:
        tuned = labrc.tune(bench, table, labels, inputs=["e0", "e6"], output="e3", max_readings=1500)
        np.testing.assert_allclose(tuned.input_levels(table.iloc[:, ::-1]), tuned.input_levels(x))
        np.testing.assert_allclose(tuned.input_levels(table.iloc[0, ::-1]), tuned.input_levels(x[0]))
        with pytest.raises(labrc.Refused, match="should be width, height"):
            tuned.predict(table.rename(columns={"width": "depth"}))


@pytest.mark.parametrize(
    ("heading", "given", "expected"),
    [
        ("e6 (mV),e0 (mV)", {}, {"e6": 0.1, "e0": 0.3}),
        ("e1 (mV),e7 (mV)", {}, {"e1": 0.1, "e7": 0.3}),
        ("e6_mV,e0_mV", {"inputs": "e0,e6"}, {"e6": 0.1, "e0": 0.3}),
        ("e1 (mV),e7 (mV)", {"inputs": "e0,e6", "features": "e1,e7"}, {"e0": 0.1, "e6": 0.3}),
    ],
)
def test_voltages_go_to_the_electrodes_that_they_are_named_after(heading, given, expected):
    data = write_table("volts.csv", np.multiply(XOR[0], [100, 300]), XOR[1], f"{heading},label")
    electrodes = Job("dnpu-classify", {"data": data, **given}).procedure.electrodes
    assert {name: electrodes.spans[name][1] for name in electrodes.inputs} == pytest.approx(expected)


@pytest.mark.parametrize(("heading", "inputs"), [("e1 (V),e7 (V)", "e0,e6"), ("e6 (V),b (V)", "")])
def test_voltages_that_are_named_after_another_electrode_are_refused(heading, inputs):
    with pytest.raises(labrc.Refused, match="would go to e0"):
        Job("dnpu-classify", {"data": write_table("volts.csv", *XOR, f"{heading},label"), "inputs": inputs})


def test_a_unit_counts_beside_a_column_that_has_none():
    file = read_examples(b"a (mV),b,label\n100,0.5,p\n300,0.2,q\n", "mixed.csv", "", [], [], volts=True)
    assert file.examples.x.tolist() == [[0.1, 0.5], [0.3, 0.2]]


def test_columns_that_are_named_after_the_inputs_go_to_those():
    x, labels = blobs(40, 2, 2)
    table = pytest.importorskip("pandas").DataFrame(x / np.abs(x).max() * [0.1, 1], columns=["e6", "e0"])
    with labrc.open_bench("sim-dnpu") as bench:
        tuned = labrc.tune(bench, table, labels, inputs=["e0", "e6"], output="e3", volts=True, max_readings=700)
        np.testing.assert_allclose(tuned.input_levels(table), table[list(tuned.inputs)], atol=1e-6)
        with pytest.raises(labrc.Refused, match="should be e0, e5"):
            labrc.tune(bench, table, labels, inputs=["e0", "e5"], output="e3")


def test_named_controls_stay_controls_and_nan_gets_no_class():
    with labrc.open_bench("sim-dnpu") as bench:
        tuned = labrc.tune(bench, *blobs(40, 2, 2), output="e3", controls=["e1", "e2", "e4"], max_readings=800)
    assert list(tuned.controls) == ["e1", "e2", "e4"] and len(tuned.inputs) == 2
    with pytest.raises(labrc.Refused, match="NaN"):
        tuned.classify([[np.nan]])
