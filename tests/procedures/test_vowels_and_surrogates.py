import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.learning.surrogate import load_surrogate
from labrc.learning.vowel_data import read_vowels
from labrc_sim.surrogates import bench_from_brainspy, bench_from_run
from support.formants import formant_rows, formant_table

SMALL = {"seed": 1, "clones": 2, "generations": 1, "copies": 1}


@pytest.fixture
def table():
    Path("table.dat").write_bytes(formant_table())
    return "table.dat"


@pytest.fixture(scope="module")
def fitted(tmp_path_factory):
    pytest.importorskip("torch")
    folder = tmp_path_factory.mktemp("surrogate")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("LABRC_HOME", str(folder))
        run = labrc.run("dnpu-sample", out=folder, seed=0, points=6000, reference_interval=0)
    return folder / "twin.toml", bench_from_run(run, folder / "twin.toml", epochs=80)


@pytest.fixture
def real(dataset):
    bench_from_brainspy(dataset("measured/dnpu-surrogate-2020/default_model.pt"), Path("real.toml"))
    return "real.toml"


def edited_bench(old, new):
    text = registry.read_toml("benches", "sim-dnpu")
    assert old in text
    Path("edited.toml").write_text(text.replace(old, new), encoding="utf-8")
    return "edited.toml"


def test_real_vowels_are_classified_about_as_well_as_with_no_device(dataset):
    run = labrc.run("dnpu-vowels", seed=0, data=dataset("hillenbrand/vowdata.dat"))
    results, confusion = run.results, run.table("confusion")
    assert results["split"] == {"training": 861, "validation": 256, "test": 256}
    assert results["accuracy"] > results["control_accuracy"] - 0.03 > 0.86
    assert results["nonlinear"] and not results["beats_control"]
    assert confusion["count"][confusion["true"] == confusion["predicted"]].sum() == round(256 * results["accuracy"])
    assert [len(results["electrodes"][role]) for role in ("inputs", "controls", "outputs")] == [2, 2, 8]


@pytest.mark.parametrize("off_chip", [False, True])
def test_the_test_part_shapes_nothing(table, request, off_chip):
    """Other formants in the test part change only the shots that play it."""
    way = {"surrogate": request.getfixturevalue("fitted")[0], "input_layer": True, "steps": 40} if off_chip else {}
    rows = formant_rows()
    test = read_vowels(formant_table(), "").split(np.random.default_rng([SMALL["seed"], 0]))[2].formants.tolist()
    Path("other.dat").write_bytes(
        formant_table([[*row[:2], *row[:1:-1]] if list(map(float, row[2:])) in test else row for row in rows])
    )
    first, second = (labrc.run("dnpu-vowels", data=data, **SMALL, **way) for data in (table, "other.dat"))
    assert first.results["accuracy"] > 0.9 and second.results["accuracy"] < 0.6
    for name in ("control_voltages", "input_offsets", "validation_accuracy"):
        assert first.results[name] == second.results[name]
    for name in ("readout", "layer"):
        assert np.array_equal(first.table(name)["weights"], second.table(name)["weights"])


def test_the_score_comes_from_the_device(table):
    results = labrc.run("dnpu-vowels", data=table, sim={"fault": "open"}, **SMALL).results
    assert results["accuracy"] < 0.35 and results["control_accuracy"] > 0.95


def test_resistors_score_well_and_are_not_credited(table):
    run = labrc.run("dnpu-vowels", data=table, sim={"fault": "ohmic"}, **SMALL)
    assert run.results["accuracy"] > 0.95 and not run.results["nonlinear"] and "does NOT beat" in run.verdict
    again = labrc.run("dnpu-validate", source=run.path, sim={"fault": "ohmic"}, grid=3).results
    assert not again["still_works"] and not again["beats_control"]


def test_an_output_that_clips_is_left_out(table):
    run = labrc.run("dnpu-vowels", data=table, bench=edited_bench("e2 = {}", "e2 = { full_scale = 1e-12 }"), **SMALL)
    assert run.results["unused_outputs"] == ["e2 of clone 1", "e2 of clone 2"]
    assert run.results["clipped"] == pytest.approx(1 / 8, abs=0.01) and run.results["accuracy"] > 0.9


@pytest.mark.parametrize("generations", [0, 2])
def test_a_short_ends_the_vowels_at_the_first_shot(table, generations):
    with pytest.raises(labrc.LabrcError, match="Every output clips"):
        labrc.run("dnpu-vowels", data=table, out="run.h5", seed=0, sim={"fault": "short"}, generations=generations)
    assert labrc.open_run("run.h5").readings < 1100


def test_sampling_stops_when_a_fit_could_use_none_of_it():
    with pytest.raises(labrc.LabrcError, match="clipped, on e2, and"):
        labrc.run("dnpu-sample", bench=edited_bench("e2 = {}", "e2 = { full_scale = 1e-12 }"), out="run.h5", seed=0)
    assert labrc.open_run("run.h5").results["points"] == 2500


