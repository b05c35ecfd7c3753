import json

import numpy as np
import pytest

import labrc
from labrc.files.tables import write_csv


def score(cli, *flags):
    return json.loads(cli("score", "run.h5", "--json", *flags).stdout)


def delay_line(cli, u, *flags):
    write_csv(
        "in.csv",
        {"u": u, "shot": np.arange(len(u)) // 500, "empty": u * np.nan, **{f"x{k}": np.roll(u, k) for k in (1, 2, 3)}},
    )
    cli("import", "in.csv", "--out", "run.h5", "--drive", "u", "--read", "x*", "empty", *flags)


def test_the_measured_nanowire_network_scores_as_in_rcbench(cli, dataset):
    source = dataset("nanowire/nwn-pad131-memory-capacity.txt")
    electrodes = [f"{number}_V[V]" for number in range(9, 24) if number != 17]
    cli("import", source, "--out", "run.h5", "--time", "Time[s]", "--drive", "8_V[V]", "--read", *electrodes)
    scores = score(cli)
    assert scores["memory_capacity"] == pytest.approx(2.3176, abs=5e-5)
    assert scores["terms"][:5] == pytest.approx([0.9986, 0.7492, 0.2675, 0.1370, 0.0891], abs=5e-5)
    assert "2.3176" in cli("score", "run.h5").output


def test_a_delay_line_remembers_its_taps(cli):
    delay_line(cli, np.random.default_rng(0).random(2000), "--shot", "shot")
    assert score(cli, "--delays", 5)["terms"] == pytest.approx([1, 1, 1, 0, 0], abs=0.03)
    assert score(cli, "--delays", 5, "--read", "x2")["terms"] == pytest.approx([0, 1, 0, 0, 0], abs=0.03)


def test_a_sweep_is_called_no_measure_of_memory(cli):
    delay_line(cli, np.linspace(0, 1, 500))
    assert "no measure of memory" in cli("score", "run.h5").stderr


def test_it_agrees_with_the_benchmark_procedure(cli):
    run = labrc.run("reservoir-benchmark", bench="sim-sefet", steps=300, frames=2, streams=5, seed=1, out="run.h5")
    scores = score(cli)
    for name in ("memory_capacity", "narma_nrmse", "control_narma_nrmse"):
        assert scores[name] == pytest.approx(run.results[name])


def test_a_shot_that_was_cut_and_played_again_counts_once(cli):
    stream = labrc.plateaus({"gate": np.random.default_rng(0).uniform(0, 3, 200), "drain": -1}, 1.0, "drain")

    def interrupt(*_):
        raise KeyboardInterrupt

    with labrc.connect("sim-sefet", out="run.h5") as bench:
        with pytest.raises(KeyboardInterrupt):
            bench.play(stream, interrupt)
        bench.play(stream)
    cut = labrc.open_run("run.h5").shot(0)
    assert len(cut.response) and not cut.complete
    assert score(cli)["rows"] == 200


def test_it_needs_shots_and_one_input(cli):
    write_csv("in.csv", dict(zip("abc", np.random.default_rng(0).random((3, 200)), strict=True)))
    cli("import", "in.csv", "--out", "plain.h5")
    assert "--drive and --read" in cli("score", "plain.h5", status=2).output
    cli("import", "in.csv", "--out", "run.h5", "--drive", "a", "b", "--read", "c")
    assert "--terminal" in cli("score", "run.h5", status=2).output
    assert score(cli, "--terminal", "b")["terminal"] == "b"


def test_the_narma_control_does_not_weaken_with_few_features(cli):
    delay_line(cli, np.random.default_rng(0).random(2000))
    assert score(cli, "--read", "x2")["control_narma_nrmse"] == score(cli)["control_narma_nrmse"] < 0.6
