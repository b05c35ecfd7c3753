import json
import tomllib
from pathlib import Path

import numpy as np
import pytest

import labrc
from labrc import registry
from labrc.files.tables import write_csv
from labrc_sim.commands import fit as fit_command

QUIET = {"sim-sefet": {"noise": 0}, "sim-pani": {"noise": 0, "pulse_noise": 0}}


@pytest.fixture
def fit(cli, monkeypatch):
    monkeypatch.setattr(fit_command, "_draw", lambda *_: None)
    return lambda: json.loads(cli("fit", "run.h5", "--out", "twin.toml", "--json").stdout)


def play(bench, stimulus, sim, seed=0):
    with labrc.open_bench(bench, sim=sim, seed=seed) as opened:
        return opened.play(stimulus)[stimulus.read[0]]


def gate_pulses(seed, low=0, high=3):
    rng = np.random.default_rng(seed)
    levels = np.repeat(rng.uniform(low, high, 100), 4)
    return labrc.Stimulus({"gate": levels, "drain": -1.0}, 0.5, "drain")


def memristor_pulses():
    return labrc.Stimulus({"x1h1p": np.repeat([0.7, -0.1, 0.55, 0.4, -0.2, 0.6], 20)}, 3.0, "x1h1p")


def import_shot(cli, stimulus, current, *flags):
    (volts, *_) = stimulus.levels.values()
    write_csv("in.csv", {"t": np.cumsum(stimulus.duration), "U": volts, "I": current}, {"t": "s", "U": "V", "I": "A"})
    cli("import", "in.csv", "--out", "run.h5", *flags)


@pytest.mark.parametrize(
    ("procedure", "bench", "other"),
    [("pulse-train", "sim-sefet", gate_pulses(0)), ("pani-kinetics", "sim-pani", memristor_pulses())],
)
def test_a_twin_predicts_another_stimulus_within_twice_the_noise(fit, procedure, bench, other):
    labrc.run(procedure, bench=bench, sim={"seed": 3}, seed=1, out="run.h5")
    assert fit()["verdict"] == "good"
    measured = np.array([play(bench, other, {"seed": 3}, seed) for seed in range(8)])
    models = {"twin": ("twin.toml", {}), "itself": (bench, {"seed": 3}), "unfitted": (bench, {"spread": 0})}
    errors = {
        key: np.linalg.norm(play(name, other, QUIET[bench] | sim) - measured) for key, (name, sim) in models.items()
    }
    assert errors["twin"] < 2 * errors["itself"] < errors["unfitted"]


def test_one_pulse_height_does_not_pin_the_threshold_down(fit):
    labrc.run("pulse-stream", sim={"seed": 3, "spread": 0, "exponent": 1.5}, seed=1, out="run.h5")
    summary = fit()
    assert "threshold" in summary["not_pinned"]
    exponent = summary["parameters"]["exponent"]
    assert exponent["pinned"]
    assert abs(exponent["value"] - 1.5) < 3 * exponent["uncertainty"] < 0.15
    assert summary["read_noise"] == pytest.approx(0.02, rel=0.2)


def test_an_imported_transistor_of_the_other_polarity(cli, fit):
    device = {"polarity": -1, "threshold": 0.3, "rate": 0.4, "lifetime": 2.0, "g_on": 2e-5, "g_off": 3e-6, "spread": 0}
    stimulus = gate_pulses(1, -2, 1)
    flags = ("--drive", "V_G=U", "--read", "I", "--hold", "drain=-1")
    import_shot(cli, stimulus, play("sim-sefet", stimulus, device), *flags)
    summary = fit()
    assert (summary["model"], summary["polarity"], summary["verdict"]) == ("sefet", -1, "good")
    other = gate_pulses(2, -2, 1)
    np.testing.assert_allclose(
        play("twin.toml", other, {"noise": 0}), play("sim-sefet", other, device | {"noise": 0}), rtol=0.05
    )


def test_an_imported_memristor(cli, fit):
    stimulus = memristor_pulses()
    import_shot(cli, stimulus, play("sim-pani", stimulus, {"seed": 4}), "--drive", "U", "--read", "I")
    summary = fit()
    assert (summary["model"], summary["verdict"]) == ("pani", "good")


@pytest.mark.parametrize("current", [np.sin(np.arange(400) / 7) + 2, np.random.default_rng(0).normal(size=400)])
def test_a_poor_fit_is_called_poor(cli, fit, current):
    import_shot(cli, gate_pulses(1), 1e-5 * current, "--drive", "gate=U", "--read", "drain=I")
    assert fit()["poor"]
    assert tomllib.loads(Path("twin.toml").read_text())["about"].startswith("A poor fit")
    cli("replay", "run.h5", "--bench", "twin.toml", "--out", "again.h5")


def test_the_real_transient(cli, fit, dataset):
    source = dataset("measured/oect-uw/transient/03_400um_-0.8V_cycles.txt")
    cli("import", source, "--out", "run.h5", "--drive", "V_G", "--read", "I_DS")
    summary = fit()
    assert summary["polarity"] == -1
    assert summary["verdict"] != "good"
    assert summary["error"] < summary["control"]


def test_the_twin_keeps_the_limits_of_the_bench_that_measured(fit):
    text = registry.read_toml("benches", "sim-sefet")
    Path("mine.toml").write_text(text.replace("[-5.0, 5.0]", "[-3.0, 3.5]"))
    labrc.run("pulse-stream", bench="mine.toml", bits=2, seed=1, out="run.h5")
    first = fit()
    Path("twin.toml").unlink()
    assert fit() == first
    with pytest.raises(labrc.Refused, match="outside the range"):
        play("twin.toml", gate_pulses(0, high=4), {})


def test_it_is_drawn_unasked(cli):
    labrc.run("pulse-stream", bits=2, seed=1, out="run.h5")
    assert "This fit is good" in cli("fit", "run.h5", "--out", "twin.toml").stdout
    assert "not replaced" in cli("fit", "run.h5", "--out", "twin.toml", status=2).output
    assert Path("twin.fit.png").read_bytes().startswith(b"\x89PNG")


def test_refusals(cli):
    Path("in.csv").write_text("Vg,Id\n" + "0.5,1e-6\n1.5,2e-6\n" * 10)
    cli("import", "in.csv", "--out", "run.h5", "--drive", "Vg", "--read", "Id")
    assert "--time or --period" in cli("fit", "run.h5", "--out", "twin.toml", status=2).output
    Path("lab.toml").write_text(registry.read_toml("templates", "sefet"), encoding="utf-8")
    assert "not replaced" in cli("fit", "run.h5", "--out", "lab.toml", status=2).output
    Path("own.toml").write_text(registry.read_toml("benches", "sim-sefet"), encoding="utf-8")
    assert "not replaced" in cli("fit", "run.h5", "--out", "own.toml", status=2).output
    assert "never overwrites" in cli("fit", "run.h5", "--out", "run.h5", status=2).output


def test_a_trained_model_takes_no_epochs(cli, dataset):
    model = dataset("measured/dnpu-surrogate-2020/default_model.pt")
    assert "already trained" in cli("fit", model, "--out", "twin.toml", "--epochs", 3, status=2).output