def test_the_dry_run_counts_the_recordings_of_a_long_table(cli):
    Path("long.dat").write_bytes(formant_table(formant_rows(800)))
    words = "run", "dnpu-vowels", "--data", "long.dat", "--clones", 1, "--generations", 0, "--copies", 0
    planned = int(re.search(r"([\d,]+) readings", cli(*words, "--dry-run").output)[1].replace(",", ""))
    cli(*words, "--out", "run.h5")
    assert 5600 < labrc.open_run("run.h5").readings <= planned


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--clones", "4"], "7 vowels give 6"),
        (["--clones", "6"], "up to 5"),
        (["--input-layer"], "through a surrogate"),
        (["--method", "paper"], "needs --surrogate"),
        (["--data", "none.dat"], "no file"),
    ],
)
def test_what_cannot_work_is_refused_and_leaves_no_file(cli, table, words, cause):
    assert cause in cli("run", "dnpu-vowels", "--data", table, *words, status=2).output
    assert not list(Path().glob("*.h5"))


def test_without_torch_one_line_says_how_to_install_it(cli, monkeypatch):
    run = labrc.run("dnpu-sample", points=10)
    monkeypatch.setitem(sys.modules, "torch", None)
    assert "pip install" in cli("run", "dnpu-vowels", "--surrogate", "twin.toml", status=2).output
    with pytest.raises(labrc.Refused, match="pip install"):
        bench_from_run(run, Path("twin.toml"))


@pytest.mark.parametrize("method", ["plateaus", "waves", "sines"])
def test_sampling_takes_each_point_once_in_the_tuneable_wiring(method):
    run = labrc.run("dnpu-sample", points=450, shot_points=200, method=method)
    shots = [shot.stimulus for shot in run.iter_shots() if len(shot.stimulus) in (200, 50)]
    volts = np.vstack([np.column_stack(list(shot.levels.values())) for shot in shots])
    assert volts.shape == np.unique(volts, axis=0).shape == (450, 4) and run.results["points"] == 450


def test_a_fitted_bench_answers_as_the_device_does(fitted):
    path, fit = fitted
    shares = [fit.summary["outputs"][name]["share"] for name in fit.measured]
    assert shares == sorted(shares, reverse=True) and shares[0] < 0.03 and not fit.summary["silent"]
    levels = dict(zip(("e0", "e1", "e6", "e7"), np.random.default_rng(0).uniform(-1.1, 1.1, (4, 300)), strict=True))
    stimulus, currents = labrc.plateaus(levels, read=fit.summary["outputs"]), []
    for bench, wiring in ((path, None), ("sim-dnpu", "tuneable")):
        with labrc.open_bench(bench, wiring=wiring) as opened:
            currents.append(opened.play(stimulus).matrix())
    assert (np.sqrt(np.mean((currents[0] - currents[1]) ** 2, axis=0)) < 0.04 * np.ptp(currents[1], axis=0)).all()
    assert labrc.open_bench(path).rack.file.device["noise"] == pytest.approx(0.01, rel=0.3)
    assert labrc.run("dnpu-sample", bench=path, points=10).results["electrodes"]["inputs"] == ["e0", "e6"]


def test_a_fit_leaves_out_clipped_points_keeps_the_limits_and_owns_up():
    pytest.importorskip("torch")
    bench = edited_bench("e2 = {}", "e2 = { full_scale = 30e-9 }")
    Path(bench).write_text(Path(bench).read_text().replace("e1 = {}", "e1 = { range = [-0.5, 0.2], slew = 50.0 }"))
    run = labrc.run("dnpu-sample", bench=bench, points=4000, seed=0)
    fit = bench_from_run(run, Path("twin.toml"), epochs=1)
    assert fit.summary["clipped"] == np.count_nonzero(run.table("readings")["e2_flag"]) > 0
    assert np.abs(fit.measured["e2"]).max() < 30e-9
    terminals = labrc.open_bench("twin.toml").terminals
    assert -0.5 <= terminals["e1"].span[0] < terminals["e1"].span[1] <= 0.2
    assert (terminals["e1"].slew, terminals["e2"].full_scale) == (50.0, 30e-9)
    assert fit.summary["poor"] and any("poor" in line for line in fit.lines)
    with pytest.raises(labrc.Refused, match="at least 500"):
        bench_from_run(labrc.run("iv-sweep"), Path("few.toml"))


def test_a_fit_of_a_broken_wire_blames_the_wire():
    pytest.importorskip("torch")
    run = labrc.run("dnpu-sample", points=1000, seed=0, sim={"fault": "open"})
    fit = bench_from_run(run, Path("twin.toml"), epochs=1)
    assert fit.summary["poor"] and fit.summary["silent"] == run.results["electrodes"]["outputs"]
    assert "bond wires" in (text := " ".join(fit.lines)) and "more points" not in text


def test_rare_large_currents_do_not_hide_a_poor_fit(dataset):
    pytest.importorskip("torch")
    bench_from_brainspy(dataset("measured/dnpu-surrogate-2019/checkpoint3000_02-07-23h47m.pt"), Path("real.toml"))
    run = labrc.run("dnpu-sample", bench="real.toml", points=2000, seed=0)
    fit = bench_from_run(run, Path("twin.toml"), epochs=20)
    assert fit.summary["outputs"]["out0"]["share"] < 0.02 and fit.summary["poor"]


def test_a_fit_stops_where_the_nitrogen_ran_out(cli):
    pytest.importorskip("torch")
    words = "--points", 4000, "--shot-points", 400, "--reference-interval", 0, "--seed", 0, "--sim", "fault=ohmic@8"
    cli("run", "dnpu-sample", *words, "--out", "run.h5", status=1)
    summary = json.loads(cli("fit", "run.h5", "--out", "twin.toml", "--epochs", 1, "--json").stdout)
    sound = sum(shot.end < 8 for shot in labrc.open_run("run.h5").iter_shots() if len(shot.stimulus) == 400)
    assert (summary["points"] + summary["held_out"]) // 400 == sound > 1


@pytest.mark.parametrize("input_layer", [False, True])
def test_off_chip_training_plays_only_the_test_part(fitted, table, input_layer):
    run = labrc.run("dnpu-vowels", data=table, surrogate=fitted[0], input_layer=input_layer, steps=40, **SMALL)
    results = run.results
    assert min(results[name] for name in ("accuracy", "surrogate_accuracy", "network_accuracy")) > 0.9
    assert results["parameter_counts"] == {"device": 4, "small networks": 48}
    assert run.readings < 2 * results["split"]["test"] + 100 and results["surrogate_error"] < 0.2
    plain = labrc.run("dnpu-vowels", data=table, **SMALL | {"generations": 0})
    assert np.array_equal(run.table("layer")["weights"], plain.table("layer")["weights"]) != input_layer
    assert labrc.replay(run.path).results == results


def test_the_papers_training_freezes_its_own_readout(fitted, table):
    run = labrc.run("dnpu-vowels", data=table, surrogate=fitted[0], method="paper", steps=15, **SMALL)
    results, accuracies = run.results, run.table("accuracies")
    scores = [results[name] for name in ("accuracy", "surrogate_accuracy", "network_accuracy")]
    assert min(scores) > results["control_accuracy"] - 0.1
    assert accuracies["clones"][accuracies["method"] == "bench"].tolist() == [2]
    assert labrc.run("dnpu-validate", source=run.path, grid=3).results["still_works"]


def test_the_surrogate_of_another_device_shows_on_the_bench(fitted, table):
    results = labrc.run("dnpu-vowels", data=table, surrogate=fitted[0], steps=20, sim={"seed": 7}, **SMALL).results
    assert results["surrogate_accuracy"] > results["accuracy"] + 0.15 and results["surrogate_error"] > 0.3


def test_a_brains_py_bench_has_its_own_terminals_ranges_and_noise(cli, real, table):
    with labrc.open_bench(real, sim={"noise": 0, "added_noise": 1.4e-9}) as bench:
        assert (bench.driven, bench.readable) == ([f"in{n}" for n in range(7)], ["out0"])
        assert bench.play(labrc.plateaus({"in0": np.zeros(4000)}, read="out0"))["out0"].std() == pytest.approx(
            1.4e-9, rel=0.05
        )
        with pytest.raises(labrc.Refused, match="outside the range"):
            bench.play(labrc.plateaus({"in5": 0.31}))
    assert len(labrc.run("dnpu-sample", bench=real, points=50).results["electrodes"]["controls"]) == 5
    assert labrc.run("dnpu-vowels", bench=real, data=table, **SMALL).results["accuracy"] > 0.3


def test_a_surrogate_needs_a_bench_with_its_electrodes(cli, real, table):
    pytest.importorskip("torch")
    words = "run", "dnpu-vowels", "--data", table, "--surrogate"
    assert "sim-dnpu is not wired so" in cli(*words, real, status=2).output
    assert "not a surrogate" in cli(*words, edited_bench("e2", "e2"), status=2).output
    cli(*words, real, "--bench", real, "--inputs", "in5,in1", "--steps", "20", "--out", "run.h5")
    assert json.loads(cli("show", "run.h5", "--json").stdout)["results"]["surrogate_error"] < 0.1


def test_a_bench_keeps_to_its_own_network_and_replaces_no_other_data(real, dataset):
    model = dataset("measured/dnpu-surrogate-2019/checkpoint3000_02-07-23h47m.pt")
    np.savez("mine.npz", data=[1, 2])
    with pytest.raises(labrc.Refused, match="other data"):
        bench_from_brainspy(model, Path("mine.toml"))
    bench_from_brainspy(model, Path("older.toml"))
    Path("older.npz").replace("real.npz")
    for opener in (labrc.open_bench, load_surrogate):
        with pytest.raises(labrc.Refused, match="not the network"):
            opener(real)
    with pytest.raises(labrc.Refused, match="beside the bench file"):
        labrc.open_bench("older.toml")
